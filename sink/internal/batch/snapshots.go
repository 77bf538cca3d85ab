package batch

import (
	"context"
	"maps"
	"strings"
	"time"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// A snapshot sends the rows that its source has, and nothing about those that it has lost. So the table follows each
// snapshot from its first row to its last. A row that was written before a whole one began is gone at the source.

// ResyncRequestProperty holds a table's request for a snapshot, until that has come.
const ResyncRequestProperty = "frazil.resync-requested"

// SnapshotKind says how a snapshot stands to the changes that follow it. It is empty if the connector does not tell.
type SnapshotKind string

// The kinds.
const (
	// Initial is followed by just the changes that it lacks.
	Initial SnapshotKind = "initial"
	// Blocking is followed by those since the connector paused, the first of which it may have already.
	Blocking SnapshotKind = "blocking"
)

// Snapshot is how far a table has had a source table's latest snapshot. Its JSON form is a stored format.
type Snapshot struct {
	// Topic, Partition, Offset and Position are those of the first row that came.
	Topic     string       `json:"topic"`
	Partition int32        `json:"partition"`
	Offset    int64        `json:"offset"`
	Position  [3]uint64    `json:"position,omitzero"`
	Kind      SnapshotKind `json:"kind,omitempty"`
	// Began and Latest are when its first and latest rows were sent, in microseconds.
	// Seen is when it reached the table.
	Began  int64     `json:"began"`
	Latest int64     `json:"latest"`
	Seen   time.Time `json:"seen"`
	Rows   int64     `json:"rows"`
	// Started and Ended are set by the rows that are marked as the first and the last.
	Started bool `json:"started,omitempty"`
	Ended   bool `json:"ended,omitempty"`
	// Followed is when a change was sent after it, if its last row had not come by then.
	Followed int64 `json:"followed,omitempty"`
	// Broken is set if some of its rows may not have reached the table, or may have been spoilt there.
	Broken bool `json:"broken,omitempty"`
	// Before has the offset at which it began in each partition.
	// It is nil once the table is known to have no older row.
	Before map[int32]int64 `json:"before,omitempty"`
}

// HasBothEnds reports whether the table has had both ends of the snapshot, and passed nothing over between them. The
// only row of a table is marked as the last alone.
func (s *Snapshot) HasBothEnds() bool { return s.Ended && !s.Broken && (s.Started || s.Rows == 1) }

// Mends reports whether a reason is gone once the snapshot is whole and the table has no older row.
func (s *Snapshot) Mends(reason lake.ResyncReason) bool { return !reason.Time.After(s.Seen) }

// Doubt returns the reason that a table has while rows are left from before the snapshot.
func (s *Snapshot) Doubt() lake.ResyncReason {
	return lake.ResyncReason{
		Kind: lake.ResyncSnapshot, Time: s.Seen,
		Message: "The source has sent a new snapshot, " +
			"which does not say what rows it has lost since the table got them.",
	}
}

// Sweep returns the sweep that removes the rows from before the snapshot. Rows that came from loaded files or
// other writers count as such.
func (s *Snapshot) Sweep() *Sweep {
	before := maps.Clone(s.Before)
	return &Sweep{Removes: func(row schema.Origin) bool {
		return !isTopic(row.Topic) || row.Topic == s.Topic && row.Offset < before[row.Partition]
	}}
}

// clockSlack is how far a database's clock may be ahead of its connector's.
const clockSlack = time.Second

// overlapsUntil returns the latest time of commit of a later change that the snapshot may have already.
func (s *Snapshot) overlapsUntil() int64 {
	if s.Kind != Blocking {
		return 0
	}
	return s.Began + clockSlack.Microseconds()
}

// mayMislead reports whether a change may meet rows that its source does not have at its time: those that the snapshot
// lacks, or has too early.
func (s *Snapshot) mayMislead(change *decode.Event) bool {
	return change.Sent > s.Latest && (s.Before != nil || change.Position.Micros <= s.overlapsUntil())
}

// precedes reports whether a snapshot's row belongs to a later one.
func (s *Snapshot) precedes(row *decode.Event) bool {
	return s.Ended && row.Sent > s.Latest || s.Followed != 0 && row.Sent > s.Followed ||
		row.Has(decode.FirstRow) && (s.Started || row.Sent > s.Began)
}

// SignalAddress is how a signal names a source table.
type SignalAddress struct {
	Connector  string `json:"connector"` // its topic.prefix
	Collection string `json:"collection"`
}

func addressOf(source decode.Source) SignalAddress {
	name, _, _ := strings.Cut(source.Log, "/")
	collection := strings.TrimPrefix(source.Table, name+".")
	if source.Connector == "postgresql" && strings.Count(collection, ".") > 1 {
		_, collection, _ = strings.Cut(collection, ".") // it has one database, and leaves that out
	}
	return SignalAddress{name, collection}
}

// IsEmpty reports whether a table has no data file.
func IsEmpty(head *lake.Head) bool {
	snapshot := head.Snapshot()
	return snapshot == nil || lake.SummaryOf(snapshot)["total-data-files"] == "0"
}

// HasRows reports whether any row of a table's files is live.
func HasRows(ctx context.Context, head *lake.Head) (bool, error) {
	files, err := head.Files(ctx)
	if err != nil {
		return false, err
	}
	for _, file := range files.Data {
		dead, err := head.Deleted(ctx, file)
		if err != nil {
			return false, err
		}
		if int64(dead.GetCardinality()) < file.Count() {
			return true, nil
		}
	}
	return false, nil
}

// HasOneSource reports whether all of a table's rows are of one source table, as far as they tell.
func HasOneSource(head *lake.Head, state State) bool {
	sources := SourcesByTopic(head)
	maps.Copy(sources, state.Sources)
	return len(sources) <= 1 && !state.Mixed && !schema.TellsSource(head.Schema())
}

// MigratedAfter reports whether a table has followed a migration since a time. A snapshot of that time mends nothing.
func MigratedAfter(head *lake.Head, sent int64) bool {
	return schema.Table{History: head.Properties()[schema.HistoryProperty]}.MigratedAfter(sent)
}

// Jumped notes that records were passed over. Until the given ends, they may be rows of any snapshot that comes.
func (s *State) Jumped(ends map[stream.Partition]int64) {
	s.breakSnapshots()
	if s.Gaps == nil {
		s.Gaps = map[string]int64{}
	}
	for partition, end := range ends {
		s.Gaps[partitionName(partition)] = end
	}
}

func (s *State) breakSnapshots() {
	for _, snapshot := range s.Snapshots {
		snapshot.Broken = true
	}
}

// NoteSnapshot makes a snapshot the latest of a source table, which may have no name.
func (s *State) NoteSnapshot(table string, snapshot *Snapshot) {
	if s.Snapshots == nil {
		s.Snapshots = map[string]*Snapshot{}
	}
	s.Snapshots[scope(table, snapshot.Topic)] = snapshot
}

// snapshotted is what a batch has of snapshots.
type snapshotted struct {
	// latest has had the batch's last row of a snapshot, and doubted is the last that leaves older rows in doubt.
	latest, doubted *Snapshot
	// resent has, in a table without a key, the rows of each snapshot that may have equals from before it.
	resent []resentRows
	// overlapping marks the changes that lack values, and may be older than the rows which a snapshot has left.
	overlapping map[int32]bool
	// spoilt is set if a change of key may have been given the wrong row.
	spoilt bool
	// unmigrated is set if a row has got its form from before a migration again, which no earlier snapshot mends.
	unmigrated bool
}

type resentRows struct {
	snapshot *Snapshot
	events   []int32
}

// followSnapshots notes the batch's snapshot rows in the state.
func (p *plan) followSnapshots() {
	switch p.Source.(type) {
	case File, Letters:
		return
	}
	p.state.Revived = p.state.Revived || p.end > 0 && !p.isLive() && p.event(0).Sent < p.state.Swept
	for _, part := range p.Parts {
		for _, source := range part.Sources {
			if source.Table != "" {
				p.state.Signal = addressOf(source)
			}
		}
	}
	// These two values let the many changes that concern no snapshot be skipped at once.
	anyOpen, overlapsUntil := false, int64(0)
	for _, s := range p.state.Snapshots {
		anyOpen = anyOpen || !s.Ended && s.Followed == 0
		overlapsUntil = max(overlapsUntil, s.overlapsUntil())
	}
	for i := range p.end {
		e := p.event(i)
		if p.outcomes[i] == rejected {
			for _, s := range p.state.Snapshots {
				s.Broken = s.Broken || s.Topic == p.partition(i).Topic && (!s.Ended || e.Sent < s.Latest)
			}
		}
		if e.Has(decode.Unmigrated) && e.Kind == decode.Upsert && p.outcomes[i] == applies {
			p.state.breakSnapshots()
			p.snapshotted.unmigrated = true
		}
		switch {
		case e.Has(decode.WholeSnapshot):
			s := p.followRow(i)
			anyOpen, overlapsUntil = true, max(overlapsUntil, s.overlapsUntil())
		case e.Position.Micros != 0 && !e.Has(decode.Snapshot) && (anyOpen || e.Position.Micros <= overlapsUntil):
			p.followChange(i)
		}
	}
	keepNewest(p.state.Snapshots, keptMarks, func(s *Snapshot) int64 { return s.Latest })
}

func (p *plan) isLive() bool {
	_, live := p.Source.(Live)
	return live
}

func (p *plan) snapshotOf(i int32) *Snapshot {
	return p.state.Snapshots[scope(p.source(i).Table, p.partition(i).Topic)]
}

// followRow counts a row for its snapshot, and returns that.
func (p *plan) followRow(i int32) *Snapshot {
	e, s, found := p.event(i), p.snapshotOf(i), &p.snapshotted
	if s == nil || s.precedes(e) {
		s = p.beginSnapshot(i)
		if s.Before != nil || p.Mode == decode.Mirrors && s.Kind == Blocking {
			found.doubted = s
		}
	}
	s.Rows, s.Began, s.Latest = s.Rows+1, min(s.Began, e.Sent), max(s.Latest, e.Sent)
	s.Started, s.Ended = s.Started || e.Has(decode.FirstRow), s.Ended || e.Has(decode.LastRow)
	s.Broken = s.Broken || p.outcomes[i] == rejected
	if p.Mode == decode.Mirrors && s.Before != nil && p.outcomes[i] == applies {
		if len(found.resent) == 0 || found.resent[len(found.resent)-1].snapshot != s {
			found.resent = append(found.resent, resentRows{snapshot: s})
		}
		rows := &found.resent[len(found.resent)-1]
		rows.events = append(rows.events, i)
	}
	found.latest = s
	return s
}

// followChange notes what a change from the log means for its table's snapshot.
func (p *plan) followChange(i int32) {
	e, s, found := p.event(i), p.snapshotOf(i), &p.snapshotted
	if s == nil || e.Sent <= s.Latest {
		return
	}
	if !s.Ended && s.Followed == 0 {
		s.Followed = e.Sent
	}
	if e.Position.Micros > s.overlapsUntil() || p.outcomes[i] != applies || len(p.detail(i).Unavailable) == 0 {
		return
	}
	if found.overlapping == nil {
		found.overlapping = map[int32]bool{}
	}
	found.overlapping[i] = true
	if e.Has(decode.Creates) {
		s.Broken, found.spoilt = true, true
	}
}

// beginSnapshot notes the snapshot that an event is the first row of to have come.
func (p *plan) beginSnapshot(first int32) *Snapshot {
	e := p.event(first)
	partition := p.partition(first)
	table := p.source(first).Table
	last := p.snapshotOf(first)
	s := &Snapshot{
		Topic: partition.Topic, Partition: partition.Number, Offset: e.Offset, Position: e.Position.Log,
		Kind: p.kindOf(first, last), Began: e.Sent, Seen: p.head.Table().Lake().Now().UTC(),
	}
	p.state.NoteSnapshot(table, s)
	// Rows that came before their snapshot's first may have been taken for those of the one before.
	previous := p.before.Snapshots[scope(table, partition.Topic)]
	s.Broken = e.Offset < p.state.Gaps[partitionName(partition)] || p.isLive() && MigratedAfter(p.head, e.Sent) ||
		previous != nil && !previous.Ended && previous.Latest >= e.Sent && p.hasOtherPartitions()
	if !s.Broken {
		maps.DeleteFunc(p.state.Gaps, func(other string, _ int64) bool {
			return strings.HasPrefix(other, partition.Topic+":")
		})
	}
	if (first > 0 || !IsEmpty(p.head)) && (last != nil || HasOneSource(p.head, p.state)) {
		s.Before = p.offsetsAt(first)
	}
	return s
}

// kindOf tells a snapshot's kind by one of its rows. Until a connector has read a change, its blocking snapshots have
// the position of its initial one. So has an initial one that starts over on an idle database, but that
// follows no whole one.
func (p *plan) kindOf(row int32, last *Snapshot) SnapshotKind {
	switch e, connector := p.event(row), p.source(row).Connector; {
	case connector != "postgresql" && connector != "mysql" && connector != "mariadb" || !isExact(e.Position):
		return ""
	case e.Has(decode.Streaming),
		last != nil && last.Position == e.Position.Log && (last.Kind == Blocking || last.HasBothEnds()):
		return Blocking
	}
	return Initial
}

// offsetsAt returns the offsets of a topic at which a snapshot begins. Its first rows may have been sent in the same
// instant to several partitions, and so be in any order.
func (p *plan) offsetsAt(first int32) map[int32]int64 {
	partition, sent := p.partition(first), p.event(first).Sent
	offsets := map[int32]int64{}
	maps.Copy(offsets, p.checkpoint.Topics[partition.Topic].Next)
	for i, limit := range p.limits() {
		if span := p.Spans[i].Partition; span.Topic == partition.Topic {
			offsets[span.Number] = limit
		}
	}
	for i := p.end - 1; i >= first || i >= 0 && p.event(i).Sent >= sent; i-- {
		at := p.partition(i)
		if at.Topic == partition.Topic && (i >= first || at != partition && p.event(i).Has(decode.WholeSnapshot)) {
			offsets[at.Number] = p.event(i).Offset
		}
	}
	return offsets
}
