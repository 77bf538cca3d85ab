package consumer

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/stream"
)

// The rows of a COPY share a position, so in a table without a key two equal events may be twins: equal
// rows, which must both be kept. A connector sends a position's events one after another, and after a
// restart all of them again. So the events at a position are divided into sendings, and a row is there as
// often as any one sending has it.

// sighting is an event in Kafka.
type sighting struct {
	partition stream.Partition
	offset    int64
	position  schema.Position
	// change is the part of the position that a restart leaves as it is.
	change schema.Position
	digest xxh3.Uint128
	sent   int64
	// run names the start of the connector that sent it, if the connector tells.
	run uint64
	// order is its number in its transaction, if the connector sends those.
	order int64

	// restarts counts the connector's, among the events of this change. retries counts how often a
	// producer had written the same records before. Together they name the sending.
	restarts, retries int
}

// address is a place in Kafka.
type address struct {
	partition stream.Partition
	offset    int64
}

// twins is the counter for events that keep their positions.
type twins struct {
	suspects []sighting // in the order in which they apply
	// seen has the events of the suspects' changes, and timeline when any event was sent.
	seen     map[schema.Position][]*sighting
	timeline []moment
	reads    map[stream.Partition]*partitionRead
}

type moment struct {
	sent   int64
	change [3]uint64
	log    [3]uint64
}

// partitionRead follows one partition's events, in the order of their offsets.
type partitionRead struct {
	next          int64
	last, highest [3]uint64
	latest        int64
	retries       int
}

func newTwins() *twins {
	return &twins{seen: map[schema.Position][]*sighting{}, reads: map[stream.Partition]*partitionRead{}}
}

func (t *twins) suspect(s sighting) {
	t.suspects = append(t.suspects, s)
	t.seen[s.change] = nil
}

func (t *twins) observe(s sighting) {
	read := t.reads[s.partition]
	if read == nil {
		read = &partitionRead{}
		t.reads[s.partition] = read
	}
	if s.offset < read.next {
		return
	}
	// A restart sends at a later time. A producer that retries writes the old times again.
	switch {
	case s.sent > read.latest || isBefore(read.highest, s.position.Log):
		read.highest = s.position.Log
		read.latest = max(read.latest, s.sent)
		read.retries = 0
	case isBefore(s.position.Log, read.last):
		read.retries++
	}
	read.next, read.last, s.retries = s.offset+1, s.position.Log, read.retries

	t.timeline = append(t.timeline, moment{s.sent, s.change.Log, s.position.Log})
	if others, wanted := t.seen[s.change]; wanted {
		t.seen[s.change] = append(others, &s)
	}
}

func (t *twins) verdicts() []batch.Verdict {
	byOffset := slices.SortedFunc(slices.Values(t.suspects), func(a, b sighting) int {
		return cmp.Compare(a.offset, b.offset)
	})
	for _, s := range byOffset {
		t.observe(s) // the search may have ended before it
	}
	slices.SortFunc(t.timeline, func(a, b moment) int { return cmp.Compare(a.sent, b.sent) })

	suspected := map[address]*sighting{}
	for _, s := range t.suspects {
		suspected[address{s.partition, s.offset}] = nil
	}
	var rows rowCounts
	for _, sightings := range t.seen {
		t.divide(sightings)
		for _, s := range sightings {
			if _, isSuspect := suspected[address{s.partition, s.offset}]; isSuspect {
				suspected[address{s.partition, s.offset}] = s
			} else {
				rows.add(s)
			}
		}
	}
	verdicts := make([]batch.Verdict, len(t.suspects))
	for at, s := range t.suspects {
		if seen := suspected[address{s.partition, s.offset}]; seen != nil && !rows.add(seen) {
			verdicts[at] = batch.Repeat
		}
	}
	return verdicts
}

// rowCounts has how often each sending has had each row.
type rowCounts struct {
	bySending map[rowInSending]int
	most      map[xxh3.Uint128]int
}

type rowInSending struct {
	digest            xxh3.Uint128
	restarts, retries int
}

