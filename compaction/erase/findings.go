package erase

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"frazil/compaction/internal/upkeep"
	"frazil/internal/lake"
)

// manifestFindings is what one manifest has of the subject.
type manifestFindings struct {
	// holders are its live files that hold the subject, and their position deletes.
	holders []*lake.File
	// remembers is set if its entries for removed files may have the subject's values as bounds.
	remembers bool
}

func (s *search) concerns(file *lake.File) bool {
	return s.holders[file.FilePath()] != nil || s.holders[file.Target()] != nil
}

func (s *search) examineManifests(ctx context.Context, head *lake.Head, manifests []iceberg.ManifestFile) error {
	for listing, err := range head.ReadManifests(ctx, manifests) {
		if err != nil {
			return err
		}
		removed, err := head.RemovedFiles(ctx, listing.Manifest)
		if err != nil {
			return err
		}
		m := &manifestFindings{}
		for _, file := range listing.Files {
			if s.concerns(file) {
				m.holders = append(m.holders, file)
			}
		}
		// A file that was deleted before the erasure began cannot be read, so it is judged by its bounds.
		// Bounds cannot rule out that it held other versions of a row.
		hasVersions := s.purges || s.keys.schema != nil && len(s.holders) > 0
		isOld := listing.Manifest.SequenceNum() <= s.firstSequence
		m.remembers = slices.ContainsFunc(removed, func(file *lake.File) bool {
			unknown := isOld && !s.hasExamined(file.FilePath()) && (hasVersions || s.subject.mayBeIn(file))
			return (unknown || s.concerns(file)) && mayHoldValues(head, file)
		})
		s.manifests[listing.Manifest.FilePath()] = m
	}
	return nil
}

// findings is what one head has of the subject, by the step that removes it.
type findings struct {
	head *lake.Head

	rows      map[string]*roaring.Bitmap // live, by data file
	withRows  []*lake.File
	data      []*lake.File // live, and to be rewritten
	deletes   []*lake.File // live, and to be converted
	manifests []string     // of the current snapshot, and to be rewritten
	inHead    bool         // the current snapshot will have to be expired too
	snapshots []int64      // others, to be expired
	refs      []string     // to be removed first

	// staying are the live holders that the erasure cannot take out of the table.
	staying   map[string]bool
	unreached []Unreached
}

func (f *findings) liveRows() (n int64) {
	for _, rows := range f.rows {
		n += int64(rows.GetCardinality())
	}
	return n
}

func (s *search) conclude(ctx context.Context, head *lake.Head) (*findings, error) {
	f := &findings{head: head, rows: map[string]*roaring.Bitmap{}, staying: map[string]bool{}, unreached: []Unreached{}}
	var live []*lake.File
	for _, manifest := range s.lists[head.SnapshotID()] {
		m := s.manifests[manifest.FilePath()]
		live = append(live, m.holders...)
		if m.remembers {
			f.manifests = append(f.manifests, manifest.FilePath())
		}
	}
	slices.SortStableFunc(live, func(a, b *lake.File) int {
		return cmp.Or(cmp.Compare(a.ContentType(), b.ContentType()), strings.Compare(a.FilePath(), b.FilePath()))
	})
	entries := map[string]int{}
	for _, file := range live {
		entries[file.FilePath()]++
	}
	for _, file := range live {
		if file.ContentType() != iceberg.EntryContentData {
			s.concludeDeletes(f, file)
		} else if err := s.concludeData(ctx, f, file, entries[file.FilePath()] > 1); err != nil {
			return nil, err
		}
	}
	s.concludeSnapshots(f)
	for _, path := range slices.Sorted(maps.Keys(s.holders)) {
		if !f.staying[path] && !upkeep.Owns(head, path) {
			f.unreached = append(f.unreached, Unreached{"file", path, s.holders[path].doubt() + notOurs})
		}
	}
	return f, nil
}

// doubt begins the reason why a holder is named, if it has no matching row.
func (h *holder) doubt() string {
	if h.suspected {
		return "its deleted rows may be earlier versions; "
	}
	return ""
}

const notOurs = "adopted or imported: its owner must delete it or write it anew"

func (f *findings) leave(file *lake.File, reason string) {
	if !f.staying[file.FilePath()] {
		f.staying[file.FilePath()] = true
		f.unreached = append(f.unreached, Unreached{"file", file.FilePath(), reason})
	}
}

