package schema

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"frazil/internal/column"
	"frazil/schema/internal/scalar"
	"frazil/schema/internal/tape"
	"frazil/schema/internal/vector"
)

// maxPlans bounds the source schemas that a batch keeps plans for.
const maxPlans = 256

// Batch collects rows for one committed table schema. It serves one goroutine.
// Cut it before a column's text reaches 2 GiB.
type Batch struct {
	table       Table
	facts       facts
	shape       string // two of the facts, which every event is checked against
	keySent     bool
	mapping     Mapping
	placeholder placeholder
	root        *vector.Vector
	arrowSchema *arrow.Schema
	primaryKey
	follower follower

	cdc, deleted int  // the places of frazil's own columns, or -1
	lacksOwn     bool // the table has yet to get one of them

	unmatched []string // the exclusions that have yet to match a member

	isTrial bool // Evolve uses it, and has already made the schema fit

	layouts             map[*vector.Vector]*structLayout
	rows, befores, keys plans // for rows, their images before a change, and what only gives a key

	// Of the event at hand.
	event       *Event
	row         Row
	scalar      scalar.Scalar
	unavailable []int
	learnt      facts // what it shows, and the table has yet to commit
	onlyBefore  bool  // its image before the change is being written
	inTextKey   bool  // a key that StringConverter wrote is being read
}

// plans holds a binding of the whole row for each source schema.
type plans struct {
	last   *binding
	byType map[*tape.Type]*binding
}

// Row is what became of an event. It is valid until the next Append.
type Row struct {
	Op    Op     // Upsert (a row was added), Delete, or Skip
	Index int    // the row's place in the batch; -1 unless Op is Upsert
	Key   []byte // as package column encodes it; nil without a primary key
	// Unavailable lists the places of top-level columns that are null for now, and
	// are to be filled from the key's earlier row (rule 18).
	Unavailable []int
	// SoftDelete is set on a row that marks a delete. It is to be dropped if the
	// key has no row to fill it from. The tombstone after a delete is one too.
	SoftDelete bool
	// OldKey is set on the create half of a key change with headers, and NewKey on
	// its delete half.
	OldKey, NewKey []byte
	// Moved is set on an update that changed the key without a delete of its own,
	// as the source does not know the key. OldKey's row is to be deleted.
	Moved bool
	// Doubt is set on a delete whose key may be Postgres's filler. If the key has no row, the delete
	// meant another, and the record is bad for this reason.
	Doubt *BadRecordError
	// Unmigrated is set on a row from before a migration that has left a doubt, if it was sent after that.
	Unmigrated bool
}

// NewBatch returns an empty batch. In a table without a key, every event is a row.
func NewBatch(t Table, m Mapping) (*Batch, error) {
	known, err := parseFacts(t.Inferred)
	if err != nil {
		return nil, err
	}
	fields := t.Schema.Fields()
	b := &Batch{
		table: t, facts: known, learnt: facts{}, mapping: m,
		placeholder: newPlaceholder(m.Placeholder), cdc: -1, deleted: -1,
		root: vector.New(iceberg.NestedField{Type: &iceberg.StructType{FieldList: fields}}),
	}
	b.follower, err = newFollower(t)
	if err != nil {
		return nil, err
	}
	b.shape, b.keySent = known[shapeFact], known[keyFact] == keySent
	b.unmatched = m.unmatchedExclusions(known)
	if err := b.root.ReadDefaults(); err != nil {
		return nil, err
	}
	if err := b.setKey(t.Key); err != nil {
		return nil, err
	}
	find := func(name string) int {
		i := slices.IndexFunc(fields, func(f iceberg.NestedField) bool { return f.Name == name })
		b.lacksOwn = b.lacksOwn || i < 0
		return i
	}
	if !m.OmitCDC {
		b.cdc = find(CDCColumn)
		if b.cdc >= 0 && !isCDC(fields[b.cdc]) {
			return nil, fmt.Errorf("the table's %s column is not frazil's; leave it alone with --cdc-column=false",
				CDCColumn)
		}
	}
	if m.SoftDeletes && len(b.key) > 0 {
		b.deleted = find(deletedColumn)
		if b.deleted >= 0 && !fields[b.deleted].Type.Equals(primitives.Bool) {
			return nil, fmt.Errorf("soft deletes need the table's %s column to be a boolean, and it is a %s",
				deletedColumn, fields[b.deleted].Type)
		}
	}
	return b, nil
}

