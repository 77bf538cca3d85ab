// Package planner decides what compaction should do next. It is a pure
// function of file sizes and counts: it reads nothing and has no clock, so
// its decisions are tested as text scripts.
package planner

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"
)

// File is a live data file.
type File struct {
	Path string
	// Partition names the spec and the values. Files merge only within one.
	Partition  string
	Size, Rows int64
	// DeadRows counts position deletes. What equality deletes remove is not
	// known until they are converted.
	DeadRows int64
	// Deletes are the delete files that a reader must apply to this file.
	Deletes []*Delete
	// Pinned, if set, says why the file must not be rewritten or dropped.
	// Its delete files may still be folded.
	Pinned string
	// Broken, if set, says why the file takes no part in anything.
	Broken string
	// Settled marks a file that looks small, but came out of a merge that
	// did not reduce the number of files.
	Settled bool
	// Outdated is the way in which the file differs from what the table would write now, if any.
	Outdated Outdated
}

// Outdated is a reason to rewrite a file whatever its size. The greatest that applies counts.
type Outdated int

// The ways in which a file can be outdated.
const (
	UpToDate Outdated = iota
	Unsorted
	OldPartitioning
	DroppedColumn
)

// liveSize estimates the file's size after a rewrite.
func (f *File) liveSize() int64 {
	if f.DeadRows >= f.Rows {
		return 0
	}
	return int64(float64(f.Size) * (1 - f.deadShare()))
}

func (f *File) deadShare() float64 { return float64(f.DeadRows) / float64(max(f.Rows, 1)) }

// Delete is a live delete file or deletion vector.
type Delete struct {
	Path, Partition string
	Size            int64
	Scope           Scope
	// Outdated marks a position delete file in a table whose format wants deletion vectors.
	Outdated bool
}

// Scope says which data files a delete file can affect.
type Scope int

const (
	OneFile   Scope = iota // positions in a single data file
	ManyFiles              // positions in any data file of the partition
	Equality               // values, in older data files
)

// Table is the planner's whole view of a table.
type Table struct {
	UUID    string
	Files   []*File
	Deletes []*Delete
}

// Limits are the thresholds. All must be set.
type Limits struct {
	TargetSize     int64
	MaxGroupSize   int64
	MinFiles       int     // small files of one tier that are worth a merge
	MaxDeadShare   float64 // of a file's rows
	MaxDeleteFiles int     // for one data file
	// Full merges all small files and rewrites every file with a dead row.
	Full bool
	// Slot, which may be zero, leaves the partitions of other slots to other machines.
	Slot Slot
}

// Slot is the Number-th, from 1, of Count disjoint sets of partitions. The zero Slot has them all.
type Slot struct{ Number, Count int }

// inSlot goes by a hash of the table and the partition, so machines agree without hearing from each other.
func (p *planning) inSlot(t Table, partition string) bool {
	return p.Slot.Count == 0 || int(xxh3.HashString(t.UUID+partition)%uint64(p.Slot.Count)) == p.Slot.Number-1
}

// Plan lists the groups in the order in which to run them, and accounts for
// every file that is in none.
type Plan struct {
	Groups []*Group
	Left   []Left
}

// InOtherSlot is the reason for leaving files to another machine.
const InOtherSlot = "in a partition of another --compaction-slot"

// Left counts the files that are left alone for one reason.
type Left struct {
	Reason string
	Files  int
	Bytes  int64
}

// Make plans one pass over the table. Running the pass can make more work,
// since merged files form a higher tier and conversion reveals dead rows.
func Make(t Table, limits Limits) Plan {
	p := planning{Limits: limits, left: map[string]Left{}}
	partitions := map[string][]*File{}
	for _, f := range t.Files {
		partitions[f.Partition] = append(partitions[f.Partition], f)
	}
	p.planConversions(t)
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		if p.inSlot(t, name) {
			p.planPartition(partitions[name])
		} else {
			p.leave(InOtherSlot, partitions[name]...)
		}
	}

	rank(p.groups)
	plan := Plan{Groups: bundle(p.groups)}
	rank(plan.Groups)
	for _, reason := range slices.Sorted(maps.Keys(p.left)) {
		plan.Left = append(plan.Left, p.left[reason])
	}
	return plan
}

type planning struct {
	Limits
	groups []*Group
	left   map[string]Left
}

func (p *planning) leave(reason string, files ...*File) {
	for _, f := range files {
		l := p.left[reason]
		p.left[reason] = Left{reason, l.Files + 1, l.Bytes + f.Size}
	}
}

// rank puts conversions first, because some engines cannot read the table at all until they are
// done. Files with a dropped column follow, as it may hold secrets, and then the rest by gain for cost.
func rank(groups []*Group) {
	slices.SortStableFunc(groups, func(a, b *Group) int {
		if (a.Action == Convert) != (b.Action == Convert) {
			return cmp.Compare(a.Action, b.Action)
		}
		return cmp.Or(cmp.Compare(min(b.count(withDroppedColumn), 1), min(a.count(withDroppedColumn), 1)),
			cmp.Compare(b.Score(), a.Score()))
	})
}
