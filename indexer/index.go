package indexer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"frazil/indexer/internal/shard"
	"frazil/internal/lake"
	"frazil/internal/storage"
)

// index is one operation's access to the shards of one key.
type index struct {
	*folder
	// key is as the head has it. A mirror's gains fields while its folder stays the same.
	key    key
	x      *Indexer
	head   *lake.Head
	store  storage.Store
	hedger *storage.Hedger

	fresh  bool // listed during this operation
	strict bool // shards that others have found damaged do not count
}

func (x *Indexer) index(head *lake.Head, k key) *index {
	return &index{folder: x.folder(head, k), key: k, x: x, head: head, store: lake.IndexOf(head).Store()}
}

// strictIndexes returns the indexes of all keys, and of more fields, as upkeep needs them. It lists
// the folders whose listings are as old as maxAge.
func (x *Indexer) strictIndexes(
	ctx context.Context, head *lake.Head, maxAge time.Duration, more ...int,
) ([]*index, error) {
	stored, err := x.storedFields(ctx, head, maxAge)
	if err != nil {
		return nil, err
	}
	stored = slices.DeleteFunc(slices.Clone(stored), lake.IndexOf(head).IsDropped)
	keys := declaredKeys(head, slices.Concat(stored, more)...)
	indexes := make([]*index, len(keys))
	for i, k := range keys {
		indexes[i] = x.index(head, k)
		indexes[i].strict = true
	}
	return indexes, inParallel(ctx, indexes, func(ctx context.Context, _ int, ix *index) error {
		if ix.listedWithin(x.options.Now(), maxAge) {
			return nil
		}
		return ix.refresh(ctx)
	})
}

func (ix *index) table() string { return ix.head.Table().Name() }

func (ix *index) pathOf(name shardName, part int) string {
	return storage.Join(ix.path, name.object(part))
}

func (ix *index) refresh(ctx context.Context) error {
	ix.fresh = true
	return ix.x.list(ctx, ix.store, ix.folder)
}

// listing returns the known shards by rank, readable or not.
func (ix *index) listing(ctx context.Context) ([]*entry, error) {
	var err error
	if ix.isDue(ix.x.options.Now(), ix.x.listingInterval()) {
		err = ix.refresh(ctx)
	}
	return ix.known(), err
}

func (ix *index) usable(e *entry) bool {
	return e.missed.Load() == nil && e.refusal.Load() == nil && (!ix.strict || !e.marked.Load())
}

// damaged counts the shards that are known to be.
func (ix *index) damaged() (n int) {
	entries := ix.known()
	for _, e := range entries {
		if e.marked.Load() {
			n++
		}
	}
	return n
}

func (ix *index) stored(e *entry) storedShard {
	return storedShard{ix.store, ix.path, e.shardName, ix.hedger}
}

func (ix *index) source(e *entry) shard.Source {
	if copies := ix.x.copiesOf(ix.folder); copies != nil {
		return copiedShard{ix.stored(e), copies}
	}
	return ix.stored(e)
}

// open returns a reader of the shard that goes through every cache.
func (ix *index) open(ctx context.Context, e *entry) (*shard.Reader, error) {
	s, err := ix.x.shards.Load(ctx, e, func(ctx context.Context) (*shard.Shard, int64, error) {
		s, err := ix.readFooter(ctx, e, ix.source(e))
		if err != nil {
			return nil, 0, err
		}
		return s, s.MemoryBytes(), nil
	})
	return ix.reader(e, s), err
}

func (ix *index) reader(e *entry, s *shard.Shard) *shard.Reader {
	return &shard.Reader{Shard: s, Source: ix.source(e), Cache: ix.x.blocks, Name: e.text}
}

// openStored returns a reader of the shard that goes through no cache.
func (ix *index) openStored(ctx context.Context, e *entry) (*shard.Reader, error) {
	s, err := ix.readFooter(ctx, e, ix.stored(e))
	return &shard.Reader{Shard: s, Source: ix.stored(e)}, err
}

func (ix *index) readFooter(ctx context.Context, e *entry, source shard.Source) (*shard.Shard, error) {
	s, err := shard.Open(ctx, source, e.size)
	if err == nil && (s.Label != ix.label || s.Kind != ix.key.kind) {
		return nil, fmt.Errorf("%w: it belongs to %s", shard.ErrDamaged, s.Label)
	}
	return s, err
}

// errShardFailed says that a shard failed in a way that has been noted, so that another attempt will
// either read it afresh or do without it.
var errShardFailed = errors.New("a shard could not be read")

