package upkeep

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"frazil/internal/lake"
	"frazil/internal/parallel"
	"frazil/internal/storage"
)

// parallelRequests bounds the reads or deletions under way.
const parallelRequests = 16

// fileSet holds files that may be deleted, by the last element of their paths. Engines spell folders
// in many ways, and two files of one name only spare each other.
type fileSet[T any] map[string]T

func nameOf(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

func pathSet(paths ...string) fileSet[string] {
	set := fileSet[string]{}
	for _, path := range paths {
		set[nameOf(path)] = path
	}
	return set
}

func (s fileSet[T]) values() []T { return slices.Collect(maps.Values(s)) }

func (s fileSet[T]) has(path string) bool {
	_, ok := s[nameOf(path)]
	return ok
}

func (s fileSet[T]) spare(paths ...string) {
	for _, path := range paths {
		delete(s, nameOf(path))
	}
}

// spareReferenced spares what the table's metadata or any retained snapshot refers to.
func (s fileSet[T]) spareReferenced(ctx context.Context, head *lake.Head) error {
	return WhileExpiring(ctx, head, func(head *lake.Head) error {
		s.spare(metadataInUse(head, nil, nil)...)
		if len(s) == 0 {
			return nil
		}
		var snapshots []*table.Snapshot
		for _, snapshot := range head.Metadata().Snapshots() {
			snapshots = append(snapshots, &snapshot)
		}
		manifests, err := manifestsOf(ctx, head, snapshots, nil)
		if err != nil {
			return err
		}
		s.spare(pathsOf(snapshots, manifests)...)
		return s.spareListed(ctx, head, manifests)
	})
}

// spareListed spares the live files of some manifests. It stops reading when nothing is left.
func (s fileSet[T]) spareListed(ctx context.Context, head *lake.Head, manifests []iceberg.ManifestFile) error {
	if len(s) == 0 {
		return nil
	}
	for listing, err := range head.ReadManifests(ctx, manifests) {
		for _, file := range listing.Files {
			s.spare(file.FilePath())
		}
		if err != nil || len(s) == 0 {
			return err
		}
	}
	return nil
}

// manifestsOf returns each manifest of some snapshots once, those of later snapshots first.
func manifestsOf(
	ctx context.Context, head *lake.Head, snapshots []*table.Snapshot, tolerated error,
) ([]iceberg.ManifestFile, error) {
	seen := map[string]bool{}
	var manifests []iceberg.ManifestFile
	latestFirst := slices.SortedFunc(slices.Values(snapshots), func(a, b *table.Snapshot) int {
		return cmp.Compare(b.SequenceNumber, a.SequenceNumber)
	})
	err := readEach(ctx, latestFirst, tolerated, head.ManifestsOf, func(
		_ *table.Snapshot, list []iceberg.ManifestFile,
	) {
		for _, manifest := range list {
			if !seen[manifest.FilePath()] {
				seen[manifest.FilePath()] = true
				manifests = append(manifests, manifest)
			}
		}
	})
	return manifests, err
}

// pathsOf returns the paths of the snapshots' manifest lists, and of the manifests.
func pathsOf(snapshots []*table.Snapshot, manifests []iceberg.ManifestFile) (paths []string) {
	for _, snapshot := range snapshots {
		paths = append(paths, snapshot.ManifestList)
	}
	for _, manifest := range manifests {
		paths = append(paths, manifest.FilePath())
	}
	return paths
}

// metadataInUse adds to pathsOf the files that the table's metadata names.
func metadataInUse(head *lake.Head, snapshots []*table.Snapshot, manifests []iceberg.ManifestFile) []string {
	paths := append(pathsOf(snapshots, manifests), head.MetadataLocation())
	for previous := range head.Metadata().PreviousFiles() {
		paths = append(paths, previous.MetadataFile)
	}
	for _, snapshot := range head.Outline().Snapshots() {
		paths = append(paths, statisticsOf(head.Metadata(), snapshot.SnapshotID)...)
	}
	return paths
}

// statisticsOf returns the paths of a snapshot's statistics files.
func statisticsOf(metadata table.Metadata, snapshotID int64) (paths []string) {
	for file := range metadata.Statistics() {
		if file.SnapshotID == snapshotID {
			paths = append(paths, file.StatisticsPath)
		}
	}
	for file := range metadata.PartitionStatistics() {
		if file.SnapshotID == snapshotID {
			paths = append(paths, file.StatisticsPath)
		}
	}
	return paths
}

// WhileExpiring runs read on head, and again on a newer one if files were
// missing because another process expired snapshots meanwhile.
func WhileExpiring(ctx context.Context, head *lake.Head, read func(*lake.Head) error) error {
	for tries := 1; ; tries++ {
		err := read(head)
		if !errors.Is(err, fs.ErrNotExist) || tries == 10 {
			return err
		}
		newer, loadErr := head.Table().Head(ctx)
		if loadErr != nil || newer.UUID() != head.UUID() || newer.MetadataLocation() == head.MetadataLocation() {
			return err
		}
		head = newer
	}
}

// readEach reads a few items at a time, and uses the results one by one. It passes over the
// items that fail with the tolerated error, which may be nil.
func readEach[I, R any](
	ctx context.Context, items []I, tolerated error, read func(context.Context, I) (R, error), use func(I, R),
) error {
	for chunk := range slices.Chunk(items, parallelRequests) {
		results, skipped := make([]R, len(chunk)), make([]bool, len(chunk))
		err := parallel.ForEach(ctx, len(chunk), chunk, func(ctx context.Context, i int, item I) (err error) {
			results[i], err = read(ctx, item)
			if err != nil && errors.Is(err, tolerated) {
				skipped[i] = true
				return nil
			}
			return err
		})
		if err != nil {
			return err
		}
		for i, item := range chunk {
			if !skipped[i] {
				use(item, results[i])
			}
		}
	}
	return nil
}

// DeleteAll deletes files, several at a time, and returns how many went before any error.
func DeleteAll(ctx context.Context, store storage.Store, paths []string) (int, error) {
	var deleted atomic.Int64
	err := parallel.ForEach(ctx, parallelRequests, paths, func(ctx context.Context, _ int, path string) error {
		err := store.Delete(ctx, path)
		if err == nil {
			deleted.Add(1)
		}
		return err
	})
	return int(deleted.Load()), err
}
