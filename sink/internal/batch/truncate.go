package batch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// A truncate removes the rows of its source table that were sent before it (rules 19 and 32). As commits
// are cuts, those are nearly always all that are stored, and the batch's events up to the truncate.

// mark is the place of a truncate.
type mark struct {
	Topic     string          `json:"topic,omitempty"`
	Partition int32           `json:"partition"`
	Offset    int64           `json:"offset"`
	Position  schema.Position `json:"position"`
	// Sent is zero in a mark of the first release.
	Sent int64 `json:"sent,omitempty"`
	// Again is when its last repeat was sent that did not apply.
	Again int64 `json:"again,omitempty"`
}

// keptMarks is for how many source tables the last truncate is remembered.
const keptMarks = 64

// truncate is one of the batch that applies.
type truncate struct {
	mark
	event int32
	// table is its source table. Without one, it is for its whole topic.
	table string
	// late is set if rows that were sent after it may be stored already.
	late bool
	// opensLog is set if the table has had no change from its log, so that positions may well be of another.
	opensLog bool
}

// scope names the rows that a truncate is for.
func scope(table, topic string) string { return cmp.Or(table, "topic:"+topic) }

var (
	errBlindTruncate = errors.New("a truncate cannot tell the rows that it removes from newer ones, or from those of " +
		"other source tables, without the " + schema.CDCColumn + " column")
	errSharedTruncate = errors.New("the table has rows of several source tables, " +
		"and some do not say of which, so a truncate " +
		"cannot tell those that it removes; snapshot the source tables again, and then pass this record over")
)

// noteSources remembers the source table of each topic, for rows whose _cdc column does not name it.
func (p *plan) noteSources() {
	for _, withRows := range []bool{true, false} { // a truncate alone may be of a table that has no rows here
		for _, part := range p.Parts {
			topic := p.Spans[part.Span].Partition.Topic
			tellsSource := schema.TellsSource(cmp.Or(part.Schema, p.head.Schema()))
			if withRows != (part.Rows != nil) || tellsSource || stream.IsFile(topic) {
				continue
			}
			for _, source := range part.Sources {
				switch known := p.state.Sources[topic]; {
				case source.Table == "" || known == source.Table:
				case known != "":
					p.state.Mixed = true
				default:
					p.state.noteSource(topic, source.Table)
				}
			}
		}
	}
}

// sourcesByTopic returns what all sinks know of their topics' source tables.
func (p *plan) sourcesByTopic() map[string]string {
	sources := SourcesByTopic(p.head)
	maps.Copy(sources, p.state.Sources)
	return sources
}

// SourcesByTopic returns, for each topic of a table, the source table of those rows that do not name one.
func SourcesByTopic(head *lake.Head) map[string]string {
	sources := map[string]string{}
	sinks, _ := head.Sinks() // whoever needs the offsets reports what is wrong with them
	for _, sink := range sinks {
		checkpoint, _ := head.Checkpoint(sink)
		state, _ := ReadState(checkpoint)
		maps.Copy(sources, state.Sources)
	}
	return sources
}

func sourceTableOf(origin schema.Origin, sources map[string]string) string {
	return cmp.Or(origin.Source, sources[origin.Topic])
}

// applyTruncates notes the batch's truncates, and marks the events that are older than those or earlier ones.
func (p *plan) applyTruncates() {
	for i := range p.end {
		switch {
		case p.event(i).Kind != decode.Truncate:
		case p.outcomes[i] == applies:
			p.applyTruncate(i)
		case p.outcomes[i] == repeated:
			p.noteRepeatedTruncate(i)
		}
	}
	if len(p.state.Truncates) == 0 {
		return
	}
	own := map[string]int32{}
	for _, t := range p.truncates {
		own[scope(t.table, t.Topic)] = t.event
	}
	_, unordered := p.Source.(Letters)
	for i := range p.end {
		if p.outcomes[i] != applies || p.event(i).Kind == decode.Truncate {
			continue
		}
		origin := p.origin(i)
		for _, name := range [...]string{sourceTableOf(origin, p.state.Sources), scope("", origin.Topic)} {
			m, marked := p.state.Truncates[name]
			at, inBatch := own[name]
			if inBatch && !unordered && i < at ||
				marked && (!inBatch || unordered) && m.follows(origin, p.event(i).Sent) {
				p.outcomes[i] = truncated
			}
		}
	}
	keepNewest(p.state.Truncates, keptMarks, func(m mark) int64 { return m.Sent })
}

