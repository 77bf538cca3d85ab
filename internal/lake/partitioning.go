package lake

import (
	"encoding/binary"
	"strings"
	"time"

	"frazil/internal/lake/internal/manifest"

	"github.com/apache/iceberg-go"
)

// Partitioning interprets the partitions of a table's files: as text, and as ranges of time.
type Partitioning struct{ head *Head }

// PartitioningOf returns the partitioning of a head, older specs included.
func PartitioningOf(head *Head) Partitioning { return Partitioning{head} }

// Path describes a file's partition to people, as in "created_at_day=2026-03-01". It is
// empty if the file is not partitioned.
func (p Partitioning) Path(file *File) string {
	spec, values := p.head.specOf(file), file.Partition()
	var parts []string
	for _, field := range spec.Fields() {
		text := "null"
		if literal, err := manifest.Literal(values[field.FieldID]); err == nil {
			text = literal.String()
			if unit := p.timeUnitOf(field); unit.start != nil {
				text = unit.start(int64(literal.(iceberg.Int64Literal))).Format(unit.layout)
			}
		}
		parts = append(parts, field.Name+"="+text)
	}
	return strings.Join(parts, "/")
}

// TimeRange is the times from From up to but not including To.
type TimeRange struct{ From, To time.Time }

// timeUnit turns the numbers of a time partition into times. The zero value is for partitions that are not by time.
type timeUnit struct {
	start  func(int64) time.Time
	layout string
}

var (
	years  = timeUnit{func(n int64) time.Time { return time.Date(1970+int(n), 1, 1, 0, 0, 0, 0, time.UTC) }, "2006"}
	months = timeUnit{func(n int64) time.Time { return time.Unix(0, 0).UTC().AddDate(0, int(n), 0) }, "2006-01"}
	days   = timeUnit{func(n int64) time.Time { return time.Unix(n*86400, 0).UTC() }, time.DateOnly}
	hours  = timeUnit{func(n int64) time.Time { return time.Unix(n*3600, 0).UTC() }, "2006-01-02-15"}
	micros = timeUnit{func(n int64) time.Time { return time.UnixMicro(n).UTC() }, time.RFC3339Nano}
)

func (p Partitioning) timeUnitOf(field iceberg.PartitionField) timeUnit {
	switch field.Transform.(type) {
	case iceberg.YearTransform:
		return years
	case iceberg.MonthTransform:
		return months
	case iceberg.DayTransform:
		return days
	case iceberg.HourTransform:
		return hours
	case iceberg.IdentityTransform:
		switch columnType, _ := p.head.schema.FindTypeByID(field.SourceID()); columnType.(type) {
		case iceberg.DateType:
			return days
		case iceberg.TimestampType, iceberg.TimestampTzType:
			return micros
		}
	}
	return timeUnit{}
}

// TimeColumn returns the id of the column by whose time the table is partitioned, if it is.
func (p Partitioning) TimeColumn() (fieldID int, ok bool) {
	spec := p.head.Spec()
	for _, field := range spec.Fields() {
		if p.timeUnitOf(field).start != nil {
			return field.SourceID(), true
		}
	}
	return 0, false
}

// TimeRangeOf returns the times that TimeColumn can hold in a file, if its partition tells.
func (p Partitioning) TimeRangeOf(file *File) (TimeRange, bool) {
	values := file.Partition()
	return p.timeRange(p.head.specOf(file), func(_ int, field iceberg.PartitionField) (int64, int64, bool) {
		literal, _ := manifest.Literal(values[field.FieldID])
		number, ok := literal.(iceberg.Int64Literal)
		return int64(number), int64(number), ok
	})
}

// TimeRangeOfManifest returns a range around the TimeRangeOf all files in a manifest, if they all
// have one.
func (p Partitioning) TimeRangeOfManifest(manifest iceberg.ManifestFile) (TimeRange, bool) {
	spec := p.head.specs[int(manifest.PartitionSpecID())]
	return p.timeRange(spec, func(i int, _ iceberg.PartitionField) (int64, int64, bool) {
		return integerBounds(manifest, i)
	})
}

// FirstTimeRangeOfManifest returns the earliest TimeRangeOf that a file in a manifest can have, if
// they all have one.
func (p Partitioning) FirstTimeRangeOfManifest(manifest iceberg.ManifestFile) (TimeRange, bool) {
	spec := p.head.specs[int(manifest.PartitionSpecID())]
	return p.timeRange(spec, func(i int, _ iceberg.PartitionField) (int64, int64, bool) {
		first, _, ok := integerBounds(manifest, i)
		return first, first, ok
	})
}

// integerBounds returns the least and the greatest value of a manifest's i-th partition field.
func integerBounds(manifest iceberg.ManifestFile, i int) (first, last int64, ok bool) {
	summaries := manifest.Partitions()
	if i >= len(summaries) || summaries[i].ContainsNull {
		return 0, 0, false
	}
	first, hasFirst := integerBound(summaries[i].LowerBound)
	last, hasLast := integerBound(summaries[i].UpperBound)
	return first, last, hasFirst && hasLast
}

func integerBound(bound *[]byte) (int64, bool) {
	switch {
	case bound != nil && len(*bound) == 4:
		return int64(int32(binary.LittleEndian.Uint32(*bound))), true
	case bound != nil && len(*bound) == 8:
		return int64(binary.LittleEndian.Uint64(*bound)), true
	}
	return 0, false
}

// timeRange intersects what the fields of spec say about TimeColumn, given each one's bounds.
func (p Partitioning) timeRange(
	spec iceberg.PartitionSpec, bounds func(int, iceberg.PartitionField) (first, last int64, ok bool),
) (r TimeRange, known bool) {
	column, partitioned := p.TimeColumn()
	for i, field := range spec.Fields() {
		unit := p.timeUnitOf(field)
		if !partitioned || field.SourceID() != column || unit.start == nil {
			continue
		}
		first, last, ok := bounds(i, field)
		if !ok {
			continue
		}
		if from := unit.start(first); !known || from.After(r.From) {
			r.From = from
		}
		if to := unit.start(last + 1); !known || to.Before(r.To) {
			r.To = to
		}
		known = true
	}
	return r, known
}
