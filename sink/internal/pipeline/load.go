package pipeline

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/decode"
)

// loaded is a table as a job found it.
type loaded struct {
	head    *lake.Head // nil if there is no table
	starts  map[string]map[int32]int64
	barrier *schema.Statement
	refusal error
}

// load starts the job that reads the table's head.
func (t *Target) load() {
	starts := map[string]map[int32]int64{}
	first := t.head == nil
	for partition := range t.cursors {
		starts[partition.Topic] = t.starts[partition.Topic]
	}
	source := t.source
	t.runInCatalog(func(ctx context.Context) func() {
		found, err := t.read(ctx, t.log, starts, first)
		if err == nil && found.refusal == nil {
			found.head, found.barrier, err = t.applyLastStatements(ctx, t.log, found.head, source)
		}
		return func() {
			if err != nil {
				t.fail(&t.loadFailures, err)
				return
			}
			t.loadFailures, t.recheck = Failures{}, false
			t.applyHead(found)
		}
	})
}

// read loads the table, and finds where to begin those of some topics that have no start yet.
func (c *Config) read(
	ctx context.Context, log *slog.Logger, starts map[string]map[int32]int64, first bool,
) (loaded, error) {
	if c.Table == nil {
		return loaded{}, nil
	}
	head, checkpoint, err := c.readOffsets(ctx, log)
	switch {
	case errors.Is(err, lake.ErrOffsetsLost):
		return loaded{head: head}, nil
	case err != nil && !errors.Is(err, lake.ErrNoTable):
		return loaded{}, err
	}
	for topic, known := range starts {
		if _, begun := checkpoint.Topics[topic]; !begun && known == nil && c.Start != nil {
			starts[topic], err = c.Start(ctx, topic)
			if err != nil {
				return loaded{}, err
			}
		}
	}
	if head == nil || lake.IsProvisional(head) && c.isLive() && !c.MustExist {
		return loaded{starts: starts}, nil
	}
	if c.isLive() && head.RewriteIsDue() {
		log.Info("finishing the rewrite of a column")
		rewritten, err := c.rewrite(ctx, log)
		switch {
		case errors.Is(err, lake.ErrDefinition):
			return loaded{head: head, refusal: err}, nil
		case err != nil:
			return loaded{}, err
		}
		head = rewritten
	}
	refusal := lake.CheckWritable(head)
	if refusal == nil && c.Admit != nil {
		refusal = c.Admit(head)
	}
	if refusal != nil {
		return loaded{head: head, refusal: refusal}, nil
	}
	conformed, err := c.conform(ctx, log, head, first)
	if errors.Is(err, lake.ErrDefinition) {
		return loaded{head: head, refusal: err}, nil
	}
	return loaded{head: conformed, starts: starts}, err
}

// readOffsets returns the head and its checkpoint. It puts back offsets which others have expired, if
// earlier metadata or else the rows can tell them (rule 6).
func (c *Config) readOffsets(ctx context.Context, log *slog.Logger) (*lake.Head, lake.Checkpoint, error) {
	head, err := c.Table.Head(ctx)
	if err != nil {
		return nil, lake.Checkpoint{}, err
	}
	checkpoint, err := head.Checkpoint(c.Commit.Sink)
	if !errors.Is(err, lake.ErrOffsetsLost) {
		return head, checkpoint, err
	}
	head, err = c.Table.Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		if _, err := head.Checkpoint(c.Commit.Sink); !errors.Is(err, lake.ErrOffsetsLost) {
			return nil, err
		}
		return c.recoverOffsets(ctx, log, head)
	})
	if err != nil {
		return nil, lake.Checkpoint{}, err
	}
	checkpoint, err = head.Checkpoint(c.Commit.Sink)
	return head, checkpoint, err
}

// recoverOffsets returns the change that gives a head its lost offsets back, or nil if nothing tells them.
func (c *Config) recoverOffsets(ctx context.Context, log *slog.Logger, head *lake.Head) (*lake.Change, error) {
	traced, err := head.TraceCheckpoint(ctx, c.Commit.Sink)
	switch {
	case err == nil:
		log.Info("the snapshots with the table's offsets have been expired; taking the offsets from earlier metadata")
		return &lake.Change{Checkpoints: map[string]lake.Checkpoint{c.Commit.Sink: traced}}, nil
	case !errors.Is(err, lake.ErrOffsetsLost):
		return nil, err
	case c.checkOrigins(head) == nil:
		log.Warn("the snapshots with the table's offsets have been expired; reading the offsets from its rows")
		return batch.RecoverOffsets(ctx, head, c.Commit.Sink, c.Consumes)
	}
	return nil, nil
}

// checkOrigins returns why the table's offsets cannot be read from its rows, or nil.
func (c *Config) checkOrigins(head *lake.Head) error {
	if lake.IsMirror(head) && c.readsKafka() {
		return errors.New("its rows cannot tell them, " +
			"since a delete that is applied again would remove another equal row")
	}
	if lake.IsEdited(head, c.Commit.Sink) {
		return errors.New("its rows cannot tell them, " +
			"since reading records again could bring back rows that were deleted, erased or corrected in the table")
	}
	var topics []string
	for property := range head.Properties() {
		if topic, ok := strings.CutPrefix(property, batch.RenumberedProperty); ok && c.Consumes(topic) {
			topics = append(topics, topic)
		}
	}
	return batch.CheckOrigins(head, topics...)
}

// applyOwnHead applies the head that one of the target's own commits returned. If anything about it is
// unusual, the target loads the table anew instead.
func (t *Target) applyOwnHead(head *lake.Head) {
	checkpoint, err := head.Checkpoint(t.Commit.Sink)
	if err != nil || t.head == nil && checkpoint.Topics == nil && !lake.CreatedByFrazil(head) {
		t.rewind()
		return
	}
	t.applyHead(loaded{head: head, barrier: t.barrier})
}

