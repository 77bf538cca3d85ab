package lake

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"frazil/internal/lake/internal/deflate"

	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/s2"
)

// Snapshots are nearly all of a table's metadata, and never change. Parsed, the 500 that a table keeps take
// megabytes, and marshalling them again is most of the work of a commit. So a document keeps their JSON,
// compressed, and leaves iceberg-go only an outline of each.

// snapshotTexts has the JSON of a document's snapshots, in their order. Documents share blocks, which never change.
type snapshotTexts []*textBlock

// textBlock is the JSON of some snapshots, each followed by a comma.
type textBlock struct {
	ids    []int64
	ends   []int
	packed []byte
	// deflated is the block as a compressed metadata file has it.
	deflated func() deflate.Piece
}

const snapshotsPerBlock = 32

type snapshotText struct {
	id   int64
	json []byte
}

// add returns the texts with more at their end.
func (t snapshotTexts) add(texts []snapshotText) snapshotTexts {
	if last := len(t) - 1; last >= 0 && len(texts) > 0 && len(t[last].ids) < snapshotsPerBlock {
		t, texts = t[:last], append(t[last].texts(), texts...)
	}
	for some := range slices.Chunk(texts, snapshotsPerBlock) {
		block := &textBlock{}
		var plain []byte
		for _, text := range some {
			plain = append(append(plain, text.json...), ',')
			block.ids, block.ends = append(block.ids, text.id), append(block.ends, len(plain))
		}
		block.packed = bytes.Clone(s2.EncodeBetter(nil, plain))
		block.deflated = sync.OnceValue(func() deflate.Piece { return deflate.NewPiece(block.appendPlain(nil)) })
		t = append(slices.Clip(t), block)
	}
	return t
}

// follow returns the texts of the snapshots that an update has left or added.
func (t snapshotTexts) follow(snapshots []table.Snapshot) (next snapshotTexts, _ error) {
	sameID := func(s table.Snapshot, id int64) bool { return s.SnapshotID == id }
	for _, block := range t {
		if n := len(block.ids); n <= len(snapshots) && slices.EqualFunc(snapshots[:n], block.ids, sameID) {
			next = append(next, block)
			snapshots = snapshots[n:]
			continue
		}
		var kept []snapshotText
		for _, text := range block.texts() {
			if len(snapshots) > 0 && sameID(snapshots[0], text.id) {
				kept = append(kept, text)
				snapshots = snapshots[1:]
			}
		}
		next = next.add(kept)
	}
	added := make([]snapshotText, len(snapshots))
	for i, s := range snapshots {
		if s.ManifestList == "" && s.ManifestLocations == nil {
			return nil, fmt.Errorf("the new snapshot %d has no manifests", s.SnapshotID)
		}
		text, err := json.Marshal(s)
		if err != nil {
			return nil, err
		}
		added[i] = snapshotText{s.SnapshotID, text}
	}
	return next.add(added), nil
}

// find parses a snapshot, or returns nil.
func (t snapshotTexts) find(id int64) *table.Snapshot {
	for _, block := range slices.Backward(t) {
		if at := slices.Index(block.ids, id); at >= 0 {
			return block.texts()[at].parse()
		}
	}
	return nil
}

func (t snapshotTexts) parse() (snapshots []table.Snapshot) {
	for _, block := range t {
		for _, text := range block.texts() {
			snapshots = append(snapshots, *text.parse())
		}
	}
	return snapshots
}

// appendEnding appends the texts, and closes the array that they are in and the document.
func (t snapshotTexts) appendEnding(dst []byte) []byte {
	size := len("]}")
	for _, block := range t {
		size += block.plainSize()
	}
	dst = slices.Grow(dst, size)
	for _, block := range t {
		dst = block.appendPlain(dst)
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), "]}"...)
}

// deflatedEnding returns what appendEnding appends. It compresses only the last block, and those that are new.
func (t snapshotTexts) deflatedEnding() (pieces []deflate.Piece) {
	last := max(len(t)-1, 0)
	for _, block := range t[:last] {
		pieces = append(pieces, block.deflated())
	}
	return append(pieces, deflate.NewPiece(t[last:].appendEnding(nil)))
}

// footprint estimates the memory of the texts and of their outlines.
func (t snapshotTexts) footprint() (size int64) {
	const perOutline = 250
	for _, block := range t {
		size += int64(2*len(block.packed) + perOutline*len(block.ids))
	}
	return size
}

func (b *textBlock) plainSize() int { return b.ends[len(b.ends)-1] }

func (b *textBlock) appendPlain(dst []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, b.plainSize())[:start+b.plainSize()]
	if _, err := s2.Decode(dst[start:], b.packed); err != nil {
		panic(fmt.Errorf("snapshots in memory are damaged: %w", err))
	}
	return dst
}

func (b *textBlock) texts() []snapshotText {
	plain := b.appendPlain(nil)
	texts := make([]snapshotText, len(b.ids))
	start := 0
	for i, end := range b.ends {
		texts[i] = snapshotText{b.ids[i], plain[start : end-len(",")]}
		start = end
	}
	return texts
}

// parse cannot fail: iceberg-go has read or written every text before.
func (t snapshotText) parse() *table.Snapshot {
	snapshot := new(table.Snapshot)
	if err := snapshot.UnmarshalJSON(t.json); err != nil {
		panic(fmt.Errorf("snapshot %d in memory is damaged: %w", t.id, err))
	}
	return snapshot
}

// snapshotList returns the metadata's own list. iceberg-go exports that field, but not the type that has it.
func snapshotList(metadata table.Metadata) *[]table.Snapshot {
	return reflect.ValueOf(metadata).Elem().FieldByName("SnapshotList").Addr().Interface().(*[]table.Snapshot)
}

// reduceToOutlines takes the summaries and the manifests off the snapshots of metadata that nobody else has yet.
func reduceToOutlines(metadata table.Metadata) {
	snapshots := *snapshotList(metadata)
	for i := range snapshots {
		s := &snapshots[i]
		s.Summary, s.ManifestList, s.ManifestLocations = nil, "", nil
	}
}

// marshalWithoutSnapshots returns the JSON of all other members.
func marshalWithoutSnapshots(metadata table.Metadata) ([]byte, error) {
	copied := reflect.New(reflect.TypeOf(metadata).Elem())
	copied.Elem().Set(reflect.ValueOf(metadata).Elem())
	*snapshotList(copied.Interface().(table.Metadata)) = nil
	return copied.Interface().(json.Marshaler).MarshalJSON()
}
