package encoding

import (
	"bytes"
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/huff0"

	"frazil/internal/parquet/internal/format"
)

// The library decodes a strided frame's sequences one by one, though they are all the same. Knowing that, it is enough
// to deal the literals out.

// stridedDecoder holds the memory for reading strided frames.
type stridedDecoder struct {
	literals, expected []byte
	huffman            huff0.Scratch
}

var stridedDecoders = sync.Pool{New: func() any { return new(stridedDecoder) }}

// DecompressValues is Decompress for a page's count plain values.
func DecompressValues(codec format.Codec, raw, data []byte, count int) error {
	if codec == format.Zstd && readStrided(raw, data, count) {
		return nil
	}
	return Decompress(codec, raw, data)
}

// readStrided fills raw if a frame is just as appendStrided writes one with sequences. It leaves all else, and
// all errors, to the library.
func readStrided(raw, frame []byte, count int) bool {
	if count < minStridedValues || len(raw) > maxBlockSize || len(raw)%count != 0 {
		return false
	}
	d := stridedDecoders.Get().(*stridedDecoder)
	defer stridedDecoders.Put(d)
	d.expected = appendFrameHeader(d.expected[:0], len(raw))
	frame, isOurs := bytes.CutPrefix(frame, d.expected)
	if !isOurs {
		return false
	}

	const atMatch = 4 // in the section of one sequence
	literals, section, frame, ok := d.cutBlock(frame, false)
	if !ok || len(section) <= atMatch {
		return false
	}
	stride, first, match := len(raw)/count, len(literals), int(section[atMatch])+minMatch
	head, rest := stridedSequences(count, stride, first, match)
	if stride > maxStride || match > min(maxMatch, stride-1) || first < stride || first+match > 2*stride ||
		!d.isSection(section, head) {
		return false
	}
	copy(raw, literals)
	run := raw[first : first+match]
	copy(run, raw[first-stride:])

	literals, section, frame, ok = d.cutBlock(frame, true)
	raw = raw[first+match:]
	if !ok || len(frame) > 0 || len(literals) != len(raw)-rest.count*match || !d.isSection(section, rest) {
		return false
	}
	scatter(raw, literals, run, rest)
	return true
}

func (d *stridedDecoder) isSection(section []byte, s sequences) bool {
	d.expected = s.append(d.expected[:0])
	return bytes.Equal(section, d.expected)
}

// cutBlock returns the literals of a frame's next block, which are valid until the next call, its sequences
// section, and the rest of the frame.
func (d *stridedDecoder) cutBlock(frame []byte, last bool) (literals, section, rest []byte, ok bool) {
	const blockHeader, widestHeader = 3, 5
	if len(frame) < blockHeader+widestHeader {
		return nil, nil, nil, false
	}
	header := binary.LittleEndian.Uint64(frame)
	size := int(header & 0xffffff >> 3)
	if header&1 == 1 != last || header>>1&3 != compressedBlock || size < widestHeader || size > len(frame)-blockHeader {
		return nil, nil, nil, false
	}
	block, rest := frame[blockHeader:][:size], frame[blockHeader+size:]
	switch header >>= 8 * blockHeader; header & 15 {
	case widestLiterals:
		length := int(header & 0xffffff >> 4)
		if block = block[3:]; length <= len(block) {
			return block[:length], block[length:], rest, true
		}
	case widestLiterals | codedLiterals:
		length, coded := int(header>>4&(1<<18-1)), int(header>>22)
		if block = block[widestHeader:]; coded <= len(block) && length <= maxBlockSize {
			literals, ok = d.decodeLiterals(block[:coded], length)
			return literals, block[coded:], rest, ok
		}
	}
	return nil, nil, nil, false
}

func (d *stridedDecoder) decodeLiterals(coded []byte, length int) ([]byte, bool) {
	table, streams, err := huff0.ReadTable(coded, &d.huffman)
	if err != nil {
		return nil, false
	}
	d.literals = Resize(d.literals, length)
	literals, err := table.Decoder().Decompress4X(d.literals[:0:length], streams)
	return literals, err == nil && len(literals) == length
}

// scatter undoes gather. While there is room, it copies fixed sizes, whose excess the next copy overwrites.
func scatter(raw, literals, run []byte, s sequences) {
	const short, long = 8, 48
	var padded [long]byte
	copy(padded[:], run)
	to, from, left, stride := 0, 0, s.count, s.literals+s.match
	if s.literals <= short && s.match <= short {
		for ; left > 0 && from+short <= len(literals) && to+2*short <= len(raw); left-- {
			*(*[short]byte)(raw[to:]) = [short]byte(literals[from:])
			*(*[short]byte)(raw[to+s.literals:]) = [short]byte(padded[:])
			to, from = to+stride, from+s.literals
		}
	} else if s.literals <= long {
		for ; left > 0 && from+long <= len(literals) && to+2*long <= len(raw); left-- {
			value := [long]byte(literals[from:])
			*(*[long]byte)(raw[to:]) = value
			*(*[long]byte)(raw[to+s.literals:]) = padded
			to, from = to+stride, from+s.literals
		}
	}
	for ; left > 0; left-- {
		copy(raw[to:], literals[from:from+s.literals])
		copy(raw[to+s.literals:], run)
		to, from = to+stride, from+s.literals
	}
	copy(raw[to:], literals[from:])
}
