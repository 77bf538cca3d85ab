package batch

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"frazil/schema"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// After a crash a connector sends again what it had sent since its last saved position. Applied again,
// those events would double a keyless table's rows, and hand unchanged values to the wrong keys.
//
// A position that goes back is no proof of that: the database may have been restored, and the crash may
// have lost the first copy. So it only makes an event a suspect. The proof is an equal, earlier event in Kafka.

// History looks back in a table's topics.
type History interface {
	// Repeats reports which suspects are equal to an earlier record. All are of one database log, and
	// next has the end of each partition's part that counts.
	Repeats(ctx context.Context, suspects []Suspect, next map[stream.Partition]int64) ([]Verdict, error)
	// Furthest returns the furthest event of a database log among the last records before some offsets.
	// It is zero if they have none.
	Furthest(ctx context.Context, log string, next map[stream.Partition]int64) (Reached, error)
	// Overtaken reports which events have a later one of their key in another partition, before some offsets.
	// All are of one topic and log, and the first one's Until is when to look from.
	Overtaken(ctx context.Context, late []Suspect, next map[stream.Partition]int64) ([]Overtaking, error)
	// TombstoneRetention returns for how long a topic is sure to keep tombstones.
	TombstoneRetention(ctx context.Context, topic string) (time.Duration, error)
}

// Reached is an event that a table has had. Sent and Time, its record's timestamp, are in microseconds.
type Reached struct {
	Partition  stream.Partition
	Position   schema.Position
	GTID       uint64
	Sent, Time int64
}

// Suspect is an event that may have been sent before.
type Suspect struct {
	Partition stream.Partition
	Offset    int64
	Log       string
	Position  [3]uint64
	// Until is the timestamp, in microseconds, of the last record that can be the first copy.
	Until int64
	// Run counts how often the positions have gone back among the suspects, up to this one.
	Run int
	// MayBeTwin is set if an equal event may be another row of its statement.
	MayBeTwin bool
	// ByGTID is set if Position is only the number of its transaction, and a copy may lie elsewhere in the log.
	ByGTID bool
}

// Pause is longer than lies between two rows of a statement, unless the connector has to wait, and shorter
// than any restart.
const Pause = 20 * time.Millisecond

// IsPrecise reports whether a time in microseconds is from a clock that has them.
func IsPrecise(micros int64) bool { return micros%1000 != 0 }

// Verdict is what Kafka says of a suspect.
type Verdict uint8

// The verdicts.
const (
	First   Verdict = iota // there is no earlier copy
	Repeat                 // there is one
	Rerun                  // there is one, which is a suspect itself
	Unknown                // there is none, but Kafka has lost the records among which it would be
	Unsure                 // there is an equal event, which may be a copy from another server or another row
)

type suspect struct {
	event  int32
	log    string
	until  int64
	since  int64   // when the furthest event before it was sent
	rewind *rewind // nil for an event that is more likely late than sent again
	// back is set if the positions have gone back since the suspect before it in its partition.
	back bool
	// cleared is set if the database's clock shows it to be a first copy, so that Kafka need not be asked.
	cleared bool
}

// dropRepeats follows the positions, and marks the events that Kafka shows to be repeats.
func (p *plan) dropRepeats(ctx context.Context, history History) error {
	suspects, err := p.findSuspects(ctx, history)
	if err != nil {
		return err
	}
	if err := p.judge(ctx, history, suspects); err != nil {
		return err
	}
	for _, s := range suspects {
		if p.dropsRepeat(s) {
			p.outcomes[s.event] = repeated
		}
	}
	p.state.forgetOldLogs()
	return nil
}

func (p *plan) findSuspects(ctx context.Context, history History) (suspects []suspect, err error) {
	if p.state.Logs == nil {
		p.state.Logs = map[string]*progress{}
	}
	names := make([]string, len(p.Spans))
	last := LastRecordsOf(p.head, p.Sink)
	p.furthest = make([]furthest, len(p.Spans))
	for i, span := range p.Spans {
		names[i] = partitionName(span.Partition)
		record := last[span.Partition.Topic][span.Partition.Number]
		if record.Offset < Offset(p.checkpoint, span.Partition) {
			p.furthest[i] = record.Furthest
		}
	}
	var log string
	var reached *progress
	previous := map[int]int32{} // each span's last suspect
	for i := range p.end {
		e := p.event(i)
		if e.Kind == decode.Letter || e.Has(decode.Snapshot) || !isExact(e.Position) || e.Position.Micros == 0 {
			continue
		}
		if source := p.source(i); reached == nil || source.Log != log {
			log = source.Log
			reached, err = p.progressIn(ctx, history, log)
			if err != nil {
				return nil, err
			}
		}
		if s, suspected := p.follow(reached, i, log, names[p.part(i).Span]); suspected {
			s.event, s.log = i, log
			if before, seen := previous[p.part(i).Span]; !s.cleared {
				s.back, previous[p.part(i).Span] = seen && p.goesBack(before, i), i
			}
			suspects = append(suspects, s)
		}
	}
	return suspects, nil
}

