package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"frazil/internal/retry"
	"frazil/internal/storage"
)

var (
	// ErrFilesSpent means that the new files of a change can no longer be committed safely, since
	// they may have been deleted (rules 2 and 22). Their rows must be written anew.
	ErrFilesSpent = errors.New("the new files must be written again")
	// ErrNotLive means that a change names a file that the head does not have.
	ErrNotLive = errors.New("the file is no longer in the table")
	// ErrTableReplaced means that the table was dropped and created again during a commit.
	ErrTableReplaced = errors.New("the table has been replaced by another of the same name")
	// ErrOneTableAtATime means that CommitAll has committed nothing, as the catalog has no way to
	// commit several tables at once. The same changes may be given to Commit.
	ErrOneTableAtATime = errors.New("the catalog cannot commit several tables at once")
)

const (
	// A conflict means that someone else made progress, so it is retried for long. Other errors
	// soon go to the caller, who can say that the table is failing.
	maxConflicts = 200
	maxFailures  = 3
)

// commitBackoff bounds the random pause between two attempts.
var commitBackoff = retry.Backoff{First: 40 * time.Millisecond, Max: time.Second}

// Commit is the way to change a table (rule 1). It calls prepare with the current head and
// commits the change on top of exactly that head. If the head has moved it calls prepare again,
// so prepare must derive from the head whatever depends on it. A nil or empty change commits
// nothing, and an error from prepare is returned as it is.
//
// Commit returns a head at or after the change. If it returns an error, the change may yet have
// been committed, or be so later (rule 2): give its new files to Discard or to another Commit,
// but never delete them.
func (t *Table) Commit(ctx context.Context, prepare func(context.Context, *Head) (*Change, error)) (*Head, error) {
	heads, err := CommitAll(ctx, Write{t, prepare})
	if err != nil {
		return nil, err
	}
	return heads[0], nil
}

// Write is the arguments of one table's Commit.
type Write struct {
	Table   *Table
	Prepare func(context.Context, *Head) (*Change, error)
}

// CommitAll is Commit for different tables of one lake, in one transaction of the catalog. If any
// head has moved, all changes are prepared again. It returns the heads in the order of the writes.
// The tables' Prepare functions run concurrently.
func CommitAll(ctx context.Context, writes ...Write) ([]*Head, error) {
	if len(writes) == 0 {
		return nil, nil
	}
	lake := writes[0].Table.lake
	if _, transacts := lake.backend.Catalog.(Transactor); !transacts && len(writes) > 1 {
		return nil, ErrOneTableAtATime
	}
	defer prometheus.NewTimer(lake.commitSeconds.WithLabelValues()).ObserveDuration()
	commits := make([]*tableCommit, len(writes))
	for i, write := range writes {
		commits[i] = &tableCommit{Write: write}
	}
	// Locks, here and in the catalog, are taken in order of name, so that two calls cannot deadlock.
	ordered := slices.SortedFunc(slices.Values(commits), func(a, b *tableCommit) int {
		return cmp.Compare(a.Table.name, b.Table.name)
	})
	for i, c := range ordered {
		if c.Table.lake != lake || i > 0 && c.Table == ordered[i-1].Table {
			return nil, fmt.Errorf("commit to %s: it is named twice, or lies in another catalog", c.Table.name)
		}
		if err := c.Table.lock.Acquire(ctx, 1); err != nil {
			return nil, context.Cause(ctx)
		}
		defer c.Table.lock.Release(1)
	}
	if err := lake.commit(ctx, ordered); err != nil {
		return nil, err
	}
	heads := make([]*Head, len(commits))
	for i, c := range commits {
		heads[i] = c.head
	}
	return heads, nil
}

// tableCommit is one table's part in a call of CommitAll.
type tableCommit struct {
	Write
	head    *Head
	request *request  // for head
	made    time.Time // when that was
	tried   []attempt
	landed  bool
}

// commit makes attempts until every table has its change, or needs none.
func (l *Lake) commit(ctx context.Context, commits []*tableCommit) (err error) {
	var names []string
	for _, c := range commits {
		c.head, err = c.Table.Head(ctx)
		if err != nil {
			return err
		}
		names = append(names, c.Table.name)
	}
	tables := strings.Join(names, ", ")

	for conflicts, failures := 0, 0; ; {
		pending, err := prepareAll(ctx, commits)
		if err != nil || len(pending) == 0 {
			return err
		}
		commitErr := l.send(ctx, pending)
		if commitErr == nil || errors.Is(commitErr, ErrOneTableAtATime) {
			return commitErr
		}

		// Pausing before the reload keeps the next attempt's head fresh. The pause shrinks as
		// conflicts add up, so that the writer who has waited longest is the likeliest to win.
		pause := commitBackoff.Delay(1+failures) / time.Duration(1+conflicts)
		if err := retry.Sleep(ctx, rand.N(pause+1)); err != nil {
			return fmt.Errorf("commit to %s: %w", tables, errors.Join(commitErr, err))
		}
		moved := false
		for _, c := range pending {
			before := c.head
			if err := c.reload(ctx, commitErr); err != nil {
				return err
			}
			moved = moved || c.head.location != before.location
		}
		// Some REST servers apply a transaction table by table, so a part may have landed.
		pending = slices.DeleteFunc(pending, func(c *tableCommit) bool { return c.landed })
		if len(pending) == 0 {
			return nil
		}
		outcome := "conflict"
		if moved {
			conflicts++
		} else {
			outcome = "failed"
			failures++
		}
		for _, c := range pending {
			c.Table.count(outcome)
			if !moved && c.request.tidies {
				l.pauseTidying()
			}
		}
		if conflicts == maxConflicts || failures == maxFailures {
			return fmt.Errorf("commit to %s, %d attempts: %w", tables, conflicts+failures, commitErr)
		}
	}
}

