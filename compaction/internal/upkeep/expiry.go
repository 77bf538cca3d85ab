// Package upkeep owns the maintenance that writes no rows: snapshot expiry,
// the removal of files that nothing needs, and retention. Its deletions all
// follow rule 22: first a commit makes a file unreachable, then the file goes.
package upkeep

import (
	"math"
	"slices"
	"time"

	"github.com/apache/iceberg-go/table"

	"frazil/internal/lake"
)

// Expiry says which snapshots to keep. A branch's own settings win over it.
type Expiry struct {
	MaxAge time.Duration
	// MinCount snapshots of each branch stay whatever their age.
	MinCount int
	// MaxCount bounds the history of the main branch whatever its age.
	MaxCount int
	// MaxRefAge, unless 0, removes the tags and the branches other than main whose snapshot is older.
	MaxRefAge time.Duration
}

// Millis converts an age from table metadata, where the largest long means for ever.
func Millis(ms int64) time.Duration {
	return time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

// Choose returns what to expire. It spares every tag and the head of every branch that has not
// outlived its own age limit, and the main branch back to its newest snapshot that holds offsets:
// an unbroken chain to that one is how a sink finds them (rule 6).
func (e Expiry) Choose(head *lake.Head) (expired Expired) {
	metadata := head.Outline()
	now := head.Table().Lake().Now()
	snapshots := metadata.Snapshots()
	isYoung := func(s *table.Snapshot, maxAge time.Duration) bool {
		return now.Sub(time.UnixMilli(s.TimestampMs)) < maxAge
	}

	keep, onBranch := map[int64]bool{}, map[int64]bool{}
	var needed []int64
	for name, ref := range metadata.Refs() {
		maxRefAge := e.MaxRefAge
		if ref.MaxRefAgeMs != nil {
			maxRefAge = Millis(*ref.MaxRefAgeMs)
		}
		newest := metadata.SnapshotByID(ref.SnapshotID)
		if name != table.MainBranch && maxRefAge > 0 && newest != nil && !isYoung(newest, maxRefAge) {
			expired.Refs = append(expired.Refs, name)
			continue
		}
		keep[ref.SnapshotID] = true
		if ref.SnapshotRefType != table.BranchRef {
			continue
		}
		chain := slices.Collect(lake.AncestorsOf(metadata, newest))
		maxAge, least, most := e.MaxAge, e.MinCount, len(chain)
		if name == table.MainBranch {
			most = e.MaxCount
		}
		if ref.MaxSnapshotAgeMs != nil {
			maxAge, most = Millis(*ref.MaxSnapshotAgeMs), len(chain)
		}
		if ref.MinSnapshotsToKeep != nil {
			least = *ref.MinSnapshotsToKeep
		}
		if name == table.MainBranch {
			least = max(least, depthOfOffsets(head.Metadata(), chain))
			if OffsetsOnlyInProperty(head) {
				least = len(chain)
			}
		}
		kept := 0
		for kept < len(chain) && (kept < least || kept < most && isYoung(chain[kept], maxAge)) {
			keep[chain[kept].SnapshotID] = true
			kept++
		}
		if name == table.MainBranch && kept > 0 {
			needed = neededAfterRollback(head.Metadata(), chain[:kept], now)
		}
		for _, s := range chain {
			onBranch[s.SnapshotID] = true
		}
	}

	for i := range snapshots {
		// One that is on no branch was staged or rolled back, and may yet be wanted.
		s := &snapshots[i]
		if !keep[s.SnapshotID] && !slices.Contains(needed, s.SequenceNumber) &&
			(onBranch[s.SnapshotID] || !isYoung(s, e.MaxAge)) {
			expired.Snapshots = append(expired.Snapshots, s.SnapshotID)
		}
	}
	return expired
}

// neededAfterRollback returns the sequence numbers that a sink would need if the table were rolled back along a chain.
// What a later checkpoint needs from before the chain, the oldest needs too.
func neededAfterRollback(metadata table.Metadata, chain []*table.Snapshot, now time.Time) []int64 {
	for _, s := range slices.Backward(chain) {
		if s = metadata.SnapshotByID(s.SnapshotID); lake.WroteSnapshot(s) {
			if now.Sub(time.UnixMilli(s.TimestampMs)) < lake.HoldAge {
				return lake.HoldsIn(s)
			}
			break
		}
	}
	return nil
}

// depthOfOffsets returns how many snapshots of a chain lead to the first that holds offsets, or 0.
func depthOfOffsets(metadata table.Metadata, chain []*table.Snapshot) int {
	return 1 + slices.IndexFunc(chain, func(s *table.Snapshot) bool {
		return lake.WroteSnapshot(metadata.SnapshotByID(s.SnapshotID))
	})
}

// OffsetsOnlyInProperty reports whether a sink has written to the table, and other engines have since
// expired all of frazil's snapshots. Nothing of the main branch can then expire before Expire has
// made another.
func OffsetsOnlyInProperty(head *lake.Head) bool {
	if head.Snapshot() == nil || lake.WroteSnapshot(head.Snapshot()) {
		return false
	}
	sinks, err := head.Sinks()
	chain := slices.Collect(head.Ancestors())
	return (err != nil || len(sinks) > 0) && !slices.ContainsFunc(chain, lake.WroteSnapshot)
}
