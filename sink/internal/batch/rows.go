package batch

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"frazil/internal/column"
	"frazil/internal/lake"
)

// rowSource has the values of a batch's events, in the schema of one head.
type rowSource struct {
	batch *Batch
	head  *lake.Head
	// parts has the rows of each part of the cut, or nil where it has none.
	parts  []arrow.RecordBatch
	legacy map[string]*departures // the files that have been read
	found  map[string]heldFile    // the files of pending rows

	// columns has the places of the source's own columns, which are those that tell rows apart.
	columns  []int
	encoders []*column.RowEncoder // by part, made when needed
	absent   column.Absence       // what they leave out
}

func newRowSource(b *Batch, head *lake.Head) (*rowSource, error) {
	r := &rowSource{
		batch: b, head: head, parts: make([]arrow.RecordBatch, len(b.Parts)), legacy: map[string]*departures{},
		found: map[string]heldFile{}, encoders: make([]*column.RowEncoder, len(b.Parts)), absent: column.IsNull,
	}
	for i, part := range b.Parts {
		if part.Rows == nil {
			continue
		}
		// A catalog that answers with an old state would make the newest columns vanish.
		if part.Schema.HighestFieldID() > head.Metadata().LastColumnID() {
			return nil, fmt.Errorf("%w: it lacks columns that it had before", ErrFenced)
		}
		if isRetyped(part.Schema, head.Schema()) {
			return nil, fmt.Errorf("%w: a column has been rewritten", ErrFenced)
		}
		rows, err := column.ConformNew(part.Rows, part.Schema, head.Schema())
		if err != nil {
			return nil, fmt.Errorf("%w: its schema changed: %w", ErrFenced, err)
		}
		r.parts[i] = rows
	}
	r.columns = column.PlacesByID(head.Schema(), lake.MirroredFields(head))
	return r, nil
}

// isRetyped reports whether a column of an earlier schema has given its name to another field, and is gone.
func isRetyped(earlier, now *iceberg.Schema) bool {
	if earlier == now || earlier.ID == now.ID {
		return false
	}
	return slices.ContainsFunc(earlier.Fields(), func(field iceberg.NestedField) bool {
		_, kept := now.FindFieldByID(field.ID)
		_, named := now.FindFieldByName(field.Name)
		return !kept && named
	})
}

// pick returns where an event's version lies in parts.
func (r *rowSource) pick(v version) column.Pick {
	ref, e := r.batch.order[v.event-1], r.batch.event(v.event-1)
	if v.before {
		return column.Pick{Batch: ref.Part, Row: e.Before}
	}
	return column.Pick{Batch: ref.Part, Row: e.Row}
}

// value is one row of a batch, ready to be encoded.
type value struct {
	*column.RowEncoder
	row int
}

// valueOf returns an event's version.
func (r *rowSource) valueOf(v version) value {
	at := r.pick(v)
	if r.encoders[at.Batch] == nil {
		r.encoders[at.Batch] = r.encoder(r.parts[at.Batch])
	}
	return value{r.encoders[at.Batch], int(at.Row)}
}

func (r *rowSource) encoder(rows arrow.RecordBatch) *column.RowEncoder {
	return column.NewRowEncoder(rows, r.head.Schema(), r.absent)
}

// leaveOut changes which values are left out when rows are compared.
func (r *rowSource) leaveOut(absent column.Absence) {
	r.absent = absent
	clear(r.encoders)
}

// unavailableIn returns the columns that a version lacks.
func (r *rowSource) unavailableIn(v version) []int {
	if v.event == 0 || v.before {
		return nil
	}
	return r.batch.detail(v.event - 1).Unavailable
}

// isImageOf reports whether an event's image before its change shows it to mean a row. It compares the
// columns that the row has. An image that holds nothing but the key and zeros in those may be Postgres's
// filler, and shows nothing (rule 33).
func (r *rowSource) isImageOf(ctx context.Context, image, v version) (bool, error) {
	before := r.valueOf(image)
	fields := r.head.Schema().Fields()
	unavailable := r.unavailableIn(v)
	compared := slices.DeleteFunc(slices.Clone(r.columns), func(place int) bool {
		return slices.Contains(unavailable, fields[place].ID) || slices.Contains(r.batch.Key, fields[place].ID)
	})
	if !slices.ContainsFunc(compared, func(place int) bool { return !before.IsZero(place, before.row) }) {
		return false, nil
	}
	equals := func(other value) bool {
		return bytes.Equal(before.Append(nil, before.row, compared), other.Append(nil, other.row, compared))
	}
	if v.event > 0 {
		return equals(r.valueOf(v)), nil
	}
	equal := false
	err := fetchRows(ctx, r.head, r.head.Schema(), []version{v}, func(rows arrow.RecordBatch, _ []foundRow) error {
		equal = equals(value{r.encoder(rows), 0})
		return nil
	})
	return equal, err
}

// fieldsOf returns the schema of some top-level columns of a table, in its order.
func fieldsOf(table *iceberg.Schema, ids map[int]bool) *iceberg.Schema {
	isOther := func(f iceberg.NestedField) bool { return !ids[f.ID] }
	return iceberg.NewSchema(table.ID, slices.DeleteFunc(table.Fields(), isOther)...)
}
