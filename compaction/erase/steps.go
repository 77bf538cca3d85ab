package erase

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"frazil/compaction/internal/rewrite"
	"frazil/compaction/internal/upkeep"
	"frazil/internal/lake"
	"frazil/internal/memory"
)

// maxJobFiles bounds the manifest entries that one commit changes.
const maxJobFiles = 2000

// purpose marks the erasure's snapshots. It does not say whose rows went.
var purpose = map[string]string{"frazil.purpose": "erase"}

// deleteRows is a commit of its own, so that readers of changes see a delete: they pass over rewrites.
func (e *Erasure) deleteRows(ctx context.Context, found *findings) error {
	_, err := e.table.Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		return &lake.Change{DeleteRows: found.rows, Summary: purpose}, head.StillHas(ctx, found.withRows)
	})
	if err == nil {
		e.report.LiveRows += found.liveRows()
	}
	return err
}

func (e *Erasure) newJob(head *lake.Head) *rewrite.Job {
	budget := head.Table().Lake().Budget()
	return &rewrite.Job{
		Head: head, Indexer: e.options.Indexer, TargetSize: e.options.TargetFileSize,
		Budget: budget, Memory: budget.Limit(memory.Maintenance), SpillDir: e.options.StateDir,
		Step: func(bytes int64) { e.search.advance(bytes, 0) },
	}
}

// rewriteData copies the other rows of the files, about a file of full size in each commit.
func (e *Erasure) rewriteData(ctx context.Context, found *findings) error {
	files := slices.SortedStableFunc(slices.Values(found.data), func(a, b *lake.File) int {
		return strings.Compare(a.PartitionKey, b.PartitionKey)
	})
	for _, file := range files {
		e.search.advance(0, file.FileSizeBytes())
	}
	for len(files) > 0 {
		job := e.newJob(found.head)
		n, size := 0, int64(0)
		for ; n < min(len(files), maxJobFiles) && size < e.options.TargetFileSize; n++ {
			if n == 0 || files[n].PartitionKey != files[n-1].PartitionKey {
				job.Parts = append(job.Parts, nil)
			}
			part := &job.Parts[len(job.Parts)-1]
			*part = append(*part, files[n].FilePath())
			size = size + files[n].FileSizeBytes()
		}
		// The files of a job that lost them to another writer show in the next search.
		if _, err := job.Rewrite(ctx); err == nil {
			e.report.Files += n
			e.report.PurgedFiles += e.search.countSuspected(files[:n])
		} else if !isLost(ctx, job, err) {
			return err
		}
		files = files[n:]
	}
	return nil
}

func isLost(ctx context.Context, job *rewrite.Job, err error) bool {
	return errors.Is(err, rewrite.ErrLost) || errors.Is(err, fs.ErrNotExist) && job.SnapshotExpired(ctx, err)
}

func (e *Erasure) convertDeletes(ctx context.Context, found *findings) error {
	var retire []rewrite.DeleteFile
	for _, file := range found.deletes {
		retire = append(retire, rewrite.DeleteFile{Path: file.FilePath(), Target: file.Target()})
	}
	job := e.newJob(found.head)
	if _, err := job.Convert(ctx, retire); err != nil && !isLost(ctx, job, err) {
		return err
	}
	return nil
}

func (e *Erasure) rewriteManifests(ctx context.Context, found *findings) error {
	_, err := e.table.Commit(ctx, func(context.Context, *lake.Head) (*lake.Change, error) {
		return &lake.Change{RewriteManifests: found.manifests, Summary: purpose, Rewrite: true}, nil
	})
	return err
}

func (e *Erasure) expire(ctx context.Context, found *findings) error {
	// A sink finds its offsets through the ancestors of the head, as far as the first that frazil wrote.
	_, err := e.table.Commit(ctx, func(_ context.Context, head *lake.Head) (*lake.Change, error) {
		edited, err := lake.EditedProperties(head) // its records still have the rows, even if the source deleted them
		if head.Snapshot() == nil || lake.WroteSnapshot(head.Snapshot()) {
			return &lake.Change{Properties: edited}, err
		}
		return &lake.Change{Properties: edited, Summary: purpose, Rewrite: true}, err
	})
	if err == nil && found.head.Snapshot() != nil {
		err = e.carryPending(ctx, found.head)
	}
	if err != nil {
		return err
	}
	choose := func(head *lake.Head) (expired upkeep.Expired) {
		pinned := map[int64]bool{head.SnapshotID(): true}
		for name, ref := range head.Metadata().Refs() {
			if slices.Contains(found.refs, name) && slices.Contains(found.snapshots, ref.SnapshotID) {
				expired.Refs = append(expired.Refs, name)
			} else {
				pinned[ref.SnapshotID] = true
			}
		}
		expired.Snapshots = slices.DeleteFunc(slices.Clone(found.snapshots), func(id int64) bool {
			return pinned[id] || head.Metadata().SnapshotByID(id) == nil
		})
		return expired
	}
	snapshots, files, err := upkeep.Expire(ctx, e.table, choose, false)
	e.report.Snapshots += snapshots
	e.report.FilesDeleted += files
	if errors.Is(err, errors.ErrUnsupported) {
		return nil // the sweep names what stays
	}
	return err
}
