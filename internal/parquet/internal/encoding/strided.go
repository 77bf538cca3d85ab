package encoding

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"sync"

	"github.com/klauspost/compress/huff0"
)

// Many pages hold values of one size that agree in a few bytes and look random in the rest: the
// high bytes of numbers and times, the length and the prefix of ids. zstd searches them for matches
// and finds just that run. A strided frame states it without a search: each value is the same
// sequence, of some literals and one match a value back. It is ordinary zstd (RFC 8878), and
// BenchmarkCompress shows what it saves.

const (
	minStride, maxStride = 8, 256
	// The lengths of a match that zstd codes without further bits.
	minMatch, maxMatch = 3, 34

	maxBlockSize = 128 << 10
	// minStridedValues is the least that repays a second block and its Huffman table.
	minStridedValues = 128

	// In the headers of a block and of its literals.
	compressedBlock                                 = 2
	repeatedLiterals, codedLiterals, widestLiterals = 1, 2, 3 << 2
)

// stridedEncoder holds the memory for making strided frames.
type stridedEncoder struct {
	literals []byte
	huffman  huff0.Scratch
}

var stridedEncoders = sync.Pool{New: func() any {
	return &stridedEncoder{huffman: huff0.Scratch{Reuse: huff0.ReusePolicyNone}}
}}

// appendStrided appends a zstd frame of raw, which has count values. Unless they are of one size
// and share a run of bytes, it is all literals. It reports false, and appends nothing, if raw does
// not fit a block or does not shrink.
func appendStrided(dst, raw []byte, count int) ([]byte, bool) {
	if count < minStridedValues || len(raw) > maxBlockSize {
		return dst, false
	}
	e := stridedEncoders.Get().(*stridedEncoder)
	defer stridedEncoders.Put(e)

	frame := appendFrameHeader(dst, len(raw))

	stride, from, to := len(raw)/count, 0, 0
	if stride*count == len(raw) && minStride <= stride && stride <= maxStride {
		from, to = sharedRun(raw, stride)
	}
	if match := min(to-from, maxMatch, stride-1); match < minMatch {
		frame = e.appendBlock(frame, raw, sequences{}, true)
	} else {
		first := stride + from
		head, rest := stridedSequences(count, stride, first, match)
		frame = e.appendBlock(frame, raw[:first], head, false)
		frame = e.appendBlock(frame, e.gather(raw[first+match:], rest), rest, true)
	}
	if len(frame)-len(dst) >= len(raw) {
		return dst, false
	}
	return frame, true
}

func appendFrameHeader(dst []byte, size int) []byte {
	const oneSegmentOfKnownSize = 0xa0
	return binary.LittleEndian.AppendUint32(append(append(dst, zstdMagic...), oneSegmentOfKnownSize), uint32(size))
}

// stridedSequences returns those of a frame's two blocks. The first block ends with the second value's run, which
// begins at first. Its match makes the stride zstd's first repeat offset, which the next block's matches name
// without extra bits.
func stridedSequences(count, stride, first, match int) (head, rest sequences) {
	const repeatOffset, newOffset = 1, 3
	return sequences{1, first, match, newOffset + stride}, sequences{count - 2, stride - match, match, repeatOffset}
}

// sharedRun returns the longest range of bytes in which all values agree.
func sharedRun(raw []byte, stride int) (from, to int) {
	var differing [maxStride]byte
	for column := 0; column < stride; column += 8 {
		column := min(column, stride-8)
		first, difference := binary.LittleEndian.Uint64(raw[column:]), uint64(0)
		for at := column; at < len(raw); at += stride {
			difference |= first ^ binary.LittleEndian.Uint64(raw[at:at+8])
		}
		binary.LittleEndian.PutUint64(differing[column:], difference)
	}
	start := 0
	for i, difference := range differing[:stride] {
		if difference != 0 {
			start = i + 1
		} else if i+1-start > to-from {
			from, to = start, i+1
		}
	}
	return from, to
}

// sequences is a block's count equal steps: copy so many literals, then so many earlier bytes.
type sequences struct{ count, literals, match, offsetValue int }

// gather returns the bytes of raw that the sequences' matches do not give.
func (e *stridedEncoder) gather(raw []byte, s sequences) []byte {
	e.literals = Resize(e.literals, len(raw))
	to, from, stride := 0, 0, s.literals+s.match
	for range s.count {
		if s.literals <= 8 {
			*(*[8]byte)(e.literals[to:]) = [8]byte(raw[from:]) // the excess is overwritten
		} else {
			copy(e.literals[to:], raw[from:from+s.literals])
		}
		to, from = to+s.literals, from+stride
	}
	return append(e.literals[:to], raw[from:]...)
}

func (e *stridedEncoder) appendBlock(dst, literals []byte, s sequences, last bool) []byte {
	start := len(dst)
	dst = s.append(e.appendLiterals(append(dst, 0, 0, 0), literals))
	header := (len(dst)-start-3)<<3 | compressedBlock<<1
	if last {
		header |= 1
	}
	dst[start], dst[start+1], dst[start+2] = byte(header), byte(header>>8), byte(header>>16)
	return dst
}

// appendLiterals appends a literals section, always with the widest form of its header.
func (e *stridedEncoder) appendLiterals(dst, literals []byte) []byte {
	header := widestLiterals | uint32(len(literals))<<4
	if len(literals) >= minZstdInput {
		// Any other error means that Huffman coding would not pay, so the literals are stored raw.
		switch data, _, err := huff0.Compress4X(literals, &e.huffman); {
		case err == nil:
			dst = binary.LittleEndian.AppendUint64(dst, uint64(header|codedLiterals)|uint64(len(data))<<22)[:len(dst)+5]
			return append(dst, data...)
		case errors.Is(err, huff0.ErrUseRLE):
			header, literals = header|repeatedLiterals, literals[:1]
		}
	}
	return append(binary.LittleEndian.AppendUint32(dst, header)[:len(dst)+3], literals...)
}

// append appends a sequences section in which each of the three codes has a single symbol, so
// that the bit stream holds nothing but their extra bits.
func (s sequences) append(dst []byte) []byte {
	if s.count == 0 {
		return append(dst, 0)
	}
	if s.count >= 0x80 { // and below 0x7f00, as a block has too few values for more
		dst = append(dst, 0x80|byte(s.count>>8))
	}
	const singleSymbols = 0b01_01_01_00
	literalCode, literalBits := literalLengthCode(s.literals)
	offsetBits := bits.Len(uint(s.offsetValue)) - 1
	dst = append(dst, byte(s.count), singleSymbols, literalCode, byte(offsetBits), byte(s.match-minMatch))

	extra := uint64(s.literals&(1<<literalBits-1) | s.offsetValue&(1<<offsetBits-1)<<literalBits)
	width := literalBits + offsetBits
	var pending uint64
	used := 0
	for i := 0; i < s.count && width > 0; i++ {
		for pending, used = pending|extra<<used, used+width; used >= 8; used -= 8 {
			dst, pending = append(dst, byte(pending)), pending>>8
		}
	}
	return append(dst, byte(pending|1<<used))
}

// literalLengthCode returns the symbol for a length, and how many of its low bits go with it.
func literalLengthCode(length int) (code byte, extraBits int) {
	switch {
	case length < 16:
		return byte(length), 0
	case length < 24:
		return byte(8 + length/2), 1
	case length < 32:
		return byte(14 + length/4), 2
	case length < 48:
		return byte(18 + length/8), 3
	case length < 64:
		return 24, 4
	}
	extraBits = bits.Len(uint(length)) - 1
	return byte(19 + extraBits), extraBits
}
