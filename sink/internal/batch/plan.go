package batch

import (
	"context"
	"maps"
	"slices"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// outcome says whether an event is applied, or why not.
type outcome = byte

const (
	applies   outcome = iota
	beyond            // follows a record that stops the table
	rejected          // a dead letter
	deferred          // lacks values, which a replay may yet find moot
	repeated          // sent again by the connector
	truncated         // older than a truncate
	outdated          // older than another event of its key
	rowless           // a soft delete of a key that has no row
	redundant         // the tombstone of a delete
	ignored           // a truncate of a table that keeps every event
)

var skipReasons = map[outcome]string{
	deferred: "outdated", repeated: "repeated", truncated: "truncated", outdated: "outdated",
	rowless: "no_row", redundant: "tombstone", ignored: "truncate",
}

// version is one state of a row: that which an event of the batch gave it, or a stored row. The zero
// value is no row.
type version struct {
	event  int32 // one more than the event's place
	before bool  // the event's image before the change is meant
	file   *lake.File
	row    uint32
	legacy *departures // the row is in this file of the first release
}

func eventVersion(i int32) version { return version{event: i + 1} }

func (v version) exists() bool { return v != version{} }

// rowID is a version in a form that is equal from plan to plan.
type rowID struct {
	event int32
	path  string
	row   uint32
}

func (v version) id() rowID {
	switch {
	case v.file != nil:
		return rowID{path: v.file.FilePath(), row: v.row}
	case v.legacy != nil:
		return rowID{path: v.legacy.name, row: v.row}
	}
	return rowID{event: v.event}
}

// plan is what a batch does to one head (rules 17 and 18).
type plan struct {
	*Batch
	head       *lake.Head
	checkpoint lake.Checkpoint
	hasOrigins bool
	rows       *rowSource

	// end is the number of events that the commit takes: all, unless one stops the table.
	end      int32
	stop     *Refusal
	refusals map[int32]*schema.BadRecordError // the events that were found bad only now
	refold   bool                             // an event was refused, so the fold must be done again

	folded
}

// folded is the result of one pass over the events.
type folded struct {
	before, state State // as the head has it, and after the commit
	outcomes      []outcome
	truncates     []truncate
	furthest      []furthest // by span
	// rebuilding has the repeats that apply because their truncate has been applied again.
	rebuilding map[int32]bool
	// survives marks the events whose rows are to be written, and copied has the stored rows to write again.
	survives []bool
	copied   []version
	// bases says where events get their unchanged values.
	bases map[int32]version
	// missing has the columns that events lack and that their bases cannot give.
	missing map[int32][]int
	// touched has the places of the keys whose stored rows are replaced.
	touched []bool
	// removed are further stored rows to delete.
	removed  []version
	pending  pendingRows
	holds    []int64 // see lake.Checkpoint
	unfilled []Unfilled
	// unmatched counts a mirror's deletes that found no row. settledOwed is set if an earlier one has now.
	unmatched   int
	settledOwed bool
	// changesKeys is set if a row changes its key.
	changesKeys bool
	// reordered is set if an event that depends on stored rows was first applied before its time.
	reordered bool
	// misshifted is set if the delete half of a key change may have removed the wrong one of two rows.
	misshifted bool
	// setBack is set if the connector's clock has gone back around a truncate.
	setBack bool
	// lostPending is set if a row that waited for the rest of a key change was no longer to be found.
	lostPending bool

	snapshotted snapshotted
}

// Refusal is a bad record that stops its table.
type Refusal struct {
	Partition stream.Partition
	Offset    int64
	Cause     *schema.BadRecordError
}

// newPlan folds the batch. Refusing an event may take away what others depend on, so it folds until
// none is refused.
func (b *Batch) newPlan(ctx context.Context, head *lake.Head, checkpoint lake.Checkpoint) (*plan, error) {
	b.sort()
	rows, err := newRowSource(b, head)
	if err != nil {
		return nil, err
	}
	p := &plan{
		Batch: b, head: head, checkpoint: checkpoint, hasOrigins: HasOrigins(head), rows: rows,
		end: int32(len(b.order)), refusals: map[int32]*schema.BadRecordError{},
	}
	for i, cause := range b.refused {
		p.refuse(i, cause)
	}
	for {
		p.refold = false
		if err := p.fold(ctx); err != nil {
			return nil, err
		}
		if !p.refold {
			return p, nil
		}
	}
}

func (p *plan) fold(ctx context.Context) error {
	p.folded = folded{
		outcomes: make([]outcome, len(p.order)), survives: make([]bool, len(p.order)),
		bases: map[int32]version{}, missing: map[int32][]int{}, rebuilding: map[int32]bool{},
	}
	if err := p.readState(); err != nil {
		return err
	}
	for i := range int32(len(p.order)) {
		switch {
		case i >= p.end:
			p.outcomes[i] = beyond
		case p.event(i).Kind == decode.Letter, len(p.refusals) > 0 && p.refusals[i] != nil:
			p.outcomes[i] = rejected
		}
	}
	if !p.keepsOrder() {
		p.foldAppends()
		return nil
	}

	if err := p.pending.read(ctx, p); err != nil {
		return err
	}
	if _, old := p.Source.(Letters); !old {
		p.noteSources()
	}
	if err := p.Source.screen(ctx, p); err != nil {
		return err
	}
	p.applyTruncates()
	if _, live := p.Source.(Live); live {
		p.noteSetBacks()
	}
	p.followSnapshots()
	if p.end > 0 {
		p.state.Sent = max(p.state.Sent, p.event(p.end-1).Sent)
	}
	if p.Mode == decode.Mirrors {
		return p.foldKeyless(ctx)
	}
	return p.foldKeyed(ctx)
}

// readState reads the state twice, as the fold changes its copy.
func (p *plan) readState() (err error) {
	p.before, err = ReadState(p.checkpoint)
	if err != nil {
		return err
	}
	// Offsets without a time were not made by cuts, so any event so far may be older than a stored row.
	_, live := p.Source.(Live)
	now := p.head.Table().Lake().Now().UnixMicro()
	if p.before.Sent == 0 && live && p.keepsOrder() && p.hasOrigins && p.hasRead() && p.hasOtherPartitions() {
		p.before.Sent = now
	}
	if len(p.before.Departures) > 0 && p.before.Upgraded == 0 {
		p.before.Upgraded = now
	}
	p.state, err = ReadState(p.checkpoint)
	p.state.Sent, p.state.Upgraded = p.before.Sent, p.before.Upgraded
	return err
}

func (p *plan) keepsOrder() bool { return p.Mode == decode.Upserts || p.Mode == decode.Mirrors }

// hasRead reports whether the table has had any record.
func (p *plan) hasRead() bool {
	for _, topic := range p.checkpoint.Topics {
		for _, next := range topic.Next {
			if next > 0 {
				return true
			}
		}
	}
	return false
}

// hasOtherPartitions reports whether the table has, or is getting, more than one partition.
func (p *plan) hasOtherPartitions() bool {
	seen := map[stream.Partition]bool{}
	for _, span := range p.Spans {
		seen[span.Partition] = true
	}
	for topic, offsets := range p.checkpoint.Topics {
		for number := range offsets.Next {
			seen[stream.Partition{Topic: topic, Number: number}] = true
		}
	}
	return len(seen) > 1
}

// foldAppends keeps every row.
func (p *plan) foldAppends() {
	for i := range p.end {
		switch {
		case p.outcomes[i] != applies:
		case p.event(i).Kind == decode.Truncate:
			p.outcomes[i] = ignored
		default:
			p.survives[i] = true
		}
	}
}

// refuse makes an event a dead letter or, without a place for those, the end of the commit.
func (p *plan) refuse(i int32, cause *schema.BadRecordError) {
	p.refold = true
	if p.DeadLetters != nil {
		p.refusals[i] = cause
		return
	}
	if i > 0 && p.event(i-1).Has(decode.Implied) {
		i-- // a record is not divided
	}
	if i < p.end {
		p.end, p.stop = i, &Refusal{p.partition(i), p.event(i).Offset, cause}
	}
}

// limits returns, for each span, the offset that the commit ends at.
func (p *plan) limits() []int64 {
	limits := make([]int64, len(p.Spans))
	for i, span := range p.Spans {
		limits[i] = span.Next
	}
	for i := p.end; i < int32(len(p.order)); i++ {
		span := p.part(i).Span
		limits[span] = min(limits[span], p.event(i).Offset)
	}
	return limits
}

func (p *plan) count() Counts {
	counts := Counts{Skipped: maps.Clone(p.Skipped)}
	for i, outcome := range p.outcomes[:p.end] {
		switch e := p.event(int32(i)); {
		case e.Has(decode.Implied):
		case outcome == rejected:
			counts.DeadLetters++
		case outcome != applies:
			counts.Skipped[skipReasons[outcome]]++
		case e.Kind == decode.Truncate:
			counts.Truncates++
		case e.Kind == decode.Delete:
			counts.Deletes++
		default:
			counts.Upserts++
		}
	}
	return counts
}

// deleteReplaced adds to a change the deletes of the stored rows that the plan replaces or removes.
func (p *plan) deleteReplaced(ctx context.Context, change *lake.Change) error {
	byFile := map[*lake.File][]uint32{}
	for _, v := range p.removed {
		byFile[v.file] = append(byFile[v.file], v.row)
	}
	if p.Mode == decode.Upserts {
		l, err := p.locate(ctx)
		if err != nil {
			return err
		}
		for _, hit := range l.hits {
			if p.touched[hit.Key] {
				byFile[hit.File] = append(byFile[hit.File], hit.Row)
			}
		}
	}
	for file, rows := range byFile {
		slices.Sort(rows)
		RowsToDelete(change, file.FilePath()).AddMany(rows)
	}
	return nil
}
