package lake

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"frazil/internal/lake/internal/manifest"
	"frazil/internal/parallel"
	"frazil/internal/storage"
)

// Manifests merge by size tier, so that a snapshot has few and an entry is rewritten few times.
// One that is full is left alone unless a file leaves it: shards remember that they cover it.
const (
	manifestsPerTier = 10
	fullManifest     = 1000 // files
	largestManifest  = 2000
	// smallRewrite is the number of surviving entries up to which they share the new files'
	// manifest. Beyond it they go apart, as new entries are the likeliest to be replaced next.
	smallRewrite = 100
)

// manifestKind is what all the files of one manifest have in common.
type manifestKind struct {
	content iceberg.ManifestContent
	specID  int32
}

func kindOfFile(file *File) manifestKind {
	if file.isData() {
		return manifestKind{iceberg.ManifestContentData, file.SpecID()}
	}
	return manifestKind{iceberg.ManifestContentDeletes, file.SpecID()}
}

func kindOfManifest(manifest iceberg.ManifestFile) manifestKind {
	return manifestKind{manifest.ManifestContent(), manifest.PartitionSpecID()}
}

func liveFiles(manifest iceberg.ManifestFile) int {
	return int(manifest.AddedDataFiles() + manifest.ExistingDataFiles())
}

// hasCounts is false for a manifest of format 1 that lacks the counts which later formats require.
func hasCounts(m iceberg.ManifestFile) bool {
	return min(m.AddedDataFiles(), m.ExistingDataFiles(), m.DeletedDataFiles()) >= 0 &&
		min(m.AddedRows(), m.ExistingRows(), m.DeletedRows()) >= 0
}

// newManifest is a manifest that a snapshot writes.
type newManifest struct {
	kind    manifestKind
	files   []*File // added, surviving and removed
	content []byte
	listing manifest.Listing
}

// stageManifests writes the snapshot's new manifests, and returns the parent's that it keeps.
func (s *stagedSnapshot) stageManifests(ctx context.Context) (kept []iceberg.ManifestFile, err error) {
	h := s.parent
	manifests, err := h.Manifests(ctx)
	if err != nil {
		return nil, err
	}
	rewrite, err := s.manifestsOfRemoved(ctx)
	if err != nil {
		return nil, err
	}
	for _, path := range s.change.RewriteManifests {
		rewrite[path] = true
	}
	chooseMerges(manifests, s.change.MergeManifests, rewrite)

	added, carried := map[manifestKind][]*File{}, map[manifestKind][]*File{}
	for _, file := range s.added {
		added[kindOfFile(file)] = append(added[kindOfFile(file)], file)
	}
	for _, manifest := range manifests {
		if hasLiveFiles(manifest) && hasCounts(manifest) && !rewrite[manifest.FilePath()] {
			kept = append(kept, manifest)
			continue
		}
		s.replaced = append(s.replaced, manifest)
		if hasLiveFiles(manifest) {
			files, err := h.ReadManifest(ctx, manifest)
			if err != nil {
				return nil, err
			}
			carried[kindOfManifest(manifest)] = append(carried[kindOfManifest(manifest)], files...)
		}
	}
	for kind, files := range carried {
		if len(files) <= smallRewrite {
			added[kind] = append(added[kind], files...)
			delete(carried, kind)
		}
	}
	s.fill(added)
	s.fill(carried)

	const encoders = 4 // encoding is the larger part of the work
	return kept, parallel.ForEach(ctx, encoders, s.written, func(
		ctx context.Context, i int, manifest *newManifest,
	) error {
		path := storage.Join(metadataFolder(h.metadata), fmt.Sprintf("%s-m%d.avro", s.commitID, i))
		return s.writeManifest(ctx, manifest, path)
	})
}

// manifestsOfRemoved returns the paths of the manifests that list removed files.
func (s *stagedSnapshot) manifestsOfRemoved(ctx context.Context) (map[string]bool, error) {
	ids := map[iceberg.ManifestContent][]fileID{}
	for id, file := range s.removed {
		content := kindOfFile(file).content
		ids[content] = append(ids[content], id)
	}
	paths := map[string]bool{}
	for content := range ids {
		entries, err := s.parent.locate(ctx, content, ids[content])
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			paths[entry.manifest] = true
		}
	}
	return paths, nil
}

