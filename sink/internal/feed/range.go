package feed

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"frazil/sink/internal/stream"
)

// Range is an unbroken part of a partition's log, still compressed. Offsets in it that have no
// record belong to transaction markers, to aborted transactions or to compacted records.
type Range struct {
	Partition stream.Partition
	TopicID   string
	// From and To bound the offsets that the range accounts for.
	From, To int64
	// Bounds are the partition's.
	Bounds Bounds
	// Replica is the broker in the client's rack to ask next, or -1.
	Replica int32
	// Err is the broker's refusal, such as kerr.OffsetOutOfRange.
	Err error
	// CompactedTo is the offset after the last one that log compaction has emptied in the range, or zero.
	CompactedTo int64
	// BatchBytes is the size of the last batch that the broker began to send, or zero.
	BatchBytes int

	batches []batch
	size    int
	// responseSize is that of all the batches which share their memory with these.
	responseSize int
}

// batch is one of Kafka's record batches that has records to deliver.
type batch struct {
	data []byte
	end  int64
}

// Places in a record batch's header. The first three are those of the older message sets too.
const (
	atLength     = 8
	afterLength  = 12
	atMagic      = 16
	atChecksum   = 17
	atAttributes = 21
	atLastDelta  = 23
	atFirstTime  = 27
	atLastTime   = 35
	atProducer   = 43
	atCount      = 57
	headerSize   = 61

	batchMagic = 2
)

// A batch's attributes.
const (
	codecBits     = 7
	appendTime    = 1 << 3 // the broker's time stands for all the records'
	transactional = 1 << 4
	control       = 1 << 5
)

func newRange(want Want, p *kmsg.FetchResponseTopicPartition) *Range {
	r := &Range{
		Partition: stream.Partition{Topic: want.Topic.Name, Number: want.Number},
		TopicID:   want.Topic.ID(),
		From:      want.Offset,
		To:        want.Offset,
		Bounds:    Bounds{Start: p.LogStartOffset, End: p.LastStableOffset},
		Replica:   p.PreferredReadReplica,
	}
	if p.LastStableOffset < 0 {
		r.Bounds.End = p.HighWatermark
	}
	if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
		r.Err = fmt.Errorf("fetch %s: %w", r.Partition, err)
		return r
	}
	r.split(p.RecordBatches, p.AbortedTransactions)
	return r
}

// split finds the batches by their headers alone. The last one may be cut short.
func (r *Range) split(data []byte, aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction) {
	for len(data) > atMagic {
		size := afterLength + int64(binary.BigEndian.Uint32(data[atLength:]))
		r.BatchBytes = int(min(size, maxLetterBytes))
		if size > int64(len(data)) {
			return
		}
		first, isBatch := int64(binary.BigEndian.Uint64(data)), data[atMagic] >= batchMagic
		if size <= atMagic || isBatch && size < headerSize {
			r.Err = fmt.Errorf("fetch %s: the batch at offset %d is damaged", r.Partition, first)
			return
		}
		b, deliver := batch{data: data[:size], end: first + 1}, true
		if first > r.To {
			r.CompactedTo = first
		}
		if isBatch {
			b.end += int64(binary.BigEndian.Uint32(data[atLastDelta:]))
			if int64(binary.BigEndian.Uint32(data[atCount:])) < b.end-first {
				r.CompactedTo = b.end
			}
			attributes := binary.BigEndian.Uint16(data[atAttributes:])
			producer := int64(binary.BigEndian.Uint64(data[atProducer:]))
			begun := func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
				return t.ProducerID == producer && t.FirstOffset <= first
			}
			switch {
			case attributes&control != 0: // the producer's transaction ends here
				aborted = slices.DeleteFunc(aborted, begun)
				deliver = false
			case attributes&transactional != 0:
				deliver = !slices.ContainsFunc(aborted, begun)
			}
		}
		if deliver && b.end > r.To {
			r.batches = append(r.batches, b)
			r.size += len(b.data)
		}
		r.To = max(r.To, b.end)
		data = data[size:]
	}
}

// Offsets implements stream.Range.
func (r *Range) Offsets() (from, to int64) { return r.From, r.To }

// Size implements stream.Range.
func (r *Range) Size() int { return r.size }

// Boundary implements stream.Range: a batch is decompressed whole.
func (r *Range) Boundary(offset int64) int64 {
	if i := r.batchAt(offset - 1); i < len(r.batches) {
		return r.batches[i].end
	}
	return r.To
}

// batchAt returns the place of the first batch that ends after an offset.
func (r *Range) batchAt(offset int64) int {
	return sort.Search(len(r.batches), func(i int) bool { return r.batches[i].end > offset })
}

// Detached implements stream.Range: it copies the batches out of their response, unless they are much of it.
func (r *Range) Detached() stream.Range {
	if 3*r.size >= r.responseSize {
		return r
	}
	detached := *r
	detached.responseSize = r.size
	detached.batches = make([]batch, len(r.batches))
	for i, b := range r.batches {
		detached.batches[i] = batch{bytes.Clone(b.data), b.end}
	}
	return &detached
}

// Items implements stream.Range.
func (r *Range) Items(from int64) iter.Seq2[stream.Item, error] {
	return func(yield func(stream.Item, error) bool) {
		reader := readers.Get().(*reader)
		defer readers.Put(reader)
		for _, b := range r.batches[r.batchAt(from):] {
			more, err := reader.read(r.Partition, b, from, yield)
			if err != nil {
				yield(stream.Item{}, fmt.Errorf("read %s from offset %d: %w", r.Partition, from, err))
			}
			if !more {
				return
			}
			from = b.end
		}
	}
}
