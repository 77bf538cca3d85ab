package pipeline

import (
	"context"
	"errors"
	"time"

	"frazil/internal/lake"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/cut"
)

// A table that has no events to commit notes its progress in a property.

// advanceInterval spares the catalog: each advance of an idle table is a commit, though not a snapshot.
func (o Options) advanceInterval() time.Duration { return max(o.Interval, 5*o.soon()) }

// idleProgress returns the progress that the table should note now, having no cut to do it with, or nil.
func (t *Target) idleProgress(now time.Time) *cut.Progress {
	if t.Connectors == nil || t.state != running || t.head == nil || len(t.batches) > 0 || t.barrier != nil {
		return nil
	}
	finite, leaving, _ := t.endOfReading()
	if leaving || finite && t.advancedAtEnd || !finite && now.Before(t.advanceAt) {
		return nil
	}
	o := t.look(now)
	if finite && (o.Ready || t.awaitsMarkers(now)) {
		return nil
	}
	if o.Ready && now.Before(t.advanceAt.Add(t.pipeline.Interval/4)) {
		return nil // the next cut falls due at about the same time, and will say more
	}
	progress := t.queue.Idle(*o)
	if progress == nil || batch.IdleProperties(t.head, t.Commit.Sink, *progress) == nil {
		t.advanceAt, t.advancedAtEnd = now.Add(t.pipeline.soon()), finite
		return nil
	}
	return progress
}

// advance starts the job that notes an idle table's progress.
func (t *Target) advance(progress *cut.Progress, now time.Time) {
	t.advanceAt = now.Add(t.pipeline.advanceInterval())
	t.advancedAtEnd, _, _ = t.endOfReading()
	digest := t.digest
	uuid := t.head.UUID()
	reading := t.readingOf(&cut.Cut{Progress: progress})
	head, source := t.head, t.source
	t.committing = true
	t.runInCatalog(func(ctx context.Context) func() {
		err := t.Confirm(ctx, reading)
		if _, next := t.statementsOf(ctx, head, source); next != nil {
			err = errNewStatement
		}
		if err == nil {
			head, err = t.Table.Commit(ctx, func(_ context.Context, head *lake.Head) (*lake.Change, error) {
				checkpoint, err := head.Checkpoint(t.Commit.Sink)
				if err != nil || head.UUID() != uuid || batch.Digest(checkpoint) != digest {
					return nil, err
				}
				return &lake.Change{Properties: batch.IdleProperties(head, t.Commit.Sink, *progress)}, nil
			})
		}
		return func() {
			t.committing = false
			t.recheck = t.recheck || errors.Is(err, errNewStatement)
			if err != nil { // nothing is lost, and the next load reports a failure that lasts
				t.log.Debug("cannot note how far the table is complete", "error", err)
				return
			}
			t.applyOwnHead(head)
		}
	})
}
