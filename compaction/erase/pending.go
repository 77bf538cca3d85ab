package erase

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"frazil/indexer/writer"
	"frazil/internal/lake"
	"frazil/internal/memory"
	"frazil/internal/storage"
)

// A sink that has had one half of a key change needs the deleted row for the other half. Its state names
// that row by file, position and snapshot, all of which an erasure may take away. So before snapshots
// expire, such rows are copied to a new file, in which they are deleted too, and the state is made to name
// the copies. The subject's own are left behind.

// object is a JSON object of which only some members are known. The others are kept as they are.
type object map[string]json.RawMessage

// get leaves value as it is if the member is absent.
func (o object) get(name string, value any) error {
	if o[name] == nil {
		return nil
	}
	return json.Unmarshal(o[name], value)
}

func (o object) set(name string, value any) {
	o[name], _ = json.Marshal(value) // only numbers, strings and what has been parsed are set
}

// pending is what one sink's checkpoint has pending.
type pending struct {
	checkpoint lake.Checkpoint
	state      object
	// body has the lists. It lies in the state, or in a file that the state names.
	body  object
	file  string
	lists map[string][]object
}

func pendingPath(head *lake.Head, name string) string {
	return storage.Join(lake.IndexOf(head).PendingFolder(), name)
}

func readPending(ctx context.Context, head *lake.Head, sink string) (*pending, error) {
	checkpoint, err := head.Checkpoint(sink)
	p := &pending{checkpoint: checkpoint, lists: map[string][]object{}}
	if errors.Is(err, lake.ErrOffsetsLost) || err == nil && len(checkpoint.State) == 0 {
		return p, nil
	}
	if err == nil {
		err = errors.Join(json.Unmarshal(checkpoint.State, &p.state),
			p.state.get("pending", &p.body), p.body.get("file", &p.file))
	}
	if err == nil && p.file != "" {
		var content []byte
		content, err = lake.IndexOf(head).Store().Read(ctx, pendingPath(head, p.file))
		if err == nil {
			p.body = nil
			err = json.Unmarshal(content, &p.body)
		}
	}
	for _, list := range []string{"departed", "displaced"} {
		var rows []object
		if err = errors.Join(err, p.body.get(list, &rows)); len(rows) > 0 {
			p.lists[list] = rows
		}
	}
	return p, err
}

// store returns the checkpoint with the lists as they are now. A file that it replaces stays, as the sink
// may be about to read it; it holds no values.
func (p *pending) store(ctx context.Context, head *lake.Head) (_ lake.Checkpoint, err error) {
	for list, rows := range p.lists {
		p.body.set(list, rows)
	}
	if p.file == "" {
		p.state.set("pending", p.body)
	} else {
		name := fmt.Sprintf("%016x.json", rand.Uint64())
		content, _ := json.Marshal(p.body) // it has been parsed
		if err := storage.Put(ctx, lake.IndexOf(head).Store(), pendingPath(head, name), content); err != nil {
			return lake.Checkpoint{}, err
		}
		p.state.set("pending", map[string]string{"file": name})
	}
	p.checkpoint.State, err = json.Marshal(p.state)
	return p.checkpoint, err
}

// pendingFile is the pending rows in one data file.
type pendingFile struct {
	sequence int64 // of a snapshot that has the file
	rows     map[uint32][]object
}

// byFile adds the rows that name a snapshot before a sequence number, and reports whether there are any.
func (p *pending) byFile(files map[string]*pendingFile, before int64) (found bool, _ error) {
	for _, rows := range p.lists {
		for _, row := range rows {
			var path string
			var position uint32
			var sequence int64
			err := errors.Join(row.get("path", &path), row.get("row", &position), row.get("sequence", &sequence))
			if err != nil {
				return false, err
			}
			if path == "" || sequence >= before {
				continue
			}
			if files[path] == nil {
				files[path] = &pendingFile{rows: map[uint32][]object{}}
			}
			file := files[path]
			file.sequence = max(file.sequence, sequence)
			file.rows[position] = append(file.rows[position], row)
			found = true
		}
	}
	return found, nil
}

// sequences returns those of the snapshots, from one on, that key changes need.
func (p *pending) sequences(from int64) (sequences []int64) {
	for _, rows := range p.lists {
		for _, row := range rows {
			var sequence int64
			if row.get("sequence", &sequence) == nil && sequence >= from && row["guessed"] == nil {
				sequences = append(sequences, sequence)
			}
		}
	}
	slices.Sort(sequences)
	return slices.Compact(sequences)
}

// carryPending makes the sinks' pending rows independent of the snapshots before a clean one, which is
// none to expire. Rows that become pending later name that snapshot or a newer one.
func (e *Erasure) carryPending(ctx context.Context, clean *lake.Head) error {
	_, err := e.table.Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		return e.carry(ctx, head, clean.Snapshot().SequenceNumber)
	})
	if err != nil {
		return fmt.Errorf("keep the rows of key changes that are under way: %w", err)
	}
	return nil
}

