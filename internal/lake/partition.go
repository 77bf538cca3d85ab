package lake

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"frazil/internal/lake/internal/manifest"

	"github.com/apache/iceberg-go"
)

// partitionKey identifies a file's partition. iceberg-go gives one value different Go types before
// and after a manifest's round trip, and a promoted column's older values keep their narrow type.
func partitionKey(file iceberg.DataFile) string {
	key := strconv.AppendInt(nil, int64(file.SpecID()), 10)
	values := file.Partition()
	for _, id := range slices.Sorted(maps.Keys(values)) {
		if values[id] == nil {
			continue
		}
		key = fmt.Appendf(key, "/%d=", id)
		if literal, err := manifest.Literal(values[id]); err == nil {
			key = strconv.AppendQuote(key, literal.String())
		} else {
			key = fmt.Appendf(key, "%v", values[id])
		}
	}
	return string(key)
}

// PartitionValue returns the file's value of a partition field as a literal of type t, or nil for null.
func (f *File) PartitionValue(fieldID int, t iceberg.Type) (iceberg.Literal, error) {
	value := f.Partition()[fieldID]
	if value == nil {
		return nil, nil
	}
	return manifest.TypedLiteral(value, t)
}

// identityValues returns the column values that a file's partition implies, by field id.
func (h *Head) identityValues(file *File) (map[int]iceberg.Literal, error) {
	spec, values := h.specOf(file), file.Partition()
	constants := map[int]iceberg.Literal{}
	for _, field := range spec.Fields() {
		_, identity := field.Transform.(iceberg.IdentityTransform)
		columnType, exists := h.schema.FindTypeByID(field.SourceID())
		if !identity || !exists || values[field.FieldID] == nil {
			continue
		}
		literal, err := manifest.TypedLiteral(values[field.FieldID], columnType)
		if err != nil {
			return nil, fmt.Errorf("partition %s of %s: %w", field.Name, file.FilePath(), err)
		}
		constants[field.SourceID()] = literal
	}
	return constants, nil
}
