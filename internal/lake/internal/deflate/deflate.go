// Package deflate compresses the table's small files. It keeps its compressors, which cost more to make than to use,
// and makes gzip files of pieces that need be compressed only once.
package deflate

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"
)

var compressors = sync.Pool{New: func() any {
	compressor, _ := flate.NewWriter(nil, flate.BestSpeed) // fails only for a level that does not exist
	return compressor
}}

// Compress returns a whole stream of deflate.
func Compress(text []byte) []byte { return compress(text, (*flate.Writer).Close) }

func compress(text []byte, end func(*flate.Writer) error) []byte {
	compressor := compressors.Get().(*flate.Writer)
	defer compressors.Put(compressor)
	var packed bytes.Buffer // which takes any write
	compressor.Reset(&packed)
	_, _ = compressor.Write(text)
	_ = end(compressor)
	return bytes.Clone(packed.Bytes())
}

// Piece is some text in blocks of deflate that refer to nothing before them, and end at a whole byte.
type Piece struct {
	packed []byte
	size   int
	// change turns the checksum of any text with that many zeros after it into that of the text with the piece.
	change uint32
}

// NewPiece compresses a text.
func NewPiece(text []byte) Piece {
	return Piece{compress(text, (*flate.Writer).Flush), len(text), crc32.ChecksumIEEE(text) ^ withZeros(0, len(text))}
}

var zeros [32 << 10]byte

func withZeros(checksum uint32, n int) uint32 {
	for ; n > 0; n -= len(zeros) {
		checksum = crc32.Update(checksum, crc32.IEEETable, zeros[:min(n, len(zeros))])
	}
	return checksum
}

const (
	gzipHeader = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff" // no name, time or system
	lastBlock  = "\x01\x00\x00\xff\xff"                     // stored, and empty
)

// Gzip returns a gzip file of the pieces' texts. It has one member, as Java may stop reading after the first.
func Gzip(pieces ...Piece) []byte {
	parts := [][]byte{[]byte(gzipHeader)}
	var checksum, size uint32
	for _, piece := range pieces {
		parts = append(parts, piece.packed)
		checksum, size = withZeros(checksum, piece.size)^piece.change, size+uint32(piece.size)
	}
	end := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32([]byte(lastBlock), checksum), size)
	return bytes.Join(append(parts, end), nil)
}
