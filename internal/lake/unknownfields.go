package lake

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
	"github.com/twmb/avro/ocf"
	"github.com/zeebo/xxh3"
)

// A newer writer may put fields into manifests and manifest lists that iceberg-go does not know. It
// fails on such a manifest and drops them from such a list. So they are taken out before it reads a
// file, and put back after it has written the entries to another.

// knownFields are the names that iceberg-go reads, at any depth of either kind of file.
var knownFields = strings.Fields(`
	status snapshot_id sequence_number file_sequence_number data_file content file_path file_format partition
	record_count file_size_in_bytes block_size_in_bytes column_sizes value_counts null_value_counts nan_value_counts
	distinct_counts lower_bounds upper_bounds key value key_metadata split_offsets equality_ids sort_order_id
	first_row_id referenced_data_file content_offset content_size_in_bytes
	manifest_path manifest_length partition_spec_id min_sequence_number added_snapshot_id
	added_files_count existing_files_count deleted_files_count added_rows_count existing_rows_count deleted_rows_count
	added_data_files_count existing_data_files_count deleted_data_files_count
	partitions contains_null contains_nan lower_bound upper_bound`)

// partitionTuple is the field whose own fields are named by the table.
const partitionTuple = "partition"

// storedEntry is an entry of a file that has unknown fields, as it was stored.
type storedEntry struct {
	schema *avro.SchemaNode
	values map[string]any
}

// plainSchemas has the hashes of the schemas that have no unknown field: one for each writer and partition type.
// Parsing a schema is most of the work of reading a small file.
var plainSchemas sync.Map

var fileHeader = sync.OnceValue(func() *avro.Schema {
	return avro.MustParse(`{"type": "record", "name": "header", "fields": [
		{"name": "magic", "type": {"type": "fixed", "name": "magic", "size": 4}},
		{"name": "meta", "type": {"type": "map", "values": "bytes"}}]}`)
})

// stripUnknownFields returns a file as iceberg-go can read it. If that is not the file itself, it
// also returns the entries as they were stored.
func stripUnknownFields(file []byte) ([]byte, []*storedEntry, error) {
	var header struct {
		Magic [4]byte           `avro:"magic"`
		Meta  map[string][]byte `avro:"meta"`
	}
	_, _ = fileHeader().Decode(file, &header) // the reader reports a damaged one
	schemaHash := xxh3.Hash128(header.Meta["avro.schema"])
	if _, plain := plainSchemas.Load(schemaHash); plain {
		return file, nil, nil
	}
	reader, err := ocf.NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, nil, err
	}
	defer reader.Close()
	known := reader.Schema().Root()
	if !removeUnknownFields(known) {
		if len(header.Meta["avro.schema"]) > 0 {
			plainSchemas.Store(schemaHash, nil)
		}
		return file, nil, nil
	}
	records, err := decodeRecords(reader)
	if err != nil {
		return nil, nil, err
	}
	schema := reader.Schema().Root()
	entries := make([]*storedEntry, len(records))
	for i, record := range records {
		entries[i] = &storedEntry{schema, record}
	}
	file, err = encodeRecords(known, reader.Metadata(), records)
	return file, entries, err
}

