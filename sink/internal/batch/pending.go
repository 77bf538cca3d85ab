package batch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"frazil/internal/lake"
	"frazil/internal/storage"
	"frazil/schema"
	"frazil/sink/internal/stream"
)

// A commit can fall between two events that belong together. What the second needs to know of the first
// is pending. It holds no values: a deleted row is named by its place in its data file, and a snapshot
// that has the file is held back from expiry.

const (
	pendingVersion = 1
	inlineRows     = 8

	// How long a row waits for its event, in the order of sending.
	pendingPatience = time.Hour
	guessPatience   = time.Minute
)

// pendingRows is what is pending after a commit. Its JSON form is a stored format.
type pendingRows struct {
	Version int `json:"version,omitempty"` // in a file only
	// File, if set, names the file that has the rest.
	File string `json:"file,omitempty"`
	// Departed rows were deleted by key changes whose create halves have not come.
	Departed []pendingRow `json:"departed,omitempty"`
	// Displaced rows have had their keys taken, and their deletes have not come.
	Displaced []pendingRow `json:"displaced,omitempty"`
	// Borrowed are the old keys of create halves that have taken their values before their delete halves came.
	Borrowed []pendingRow `json:"borrowed,omitempty"`
	// Echoes has, by partition, the hash of the key of a delete whose tombstone must not apply.
	Echoes map[string]uint64 `json:"echoes,omitempty"`
	// Owed are a mirror's deletes that found no row. Their Key is the hash of the whole row.
	Owed []pendingRow `json:"owed,omitempty"`

	// displaced has the rows of earlier commits by key, while a fold runs.
	displaced map[uint64][]pendingRow
}

// pendingRow is a row that waits for an event.
type pendingRow struct {
	Key uint64 `json:"key"` // a hash
	// Position and Sent are those of the event that made it wait.
	Position schema.Position `json:"position"`
	Sent     int64           `json:"sent"`
	// GTID is that event's too, in a table without a key.
	GTID uint64 `json:"gtid,omitempty"`
	// Guessed marks a plain delete, which is only kept in case key changes come without headers.
	Guessed bool `json:"guessed,omitempty"`

	Path string `json:"path,omitempty"`
	Row  uint32 `json:"row,omitempty"`
	// Sequence is that of a snapshot which has the file.
	Sequence int64 `json:"sequence,omitempty"`

	version version // in place of those, until it is committed
}

func pendingPath(head *lake.Head, name string) string {
	return storage.Join(lake.IndexOf(head).PendingFolder(), name)
}

// load returns the rows themselves, if they lie in a file. Like the index beside it, that may have been wiped.
func (r *pendingRows) load(ctx context.Context, head *lake.Head) (_ pendingRows, wiped bool, _ error) {
	if r.File == "" {
		return *r, false, nil
	}
	path := pendingPath(head, r.File)
	content, err := lake.IndexOf(head).Store().Read(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		return pendingRows{}, true, nil
	}
	if err != nil {
		return pendingRows{}, false, err
	}
	rows, err := decodePending(content)
	if err != nil {
		return pendingRows{}, false, fmt.Errorf("%s: %w", path, err)
	}
	return rows, false, nil
}

// store returns the rows as the state holds them: in a file, unless they are few.
func (r *pendingRows) store(ctx context.Context, head *lake.Head) (pendingRows, error) {
	if len(r.Departed)+len(r.Displaced)+len(r.Borrowed)+len(r.Owed)+len(r.Echoes) <= inlineRows {
		return *r, nil
	}
	stored := *r
	stored.Version = pendingVersion
	content, err := json.Marshal(stored)
	if err != nil {
		return pendingRows{}, err
	}
	name := fmt.Sprintf("%016x.json", rand.Uint64())
	return pendingRows{File: name}, storage.Put(ctx, lake.IndexOf(head).Store(), pendingPath(head, name), content)
}

