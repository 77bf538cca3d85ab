package lake

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/iceberg-go/table"
)

// offsetsKey names both the entry in a snapshot's summary and the table property that repeats it.
const offsetsKey = "frazil.offsets"

// ErrOffsetsLost means that a sink has written to the table, but that other engines have expired
// every snapshot that could tell how far the current one goes (rule 6).
var ErrOffsetsLost = errors.New("the snapshots that held the table's offsets have been expired")

// Checkpoint is how far one sink has come in a table.
type Checkpoint struct {
	Topics map[string]TopicOffsets `json:"topics,omitempty"`
	// State is whatever else the sink must commit atomically with its offsets.
	State json.RawMessage `json:"state,omitempty"`
	// Holds are the sequence numbers of the snapshots whose files the state needs. One may be that of the snapshot
	// which the checkpoint is committed in.
	Holds []int64 `json:"holds,omitempty"`
}

// TopicOffsets is a sink's place in one topic.
type TopicOffsets struct {
	// ID tells the topic from an earlier one of the same name. It is empty if that is not known.
	ID string `json:"id,omitempty"`
	// Next is each partition's first offset that the table does not hold. A partition without an
	// entry is at the start of its log.
	Next map[int32]int64 `json:"next"`
}

// offsets is all sinks' checkpoints.
type offsets struct {
	SnapshotID int64 // in the property only
	Sinks      map[string]Checkpoint
	Lost       []string // sinks whose checkpoints are not known; the property may still have their last
}

func (o offsets) sinks() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(o.Lost), maps.Keys(o.Sinks)))))
}

// with returns the offsets with some sinks' checkpoints replaced.
func (o offsets) with(checkpoints map[string]Checkpoint) offsets {
	next := offsets{Sinks: map[string]Checkpoint{}}
	maps.Copy(next.Sinks, o.Sinks)
	maps.Copy(next.Sinks, checkpoints)
	next.Lost = slices.DeleteFunc(slices.Clone(o.Lost), func(sink string) bool {
		_, known := next.Sinks[sink]
		return known
	})
	return next
}

// repeatedAfter returns the offsets as the property repeats them. It keeps the last checkpoints of the sinks that are
// lost, since their recovery needs the state in those.
func (o offsets) repeatedAfter(h *Head) offsets {
	repeated := o.with(nil)
	for _, sink := range o.Lost {
		if last, known := h.LastCheckpoint(sink); known {
			repeated.Sinks[sink] = last
		}
	}
	return repeated
}

// WroteSnapshot reports whether frazil wrote a snapshot, which therefore holds the offsets.
func WroteSnapshot(snapshot *table.Snapshot) bool {
	return SummaryOf(snapshot)[offsetsKey] != ""
}

// offsets returns the offsets in the nearest ancestor that frazil wrote. If expiry has removed that snapshot, the
// table property stands in, provided that the retained history begins right after it (rule 6).
func (h *Head) offsets() (offsets, error) {
	var oldest *table.Snapshot
	for oldest = range h.Ancestors() {
		if WroteSnapshot(oldest) {
			return parseOffsets(SummaryOf(oldest)[offsetsKey])
		}
	}
	if oldest == nil || IsFirstSnapshot(oldest) || h.properties[offsetsKey] == "" {
		return offsets{}, nil
	}
	repeated, err := parseOffsets(h.properties[offsetsKey])
	if err != nil || oldest.ParentSnapshotID != nil && *oldest.ParentSnapshotID == repeated.SnapshotID {
		for _, sink := range repeated.Lost {
			delete(repeated.Sinks, sink)
		}
		return repeated, err
	}
	return offsets{Lost: repeated.sinks()}, nil
}

// Checkpoint returns how far a sink has come: the zero Checkpoint if it has not begun, and
// ErrOffsetsLost if that is no longer known. The caller may modify the result.
func (h *Head) Checkpoint(sink string) (Checkpoint, error) {
	all, err := h.offsets()
	if err == nil && slices.Contains(all.Lost, sink) {
		err = ErrOffsetsLost
	}
	if err != nil {
		return Checkpoint{}, fmt.Errorf("table %s: %w", h.table.name, err)
	}
	return all.Sinks[sink], nil
}

// LastCheckpoint returns the checkpoint of frazil's last commit, if the table still has a copy. After a
// rollback it may be ahead of the head.
func (h *Head) LastCheckpoint(sink string) (checkpoint Checkpoint, known bool) {
	repeated, _ := parseOffsets(h.properties[offsetsKey]) // Checkpoint reports what is wrong with it
	checkpoint, known = repeated.Sinks[sink]
	return checkpoint, known
}

// Sinks returns the sorted names of the sinks that have written to the table.
func (h *Head) Sinks() ([]string, error) {
	all, err := h.offsets()
	return all.sinks(), err
}
