package cut

import (
	"slices"
	"sort"
	"time"

	"frazil/sink/internal/decode"
)

// follower walks a table's events in their order, beside the ENDs of the transaction topic. It passes an
// END once it has walked as many different events as that counts for the table.
//
// The events walked so far are whole transactions if each belongs to an END that has been passed, and the
// latest one ends the last of those. The second condition keeps cuts out of a run of repeats.
type follower struct {
	queue     *Queue
	connector Connector
	markers   Markers
	events

	// placed is set once next is known: the first offset of the transaction topic that is not passed.
	// The table has the transactions that end before begin.
	placed      bool
	placedAt    time.Time
	next, begin int64
	anchor      int64 // the timestamp to begin at, in a table without a boundary
	// seeking is set while the table may hold events of the transactions that are being read, as when its
	// offsets were not made by a cut.
	seeking bool
	// soughtUntil is the end of the run of offsets in which the seeking ended. A merged topic may have earlier
	// transactions behind later ones there.
	soughtUntil int64

	// final is the last event of the last transaction that concerned the table, and finalRank its number.
	final     decode.Place
	finalRank int64
	// since, through and outside are as in Boundary.
	since, through, outside int64
	// lastTime is the highest timestamp of the ENDs that were met, and lastSeen when Kafka had the last.
	lastTime int64
	lastSeen time.Time
	// passedTime and passedMicros are the Time and Micros of the last END that was passed.
	passedTime, passedMicros int64
	// unfinished is set if another transaction has begun since.
	unfinished bool
	// window is the interval of the last END, and closed the last one that was ended by the clock.
	window, closed int64

	// whole is the latest state, and cut the one at the last cut, if that was whole.
	whole, cut *state
	cutRank    int64
	marks      []mark
	// stalled is since when the walk has been waiting for the rest of a transaction.
	stalled time.Time
	grown   bool // events have been queued since the last walk
	// pulse is the heartbeat that the walk is to catch up with. The latest may always be too recent.
	pulse Pulse
	// squeezed is when memory first ran short of a whole transaction, since the last cut.
	squeezed time.Time
	// stop is the subqueue whose stop all others have reached, and stoppedAt when they first had.
	stop      *Subqueue
	stoppedAt time.Time
	// reading is set if the walk waits for a page, and waiting if it does for something else to reach Kafka.
	reading, waiting bool
}

func newFollower(q *Queue, connector Connector) *follower {
	for _, subqueue := range q.subqueues {
		subqueue.walked = false
		for i := range subqueue.parts {
			subqueue.parts[i].walked = 0
		}
	}
	return &follower{queue: q, connector: connector, events: newEvents(), whole: &state{}}
}

// isCaughtUp reports whether every event that was sent before a time has been walked.
func (f *follower) isCaughtUp(at time.Time) bool {
	return len(f.heads) == 0 && f.queue.drained().After(at)
}

// walk goes as far as the events before a limit and the pages at hand allow.
func (f *follower) walk(limit int64, now time.Time) {
	f.reading, f.waiting = false, false
	f.findHeads(f.queue.subqueues, limit)
	if !f.placed {
		f.placed, f.placedAt = f.place(now), now
	}
	if !f.placed {
		return
	}
	if f.next < f.markers.Start { // retention has taken markers
		f.seeking, f.next = f.seeking || f.begin < f.markers.Start, f.markers.Start
	}
	whole, grown := f.whole, f.grown
	f.grown = false
	blocked := f.walkPages()
	if !blocked && !f.reading {
		f.atEnd()
	}

	stalled := f.head != nil || !f.isWhole() || blocked && f.isCaughtUp(f.lastSeen)
	switch {
	case !stalled || f.reading || f.queue.doubt != 0:
		f.stalled = time.Time{}
	case f.stalled.IsZero() || f.whole != whole || grown && f.isInOneTransaction():
		f.stalled = now
	case f.queue.drained().Sub(f.stalled) >= f.queue.Timeout &&
		(blocked || f.markers.Checked.Sub(f.stalled) >= f.queue.Timeout/2):
		// Behind an END that cannot be passed, a transaction topic of several partitions is read no further.
		f.takeRest()
		f.giveUp()
		f.walkPages()
	}
	// A finite run waits only for the transactions that had ended when it began.
	early := !f.lastSeen.After(f.placedAt) || f.lastTime <= f.placedAt.UnixMicro()
	f.waiting = !f.stalled.IsZero() || f.seeking && !f.unfinished || blocked && early
}

// walkPages advances through the END markers of transactions. It reports whether it stopped at one that it
// cannot pass yet.
func (f *follower) walkPages() (blocked bool) {
	f.takeFree()
	for {
		page := f.connector.Page(f.next)
		if page == nil {
			f.reading = f.next < f.markers.End
			return false
		}
		first := sort.Search(len(page.Ends), func(i int) bool { return page.Ends[i].Offset >= f.next })
		for i := first; i < len(page.Ends); i++ {
			end := &page.Ends[i]
			f.next = end.Offset
			f.lastTime = max(f.lastTime, end.Time)
			f.lastSeen = page.Seen
			f.noteState()
			f.takeFree() // of which there may be some, if this is the first END that the table lacks
			f.noteInterval(end)
			if !f.pass(end) {
				return true
			}
			f.next, f.unfinished = end.Offset+1, false
			f.passedTime, f.passedMicros = end.Time, end.Micros
			f.queue.noteStreaming(end.Time)
			f.advance(end.Micros, end.Time)
			f.noteState()
			f.takeFree()
		}
		f.next, f.unfinished = page.To, f.unfinished || page.Unfinished
		f.noteState()
	}
}

