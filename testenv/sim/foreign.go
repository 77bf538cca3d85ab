package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go/table"

	"frazil/internal/lake"
	"frazil/sink"
	"frazil/testenv/source"
)

// Other engines know nothing of offsets or shards. They take no simulated time, during which
// everything else rests in a call or a timer, so their commits never conflict and frazil's do.

// ancestors returns a table and its retained history, the head first.
func (w *world) ancestors(s step) (*table.Table, []int64) {
	t := w.catalog.current(w.tables[s.table].name)
	if t == nil {
		return nil, nil
	}
	var ids []int64
	for snapshot := t.CurrentSnapshot(); snapshot != nil; snapshot = t.SnapshotByID(*snapshot.ParentSnapshotID) {
		if ids = append(ids, snapshot.SnapshotID); snapshot.ParentSnapshotID == nil {
			break
		}
	}
	return t, ids
}

// foreignRewrite has iceberg-go rewrite all the table's files, or some of them.
func (w *world) foreignRewrite(s step) error {
	ctx := context.Background()
	t, history := w.ancestors(s)
	if len(history) == 0 {
		return nil
	}
	tasks, err := t.Scan().PlanFiles(ctx)
	if err != nil || len(tasks) == 0 {
		return err
	}
	partitions := map[string][]table.FileScanTask{}
	for _, task := range tasks[:len(tasks)-s.choice%2*len(tasks)/2] {
		partition := fmt.Sprint(task.File.Partition())
		partitions[partition] = append(partitions[partition], task)
	}
	var groups []table.CompactionTaskGroup
	for partition, tasks := range partitions {
		groups = append(groups, table.CompactionTaskGroup{PartitionKey: partition, Tasks: tasks})
	}
	transaction := t.NewTransaction()
	if _, err := transaction.RewriteDataFiles(ctx, groups, table.RewriteDataFilesOptions{}); err != nil {
		return fmt.Errorf("iceberg-go cannot rewrite the table: %w", err)
	}
	w.count("foreign rewrite")
	_, err = transaction.Commit(ctx)
	return err
}

// foreignExpiry keeps only the newest one or two snapshots and, as Iceberg demands, the tagged ones. It deletes the
// others' files at once.
func (w *world) foreignExpiry(s step) error {
	t, history := w.ancestors(s)
	kept := history[:min(len(history), 1+s.choice%2)]
	if len(kept) == len(history) {
		return nil
	}
	for _, ref := range t.Metadata().Refs() {
		kept = append(slices.Clip(kept), ref.SnapshotID)
	}
	var expired []int64
	var needed, dropped []string
	for _, snapshot := range t.Metadata().Snapshots() {
		paths := w.auditors[s.table].snapshot(snapshot.SnapshotID).paths
		if slices.Contains(kept, snapshot.SnapshotID) {
			needed = append(needed, paths...)
		} else {
			expired, dropped = append(expired, snapshot.SnapshotID), append(dropped, paths...)
		}
	}
	if len(expired) == 0 {
		return nil
	}
	err := w.foreignCommit(s, t, table.NewRemoveSnapshotsUpdate(expired, false))
	for _, path := range dropped {
		if !slices.Contains(needed, path) {
			_ = w.store.Delete(context.Background(), path)
		}
	}
	return err
}

// foreignMaintenance leaves none of frazil's snapshots, and half of the time not even the link that
// makes the table's property count (rule 6).
func (w *world) foreignMaintenance(s step) error {
	return errors.Join(w.foreignRewrite(s), w.foreignRewrite(s), w.foreignExpiry(s))
}

// foreignRollback goes back by up to three snapshots.
func (w *world) foreignRollback(s step) error {
	t, history := w.ancestors(s)
	if len(history) < 2 {
		return nil
	}
	target := history[1+s.choice%min(3, len(history)-1)]
	return w.foreignCommit(s, t, table.NewSetSnapshotRefUpdate(table.MainBranch, target, table.BranchRef, 0, 0, 0))
}

// foreignCommit makes a change that may take the table's offsets with it.
func (w *world) foreignCommit(s step, t *table.Table, update table.Update) error {
	ctx := context.Background()
	w.count(s.action.name)
	if _, _, err := w.catalog.CommitTable(ctx, t.Identifier(), nil, []table.Update{update}); err != nil {
		return err
	}
	head, err := w.observer.Table(w.tables[s.table].name).Head(ctx)
	if err == nil {
		_, err = head.Checkpoint(sink.DefaultName)
	}
	if !errors.Is(err, lake.ErrOffsetsLost) {
		return err
	}
	// Half of the time, the metadata files that still list the expired snapshots go too.
	if s.choice/2%2 == 0 && !w.features.Has(source.Keyless) {
		for earlier := range head.Metadata().PreviousFiles() {
			_ = w.store.Delete(ctx, earlier.MetadataFile)
		}
	}
	_, err = head.TraceCheckpoint(ctx, sink.DefaultName)
	if errors.Is(err, lake.ErrOffsetsLost) {
		w.count("offsets destroyed")
		w.auditors[s.table].expectRecovery()
		return nil
	}
	w.count("offsets left only in earlier metadata")
	return err
}
