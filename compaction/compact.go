package compaction

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"frazil/compaction/internal/planner"
	"frazil/compaction/internal/rewrite"
	"frazil/internal/lake"
	"frazil/internal/parquet"
)

const (
	// maxPasses is far more than any table needs; it stops a run that keeps
	// losing its groups to others.
	maxPasses = 20
	// announceBytes is the work from which a run of Follow is recorded before it starts.
	announceBytes = 16 << 20
)

// whyNotCompact returns the reason to leave the table's data files alone, if there is one.
func (r *run) whyNotCompact() string {
	switch {
	case r.policy.Compaction == Off:
		return "--compaction is off"
	case r.catalogCompacts():
		return "the catalog compacts its tables itself; --compaction on overrides that"
	}
	return ""
}

func (r *run) catalogCompacts() bool {
	return r.policy.Compaction == Auto && r.following && r.table.Lake().SelfMaintaining()
}

// keepToDroppedColumns leaves to a catalog that compacts all but the files with a dropped column,
// which it would keep for ever if they are large.
func keepToDroppedColumns(s *inventory) {
	s.Deletes = nil
	s.Files = slices.DeleteFunc(s.Files, func(f *planner.File) bool { return f.Outdated != planner.DroppedColumn })
}

// compact plans and runs groups. Follow makes one pass in a round; a run on
// demand goes on until the debt that it found is gone.
func (r *run) compact(ctx context.Context, head *lake.Head) error {
	c := compaction{run: r, failed: map[string]bool{}, written: map[string]bool{}}
	for pass := range maxPasses {
		groups, s, err := c.plan(ctx, head)
		if err != nil || len(groups) == 0 {
			return err
		}
		if head.Metadata().Version() < 2 {
			return errors.New("frazil does not write to tables of format 1; " +
				"set the table's property format-version to 2")
		}
		debt := debtOf(groups)
		if pass == 0 {
			r.because(planner.Explain(groups))
		}
		if !r.following || debt.Bytes >= announceBytes {
			r.announce(ctx, head)
		}
		r.advance(0, debt.Bytes)
		c.runGroups(ctx, s, groups)
		if r.following || ctx.Err() != nil {
			return nil
		}
		head, err = r.table.Head(ctx)
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("there is still work after %d passes, "+
		"since other writers keep changing the same files; run again", maxPasses)
}

// compaction is the state of a run's passes.
type compaction struct {
	*run
	// found are the paths of the files of the first pass, and written the ones this run added.
	found, written map[string]bool
	// failed are the data and delete files of groups that this run has given up on.
	failed map[string]bool
}

func (c *compaction) plan(ctx context.Context, head *lake.Head) ([]*planner.Group, *inventory, error) {
	s, err := c.takeInventory(ctx, head)
	for tries := 1; errors.Is(err, fs.ErrNotExist) && tries < 5; tries++ { // the snapshot may have expired
		head, err = c.table.Head(ctx)
		if err == nil {
			s, err = c.takeInventory(ctx, head)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	for _, reason := range s.obstacles(c.Full) {
		c.skip(stepCompaction, "some files are left alone: "+reason)
	}
	c.state.annotate(s, c.now())
	c.narrow(s)
	if c.catalogCompacts() {
		keepToDroppedColumns(s)
	}
	plan := s.plan(c.policy.limits(head.Properties(), c.Full))
	groups := plan.Groups
	isOthers := func(left planner.Left) bool { return left.Reason == planner.InOtherSlot }
	if !c.following && slices.ContainsFunc(plan.Left, isOthers) {
		c.skip(stepCompaction, "some files are left alone: they are "+planner.InOtherSlot)
	}

	name := c.table.Name()
	debt := debtOf(groups)
	c.metrics.debtGroups.WithLabelValues(name).Set(float64(debt.Groups))
	c.metrics.debtBytes.WithLabelValues(name).Set(float64(debt.Bytes))
	c.metrics.deletedShare.WithLabelValues(name).Set(float64(s.deadRows) / float64(max(s.rows, 1)))
	c.metrics.unreadable.WithLabelValues(name).Set(float64(len(c.state.unreadable)))
	if c.OnlyConvert {
		groups = slices.DeleteFunc(groups, func(g *planner.Group) bool { return g.Action != planner.Convert })
	}
	return groups, s, nil
}

// narrow keeps later passes to the debt that the first one found, or a run
// beside a busy sink would never end.
func (c *compaction) narrow(s *inventory) {
	if c.found == nil {
		c.found = make(map[string]bool, len(s.Files)+len(s.Deletes))
		for _, f := range s.Files {
			c.found[f.Path] = true
		}
		for _, d := range s.Deletes {
			c.found[d.Path] = true
		}
	}
	outOfScope := func(d *planner.Delete) bool { return !c.found[d.Path] || c.failed[d.Path] }
	s.Deletes = slices.DeleteFunc(s.Deletes, outOfScope)
	for _, f := range s.Files {
		f.Deletes = slices.DeleteFunc(f.Deletes, outOfScope)
		switch {
		case c.failed[f.Path]:
			f.Broken = "in a group that failed"
		case c.written[f.Path]:
			f.DeadRows = 0
		case !c.found[f.Path]:
			f.Pinned = "newer than this run"
		}
	}
}

// runGroups runs the conversions and then the rest, whose files may be the same.
func (c *compaction) runGroups(ctx context.Context, s *inventory, groups []*planner.Group) {
	conversions := 0
	for conversions < len(groups) && groups[conversions].Action == planner.Convert {
		conversions++
	}
	// Follow must get back to shards and snapshots, and ranks the rest anew.
	deadline := time.Now().Add(2 * c.options.Interval)
	for _, phase := range [][]*planner.Group{groups[:conversions], groups[conversions:]} {
		queue := make(chan *planner.Group)
		var runners sync.WaitGroup
		for range min(c.workers.count, len(phase)) {
			runners.Go(func() {
				for g := range queue {
					_ = c.workers.do(ctx, func(pause func()) error { // fails only when ctx ends
						c.runGroup(ctx, s, g, pause)
						return nil
					})
				}
			})
		}
		for _, g := range phase {
			if ctx.Err() != nil || c.following && time.Now().After(deadline) {
				break
			}
			queue <- g
		}
		close(queue)
		runners.Wait()
	}
}

func (c *compaction) runGroup(ctx context.Context, s *inventory, g *planner.Group, pause func()) {
	started := time.Now()
	remaining := g.Estimate().BytesRead
	job := c.newJob(s.head, func(bytes int64) {
		bytes = min(bytes, remaining)
		remaining -= bytes
		c.advance(bytes, 0)
		pause()
	})
	for _, part := range g.Parts {
		paths := make([]string, len(part.Files))
		for i, f := range part.Files {
			paths[i] = f.Path
		}
		job.Parts = append(job.Parts, paths)
	}
	result, err := c.runJob(ctx, s, g, job)
	c.advance(remaining, 0)

	partition, reason := g.Describe()
	log := c.log.With("action", g.Action.String(), "partition", partition)
	outcome := "committed"
	switch {
	case err == nil:
		log.Debug("committed a group",
			"reason", reason, "files_out", len(result.Added), "deletes_carried", result.DeletesCarried)
		c.metrics.duration.WithLabelValues(c.table.Name()).Observe(time.Since(started).Seconds())
		c.committed(g, result)
	case ctx.Err() != nil:
		return
	case errors.Is(err, rewrite.ErrLost):
		outcome = "replanned"
		log.Info("a group will be planned again", "reason", err)
		c.mu.Lock()
		c.record.Replanned++
		c.mu.Unlock()
	default:
		outcome = "failed"
		c.giveUp(g, err)
	}
	c.metrics.groups.WithLabelValues(c.table.Name(), g.Action.String(), outcome).Inc()
}

func (r *run) newJob(head *lake.Head, step func(bytes int64)) *rewrite.Job {
	return &rewrite.Job{
		Head:       head,
		Indexer:    r.indexer,
		TargetSize: r.policy.limits(head.Properties(), r.Full).TargetSize,
		SpillDir:   r.options.StateDir,
		Budget:     r.options.Budget,
		Memory:     r.workers.memory,
		OneCore:    r.workers.shared,
		Step:       step,
	}
}

func (c *compaction) runJob(
	ctx context.Context, s *inventory, g *planner.Group, job *rewrite.Job,
) (result rewrite.Result, err error) {
	job.Head, err = c.table.Head(ctx)
	if err != nil {
		return result, err
	}
	switch g.Action {
	case planner.Convert:
		var retire []rewrite.DeleteFile
		for _, part := range g.Parts {
			for _, d := range part.Retire {
				retire = append(retire, s.names[d])
			}
		}
		result, err = job.Convert(ctx, retire)
	case planner.Drop:
		result, err = job.Drop(ctx)
	case planner.Fold:
		result, err = job.Fold(ctx)
	case planner.Rewrite:
		result, err = job.Rewrite(ctx)
	}
	if errors.Is(err, fs.ErrNotExist) && job.SnapshotExpired(ctx, err) {
		err = fmt.Errorf("%w: its snapshot was expired", rewrite.ErrLost)
	}
	return result, err
}

func (c *compaction) committed(g *planner.Group, result rewrite.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var in, out int64
	for _, file := range result.Removed {
		in += file.FileSizeBytes()
	}
	// Outputs that are still small, and no fewer, would be merged for ever.
	futile := len(g.Parts) == 1 && len(result.Removed) > 1 && len(result.Added) >= len(result.Removed) &&
		result.Added[0].PartitionKey == result.Removed[0].PartitionKey
	for _, file := range result.Added {
		out += file.FileSizeBytes()
		c.record.RowsOut += file.Count()
		c.written[file.FilePath()] = true
		if futile {
			c.state.settled[file.FilePath()] = true
		}
	}
	record := &c.record
	record.Groups++
	record.FilesIn, record.BytesIn = record.FilesIn+len(result.Removed), record.BytesIn+in
	record.FilesOut, record.BytesOut = record.FilesOut+len(result.Added), record.BytesOut+out
	record.RowsDropped += result.RowsDropped
	record.DeletesCarried += result.DeletesCarried
	record.DeleteFiles += result.DeleteFiles
	c.metrics.bytes.WithLabelValues(c.table.Name(), "in").Add(float64(in))
	c.metrics.bytes.WithLabelValues(c.table.Name(), "out").Add(float64(out))
}

// giveUp fails a group for this run. If one file is the cause, only its
// partition's part fails, and the next pass plans the other parts again.
func (c *compaction) giveUp(g *planner.Group, err error) {
	failing := *g
	unreadable, named := errors.AsType[*rewrite.FileError](err)
	if named {
		failing.Parts = slices.DeleteFunc(slices.Clone(g.Parts), func(part *planner.Part) bool {
			return !slices.ContainsFunc(part.Files, func(f *planner.File) bool { return f.Path == unreadable.Path })
		})
		if len(failing.Parts) == 0 {
			failing.Parts = g.Parts
		}
	}
	partition, _ := failing.Describe()
	c.fail(stepCompaction, fmt.Errorf("%s %s: %w", g.Action, partition, err))

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, part := range failing.Parts {
		for _, f := range part.Files {
			// A conversion's data files may still be rewritten, in groups of their own.
			c.failed[f.Path] = g.Action != planner.Convert || named && f.Path == unreadable.Path
		}
		for _, d := range part.Retire {
			c.failed[d.Path] = true
		}
	}
	if named {
		pause := transientPause
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, parquet.ErrCorrupt) {
			pause = damagePause
		}
		c.state.unreadable[unreadable.Path] = c.now().Add(pause)
	}
}