// restoreUnknownFields gives the entries of a file that iceberg-go wrote the unknown fields that they
// had. stored has an element for each entry, which is nil if it had none.
func restoreUnknownFields(file []byte, stored []*storedEntry) ([]byte, error) {
	if !slices.ContainsFunc(stored, func(entry *storedEntry) bool { return entry != nil }) {
		return file, nil
	}
	reader, err := ocf.NewReader(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	records, err := decodeRecords(reader)
	if err != nil {
		return nil, err
	}
	schema, merged := reader.Schema().Root(), map[*avro.SchemaNode]bool{}
	for i, entry := range stored {
		if entry == nil {
			continue
		}
		if !merged[entry.schema] {
			addUnknownFields(schema, entry.schema)
			merged[entry.schema] = true
		}
		addUnknownValues(records[i], entry.values)
	}
	return encodeRecords(schema, reader.Metadata(), records)
}

// recordIn returns the record that a type is, or holds as an optional value or in an array. It is
// nil if there is none.
func recordIn(t *avro.SchemaNode) *avro.SchemaNode {
	switch t.Type {
	case atype.Record:
		return t
	case atype.Array:
		return recordIn(t.Items)
	}
	for i := range t.Branches {
		if record := recordIn(&t.Branches[i]); record != nil {
			return record
		}
	}
	return nil
}

// removeUnknownFields reports whether a type had any.
func removeUnknownFields(t *avro.SchemaNode) bool {
	record := recordIn(t)
	if record == nil {
		return false
	}
	before := len(record.Fields)
	record.Fields = slices.DeleteFunc(record.Fields, func(f avro.SchemaField) bool {
		return !slices.Contains(knownFields, f.Name)
	})
	removed := len(record.Fields) < before
	for i, field := range record.Fields {
		if field.Name != partitionTuple && removeUnknownFields(&record.Fields[i].Type) {
			removed = true
		}
	}
	return removed
}

// addUnknownFields adds the unknown fields of one type to another. They become optional, since
// frazil's own entries have no value for them.
func addUnknownFields(to, from *avro.SchemaNode) {
	to, from = recordIn(to), recordIn(from)
	if to == nil || from == nil {
		return
	}
	for _, field := range from.Fields {
		at := slices.IndexFunc(to.Fields, func(f avro.SchemaField) bool { return f.Name == field.Name })
		known := slices.Contains(knownFields, field.Name)
		switch {
		case known && at >= 0 && field.Name != partitionTuple:
			addUnknownFields(&to.Fields[at].Type, &field.Type)
		case !known && at < 0:
			branches := []avro.SchemaNode{field.Type}
			if field.Type.Type == atype.Union {
				branches = slices.DeleteFunc(slices.Clone(field.Type.Branches), func(b avro.SchemaNode) bool {
					return b.Type == atype.Null
				})
			}
			branches = slices.Insert(branches, 0, avro.SchemaNode{Type: atype.Null})
			field.Type = avro.SchemaNode{Type: atype.Union, Branches: branches}
			field.Default, field.HasDefault = nil, true
			to.Fields = append(to.Fields, field)
		}
	}
}

// addUnknownValues is addUnknownFields for one decoded value.
func addUnknownValues(to, from any) {
	switch to := to.(type) {
	case map[string]any:
		from, _ := from.(map[string]any)
		for name, value := range from {
			if !slices.Contains(knownFields, name) {
				to[name] = value
			} else if name != partitionTuple {
				addUnknownValues(to[name], value)
			}
		}
	case []any:
		from, _ := from.([]any)
		for i := range min(len(to), len(from)) {
			addUnknownValues(to[i], from[i])
		}
	}
}

func decodeRecords(reader *ocf.Reader) ([]map[string]any, error) {
	var records []map[string]any
	for {
		var record map[string]any
		err := reader.Decode(&record)
		if errors.Is(err, io.EOF) {
			return records, nil
		}
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
}

func encodeRecords(root *avro.SchemaNode, header map[string][]byte, records []map[string]any) ([]byte, error) {
	schema, err := root.Schema()
	if err != nil {
		return nil, err
	}
	header = maps.Clone(header)
	maps.DeleteFunc(header, func(key string, _ []byte) bool { return strings.HasPrefix(key, "avro.") })
	var file bytes.Buffer
	writer, err := ocf.NewWriter(&file, schema,
		ocf.WithSchema(schema.String()), ocf.WithMetadata(header), ocf.WithCodec(ocf.DeflateCodec(-1)))
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		if err := writer.Encode(record); err != nil {
			return nil, err
		}
	}
	err = writer.Close()
	return file.Bytes(), err
}