func (p *plan) noteRepeatedTruncate(i int32) {
	origin := p.origin(i)
	name := scope(origin.Source, origin.Topic)
	if m, marked := p.state.Truncates[name]; marked && m.Position == origin.Position {
		m.Again = p.event(i).Sent
		p.state.Truncates[name] = m
	}
}

func (p *plan) applyTruncate(i int32) {
	origin, sent := p.origin(i), p.event(i).Sent
	t := truncate{
		mark:  mark{Topic: origin.Topic, Partition: origin.Partition, Offset: origin.Offset, Position: origin.Position},
		event: i,
		table: origin.Source,
	}
	t.Sent = sent
	name := scope(t.table, t.Topic)
	if later, marked := p.state.Truncates[name]; marked && later.follows(origin, sent) && !p.truncatesAgain(name) {
		if _, replaying := p.Source.(Replay); !replaying {
			p.outcomes[i] = truncated
			return
		}
	} else {
		p.state.noteTruncate(name, t.mark)
	}
	t.late = p.isLate(i)
	t.opensLog = p.before.Logs[p.source(i).Log] == nil && p.reached[p.source(i).Log].Position.IsZero()
	if !p.hasOrigins && (t.late && sent < p.before.Sent || p.state.Mixed || p.hasOtherTopics(t.Topic)) {
		p.refuse(i, &schema.BadRecordError{Stage: schema.StageRow, Err: errBlindTruncate})
	}
	_, live := p.Source.(Live)
	p.misshifted = p.misshifted || live && t.late && sent <= p.before.Shifted
	p.truncates = append(p.truncates, t)
}

// noteSetBacks follows the connector's clock where it has gone back, as on another worker. Offsets still order each
// key's events then, but nothing orders a truncate against those of other partitions.
func (p *plan) noteSetBacks() {
	changed := len(p.truncates) > 0
	for i := range p.end {
		if e := p.event(i); e.Has(decode.SetBack) && p.outcomes[i] == applies {
			from, until := p.part(i).SetBackTo, e.Sent+rewindMemory.Microseconds()
			if from <= p.state.SetBack[1] {
				from = min(from, p.state.SetBack[0])
			}
			p.state.SetBack, changed = [2]int64{from, until}, true
		}
	}
	for _, m := range p.state.Truncates {
		if changed && p.state.SetBack[0] <= m.Sent && m.Sent < p.state.SetBack[1] && p.hasOtherPartitions() {
			p.setBack = true
		}
	}
	if p.state.Sent > p.state.SetBack[1] {
		p.state.SetBack = [2]int64{}
	}
}

func (p *plan) truncatesAgain(name string) bool {
	return slices.ContainsFunc(p.truncates, func(t truncate) bool { return scope(t.table, t.Topic) == name })
}

// isLate reports whether rows that were sent after an event may be stored already.
func (p *plan) isLate(i int32) bool {
	if _, live := p.Source.(Live); !live {
		return true
	}
	e, reached := p.event(i), p.before.Logs[p.source(i).Log]
	tied := e.Sent == p.before.Sent && reached != nil && isBefore(p.positionOf(i), reached.Position)
	return (e.Sent < p.before.Sent || tied) && p.hasOtherPartitions()
}