func (e *Erasure) carry(ctx context.Context, head *lake.Head, before int64) (*lake.Change, error) {
	sinks, err := head.Sinks()
	if err != nil {
		return nil, err
	}
	change := &lake.Change{
		Checkpoints: map[string]lake.Checkpoint{}, DeleteRows: map[string]*roaring.Bitmap{}, Rewrite: true,
	}
	files, concerned := map[string]*pendingFile{}, map[string]*pending{}
	for _, sink := range sinks {
		p, err := readPending(ctx, head, sink)
		if errors.Is(err, fs.ErrNotExist) {
			change.Summary = purpose // either it was wiped, or the sink has moved on and this commit conflicts
			continue
		}
		var found bool
		if err == nil {
			found, err = p.byFile(files, before)
		}
		if err != nil {
			return nil, fmt.Errorf("the state of sink %s: %w", sink, err)
		}
		if found {
			concerned[sink] = p
		}
	}

	w := writer.New(head, e.options.Indexer, writer.Options{TargetFileSize: e.options.TargetFileSize})
	defer w.Abort()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := e.copyPending(ctx, head, w, path, files[path]); err != nil {
			return nil, err
		}
	}
	change.Add, err = w.Close(ctx)
	if err != nil || len(change.Add) == 0 {
		return change, err
	}
	e.carried = 0
	for _, file := range change.Add {
		change.DeleteRows[file.FilePath()] = roaring.Flip(roaring.New(), 0, uint64(file.Count()))
		e.carried += file.Count()
	}
	change.Summary = purpose
	for sink, p := range concerned {
		p.checkpoint.Holds = p.sequences(before)
		change.Checkpoints[sink], err = p.store(ctx, head)
		if err != nil {
			return nil, err
		}
	}
	return change, nil
}

// copyPending writes the pending rows of one file that are not the subject's, and makes them name their copies.
func (e *Erasure) copyPending(
	ctx context.Context, head *lake.Head, w *writer.Writer, path string, p *pendingFile,
) error {
	file, err := findAt(ctx, head, p.sequence, path)
	if file == nil {
		return err // the sink could not find it either
	}
	release, err := head.Table().Lake().Budget().Reserve(ctx, memory.Maintenance, head.ReadBytes(file))
	if err != nil {
		return err
	}
	defer release()

	positions := slices.Sorted(maps.Keys(p.rows))
	fetch := func(schema *iceberg.Schema) iter.Seq2[arrow.RecordBatch, error] {
		return head.FetchBatches(ctx, file, schema, slices.Clone(positions))
	}
	erased, err := e.search.rowsOfSubject(fetch)
	if err != nil {
		return err
	}
	for _, at := range slices.Backward(erased.ToArray()) {
		positions = slices.Delete(positions, int(at), int(at)+1)
	}
	if len(positions) == 0 {
		return nil
	}
	for rows, err := range fetch(head.Schema()) {
		var placements writer.Placements
		if err == nil {
			placements, err = w.Write(ctx, writer.Chunk{Rows: rows, Schema: head.Schema()})
		}
		if err != nil {
			return err
		}
		for run := range placements.Runs() {
			for i := range run.Len {
				for _, row := range p.rows[positions[run.Row+i]] {
					row.set("path", run.Path)
					row.set("row", run.Position+uint32(i))
					row.set("sequence", head.Metadata().LastSequenceNumber()+1)
				}
			}
		}
		positions = positions[rows.NumRows():]
	}
	return nil
}

// findAt returns a data file of the head or of the snapshot with a sequence number, or nil.
func findAt(ctx context.Context, head *lake.Head, sequence int64, path string) (*lake.File, error) {
	for _, snapshot := range head.Metadata().Snapshots() {
		if snapshot.SnapshotID != head.SnapshotID() && snapshot.SequenceNumber != sequence {
			continue
		}
		at, err := head.At(snapshot.SnapshotID)
		if err != nil {
			return nil, err
		}
		if files, err := at.Find(ctx, path); err == nil {
			return files[0], nil
		} else if !errors.Is(err, lake.ErrNotLive) {
			return nil, err
		}
	}
	return nil, nil
}

// rowsOfSubject returns the rows that match in any schema, or that have the key of one which does.
func (s *search) rowsOfSubject(scan scanner) (*roaring.Bitmap, error) {
	rows, err := s.keys.find(scan)
	for _, f := range s.subject.filters {
		var matches *roaring.Bitmap
		if err == nil {
			matches, err = selectRows(scan(f.Schema()), f.Matching)
		}
		if err == nil {
			rows.Or(matches)
		}
	}
	return rows, err
}
