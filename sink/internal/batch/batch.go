// Package batch is the sink's last two stages: it folds a cut's events into rows and writes them, and
// then commits the files together with the offsets (rules 7, 9, 16 to 19, 28, 32 and 33).
//
// What the events come to depends on the table, so each attempt to commit makes a new plan against the
// head that it commits on. The files of one plan serve every later plan that has the same rows.
package batch

import (
	"context"
	"log/slog"
	"slices"

	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/cut"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// Options say how batches are committed to a table.
type Options struct {
	// Sink is the name that the offsets are kept under.
	Sink string
	// Source is where the records come from.
	Source  Source
	Indexer *indexer.Indexer
	Log     *slog.Logger

	// Mode is how the events were decoded, and Key has the field ids that their keys were made of.
	Mode decode.Mode
	Key  []int
	// Appends says that the settings ask for a row for every event.
	Appends bool
	// Starts are the offsets to record for all partitions of a topic that the table has none for.
	Starts map[string]map[int32]int64
	// LeaderEpochs has the epochs of the leaders that were confirmed to have the records.
	LeaderEpochs map[stream.Partition]int32
	// CompactedTo has the offsets below which log compaction has been seen to remove records.
	CompactedTo map[stream.Partition]int64

	TargetFileSize    int64
	NullIfUnavailable bool

	// DeadLetters returns when the letters are safe. If it is nil, a bad record stops the table.
	DeadLetters func(context.Context, []stream.Letter) error
	// Summary, if set, gives further entries for the snapshot's summary.
	Summary func(context.Context, LastRecords) map[string]string
}

// Counts say what became of records.
type Counts struct {
	Upserts, Deletes, Truncates, DeadLetters int64
	// Skipped counts the records that change nothing, by reason.
	Skipped map[string]int64
}

// Batch is a cut on its way into a table. It serves one goroutine at a time.
type Batch struct {
	Options
	*cut.Cut
	uuid string
	// Within is set if the batch commits to the parts of a large transaction.
	Within *Parts

	// These do not depend on the table. Events are known by their places in order.
	order  []cut.Ref
	groups keyGroups

	// What earlier plans of this batch have looked up, so that the next plan need not ask again.
	located     *located
	verdicts    map[int32]Verdict
	overtakings map[int32]Overtaking
	reached     map[string]Reached               // by log
	absent      map[rowID][]int                  // columns in which a row turned out to have no value to pass on
	refused     map[int32]*schema.BadRecordError // truncates that the stored rows turned out not to allow
	sent        map[int32]bool                   // dead letters
	sweep       *truncateSweep
	older       olderSweep
	written     *written
	ahead       *plan // that of Write, until the first attempt to commit
	offered     *plan // the last plan that became a change

	offeredChange *lake.Change
}

// New returns the batch of a cut for the table of which head is a recent state. The head is nil if
// there is no table, and then all that can be done is to send the batch's letters.
func New(c *cut.Cut, head *lake.Head, options Options) *Batch {
	b := &Batch{
		Options: options, Cut: c,
		verdicts: map[int32]Verdict{}, reached: map[string]Reached{}, overtakings: map[int32]Overtaking{},
		absent: map[rowID][]int{}, refused: map[int32]*schema.BadRecordError{}, sent: map[int32]bool{},
	}
	if head != nil {
		b.uuid = head.UUID()
	}
	return b
}

// sort puts the events in their order, and groups them by key.
func (b *Batch) sort() {
	if b.order != nil {
		return
	}
	b.order = b.Order()
	if b.Mode == decode.Upserts {
		b.groups = groupByKey(b)
	}
}

func (b *Batch) part(i int32) *cut.Part { return &b.Parts[b.order[i].Part] }

func (b *Batch) event(i int32) *decode.Event { return b.Event(b.order[i]) }

func (b *Batch) key(i int32) []byte { return b.part(i).Key(int(b.order[i].Event)) }

func (b *Batch) detail(i int32) *decode.Detail { return b.part(i).Detail(int(b.order[i].Event)) }

func (b *Batch) source(i int32) *decode.Source { return &b.part(i).Sources[b.event(i).Source] }

func (b *Batch) partition(i int32) stream.Partition { return b.Spans[b.part(i).Span].Partition }

// origin returns where an event came from. For a dead letter that is the original's place.
func (b *Batch) origin(i int32) schema.Origin {
	e, partition := b.event(i), b.partition(i)
	origin := schema.Origin{
		Position:  e.Position,
		Source:    b.source(i).Table,
		Topic:     partition.Topic,
		Partition: partition.Number,
		Offset:    e.Offset,
	}
	if original := b.detail(i).Record; original != nil {
		origin.Topic, origin.Partition, origin.Offset = original.Topic, original.Partition, original.Offset
	}
	return origin
}

// readsStoredRows reports whether the rows to write are likely to depend on the rows in the table.
func (b *Batch) readsStoredRows() bool {
	return slices.ContainsFunc(b.Parts, func(p cut.Part) bool {
		for i := p.First; i < p.End; i++ {
			e := &p.Events[i]
			if e.Before != decode.None || e.Has(decode.MovesIn|decode.MovesOut) || len(p.Detail(i).Unavailable) > 0 {
				return true
			}
		}
		return false
	})
}

// isExact reports whether a position can identify a change. A time alone cannot.
func isExact(position schema.Position) bool {
	return position.Log != [3]uint64{}
}
