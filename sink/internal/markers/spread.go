package markers

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"frazil/internal/retry"
	"frazil/sink/internal/cut"
	"frazil/sink/internal/feed"
	"frazil/sink/internal/stream"
)

// A transaction topic with several partitions is merged into one log by its records' timestamps. In that
// log each millisecond has a run of offsets, so every member arrives at the same ones.
const (
	offsetsPerMilli = 1 << 16
	// spreadLookBack is more than Kafka Connect's minute between two saves of a connector's position.
	spreadLookBack = 70_000 * offsetsPerMilli
	// unknownEnd is the merged log's end while a page has not reached it.
	unknownEnd = math.MaxInt64
)

// spreadTail is where the latest page of the merged log has ended.
type spreadTail struct {
	topicID string
	millis  int64
	// next has each partition's first offset that was not read. A marker from there on that is older than
	// millis has reached Kafka too late for its own page, and goes into the next.
	next []int64
}

// namedEnd is an END with its transaction's name.
type namedEnd struct {
	cut.End
	name string
}

// server returns the part of a GTID that names its server, or "" for another kind of name.
func (e namedEnd) server() string {
	if uuid, _, isPair := strings.Cut(e.name, ":"); isPair && strings.Contains(uuid, "-") {
		return uuid
	}
	return ""
}

// sortCommits orders ENDs as they were sent. Within a millisecond the names tell: they end with a position in the
// log, or with a serial number. Each server has its own of those, so around a failover it takes their clocks too.
func sortCommits(ends []namedEnd) {
	type turn struct {
		time   int64
		server string
	}
	began := map[turn]int64{}
	for _, end := range ends {
		if server := end.server(); server != "" {
			began[turn{end.Time, server}] = min(end.Micros, cmp.Or(began[turn{end.Time, server}], end.Micros))
		}
	}
	last := func(name string) string { return name[strings.IndexByte(name, ':')+1:] }
	slices.SortFunc(ends, func(a, b namedEnd) int {
		if a.Time != b.Time {
			return cmp.Compare(a.Time, b.Time)
		}
		nameA, nameB := a.name, b.name
		if strings.Count(nameA, ":") == 1 && strings.Count(nameB, ":") == 1 {
			nameA, nameB = last(nameA), last(nameB)
		}
		return cmp.Or(cmp.Compare(began[turn{a.Time, a.server()}], began[turn{b.Time, b.server()}]),
			cmp.Compare(len(nameA), len(nameB)), cmp.Compare(nameA, nameB))
	})
}

// merge is the making of one page, which has the milliseconds from one up to another.
type merge struct {
	*source
	topic    feed.Topic
	from, to int64
	parts    []spreadPart
	ends     []namedEnd
	// atEnd is set if Kafka had no later markers.
	atEnd bool
}

// spreadPart is what has been read of one partition.
type spreadPart struct {
	next int64
	// millis is the timestamp of the last record, and begin is set if that is a BEGIN.
	millis int64
	begin  *cut.End
	// drained is set if Kafka had no more.
	drained bool
}

// readSpread answers a request from a topic with several partitions.
func (s *source) readSpread(ctx context.Context, topic feed.Topic, r request, a *answer) error {
	a.grain, a.lookBack = offsetsPerMilli, spreadLookBack
	for _, micros := range r.times {
		a.offsets = append(a.offsets, max(micros, 0)/1000*offsetsPerMilli)
	}
	a.bounds = &feed.Bounds{End: unknownEnd}
	if r.offset < 0 {
		return nil
	}
	m := merge{source: s, topic: topic, from: r.offset / offsetsPerMilli}
	if err := m.read(ctx); err != nil {
		return err
	}
	a.page = m.page()
	if m.atEnd {
		a.bounds.End = a.page.To
	}
	if m.to > m.from && (m.to > s.tail.millis || s.tail.topicID != topic.ID()) {
		s.tail = spreadTail{topicID: topic.ID(), millis: m.to}
		for _, part := range m.parts {
			s.tail.next = append(s.tail.next, part.next)
		}
	}
	return nil
}

