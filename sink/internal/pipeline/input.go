package pipeline

import (
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"frazil/schema"
	"frazil/sink/internal/stream"
)

// Forever is the end of a partition that is read for as long as it grows.
const Forever = math.MaxInt64

// Routing says which targets an input feeds.
type Routing struct {
	// Tables names the tables that a topic feeds, and Targets gives a table's in every catalog.
	Tables  func(topic string) []string
	Targets func(table string) []*Target
	// Route, if set, chooses tables record by record. Router then stands for the search for them:
	// it takes the records that are too bad to be routed.
	Route  func([]string, *schema.Event) []string
	Router *Target
}

// To returns the routing that gives every record to these targets.
func To(targets ...*Target) Routing {
	return Routing{
		Tables: func(string) []string { return []string{""} }, Targets: func(string) []*Target { return targets },
	}
}

// Input is a partition that is being read. It keeps no position of its own: it is read from the lowest
// offset that a table is ready for, and each table skips what it holds (rule 8). So a table that has
// stopped, is failing or is busy simply does not ask, and one that has dropped a batch simply asks for less.
type Input struct {
	Partition stream.Partition

	pipeline    *Pipeline
	routing     Routing
	topicID     string
	leaderEpoch int32
	cursors     []*Cursor
	router      *Cursor
	known       map[string]bool // the names of the tables that have cursors; tasks share it, so it is copied to change

	end     int64 // where to stop reading
	leaving bool
	heard   bool       // the source has answered
	logEnd  int64      // as the source last saw it, or -1
	ends    []sighting // in order
	// compactedTo is the offset up to which the log is known to have been compacted.
	compactedTo int64

	ranges []fetchedRange // adjoining, in order
	passed int64          // the offset below which ranges have been given up
	decodeState
}

// sighting says that a partition ended at an offset, at a time or later.
type sighting struct {
	end int64
	at  time.Time
}

type fetchedRange struct {
	stream.Range
	from, to int64
	at       time.Time
	detached bool
}

// Open begins to read a partition up to an end. Routed tables are looked for from floor on.
func (p *Pipeline) Open(partition stream.Partition, topicID string, routing Routing, floor, end int64) *Input {
	in := &Input{
		Partition: partition, pipeline: p, routing: routing, topicID: topicID, leaderEpoch: -1, end: end, logEnd: -1,
	}
	p.inputs[partition.Topic]++
	if routing.Route != nil {
		in.router = routing.Router.attach(in, true, floor)
		in.cursors = append(in.cursors, in.router)
	}
	for _, table := range routing.Tables(partition.Topic) {
		in.attach(table, false, 0)
	}
	return in
}

func (in *Input) attach(table string, routed bool, floor int64) {
	for _, target := range in.routing.Targets(table) {
		c := target.cursors[in.Partition] // it has one if the table was named in another spelling
		if c == nil {
			c = target.attach(in, routed, floor)
			in.cursors = append(in.cursors, c)
		}
		if in.router != nil {
			c.names = append(slices.Clip(c.names), table)
		}
	}
	known := map[string]bool{table: true}
	maps.Copy(known, in.known)
	in.known = known
}

// Close ends the reading, and drops what is not committed.
func (in *Input) Close() {
	in.pipeline.inputs[in.Partition.Topic]--
	in.ranges = nil
	for _, c := range in.cursors {
		c.detach()
	}
	in.cursors = nil
}

// Leave has the input take no more ranges, and reports whether all that can be committed of it is.
func (in *Input) Leave(now time.Time) bool {
	if !in.leaving {
		in.leaving = true
		if in.tail() < in.logEnd && in.canReread() {
			in.ranges = nil // a backlog is better left to the next reader
		}
		in.noteEnd(now)
	}
	return !slices.ContainsFunc(in.cursors, func(c *Cursor) bool {
		t := c.target
		if !t.reads() || !c.subqueue.Started() {
			return t.committing
		}
		return !c.isDone() || (c.subqueue.Pending() || c.subqueue.Fence() != c.held) && !t.isSettled(now)
	})
}

