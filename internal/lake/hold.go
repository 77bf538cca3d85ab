package lake

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"
)

// A hold keeps a snapshot that a checkpoint needs from expiry. It is a tag, since every engine honours those.

const holdPrefix = "frazil-hold-"

// HoldAge is how long a hold lasts at most, so that a table which has gone quiet does not keep deleted rows for ever.
const HoldAge = 7 * 24 * time.Hour

// IsHold reports whether a tag is a hold.
func IsHold(name string) bool { return strings.HasPrefix(name, holdPrefix) }

// HoldsIn returns the sequence numbers of the snapshots that the checkpoints in a snapshot need.
func HoldsIn(snapshot *table.Snapshot) []int64 {
	all, _ := parseOffsets(SummaryOf(snapshot)[offsetsKey]) // Checkpoint reports what is wrong with them
	return all.holds()
}

func (o offsets) holds() (sequences []int64) {
	for _, checkpoint := range o.Sinks {
		sequences = append(sequences, checkpoint.Holds...)
	}
	return sequences
}

// hold gives holds to some snapshots, unless they are gone already, and takes them from all others. It leaves alone
// the tags that the request removes anyway.
func (r *request) hold(sequences []int64, removed []string) {
	wanted := map[string]*table.Snapshot{}
	if len(sequences) > 0 {
		snapshots := append(slices.Clip(r.head.metadata.Snapshots()), *r.snapshot.snapshot)
		for i, s := range snapshots {
			if slices.Contains(sequences, s.SequenceNumber) {
				wanted[holdPrefix+strconv.FormatInt(s.SequenceNumber, 10)] = &snapshots[i]
			}
		}
	}
	for name := range r.head.metadata.Refs() {
		if IsHold(name) && wanted[name] == nil && !slices.Contains(removed, name) {
			r.update(table.NewRemoveSnapshotRefUpdate(name))
		}
		delete(wanted, name)
	}
	for name, s := range wanted {
		// A tag's age is that of its snapshot.
		maxAge := r.head.table.lake.Now().Add(HoldAge).UnixMilli() - s.TimestampMs
		r.update(table.NewSetSnapshotRefUpdate(name, s.SnapshotID, table.TagRef, maxAge, 0, 0))
	}
}
