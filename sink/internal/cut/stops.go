package cut

import (
	"slices"
	"time"

	"frazil/sink/internal/decode"
)

// A record can stop a subqueue for good, or until the table has followed a migration. All that was sent before it is
// then committed. That divides a transaction only if the record lies inside one.

// yieldToStops puts behind each stop the other partitions' events that a coarse clock gives the same time, and the
// log a later position. A cut up to the stop would take them otherwise.
func (q *Queue) yieldToStops() {
	for _, stopped := range q.subqueues {
		for i := 0; stopped.stopped && i < len(q.subqueues); i++ {
			if other := q.subqueues[i]; other != stopped {
				other.yieldTo(stopped.stop, stopped.clock)
			}
		}
	}
}

func (s *Subqueue) yieldTo(stop *decode.Stop, sent int64) {
	behind := false
	for at := range s.parts {
		p := &s.parts[at]
		for i := p.first + p.before(sent); i < len(p.Events) && p.Events[i].Sent == sent; i++ {
			e := &p.Events[i]
			behind = behind || p.Sources[e.Source].Log == stop.Log && stop.Position.Before(e.Position)
			if behind {
				e.Sent, p.last = sent+1, max(p.last, sent+1)
			}
		}
	}
	if behind || s.stopped && s.clock == sent && s.stop.Log == stop.Log && stop.Position.Before(s.stop.Position) {
		s.clock = max(s.clock, sent+1)
	}
}

// noteStop tells the follower which subqueue's stop all others have reached, if any.
func (f *follower) noteStop(stop *Subqueue, now time.Time) {
	f.stop = stop
	switch {
	case !slices.ContainsFunc(f.queue.subqueues, func(s *Subqueue) bool { return s.stopped }):
		f.stoppedAt = time.Time{}
	case stop != nil && f.stoppedAt.IsZero():
		f.stoppedAt = now
	}
}

// hasAllWhole reports whether the latest state has all the events that a cut could take.
func (f *follower) hasAllWhole() bool {
	return f.placed && f.head == nil && f.isWhole() && f.whole.rank == f.rank
}

// mayYetBeWhole reports whether the events before the stop wait for an END or for late events, and not for
// what lies behind the stop.
func (f *follower) mayYetBeWhole() bool {
	switch in := f.stop.stop.Transaction; {
	case f.queue.doubt != 0:
		return false
	case f.reading || !f.markers.Checked.After(f.stoppedAt):
		return true
	case in == 0:
		return false
	case f.head != nil && f.head.place().Transaction != in:
		return true
	default:
		return len(f.open) > 1 || len(f.open) == 1 && f.open[in] == nil
	}
}
