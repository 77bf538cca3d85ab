package indexer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"frazil/indexer/internal/shard"
	"frazil/internal/storage"
)

const (
	// abandonedAfter is how long a commit's shard waits for the commit. If that comes later still,
	// its files are indexed again.
	abandonedAfter = time.Hour
	// strayAfter is how long parts wait for their main object, which a long merge writes last.
	strayAfter    = 24 * time.Hour
	sweepInterval = time.Hour
)

// retire deletes the shards that would own no file even if those younger than the grace period
// were not there. The owners of their live files then rank higher, so two maintainers cannot each
// delete the shard that the other relies on (rule 14).
func (m *merger) retire(ctx context.Context, all *coverage) error {
	// A shard looks unused to a head that was loaded before the shard's commit, so only older shards are judged.
	old := func(opened *openShard) bool { return m.loadedAt.Sub(opened.reader.Finished) >= m.x.options.Grace }
	if !slices.ContainsFunc(all.shards, func(opened *openShard) bool { return opened.owned == 0 && old(opened) }) {
		return nil
	}
	s, err := all.among(ctx, old)
	if err != nil {
		return err
	}
	inUse := map[*entry]bool{}
	for _, owner := range all.owners() {
		inUse[owner.entry] = true
	}
	var removed atomic.Int64
	defer func() { m.result.Removed += int(removed.Load()) }()
	return inParallel(ctx, s.shards, func(ctx context.Context, _ int, opened *openShard) error {
		// A shard that came after the spans were drawn may own files beyond this one.
		if opened.owned > 0 || inUse[opened.entry] && !opened.exact || s.period.Union(opened.span) != s.period {
			return nil
		}
		if waiting, err := s.awaitsCommit(ctx, opened); waiting || err != nil {
			return err
		}
		gone, err := s.ix.remove(ctx, opened.entry, len(opened.reader.Parts))
		if gone {
			removed.Add(1)
		}
		return err
	})
}

// awaitsCommit reports whether a shard's files may yet be committed, and so are not dead.
func (s *coverage) awaitsCommit(ctx context.Context, m *openShard) (bool, error) {
	if m.committed.Load() || len(m.reader.Claims) > 0 || s.ix.x.since(m.reader.Finished) >= abandonedAfter {
		return false, nil
	}
	list, err := m.reader.AllFiles(ctx)
	if err != nil {
		return false, s.ix.noteReadError(ctx, m.entry, err)
	}
	return !slices.ContainsFunc(list.Files, func(f shard.File) bool {
		owner, _ := s.ownerOf(&f)
		return owner != nil
	}), nil
}

// remove deletes a shard, unless the storage does not allow deleting.
func (ix *index) remove(ctx context.Context, e *entry, parts int) (removed bool, err error) {
	paths := []string{ix.pathOf(e.shardName, 0)}
	for part := range parts {
		paths = append(paths, ix.pathOf(e.shardName, part+1))
	}
	if e.marked.Load() {
		paths = append(paths, paths[0]+damagedSuffix)
	}
	for _, object := range paths {
		if err := ix.store.Delete(ctx, object); errors.Is(err, errors.ErrUnsupported) {
			return false, nil
		} else if err != nil {
			return false, fmt.Errorf("delete shard: %w", err)
		}
	}
	ix.forget(e)
	ix.x.shards.Remove(e)
	ix.x.metrics.shardsRemoved.WithLabelValues(ix.table()).Inc()
	return true, nil
}

// removeDamaged deletes the shards that are marked as damaged. Their parts become strays.
func (m *merger) removeDamaged(ctx context.Context, ix *index) error {
	entries, err := ix.listing(ctx)
	for i := 0; err == nil && i < len(entries); i++ {
		if e := entries[i]; e.marked.Load() && m.view.trust(e, e.span).Overlaps(m.period) {
			var removed bool
			removed, err = ix.remove(ctx, e, 0)
			if removed {
				m.result.Removed++
			}
		}
	}
	return err
}

// removeStrays deletes, now and then, the parts that no shard will come for.
func (ix *index) removeStrays(ctx context.Context) error {
	if swept := ix.swept.Load(); swept != nil && ix.x.since(*swept) < sweepInterval {
		return nil
	}
	ix.swept.Store(new(ix.x.options.Now()))
	parts, err := ix.listParts(ctx)
	if err != nil {
		return err
	}
	entries := ix.known()
	return inParallel(ctx, slices.Collect(maps.Keys(parts)), func(ctx context.Context, _ int, part string) error {
		name, ok := parseShardName(mainObject(path.Base(part)))
		_, listed := slices.BinarySearchFunc(entries, &entry{shardName: name}, byRank)
		if listed || !ok || ix.x.since(name.created) < strayAfter {
			return nil
		}
		// The listing may be stale.
		_, err := ix.store.Stat(ctx, ix.pathOf(name, 0))
		if errors.Is(err, fs.ErrNotExist) {
			err = ix.store.Delete(ctx, storage.Join(ix.path, part))
		}
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		return err
	})
}

// listParts returns the sizes of the parts in the folder, by their paths within it.
func (ix *index) listParts(ctx context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	for object, err := range ix.store.List(ctx, storage.Join(ix.path, partsFolder), false) {
		if errors.Is(err, errors.ErrUnsupported) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("list the index: %w", err)
		}
		sizes[partsFolder+"/"+object.Name()] = object.Size
	}
	return sizes, nil
}

// checkParts marks the shards that lack a part as damaged, without reading their pages. It goes with a
// listing of the folder.
func (ix *index) checkParts(ctx context.Context, v *view, period shard.Span) error {
	if !ix.fresh {
		return nil
	}
	return retryOnShardFailure(func() error {
		s := &coverage{view: v, ix: ix, period: period}
		if _, err := s.gather(ctx, false); err != nil {
			return err
		}
		split := slices.DeleteFunc(s.shards, func(m *openShard) bool { return len(m.reader.Parts) == 0 })
		if len(split) == 0 {
			return nil
		}
		sizes, err := ix.listParts(ctx)
		if err != nil {
			return err
		}
		return inParallel(ctx, split, func(ctx context.Context, _ int, m *openShard) (err error) {
			for i := 0; err == nil && i < len(m.reader.Parts); i++ {
				if sizes[m.object(i+1)] != m.reader.Parts[i] {
					err = ix.confirmPart(ctx, m.entry, i+1, m.reader.Parts[i])
				}
			}
			return ix.noteReadError(ctx, m.entry, err)
		})
	})
}

// confirmPart asks for a part by name, since a listing may be stale.
func (ix *index) confirmPart(ctx context.Context, e *entry, part int, size int64) error {
	object, err := ix.store.Stat(ctx, ix.pathOf(e.shardName, part))
	if err == nil && object.Size != size {
		return fmt.Errorf("%w: part %d has %d bytes instead of %d", shard.ErrDamaged, part, object.Size, size)
	}
	return err
}