// advance notes that the walk has all that the source had committed by a time, as a record that was sent
// at another time shows.
func (f *follower) advance(micros, sent int64) {
	if f.queue.vouches(sent) {
		f.through = max(f.through, micros)
	}
}

// takeFree walks the events that wait for no END: repeats, and those outside transactions.
func (f *follower) takeFree() {
	for f.head != nil && f.next >= f.begin {
		e, id := f.head.event(), f.head.place().Transaction
		if id != 0 && !f.hasPassed(id) && f.queue.doubt == 0 {
			return
		}
		if id == 0 && e.IsStreamed() && f.isWhole() {
			f.advance(e.Position.Micros, e.Sent)
		}
		f.step()
		f.noteState()
	}
}

// noteOutside takes note of an event that belongs to no transaction.
func (f *follower) noteOutside(e *decode.Event) {
	if e.Kind == decode.Letter || e.Has(decode.Tombstone) {
		return
	}
	f.since = f.next
	switch {
	case e.IsStreamed():
		f.outside = max(f.outside, e.Position.Micros)
	case e.Has(decode.WholeSnapshot):
		f.outside = max(f.outside, f.through)
	}
}

// step walks one event. It gives up on a transaction that is still incomplete if the event is more than the
// timeout later.
func (f *follower) step() {
	e, id := f.head.event(), f.head.place().Transaction
	switch {
	case id == 0:
		f.noteOutside(e)
	case f.isWhole() || id == f.waiter:
		f.waiter, f.waiterTime = id, e.Time
	case f.queue.doubt == 0 && e.Time-f.waiterTime > f.queue.Timeout.Microseconds():
		f.newest = e.Time
		f.giveUp()
	}
	f.queue.subqueues[f.head.subqueue].walked = true
	f.take(f.queue.Timeout)
}

// takeRest walks all that a cut by time alone would take.
func (f *follower) takeRest() {
	for f.head != nil {
		f.step()
	}
}

// pass walks the events of the transaction that an END marker closes, and reports whether it is done with them.
func (f *follower) pass(end *End) bool {
	q, id := f.queue, end.Transaction
	wanted, others := 0, false
	for _, count := range end.Counts {
		if _, own := slices.BinarySearch(q.hashes, count.Collection); own {
			wanted += count.Events
		} else {
			others = true
		}
	}
	if q.doubt != 0 && end.Time > q.doubt && end.Micros > f.through &&
		(f.newest >= end.Time || f.isCaughtUp(f.lastSeen)) {
		f.trustAgain(end.Time)
	}
	switch {
	case end.Offset < f.begin:
		if wanted > 0 {
			f.close(id)
		}
		return true
	case wanted == 0 || f.hasPassed(id):
		return f.isPast(end)
	}

	seeking := f.seeking || end.Offset < f.soughtUntil
	for f.head != nil && (f.head.place().Transaction == id || !seeking && f.count(id) < wanted) {
		f.step()
	}
	count := f.count(id)
	late := func() bool { return f.isCaughtUp(f.lastSeen) || f.newest > end.Time+q.Grace.Microseconds() }
	switch {
	case count >= wanted && (!others || f.isPast(end)):
	case seeking && (f.head != nil || late()): // the table has the rest already
	case q.doubt != 0 && late():
		q.doubt = max(q.doubt, end.Time+q.Timeout.Microseconds())
	default:
		return false
	}
	if f.seeking && count > 0 {
		f.noteFound(count >= wanted)
		f.soughtUntil = (end.Offset/f.markers.Grain + 1) * f.markers.Grain
	}
	// In a merged topic, an END may come after that of a later transaction.
	if last, rank := f.close(id); count > 0 && (f.markers.Grain == 1 || rank > f.finalRank) {
		f.final, f.finalRank = last, rank
	}
	f.since = end.Offset + 1
	return true
}

// isPast reports whether the order of events has come past an END. No count shows that a snapshot's row is
// missing, or the first event of a source table that is not yet known to be this table's.
func (f *follower) isPast(end *End) bool {
	later := len(f.open) > 1 || len(f.open) == 1 && f.open[end.Transaction] == nil
	beforeStop := f.stop != nil && f.stop.stop.Transaction != end.Transaction && f.open[end.Transaction] != nil
	return f.head != nil || later || beforeStop || f.isCaughtUp(f.lastSeen)
}

// atEnd is called when every END in Kafka has been passed.
func (f *follower) atEnd() {
	if f.seeking && !f.unfinished && f.isCaughtUp(f.placedAt) && len(f.open) == 0 {
		f.seeking, f.since, f.final = false, f.next, f.latest
	}
	f.takeHeartbeat()
	f.noteState()
	f.noteQuiet()
}

// takeHeartbeat advances the time to a heartbeat that no END follows. A connector also sends heartbeats while
// it works through a backlog or a long transaction, and their clock then says nothing of the source.
func (f *follower) takeHeartbeat() {
	if f.pulse.Sent <= f.lastTime {
		f.pulse = f.connector.Heartbeat()
	}
	pulse := f.pulse
	if pulse.Sent <= f.lastTime || f.unfinished || !f.markers.Checked.After(pulse.Seen) || !f.isCaughtUp(pulse.Seen) {
		return
	}
	f.pulse = Pulse{}
	if doubt := f.queue.doubt; doubt != 0 && pulse.Sent > doubt {
		f.trustAgain(pulse.Sent)
	}
	if f.isWhole() {
		f.advance(pulse.Micros, pulse.Sent)
	}
}
