package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"frazil/internal/lake"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// MixedUp is the message for rows that a change of key may have met in place of its own.
const MixedUp = "Keys changed around the time of a snapshot, so their rows may have been mixed up."

// reviseReasons is the one step of a commit that changes the table's reasons for a resync. It comes last, as it must
// know which rows the change removes.
func (p *plan) reviseReasons(ctx context.Context, change *lake.Change) error {
	var added []lake.ResyncReason
	addIf := func(condition bool, kind lake.ResyncKind, message string) {
		if condition {
			added = append(added, lake.ResyncReason{Kind: kind, Message: message, Time: p.head.Table().Lake().Now()})
		}
	}
	addIf(p.unmatched > 0, lake.ResyncUnmatched,
		"The source has changed or deleted rows of which the table has no equal, so it may keep them in an older form.")
	addIf(p.reordered, lake.ResyncReordered,
		"Some events reached Kafka out of their order, as when partitions are added or the database fails over. "+
			"Rows without a key may be wrong, and so may those that were truncated then, "+
			"whose keys changed, or whose large values were left out.")
	addIf(p.misshifted, lake.ResyncReordered,
		"Keys or rows without a key changed around a truncate that reached Kafka late, "+
			"or around the place at which the table's offsets were recovered or set. "+
			"A row that took another's place then may be missing, or may have stayed too long.")
	addIf(p.setBack, lake.ResyncReordered,
		"The connector's clock went back around a truncate, which may so have removed too many rows or too few. "+
			"Keep the clocks of Kafka Connect's workers in step.")
	addIf(p.snapshotted.unmigrated, lake.ResyncReordered,
		"Events from before a migration were sent after it, so their rows may lack the values that it gave them.")
	addIf(p.lostPending, lake.ResyncReordered,
		"A file was deleted that key changes under way still needed, so some of their rows may be missing.")

	var mending *Snapshot
	if live, isLive := p.Source.(Live); isLive {
		lost, err := p.lostTombstones(ctx, live.History)
		if err != nil {
			return err
		}
		added = append(added, lost...)
		found := p.snapshotted
		addIf(found.spoilt, lake.ResyncSnapshot, MixedUp)
		mended, err := p.isMendedBy(ctx, found.latest, change)
		switch {
		case err != nil:
			return err
		case mended:
			mending, found.latest.Before = found.latest, nil
		case found.doubted != nil:
			added = append(added, found.doubted.Doubt())
		}
	}
	if replay, isReplay := p.Source.(Replay); isReplay {
		added = append(added, replay.doubts(p)...)
	}
	properties, err := p.head.ReviseResyncReasons(func(r lake.ResyncReason) bool {
		settled := r.Kind == lake.ResyncUnmatched && p.settledOwed && len(p.pending.Owed) == 0
		// Nothing here shows that a crash has cost a blocking snapshot a row, unless the table has had that row before.
		return settled || mending != nil && mending.Mends(r) && (r.Kind != lake.ResyncGap || mending.Kind != Blocking)
	}, added...)
	maps.Copy(change.Properties, properties)
	return err
}

// doubts returns the reason for a resync if a plan has a snapshot whose doubt the original has never had, as it lies
// beyond that table's offsets, or may have had mended by a repair that the replay undoes.
func (r Replay) doubts(p *plan) []lake.ResyncReason {
	s := p.snapshotted.doubted
	if s == nil {
		return nil
	}
	read, _ := r.Original.Checkpoint(p.Sink) // the replay began from it
	unread := s.Offset >= Offset(read, stream.Partition{Topic: s.Topic, Number: s.Partition})
	if unread || p.Mode == decode.Mirrors && lake.IsEdited(r.Original, p.Sink) {
		return []lake.ResyncReason{s.Doubt()}
	}
	return nil
}

// ReplayedReasons returns the properties that give a table the reasons for a resync that a sink's replay has met on a
// fork of the original. One is that it has gone back past a resync.
func ReplayedReasons(head, original, fork *lake.Head, sink string) (map[string]string, error) {
	checkpoint, err := fork.Checkpoint(sink)
	state, stateErr := ReadState(checkpoint)
	inherited, originalErr := original.ResyncNeeded()
	reasons, forkErr := fork.ResyncNeeded()
	if err := errors.Join(err, stateErr, originalErr, forkErr); err != nil {
		return nil, err
	}
	reasons = slices.DeleteFunc(reasons, func(r lake.ResyncReason) bool { return slices.Contains(inherited, r) })
	if state.Revived {
		reasons = append(reasons, lake.ResyncReason{
			Kind:    lake.ResyncGap,
			Message: "A replay may have brought back rows that a resync had removed.", Time: head.Table().Lake().Now(),
		})
	}
	return head.AddResyncReasons(reasons...)
}

// olderSweep finds the rows that are older than one snapshot, for all plans of a batch.
type olderSweep struct {
	*Sweep
	before map[int32]int64
}

// isMendedBy reports whether the table has both ends of a snapshot, which may be nil, and a change leaves no older row.
func (p *plan) isMendedBy(ctx context.Context, s *Snapshot, change *lake.Change) (bool, error) {
	switch {
	case s == nil || !s.HasBothEnds() || p.unmatched > 0 || !HasOneSource(p.head, p.state):
		return false, nil
	case p.Mode == decode.Mirrors && (s.Kind == Blocking || s.Kind != Initial && s.Before != nil):
		return false, nil // the changes that overlap it count twice
	case s.Before == nil:
		return true, nil
	case !p.hasOrigins || len(p.copied) > 0:
		return false, nil
	}
	if !maps.Equal(p.older.before, s.Before) {
		p.older = olderSweep{s.Sweep(), s.Before}
	}
	for i := range p.end {
		if p.survives[i] && p.older.Removes(p.origin(i)) {
			return false, nil
		}
	}
	rest := &lake.Change{}
	if err := p.older.Apply(ctx, p.head, rest); err != nil {
		return false, err
	}
	left, err := CountRemoved(ctx, p.head, rest, change)
	return left == 0, err
}

// CountRemoved returns how many live rows of a head one change removes, and another does not.
func CountRemoved(ctx context.Context, head *lake.Head, change, other *lake.Change) (n int64, err error) {
	removed := &lake.Change{DeleteRows: maps.Clone(change.DeleteRows)}
	for _, file := range change.Remove {
		RowsToDelete(removed, file.FilePath()).AddRange(0, uint64(file.Count()))
	}
	for _, file := range other.Remove {
		delete(removed.DeleteRows, file.FilePath())
	}
	files, err := head.Files(ctx)
	if err != nil {
		return 0, err
	}
	for path, rows := range removed.DeleteRows {
		file := files.Find(path)
		if file == nil {
			return 0, fmt.Errorf("%w: %s", lake.ErrNotLive, path)
		}
		dead, err := head.Deleted(ctx, file)
		if err != nil {
			return 0, err
		}
		rows = rows.Clone()
		rows.AndNot(dead)
		if also := other.DeleteRows[path]; also != nil {
			rows.AndNot(also)
		}
		n += int64(rows.GetCardinality())
	}
	return n, nil
}
