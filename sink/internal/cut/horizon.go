package cut

import (
	"slices"
	"sort"
	"time"
)

// Outlook is what a cut could take at one moment.
type Outlook struct {
	// Bytes and Records measure the events that a cut could take.
	Bytes   int64
	Records int
	// Ready is set if there is anything that a cut could take, if only offsets.
	Ready bool
	// Retry, if set, is when an event that waits for another will give up.
	Retry time.Time
	// Marked is set if a cut could end at a transaction at which all tables are about to cut.
	Marked bool
	// Reading is set while the transaction topic has more to tell, and Waiting while a transaction lacks
	// records that Kafka does not have yet.
	Reading, Waiting bool
	// Postponed is set while a stop waits for the transactions before it to be whole, or to learn if there are any.
	Postponed bool

	// horizon is the point before which every partition has delivered its events, and limit the one
	// before which they can be applied.
	horizon, limit int64
	bounds         map[*Subqueue]int64
	// whole, if set, ends the cut in place of limit. atMark is set if it is one of marks.
	whole  *state
	marks  []mark
	atMark bool
	// held is set if nothing can be cut.
	held bool
	// continues is set if a cut would be one part of a large transaction, and not the last.
	continues bool
}

// Look returns what a cut could take now. With force, it includes events that should wait for others which may
// still arrive: use that when memory is full.
func (q *Queue) Look(now time.Time, force bool) Outlook {
	o := Outlook{horizon: infinity, limit: infinity}
	if q.Ordered && len(q.subqueues) > 1 {
		o.bounds = q.bounds(func(s *Subqueue) bool { return s.ended })
		complete := true
		for subqueue, bound := range o.bounds {
			o.horizon = min(o.horizon, bound)
			// The next owner of a partition that is handed over can still wait for what is late.
			complete = complete && (subqueue.ended && subqueue.Finite || subqueue.stopped)
		}
		o.limit = o.horizon
		switch {
		case force && o.horizon != infinity && o.horizon != beginning:
			o.limit++
		case !force && !complete:
			o.limit, o.Retry = q.moves.limit(o.horizon, now, q.Patience)
		}
	}
	q.keepWhole(&o, now, force)
	for _, subqueue := range q.subqueues {
		events := 0
		for _, p := range subqueue.parts {
			n := o.takes(p)
			events = events + n
			o.Bytes = o.Bytes + p.bytes(n)
		}
		o.Records += events + total(subqueue.skipped)
		o.Ready = o.Ready || events > 0 || !o.held && subqueue.Pending() && !subqueue.HasEvents()
	}
	if q.inParts && !o.continues && !o.held {
		o.Ready, o.Marked = true, true // the parts so far are to be committed, even with no more events
	}
	return o
}

// bounds returns, for each subqueue, the point before which its partition has no more events to bring.
//
// A partition that has had no more records at some time holds up nothing that was fetched before then:
// whatever was sent earlier had reached it.
func (q *Queue) bounds(ended func(*Subqueue) bool) map[*Subqueue]int64 {
	var arrivals []arrival // not needed while all partitions have a backlog
	bounds := make(map[*Subqueue]int64, len(q.subqueues))
	for _, subqueue := range q.subqueues {
		bound := subqueue.clock
		switch {
		case subqueue.stopped:
			bound++
		case ended(subqueue):
			bound = infinity
		case !subqueue.drained.IsZero():
			if arrivals == nil {
				arrivals = q.arrivals()
			}
			inTime := subqueue.drained.Add(-q.Grace)
			later := sort.Search(len(arrivals)-1, func(i int) bool { return arrivals[i].at.After(inTime) })
			bound = max(bound, arrivals[later].sent)
		}
		bounds[subqueue] = bound
	}
	return bounds
}

type arrival struct {
	at   time.Time
	sent int64 // the earliest among this arrival and all later ones
}

// arrivals returns when the queued chunks were fetched, in order, and one more arrival for the future.
func (q *Queue) arrivals() (arrivals []arrival) {
	for _, subqueue := range q.subqueues {
		for _, p := range subqueue.parts {
			arrivals = append(arrivals, arrival{p.fetched.Last, p.Events[p.first].Sent})
		}
		if subqueue.stopped {
			arrivals = append(arrivals, arrival{subqueue.stopFetched, subqueue.clock})
		}
	}
	slices.SortFunc(arrivals, func(a, b arrival) int { return a.at.Compare(b.at) })
	arrivals = append(arrivals, arrival{sent: infinity})
	for i := len(arrivals) - 2; i >= 0; i-- {
		arrivals[i].sent = min(arrivals[i].sent, arrivals[i+1].sent)
	}
	return arrivals
}

// Lags reports whether the other subqueues' events wait for this one's.
func (o Outlook) Lags(subqueue *Subqueue) bool {
	return o.bounds == nil || o.bounds[subqueue] <= o.horizon
}

// Ahead returns the memory of a subqueue's events that wait for other subqueues.
func (o Outlook) Ahead(subqueue *Subqueue) (bytes int64) {
	for _, p := range subqueue.parts {
		bytes += p.bytes(p.left() - p.before(o.horizon))
	}
	return bytes
}

// Stop returns the subqueue whose stop all others have reached, or nil. Nothing after it can be cut.
func (q *Queue) Stop(o Outlook) *Subqueue {
	for _, subqueue := range q.subqueues {
		if subqueue.stopped && o.Lags(subqueue) && !o.Postponed {
			return subqueue
		}
	}
	return nil
}
