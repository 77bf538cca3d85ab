package batch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"frazil/internal/lake"
	"frazil/sink/internal/decode"
)

// Log compaction keeps a tombstone for the topic's delete.retention.ms, and then removes the last trace of its
// key. A table that comes later than that keeps the row. All that it sees is a hole among the offsets, in
// a part of the log that has been compacted. Holes elsewhere are transactions' markers and aborted records.

// lostTombstones returns a reason for each topic in which compaction may have removed deletes that the table needs.
func (p *plan) lostTombstones(ctx context.Context, history History) ([]lake.ResyncReason, error) {
	if p.Mode != decode.Upserts {
		return nil, nil
	}
	var reasons []lake.ResyncReason
	now := p.head.Table().Lake().Now()
	holes := p.oldestHoles()
	for _, topic := range slices.Sorted(maps.Keys(holes)) {
		retention, err := history.TombstoneRetention(ctx, topic)
		if err != nil {
			return nil, err
		}
		if now.Sub(time.UnixMilli(holes[topic])) > retention {
			reasons = append(reasons, lake.ResyncReason{Kind: lake.ResyncGap, Time: now, Message: fmt.Sprintf(
				"Log compaction may have removed deletes from topic %s: the table was behind for longer than "+
					"its delete.retention.ms, or frazil lacks the permission DESCRIBE_CONFIGS to learn that.", topic)})
		}
	}
	return reasons, nil
}

// oldestHoles returns, by topic, the earliest time in milliseconds since which a tombstone that is missing among
// the batch's offsets can have been needed: it had been written, and the table had begun to read.
func (p *plan) oldestHoles() map[string]int64 {
	holes := map[string]int64{}
	last := LastRecordsOf(p.head, p.Sink)
	for at, span := range p.Spans {
		topic := span.Partition.Topic
		previous, known := last[topic][span.Partition.Number]
		if !known || previous.Offset >= span.Fence {
			continue
		}
		next, written := span.Fence, previous.Millis
		noteHoleBefore := func(offset int64) {
			since := max(written, previous.Since)
			if next < min(offset, p.CompactedTo[span.Partition]) && (holes[topic] == 0 || since < holes[topic]) {
				holes[topic] = since
			}
		}
		for _, part := range p.Parts {
			if part.Span != at {
				continue
			}
			for i := part.First; i < part.End; i++ {
				e := &part.Events[i]
				if e.Offset == next+1 {
					// A hole of one offset is most often a transaction's marker, after which a topic may idle.
					written = e.Time / 1000
				}
				noteHoleBefore(e.Offset)
				next, written = e.Offset+1, e.Time/1000
			}
		}
		noteHoleBefore(span.Next)
	}
	return holes
}