// follows reports whether the truncate was sent after an event.
func (m mark) follows(event schema.Origin, sent int64) bool {
	switch {
	case m.Sent == 0:
		return event.Position.Before(m.Position) && event.Position.Micros <= m.Position.Micros
	case sent <= m.Again && event.Position.Before(m.Position) && event.Position.Micros <= m.Position.Micros:
		return true // a crash had lost it, and it has come later than the repeat
	case event.Topic == m.Topic && event.Partition == m.Partition:
		return event.Offset < m.Offset
	case sent != m.Sent:
		return sent < m.Sent && sent > 0
	}
	return isExact(event.Position) && event.Position.Before(m.Position)
}

// followsTruncate reports whether the batch has emptied an event's source table before it.
func (p *plan) followsTruncate(i int32) bool {
	return slices.ContainsFunc(p.truncates, func(t truncate) bool {
		return t.event < i && !t.late && scope(t.table, t.Topic) == scope(p.source(i).Table, p.partition(i).Topic)
	})
}

// lateTruncateRemoves reports whether a stored row is older than a truncate of the batch that has come late.
func (p *plan) lateTruncateRemoves(ctx context.Context, v version) (bool, error) {
	if !slices.ContainsFunc(p.truncates, func(t truncate) bool { return t.late }) {
		return false, nil
	}
	origins, err := storedOrigins(ctx, p.head, []version{v})
	removes := p.currentSweep().Removes
	return removes == nil || err == nil && removes(origins[0]), err
}

// hasOtherTopics reports whether the table may have rows of another Kafka topic, from any sink.
func (p *plan) hasOtherTopics(topic string) bool {
	sinks, _ := p.head.Sinks() // the fence has read them
	return slices.ContainsFunc(sinks, func(sink string) bool {
		checkpoint, err := p.head.Checkpoint(sink)
		for other := range checkpoint.Topics {
			if other != topic && isTopic(other) {
				return true
			}
		}
		return err != nil
	})
}

// isTopic tells a Kafka topic from a file, and from the origin of another writer's row.
func isTopic(name string) bool { return name != "" && !stream.IsFile(name) }

// truncateSweep removes the stored rows that some truncates are for.
type truncateSweep struct {
	Sweep
	truncates []truncate
	// checkpoint is the one that it goes by. A batch that is written ahead meets another when it commits.
	checkpoint lake.Checkpoint
	// unsure is a truncate that has met a row of which it cannot tell whether it is for it.
	unsure *truncate
	// disputed is set by a row that is kept for its position, though the clock says that it is older, or
	// that position may be of another log.
	disputed bool
}

// chooseTruncated finds the stored rows that the plan's truncates remove. It returns errReplan if one cannot tell.
func (p *plan) chooseTruncated(ctx context.Context) error {
	if len(p.truncates) == 0 {
		return nil
	}
	err := p.currentSweep().Apply(ctx, p.head, &lake.Change{})
	if unsure := p.sweep.unsure; err == nil && unsure != nil {
		p.refused[unsure.event] = &schema.BadRecordError{Stage: schema.StageRow, Err: errSharedTruncate}
		return errReplan
	}
	p.reordered = p.reordered || p.sweep.disputed
	return err
}

func (p *plan) deleteTruncated(ctx context.Context, change *lake.Change) error {
	if len(p.truncates) == 0 {
		return nil
	}
	return p.sweep.Apply(ctx, p.head, change)
}

// currentSweep returns the sweep of the plan's truncates. It is reused, with what it has read, for as long as
// the truncates and the checkpoint stay the same.
func (p *plan) currentSweep() *truncateSweep {
	if p.sweep == nil || !slices.Equal(p.sweep.truncates, p.truncates) ||
		!reflect.DeepEqual(p.sweep.checkpoint, p.checkpoint) {
		p.sweep = p.newSweep()
	}
	return p.sweep
}

