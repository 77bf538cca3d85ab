package column

import (
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Pick names one row of one of several batches.
type Pick struct{ Batch, Row int32 }

// Take gathers rows from batches of one schema, of which there must be at least one. The strings
// of one column of the result must stay under 2 GiB.
func Take(recs []arrow.RecordBatch, picks []Pick) arrow.RecordBatch {
	return new(Taker).Take(recs, picks)
}

// Taker gathers rows into the same memory again and again, which so stays in the processor's cache.
type Taker struct {
	memory []byte
	used   int
	picks  []Pick
}

// room returns memory for n values, which is not zeroed.
func room[T byte | int32 | uint32 | uint64](t *Taker, n int) []T {
	const alignment = 8
	size, start := n*int(unsafe.Sizeof(T(0))), t.used
	t.used += (size + alignment - 1) &^ (alignment - 1)
	if t.used > len(t.memory) || n == 0 {
		return make([]T, n)
	}
	return arrow.GetData[T](t.memory[start : start+size : start+size])
}

// Take is like the function, but its result is valid only until the next call.
func (t *Taker) Take(recs []arrow.RecordBatch, picks []Pick) arrow.RecordBatch {
	if t.used > len(t.memory) {
		t.memory = make([]byte, t.used+t.used/8)
	}
	t.used = 0
	recs, picks = t.narrow(recs, picks)
	columns := make([]arrow.Array, recs[0].NumCols())
	sources := make([]arrow.Array, len(recs))
	for c := range columns {
		for i, rec := range recs {
			sources[i] = rec.Column(c)
		}
		columns[c] = array.MakeFromData(t.take(sources, picks))
	}
	return array.NewRecordBatch(recs[0].Schema(), columns, int64(len(picks)))
}

// narrow leaves out the batches that no pick names. Each column looks at every batch, and a writer takes a few
// thousand rows at a time from what may be thousands of batches.
func (t *Taker) narrow(recs []arrow.RecordBatch, picks []Pick) ([]arrow.RecordBatch, []Pick) {
	const few = 16
	if len(recs) <= few || len(picks) == 0 {
		return recs, picks
	}
	var named []arrow.RecordBatch
	places := make([]int32, len(recs)) // in named, from 1
	t.picks = append(t.picks[:0], picks...)
	for i, pick := range picks {
		if places[pick.Batch] == 0 {
			named = append(named, recs[pick.Batch])
			places[pick.Batch] = int32(len(named))
		}
		t.picks[i].Batch = places[pick.Batch] - 1
	}
	return named, t.picks
}

// TakeValues is Take for one column.
func TakeValues(sources []arrow.Array, picks []Pick) arrow.Array {
	return array.MakeFromData(new(Taker).take(sources, picks))
}

func (t *Taker) take(sources []arrow.Array, picks []Pick) arrow.ArrayData {
	if sources[0].DataType().ID() == arrow.NULL {
		return array.NewNull(len(picks)).Data()
	}
	valid, nulls := takeValidity(sources, picks)
	buffers := append(make([]*memory.Buffer, 0, 3), valid)
	var children []arrow.ArrayData

	switch kind := sources[0].DataType().(type) {
	case *arrow.BooleanType:
		bits := make([]byte, (len(picks)+7)/8)
		for i, pick := range picks {
			bitutil.SetBitTo(bits, i, sources[pick.Batch].(*array.Boolean).Value(int(pick.Row)))
		}
		buffers = append(buffers, memory.NewBufferBytes(bits))
	case *arrow.StringType, *arrow.BinaryType:
		offsets, data := t.takeBytes(sources, picks)
		buffers = append(buffers, bufferOf(offsets), memory.NewBufferBytes(data))
	case *arrow.StructType:
		fields := make([]arrow.Array, len(sources))
		for f := range kind.NumFields() {
			for i, source := range sources {
				fields[i] = source.(*array.Struct).Field(f)
			}
			children = append(children, t.take(fields, picks))
		}
	case arrow.ListLikeType:
		offsets, elements := t.takeLists(sources, picks)
		buffers, children = append(buffers, bufferOf(offsets)), append(children, elements)
	case arrow.FixedWidthDataType:
		buffers = append(buffers, t.takeFixed(sources, picks, kind.Bytes()))
	}
	return array.NewData(sources[0].DataType(), len(picks), buffers, children, nulls, 0)
}

func takeValidity(sources []arrow.Array, picks []Pick) (_ *memory.Buffer, nulls int) {
	var bitmaps [][]byte
	var offsets []int
	for i, source := range sources {
		if source.NullN() > 0 {
			if bitmaps == nil {
				bitmaps, offsets = make([][]byte, len(sources)), make([]int, len(sources))
			}
			bitmaps[i], offsets[i] = source.NullBitmapBytes(), source.Data().Offset()
		}
	}
	if bitmaps == nil {
		return nil, 0
	}
	valid := make([]byte, (len(picks)+7)/8)
	for i, pick := range picks {
		bit := byte(1)
		if bitmap := bitmaps[pick.Batch]; bitmap != nil {
			at := uint(offsets[pick.Batch] + int(pick.Row))
			bit = bitmap[at/8] >> (at % 8) & 1
		}
		valid[i>>3] |= bit << (i & 7)
		nulls += int(1 - bit)
	}
	return memory.NewBufferBytes(valid), nulls
}

func (t *Taker) takeFixed(sources []arrow.Array, picks []Pick, width int) *memory.Buffer {
	values := make([][]byte, len(sources))
	for i, source := range sources {
		values[i] = FixedBytes(source)
	}
	switch width {
	case 4:
		return takeWords[uint32](t, values, picks)
	case 8:
		return takeWords[uint64](t, values, picks)
	}
	taken := room[byte](t, len(picks)*width)[:0]
	for _, pick := range picks {
		taken = append(taken, values[pick.Batch][int(pick.Row)*width:][:width]...)
	}
	return memory.NewBufferBytes(taken)
}

func takeWords[T uint32 | uint64](t *Taker, values [][]byte, picks []Pick) *memory.Buffer {
	words := make([][]T, len(values))
	for i := range values {
		words[i] = arrow.GetData[T](values[i])
	}
	taken := room[T](t, len(picks))
	for i, pick := range picks {
		taken[i] = words[pick.Batch][pick.Row]
	}
	return bufferOf(taken)
}

func (t *Taker) takeBytes(sources []arrow.Array, picks []Pick) ([]int32, []byte) {
	values := make([]Strings, len(sources))
	for i, source := range sources {
		values[i] = StringsOf(source)
	}
	offsets := room[int32](t, len(picks)+1)
	offsets[0] = 0
	for i, pick := range picks {
		from := values[pick.Batch].Offsets
		offsets[i+1] = offsets[i] + from[pick.Row+1] - from[pick.Row]
	}
	data := room[byte](t, int(offsets[len(picks)]))[:0]
	for _, pick := range picks {
		data = append(data, values[pick.Batch].At(int(pick.Row))...)
	}
	return offsets, data
}

func (t *Taker) takeLists(sources []arrow.Array, picks []Pick) ([]int32, arrow.ArrayData) {
	offsets := make([]int32, len(picks)+1)
	var elementPicks []Pick
	for i, pick := range picks {
		if list := sources[pick.Batch].(array.ListLike); list.IsValid(int(pick.Row)) {
			for element, end := list.ValueOffsets(int(pick.Row)); element < end; element++ {
				elementPicks = append(elementPicks, Pick{pick.Batch, int32(element)})
			}
		}
		offsets[i+1] = int32(len(elementPicks))
	}
	elements := make([]arrow.Array, len(sources))
	for i, source := range sources {
		elements[i] = source.(array.ListLike).ListValues()
	}
	return offsets, t.take(elements, elementPicks)
}