// chooseMerges adds to rewrite the manifests of each tier that has filled up, or of all tiers.
func chooseMerges(manifests []iceberg.ManifestFile, all bool, rewrite map[string]bool) {
	type tier struct {
		manifestKind
		level int
	}
	tiers := map[tier][]string{}
	for _, manifest := range manifests {
		files := liveFiles(manifest)
		if !hasLiveFiles(manifest) || files >= fullManifest || rewrite[manifest.FilePath()] {
			continue
		}
		t := tier{manifestKind: kindOfManifest(manifest)}
		for ; !all && files >= manifestsPerTier; files /= manifestsPerTier {
			t.level++
		}
		tiers[t] = append(tiers[t], manifest.FilePath())
	}
	for _, paths := range tiers {
		if len(paths) >= manifestsPerTier || all && len(paths) > 1 {
			for _, path := range paths {
				rewrite[path] = true
			}
		}
	}
}

// fill deals files out to new manifests of even size. Where it takes several, each gets a stretch
// of time partitions, so that a date selects few of them.
func (s *stagedSnapshot) fill(byKind map[manifestKind][]*File) {
	first := len(s.written)
	for kind, files := range byKind {
		if len(files) == 0 {
			continue
		}
		count := (len(files) + largestManifest - 1) / largestManifest
		if count > 1 {
			starts := make(map[*File]int64, len(files))
			for _, file := range files {
				times, _ := PartitioningOf(s.parent).TimeRangeOf(file)
				starts[file] = times.From.Unix()
			}
			slices.SortStableFunc(files, func(a, b *File) int { return cmp.Compare(starts[b], starts[a]) })
		}
		for part := range slices.Chunk(files, (len(files)+count-1)/count) {
			s.written = append(s.written, &newManifest{kind: kind, files: part})
		}
	}
	slices.SortStableFunc(s.written[first:], func(a, b *newManifest) int {
		return cmp.Or(cmp.Compare(a.kind.content, b.kind.content), cmp.Compare(a.kind.specID, b.kind.specID))
	})
}

func (s *stagedSnapshot) writeManifest(ctx context.Context, m *newManifest, path string) error {
	h := s.parent
	spec := h.specs[int(m.kind.specID)]
	schema, err := schemaForSpec(ctx, h, spec)
	if err != nil {
		return err
	}
	whole := manifest.Manifest{
		Version: h.metadata.Version(), Schema: schema, Spec: withAvroNames(spec), Content: m.kind.content,
		SnapshotID: s.snapshotID, Entries: make([]manifest.Entry, len(m.files)),
	}
	stored := make([]*storedEntry, len(m.files))
	for i, file := range m.files {
		whole.Entries[i], stored[i] = s.entryOf(file), file.stored
	}
	content, err := whole.Encode()
	if err != nil {
		return err
	}
	m.content, err = restoreUnknownFields(content, stored)
	if err != nil {
		return err
	}
	m.listing, err = whole.Listing(path, int64(len(m.content)), s.sequence)
	if err != nil {
		return err
	}
	return storage.Put(ctx, h.store, path, m.content)
}

func (s *stagedSnapshot) entryOf(file *File) manifest.Entry {
	entry := manifest.Entry{Status: iceberg.EntryStatusADDED, SnapshotID: s.snapshotID, File: file.DataFile}
	if file.entry == nil {
		if file.isData() && s.change.DataSequence != 0 {
			entry.Sequence = &s.change.DataSequence
		}
		return entry
	}
	entry.Sequence, entry.FileSequence = &file.Sequence, file.entry.FileSequenceNum()
	if s.removes(file) {
		entry.Status = iceberg.EntryStatusDELETED
	} else {
		entry.Status, entry.SnapshotID = iceberg.EntryStatusEXISTING, file.entry.SnapshotID()
	}
	return entry
}