// read takes what the head has pending.
func (r *pendingRows) read(ctx context.Context, p *plan) error {
	rows, wiped, err := p.state.Pending.load(ctx, p.head)
	if err != nil {
		return err
	}
	*r, p.lostPending = rows, wiped
	r.displaced = map[uint64][]pendingRow{}
	for _, row := range r.Displaced {
		r.displaced[row.Key] = append(r.displaced[row.Key], row)
	}
	r.Version, r.File, r.Displaced = 0, "", nil
	return nil
}

func decodePending(content []byte) (pendingRows, error) {
	var r pendingRows
	err := json.Unmarshal(content, &r)
	if r.Version > pendingVersion {
		return r, fmt.Errorf("it has version %d, from a newer frazil; upgrade this one", r.Version)
	}
	return r, err
}

func (r *pendingRows) hasDisplaced(key []byte) bool {
	return len(r.displaced) > 0 && r.displaced[xxh3.Hash(key)] != nil
}

// takeDisplaced returns a key's displaced rows, which are pending no more unless they are added again.
func (r *pendingRows) takeDisplaced(key []byte) []pendingRow {
	hash := xxh3.Hash(key)
	rows := r.displaced[hash]
	delete(r.displaced, hash)
	return rows
}

// oldestDisplaced returns the first row that has had its key taken in the transaction of a position.
func (r *pendingRows) oldestDisplaced(key []byte, position schema.Position) (pendingRow, bool) {
	hash := xxh3.Hash(key)
	for _, rows := range [][]pendingRow{r.displaced[hash], r.Displaced} {
		for _, row := range rows {
			if row.Key == hash && sameTransaction(row.Position, position) {
				return row, true
			}
		}
	}
	return pendingRow{}, false
}

// takeEcho forgets the tombstone that a partition was to bring next, and reports whether it was of this key.
func (r *pendingRows) takeEcho(partition stream.Partition, key []byte) bool {
	hash, expected := r.Echoes[partitionName(partition)]
	delete(r.Echoes, partitionName(partition))
	return expected && hash == xxh3.Hash(key)
}

func (r *pendingRows) addEcho(partition stream.Partition, key []byte) {
	if r.Echoes == nil {
		r.Echoes = map[string]uint64{}
	}
	r.Echoes[partitionName(partition)] = xxh3.Hash(key)
}

// unwritten returns the pending rows that are in no file yet.
func (r *pendingRows) unwritten() (versions []version) {
	for _, row := range slices.Concat(r.Departed, r.Displaced) {
		if row.version.event > 0 {
			versions = append(versions, row.version)
		}
	}
	return versions
}

// sequences returns those of the snapshots that key changes need. A plain delete holds none: its row is to go.
func (r *pendingRows) sequences() (sequences []int64) {
	for _, row := range slices.Concat(r.Departed, r.Displaced) {
		if !row.Guessed && row.Path != "" {
			sequences = append(sequences, row.Sequence)
		}
	}
	slices.Sort(sequences)
	return slices.Compact(sequences)
}

// HoldPending has a checkpoint that was made on a fork hold its pending rows in the table, where it is to be committed
// onto a head. It returns the paths of their files, of which the commit must add those that are new.
func HoldPending(
	ctx context.Context, head *lake.Head, checkpoint *lake.Checkpoint, newFiles []*lake.File,
) (map[string]bool, error) {
	state, err := ReadState(*checkpoint)
	if err != nil {
		return nil, err
	}
	pending, _, err := state.Pending.load(ctx, head)
	if err != nil || len(pending.Departed)+len(pending.Displaced) == 0 {
		return nil, err
	}
	live, err := head.Files(ctx)
	if err != nil {
		return nil, err
	}
	isNew, held := map[string]bool{}, map[string]bool{}
	for _, file := range newFiles {
		isNew[file.FilePath()] = true
	}
	for _, rows := range [][]pendingRow{pending.Departed, pending.Displaced} {
		for i, row := range rows {
			held[row.Path] = true
			if isNew[row.Path] {
				rows[i].Sequence = head.Metadata().LastSequenceNumber() + 1
			} else if live.Find(row.Path) != nil {
				rows[i].Sequence = head.Snapshot().SequenceNumber
			}
		}
	}
	state.Pending, err = pending.store(ctx, head)
	checkpoint.State, checkpoint.Holds = state.Encode(), pending.sequences()
	return held, err
}

