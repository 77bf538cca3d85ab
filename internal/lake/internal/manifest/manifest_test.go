package manifest_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro/ocf"

	"frazil/internal/lake/internal/manifest"
)

var types = iceberg.PrimitiveTypes

// values has some of each type that a table can be partitioned by.
var values = map[iceberg.Type][]any{
	types.Bool:                  {true, false},
	types.Int32:                 {int32(-300), int32(0), int32(7), int32(math.MaxInt32)},
	types.Int64:                 {int64(math.MinInt64), int64(-1), int64(256)},
	types.Float32:               {float32(math.Inf(1)), float32(math.NaN()), float32(-1.5), float32(0.1)},
	types.Float64:               {math.Inf(-1), math.NaN(), -2.5, 1e300},
	types.Date:                  {iceberg.Date(-1), iceberg.Date(20000)},
	types.Time:                  {iceberg.Time(1), iceberg.Time(86e9)},
	types.Timestamp:             {iceberg.Timestamp(-5), iceberg.Timestamp(17e14)},
	types.TimestampTz:           {iceberg.Timestamp(-5), iceberg.Timestamp(17e14)},
	types.String:                {"a", "\uffff", "\U0001F600", "Z"},
	types.UUID:                  {uuid.Max, uuid.UUID{0x90}, uuid.UUID{0x80}},
	types.Binary:                {[]byte{0xff}, []byte{0, 1}, []byte{0}},
	iceberg.FixedTypeOf(2):      {[]byte{0xff, 0}, []byte{0, 1}},
	iceberg.DecimalTypeOf(9, 2): {decimal(-300), decimal(5), decimal(256)},
}

func decimal(unscaled int64) iceberg.Decimal {
	return iceberg.Decimal{Val: decimal128.FromI64(unscaled), Scale: 2}
}

// partitionedBy returns a manifest without entries of a table that is partitioned by a column of some type, or not.
func partitionedBy(version int, t iceberg.Type) *manifest.Manifest {
	m := &manifest.Manifest{Version: version, SnapshotID: 77, Spec: *iceberg.UnpartitionedSpec}
	column := iceberg.NestedField{ID: 1, Name: "c", Type: types.Int64}
	if t != nil {
		column.Type = t
		m.Spec = iceberg.NewPartitionSpecID(3,
			iceberg.PartitionField{SourceIDs: []int{1}, FieldID: 1000, Name: "c", Transform: iceberg.IdentityTransform{}})
	}
	m.Schema = iceberg.NewSchema(2, column)
	return m
}

func add(t *testing.T, m *manifest.Manifest, value any, entry manifest.Entry) {
	content := iceberg.EntryContentData
	if m.Content == iceberg.ManifestContentDeletes {
		content = iceberg.EntryContentPosDeletes
	}
	partition := map[int]any{1000: value}
	if m.Spec.IsUnpartitioned() {
		partition = nil
	}
	n := len(m.Entries)
	file, err := iceberg.NewDataFileBuilder(m.Spec, content, fmt.Sprint("s3://b/", n), iceberg.ParquetFile, partition, nil, nil, int64(1+n), 99)
	require.NoError(t, err)
	entry.File = file.LowerBoundValues(map[int][]byte{1: {byte(n)}}).Build()
	m.Entries = append(m.Entries, entry)
}

// contentOf returns all that an Avro file says, with NaN equal to itself.
func contentOf(t *testing.T, file []byte) (header map[string][]byte, records []string) {
	reader, err := ocf.NewReader(bytes.NewReader(file))
	require.NoError(t, err)
	for {
		var record map[string]any
		if err := reader.Decode(&record); err != nil {
			require.ErrorIs(t, err, io.EOF)
			return reader.Metadata(), records
		}
		records = append(records, fmt.Sprint(record))
	}
}

func requireSame(t *testing.T, want, got []byte) {
	t.Helper()
	wantHeader, wantRecords := contentOf(t, want)
	header, records := contentOf(t, got)
	require.Equal(t, wantHeader, header)
	require.Equal(t, wantRecords, records)
}

// asTheLibraryWrites returns a manifest's file, and the list of a snapshot that has it and some older ones.
func asTheLibraryWrites(t *testing.T, m *manifest.Manifest, s *table.Snapshot, length int64, older []iceberg.ManifestFile) (file, list []byte) {
	var content, listed bytes.Buffer
	writer, err := iceberg.NewManifestWriter(m.Version, &content, m.Spec, m.Schema, m.SnapshotID, iceberg.WithManifestWriterContent(m.Content))
	require.NoError(t, err)
	write := map[iceberg.ManifestEntryStatus]func(iceberg.ManifestEntry) error{
		iceberg.EntryStatusADDED: writer.Add, iceberg.EntryStatusEXISTING: writer.Existing, iceberg.EntryStatusDELETED: writer.Delete,
	}
	for _, e := range m.Entries {
		require.NoError(t, write[e.Status](iceberg.NewManifestEntry(e.Status, &e.SnapshotID, e.Sequence, e.FileSequence, e.File)))
	}
	described, err := writer.ToManifestFile("m.avro", length)
	require.NoError(t, err)
	require.NoError(t, iceberg.WriteManifestList(m.Version, &listed, s.SnapshotID, s.ParentSnapshotID, &s.SequenceNumber,
		1000*s.SequenceNumber, append([]iceberg.ManifestFile{described}, older...)))
	return content.Bytes(), listed.Bytes()
}

