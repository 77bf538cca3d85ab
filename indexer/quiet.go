package indexer

import (
	"encoding/binary"
	"maps"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"frazil/indexer/internal/shard"
	"frazil/indexer/internal/tiers"
)

// quietLife is how long a finding that there is nothing to do holds, since some merges fall due by age.
const quietLife = time.Hour

// quietDays remembers the past days of one key for which maintenance found nothing to do, so that
// a round costs what has changed and not what the table holds. A finding is filed under a hash of
// the day's shards and manifests, and so lapses as soon as one of them changes.
type quietDays struct {
	mu       sync.Mutex
	findings map[uint64]quietFinding
	prunedAt time.Time
}

type quietFinding struct {
	at     time.Time
	shards int // in use
}

func (q *quietDays) get(state uint64, now time.Time) (shards int, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	finding, ok := q.findings[state]
	return finding.shards, ok && now.Sub(finding.at) < quietLife
}

// put ignores the state 0.
func (q *quietDays) put(state uint64, now time.Time, shards int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.findings == nil {
		q.findings = map[uint64]quietFinding{}
	}
	if now.Sub(q.prunedAt) >= quietLife {
		maps.DeleteFunc(q.findings, func(_ uint64, f quietFinding) bool { return now.Sub(f.at) >= quietLife })
		q.prunedAt = now
	}
	if state != 0 {
		q.findings[state] = quietFinding{now, shards}
	}
}

// stateOf hashes a task, some manifests and the usable shards of a span. It returns 0 unless the
// span is over and all its merges have fallen due.
func (ix *index) stateOf(task string, v *view, span shard.Span, manifests []*manifest) uint64 {
	now := ix.x.options.Now()
	if span == (shard.Span{}) || now.Sub(time.Unix(span.To, 0)) < tiers.LongestWait {
		return 0
	}
	text := binary.AppendVarint(binary.AppendVarint([]byte(task), span.From), span.To)
	for _, m := range manifests {
		text = append(text, m.FilePath()...)
	}
	entries := ix.known()
	for _, e := range entries {
		if ix.usable(e) && v.trust(e, e.span).Overlaps(span) {
			text = append(text, e.text...)
		}
	}
	return xxh3.Hash(text)
}
