package compaction

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"frazil/internal/lake"
	"frazil/internal/retry"
)

const (
	// shortestWait is how often Follow looks at a table that is always changing.
	shortestWait = 500 * time.Millisecond
	// idleRounds is the number of intervals after which a table that has not
	// changed gets a round anyway, since snapshots, shards and partitions age.
	idleRounds = 20
	// A file that could not be read is left out of plans for one of these.
	transientPause = time.Minute
	damagePause    = time.Hour
)

// Follow maintains a table until ctx ends. It covers other engines' files with
// shards and merges shards even if the policy turns all else off. Failures go
// to the log, the metrics and the history, and are tried again. The table need
// not exist yet.
func (c *Compactor) Follow(ctx context.Context, t *lake.Table) {
	f := c.NewFollower(t)
	defer c.metrics.forget(t.Name())
	// The wait follows the table's own pace: a busy table is never far from
	// compact, and an idle one costs at most a request in each interval.
	shortest := min(shortestWait, c.options.Interval)
	for wait := shortest; ; {
		since := time.Now()
		if c.options.BesideSink {
			since = since.Add(-2 * c.options.Interval)
		}
		if retry.Sleep(ctx, wait/2+rand.N(wait/2+1)) != nil {
			return
		}
		if f.round(ctx, since) {
			wait = max(wait/2, shortest)
		} else {
			wait = min(wait*2, c.options.Interval)
		}
	}
}

// Follower makes the rounds of Follow for a caller that sets their pace itself.
type Follower struct {
	*Compactor
	table *lake.Table
	state *tableState

	uuid       string
	settledAt  string // the fingerprint of a table that needed nothing
	lastRound  time.Time
	nextOrphan time.Time
}

// NewFollower returns the Follower of a table, which need not exist yet.
func (c *Compactor) NewFollower(t *lake.Table) *Follower {
	return &Follower{Compactor: c, table: t, state: newTableState()}
}

// Round does the maintenance if it is due, and reports whether the next is worth making soon.
func (f *Follower) Round(ctx context.Context) (soon bool) { return f.round(ctx, time.Now()) }

// round makes do with a head that the process has seen since a time.
func (f *Follower) round(ctx context.Context, since time.Time) (soon bool) {
	r := f.newRun(f.table, RunOptions{}, f.state)
	r.following, r.since = true, since
	head, _, err := f.table.HeadSince(ctx, since)
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, lake.ErrNoTable) {
			r.fail(stepTable, err)
		}
		return false
	}
	now := r.now()
	sweepEvery := min(r.orphanAge()/3, 24*time.Hour)
	if head.UUID() != f.uuid {
		// Tables take turns at their first sweep, so that a process which restarts often sweeps no more than any.
		f.uuid = head.UUID()
		f.nextOrphan = now.Add(rand.N(sweepEvery + 1))
	}
	idleLimit := min(idleRounds*f.options.Interval, r.expiry(head).MaxAge)
	fingerprint := fingerprintOf(head)
	changed := fingerprint != f.settledAt
	if !changed && now.Sub(f.lastRound) < idleLimit && now.Before(f.nextOrphan) {
		return false
	}
	sweep := !now.Before(f.nextOrphan)
	f.lastRound = now
	if sweep {
		f.nextOrphan = now.Add(sweepEvery)
	}

	r.maintain(ctx, head, func(ctx context.Context) {
		r.reorganize(ctx, head)
		if why := r.whyNotVacuum(head); why != "" {
			r.skip(stepVacuum, why)
			return
		}
		if sweep {
			r.step(ctx, stepOrphans, r.removeOrphans)
		}
		r.step(ctx, stepExpiry, r.expire)
	})
	if r.record.Outcome == Failed {
		f.settledAt = ""
		return r.record.Groups > 0
	}
	f.settledAt = fingerprint
	return changed
}

// fingerprintOf changes with all that can give maintenance work. The metadata's location will not do: a sink notes
// an idle table's progress in every commit interval.
func fingerprintOf(head *lake.Head) string {
	metadata, properties := head.Outline(), maps.Clone(head.Properties())
	maps.DeleteFunc(properties, func(name, _ string) bool { return lake.IsProgressProperty(name) })
	text, _ := json.Marshal([]any{ // numbers and strings cannot fail
		head.UUID(), metadata.Version(), metadata.Location(), head.SnapshotID(), metadata.LastSequenceNumber(),
		len(metadata.Snapshots()), maps.Collect(metadata.Refs()), properties,
		head.Schema().ID, metadata.DefaultPartitionSpec(), metadata.DefaultSortOrder(),
	})
	return string(text)
}

// tableState is what Follow carries from one round to the next.
type tableState struct {
	// unreadable files are left out of plans until a time.
	unreadable map[string]time.Time
	// settled files are not small, whatever their size; see planner.File.
	settled map[string]bool
	adopted adoptedFiles
	layout  layoutState
	// skipped are the reasons that have been reported.
	skipped     []Note
	lastFailure Note
	failedAt    time.Time
	saved       int
}

func newTableState() *tableState {
	return &tableState{unreadable: map[string]time.Time{}, settled: map[string]bool{}}
}

// annotate marks the inventory's files, and forgets those that have left the table.
func (m *tableState) annotate(s *inventory, now time.Time) {
	live := map[string]bool{}
	for _, f := range s.Files {
		until, unreadable := m.unreadable[f.Path]
		if unreadable && now.Before(until) {
			f.Broken = "could not be read"
		}
		f.Settled = m.settled[f.Path]
		if f.Settled || unreadable {
			live[f.Path] = true
		}
	}
	maps.DeleteFunc(m.unreadable, func(path string, until time.Time) bool { return !live[path] || !now.Before(until) })
	maps.DeleteFunc(m.settled, func(path string, _ bool) bool { return !live[path] })
}

// worthRecording reports whether a run belongs in the history: it did something, or
// failed or skipped a step for a reason that has not just been recorded.
func (m *tableState) worthRecording(run *Run) bool {
	news := len(run.achievements()) > 0
	for _, note := range run.Skipped {
		if !slices.Contains(m.skipped, note) {
			m.skipped = append(m.skipped, note)
			news = true
		}
	}
	if len(run.Failures) > 0 && (run.Failures[0] != m.lastFailure || run.Finished.Sub(m.failedAt) >= damagePause) {
		m.lastFailure, m.failedAt, news = run.Failures[0], run.Finished, true
	}
	return news
}
