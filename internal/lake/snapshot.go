package lake

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"frazil/internal/lake/internal/manifest"
	"frazil/internal/storage"
)

// stagedSnapshot is a snapshot whose files are written and which is ready to be committed.
type stagedSnapshot struct {
	attempt
	parent   *Head
	change   *Change
	commitID uuid.UUID // in the names of its manifests

	added    []*File // data and delete files
	removed  map[fileID]*File
	rewrites []*deleteRewrite

	written  []*newManifest
	replaced []iceberg.ManifestFile // the parent's manifests that the snapshot lacks
	list     manifestList

	offsets  offsets
	snapshot *table.Snapshot
}

// stageSnapshot returns nil if the change needs no snapshot.
func stageSnapshot(ctx context.Context, h *Head, change *Change) (*stagedSnapshot, error) {
	if !change.makesSnapshot() && !change.MergeManifests {
		return nil, nil
	}
	if err := checkFormat(h); err != nil {
		return nil, err
	}
	if err := checkNewFiles(h, change.Add); err != nil {
		return nil, err
	}
	inherited, err := h.offsets()
	if err != nil {
		return nil, err
	}
	s := &stagedSnapshot{
		attempt:  attempt{snapshotID: 1 + rand.Int64N(math.MaxInt64), sequence: h.metadata.LastSequenceNumber() + 1},
		parent:   h,
		change:   change,
		commitID: uuid.New(),
		added:    slices.Clone(change.Add),
		removed:  map[fileID]*File{},
		offsets:  inherited.with(change.Checkpoints),
	}
	if err := s.stageDeletes(ctx); err != nil {
		return nil, err
	}
	kept, err := s.stageManifests(ctx)
	if err != nil || !change.makesSnapshot() && len(s.written) == 0 {
		return nil, err
	}
	if err := s.writeManifestList(ctx, kept); err != nil {
		return nil, err
	}
	return s, nil
}

// writeManifestList writes the snapshot's last file and describes the snapshot.
func (s *stagedSnapshot) writeManifestList(ctx context.Context, kept []iceberg.ManifestFile) (err error) {
	h := s.parent
	s.snapshot = &table.Snapshot{
		SnapshotID:       s.snapshotID,
		ParentSnapshotID: h.parentID(),
		SequenceNumber:   s.sequence,
		// A machine whose clock is behind must not be refused, nor make time travel run backwards.
		TimestampMs: max(h.table.lake.Now().UnixMilli(), h.metadata.LastUpdatedMillis()),
		ManifestList: storage.Join(metadataFolder(h.metadata),
			fmt.Sprintf("snap-%d-0-%s.avro", s.snapshotID, s.commitID)),
		SchemaID: new(h.schema.ID),
	}

	var listings []manifest.Listing
	for _, m := range s.written {
		listings = append(listings, m.listing)
	}
	for _, m := range kept {
		listings = append(listings, manifest.ListingOf(m, h.specs[int(m.PartitionSpecID())]))
	}
	if h.metadata.Version() > 2 {
		first := h.metadata.NextRowID()
		s.snapshot.FirstRowID, s.snapshot.AddedRows = &first, new(manifest.AssignRowIDs(listings, first))
	}
	list, err := manifest.EncodeList(h.metadata.Version(), s.snapshot, listings)
	if err != nil {
		return err
	}
	list, err = s.withUnknownFields(ctx, list, kept)
	if err != nil {
		return err
	}
	s.list, err = decodeManifestList(list)
	if err != nil {
		return err
	}

	offsets, err := s.offsets.encode()
	if err != nil {
		return err
	}
	s.snapshot.Summary = s.summary()
	maps.Copy(s.snapshot.Summary.Properties, h.inheritedCompleteThrough())
	maps.Copy(s.snapshot.Summary.Properties, s.change.Summary)
	s.snapshot.Summary.Properties[offsetsKey] = offsets
	return storage.Put(ctx, h.store, s.snapshot.ManifestList, list)
}

// withUnknownFields gives the entries of kept manifests in the new list what the parent's list had.
func (s *stagedSnapshot) withUnknownFields(
	ctx context.Context, list []byte, kept []iceberg.ManifestFile,
) ([]byte, error) {
	parent, err := s.parent.manifestList(ctx)
	if err != nil {
		return nil, err
	}
	stored := make([]*storedEntry, len(s.written), len(s.written)+len(kept))
	for _, manifest := range kept {
		stored = append(stored, parent.stored[manifest.FilePath()])
	}
	return restoreUnknownFields(list, stored)
}

// warmCaches spares the next commit from reading what this one wrote, and frees what it replaced.
func (s *stagedSnapshot) warmCaches(committed *Head) {
	lake := committed.table.lake
	committed.contents.manifests.value.Store(new(s.list)) // &s.list would keep s, and so every earlier head
	for _, manifest := range s.replaced {
		lake.manifests.Remove(idOfManifest(manifest))
	}
	for i, manifest := range s.written {
		listed := s.list.manifests[i]
		if files, ok := s.survivors(manifest); ok {
			lake.manifests.Put(idOfManifest(listed), files, sizeOfFiles(committed, files))
		} else if files, err := decodeManifest(listed, manifest.content); err == nil {
			lake.manifests.Put(idOfManifest(listed), files, sizeOfFiles(committed, files))
		}
	}
	for id := range s.removed {
		lake.positions.Remove(id)
	}
	for _, rewrite := range s.rewrites {
		positions := positionsByFile{rewrite.file.target: rewrite.rows}
		lake.positions.Put(rewrite.file.id(), positions, sizeOfPositions(positions))
	}
}

// survivors returns the live files of a new manifest without decoding it, if they are all as the
// parent had them. Files that are new, or that get their row ids now, are not.
func (s *stagedSnapshot) survivors(manifest *newManifest) ([]*File, bool) {
	changes := func(f *File) bool {
		return f.entry == nil || s.parent.metadata.Version() > 2 && f.isData() && f.FirstRowID() == nil
	}
	if slices.ContainsFunc(manifest.files, changes) {
		return nil, false
	}
	return slices.DeleteFunc(slices.Clone(manifest.files), s.removes), true
}