// Leaving reports whether Leave has been called.
func (in *Input) Leaving() bool { return in.leaving }

// Done reports whether every table has stopped, or has committed the input up to its end.
func (in *Input) Done(now time.Time) bool {
	return !slices.ContainsFunc(in.cursors, func(c *Cursor) bool {
		t := c.target
		return !t.isStopped() && (t.state != running || c.stop != nil || !c.isDone() || !t.isSettled(now))
	})
}

// Cursors returns the input's cursors, which the caller must not modify.
func (in *Input) Cursors() []*Cursor { return in.cursors }

// KeepsOrder reports whether the input feeds a table whose rows depend on the order across partitions.
func (in *Input) KeepsOrder() bool {
	return slices.ContainsFunc(in.cursors, func(c *Cursor) bool { return c.target.KeepsOrder() })
}

// Safe returns the offset below which every table has every record, if that is known.
func (in *Input) Safe() (int64, bool) {
	lowest, known := int64(Forever), len(in.cursors) > 0
	for _, c := range in.cursors {
		safe, ok := c.Safe()
		lowest, known = min(lowest, safe), known && ok
	}
	return lowest, known
}

// SetEnd moves the offset at which reading stops.
func (in *Input) SetEnd(end int64, now time.Time) {
	in.end = end
	in.noteEnd(now)
}

// EndAt says that a source which can be read only once has no records from an offset on.
func (in *Input) EndAt(end int64, now time.Time) {
	in.heard = true
	in.SetEnd(end, now)
}

// HasBacklog reports whether the partition is known to have records that a table lacks.
func (in *Input) HasBacklog() bool {
	return slices.ContainsFunc(in.cursors, func(c *Cursor) bool { return c.wants() && c.subqueue.Next() < in.logEnd })
}

// SawEnd says that the partition ended at an offset when the source asked, or later.
func (in *Input) SawEnd(end int64, asked time.Time) {
	in.logEnd = end
	if last := len(in.ends) - 1; last >= 0 && in.ends[last].end >= end {
		in.ends = in.ends[:last]
	}
	const kept = 64 // a cursor that is further behind has its own events to show how far it has come
	in.ends = append(in.ends[max(0, len(in.ends)+1-kept):], sighting{end, asked})
	in.noteEnd(time.Now())
}

// SawCompaction says that log compaction has removed records below an offset.
func (in *Input) SawCompaction(to int64) { in.compactedTo = max(in.compactedTo, to) }

func (in *Input) noteEnd(now time.Time) {
	for _, c := range in.cursors {
		c.noteEnd(now)
	}
}

// errOtherTopic is the stop of a cursor whose topic has been replaced. What it has read is committed,
// and then the table is examined anew.
var errOtherTopic = errors.New("the topic has been replaced by another of the same name")

// Identify tells the input its topic's id. If that is news, the tables must agree with it.
func (in *Input) Identify(topicID string) {
	if in.topicID == topicID {
		return
	}
	in.topicID, in.leaderEpoch, in.ranges, in.ends, in.compactedTo = topicID, -1, nil, nil, 0
	for _, c := range in.cursors {
		c.floor, c.hasRows = 0, false
		if c.wants() {
			c.stopHere(errOtherTopic)
		} else if c.target.state == halted {
			c.target.rewind()
		}
	}
}

// OutOfRange says that the log has only the offsets from start to end, and has refused another. If it is
// only compacted, it has lost nothing.
func (in *Input) OutOfRange(refused, start, end int64, compacted bool) {
	if compacted {
		in.SawCompaction(start)
	}
	for _, c := range in.cursors {
		if c.wants() && c.subqueue.Next() == refused {
			c.outOfRange(start, end, compacted, time.Now())
		}
	}
}

// Add hands over a range that the source has read, which may be empty. One that does not go on from
// the last is no longer wanted.
func (in *Input) Add(r stream.Range, now time.Time) {
	in.heard = true
	from, to := r.Offsets()
	if to > from && !in.leaving && (len(in.ranges) == 0 || in.tail() == from) {
		in.ranges = append(in.ranges, fetchedRange{Range: r, from: from, to: to, at: now})
		in.pipeline.backlog[in] = true
	}
}