func (s *search) concludeData(ctx context.Context, f *findings, file *lake.File, listedTwice bool) error {
	path := file.FilePath()
	h := s.holders[path]
	if h.rows != nil {
		dead, err := f.head.Deleted(ctx, file)
		if err != nil {
			return err
		}
		if rows := roaring.AndNot(h.rows, dead); !rows.IsEmpty() && f.rows[path] == nil {
			f.rows[path] = rows
			f.withRows = append(f.withRows, file)
		}
	}
	switch unwritable := lake.CheckWritable(f.head); {
	case h.unreadable != nil:
		f.leave(file, fmt.Sprintf("may hold the rows, and cannot be read: %v", h.unreadable))
	case lake.AdoptionOf(f.head).Includes(path) && !s.options.RewriteAdopted:
		f.leave(file, h.doubt()+notOurs+". Its bounds and index entries stay too, unless --rewrite-adopted is given")
	case listedTwice:
		f.leave(file, h.doubt()+"committed twice by its writer; rewrite it with another engine")
	case unwritable != nil:
		f.leave(file, h.doubt()+unwritable.Error()+"; rewrite the file with another engine")
	default:
		f.data = append(f.data, file)
	}
	return nil
}

// concludeDeletes decides whether a delete file is removed. Call it after all data files are decided: a delete
// file stays if the one data file that it applies to stays.
func (s *search) concludeDeletes(f *findings, file *lake.File) {
	switch h := s.holders[file.FilePath()]; {
	case f.staying[file.Target()]:
		f.staying[file.FilePath()] = true
	case h != nil && h.unreadable != nil:
		f.leave(file, fmt.Sprintf("may hold the rows, and cannot be read: %v", h.unreadable))
	default:
		f.deletes = append(f.deletes, file)
	}
}

func (s *search) concludeSnapshots(f *findings) {
	goes := func(file *lake.File) bool { return !f.staying[file.FilePath()] && !f.staying[file.Target()] }
	manifestHolds := func(manifest iceberg.ManifestFile) bool {
		m := s.manifests[manifest.FilePath()]
		return m.remembers || slices.ContainsFunc(m.holders, goes)
	}
	manifestMatches := func(manifest iceberg.ManifestFile) bool {
		holders := s.manifests[manifest.FilePath()].holders
		return s.countSuspected(holders) < len(holders)
	}
	holds := map[int64]bool{}
	for _, snapshot := range f.head.Metadata().Snapshots() {
		holds[snapshot.SnapshotID] = slices.ContainsFunc(s.lists[snapshot.SnapshotID], manifestHolds)
	}
	f.inHead = holds[f.head.SnapshotID()]
	pinned := map[int64]bool{f.head.SnapshotID(): true}
	refs := maps.Collect(f.head.Metadata().Refs())
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		switch ref := refs[name]; {
		case name == table.MainBranch || !holds[ref.SnapshotID]:
		case s.options.RemoveRefs, lake.IsHold(name):
			f.refs = append(f.refs, name)
		default:
			pinned[ref.SnapshotID] = true
			reason := "its snapshot keeps them; --remove-refs removes it"
			if !slices.ContainsFunc(s.lists[ref.SnapshotID], manifestMatches) {
				reason = "its snapshot keeps rows that may be earlier versions; --remove-refs removes it"
			}
			f.unreached = append(f.unreached, Unreached{string(ref.SnapshotRefType), name, reason})
		}
	}
	for id, held := range holds {
		if held && !pinned[id] {
			f.snapshots = append(f.snapshots, id)
		}
	}
}

// topicPattern tells Kafka's topics from the files that were loaded.
var topicPattern = regexp.MustCompile(`^[\w.-]+$`)

func elsewhere(head *lake.Head) []string {
	topics := map[string]bool{}
	sinks, _ := head.Sinks() // the list is a courtesy: without it, Kafka is named in general
	for _, sink := range sinks {
		checkpoint, _ := head.Checkpoint(sink)
		for topic := range checkpoint.Topics {
			if topicPattern.MatchString(topic) {
				topics[topic] = true
			}
		}
	}
	names := cmp.Or(strings.Join(slices.Sorted(maps.Keys(topics)), ", "), "the table's topics")
	places := []string{
		"Kafka: " + names + " and any dead-letter topic, until their retention ends. " +
			"A replay or a new event brings a row back",
		"the state folders of other machines, " +
			"which have copies of the primary keys until a sink there next lists the index",
		"loaded files, other tables, backups, and the earlier versions that a bucket keeps of deleted objects",
	}
	for _, folder := range upkeep.OutsideFolders(head) {
		places = append(places, "what failed writes left in "+folder+", which is outside the table's location")
	}
	return places
}
