package batch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"frazil/internal/lake"
	"frazil/sink/internal/cut"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// ErrFenced means that the table is no longer where the batch began, so the batch must be dropped
// and its records read again from where the table is (rule 7).
var ErrFenced = errors.New("the table has moved on")

// ErrUnobserved means that a batch was committed but its replay could not note it, which no retry can mend.
var ErrUnobserved = errors.New("cannot keep track of a commit")

// errLanded means that an attempt which had failed has been committed after all (rule 2).
var errLanded = errors.New("the batch is in the table")

// errReplan means that the stored rows have shown the plan to be wrong. The batch has noted why.
var errReplan = errors.New("the batch must be planned again")

// Outcome is a commit that succeeded.
type Outcome struct {
	Head *lake.Head
	// Next has the offset that each span was committed up to. Unless Stop is set, that is its end.
	Next   []int64
	Stop   *Refusal
	Counts Counts
}

// Write does ahead of Commit what takes long, which keeps the window for a conflict short: the files that
// suit a recent head nearly always suit the current one. If the commit before this batch's is still under
// way, current is false, and rows that depend on it are left to Commit.
func (b *Batch) Write(ctx context.Context, recent *lake.Head, current bool) error {
	b.sort()
	if !current && b.readsStoredRows() {
		return nil
	}
	checkpoint, err := recent.Checkpoint(b.Sink)
	if err != nil {
		return nil // Commit has the last word on offsets
	}
	p, err := b.prepare(ctx, recent, checkpoint)
	if err == nil {
		b.ahead = p
	}
	return err
}

// Commit applies the batch to its table. After an error it may be called again; if it is not, call Discard.
func (b *Batch) Commit(ctx context.Context, table *lake.Table) (Outcome, error) {
	const rewrites = 3
	for attempt := 0; ; attempt++ {
		head, err := table.Commit(ctx, b.change)
		switch {
		case err == nil:
			return b.finish(ctx, head)
		case errors.Is(err, lake.ErrNoTable), errors.Is(err, lake.ErrTableReplaced):
			return Outcome{}, fmt.Errorf("%w: %w", ErrFenced, err)
		case !errors.Is(err, lake.ErrFilesSpent) || attempt == rewrites:
			return Outcome{}, err
		}
		b.Discard(ctx)
	}
}

// prepare folds the batch against a head, and has its rows written.
func (b *Batch) prepare(ctx context.Context, head *lake.Head, checkpoint lake.Checkpoint) (*plan, error) {
	ahead := b.ahead
	b.ahead = nil
	if ahead != nil && ahead.head == head && b.written != nil {
		return ahead, nil
	}
	for {
		p, err := b.newPlan(ctx, head, checkpoint)
		if err == nil {
			err = p.chooseTruncated(ctx)
		}
		if err == nil {
			err = p.write(ctx)
		}
		if err == nil {
			err = b.sendLetters(ctx, head.Table().Name(), p.end, p.refusals)
		}
		if !errors.Is(err, errReplan) {
			return p, err
		}
	}
}

func (b *Batch) fence(head *lake.Head) (lake.Checkpoint, error) {
	checkpoint, err := head.Checkpoint(b.Sink)
	switch {
	case head.UUID() != b.uuid:
		return checkpoint, fmt.Errorf("%w: %w", ErrFenced, lake.ErrTableReplaced)
	case errors.Is(err, lake.ErrOffsetsLost):
		return checkpoint, fmt.Errorf("%w: %w", ErrFenced, err)
	case err != nil:
		return checkpoint, err
	case b.Key != nil && !slices.Equal(b.Key, head.PrimaryKey()), b.Mode == decode.Mirrors && !lake.IsMirror(head):
		return checkpoint, fmt.Errorf("%w: its primary key changed", ErrFenced)
	}
	for _, span := range b.Spans {
		switch held := Offset(checkpoint, span.Partition); {
		case Recreated(checkpoint, span.Partition.Topic, span.TopicID):
			return checkpoint, fmt.Errorf("%w: it follows another topic named %s", ErrFenced, span.Partition.Topic)
		case held == span.Fence:
		case b.offered != nil && b.offered.isIn(checkpoint):
			return checkpoint, errLanded
		default:
			return checkpoint, fmt.Errorf("%w: it is at offset %d of %s, and the batch began at %d",
				ErrFenced, held, span.Partition, span.Fence)
		}
	}
	for _, span := range b.Resting {
		if held := Offset(checkpoint, span.Partition); held != span.Fence {
			return checkpoint, fmt.Errorf("%w: it is at offset %d of %s, not at %d",
				ErrFenced, held, span.Partition, span.Fence)
		}
	}
	state, err := ReadState(checkpoint)
	if err == nil && head.Table().Lake().Now().Before(state.HeldUntil) {
		err = fmt.Errorf("%w: a replay is being published", ErrFenced)
	}
	return checkpoint, err
}

