package cut

import (
	"math"
	"math/bits"
	"time"
)

// keptMarks is among how many of the latest marks a cut chooses.
const keptMarks = 8

// state is a point of the walk at which the table holds only whole transactions.
type state struct {
	Boundary
	// rank is the number of events before it.
	rank int64
	// exact is set if Boundary is known.
	exact bool
}

// mark is a state at which all tables cut: the one before the first END of a new interval. Tables that
// cannot commit at every mark still meet, since each prefers the marks whose intervals have round numbers.
type mark struct {
	*state
	roundness int
	at        time.Time
}

// isWhole reports whether the events walked so far are whole transactions.
func (f *follower) isWhole() bool {
	return len(f.open) == 0 && (f.latest == f.final || f.seeking) && f.queue.doubt == 0
}

// lacksEnd reports whether the next event belongs to an earlier transaction than the last one passed. Its END
// is then late or lost, and the source was never as the table is.
func (f *follower) lacksEnd() bool {
	if f.head == nil {
		return false
	}
	e, id := f.head.event(), f.head.place().Transaction
	earlier := e.Time < f.passedTime && e.Position.Micros/1000 <= f.passedMicros/1000
	return earlier && id != 0 && !f.hasPassed(id)
}

// noteState brings the latest state up to date, if the walk is at one.
func (f *follower) noteState() {
	if f.next < f.begin || !f.isWhole() || f.lacksEnd() {
		return
	}
	if f.whole.rank != f.rank {
		f.whole = &state{rank: f.rank}
	}
	s := f.whole
	s.exact, s.Topic, s.TopicID = !f.seeking && f.next >= f.soughtUntil, f.markers.Topic, f.markers.TopicID
	s.Grain, s.Since, s.Next = f.markers.Grain, f.since, f.next
	s.Through, s.Outside = f.through, f.outside
	s.Last, s.LastOrder = f.final.Transaction, f.final.Order
	if s.rank == f.cutRank {
		f.cut = s
	}
}

func (f *follower) windowOf(micros int64) int64 {
	return micros / max(f.queue.Interval.Microseconds(), 1)
}

// noteInterval marks the state before an END that begins an interval.
func (f *follower) noteInterval(end *End) {
	if window := f.windowOf(end.Time); window > f.window {
		if f.whole.Next == end.Offset && f.isWhole() {
			f.mark(bits.Len64(uint64(window^f.window)), time.UnixMicro(end.Time))
		}
		f.window = window
	}
}

func (f *follower) mark(roundness int, at time.Time) {
	if f.whole.rank > f.cutRank {
		f.marks = append(f.marks[max(0, len(f.marks)+1-keptMarks):], mark{f.whole, roundness, at})
	}
}

// noteQuiet ends an interval by the clock, since no END may come to do so.
func (f *follower) noteQuiet() {
	quiet := f.markers.Checked.Add(-2 * f.queue.Grace)
	window := f.windowOf(quiet.UnixMicro())
	if window > max(f.window, f.closed) && quiet.After(f.lastSeen) && f.isWhole() {
		f.closed = window
		f.mark(math.MaxInt, quiet)
	}
}