// applyHead takes a job's view of the table. If the table's offsets are not those that the cursors
// believe, someone else has moved them, and the cursors begin again.
func (t *Target) applyHead(found loaded) {
	if t.state == paused || t.state == failed || len(t.cursors) == 0 {
		return
	}
	now := time.Now()
	t.loadedAt = now
	maps.Copy(t.starts, found.starts)
	checkpoint, state, refusal := t.examine(found)
	switch {
	case refusal != nil:
		t.drop()
		t.signal(headRefused, refusal)
		return
	case t.Table != nil && t.Table.Lake().Now().Before(state.HeldUntil):
		t.drop()
		t.commitSoon = true
		t.signal(headHeld, nil)
		return
	}

	moved := false
	for partition, c := range t.cursors {
		if c.held != batch.Offset(checkpoint, partition) {
			moved = moved || c.subqueue.Started() || c.loaded && t.state == halted
			t.workFailures = Failures{} // a commit has got through, perhaps the one that failed
		}
	}
	if moved {
		t.log.Info("the table's offsets have been moved; going on from there")
	}
	overtaken := t.overtaken(checkpoint, state)
	t.barrier = found.barrier
	if found.head != nil && t.changeHead(found.head, state) || moved || overtaken {
		t.rewind()
	}
	t.signal(headAccepted, nil)
	t.restore(state)
	for _, c := range t.cursors {
		if !c.subqueue.Started() {
			c.start(checkpoint, now)
		}
	}
	t.outlook = nil
}

// changeHead moves the target to a head, and reports whether what it has read no longer fits.
func (t *Target) changeHead(head *lake.Head, state batch.State) (unfit bool) {
	before, after := t.layout, t.layoutOf(head)
	after.Barrier = t.barrier
	replaced := t.head != nil && t.head.UUID() != head.UUID()
	if replaced {
		clear(t.sources)
	}
	maps.Copy(t.sources, state.Sources)
	t.head = head
	if !replaced && sameLayout(before, after) {
		return false
	}
	t.layout = after
	t.queue.Ordered = t.readsKafka() && (after.Mode == decode.Upserts || after.Mode == decode.Mirrors)
	rekeyed := before.Table != nil && !slices.Equal(before.Table.Key, after.Table.Key)
	if rekeyed && t.queued == 0 && len(t.batches) == 0 && t.state != halted {
		rekeyed = false // only chunks that are still being decoded lack the key
	}
	// With the new layout, a record that has stopped a cursor may fit.
	for _, c := range t.cursors {
		if c.stop != nil && !errors.Is(c.stop, errOtherTopic) {
			c.setStop(nil)
			c.subqueue.Resume()
		}
		if before.Table == nil || before.Mode != after.Mode || !slices.Equal(before.Table.Key, after.Table.Key) {
			c.reissue()
		}
	}
	return replaced || rekeyed || hasMigrated(before, after) || t.state == halted || t.parts != nil
}

// layoutOf describes a table, or the lack of one, for decoding.
func (c *Config) layoutOf(head *lake.Head) *decode.Layout {
	_, isLetters := c.Commit.Source.(batch.Letters)
	layout := &decode.Layout{
		Mapping: c.Mapping, MayMirror: c.readsKafka(),
		DeadLetters: c.Commit.DeadLetters != nil, KeepsRecords: isLetters,
	}
	if head == nil {
		layout.Mapping.FormatVersion = c.Definition.FormatVersion
		if layout.Mapping.FormatVersion == 0 {
			layout.Mapping.FormatVersion, _ = strconv.Atoi(c.Definition.Properties[table.PropertyFormatVersion])
		}
		if c.Mapping.Mode == schema.ModeAppend {
			layout.Mode = decode.Appends
		}
		layout.AwaitsRow = len(c.Definition.Indexed) > 0 || c.Definition.PartitionBy != "" || c.Definition.SortBy != ""
		return c.allowMigrations(layout, nil)
	}

	layout.Mapping.FormatVersion = head.Metadata().Version()
	layout.LastFieldID = head.Metadata().LastColumnID()
	layout.Table = &schema.Table{Schema: head.Schema(), Inferred: head.Properties()[schema.InferredProperty]}
	keyAsked := c.Mapping.Mode == schema.ModeUpsert || len(c.Mapping.Key) > 0
	switch {
	case c.Mapping.Mode == schema.ModeAppend:
		layout.Mode = decode.Appends
	case len(head.PrimaryKey()) > 0:
		layout.Mode, layout.Table.Key = decode.Upserts, head.PrimaryKey()
	case lake.IsMirror(head) && (c.readsKafka() || isLetters):
		layout.Mode = decode.Mirrors
	case batch.KeepsEveryEvent(head) && !keyAsked:
		layout.Mode = decode.Appends
	}
	return c.allowMigrations(layout, head)
}

func sameLayout(a, b *decode.Layout) bool {
	return a.Table != nil && b.Table != nil && a.Mode == b.Mode && a.LastFieldID == b.LastFieldID &&
		a.Mapping.FormatVersion == b.Mapping.FormatVersion && a.Table.Inferred == b.Table.Inferred &&
		a.Table.History == b.Table.History && a.MayRekey == b.MayRekey && sameStatement(a.Barrier, b.Barrier) &&
		slices.Equal(a.Table.Key, b.Table.Key) && sameSchema(a.Table.Schema, b.Table.Schema)
}

// sameSchema compares by id first, which settles nearly every case.
func sameSchema(a, b *iceberg.Schema) bool {
	return a == b || a.ID == b.ID && a.Equals(b)
}