// judge asks Kafka about the suspects that no earlier plan has asked about.
func (p *plan) judge(ctx context.Context, history History, suspects []suspect) error {
	type order struct {
		log    string
		byGTID bool
	}
	byOrder := map[order][]suspect{}
	for _, s := range suspects {
		if _, judged := p.verdicts[s.event]; !judged && !s.cleared {
			in := order{s.log, p.gtidOf(s.event) != 0}
			byOrder[in] = append(byOrder[in], s)
		}
	}
	for in, suspects := range byOrder {
		questions := make([]Suspect, len(suspects))
		run := 0
		for at, s := range suspects {
			if s.back || at > 0 && s.rewind != suspects[at-1].rewind {
				run++
			}
			e := p.event(s.event)
			// The rows of a COPY into a table with a key all differ.
			mayBeTwin := !p.hasOwnPosition(s.event) &&
				(p.Mode == decode.Mirrors || p.source(s.event).Connector != "postgresql")
			questions[at] = Suspect{
				Partition: p.partition(s.event), Offset: e.Offset, Log: in.log, Position: e.Position.Log,
				Until: s.until, Run: run, MayBeTwin: mayBeTwin || in.byGTID, ByGTID: in.byGTID,
			}
			if in.byGTID {
				questions[at].Position = [3]uint64{p.gtidOf(s.event)}
			}
		}
		verdicts, err := history.Repeats(ctx, questions, p.offsetsAfterCut())
		if err != nil {
			return fmt.Errorf("look for the first copies of %d events that may have been sent again: %w",
				len(questions), err)
		}
		for at, s := range suspects {
			// With a key, applying an event again ends in the right row. Without, the position must do as proof.
			if verdicts[at] == Unknown && p.Mode == decode.Mirrors && s.rewind != nil && s.rewind.Certain {
				verdicts[at] = Repeat
			}
			p.verdicts[s.event] = verdicts[at]
		}
	}
	return nil
}

// goesBack reports whether the connector cannot have sent one event after another without starting again.
func (p *plan) goesBack(first, second int32) bool {
	a, b := p.positionOf(first), p.positionOf(second)
	earlier, later := p.event(first), p.event(second)
	again := kindBit(earlier) == kindBit(later) || earlier.Has(decode.MovesIn) && later.Has(decode.MovesOut)
	return isBefore(b, a) || a == b && again && p.hasOwnPosition(second)
}

// isRepeat reports whether Kafka has shown that an event was sent before.
func (b *Batch) isRepeat(i int32) bool { return b.verdicts[i] == Repeat || b.verdicts[i] == Rerun }

// hasHad reports whether the table has had an event, and no truncate has undone that since.
func (p *plan) hasHad(i int32) bool { return p.isRepeat(i) && !p.rebuilding[i] }

func (p *plan) offsetsBeforeCut() map[stream.Partition]int64 {
	next := map[stream.Partition]int64{}
	for topic, offsets := range p.checkpoint.Topics {
		for number, offset := range offsets.Next {
			next[stream.Partition{Topic: topic, Number: number}] = offset
		}
	}
	return next
}

func (p *plan) offsetsAfterCut() map[stream.Partition]int64 {
	next := p.offsetsBeforeCut()
	for _, span := range p.Spans {
		next[span.Partition] = span.Next
	}
	return next
}

// dropsRepeat reports whether a suspect is to be dropped, and notes what applying it means for its run.
func (p *plan) dropsRepeat(s suspect) bool {
	run := s.rewind
	isRepeat := p.isRepeat(s.event)
	partition := partitionName(p.partition(s.event))
	e, table, reached := p.event(s.event), p.source(s.event).Table, p.state.Logs[s.log]
	if run == nil {
		run = &rewind{Sent: s.since} // only the runs in other logs have a say
	}
	if s.back {
		run.Fresh = slices.DeleteFunc(run.Fresh, func(other string) bool { return other == partition })
	}
	p.reordered = p.reordered || p.verdicts[s.event] == Unsure
	if !isRepeat && s.rewind != nil {
		run.noteFresh(partition)
		reached.Gap = max(reached.Gap, e.Sent)
	}
	if e.Kind == decode.Truncate && s.rewind != nil && p.hasGaps(s) && !slices.Contains(run.Emptied, table) {
		run.Emptied = append(run.Emptied, table)
	}
	var hasFresh, emptied bool
	for other := range p.runsWith(run, s.log) {
		hasFresh = hasFresh || slices.Contains(other.Fresh, partition)
		emptied = emptied || slices.Contains(other.Emptied, table)
	}
	overtaken := p.Mode == decode.Upserts && p.verdicts[s.event] == Repeat && hasFresh
	if overtaken && (e.Has(decode.MovesIn|decode.MovesOut) || len(p.detail(s.event).Unavailable) > 0) {
		p.reordered = true
	}
	if isRepeat && emptied {
		p.rebuilding[s.event] = true
	}
	return isRepeat && !overtaken && !emptied
}

// hasGaps reports whether rows that a truncate is for may have come since its first copy, also in an earlier run
// that did not get as far as it.
func (p *plan) hasGaps(truncate suspect) bool {
	run, reached, i := truncate.rewind, p.state.Logs[truncate.log], truncate.event
	applied := p.state.Truncates[scope(p.source(i).Table, p.partition(i).Topic)].Sent
	return len(run.Fresh) > 0 || reached.Behind >= run.Sent ||
		reached.Gap > max(applied, run.Sent-rewindMemory.Microseconds())
}

// runsWith yields a run of one log, and those of other logs that are of the same restart. After a failover, one
// restart makes a run in each log that it goes back through.
func (p *plan) runsWith(run *rewind, log string) iter.Seq[*rewind] {
	return func(yield func(*rewind) bool) {
		if !yield(run) {
			return
		}
		for name, reached := range p.state.Logs {
			if other := reached.Rewind; name != log && other != nil && other.LastSent >= run.Sent && !yield(other) {
				return
			}
		}
	}
}
