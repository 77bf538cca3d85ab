package lake

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/iceberg-go/table"
	"github.com/klauspost/compress/zstd"

	"frazil/internal/lake/internal/deflate"
	"frazil/internal/storage"
)

// document is a table's metadata as iceberg-go parses it, which marshals to all that its file held.
type document struct {
	// Metadata has only the outlines of the snapshots, and texts has them whole.
	table.Metadata
	texts snapshotTexts
	// residue is computed on first use, as only writers need it.
	residue func() (*residue, error)
	current atomic.Pointer[table.Snapshot] // once it has been parsed
}

// newDocument takes over metadata, whose snapshots are those of an earlier document's texts and new ones.
func newDocument(metadata table.Metadata, earlier snapshotTexts, lost *residue) (*document, error) {
	texts, err := earlier.follow(*snapshotList(metadata))
	if err != nil {
		return nil, err
	}
	reduceToOutlines(metadata)
	return &document{Metadata: metadata, texts: texts, residue: func() (*residue, error) { return lost, nil }}, nil
}

// asDocument returns any metadata as a document.
func asDocument(metadata table.Metadata) (*document, error) {
	if parsed, ok := metadata.(*document); ok {
		return parsed, nil
	}
	text, err := json.Marshal(metadata)
	if err != nil {
		return nil, err
	}
	return parseDocument(text)
}

// splitSnapshots returns the texts of a metadata file's snapshots, and the JSON of its other members.
func splitSnapshots(stored []byte, snapshots []table.Snapshot) (snapshotTexts, []byte, error) {
	members := membersOf(bytes.TrimSpace(stored))
	var elements []json.RawMessage
	if len(snapshots) > 0 {
		elements = elementsOf(members[snapshotsMember])
	}
	if len(elements) != len(snapshots) {
		return nil, nil, fmt.Errorf("%w: its snapshots are not in a member named %q",
			table.ErrInvalidMetadata, snapshotsMember)
	}
	texts := make([]snapshotText, len(elements))
	for i, element := range elements {
		texts[i] = snapshotText{snapshots[i].SnapshotID, element}
	}
	delete(members, snapshotsMember)
	others, err := json.Marshal(members)
	return snapshotTexts{}.add(texts), others, err
}

const snapshotsMember = "snapshots"

func parseDocument(stored []byte) (*document, error) {
	metadata, err := table.ParseMetadataBytes(stored)
	if err != nil {
		return nil, err
	}
	texts, others, err := splitSnapshots(stored, *snapshotList(metadata))
	if err != nil {
		return nil, err
	}
	reduceToOutlines(metadata)
	return &document{Metadata: metadata, texts: texts, residue: sync.OnceValues(func() (*residue, error) {
		written, err := marshalWithoutSnapshots(metadata)
		if err != nil {
			return nil, err
		}
		lost := residueOf(others, written)
		if lost == nil {
			return nil, nil
		}
		// What the library adds at the top is optional in format 1 and required after an upgrade.
		maps.DeleteFunc(lost.parts, func(_ string, part *residue) bool {
			return part.parts == nil && part.stored == nil
		})
		if metadata.Version() > 1 {
			// These repeat the current schema and spec for readers of format 1, and would go stale.
			delete(lost.parts, "schema")
			delete(lost.parts, "partition-spec")
		}
		return lost, nil
	})}, nil
}

// MarshalJSON implements json.Marshaler.
func (d *document) MarshalJSON() ([]byte, error) {
	opening, err := d.opening()
	if err != nil {
		return nil, err
	}
	return d.texts.appendEnding(opening), nil
}

// opening returns the document's JSON up to its first snapshot. Only the snapshots come after that.
func (d *document) opening() ([]byte, error) {
	lost, err := d.residue()
	if err != nil {
		return nil, err
	}
	written, err := marshalWithoutSnapshots(d.Metadata)
	if err == nil {
		written, err = lost.restore(written)
	}
	return fmt.Appendf(bytes.TrimSuffix(written, []byte("}")), ",%q:[", snapshotsMember), err
}

// Snapshots implements table.Metadata. It parses them all: see Head.Outline.
func (d *document) Snapshots() []table.Snapshot { return d.texts.parse() }

// SnapshotByID implements table.Metadata.
func (d *document) SnapshotByID(id int64) *table.Snapshot {
	if current := d.CurrentSnapshot(); current != nil && current.SnapshotID == id {
		return current
	}
	return d.texts.find(id)
}

// SnapshotByName implements table.Metadata.
func (d *document) SnapshotByName(name string) *table.Snapshot {
	return d.whole(d.Metadata.SnapshotByName(name))
}

// CurrentSnapshot implements table.Metadata.
func (d *document) CurrentSnapshot() *table.Snapshot {
	if d.current.Load() == nil {
		d.current.Store(d.whole(d.Metadata.CurrentSnapshot()))
	}
	return d.current.Load()
}

func (d *document) whole(outline *table.Snapshot) *table.Snapshot {
	if outline == nil {
		return nil
	}
	return d.texts.find(outline.SnapshotID)
}

// update returns the document that follows the one at location.
func (d *document) update(updates []table.Update, location string) (*document, error) {
	lost, err := d.residue()
	if err != nil {
		return nil, err
	}
	next, err := table.UpdateTableMetadata(d.Metadata, updates, location)
	if err != nil {
		return nil, err
	}
	if schemas := lost.part("schemas"); schemas != nil && schemas.parts != nil {
		lost = lost.withParts(func(parts map[string]*residue) { parts["schemas"] = inheritSchemas(schemas, d, next) })
	}
	return newDocument(next, d.texts, lost)
}

// inheritSchemas returns the residue of the schemas after a commit. A new schema is the one before it
// with some changes, so its fields keep what the library does not know of them.
func inheritSchemas(lost *residue, before, after table.Metadata) *residue {
	key := func(id int) string { return identity(strconv.Itoa(id), 0) }
	existed := map[int]bool{}
	for _, schema := range before.Schemas() {
		existed[schema.ID] = true
	}
	parts := map[string]*residue{}
	for _, schema := range after.Schemas() {
		source := schema.ID
		if !existed[source] {
			source = before.CurrentSchema().ID
		}
		parts[key(schema.ID)] = lost.part(key(source))
	}
	return &residue{parts: parts}
}

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

// readMetadataFile returns the JSON in a metadata file, which may be compressed.
func readMetadataFile(ctx context.Context, store storage.Store, location string) ([]byte, error) {
	data, err := store.Read(ctx, location)
	if err == nil {
		data, err = decompress(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", location, err)
	}
	return data, nil
}

func decompress(data []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(data, []byte(gzipMagic)):
		reader, err := gzip.NewReader(bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(reader)
	case bytes.HasPrefix(data, []byte(zstdMagic)):
		return zstd.DecodeTo(nil, data)
	}
	return data, nil
}

// encode returns the content of the document's file and the end of its name, compressed if the
// table asks for that.
func (d *document) encode() (content []byte, suffix string, err error) {
	if !strings.EqualFold(d.Properties()[table.MetadataCompressionKey], table.MetadataCompressionCodecGzip) {
		content, err = d.MarshalJSON()
		return content, metadataSuffix, err
	}
	opening, err := d.opening()
	pieces := append([]deflate.Piece{deflate.NewPiece(opening)}, d.texts.deflatedEnding()...)
	return deflate.Gzip(pieces...), ".gz" + metadataSuffix, err
}
