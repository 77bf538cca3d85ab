package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"frazil/internal/lake"
	"frazil/internal/memory"
	"frazil/schema"
)

// ErrNoOrigins means that a table's rows do not say where they came from.
var ErrNoOrigins = errors.New("the table has no " + schema.CDCColumn + " column of frazil's")

// originSchema returns the schema of just the _cdc column, or nil if the table has none of ours.
func originSchema(table *iceberg.Schema) *iceberg.Schema {
	field, ours := schema.FindCDC(table)
	if !ours {
		return nil
	}
	return iceberg.NewSchema(table.ID, field)
}

// HasOrigins reports whether a table's rows say where they came from.
func HasOrigins(head *lake.Head) bool {
	return originSchema(head.Schema()) != nil
}

// RenumberedProperty, with a topic's name appended, marks a table that has rows from an earlier
// topic of that name. It is a property so that it outlives the snapshots.
const RenumberedProperty = "frazil.renumbered."

const appendsProperty = "frazil.appends"

// KeepsEveryEvent reports whether a table has been given a row for every event, where it might have
// had one for every key.
func KeepsEveryEvent(head *lake.Head) bool {
	return head.Properties()[appendsProperty] != ""
}

// AppendsProperties returns the properties that make KeepsEveryEvent true.
func AppendsProperties() map[string]string {
	return map[string]string{appendsProperty: "true"}
}

// PredatesOrigins reports whether a table had a time without the _cdc column.
func PredatesOrigins(head *lake.Head) bool {
	return !lake.CreatedByFrazil(head) || slices.ContainsFunc(head.Metadata().Schemas(), func(s *iceberg.Schema) bool {
		return originSchema(s) == nil
	})
}

// CheckOrigins returns an error unless the offsets in a table's rows are those of the topics.
func CheckOrigins(head *lake.Head, topics ...string) error {
	if !HasOrigins(head) {
		return ErrNoOrigins
	}
	for _, topic := range topics {
		if head.Properties()[RenumberedProperty+topic] != "" {
			return fmt.Errorf("the offsets in its %s column are partly those of an earlier topic named %s",
				schema.CDCColumn, topic)
		}
	}
	return nil
}

// scanFile calls each with some columns of every row of a file, deleted or not, within the sink's share of the budget.
func scanFile(
	ctx context.Context, head *lake.Head, file *lake.File, columns *iceberg.Schema,
	each func(first uint32, rows arrow.RecordBatch),
) error {
	release, err := head.Table().Lake().Budget().Reserve(ctx, memory.Sink, head.ReadBytes(file))
	if err != nil {
		return err
	}
	defer release()
	first := uint32(0)
	for rows, err := range head.Scan(ctx, file, columns) {
		if err != nil {
			return err
		}
		each(first, rows)
		first += uint32(rows.NumRows())
	}
	return nil
}

// scanOrigins calls each for every row of a file, deleted or not. A row that another writer added
// has the zero origin.
func scanOrigins(
	ctx context.Context, head *lake.Head, file *lake.File, each func(row uint32, origin schema.Origin),
) error {
	only := originSchema(head.Schema())
	if only == nil {
		return ErrNoOrigins
	}
	return scanFile(ctx, head, file, only, func(first uint32, rows arrow.RecordBatch) {
		origins, _ := schema.ReadOrigins(rows)
		for i := range int(rows.NumRows()) {
			origin, _ := origins.At(i)
			each(first+uint32(i), origin)
		}
	})
}