// add counts an event, and reports whether no sending has had its row that often before.
func (c *rowCounts) add(s *sighting) bool {
	if c.most == nil {
		c.bySending, c.most = map[rowInSending]int{}, map[xxh3.Uint128]int{}
	}
	row := rowInSending{s.digest, s.restarts, s.retries}
	c.bySending[row]++
	isNew := c.bySending[row] > c.most[s.digest]
	c.most[s.digest] = max(c.most[s.digest], c.bySending[row])
	return isNew
}

// divide finds the sending of each event of one change.
func (t *twins) divide(sightings []*sighting) {
	slices.SortStableFunc(sightings, func(a, b *sighting) int { return cmp.Compare(a.sent, b.sent) })
	type send struct {
		digest xxh3.Uint128
		sent   int64
	}
	written := map[send]int{}
	var bursts [][]*sighting
	for at, s := range sightings {
		if batch.IsPrecise(s.sent) {
			s.retries = written[send{s.digest, s.sent}] // no two events are made in one microsecond
			written[send{s.digest, s.sent}]++
		}
		if at == 0 || s.sent-sightings[at-1].sent > batch.Pause.Microseconds() || t.isInterrupted(sightings[at-1], s) {
			bursts = append(bursts, nil)
		}
		bursts[len(bursts)-1] = append(bursts[len(bursts)-1], s)
	}

	restarts := 0
	var sending []*sighting
	for _, burst := range bursts {
		if len(sending) > 0 && t.beginsAnew(sending, burst) {
			restarts, sending = restarts+1, nil
		}
		for _, s := range burst {
			s.restarts = restarts
		}
		sending = append(sending, burst...)
	}
}

// beginsAnew reports whether the connector has started again between a sending and the next burst. Another run does
// not prove that it went back, since it may have saved its place among the events of one position.
func (t *twins) beginsAnew(sending, burst []*sighting) bool {
	last := sending[len(sending)-1]
	if last.run != 0 && last.run == burst[0].run {
		return false
	}
	return t.isInterrupted(last, burst[0]) || isSentAgain(sending, burst)
}

// isInterrupted reports whether another change was sent between two events of one. Clocks may be coarse,
// so at an equal time the position must show on which side it lies.
func (t *twins) isInterrupted(first, second *sighting) bool {
	if first.sent == second.sent {
		return false
	}
	from := sort.Search(len(t.timeline), func(i int) bool { return t.timeline[i].sent >= first.sent })
	for _, m := range t.timeline[from:] {
		switch {
		case m.sent > second.sent:
			return false
		case m.change == first.change.Log:
		case m.sent == first.sent && !isBefore(first.position.Log, m.log):
		case m.sent == second.sent && !isBefore(m.log, second.position.Log):
		default:
			return true
		}
	}
	return false
}

// isSentAgain reports whether the events after a pause repeat those before it. A connector also pauses in
// the middle of a change when its queue is full, but what follows is then hardly the same rows.
func isSentAgain(before, after []*sighting) bool {
	byOrder := func(a, b *sighting) int { return cmp.Compare(a.order, b.order) }
	if next := slices.MinFunc(after, byOrder).order; next > 0 {
		return next <= slices.MaxFunc(before, byOrder).order
	}
	earlier, later := countRows(before), countRows(after)
	switch {
	case before[0].digest != after[0].digest && batch.IsPrecise(after[0].sent):
		return false
	case maps.Equal(earlier, later):
		return true
	}
	// The first sending may have been cut short. That shows only if the rows are all different.
	for digest, n := range earlier {
		if n > 1 || later[digest] == 0 {
			return false
		}
	}
	return before[0].digest == after[0].digest && slices.Max(slices.Collect(maps.Values(later))) == 1
}

func countRows(sightings []*sighting) map[xxh3.Uint128]int {
	counts := map[xxh3.Uint128]int{}
	for _, s := range sightings {
		if s.retries == 0 || counts[s.digest] == 0 {
			counts[s.digest]++
		}
	}
	return counts
}
