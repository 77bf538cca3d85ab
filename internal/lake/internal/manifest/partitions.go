package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"reflect"

	"github.com/apache/iceberg-go"
	"github.com/google/uuid"
)

// Literal gives a partition value as a literal of the widest type of its kind.
func Literal(value any) (iceberg.Literal, error) {
	switch value := value.(type) {
	case iceberg.DecimalLiteral:
		return value, nil
	case iceberg.Decimal:
		return iceberg.DecimalLiteral(value), nil
	case uuid.UUID:
		return iceberg.UUIDLiteral(value), nil
	}
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Int, reflect.Int32, reflect.Int64:
		return iceberg.Int64Literal(v.Int()), nil
	case reflect.Float32, reflect.Float64:
		return iceberg.Float64Literal(v.Float()), nil
	case reflect.Bool:
		return iceberg.BoolLiteral(v.Bool()), nil
	case reflect.String:
		return iceberg.StringLiteral(v.String()), nil
	case reflect.Slice, reflect.Array:
		bytes := make([]byte, v.Len())
		reflect.Copy(reflect.ValueOf(bytes), v)
		return iceberg.BinaryLiteral(bytes), nil
	}
	return nil, fmt.Errorf("unknown kind of partition value %T", value)
}

// TypedLiteral gives a partition value as a literal of type to.
func TypedLiteral(value any, to iceberg.Type) (iceberg.Literal, error) {
	literal, err := Literal(value)
	if err != nil {
		return nil, err
	}
	if number, ok := literal.(iceberg.Int64Literal); ok {
		switch to.(type) {
		case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
			return iceberg.TimestampNsLiteral(number), nil // To would take it for microseconds
		}
	}
	if number, ok := literal.(iceberg.Float64Literal); ok && to.Equals(iceberg.PrimitiveTypes.Float32) {
		return iceberg.Float32Literal(number), nil // To would take infinity for out of range
	}
	return literal.To(to)
}

// summarizePartitions returns the range of each partition field's values, by which readers skip the manifest.
// It returns nil, so that none do, if they would not agree on a range.
func (m *Manifest) summarizePartitions() (*[]iceberg.FieldSummary, error) {
	fields := m.Spec.PartitionType(m.Schema).FieldList
	ranges := make([]valueRange, len(fields))
	for i := 0; i < len(m.Entries) && len(fields) > 0; i++ {
		file := m.Entries[i].File
		values := file.Partition()
		for at, field := range fields {
			if err := ranges[at].add(values[field.ID], field.Type); err != nil {
				return nil, fmt.Errorf("partition %s of %s: %w", field.Name, file.FilePath(), err)
			}
		}
	}
	summaries := make([]iceberg.FieldSummary, len(fields))
	for at, r := range ranges {
		if r.disputed {
			return nil, nil
		}
		summaries[at] = iceberg.FieldSummary{
			ContainsNull: r.hasNull, ContainsNaN: &r.hasNaN,
			LowerBound: boundOf(r.lowest), UpperBound: boundOf(r.highest),
		}
	}
	return &summaries, nil
}

type valueRange struct {
	hasNull, hasNaN bool
	lowest, highest iceberg.Literal
	// disputed is set by UUIDs that Iceberg Java orders in another way than the specification.
	disputed bool
}

func (r *valueRange) add(value any, t iceberg.Type) error {
	if _, dropped := t.(iceberg.UnknownType); dropped || value == nil {
		r.hasNull = true
		return nil
	}
	literal, err := TypedLiteral(value, t)
	if err != nil {
		return err
	}
	r.disputed = r.disputed || isDisputed(literal, r.lowest) || isDisputed(literal, r.highest)
	switch number := reflect.ValueOf(literal); {
	case number.CanFloat() && math.IsNaN(number.Float()):
		r.hasNaN = true
	case r.lowest == nil:
		r.lowest, r.highest = literal, literal
	case compare(literal, r.lowest) < 0:
		r.lowest = literal
	case compare(literal, r.highest) > 0:
		r.highest = literal
	}
	return nil
}

// isDisputed reports whether two literals are UUIDs whose order changes if their halves are taken as signed.
func isDisputed(a, b iceberg.Literal) bool {
	x, _ := a.(iceberg.UUIDLiteral)
	y, isUUID := b.(iceberg.UUIDLiteral)
	half := 0
	if [8]byte(x[:]) == [8]byte(y[:]) {
		half = 8
	}
	return isUUID && (x[half]^y[half])&0x80 != 0
}

// compare orders two literals of one type as Iceberg does, which has -0 before 0.
func compare(a, b iceberg.Literal) int {
	if decimal, ok := a.(iceberg.DecimalLiteral); ok {
		return decimal.Val.Cmp(b.(iceberg.DecimalLiteral).Val)
	}
	switch x, y := reflect.ValueOf(a), reflect.ValueOf(b); {
	case x.CanInt():
		return cmp.Compare(x.Int(), y.Int())
	case x.CanFloat():
		sign := func(v reflect.Value) float64 { return math.Copysign(1, v.Float()) }
		return cmp.Or(cmp.Compare(x.Float(), y.Float()), cmp.Compare(sign(x), sign(y)))
	}
	return bytes.Compare(*boundOf(a), *boundOf(b))
}

func boundOf(literal iceberg.Literal) *[]byte {
	if literal == nil {
		return nil
	}
	bound, _ := literal.MarshalBinary()    // fails only for types that no partition has
	return new(append([]byte{}, bound...)) // an empty string is not a null
}
