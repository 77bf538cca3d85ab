package indexer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"frazil/internal/lake"
	"frazil/internal/storage"
)

const (
	// listingLife is how long a process that adds shards goes on without looking for others'
	// merges, and how long it disbelieves a listing that shows a shard which it found missing.
	listingLife = time.Minute
	// A listing costs as much as a write, so a process with many folders lists each less often.
	intervalPerFolder, longestInterval = 3 * time.Second, 10 * time.Minute
	// maxUnlisted bounds what a process remembers of the shards it writes and never reads.
	maxUnlisted = 1024
)

// entry is a shard that this process knows of.
type entry struct {
	shardName
	size int64

	listed      atomic.Bool               // a listing has shown it
	committed   atomic.Bool               // a head has had one of its files
	idle        atomic.Bool               // the last coverage of the whole table had no use for it
	marked      atomic.Bool               // somebody has found it damaged
	failedReads atomic.Int32              // reads that met damage
	missed      atomic.Pointer[time.Time] // when it turned out not to exist
	refusal     atomic.Pointer[error]     // why this process does not read it
	probes      atomic.Int64              // keys that Locate has looked for in it
}

// folder is what this process knows of the shards of one key of one table. What it knows may be
// out of date, which costs time but never changes an answer.
type folder struct {
	key   key
	path  string
	label string                    // the table's UUID and the key's name
	lock  *semaphore.Weighted       // held while a listing is under way
	swept atomic.Pointer[time.Time] // when stray parts were last looked for
	quiet quietDays

	mu       sync.Mutex
	entries  []*entry // by rank; replaced, never changed
	listedAt time.Time
	listings int // how many have begun
	finished int // the number of the last that ended well
	added    int // shards written here since
}

func (x *Indexer) folder(head *lake.Head, k key) *folder {
	path := storage.Join(lake.IndexOf(head).Folder(), k.name())
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.folders[path] == nil {
		x.folders[path] = &folder{
			key: k, path: path, label: head.UUID() + "/" + k.name(), lock: semaphore.NewWeighted(1),
		}
	}
	return x.folders[path]
}

// listingInterval returns the time between the listings of a folder that nothing else calls for.
func (x *Indexer) listingInterval() time.Duration {
	x.mu.Lock()
	defer x.mu.Unlock()
	return min(max(time.Duration(len(x.folders))*intervalPerFolder, listingLife), longestInterval)
}

// known returns the shards by rank.
func (f *folder) known() []*entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.entries
}

// isDue reports whether the folder has never been listed, or has had shards added and not been listed for an interval.
func (f *folder) isDue(now time.Time, interval time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.listedAt.IsZero() || f.added > 0 && now.Sub(f.listedAt) > interval
}

func (f *folder) listedWithin(now time.Time, age time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return age > 0 && now.Sub(f.listedAt) < age
}

// add notes a shard that this process wrote, and returns the entry that stands for it.
func (f *folder) add(e *entry) *entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.added++
	if f.added > maxUnlisted {
		f.entries, f.listedAt, f.added = nil, time.Time{}, 1
	}
	i, found := slices.BinarySearchFunc(f.entries, e, byRank)
	if !found {
		f.entries = slices.Insert(slices.Clone(f.entries), i, e)
	}
	return f.entries[i]
}

func (f *folder) forget(e *entry) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.entries = slices.DeleteFunc(slices.Clone(f.entries), func(other *entry) bool { return other == e })
}

// list brings the folder up to date. Callers that wait at the same time share a listing.
func (x *Indexer) list(ctx context.Context, store storage.Store, f *folder) error {
	f.mu.Lock()
	begun := f.listings
	f.mu.Unlock()
	if err := f.lock.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer f.lock.Release(1)
	f.mu.Lock()
	shared, before := f.finished > begun, f.entries
	f.listings++
	f.mu.Unlock()
	if shared {
		return nil
	}

	found, err := x.readFolder(ctx, store, f.path, before)
	if err != nil {
		return fmt.Errorf("list the index: %w", err)
	}
	f.mu.Lock()
	for _, e := range f.entries {
		if _, wasKnown := slices.BinarySearchFunc(before, e, byRank); !wasKnown {
			found[e.text] = e // written while the listing ran
		}
	}
	f.entries = slices.SortedFunc(maps.Values(found), byRank)
	f.listedAt, f.finished, f.added = x.options.Now(), f.listings, 0
	f.mu.Unlock()

	for _, e := range before {
		if found[e.text] != e {
			x.shards.Remove(e)
		}
	}
	x.copiesOf(f).keepOnly(found)
	return nil
}

// readFolder returns the shards in a folder by name, reusing the entries that were known before.
func (x *Indexer) readFolder(
	ctx context.Context, store storage.Store, path string, before []*entry,
) (map[string]*entry, error) {
	known := make(map[string]*entry, len(before))
	for _, e := range before {
		known[e.text] = e
	}
	found := make(map[string]*entry, len(before))
	var markers []string
	for object, err := range store.List(ctx, path, false) {
		if errors.Is(err, errors.ErrUnsupported) {
			return known, nil
		}
		if err != nil {
			return nil, err
		}
		e := known[object.Name()]
		if e == nil || e.size != object.Size {
			name, ok := parseShardName(object.Name())
			if !ok {
				markers = append(markers, object.Name())
				continue
			}
			e = &entry{shardName: name, size: object.Size}
		}
		if missed := e.missed.Load(); missed != nil && x.since(*missed) > listingLife {
			e.missed.Store(nil)
		}
		e.listed.Store(true)
		found[e.text] = e
	}
	for _, marker := range markers {
		if e := found[mainObject(marker)]; e != nil && strings.HasSuffix(marker, damagedSuffix) {
			e.marked.Store(true)
		}
	}
	// A listing may lag behind this process's own writes.
	for _, e := range before {
		if found[e.text] != nil || e.listed.Load() || x.since(e.created) > listingLife {
			continue
		}
		if _, err := store.Stat(ctx, storage.Join(path, e.text)); err == nil {
			found[e.text] = e
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}