// LiveOrigins calls each with the origin of every live row.
func LiveOrigins(ctx context.Context, head *lake.Head, each func(schema.Origin)) error {
	if !HasOrigins(head) {
		return ErrNoOrigins
	}
	files, err := head.Files(ctx)
	if err != nil {
		return err
	}
	for _, file := range files.Data {
		dead, err := head.Deleted(ctx, file)
		if err != nil {
			return err
		}
		err = scanOrigins(ctx, head, file, func(row uint32, origin schema.Origin) {
			if !dead.Contains(row) {
				each(origin)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Sweep removes the rows that a condition on their origins chooses. It reads each file once, however
// often a commit is tried.
type Sweep struct {
	// Removes is the condition. If it is nil, all rows go.
	Removes func(schema.Origin) bool

	chosen map[string]*roaring.Bitmap
}

// Apply adds to a change what removes those rows from the head.
func (s *Sweep) Apply(ctx context.Context, head *lake.Head, change *lake.Change) error {
	files, err := head.Files(ctx)
	if err != nil {
		return err
	}
	if s.chosen == nil {
		s.chosen = map[string]*roaring.Bitmap{}
	}
	for _, file := range files.Data {
		path := file.FilePath()
		if s.Removes != nil && s.chosen[path] == nil {
			dead, err := head.Deleted(ctx, file)
			if err != nil {
				return err
			}
			rows := roaring.New()
			err = scanOrigins(ctx, head, file, func(row uint32, origin schema.Origin) {
				if dead.Contains(row) || s.Removes(origin) {
					rows.Add(row)
				}
			})
			if err != nil {
				return err
			}
			if int64(rows.GetCardinality()) < file.Count() {
				rows.AndNot(dead)
			}
			rows.RunOptimize()
			s.chosen[path] = rows
		}
		switch rows := s.chosen[path]; {
		case s.Removes == nil || int64(rows.GetCardinality()) == file.Count():
			change.Remove = append(change.Remove, file)
			delete(change.DeleteRows, path)
		case !rows.IsEmpty():
			RowsToDelete(change, path).Or(rows)
		}
	}
	return nil
}

// RowsToDelete returns the set of a file's rows that a change deletes, for adding to it.
func RowsToDelete(change *lake.Change, path string) *roaring.Bitmap {
	if change.DeleteRows == nil {
		change.DeleteRows = map[string]*roaring.Bitmap{}
	}
	if change.DeleteRows[path] == nil {
		change.DeleteRows[path] = roaring.New()
	}
	return change.DeleteRows[path]
}

// RecoverOffsets returns the change that gives a sink the highest offsets among the live rows of the topics
// that are wanted (rule 6). The records after those are read again.
func RecoverOffsets(
	ctx context.Context, head *lake.Head, sink string, wanted func(topic string) bool,
) (*lake.Change, error) {
	topics := map[string]lake.TopicOffsets{}
	err := LiveOrigins(ctx, head, func(origin schema.Origin) {
		next := topics[origin.Topic].Next
		if next == nil {
			next = map[int32]int64{}
			topics[strings.Clone(origin.Topic)] = lake.TopicOffsets{Next: next}
		}
		next[origin.Partition] = max(next[origin.Partition], origin.Offset+1)
	})
	for topic := range topics {
		if topic == "" || !wanted(topic) {
			delete(topics, topic)
		}
	}
	if err != nil {
		return nil, err
	}

	// A truncate that is not read again must still remove the rows that are.
	checkpoint := lake.Checkpoint{Topics: topics}
	last, known := head.LastCheckpoint(sink)
	state, err := ReadState(last)
	if err != nil {
		return nil, err
	}
	for topic := range topics {
		if table := head.Properties()[sourceTableProperty+topic]; table != "" && !known {
			state.noteSource(topic, table)
		}
	}
	maps.DeleteFunc(state.Truncates, func(_ string, m mark) bool {
		return m.Offset >= topics[m.Topic].Next[m.Partition]
	})
	// Nor can reading again bring back the rows that key changes have deleted, and are yet to continue.
	pending, _, err := state.Pending.load(ctx, head)
	if err != nil {
		return nil, err
	}
	sent := state.Sent
	state = state.Rewound()
	if sent != 0 {
		state.Sent = sent + 1 // all that is read again is late, and nothing after it
	}
	state.Pending, err = (&pendingRows{Departed: pending.Departed}).store(ctx, head)
	if err != nil {
		return nil, err
	}
	checkpoint.State, checkpoint.Holds = state.Encode(), last.Holds
	change := &lake.Change{
		Checkpoints: map[string]lake.Checkpoint{sink: checkpoint}, Summary: lake.CompleteThroughSummary(time.Time{}),
	}
	if !known && len(head.PrimaryKey()) > 0 && len(LastRecordsOf(head, sink)) > 0 {
		change.Properties, err = head.AddResyncReasons(lake.ResyncReason{
			Kind: lake.ResyncGap, Time: head.Table().Lake().Now(),
			Message: "Another engine has expired the table's offsets. " +
				"Reading some records again may have brought back rows that a truncate had removed.",
		})
	}
	return change, err
}
