// Package cut is the sink's third stage: it queues a table's decoded chunks, and decides how much of
// them the next commit takes. It does no I/O and reads no clock.
//
// Offsets order a partition (rule 29). Across partitions, events are in the order in which they were
// sent (rule 30), and a commit takes all partitions up to one point of that order (rule 31).
package cut

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// The ends of the order.
const (
	beginning = math.MinInt64
	infinity  = math.MaxInt64
)

// waver is more than a clock goes back by unless it is set, or is another machine's.
const waver = time.Second

// Queue holds the events that one table has read and not yet handed to a commit.
type Queue struct {
	// Ordered is set if the order across partitions matters. Otherwise every cut takes all there is.
	Ordered bool
	// Grace is how late a record may reach its partition and still be in time for its cut.
	Grace time.Duration
	// Patience is how long half a key change waits for its other half.
	Patience time.Duration

	// Connectors, if set, has cuts end at source transactions and say how far the table is complete. Both
	// need Complete: that the queue has a subqueue for every partition of the table.
	Connectors func(name string) Connector
	Complete   bool
	// Router is set if records choose their tables one by one, and is the queue whose subqueues search all
	// partitions for them. Such a table may have only some of a source table's events, so it cannot count them.
	Router *Queue
	// Interval is the time between the transactions at which all tables cut, and Timeout how long the
	// rest of a transaction is waited for.
	Interval, Timeout time.Duration

	subqueues []*Subqueue // sorted by partition
	bytes     int64
	records   int
	moves     moves
	origin
	follower *follower // nil unless cuts go by transactions
}

// Subqueue is one partition's part of a queue.
type Subqueue struct {
	Partition stream.Partition
	TopicID   string
	// Sparse is set if few of the partition's records are the table's. The others make it commit nothing.
	Sparse bool
	// Finite is set once the subqueue has come to an end that was fixed before any record was read.
	Finite bool

	queue   *Queue
	started bool
	fence   int64 // the table's offset once the cuts so far are committed, or stream.NoOffset
	next    int64 // the offset after the queued chunks
	parts   []part
	skipped map[string]int64
	// begun is set by the first chunk, and late if that is not from offset 0.
	begun, late bool
	walked      bool // a follower has walked one of its events
	// since is when the oldest of what there is to commit was fetched. It is zero if there is nothing.
	since time.Time

	clock        int64 // when the last event was sent
	byRecordTime bool  // the last event that told a time had no envelope
	drained      time.Time
	ended        bool
	stopped      bool
	stop         *decode.Stop // the last that it has met
	stopFetched  time.Time
}

// part is what is left of a chunk.
type part struct {
	*decode.Chunk
	first   int
	size    int64 // of the whole chunk
	fetched Fetched
	// last is no earlier than when its last event was sent. It spares every outlook a visit to each part's events.
	last int64
	// ranks has the places in the follower's walk of the events before walked.
	ranks  []int64
	walked int
}

// Fetched says when the first and the last of a chunk's records came from their source.
type Fetched struct{ First, Last time.Time }

func (p part) bytes(events int) int64 { return p.size * int64(events) / int64(len(p.Events)) }

func (p part) left() int { return len(p.Events) - p.first }

// before returns how many of the events that are left were sent before a point.
func (p part) before(point int64) int {
	if p.last < point {
		return p.left()
	}
	if p.Events[p.first].Sent >= point {
		return 0
	}
	return sort.Search(p.left(), func(i int) bool { return p.Events[p.first+i].Sent >= point })
}

// Add gives the queue a subqueue. Until it is started, it holds up every cut of an ordered queue.
func (q *Queue) Add(partition stream.Partition, topicID string) *Subqueue {
	subqueue := &Subqueue{Partition: partition, TopicID: topicID, queue: q, clock: beginning}
	at, _ := slices.BinarySearchFunc(q.subqueues, partition, func(s *Subqueue, p stream.Partition) int {
		return s.Partition.Compare(p)
	})
	q.subqueues = slices.Insert(q.subqueues, at, subqueue)
	return subqueue
}

// Remove takes a subqueue out, with whatever it holds.
func (q *Queue) Remove(subqueue *Subqueue) {
	subqueue.clear()
	q.subqueues = slices.DeleteFunc(q.subqueues, func(s *Subqueue) bool { return s == subqueue })
}

// Reset gives up all events. Each subqueue must be started again.
func (q *Queue) Reset() {
	for _, subqueue := range q.subqueues {
		subqueue.clear()
	}
	q.moves, q.origin, q.follower = moves{}, origin{}, nil
}

func (s *Subqueue) clear() {
	q := s.queue
	for _, p := range s.parts {
		q.bytes -= p.size - p.bytes(p.first)
		q.records -= p.left()
	}
	q.records -= total(s.skipped)
	*s = Subqueue{Partition: s.Partition, TopicID: s.TopicID, Sparse: s.Sparse, queue: q, clock: beginning}
}

func total(counts map[string]int64) (sum int) {
	for _, n := range counts {
		sum += int(n)
	}
	return sum
}