func (p *plan) isIn(checkpoint lake.Checkpoint) bool {
	return slices.EqualFunc(p.Spans, p.limits(), func(span cut.Span, limit int64) bool {
		return Offset(checkpoint, span.Partition) == limit
	})
}

// change is the commit function (rule 1).
func (b *Batch) change(ctx context.Context, head *lake.Head) (*lake.Change, error) {
	checkpoint, err := b.fence(head)
	if errors.Is(err, errLanded) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	p, err := b.prepare(ctx, head, checkpoint)
	if err != nil {
		return nil, err
	}
	if p.isIn(checkpoint) {
		b.offered = p
		return nil, nil // the very first record stops the table
	}

	change := &lake.Change{Add: b.written.files, Properties: map[string]string{}}
	steps := []func(context.Context, *lake.Change) error{
		p.deleteReplaced, p.deleteTruncated, p.keepPending, p.summarize, p.reviseReasons,
	}
	for _, step := range steps {
		if err := step(ctx, change); err != nil {
			return nil, err
		}
	}
	if p.changesKeys {
		maps.Copy(change.Properties, lake.ChangedKeysProperties(head))
	}
	if p.makesAppendTable() {
		maps.Copy(change.Properties, AppendsProperties())
	}
	p.claim(change)
	change.Checkpoints = map[string]lake.Checkpoint{b.Sink: p.advance()}
	b.offered, b.offeredChange = p, change
	return change, nil
}

// makesAppendTable reports whether this is the first commit that gives a table a row for every event,
// where it might have had one for every key.
func (p *plan) makesAppendTable() bool {
	if p.Mode == decode.Upserts || lake.IsMirror(p.head) || KeepsEveryEvent(p.head) {
		return false
	}
	return p.Appends || slices.ContainsFunc(p.Parts, func(part cut.Part) bool { return part.HasChanges })
}

// advance returns the checkpoint after the commit.
func (p *plan) advance() lake.Checkpoint {
	checkpoint := lake.Checkpoint{Topics: map[string]lake.TopicOffsets{}, Holds: p.holds}
	for name, topic := range p.checkpoint.Topics {
		checkpoint.Topics[name] = lake.TopicOffsets{ID: topic.ID, Next: maps.Clone(topic.Next)}
	}
	for i, limit := range p.limits() {
		span := p.Spans[i]
		topic := span.Partition.Topic
		if _, begun := checkpoint.Topics[topic]; !begun {
			for number, start := range p.Starts[topic] {
				SetOffset(&checkpoint, stream.Partition{Topic: topic, Number: number}, span.TopicID, start)
			}
		}
		SetOffset(&checkpoint, span.Partition, span.TopicID, limit)
	}
	p.state.HeldUntil = time.Time{}
	p.noteProgress(checkpoint)
	checkpoint.State = p.state.Encode()
	return checkpoint
}

func (b *Batch) finish(ctx context.Context, head *lake.Head) (Outcome, error) {
	p := b.offered
	if b.Within != nil {
		b.Within.spare(&p.before, b.Sink)
	}
	p.deleteSpentFiles(ctx)
	outcome := Outcome{Head: head, Next: p.limits(), Stop: p.stop, Counts: p.count()}
	if err := b.Source.committed(ctx, p, head); err != nil {
		return outcome, fmt.Errorf("%w: %w", ErrUnobserved, err)
	}
	return outcome, nil
}