// findRow returns a row that an earlier commit left pending, if any snapshot still has its file.
func (p *plan) findRow(ctx context.Context, row pendingRow) (version, error) {
	heads := []*lake.Head{p.head}
	for _, snapshot := range p.head.Metadata().Snapshots() { // expiry may have broken the chain of ancestors
		if snapshot.SequenceNumber == row.Sequence {
			old, err := p.head.At(snapshot.SnapshotID)
			if err != nil {
				return version{}, err
			}
			heads = append(heads, old)
		}
	}
	for _, head := range heads {
		file, err := p.rows.findFile(ctx, head, row.Path)
		if file != nil || err != nil {
			return version{file: file, row: row.Row}, err
		}
	}
	return version{}, nil
}

// heldFile is the file of a pending row, with the sequence number of a snapshot that has it.
type heldFile struct {
	file     *lake.File
	sequence int64
}

// findFile returns a head's live file at a path, or nil.
func (r *rowSource) findFile(ctx context.Context, head *lake.Head, path string) (*lake.File, error) {
	if found, known := r.found[path]; known {
		return found.file, nil
	}
	files, err := head.Find(ctx, path)
	if errors.Is(err, lake.ErrNotLive) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.found[path] = heldFile{files[0], head.Snapshot().SequenceNumber}
	return files[0], nil
}

// keepPending puts what is pending into the state, and deletes the rows that were written only for it.
func (p *plan) keepPending(ctx context.Context, change *lake.Change) error {
	pending := p.pending
	for _, key := range slices.Sorted(maps.Keys(pending.displaced)) {
		pending.Displaced = append(pending.Displaced, pending.displaced[key]...)
	}
	for _, at := range p.written.kept {
		RowsToDelete(change, at.path).Add(at.row)
	}
	pending.Departed, pending.Displaced = p.settle(pending.Departed), p.settle(pending.Displaced)
	pending.Borrowed, pending.displaced = p.settle(pending.Borrowed), nil
	p.holds = pending.sequences()
	if len(p.state.Departures) > 0 && p.end > 0 && p.event(p.end-1).Time > p.state.Upgraded {
		p.state.Departures, p.state.Upgraded = nil, 0
	}

	var err error
	p.state.Pending, err = pending.store(ctx, p.head)
	return err
}

// settle names rows by their places in files, and leaves out those that have waited long enough.
func (p *plan) settle(rows []pendingRow) (settled []pendingRow) {
	guesses := 0
	for _, row := range slices.Backward(rows) {
		patience := pendingPatience
		if row.Guessed {
			patience, guesses = guessPatience, guesses+1
		}
		open := p.end > 0 && sameTransaction(row.Position, p.event(p.end-1).Position)
		if !open && p.state.Sent-row.Sent > patience.Microseconds() || row.Guessed && guesses > lastDeletes {
			continue
		}
		switch v := row.version; {
		case v.event > 0:
			at := p.written.kept[v.event]
			row.Path, row.Row, row.Sequence = at.path, at.row, p.head.Metadata().LastSequenceNumber()+1
		case v.file != nil && row.Path == "":
			row.Path, row.Row = v.file.FilePath(), v.row
			row.Sequence = cmp.Or(p.rows.found[row.Path].sequence, p.head.Snapshot().SequenceNumber)
		}
		row.version = version{}
		settled = append(settled, row)
	}
	slices.Reverse(settled)
	return settled
}

// deleteSpentFiles deletes the files that the state named before the commit, and names no more. One that
// it fails to delete only takes space.
func (p *plan) deleteSpentFiles(ctx context.Context) {
	var names []string
	if spent := p.before.Pending.File; spent != "" && spent != p.state.Pending.File {
		names = append(names, spent)
	}
	if len(p.state.Departures) == 0 {
		for _, name := range p.before.Departures {
			names = append(names, name+".arrow")
		}
	}
	for _, name := range names {
		_ = lake.IndexOf(p.head).Store().Delete(ctx, pendingPath(p.head, name))
	}
}