func TestFilesAreThoseThatTheLibraryWrites(t *testing.T) {
	for version := 2; version <= 3; version++ {
		for _, columnType := range append(slices.Collect(maps.Keys(values)), nil) {
			t.Run(fmt.Sprint(version, " ", columnType), func(t *testing.T) {
				random, some := rand.New(rand.NewPCG(uint64(version), 0)), append([]any{nil}, values[columnType]...)
				var older []iceberg.ManifestFile
				var parent *int64
				for sequence := int64(10); sequence < 20; sequence++ {
					m := partitionedBy(version, columnType)
					m.SnapshotID, m.Content = sequence, iceberg.ManifestContent(random.IntN(2))
					for range 1 + random.IntN(5) {
						entry := manifest.Entry{Status: iceberg.ManifestEntryStatus(random.IntN(3)), SnapshotID: m.SnapshotID}
						switch {
						case entry.Status != iceberg.EntryStatusADDED:
							entry.Sequence, entry.FileSequence = new(random.Int64N(9)), new(int64(9))
						case random.IntN(3) == 0:
							entry.Sequence = new(random.Int64N(9))
						}
						if entry.Status == iceberg.EntryStatusEXISTING {
							entry.SnapshotID = 5
						}
						add(t, m, some[random.IntN(len(some))], entry)
					}

					file, err := m.Encode()
					require.NoError(t, err)
					listing, err := m.Listing("m.avro", int64(len(file)), sequence)
					require.NoError(t, err)
					listings := []manifest.Listing{listing}
					for _, kept := range older {
						listings = append(listings, manifest.ListingOf(kept, m.Spec))
					}
					snapshot := &table.Snapshot{SnapshotID: m.SnapshotID, ParentSnapshotID: parent, SequenceNumber: sequence}
					if version == 3 {
						snapshot.FirstRowID = new(1000 * sequence)
						manifest.AssignRowIDs(listings, *snapshot.FirstRowID)
					}
					list, err := manifest.EncodeList(version, snapshot, listings)
					require.NoError(t, err)

					wantFile, wantList := asTheLibraryWrites(t, m, snapshot, listing.Length, older)
					requireSame(t, wantFile, file)
					requireSame(t, wantList, list)
					older, err = iceberg.ReadManifestList(bytes.NewReader(list))
					require.NoError(t, err)
					parent = &m.SnapshotID
				}
			})
		}
	}
}

func TestBoundsAtTheEdges(t *testing.T) {
	for _, c := range []struct {
		columnType   iceberg.Type
		values       []any
		lower, upper []byte
	}{
		{types.String, []any{"a", ""}, []byte{}, []byte("a")},
		{types.Float32, []any{float32(0), float32(math.Copysign(0, -1))}, []byte{0, 0, 0, 0x80}, []byte{0, 0, 0, 0}},
		{types.Int64, []any{int32(-1), int64(1)}, bytes.Repeat([]byte{0xff}, 8), []byte{1, 0, 0, 0, 0, 0, 0, 0}},
		{types.TimestampNs, []any{iceberg.TimestampNano(1)}, []byte{1, 0, 0, 0, 0, 0, 0, 0}, []byte{1, 0, 0, 0, 0, 0, 0, 0}},
	} {
		m := partitionedBy(3, c.columnType)
		for _, value := range c.values {
			add(t, m, value, manifest.Entry{Status: iceberg.EntryStatusADDED})
		}
		listing, err := m.Listing("m.avro", 1, 1)
		require.NoError(t, err)
		list, err := manifest.EncodeList(3, &table.Snapshot{}, []manifest.Listing{listing})
		require.NoError(t, err)
		read, err := iceberg.ReadManifestList(bytes.NewReader(list))
		require.NoError(t, err)
		summary := (*manifest.ListingOf(read[0], m.Spec).Partitions)[0]
		require.Equal(t, []any{c.lower, c.upper}, []any{*summary.LowerBound, *summary.UpperBound}, c.columnType)
	}
}

func TestUUIDsThatJavaOrdersOtherwiseGetNoRange(t *testing.T) {
	for _, other := range []uuid.UUID{{0x80}, {0: 1, 8: 0x80}} {
		m := partitionedBy(2, types.UUID)
		add(t, m, uuid.UUID{1}, manifest.Entry{Status: iceberg.EntryStatusADDED})
		add(t, m, other, manifest.Entry{Status: iceberg.EntryStatusADDED})
		listing, err := m.Listing("m.avro", 1, 1)
		require.NoError(t, err)
		require.Nil(t, listing.Partitions)
	}
}

func TestAnOldFileNeedsItsSequenceNumber(t *testing.T) {
	m := partitionedBy(2, nil)
	add(t, m, nil, manifest.Entry{Status: iceberg.EntryStatusEXISTING})
	_, err := m.Encode()
	require.ErrorContains(t, err, "no sequence number")
}