// Bytes is the memory of the queued events.
func (q *Queue) Bytes() int64 { return q.bytes }

// Records is the number of queued records.
func (q *Queue) Records() int { return q.records }

// Subqueues is the number of partitions.
func (q *Queue) Subqueues() int { return len(q.subqueues) }

// Since returns when the oldest of what there is to commit was fetched, or the zero time if there is nothing.
func (q *Queue) Since() (since time.Time) {
	for _, subqueue := range q.subqueues {
		if !subqueue.since.IsZero() && (since.IsZero() || subqueue.since.Before(since)) {
			since = subqueue.since
		}
	}
	return since
}

// HasLetters reports whether any event is a dead letter.
func (q *Queue) HasLetters() bool {
	isLetter := func(e decode.Event) bool { return e.Kind == decode.Letter }
	return slices.ContainsFunc(q.subqueues, func(s *Subqueue) bool {
		return slices.ContainsFunc(s.parts, func(p part) bool {
			return slices.ContainsFunc(p.Events[p.first:], isLetter)
		})
	})
}

// Start begins the subqueue at an offset, with the table at another.
func (s *Subqueue) Start(next, fence int64) {
	s.clear()
	s.started, s.next, s.fence = true, next, fence
}

// Started reports whether the subqueue knows where the table is.
func (s *Subqueue) Started() bool { return s.started }

// Next is the offset that the subqueue takes next.
func (s *Subqueue) Next() int64 { return s.next }

// Fence is the offset that the table will have when the cuts so far are committed, or stream.NoOffset.
func (s *Subqueue) Fence() int64 { return s.fence }

// Pending reports whether the subqueue has anything to commit.
func (s *Subqueue) Pending() bool { return !s.since.IsZero() }

// HasEvents reports whether the subqueue has more to commit than its offset.
func (s *Subqueue) HasEvents() bool { return len(s.parts) > 0 }

// Pin has the next cut commit the subqueue's offset, even if no record moves it.
func (s *Subqueue) Pin(now time.Time) {
	if s.since.IsZero() {
		s.since = now
	}
}

// SkipTo passes over offsets that have nothing for the table. They are committed too, so that
// retention does not seem to have taken any records.
func (s *Subqueue) SkipTo(offset int64, now time.Time) {
	if offset > s.next && !s.Sparse {
		s.Pin(now)
	}
	s.next = max(s.next, offset)
}

// Drained says that the subqueue has every record which its partition had at a time.
func (s *Subqueue) Drained(at time.Time) {
	if at.After(s.drained) {
		s.drained = at
	}
}

// beganLate reports whether the subqueue has missed the first offsets of its partition.
func (s *Subqueue) beganLate() bool { return s.late || !s.begun && s.next > 0 }

// Resume takes back the subqueue's stop.
func (s *Subqueue) Resume() { s.stopped = false }

// SetEnded says whether the subqueue is known to get no more records.
func (s *Subqueue) SetEnded(ended bool) { s.ended = ended }

// Append queues the chunk that begins at Next, and completes its events' times.
func (s *Subqueue) Append(chunk *decode.Chunk, fetched Fetched) {
	q := s.queue
	s.begun, s.late = true, s.beganLate()
	s.SkipTo(chunk.To, fetched.First)
	for reason, n := range chunk.Skipped {
		if s.skipped == nil {
			s.skipped = map[string]int64{}
		}
		s.skipped[reason] += n
		q.records += int(n)
		s.Pin(fetched.First)
	}
	if len(chunk.Events) > 0 {
		s.Pin(fetched.First)
		s.stamp(chunk)
		added := part{Chunk: chunk, size: chunk.Bytes(), fetched: fetched, last: s.clock}
		s.parts = append(s.parts, added)
		q.bytes = q.bytes + added.size
		q.records = q.records + len(chunk.Events)
		q.observe(added)
		if q.Ordered {
			q.moves.note(added)
		}
	}
	if chunk.Stop != nil {
		s.stopped = true
		s.stop = chunk.Stop
		s.stopFetched = fetched.Last
		s.clock = max(s.clock, chunk.Stop.Sent)
	}
	if q.Ordered {
		q.yieldToStops()
	}
}

// stamp gives every event a time of sending. An event without an envelope has its record's timestamp.
// Tombstones and bad records never have one, so among envelopes they go with the event before.
func (s *Subqueue) stamp(chunk *decode.Chunk) {
	for i := range chunk.Events {
		e := &chunk.Events[i]
		if !e.Has(decode.Tombstone) && e.Kind != decode.Letter {
			s.byRecordTime = !e.Has(decode.Enveloped)
		}
		if s.byRecordTime {
			e.Sent = e.Time
		}
		if s.queue.Ordered {
			if e.Has(decode.Enveloped) && e.Sent+waver.Microseconds() < s.clock {
				e.Flags |= decode.SetBack
				chunk.SetBackTo = min(cmp.Or(chunk.SetBackTo, e.Sent), e.Sent)
			}
			e.Sent = max(e.Sent, s.clock) // no clock overrules the offsets
		}
		s.clock = e.Sent
	}
}
