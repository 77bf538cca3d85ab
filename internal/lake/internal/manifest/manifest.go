package manifest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/codec"
	"github.com/twmb/avro/ocf"
)

// Manifest is a manifest that a snapshot writes.
type Manifest struct {
	Version    int
	Schema     *iceberg.Schema
	Spec       iceberg.PartitionSpec
	Content    iceberg.ManifestContent
	SnapshotID int64
	Entries    []Entry
}

// Entry is a file in a manifest.
type Entry struct {
	Status     iceberg.ManifestEntryStatus
	SnapshotID int64
	// The sequence numbers of an added file may be nil, and are then the snapshot's.
	Sequence, FileSequence *int64
	File                   iceberg.DataFile
}

// Encode returns the content of the manifest's file.
func (m *Manifest) Encode() ([]byte, error) {
	schema, err := schemaOf(fmt.Sprint(m.Version, m.Spec.PartitionType(m.Schema)), func(out io.Writer) error {
		_, err := iceberg.NewManifestWriter(m.Version, out, m.Spec, m.Schema, m.SnapshotID)
		return err
	})
	if err != nil {
		return nil, err
	}
	header, err := m.header()
	if err != nil {
		return nil, err
	}
	return schema.encode(header, func(writer *ocf.Writer) error {
		var record []byte
		for _, entry := range m.Entries {
			record, err = m.appendEntry(record[:0], entry)
			if err == nil {
				_, err = writer.Write(record)
			}
			if err != nil {
				return fmt.Errorf("list %s in a manifest: %w", entry.File.FilePath(), err)
			}
		}
		return nil
	})
}

func (m *Manifest) header() (map[string][]byte, error) {
	schema, err := m.Schema.MarshalJSON()
	if err != nil {
		return nil, err
	}
	fields := []iceberg.PartitionField{}
	for _, field := range m.Spec.Fields() {
		fields = append(fields, field)
	}
	spec, err := json.Marshal(fields)
	return map[string][]byte{
		"format-version": []byte(strconv.Itoa(m.Version)), "content": []byte(m.Content.String()),
		"schema": schema, "schema-id": []byte(strconv.Itoa(m.Schema.ID)),
		"partition-spec": spec, "partition-spec-id": []byte(strconv.Itoa(m.Spec.ID())),
	}, err
}

// blankEntry is how the library's encoding of a file begins: it is added, and has no snapshot or sequence numbers.
var blankEntry = []byte{2, 0, 0, 0}

func (m *Manifest) appendEntry(record []byte, entry Entry) ([]byte, error) {
	if entry.Status != iceberg.EntryStatusADDED && (entry.Sequence == nil || *entry.Sequence < 0) {
		return nil, errors.New("it has no sequence number, and is not new")
	}
	encoded, err := codec.EncodeDataFile(entry.File, m.Spec, m.Schema, m.Version)
	if err != nil {
		return nil, err
	}
	file, blank := bytes.CutPrefix(encoded, blankEntry)
	if !blank {
		return nil, errors.New("iceberg-go has encoded it in an unknown way")
	}
	record = binary.AppendVarint(record, int64(entry.Status))
	for _, number := range [...]*int64{&entry.SnapshotID, entry.Sequence, entry.FileSequence} {
		if number == nil {
			record = binary.AppendVarint(record, 0) // the union's branch
		} else {
			record = binary.AppendVarint(binary.AppendVarint(record, 1), *number)
		}
	}
	return append(record, file...), nil
}

// Listing returns the manifest as the list of its snapshot, which has a sequence number, describes it.
func (m *Manifest) Listing(path string, length, sequence int64) (Listing, error) {
	partitions, err := m.summarizePartitions()
	listing := Listing{
		Path: path, Length: length, SpecID: int32(m.Spec.ID()), Content: m.Content, SnapshotID: m.SnapshotID,
		Sequence: sequence, MinSequence: sequence, Partitions: partitions,
	}
	for _, entry := range m.Entries {
		files, rows := &listing.AddedFiles, &listing.AddedRows
		switch entry.Status {
		case iceberg.EntryStatusEXISTING:
			files, rows = &listing.ExistingFiles, &listing.ExistingRows
		case iceberg.EntryStatusDELETED:
			files, rows = &listing.DeletedFiles, &listing.DeletedRows
		}
		*files++
		*rows += entry.File.Count()
		if entry.Sequence != nil && entry.Status != iceberg.EntryStatusDELETED {
			listing.MinSequence = min(listing.MinSequence, *entry.Sequence)
		}
	}
	return listing, err
}
