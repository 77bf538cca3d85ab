package indexer

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"frazil/indexer/internal/shard"
	"frazil/internal/column"
	"frazil/internal/lake"
)

// KeyCoverage is the state of the index of one key.
type KeyCoverage struct {
	Columns []string `json:"columns"`
	Primary bool     `json:"primary"`
	Files   int      `json:"files"`   // live data files
	Covered int      `json:"covered"` // those that a readable shard covers
	Shards  int      `json:"shards"`  // in use
	Damaged int      `json:"damaged"` // shards that are known to be, and wait to be rebuilt
	Entries int64    `json:"entries"` // in the shards in use
	Bytes   int64    `json:"bytes"`   // of the shards in use
}

// Coverage says how much of the table each of its keys covers, the primary key first. It reads no
// data file, and of the shards only footers and file lists.
func (x *Indexer) Coverage(ctx context.Context, head *lake.Head) ([]KeyCoverage, error) {
	indexes, err := x.strictIndexes(ctx, head, 0)
	if err != nil {
		return nil, err
	}
	v, err := newView(ctx, head)
	if err != nil {
		return nil, err
	}
	keys := make([]KeyCoverage, len(indexes))
	return keys, inParallel(ctx, indexes, func(ctx context.Context, i int, ix *index) error {
		c := KeyCoverage{
			Columns: ix.key.columns(head.Schema()),
			Primary: ix.key.kind == shard.Exact && ix.key.edition == 0,
			Files:   countFiles(v.manifests),
		}
		err := ix.eachOwnership(ctx, v, func(s *coverage) error {
			for _, m := range s.owners() {
				c.Covered, c.Shards = c.Covered+m.owned, c.Shards+1
				c.Entries, c.Bytes = c.Entries+m.reader.Entries, c.Bytes+m.reader.StoredBytes()
			}
			return nil
		})
		c.Damaged = ix.damaged()
		keys[i] = c
		return err
	})
}

func (ix *index) eachOwnership(ctx context.Context, v *view, visit func(*coverage) error) error {
	disjoint, err := ix.disjointSpans(ctx, v)
	for i := 0; err == nil && i < len(disjoint); i++ {
		var s *coverage
		s, err = ix.findOwnership(ctx, v, disjoint[i])
		if err == nil {
			err = visit(s)
		}
	}
	return err
}

// Verify reads every shard in full, and compares those in use with the key columns of the live
// files. It returns a sentence for each fault, and marks faulty shards to be rebuilt. Files that
// no shard covers are no fault (rule 12).
func (x *Indexer) Verify(ctx context.Context, head *lake.Head) (problems []string, err error) {
	indexes, err := x.strictIndexes(ctx, head, 0)
	if err != nil {
		return nil, err
	}
	v, err := newView(ctx, head)
	if err != nil {
		return nil, err
	}
	for _, ix := range indexes {
		err := ix.eachOwnership(ctx, v, func(s *coverage) error {
			for _, m := range s.shards {
				unread, err := s.verify(ctx, m)
				problems = append(problems, unread...)
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return problems, err
		}
		entries := ix.known()
		for _, e := range entries {
			if refusal := e.refusal.Load(); refusal != nil {
				problems = append(problems, fmt.Sprintf("%s: %v", ix.pathOf(e.shardName, 0), *refusal))
			} else if e.marked.Load() {
				problems = append(problems, ix.pathOf(e.shardName, 0)+": a reader has found it damaged")
			}
		}
	}
	return problems, nil
}

// check reads a shard in full from its store, unless it is known to be unusable, and takes note
// of any damage. A visitor that begin returns is given the entries.
func (ix *index) check(ctx context.Context, e *entry, begin func(*shard.FileList) func([]shard.Entry)) error {
	return retryOnShardFailure(func() error {
		if !ix.usable(e) {
			return nil
		}
		reader, err := ix.openStored(ctx, e)
		var visit func([]shard.Entry)
		if err == nil && begin != nil {
			var list *shard.FileList
			list, err = reader.AllFiles(ctx)
			if err == nil {
				visit = begin(list)
			}
		}
		if err == nil {
			err = reader.Check(ctx, visit)
		}
		return ix.noteReadError(ctx, e, err)
	})
}

// fingerprint mixes an entry with its row's position. The sum of these over a file is the same in
// the order of the shard and in the order of the data.
func fingerprint(word, position uint64) uint64 {
	high, low := bits.Mul64(word^0x9e3779b97f4a7c15, position^0xd1b54a32d192ed03)
	return high ^ low
}

// verify marks a shard that differs from its files as damaged, and returns why some could not be read.
func (s *coverage) verify(ctx context.Context, m *openShard) (unread []string, err error) {
	var files []shard.File
	var sums []uint64
	err = s.ix.check(ctx, m.entry, func(list *shard.FileList) func([]shard.Entry) {
		files = list.Files
		sums = make([]uint64, len(list.Files))
		return func(entries []shard.Entry) {
			for _, e := range entries {
				i := list.Find(e.Row)
				if e.Key != nil {
					e.Word = xxh3.Hash(e.Key)
				}
				sums[i] += fingerprint(e.Word, e.Row-files[i].FirstRow)
			}
		}
	})
	if err != nil || !s.ix.usable(m.entry) {
		return nil, err
	}
	schema, err := column.Project(s.head.Schema(), s.ix.key.fields...)
	if err != nil {
		return nil, err
	}
	unread = make([]string, len(files))
	var scans errgroup.Group
	scans.SetLimit(8)
	for i := range files {
		if owner, at := s.ownerOf(&files[i]); owner == m && ctx.Err() == nil {
			scans.Go(func() error {
				err := s.compare(ctx, schema, at, files[i].Path, sums[i])
				if errors.Is(err, shard.ErrDamaged) {
					s.ix.markDamaged(ctx, m.entry, err)
				} else if err != nil {
					unread[i] = fmt.Sprintf("%s cannot be compared with the index of %s: %v",
						files[i].Path, s.ix.key.describe(schema), err)
				}
				return context.Cause(ctx)
			})
		}
	}
	if scans.Wait() != nil || ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return slices.DeleteFunc(unread, func(problem string) bool { return problem == "" }), nil
}

func (s *coverage) compare(
	ctx context.Context, schema *iceberg.Schema, at manifestEntry, path string, want uint64,
) error {
	file, err := s.file(ctx, at, path)
	if err != nil {
		return err
	}
	var sum, position uint64
	for rows, err := range s.head.Scan(ctx, file, schema) {
		if err != nil {
			return err
		}
		keys, err := newRowKeys(rows, schema, s.ix.key)
		if err != nil {
			return err
		}
		for row := range int(rows.NumRows()) {
			if s.ix.key.kind == shard.Hashed {
				for _, hash := range keys.hashes(row) {
					sum += fingerprint(hash, position)
				}
			} else {
				for _, key := range keys.of(row) {
					sum += fingerprint(xxh3.Hash(key), position)
				}
			}
			position++
		}
	}
	if sum != want {
		return fmt.Errorf("%w: its entries differ from the rows of %s", shard.ErrDamaged, path)
	}
	return nil
}
