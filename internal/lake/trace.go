package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apache/iceberg-go/table"
)

// TraceCheckpoint is Checkpoint, but looks for one that is lost to the head among its expired ancestors, which the
// table's earlier metadata files still list. It returns ErrOffsetsLost if those do not reach back to one that has it.
func (h *Head) TraceCheckpoint(ctx context.Context, sink string) (Checkpoint, error) {
	if checkpoint, err := h.Checkpoint(sink); !errors.Is(err, ErrOffsetsLost) {
		return checkpoint, err
	}
	metadata, oldest := h.Metadata(), h.Snapshot()
	earlier := slices.Collect(metadata.PreviousFiles())
	for {
		// Some engines cut a snapshot's link to a parent that they expire, so the oldest is looked up again.
		start := metadata.SnapshotByID(oldest.SnapshotID)
		if start == nil && oldest.ParentSnapshotID != nil {
			start = metadata.SnapshotByID(*oldest.ParentSnapshotID)
		}
		for oldest = range AncestorsOf(metadata, start) {
			if checkpoint, known := checkpointIn(oldest, sink); known {
				return checkpoint, nil
			}
		}
		if len(earlier) == 0 {
			return Checkpoint{}, fmt.Errorf("table %s: %w", h.table.name, ErrOffsetsLost)
		}
		location := earlier[len(earlier)-1].MetadataFile
		earlier = earlier[:len(earlier)-1]
		stored, err := readMetadataFile(ctx, h.Store(), location)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue
		}
		if err != nil {
			return Checkpoint{}, err
		}
		metadata, err = parseDocument(stored)
		if err != nil {
			return Checkpoint{}, fmt.Errorf("read %s: %w", location, err)
		}
	}
}

// checkpointIn returns a sink's checkpoint if a snapshot tells it, which may be that the sink had not begun.
func checkpointIn(snapshot *table.Snapshot, sink string) (_ Checkpoint, known bool) {
	if !WroteSnapshot(snapshot) {
		return Checkpoint{}, IsFirstSnapshot(snapshot)
	}
	all, err := parseOffsets(SummaryOf(snapshot)[offsetsKey])
	return all.Sinks[sink], err == nil && !slices.Contains(all.Lost, sink)
}
