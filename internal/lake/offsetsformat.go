package lake

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// Every snapshot has a copy of the offsets. Version 1 spells them out, at about 19 bytes for a partition.
// Version 2 packs them into about 7, and is written only for a table of more than mostPlainPartitions.
const (
	plainOffsetsVersion  = 1
	packedOffsetsVersion = 2
	mostPlainPartitions  = 64
)

type storedOffsets struct {
	Version    int                         `json:"version"`
	SnapshotID int64                       `json:"snapshot-id,omitempty"`
	Sinks      map[string]storedCheckpoint `json:"sinks,omitempty"`
	Lost       []string                    `json:"lost,omitempty"`
}

type storedCheckpoint struct {
	Topics map[string]storedTopic `json:"topics,omitempty"`
	State  json.RawMessage        `json:"state,omitempty"`
	Holds  []int64                `json:"holds,omitempty"`
}

type storedTopic struct {
	ID   string          `json:"id,omitempty"`
	Next map[int32]int64 `json:"next,omitzero"`
	// Packed stands for Next. For each partition in order it has two signed varints: by how much its number
	// and its offset differ from those before, or from 0.
	Packed []byte `json:"packed,omitempty"`
}

func (o offsets) encode() (string, error) {
	partitions := 0
	for _, checkpoint := range o.Sinks {
		for _, topic := range checkpoint.Topics {
			partitions += len(topic.Next)
		}
	}
	stored := storedOffsets{plainOffsetsVersion, o.SnapshotID, map[string]storedCheckpoint{}, o.Lost}
	for sink, checkpoint := range o.Sinks {
		topics := map[string]storedTopic{}
		for name, topic := range checkpoint.Topics {
			if partitions > mostPlainPartitions && len(topic.Next) > 1 {
				topics[name] = storedTopic{ID: topic.ID, Packed: packOffsets(topic.Next)}
				stored.Version = packedOffsetsVersion
			} else {
				topics[name] = storedTopic{ID: topic.ID, Next: topic.Next}
			}
		}
		stored.Sinks[sink] = storedCheckpoint{topics, checkpoint.State, checkpoint.Holds}
	}
	text, err := json.Marshal(stored)
	return string(text), err
}

func parseOffsets(text string) (offsets, error) {
	var stored storedOffsets
	err := json.Unmarshal([]byte(text), &stored)
	if stored.Version > packedOffsetsVersion {
		return offsets{}, fmt.Errorf("%s has version %d, from a newer frazil; upgrade this one",
			offsetsKey, stored.Version)
	}
	parsed := offsets{SnapshotID: stored.SnapshotID, Sinks: map[string]Checkpoint{}, Lost: stored.Lost}
	for sink, checkpoint := range stored.Sinks {
		if err == nil {
			parsed.Sinks[sink], err = checkpoint.unpack()
		}
	}
	if err != nil {
		return offsets{}, fmt.Errorf("%s is damaged: %w", offsetsKey, err)
	}
	return parsed, nil
}

func (s storedCheckpoint) unpack() (_ Checkpoint, err error) {
	checkpoint := Checkpoint{State: s.State, Holds: s.Holds}
	if s.Topics != nil {
		checkpoint.Topics = make(map[string]TopicOffsets, len(s.Topics))
	}
	for name, topic := range s.Topics {
		if topic.Packed != nil {
			topic.Next, err = unpackOffsets(topic.Packed)
			if err != nil {
				return Checkpoint{}, fmt.Errorf("topic %s: %w", name, err)
			}
		}
		checkpoint.Topics[name] = TopicOffsets{topic.ID, topic.Next}
	}
	return checkpoint, nil
}

func packOffsets(next map[int32]int64) (packed []byte) {
	var lastPartition, lastOffset int64
	for _, partition := range slices.Sorted(maps.Keys(next)) {
		packed = binary.AppendVarint(packed, int64(partition)-lastPartition)
		packed = binary.AppendVarint(packed, next[partition]-lastOffset)
		lastPartition, lastOffset = int64(partition), next[partition]
	}
	return packed
}

var errBadPacking = errors.New("the packed offsets do not decode")

func unpackOffsets(packed []byte) (map[int32]int64, error) {
	next := map[int32]int64{}
	var partition, offset int64
	for len(packed) > 0 {
		for _, sum := range []*int64{&partition, &offset} {
			difference, size := binary.Varint(packed)
			if size <= 0 {
				return nil, errBadPacking
			}
			*sum, packed = *sum+difference, packed[size:]
		}
		if partition < math.MinInt32 || partition > math.MaxInt32 {
			return nil, errBadPacking
		}
		next[int32(partition)] = offset
	}
	return next, nil
}
