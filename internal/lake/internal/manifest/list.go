package manifest

import (
	"fmt"
	"io"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/twmb/avro/ocf"
)

// Listing is a manifest's entry in a manifest list.
type Listing struct {
	Path          string                  `avro:"manifest_path"`
	Length        int64                   `avro:"manifest_length"`
	SpecID        int32                   `avro:"partition_spec_id"`
	Content       iceberg.ManifestContent `avro:"content"`
	Sequence      int64                   `avro:"sequence_number"`
	MinSequence   int64                   `avro:"min_sequence_number"`
	SnapshotID    int64                   `avro:"added_snapshot_id"`
	AddedFiles    int32                   `avro:"added_files_count"`
	ExistingFiles int32                   `avro:"existing_files_count"`
	DeletedFiles  int32                   `avro:"deleted_files_count"`
	AddedRows     int64                   `avro:"added_rows_count"`
	ExistingRows  int64                   `avro:"existing_rows_count"`
	DeletedRows   int64                   `avro:"deleted_rows_count"`
	// Partitions is empty, and not null, for a table without partitions: Redshift refuses a null.
	Partitions  *[]iceberg.FieldSummary `avro:"partitions"`
	KeyMetadata *[]byte                 `avro:"key_metadata"`
	FirstRowID  *int64                  `avro:"first_row_id"`
}

// ListingOf returns an earlier snapshot's entry for a manifest of a partition spec.
func ListingOf(m iceberg.ManifestFile, spec iceberg.PartitionSpec) Listing {
	listing := Listing{
		Path: m.FilePath(), Length: m.Length(), SpecID: m.PartitionSpecID(), Content: m.ManifestContent(),
		Sequence: m.SequenceNum(), MinSequence: m.MinSequenceNum(), SnapshotID: m.SnapshotID(),
		AddedFiles: m.AddedDataFiles(), ExistingFiles: m.ExistingDataFiles(), DeletedFiles: m.DeletedDataFiles(),
		AddedRows: m.AddedRows(), ExistingRows: m.ExistingRows(), DeletedRows: m.DeletedRows(),
		FirstRowID: m.FirstRowID(),
	}
	if partitions := m.Partitions(); len(partitions) == spec.NumFields() {
		listing.Partitions = new(append([]iceberg.FieldSummary{}, partitions...))
	}
	if key := m.KeyMetadata(); key != nil {
		listing.KeyMetadata = &key
	}
	return listing
}

// AssignRowIDs gives the data manifests that have no row ids those from next on, and returns how many that takes.
func AssignRowIDs(listings []Listing, next int64) (assigned int64) {
	for i := range listings {
		if m := &listings[i]; m.Content == iceberg.ManifestContentData && m.FirstRowID == nil {
			m.FirstRowID = new(next + assigned)
			assigned += m.ExistingRows + m.AddedRows
		}
	}
	return assigned
}

// EncodeList returns the content of a snapshot's manifest list.
func EncodeList(version int, snapshot *table.Snapshot, listings []Listing) ([]byte, error) {
	schema, err := schemaOf(fmt.Sprint(version, " list"), func(out io.Writer) error {
		return iceberg.WriteManifestList(version, out, 0, nil, new(int64), 0, nil)
	})
	if err != nil {
		return nil, err
	}
	header := map[string][]byte{
		"format-version":     []byte(strconv.Itoa(version)),
		"snapshot-id":        strconv.AppendInt(nil, snapshot.SnapshotID, 10),
		"sequence-number":    strconv.AppendInt(nil, snapshot.SequenceNumber, 10),
		"parent-snapshot-id": []byte("null"),
	}
	if snapshot.ParentSnapshotID != nil {
		header["parent-snapshot-id"] = strconv.AppendInt(nil, *snapshot.ParentSnapshotID, 10)
	}
	if snapshot.FirstRowID != nil {
		header["first-row-id"] = strconv.AppendInt(nil, *snapshot.FirstRowID, 10)
	}
	return schema.encode(header, func(writer *ocf.Writer) error {
		for i := range listings {
			if err := writer.Encode(&listings[i]); err != nil {
				return fmt.Errorf("list %s: %w", listings[i].Path, err)
			}
		}
		return nil
	})
}
