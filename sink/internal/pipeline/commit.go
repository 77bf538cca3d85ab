package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/cut"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// stage is how far a batch has come.
type stage uint8

const (
	cutStage stage = iota
	writingStage
	writtenStage
	committingStage
)

// pendingBatch is a batch that is not committed yet. While it is being written or committed, only that
// job may touch the batch itself.
type pendingBatch struct {
	*batch.Batch
	stage   stage
	cutAt   time.Time
	dropped bool
	reading Reading
	parts   *parts // nil unless it is one of a large transaction's
	// joins is set while it is to be committed together with other tables' batches.
	joins bool
}

// cut makes the next batch.
func (t *Target) cut(o *cut.Outlook, now time.Time) {
	taken := t.queue.Cut(*o, t.pipeline.BatchRecords, now)
	t.notePartial(taken)
	t.pipeline.hold(taken.Bytes)
	t.account()

	options := t.Commit
	options.Mode = t.layout.Mode
	options.Appends = t.Mapping.Mode == schema.ModeAppend
	options.Starts = maps.Clone(t.starts)
	options.NullIfUnavailable = options.NullIfUnavailable || t.isLive() && lacksOlderValues(t.head)
	if options.Mode == decode.Upserts {
		options.Key, options.CompactedTo = t.layout.Table.Key, map[stream.Partition]int64{}
		for partition, c := range t.cursors {
			options.CompactedTo[partition] = c.input.compactedTo
		}
	}
	b := &pendingBatch{cutAt: now}
	if t.Confirm != nil && t.head != nil {
		b.reading = t.readingOf(taken)
		options.LeaderEpochs = b.reading.leaderEpochs()
	}
	b.Batch = batch.New(taken, t.head, options)
	t.joinParts(b)
	b.joins = t.mayJoin(b, now)
	t.batches = append(t.batches, b)
	if t.head == nil {
		t.queue.Unfence(taken, now)
		t.sendLetters(b)
	}
}

// write starts the job that writes a batch's files.
func (t *Target) write(b *pendingBatch) {
	headFor := t.headFor(b)
	current := b == t.batches[0]
	checkBarrier := t.barrierCheck()
	b.stage = writingStage
	t.run(func(ctx context.Context) func() {
		var unconfirmed error
		head, err := headFor(ctx)
		if t.Confirm != nil {
			unconfirmed = t.Confirm(ctx, b.reading)
		}
		if unconfirmed == nil {
			unconfirmed = checkBarrier(ctx)
		}
		if unconfirmed == nil && err == nil {
			err = b.Write(ctx, head, current)
		}
		return func() {
			b.stage = writtenStage
			switch {
			case b.dropped:
				t.discard(b)
			case unconfirmed != nil, err != nil && current:
				b.stage = cutStage
				t.batchFailed(cmp.Or(unconfirmed, err))
			}
			// An error of a batch that was written ahead may be due to that. If not, its commit meets it again.
		}
	})
}

// commit starts the job that commits the oldest batch.
func (t *Target) commit(b *pendingBatch) {
	b.stage, t.committing = committingStage, true
	t.runInCatalog(func(ctx context.Context) func() {
		outcome, err := b.Commit(ctx, t.Table)
		return func() {
			b.stage, t.committing = writtenStage, false
			switch {
			case err == nil:
				t.committed(b, outcome)
			case b.dropped:
				t.discard(b)
			default:
				t.batchFailed(err)
			}
		}
	})
}

func (t *Target) batchFailed(err error) {
	_, diverged := errors.AsType[*DivergedError](err)
	switch {
	case diverged && len(t.batches) == 1 && t.state == running:
		t.halt(fmt.Errorf("%w; to go on, run: %s", err, setOffsetsCommand(t.Name)))
	case diverged:
		t.rewind() // and meet it again with nothing else under way
	case errors.Is(err, batch.ErrFenced):
		t.log.Info("dropped a batch", "reason", err)
		t.meters.countCommit("fenced")
		t.commitSoon = true
		t.rewind()
	case errors.Is(err, batch.ErrUnobserved):
		t.drop()
		t.signal(gaveUp, err)
	default:
		t.meters.countCommit("failed")
		t.fail(&t.workFailures, err)
	}
}

func (t *Target) committed(b *pendingBatch, outcome batch.Outcome) {
	took := time.Since(b.cutAt).Round(time.Millisecond)
	t.log.Debug("committed", "records", b.Records, "snapshot", outcome.Head.SnapshotID(), "took", took)
	t.release(b)
	t.workFailures, t.commitSoon = Failures{}, false
	t.count(outcome.Counts)
	if b.dropped {
		return
	}
	for i, span := range b.Spans {
		if c := t.cursors[span.Partition]; c != nil {
			c.held, c.safe = outcome.Next[i], outcome.Next[i]
		}
	}
	t.recheck = t.barrier != nil
	t.noteOwnCommit(outcome.Head)
	t.applyOwnHead(outcome.Head)
	if stop := outcome.Stop; stop != nil && t.reads() {
		t.signal(shapeChanged, nil) // whatever needed the change lies behind the stop
		t.halt(t.Refuse(stop.Partition, stop.Offset, stop.Cause))
	}
}

// halt stops the table where it is.
func (t *Target) halt(cause error) {
	if errors.Is(cause, errOtherTopic) {
		t.rewind()
		return
	}
	if t.migrate(cause) {
		return
	}
	t.drop()
	t.signal(stopReached, cause)
}

// release takes a batch off the target's hands.
func (t *Target) release(b *pendingBatch) {
	t.batches = slices.DeleteFunc(t.batches, func(other *pendingBatch) bool { return other == b })
	t.pipeline.hold(-b.Bytes)
	t.leaveParts(b.parts)
}

// dropBatches gives up the batches. One that a job has is given up when that reports.
func (t *Target) dropBatches() {
	t.closeParts()
	batches := t.batches
	t.batches = nil
	for _, b := range batches {
		b.dropped = true
		if b.stage == cutStage || b.stage == writtenStage {
			t.discard(b)
		}
	}
}

// discard deletes a dropped batch's files.
func (t *Target) discard(b *pendingBatch) {
	t.release(b)
	t.pipeline.Go(func(ctx context.Context) func() {
		b.Discard(context.WithoutCancel(ctx))
		return func() {}
	})
}

// sendLetters is the commit of a target that has no table yet.
func (t *Target) sendLetters(b *pendingBatch) {
	table := ""
	if t.Table != nil {
		table = t.Table.Name()
	}
	b.stage = committingStage
	t.run(func(ctx context.Context) func() {
		sent, err := b.SendLetters(ctx, table)
		return func() {
			t.release(b)
			switch {
			case err == nil:
				t.workFailures = Failures{}
				t.totals.DeadLetters += sent
				t.meters.countRecords("dead_letter", sent)
			case !t.readsKafka():
				t.drop()
				t.signal(gaveUp, err)
			case !b.dropped:
				t.fail(&t.workFailures, err)
			}
		}
	})
}

func (t *Target) count(counts batch.Counts) {
	t.totals.Upserts += counts.Upserts
	t.totals.Deletes += counts.Deletes
	t.totals.Truncates += counts.Truncates
	t.totals.DeadLetters += counts.DeadLetters
	for _, n := range counts.Skipped {
		t.totals.Skipped += n
	}
	t.totals.Commits++
	t.totals.LastCommit = time.Now()
	t.meters.count(counts)
}
