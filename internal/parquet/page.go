package parquet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"
	"sync"

	"frazil/internal/parquet/internal/encoding"
	"frazil/internal/parquet/internal/format"
)

const (
	// maxPageValues bounds the memory for a page's levels, which may compress to a few bytes.
	maxPageValues = 1 << 26
	// maxPooledPage keeps the buffers of one huge page from staying around.
	maxPooledPage = 4 << 20
)

// page is a decoded data page, and the dictionary of its chunk.
type page struct {
	// The unread rest of the page. Its values are either plain or indices into the dictionary.
	definitions, repetitions []uint8
	plain                    []byte
	indices                  []uint32
	indexed                  bool

	dictionary encoding.Dictionary

	raw         []byte
	levelBuffer []uint8
	indexBuffer []uint32
	transcoder  encoding.Transcoder
}

// pages keeps the buffers of page between files, of which compaction reads many small ones.
var pages = sync.Pool{New: func() any { return new(page) }}

func (p *page) release() {
	p.plain = nil
	if max(cap(p.raw), cap(p.levelBuffer), len(p.dictionary.Plain())) <= maxPooledPage {
		pages.Put(p)
	}
}

// decode loads a data page or a dictionary page of a column.
func (p *page) decode(h format.PageHeader, body []byte, codec format.Codec, n *node, width int) (err error) {
	if err := checkPage(h, body); err != nil {
		return err
	}
	if h.RawSize > encoding.MaxPageSize || h.Values > maxPageValues {
		return fmt.Errorf("a page of %d bytes and %d values is too large", h.RawSize, h.Values)
	}
	levels, values := body[:h.RepetitionSize+h.DefinitionSize], body[h.RepetitionSize+h.DefinitionSize:]
	if codec != format.Uncompressed && !h.Uncompressed {
		const slack = 32 // with room to overrun, zstd copies in whole words
		p.raw = encoding.Resize(p.raw, int(h.RawSize)-len(levels)+slack)[:int(h.RawSize)-len(levels)]
		if err := encoding.DecompressValues(codec, p.raw, values, int(h.Values-h.Nulls)); err != nil {
			return err
		}
		values = p.raw
	}

	count := int(h.Values)
	if h.Type == format.DictionaryPage {
		plain, err := p.transcoder.Plain(values, count, format.Plain, n.Type, width)
		if err == nil {
			p.dictionary.Load(plain, count, width)
		}
		return err
	}

	p.levelBuffer = encoding.Resize(p.levelBuffer, count*int(1+min(n.repetition, 1)))
	p.definitions, p.repetitions = p.levelBuffer[:count], p.levelBuffer[count:]
	repetitions, definitions := levels[:h.RepetitionSize], levels[h.RepetitionSize:]
	if h.Type == format.DataPageV1 {
		repetitions, values, err = cutLevels(values, h.RepetitionEncoding, count, n.repetition)
		if err != nil {
			return err
		}
		definitions, values, err = cutLevels(values, h.DefinitionEncoding, count, n.definition)
		if err != nil {
			return err
		}
	}
	if err := decodeLevels(p.repetitions, repetitions, n.repetition); err != nil {
		return err
	}
	if err := decodeLevels(p.definitions, definitions, n.definition); err != nil {
		return err
	}
	return p.decodeValues(values, countLevel(p.definitions, n.definition), h.Encoding, n, width)
}

func checkPage(h format.PageHeader, body []byte) error {
	if h.HasCRC && crc32.ChecksumIEEE(body) != h.CRC {
		return errors.New("a page does not match its checksum")
	}
	return nil
}

// cutLevels splits the levels off a page of version 1, and returns them in the RLE encoding.
func cutLevels(data []byte, how format.Encoding, count int, maxLevel uint8) (levels, rest []byte, err error) {
	width := bits.Len8(maxLevel)
	switch {
	case maxLevel == 0:
		return nil, data, nil
	case how == format.RLE && len(data) >= 4 && int(binary.LittleEndian.Uint32(data)) <= len(data)-4:
		levels, rest = encoding.Cut(data, 0)
		return levels, rest, nil
	case how == format.BitPacked && count*width <= len(data)*8:
		unpacked := make([]uint8, count) // the deprecated layout has the most significant bit first
		for bit := range count * width {
			unpacked[bit/width] = unpacked[bit/width]<<1 | data[bit/8]>>(7-bit%8)&1
		}
		return encoding.AppendRLE(nil, unpacked, width), data[(count*width+7)/8:], nil
	}
	return nil, nil, encoding.ErrTruncated
}

func decodeLevels(levels []uint8, data []byte, maxLevel uint8) error {
	if maxLevel == 0 {
		clear(levels)
		return nil
	}
	if err := encoding.DecodeRLE(levels, data, bits.Len8(maxLevel)); err != nil {
		return err
	}
	if len(levels) > countLevel(levels, maxLevel) && slices.Max(levels) > maxLevel {
		return errors.New("a page has a level that its column cannot have")
	}
	return nil
}

func (p *page) decodeValues(data []byte, count int, how format.Encoding, n *node, width int) (err error) {
	p.indexed = count > 0 && (how == format.RLEDictionary || how == format.PlainDictionary)
	if !p.indexed {
		p.plain, err = p.transcoder.Plain(data, count, how, n.Type, width)
		return err
	}
	if len(data) == 0 {
		return encoding.ErrTruncated
	}
	p.indexBuffer = encoding.Resize(p.indexBuffer, count)
	p.indices = p.indexBuffer
	if err := encoding.DecodeRLE(p.indices, data[1:], int(data[0])); err != nil {
		return err
	}
	if int(slices.Max(p.indices)) >= p.dictionary.Len() {
		return errors.New("a page refers to a value that its dictionary lacks")
	}
	return nil
}
