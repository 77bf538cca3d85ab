package lake

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go"

	"frazil/internal/parallel"
	"frazil/internal/parquet"
	"frazil/internal/storage"
)

// On format 2 a new delete file absorbs its data file's earlier ones, smallest first, while they
// are small or not much larger than itself. A position is thus rewritten a few times rather than
// by every commit, and a data file never has more than maxDeleteFiles of its own (rule 20).
const (
	maxDeleteFiles  = 3
	smallDeleteFile = 2048 // positions
)

// deleteRewrite is the one new delete file of a data file.
type deleteRewrite struct {
	data     *File
	rows     *bitmap
	absorbed []*File
	file     *File // once it is written
}

// stageDeletes writes the snapshot's delete files and settles which files it removes.
func (s *stagedSnapshot) stageDeletes(ctx context.Context) error {
	h, change := s.parent, s.change
	if len(change.Remove)+len(change.DeleteRows)+len(change.FoldDeletes) == 0 {
		return nil
	}
	index, err := h.deleteIndex(ctx)
	if err != nil {
		return err
	}
	for _, file := range change.Remove {
		s.remove(file)
		if file.isData() {
			s.remove(index.byTarget[file.FilePath()]...)
		}
	}
	targets, err := s.deleteTargets(ctx)
	if err != nil {
		return err
	}
	folded := map[string]bool{}
	for _, file := range change.FoldDeletes {
		folded[file.FilePath()] = true
	}

	rewrites, err := parallel.Map(ctx, parallelRequests, targets, func(
		ctx context.Context, data *File,
	) (*deleteRewrite, error) {
		rewrite, err := s.planDeletes(ctx, index, data, folded[data.FilePath()])
		if err != nil || rewrite == nil || h.metadata.Version() > 2 {
			return rewrite, err
		}
		return rewrite, s.writePositions(ctx, rewrite)
	})
	if err != nil {
		return err
	}
	s.rewrites = slices.DeleteFunc(rewrites, func(r *deleteRewrite) bool { return r == nil })
	if h.metadata.Version() > 2 && len(s.rewrites) > 0 {
		if err := s.writeVectors(ctx); err != nil {
			return err
		}
	}
	for _, rewrite := range s.rewrites {
		s.added = append(s.added, rewrite.file)
		s.remove(rewrite.absorbed...)
	}
	return nil
}

func (s *stagedSnapshot) remove(files ...*File) {
	for _, file := range files {
		s.removed[file.id()] = file
	}
}

func (s *stagedSnapshot) removes(file *File) bool {
	return s.removed[file.id()] != nil
}

// deleteTargets returns the data files that may get a new delete file, in order of path.
func (s *stagedSnapshot) deleteTargets(ctx context.Context) ([]*File, error) {
	wanted := map[fileID]bool{}
	for path := range s.change.DeleteRows {
		wanted[fileID{path: path}] = true
	}
	for _, file := range s.change.FoldDeletes {
		wanted[file.id()] = true
	}
	var targets []*File
	for _, file := range s.change.Add {
		if wanted[file.id()] {
			targets = append(targets, file)
			delete(wanted, file.id())
		}
	}
	live, err := s.parent.locate(ctx, iceberg.ManifestContentData, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return nil, err
	}
	for _, entry := range live {
		if !s.removes(entry.file) {
			targets = append(targets, entry.file)
		}
	}
	slices.SortFunc(targets, func(a, b *File) int { return cmp.Compare(a.FilePath(), b.FilePath()) })
	return targets, nil
}

// planDeletes returns the new delete file of a data file, or nil if it needs none.
func (s *stagedSnapshot) planDeletes(
	ctx context.Context, index *deleteIndex, data *File, fold bool,
) (*deleteRewrite, error) {
	h, path := s.parent, data.FilePath()
	rewrite := &deleteRewrite{data: data, rows: roaring.New()}
	if rows := s.change.DeleteRows[path]; rows != nil && !rows.IsEmpty() {
		if int64(rows.Maximum()) >= data.Count() {
			return nil, fmt.Errorf("cannot delete row %d of %s, which has %d", rows.Maximum(), path, data.Count())
		}
		rewrite.rows.Or(rows)
	} else if !fold {
		return nil, nil
	}

	var earlier []*File
	if data.entry != nil {
		earlier = slices.DeleteFunc(index.applyingTo(data), (*File).IsEqualityDelete)
	}
	// A vector hides all position delete files, so it must hold what they do. A fold keeps the rows
	// of files that the change removes, which is how deletes that span a partition are split up.
	absorbAll := fold || h.metadata.Version() > 2
	if !fold {
		earlier = slices.DeleteFunc(earlier, s.removes)
	}
	if !absorbAll {
		earlier = slices.DeleteFunc(earlier, func(f *File) bool { return f.target == "" })
	}
	slices.SortFunc(earlier, func(a, b *File) int { return cmp.Compare(a.Count(), b.Count()) })
	for i, file := range earlier {
		cheap := file.Count() <= max(smallDeleteFile, 2*int64(rewrite.rows.GetCardinality()))
		if !absorbAll && !cheap && len(earlier)-i < maxDeleteFiles {
			break
		}
		parts, err := h.positionsIn(ctx, earlier[i:i+1], path)
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			rewrite.rows.Or(part)
		}
		if file.target != "" {
			rewrite.absorbed = append(rewrite.absorbed, file)
		}
	}
	if rewrite.rows.IsEmpty() {
		return nil, nil
	}
	rewrite.rows.RunOptimize()
	return rewrite, nil
}

// writePositions writes a rewrite as a position delete file, and sets its file.
func (s *stagedSnapshot) writePositions(ctx context.Context, rewrite *deleteRewrite) error {
	h := s.parent
	var content bytes.Buffer
	if err := parquet.WritePositionDeletes(&content, rewrite.data.FilePath(), rewrite.rows); err != nil {
		return err
	}
	path := h.newPath("-deletes.parquet")
	if err := storage.Put(ctx, h.store, path, content.Bytes()); err != nil {
		return fmt.Errorf("write position deletes: %w", err)
	}
	builder, err := describeDeletes(h, rewrite, path, iceberg.ParquetFile, content.Len())
	if err != nil {
		return err
	}
	rewrite.file = NewFile(builder.Build())
	return nil
}

// describeDeletes begins a manifest entry in the spec and partition of the data file (rule 20).
func describeDeletes(
	h *Head, rewrite *deleteRewrite, path string, format iceberg.FileFormat, size int,
) (*iceberg.DataFileBuilder, error) {
	builder, err := iceberg.NewDataFileBuilder(h.specOf(rewrite.data), iceberg.EntryContentPosDeletes, path, format,
		rewrite.data.Partition(), nil, nil, int64(rewrite.rows.GetCardinality()), int64(size))
	if err != nil {
		return nil, err
	}
	// Some readers match deletes by equal bounds. Without those they go by the partition, and no NaN equals another.
	bounds := map[int][]byte{deletePathField: []byte(rewrite.data.FilePath())}
	return builder.ReferencedDataFile(rewrite.data.FilePath()).LowerBoundValues(bounds).UpperBoundValues(bounds), nil
}