// read finds how far the page can go, and has all markers before that.
func (m *merge) read(ctx context.Context) error {
	if err := m.seek(ctx); err != nil {
		return err
	}
	if err := m.readPast(ctx, m.from); err != nil {
		return err
	}
	m.to, m.atEnd = m.from, true
	if len(m.ends) > 0 {
		m.to++ // they may all be late
	}
	for _, part := range m.parts {
		m.to = max(m.to, part.millis+1)
	}
	for _, part := range m.parts {
		if !part.drained {
			m.to, m.atEnd = min(m.to, part.millis), false
		}
	}
	if m.to == m.from || !slices.ContainsFunc(m.parts, func(part spreadPart) bool { return part.drained }) {
		return nil
	}

	// A record may reach its partition a moment after a later one has reached another.
	if err := retry.Sleep(ctx, m.Pipeline.Backoff.First); err != nil {
		return err
	}
	before := slices.Clone(m.parts)
	for number := range m.parts {
		m.parts[number].drained = false
	}
	err := m.readPast(ctx, m.to-1)
	for number, part := range m.parts {
		if part.next > before[number].next && part.millis < m.to { // the producer is behind with this partition
			m.to, m.atEnd = max(m.from, part.millis), false
		}
	}
	return err
}

// seek finds where to begin each partition.
func (m *merge) seek(ctx context.Context) error {
	bounds, err := m.client.Bounds(ctx, m.topic)
	if err != nil {
		return err
	}
	starts, err := m.client.OffsetsAt(ctx, m.topic, time.UnixMilli(m.from))
	if err != nil {
		return err
	}
	for number := range m.topic.Leaders {
		partition := stream.Partition{Topic: m.topic.Name, Number: int32(number)}
		next, b := starts[partition], bounds[partition]
		if next < 0 {
			next = b.End
		}
		if tail := m.tail; tail.topicID == m.topic.ID() && tail.millis == m.from && number < len(tail.next) {
			next = min(next, max(tail.next[number], b.Start))
		}
		m.parts = append(m.parts, spreadPart{
			next: next, millis: m.from - 1, drained: starts[partition] < 0 && next == b.End,
		})
	}
	return nil
}

// readPast reads each partition until it is drained, or has a record of a later millisecond.
func (m *merge) readPast(ctx context.Context, millis int64) error {
	for number := range m.parts {
		for part := &m.parts[number]; !part.drained && part.millis <= millis; {
			fetched, err := m.fetch(ctx, m.topic, int32(number), part.next)
			if err != nil {
				return err
			}
			found, err := m.decode(ctx, fetched, true)
			if err != nil {
				return err
			}
			for i, end := range found.ends {
				m.ends = append(m.ends, namedEnd{end, found.names[i]})
			}
			if found.millis > 0 {
				part.millis, part.begin = max(part.millis, found.millis), found.begin
			}
			part.next, part.drained = fetched.To, fetched.To >= fetched.Bounds.End
		}
	}
	return nil
}

// page gives the ENDs their offsets in the merged log.
func (m *merge) page() cut.Page {
	page := cut.Page{From: m.from * offsetsPerMilli, To: m.to * offsetsPerMilli}
	sortCommits(m.ends)
	offset := page.From - 1
	for _, end := range m.ends {
		if millis := end.Time / 1000; millis < m.to {
			offset = max(offset+1, millis*offsetsPerMilli)
			end.Offset = offset
			page.Ends = append(page.Ends, end.End)
		}
	}
	page.Unfinished = slices.ContainsFunc(m.parts, func(part spreadPart) bool {
		begin := part.begin
		return begin != nil && begin.Time/1000 >= m.from && !slices.ContainsFunc(page.Ends, func(end cut.End) bool {
			return end.Time > begin.Time || end.Time == begin.Time && end.Transaction == begin.Transaction
		})
	})
	return page
}
