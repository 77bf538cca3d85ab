package sink

import (
	"context"
	"maps"
	"slices"
	"time"

	"frazil/internal/lake"
	"frazil/sink/internal/batch"
)

// The snapshot of an empty source table sends no row, so no commit of the sink's notes it.
// A resyncer does that instead.

// unnotedEmptyScan returns the source table's latest scan, if that found no row and the table does not know of it.
func (v sourceView) unnotedEmptyScan() (scan, bool) {
	if len(v.scans) == 0 {
		return scan{}, false
	}
	last := v.scans[len(v.scans)-1]
	return last, last.end.rows == 0 && (v.snapshot == nil || v.snapshot.Began < last.start.sent.UnixMicro())
}

// noteEmptyScan makes such a scan the table's latest snapshot, once the table has all that was sent before it.
func (r *resyncer) noteEmptyScan(ctx context.Context, v sourceView, empty scan) error {
	log, err := describe(ctx, r.client, v.topic)
	if err != nil {
		return err
	}
	// A record is stamped after it is sent, by the connector's clock or by the broker's.
	began := min(empty.start.sent.UnixMilli(), empty.start.written.UnixMilli())
	first, err := log.resolve(ctx, Place{Time: time.UnixMilli(began)})
	if err != nil {
		return err
	}
	_, err = r.table.Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		now, err := r.view(head)
		now.scans = v.scans
		if _, unnoted := now.unnotedEmptyScan(); err != nil || !unnoted || now.topic != v.topic || now.isBehind(first) {
			return nil, err
		}
		s := now.snapshotFor(empty, log, first)
		older := &lake.Change{}
		if err := s.Sweep().Apply(ctx, head, older); err != nil {
			return nil, err
		}
		left, err := batch.CountRemoved(ctx, head, older, &lake.Change{})
		change := &lake.Change{}
		switch {
		case err != nil:
			return nil, err
		case now.hasShiftedSince(s):
			s.Broken = true
			change.Properties, err = head.AddResyncReasons(lake.ResyncReason{
				Kind: lake.ResyncSnapshot, Message: batch.MixedUp, Time: head.Table().Lake().Now(),
			})
		case left > 0:
			change.Properties, err = head.AddResyncReasons(s.Doubt())
		case !s.Broken && !lake.IsMirror(head):
			change.Properties, err = head.ReviseResyncReasons(s.Mends)
		}
		if left == 0 {
			s.Before = nil
		}
		now.state.NoteSnapshot(now.state.Sources[now.topic], s)
		now.checkpoint.State = now.state.Encode()
		change.Checkpoints = map[string]lake.Checkpoint{r.Name: now.checkpoint}
		return change, err
	})
	return err
}

// hasShiftedSince reports whether a row has taken another's key after an empty scan that the table did not know of.
// The other may have been a row that the source had lost, and have been moved on in its place.
func (v sourceView) hasShiftedSince(s *batch.Snapshot) bool {
	starts := slices.Collect(maps.Values(s.Before))
	hadEvents := slices.ContainsFunc(starts, func(offset int64) bool { return offset > 0 })
	return hadEvents && v.state.Shifted >= s.Began && !lake.IsMirror(v.head)
}

// confirmEmpty ends the resync of a table that has had no event, since its source has no row either.
func (r *resyncer) confirmEmpty(ctx context.Context, request *resyncRequest) error {
	_, err := r.table.Commit(ctx, func(_ context.Context, head *lake.Head) (*lake.Change, error) {
		cleared, err := head.ClearResyncReasons(request.Time)
		return &lake.Change{Properties: cleared, RemoveProperties: []string{batch.ResyncRequestProperty}}, err
	})
	return err
}

// snapshotFor returns the snapshot that an empty scan is, given the first offsets that were written after its start.
func (v sourceView) snapshotFor(empty scan, log topicLog, first map[int32]int64) *batch.Snapshot {
	s := &batch.Snapshot{
		Topic: v.topic, Began: empty.start.sent.UnixMicro(), Latest: empty.end.sent.UnixMicro(),
		Seen: empty.start.sent.UTC(), Started: true, Ended: true, Before: map[int32]int64{},
	}
	s.Broken = batch.MigratedAfter(v.head, s.Began)
	if now := v.head.Table().Lake().Now().UTC(); now.Before(s.Seen) {
		s.Seen = now
	}
	asked := v.request.isAnsweredBy(s)
	if asked {
		s.Seen = v.request.Time
	}
	for number, offset := range first {
		switch {
		case offset == 0 || offset > log.bounds[number].Start || v.state.Sent < s.Began:
			s.Before[number] = offset
		case asked: // Kafka has dropped records that may be from after the scan
			s.Before[number] = v.request.Ends[number]
		default:
			s.Broken = true
		}
	}
	return s
}