// noteReadError records an error from reading a shard. It returns errShardFailed if the shard is at
// fault, and otherwise the error.
func (ix *index) noteReadError(ctx context.Context, e *entry, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		// Parts are deleted after their main object, so a missing part of an existing main object is damage.
		if _, err = ix.store.Stat(ctx, ix.pathOf(e.shardName, 0)); err == nil {
			err = fmt.Errorf("%w: a part of it is missing", shard.ErrDamaged)
		}
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		e.missed.Store(new(ix.x.options.Now()))
	case errors.Is(err, shard.ErrNewerVersion):
		if e.refusal.Swap(&err) == nil {
			ix.x.log.Warn("passing over a shard; upgrade frazil to use it",
				"table", ix.table(), "shard", ix.pathOf(e.shardName, 0), "error", err)
		}
	case !errors.Is(err, shard.ErrDamaged):
		return fmt.Errorf("read shard %s: %w", ix.pathOf(e.shardName, 0), err)
	case e.failedReads.Add(1) == 1:
		// It may have been the local copy, or the way here.
		ix.x.copiesOf(ix.folder).remove(func(name string) bool { return name == e.text })
		ix.x.shards.Remove(e)
	default:
		ix.markDamaged(ctx, e, err)
	}
	return errShardFailed
}

// markDamaged stops using a damaged shard, and leaves a marker so that whoever maintains the table
// rebuilds it without reading every page.
func (ix *index) markDamaged(ctx context.Context, e *entry, cause error) {
	if e.refusal.Swap(&cause) != nil {
		return
	}
	path := ix.pathOf(e.shardName, 0)
	ix.x.metrics.shardsDamaged.WithLabelValues(ix.table()).Inc()
	ix.x.log.Warn("doing without a damaged shard; 'frazil index' or a running sink rebuilds it",
		"table", ix.table(), "shard", path, "error", cause)
	if e.marked.Swap(true) {
		return
	}
	if err := storage.Put(ctx, ix.store, path+damagedSuffix, []byte(cause.Error()+"\n")); err != nil {
		// Readers need not be able to write.
		ix.x.log.Debug("cannot mark the shard as damaged", "shard", path, "error", err)
	}
}

// retryOnShardFailure repeats attempt while it returns errShardFailed. That ends, since a shard is left
// out after its second failure.
func retryOnShardFailure(attempt func() error) error {
	for {
		if err := attempt(); !errors.Is(err, errShardFailed) {
			return err
		}
	}
}

// newShard is a shard being written.
type newShard struct {
	*shard.Writer
	ix   *index
	name shardName
}

// create begins a shard for files, which will take about size bytes.
func (ix *index) create(ctx context.Context, level int, files []shard.File, size int64) *newShard {
	var span shard.Span
	for i, f := range files {
		span = span.Union(f.Span)
		if i == 0 {
			span = f.Span
		}
	}
	timeField, _ := lake.PartitioningOf(ix.head).TimeColumn()
	name := newShardName(level, ix.x.options.Now(), timeField, span)
	options := shard.WriterOptions{Kind: ix.key.kind, Label: ix.label, Salt: uint32(name.random), Files: files}
	if size > ix.x.limits.partBytes {
		options.PartSize = ix.x.limits.partBytes
	}
	options.Create = func(part int) (storage.Upload, error) {
		upload, err := ix.store.Create(ctx, ix.pathOf(name, part))
		if copies := ix.x.copiesOf(ix.folder); err == nil && copies != nil {
			expected := size
			if options.PartSize > 0 {
				expected = options.PartSize * int64(min(part, 1)) // the main object then has no entries
			}
			upload = &copiedUpload{Upload: upload, copies: copies, name: name, part: part, expected: expected}
		}
		return upload, err
	}
	return &newShard{shard.NewWriter(options), ix, name}
}

// publish makes the shard durable and known, and returns its size.
func (n *newShard) publish() (int64, error) {
	x := n.ix.x
	s, err := n.Finish(x.options.Now())
	if err != nil {
		return 0, n.failed(err)
	}
	x.shards.Put(n.ix.add(&entry{shardName: n.name, size: s.Size}), s, s.MemoryBytes())
	x.metrics.shardsWritten.WithLabelValues(n.ix.table()).Inc()
	x.metrics.bytesWritten.WithLabelValues(n.ix.table()).Add(float64(s.StoredBytes()))
	return s.StoredBytes(), nil
}

func (n *newShard) failed(err error) error {
	return fmt.Errorf("write shard %s: %w", n.ix.pathOf(n.name, 0), err)
}
