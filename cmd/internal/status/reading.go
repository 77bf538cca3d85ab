package status

import (
	"context"
	"errors"
	"slices"
	"time"

	"frazil/compaction"
	"frazil/internal/lake"
)

// A reading is what the catalog and the storage said about a table at one time.
type reading struct {
	at  time.Time
	err error // why the table itself could not be loaded

	table       Table // without its state, sinks and alerts, which describe adds
	checkpoints map[string]lake.Checkpoint
	ends        map[string]map[int32]int64
	notes       []*note
	notesFolder string
	notesErr    error
}

// problem adds a failure to read one part of the table to its problems.
func (r *reading) problem(part string, err error) {
	if err != nil {
		r.table.Problems = append(slices.Clip(r.table.Problems), part+": "+err.Error())
	}
}

func (m *Monitor) read(ctx context.Context, catalog Catalog, name string, depth Depth) *reading {
	r, head := m.readBrief(ctx, catalog, name, depth)
	if head != nil && depth >= Normal {
		var err error
		r.table.Index, err = m.options.Indexer.Coverage(ctx, head)
		r.problem("index", err)
		r.readMaintenance(ctx, head, map[Depth]int{Normal: 3, Full: 30}[depth])
	}
	return r
}

// readBrief reads what the table's metadata and the notes say. The head is nil if r.err is not.
func (m *Monitor) readBrief(ctx context.Context, catalog Catalog, name string, depth Depth) (*reading, *lake.Head) {
	r := &reading{at: time.Now(), table: newTable(catalog, name)}
	head, err := catalog.Lake.Table(name).Head(ctx)
	if err != nil {
		r.err = err
		return r, nil
	}
	t := &r.table
	t.describeMetadata(head)
	r.problem("files", t.describeFiles(ctx, head, depth))
	t.CompleteThrough, err = head.CompleteThrough()
	r.problem("complete through", err)
	t.ResyncNeeded, err = head.ResyncNeeded()
	t.resyncCommand = head.ResyncCommand()
	r.problem("resync needed", err)
	r.checkpoints, err = readCheckpoints(ctx, head)
	r.problem("offsets", err)
	r.notesFolder = folderOfNotes(head)
	r.notes, r.notesErr = readNotes(ctx, catalog.Lake.Store(), r.notesFolder)
	r.problem("sinks", r.notesErr)
	if topics := topicsOf(r.checkpoints); m.options.EndOffsets != nil && len(topics) > 0 {
		r.ends, err = m.options.EndOffsets(ctx, topics)
		r.problem("lag", err)
	}
	return r, head
}

// readMaintenance reads the latest runs of compaction, and those of the catalog's service. It reports
// whether it could.
func (r *reading) readMaintenance(ctx context.Context, head *lake.Head, limit int) bool {
	jobs, jobsErr := head.Table().ServiceJobs(ctx)
	r.problem("the service's maintenance", jobsErr)
	runs, err := compaction.History(ctx, head, limit)
	r.problem("compactions", err)
	r.table.ServiceJobs, r.table.Compactions = jobs, nil
	for _, run := range runs {
		r.table.Compactions = append(r.table.Compactions, Compaction{run, run.String()})
	}
	return jobsErr == nil && err == nil
}

// describe joins a reading with what this process says now, which overrides its own stored notes.
func (m *Monitor) describe(r *reading, local []*note, depth Depth) *Table {
	t := r.table
	notes := slices.Clone(local)
	for _, n := range r.notes {
		if !slices.ContainsFunc(local, func(own *note) bool { return own.Member == n.Member }) {
			notes = append(notes, n)
		}
	}
	t.describeSinks(r, notes, depth)
	t.describeFollowers(notes)

	t.Problems = slices.Clone(t.Problems)
	awaitsCreation := errors.Is(r.err, lake.ErrNoTable) && len(local) > 0
	if r.err != nil && !awaitsCreation {
		t.Problems = append(t.Problems, "the table: "+r.err.Error())
	}
	unreadable := r.err != nil && !awaitsCreation || r.notesErr != nil && len(local) == 0
	if unreadable && Unknown.worseThan(t.State) {
		t.State = Unknown
	}
	for i, problem := range t.Problems {
		t.Problems[i] = m.options.Redact(problem)
	}
	t.Alerts = t.alerts()
	return &t
}
