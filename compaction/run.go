package compaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"frazil/internal/human"
	"frazil/internal/lake"
	"frazil/internal/storage"
)

// The steps of a run, as notes and metrics name them.
const (
	stepTable      = "table"
	stepRetention  = "retention"
	stepCompaction = "compaction"
	stepManifests  = "manifests"
	stepShards     = "shards"
	stepDropped    = "dropped columns"
	stepVacuum     = "vacuum"
	stepOrphans    = "orphans"
	stepExpiry     = "expiry"
	stepHistory    = "history"
)

// maxNotes bounds a record when a whole table's files are missing. The log has them all.
const maxNotes = 50

// run is one round of maintenance on one table.
type run struct {
	*Compactor
	RunOptions
	table  *lake.Table
	policy Policy
	log    *slog.Logger
	state  *tableState
	// following marks a round of Follow, which nobody asked for by name.
	following bool
	// since, unless zero, is how old a head may be that the process has seen.
	since     time.Time
	name      string // of its record
	announced bool   // an unfinished record has been written

	mu          sync.Mutex // guards what follows, and state, while groups run
	record      Run
	done, total int64
}

func (c *Compactor) newRun(t *lake.Table, options RunOptions, state *tableState) *run {
	started := t.Lake().Now().UTC()
	return &run{
		Compactor:  c,
		RunOptions: options,
		table:      t,
		policy:     c.options.Policy(t.Name()),
		log:        c.options.Log.With("table", t.Name()),
		state:      state,
		name:       recordName(started),
		record:     Run{Version: historyVersion, Table: t.Name(), Host: c.host, Started: started, Outcome: Unfinished},
	}
}

func (r *run) now() time.Time { return r.table.Lake().Now() }

// Run works off the debt that the table has now, and returns the record of
// that. A group or a step that fails does not stop the others; Run then
// returns both the record and an error. It returns no record only if the
// table cannot be loaded.
func (c *Compactor) Run(ctx context.Context, t *lake.Table, options RunOptions) (*Run, error) {
	head, err := t.Head(ctx)
	if err != nil {
		return nil, err
	}
	r := c.newRun(t, options, newTableState())
	r.record.Reason = "asked for"
	if options.Full {
		r.record.Reason = "asked for, in full"
	}
	r.maintain(ctx, head, func(ctx context.Context) {
		r.reorganize(ctx, head)
		if why := r.whyNotVacuum(head); why == "" {
			r.step(ctx, stepOrphans, r.removeOrphans)
			r.step(ctx, stepExpiry, r.expire)
		} else if r.policy.Vacuum == On {
			r.skip(stepVacuum, why)
		}
	})
	switch r.record.Outcome {
	case Interrupted:
		return &r.record, context.Cause(ctx)
	case Failed:
		failures := r.record.Failures
		return &r.record, fmt.Errorf("%s: %s, first %s", t.Name(), human.Count(len(failures), "failure"), failures[0])
	}
	return &r.record, nil
}

// reorganize runs the steps that delete none of the table's files.
func (r *run) reorganize(ctx context.Context, head *lake.Head) {
	if r.policy.Retention > 0 {
		r.step(ctx, stepRetention, r.applyRetention)
	}
	if head.IsBeingRewritten() {
		r.skip(stepCompaction, "the sink is rewriting a column")
		return
	}
	if why := r.whyNotCompact(); why != "" {
		r.skip(stepCompaction, why)
		if r.catalogCompacts() && r.layoutOf(head).hasDroppedColumns() {
			r.step(ctx, stepCompaction, r.compact)
		}
	} else {
		r.step(ctx, stepCompaction, r.compact)
		r.step(ctx, stepManifests, r.mergeManifests)
	}
	r.step(ctx, stepDropped, r.removeDroppedColumns)
	r.step(ctx, stepShards, r.mergeShards)
}

// maintain runs the steps, and accounts for them in the log, the metrics and the history (rule 24).
func (r *run) maintain(ctx context.Context, head *lake.Head, steps func(context.Context)) {
	counted, usage := storage.WithUsage(ctx)
	steps(counted)
	record := &r.record
	record.Reason = cmp.Or(record.Reason, "a routine look at the table")
	record.Finished = r.now().UTC()
	record.Requests = usage.Requests.Load()
	switch {
	case len(record.Failures) > 0:
		record.Outcome = Failed
	case ctx.Err() != nil:
		record.Outcome = Interrupted
	default:
		record.Outcome = Succeeded
		if len(r.state.unreadable) == 0 {
			r.metrics.lastSuccess.WithLabelValues(r.table.Name()).Set(float64(record.Finished.Unix()))
		}
	}
	if !r.state.worthRecording(record) && !r.announced {
		return
	}
	r.log.Info("maintained the table", "result", record.String(), "reason", record.Reason,
		"took", record.Finished.Sub(record.Started).Round(time.Millisecond))

	// An interrupted run still says so.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	err := saveRun(ctx, head, r.name, *record)
	r.state.saved++
	if err == nil && r.state.saved%keptFailures == 1 {
		err = pruneRuns(ctx, head)
	}
	r.warnOfHistory(err)
}

// because adds to the reasons for which the run works.
func (r *run) because(reason string) {
	if r.record.Reason != "" {
		r.record.Reason += "; "
	}
	r.record.Reason += reason
}

// announce records that work has begun, so that a process which dies at it leaves a trace.
func (r *run) announce(ctx context.Context, head *lake.Head) {
	if !r.announced {
		r.announced = true
		r.warnOfHistory(saveRun(ctx, head, r.name, r.record))
	}
}

// warnOfHistory does not fail the run: the table is no worse for a missing record.
func (r *run) warnOfHistory(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		r.metrics.failures.WithLabelValues(r.table.Name(), stepHistory).Inc()
		r.log.Warn("cannot keep the history of compaction", "error", err)
	}
}

// step runs one step on the table's newest head. Most steps of Follow find nothing to do, so they take the newest that
// the process knows.
func (r *run) step(ctx context.Context, name string, do func(context.Context, *lake.Head) error) {
	if ctx.Err() != nil {
		return
	}
	head, _, err := r.table.HeadSince(ctx, cmp.Or(r.since, time.Now()))
	if err == nil {
		err = do(ctx, head)
	}
	switch {
	case err == nil || ctx.Err() != nil:
	case errors.Is(err, errors.ErrUnsupported):
		r.skip(name, "the storage does not list or delete files, so unused ones stay")
	default:
		r.fail(name, err)
	}
}

func (r *run) fail(step string, err error) {
	r.metrics.failures.WithLabelValues(r.table.Name(), step).Inc()
	r.log.Error("maintenance failed", "step", step, "error", err)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.record.Failures) < maxNotes {
		r.record.Failures = append(r.record.Failures, Note{step, err.Error()})
	}
}

// skip notes why a step is left out. Follow logs each reason once.
func (r *run) skip(step, why string) {
	note := Note{step, why}
	if slices.Contains(r.record.Skipped, note) {
		return
	}
	r.metrics.skips.WithLabelValues(r.table.Name(), step).Inc()
	if !slices.Contains(r.state.skipped, note) {
		r.log.Info("maintenance leaves a step out", "step", step, "reason", why)
	}
	r.record.Skipped = append(r.record.Skipped, note)
}

// advance reports progress.
func (r *run) advance(done, planned int64) {
	if r.Progress != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.done, r.total = r.done+done, r.total+planned
		r.Progress(r.done, r.total)
	}
}

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339) }