func (b *Batch) isOwn(column int) bool { return column == b.cdc || column == b.deleted }

// Len is the number of rows.
func (b *Batch) Len() int { return b.root.Len() }

// Bytes is the memory that the batch holds for rows.
func (b *Batch) Bytes() int64 { return b.root.Bytes() }

// Filled is the part of Bytes that rows take, and at least what Cut's result will. A row takes room in every column,
// also in those that it has no value for, so in a wide table ask after each row and not after each run of records.
func (b *Batch) Filled() int64 { return b.root.Filled() }

// Cut hands over the rows, and leaves the batch empty and ready for more.
func (b *Batch) Cut() arrow.RecordBatch {
	if b.arrowSchema == nil {
		b.arrowSchema = column.ArrowSchema(b.table.Schema) // of a wide table, it takes megabytes
	}
	rows := b.Len()
	return array.NewRecordBatch(b.arrowSchema, b.root.FinishColumns(b.arrowSchema), int64(rows))
}

// Append adds an event's row, or finds the key that it deletes. It fails with
// [ErrEvolve], [ErrKeyChanged], [ErrUnmatched], a *[Migration] or a *[BadRecordError], and then leaves no trace.
//
// With a primary key, a Truncate is skipped: it is the caller's to apply. Without,
// it is a row of nulls, a delete is the row as it was, and a tombstone is skipped.
func (b *Batch) Append(e *Event) (*Row, error) {
	b.begin(e, false)
	err := b.append(e)
	if b.hasLearnt(err) {
		err = ErrEvolve
	}
	if err != nil {
		err = b.explain(err)
	}
	return b.end(err)
}

// Holds reports whether the table can take an event that has a schema, as it is. That is a hundred times as quick
// as asking [Evolve], and adds nothing to the batch.
func (b *Batch) Holds(e *Event) bool {
	if !e.HasSchema() {
		return false
	}
	defer b.root.Truncate(b.Len())
	_, err := b.Append(e)
	return err == nil
}

// AppendBefore adds the row as it was before an update or a delete, as an Upsert. It fails with [ErrNoBefore]
// or a *[BadRecordError], and then leaves no trace. Call it once Append has taken the event, in any batch of
// the same table. It leaves out members that the table has no column for, unless the event has no key: then
// the image is all that finds the row, whose own event may be yet to come, so it fails with [ErrEvolve].
//
// The image is as the source sent it. Unless that logs whole rows, all but the key may be filler.
func (b *Batch) AppendBefore(e *Event) (*Row, error) {
	if e.Code != 'u' && e.Code != 'd' || e.before.Value.Kind() != tape.Object {
		return nil, ErrNoBefore
	}
	b.begin(e, true)
	if err := b.enterEra(e); err != nil {
		return b.end(err)
	}
	err := b.appendRow(e, e.before, e.keyFor(&b.mapping, b.keyNames))
	if errors.Is(err, errNoColumn) {
		err = b.explain(err)
	}
	return b.end(err)
}

// BeforeLacksColumns reports whether an event's before image has fewer members than the table has columns of its
// source's. A null counts as a member.
func (b *Batch) BeforeLacksColumns(e *Event) bool {
	lacking := 0
	for _, column := range b.root.Children {
		if !isDerived(column.Field) {
			lacking++
		}
	}
	for range e.before.Value.Children() {
		lacking--
	}
	return lacking > 0
}

// hasLearnt reports whether the event at hand, which was appended with that result, adds to the table's facts.
// A bad record proves nothing.
func (b *Batch) hasLearnt(err error) bool {
	return len(b.learnt) > 0 && (err == nil || errors.Is(err, ErrUnmatched))
}

func (b *Batch) begin(e *Event, onlyBefore bool) {
	b.event, b.onlyBefore, b.row, b.unavailable = e, onlyBefore, Row{Index: b.Len()}, b.unavailable[:0]
	if len(b.learnt) > 0 {
		clear(b.learnt)
	}
}

// end finishes an Append. It takes back what was written to the columns, unless that is a complete upsert.
func (b *Batch) end(err error) (*Row, error) {
	if err != nil || b.row.Op != Upsert {
		b.root.Truncate(b.row.Index)
		b.row.Index = -1
	}
	if err != nil {
		return nil, err
	}
	return &b.row, nil
}