// prepareAll makes the next requests, and returns the commits that have something to send.
func prepareAll(ctx context.Context, commits []*tableCommit) ([]*tableCommit, error) {
	pending := slices.DeleteFunc(slices.Clone(commits), func(c *tableCommit) bool { return c.landed })
	var others errgroup.Group
	for _, c := range pending[1:] {
		others.Go(func() error { return c.prepare(ctx) })
	}
	err := pending[0].prepare(ctx)
	if err = cmp.Or(err, others.Wait()); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pending, func(c *tableCommit) bool { return len(c.request.updates) == 0 }), nil
}

func (c *tableCommit) prepare(ctx context.Context) error {
	change, err := c.Prepare(ctx, c.head)
	if err != nil {
		return err
	}
	c.request, err = newRequest(ctx, c.head, change)
	if err != nil {
		return fmt.Errorf("commit to %s: %w", c.Table.name, err)
	}
	c.made = time.Now()
	if snapshot := c.request.snapshot; snapshot != nil {
		c.tried = append(c.tried, snapshot.attempt)
		for _, file := range change.Add {
			file.namedBy = append(file.namedBy, snapshot.attempt)
		}
	}
	return nil
}

// reload finds out what came of an attempt that reported an error (rule 2).
func (c *tableCommit) reload(ctx context.Context, commitErr error) error {
	t := c.Table
	head, err := t.Head(ctx)
	switch {
	case errors.Is(err, ErrNoTable):
		return err
	case err != nil:
		t.count("failed")
		return fmt.Errorf("commit to %s, outcome unknown: %w", t.name, commitErr)
	case head.UUID() != c.head.UUID():
		return fmt.Errorf("commit to %s: %w", t.name, ErrTableReplaced)
	}
	c.head = head
	c.landed = slices.ContainsFunc(c.tried, func(a attempt) bool { return a.isIn(head) })
	if c.landed {
		t.count("committed")
		t.lake.options.Log.Info("a commit that reported an error had succeeded", "table", t.name, "error", commitErr)
	}
	return nil
}

func (t *Table) count(outcome string) {
	t.lake.attempts.WithLabelValues(t.name, outcome).Inc()
}

// send makes one attempt.
func (l *Lake) send(ctx context.Context, pending []*tableCommit) error {
	if len(pending) == 1 {
		c := pending[0]
		name := c.Table.Identifier()
		metadata, location, err := l.catalog.CommitTable(ctx, name, c.request.requirements, c.request.updates)
		if err != nil {
			return err
		}
		return c.accept(ctx, metadata, location)
	}

	commits := make([]table.TableCommit, len(pending))
	for i, c := range pending {
		commits[i] = table.TableCommit{
			Identifier: c.Table.Identifier(), Requirements: c.request.requirements, Updates: c.request.updates,
		}
	}
	bounded, end := beginCatalogCall(ctx)
	defer end()
	committed, err := l.backend.Catalog.(Transactor).CommitTables(bounded, commits)
	for i := 0; err == nil && i < len(pending); i++ {
		err = pending[i].accept(ctx, committed[i].Metadata(), committed[i].MetadataLocation())
	}
	return err
}

// accept takes the metadata that the catalog has answered a request with as the table's head.
func (c *tableCommit) accept(ctx context.Context, metadata table.Metadata, location string) error {
	t, r := c.Table, c.request
	if r.schema != nil && metadata.CurrentSchema().ID == r.schema.ID {
		t.exact.Store(&exactSchema{r.head.UUID(), r.schema})
	}
	committed, err := t.newHead(ctx, metadata, location, r.head.store)
	if err != nil {
		return err
	}
	if r.snapshot != nil && r.snapshot.snapshotID == committed.SnapshotID() {
		r.snapshot.warmCaches(committed)
	} else if r.head.SnapshotID() == committed.SnapshotID() {
		committed.contents = r.head.contents
	}
	t.lake.heads.Put(t, committed, committed.footprint())
	t.seen.Store(&sighting{location, c.made})
	t.deleteOldMetadata(ctx, r.head, committed)
	t.count("committed")
	c.head, c.landed = committed, true
	return nil
}

// deleteOldMetadata deletes the metadata files that a commit pushed out of the log, if the table
// asks for that. Those it fails to delete are orphans.
func (t *Table) deleteOldMetadata(ctx context.Context, before, after *Head) {
	if t.lake.backend.SelfMaintaining || !after.properties.GetBool(table.MetadataDeleteAfterCommitEnabledKey, false) {
		return
	}
	kept := slices.Collect(after.metadata.PreviousFiles())
	for old := range before.metadata.PreviousFiles() {
		// The log of a table that was copied from another names that table's files.
		if slices.Contains(kept, old) || !storage.IsBelow(old.MetadataFile, metadataFolder(after.metadata)) {
			continue
		}
		err := after.store.Delete(ctx, old.MetadataFile)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) && ctx.Err() == nil {
			t.lake.options.Log.Warn("cannot delete an old metadata file", "table", t.name, "error", err)
		}
	}
}