func (p *plan) newSweep() *truncateSweep {
	s := &truncateSweep{truncates: p.truncates, checkpoint: p.checkpoint}
	sinks, _ := p.head.Sinks()
	last := p.truncates[len(p.truncates)-1]
	alone := len(sinks) <= 1 && lake.CreatedByFrazil(p.head) && !p.hasOtherTopics(last.Topic) &&
		!p.state.Mixed && !schema.TellsSource(p.head.Schema())
	if _, begun := p.checkpoint.Topics[last.Topic]; !p.hasOrigins || alone && begun && !last.late {
		return s // all rows go, and none need be read
	}
	tests := make([]func(schema.Origin) bool, len(p.truncates))
	for i := range p.truncates {
		tests[i] = p.removedBy(&p.truncates[i], s)
	}
	s.Removes = func(origin schema.Origin) bool {
		return slices.ContainsFunc(tests, func(removes func(schema.Origin) bool) bool { return removes(origin) })
	}
	return s
}

// removedBy returns the test for the stored rows that a truncate removes. Files, and rows from another
// writer, belong to every source table.
func (p *plan) removedBy(t *truncate, s *truncateSweep) func(schema.Origin) bool {
	sources := p.sourcesByTopic()
	shared := schema.TellsSource(p.head.Schema())
	older := p.offsetsBefore(t)
	_, live := p.Source.(Live)
	return func(row schema.Origin) bool {
		table, foreign := sourceTableOf(row, sources), !isTopic(row.Topic) || !isTopic(t.Topic)
		switch {
		case t.table != "" && table != "" && !foreign:
			if table != t.table {
				return false
			}
		case row.Topic != t.Topic && !foreign:
			return false
		case shared && t.table != "" && table != t.table:
			if table == "" {
				s.unsure = t
			}
			return false
		}
		_, ours := p.checkpoint.Topics[row.Topic]
		switch {
		case row.Topic == t.Topic && row.Partition == t.Partition:
			return live || row.Offset < t.Offset
		case ours && !foreign && (!t.late || row.Offset < older.Topics[row.Topic].Next[row.Partition]):
			return true
		}
		// Only positions are left. Out of their time they may be of another log, so then the clock must agree.
		clockAgrees := row.Position.Micros <= t.Position.Micros || t.Position.Micros == 0
		doubtful := t.opensLog || row.Position.Micros < t.Position.Micros
		s.disputed = s.disputed || live && t.Position.Before(row.Position) && doubtful
		return !t.Position.Before(row.Position) && (live || clockAgrees)
	}
}

// offsetsBefore returns the offsets of the last commit that had nothing sent after a truncate.
func (p *plan) offsetsBefore(t *truncate) lake.Checkpoint {
	for snapshot := range p.head.Ancestors() {
		head, err := p.head.At(snapshot.SnapshotID)
		if err != nil {
			break
		}
		checkpoint, _ := head.Checkpoint(p.Sink)
		if state, _ := ReadState(checkpoint); state.Sent != 0 && state.Sent < t.Sent {
			return checkpoint
		}
	}
	return lake.Checkpoint{}
}

// ReplayedTruncates returns the sweep of the rows that are older than the truncates which a replay has met
// on a fork, for its table. Sink has committed both.
func ReplayedTruncates(head *lake.Head, sink string, learnt State) (*Sweep, error) {
	checkpoint, err := head.Checkpoint(sink)
	if err != nil {
		return nil, err
	}
	p := &plan{
		Batch:      &Batch{Options: Options{Sink: sink, Source: Replay{}}},
		head:       head,
		checkpoint: checkpoint,
		hasOrigins: HasOrigins(head),
	}
	p.state = learnt
	for name, m := range learnt.Truncates {
		t := truncate{mark: m, late: true}
		if name != scope("", m.Topic) {
			t.table = name
		}
		p.truncates = append(p.truncates, t)
	}
	return &p.newSweep().Sweep, nil
}