// tail is the offset after the ranges, or -1 if there are none.
func (in *Input) tail() int64 {
	if len(in.ranges) == 0 {
		return -1
	}
	return in.ranges[len(in.ranges)-1].to
}

func (in *Input) covers(offset int64) bool {
	return len(in.ranges) > 0 && in.ranges[0].from <= offset && offset < min(in.tail(), in.end)
}

func (in *Input) canReread() bool { return len(in.cursors) == 0 || in.cursors[0].target.readsKafka() }

// Size is the memory of the input's ranges.
func (in *Input) Size() (size int64) {
	for _, r := range in.ranges {
		size += int64(r.Size())
	}
	return size
}

// Overtaken reports whether a table wants records again that can be read only once.
func (in *Input) Overtaken() bool {
	return slices.ContainsFunc(in.cursors, func(c *Cursor) bool { return c.wants() && c.subqueue.Next() < in.passed })
}

// Want is what an input needs from its source.
type Want struct {
	// Offset is where to read, if Wanted is set.
	Offset int64
	Wanted bool
	// Starved is set if a table is waiting for those records.
	Starved bool
	// Awaited is set if the input is likely to want another offset in a moment.
	Awaited bool
}

// Want gives up the ranges that are of no more use, and says what to read next. The input keeps about
// share bytes of ranges. If those of all inputs take too much, it keeps only what a table is ready for.
func (in *Input) Want(now time.Time, share int64, crowded bool) Want {
	var w Want
	lowest, ready := int64(Forever), int64(Forever)
	for _, c := range in.cursors {
		t := c.target
		switch {
		case !c.wants():
			w.Awaited = w.Awaited || !t.isStopped() && t.Failing() == nil && c.stop == nil
		case c.isDone():
		case t.admits(c, now) || c.issued > c.subqueue.Next():
			lowest, ready = min(lowest, c.subqueue.Next()), min(ready, c.subqueue.Next())
		default:
			lowest = min(lowest, c.subqueue.Next())
		}
	}

	// A table that is not ready must not keep the ranges of one that is from coming.
	position := min(lowest, ready)
	if ready != Forever && (!in.covers(lowest) || in.Size() >= share) {
		position = ready
	}
	in.trim(position, now)
	if len(in.ranges) > 0 && (ready != Forever && in.ranges[0].from > position || ready == Forever && crowded) &&
		!in.leaving {
		in.ranges = nil
	}
	if lowest == Forever || in.leaving {
		return w
	}
	if len(in.ranges) == 0 {
		w.Offset, w.Starved = position, ready != Forever
		w.Wanted = w.Starved || !crowded
	} else {
		w.Offset, w.Starved = in.tail(), ready == in.tail()
		w.Wanted = w.Offset < in.end && (w.Starved || in.Size() < share && !crowded)
	}
	w.Awaited = w.Awaited || !w.Wanted && w.Offset < in.end
	return w
}

// Trim gives up the ranges that every table has taken. It is for a source that can read them only once.
func (in *Input) Trim(now time.Time) {
	if slices.ContainsFunc(in.cursors, func(c *Cursor) bool { return !c.subqueue.Started() }) {
		return
	}
	lowest := int64(Forever)
	for _, c := range in.cursors {
		lowest = min(lowest, c.subqueue.Next())
	}
	in.trim(lowest, now)
}

// trim gives up the ranges below an offset, and frees those that stay for long from their neighbours' memory.
func (in *Input) trim(below int64, now time.Time) {
	const detachAfter = 250 * time.Millisecond
	for len(in.ranges) > 0 && in.ranges[0].to <= below {
		in.passed = in.ranges[0].to
		in.ranges = slices.Delete(in.ranges, 0, 1)
	}
	for i := range in.ranges {
		if r := &in.ranges[i]; !r.detached && now.Sub(r.at) > detachAfter {
			r.Range, r.detached = r.Detached(), true
		}
	}
}
