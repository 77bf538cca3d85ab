package indexer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"frazil/indexer/internal/shard"
	"frazil/indexer/internal/tiers"
	"frazil/internal/lake"
)

const (
	// outputsPerPass bounds the uploads that a merge into many days has open.
	outputsPerPass = 16
	// mergeMemory is about what a large merge holds in buffers.
	mergeMemory = 24 << 20
	// mergeRounds bounds how often one call plans anew on the outputs of its merges.
	mergeRounds = 4
)

// MergeResult says what Merge did.
type MergeResult struct {
	Merged       int   `json:"merged"`  // shards read
	Written      int   `json:"written"` // shards that take their place
	Removed      int   `json:"removed"` // shards deleted, their grace period being over
	BytesWritten int64 `json:"bytes_written"`
}

// Merge bounds the shards that an upsert or a lookup must visit, and deletes those that nothing
// has needed for the grace period, and damaged ones (rule 14). It never writes to the table, and
// any number of processes may run it at once.
func (x *Indexer) Merge(ctx context.Context, table *lake.Table) (MergeResult, error) {
	return x.merge(ctx, table, shard.Span{}, 0)
}

// Maintain is Cover and then Merge of the same days, even if a file could not be indexed. It is
// made to be called again and again: it lists the index at most once in a minute or more, unless files are
// uncovered, and so may take that long to notice shards that were damaged or deleted elsewhere.
// While it works, it also indexes the files that are committed after head.
func (x *Indexer) Maintain(
	ctx context.Context, head *lake.Head, options CoverOptions,
) (CoverResult, MergeResult, error) {
	defer x.coverMeanwhile(ctx, head, options)()
	maxAge := x.listingInterval()
	covered, coverErr := x.cover(ctx, head, options, maxAge)
	fields, _ := findColumns(head, head.Schema(), options.Columns...) // a mistake in them is coverErr
	merged, err := x.merge(ctx, head.Table(), periodOf(options.Since, options.Until), maxAge, fields...)
	return covered, merged, cmp.Or(coverErr, err)
}

// merge makes do with a head and listings that are younger than maxAge.
func (x *Indexer) merge(
	ctx context.Context, table *lake.Table, period shard.Span, maxAge time.Duration, more ...int,
) (MergeResult, error) {
	now := x.options.Now()
	asked := time.Now()
	head, after, err := table.HeadSince(ctx, asked.Add(-min(maxAge, listingLife)))
	if err != nil {
		return MergeResult{}, err
	}
	m := &merger{x: x, period: period, loadedAt: now.Add(min(after.Sub(asked), 0))}
	indexes, err := x.strictIndexes(ctx, head, maxAge, more...)
	if err == nil && len(indexes) > 0 {
		m.view, err = newView(ctx, head)
	}
	for i := 0; err == nil && i < len(indexes); i++ {
		err = m.maintain(ctx, indexes[i])
	}
	if err != nil {
		return m.result, fmt.Errorf("merge the shards of table %s: %w", table.Name(), err)
	}
	if m.period == (shard.Span{}) {
		x.metrics.shards.WithLabelValues(table.Name()).Set(float64(m.inUse))
	}
	return m.result, nil
}

type merger struct {
	x        *Indexer
	view     *view
	loadedAt time.Time // just before the head of view
	period   shard.Span
	result   MergeResult
	inUse    int
}

func (m *merger) maintain(ctx context.Context, ix *index) error {
	if err := ix.checkParts(ctx, m.view, m.period); err != nil {
		return err
	}
	disjoint, err := ix.disjointSpans(ctx, m.view)
	if err != nil {
		return err
	}
	for _, span := range disjoint {
		if span.Overlaps(m.period) {
			if err := m.maintainSpan(ctx, ix, span); err != nil {
				return err
			}
		}
	}
	if err := m.removeDamaged(ctx, ix); err != nil {
		return err
	}
	return ix.removeStrays(ctx)
}

// disjointSpans divides time so that no shard lies in two spans, newest first. Maintaining one then needs
// only its own manifests, which in a table that is kept by day are a day's.
func (ix *index) disjointSpans(ctx context.Context, v *view) ([]shard.Span, error) {
	entries, err := ix.listing(ctx)
	var spans []shard.Span
	for _, e := range entries {
		window := v.window(v.trust(e, e.span))
		if window == (shard.Span{}) {
			return []shard.Span{{}}, err
		}
		spans = append(spans, window)
	}
	slices.SortFunc(spans, func(a, b shard.Span) int { return cmp.Compare(b.To, a.To) })
	var disjoint []shard.Span
	for _, span := range spans {
		if last := len(disjoint) - 1; last >= 0 && disjoint[last].Overlaps(span) {
			disjoint[last] = disjoint[last].Union(span)
		} else {
			disjoint = append(disjoint, span)
		}
	}
	return disjoint, err
}

func (m *merger) maintainSpan(ctx context.Context, ix *index, span shard.Span) error {
	now := m.x.options.Now()
	stateOf := func() uint64 { return ix.stateOf("merge", m.view, span, m.view.within(span)) }
	before := stateOf()
	if shards, quiet := ix.quiet.get(before, now); quiet {
		m.inUse += shards
		return nil
	}
	for round := 0; ; round++ {
		s, err := ix.findOwnership(ctx, m.view, span)
		if err != nil {
			return err
		}
		if round == mergeRounds {
			m.inUse += len(s.owners())
			return nil
		}
		merged := false
		err = m.retire(ctx, s)
		if err == nil {
			merged, err = m.mergeDue(ctx, s)
		}
		if errors.Is(err, errShardFailed) {
			continue
		}
		if err != nil || !merged {
			inUse := len(s.owners())
			m.inUse += inUse
			if err == nil && inUse == len(s.shards) && span.To-span.From == day && stateOf() == before {
				ix.quiet.put(before, now, inUse)
			}
			return err
		}
	}
}

func (m *merger) mergeDue(ctx context.Context, s *coverage) (merged bool, err error) {
	owners := s.owners()
	shards := make([]tiers.Shard, len(owners))
	for i, owner := range owners {
		shards[i], err = s.weigh(ctx, owner)
		if err != nil {
			return false, err
		}
		shards[i].Shifting = s.shifting(shards[i].Window)
	}
	for _, group := range tiers.Plan(shards, m.x.options.Now()) {
		inputs := make([]*openShard, len(group))
		for i, number := range group {
			inputs[i] = owners[number]
		}
		if err := m.merge(ctx, s, inputs); err != nil {
			return false, err
		}
		merged = true
	}
	return merged, nil
}

// shifting reports whether a day has many files, some of which are in manifests that commits will merge.
func (v *view) shifting(window shard.Span) bool {
	manifests := v.within(window)
	return countFiles(manifests) > tiers.FullManifest &&
		slices.ContainsFunc(manifests, func(m *manifest) bool { return m.files < tiers.FullManifest })
}

// weigh describes a shard by the files that it owns.
func (s *coverage) weigh(ctx context.Context, m *openShard) (tiers.Shard, error) {
	weight := tiers.Shard{Span: m.span, Window: s.window(m.span), Windows: 1, Finished: m.reader.Finished}
	if m.exact && m.owned == m.reader.Files && (!s.keptByDay() || weight.Window.To-weight.Window.From == day) {
		weight.Rows = m.reader.Rows
		return weight, nil
	}
	list, err := m.reader.AllFiles(ctx)
	if err != nil {
		return weight, s.ix.noteReadError(ctx, m.entry, err)
	}
	windows := map[shard.Span]bool{}
	for i := range list.Files {
		f := &list.Files[i]
		owner, at := s.ownerOf(f)
		if owner != m {
			weight.DeadRows += f.Rows
			continue
		}
		if at.manifest.id != f.Manifest {
			weight.Unclaimed++
		}
		span := s.trust(m.entry, f.Span)
		weight.Span = weight.Span.Union(span)
		if len(windows) == 0 {
			weight.Span = span
		}
		weight.Rows, weight.Window = weight.Rows+f.Rows, s.window(span)
		windows[weight.Window] = true
	}
	weight.Windows = len(windows)
	return weight, nil
}

// output is a shard that a merge will write.
type output struct {
	files []shard.File
	rows  uint64
	size  int64 // an estimate
}

// merge writes the files that the inputs own into a shard for each window. A file that is not
// committed yet is left out, and loses nothing by it: its shard stays until it is covered again.
func (m *merger) merge(ctx context.Context, s *coverage, sources []*openShard) error {
	var level int
	var stored int64
	var outputs []*output
	numbers := map[shard.Span]int{}
	inputs := make([]shard.Input, len(sources))
	for i, opened := range sources {
		list, err := opened.reader.AllFiles(ctx)
		if err != nil {
			return s.ix.noteReadError(ctx, opened.entry, err)
		}
		level = max(level, opened.level+1)
		stored = stored + opened.reader.StoredBytes()
		bytesPerRow := float64(opened.reader.StoredBytes()) / float64(max(opened.reader.Rows, 1))
		inputs[i] = shard.Input{Reader: opened.reader, Files: list, Moves: make([]shard.Move, len(list.Files))}
		for j, f := range list.Files {
			owner, at := s.ownerOf(&f)
			if owner != opened {
				continue
			}
			f.Span = s.trust(opened.entry, f.Span)
			f.Manifest = at.manifest.id
			f.Position = at.position
			number, begun := numbers[s.window(f.Span)]
			if !begun {
				number = len(outputs)
				outputs = append(outputs, &output{})
				numbers[s.window(f.Span)] = number
			}
			out := outputs[number]
			inputs[i].Moves[j] = shard.Move{Keep: true, Output: number, FirstRow: out.rows}
			out.files = append(out.files, f)
			out.rows = out.rows + uint64(f.Rows)
			out.size = out.size + int64(bytesPerRow*float64(f.Rows))
		}
	}
	held := min(stored, mergeMemory)
	m.x.options.Budget.Hold(held)
	defer m.x.options.Budget.Release(held)
	for first := 0; first < len(outputs); first += outputsPerPass {
		err := m.pass(ctx, s.ix, level, inputs, outputs, first)
		if failed, ok := errors.AsType[*shard.InputError](err); ok {
			return s.ix.noteReadError(ctx, sources[failed.Input].entry, failed.Err)
		}
		if err != nil {
			return err
		}
	}
	for _, opened := range sources {
		m.x.copiesOf(s.ix.folder).markIdle(opened.shardName, len(opened.reader.Parts))
	}
	m.result.Merged += len(sources)
	m.x.log.Debug("merged shards",
		"table", s.ix.table(), "key", s.ix.key.name(), "inputs", len(sources), "outputs", len(outputs))
	return nil
}

// pass writes up to outputsPerPass of the outputs, from first on.
func (m *merger) pass(
	ctx context.Context, ix *index, level int, inputs []shard.Input, outputs []*output, first int,
) error {
	outputs = outputs[first:min(first+outputsPerPass, len(outputs))]
	inputs = slices.Clone(inputs)
	for i := range inputs {
		moves := slices.Clone(inputs[i].Moves)
		for j := range moves {
			moves[j].Output -= first
			moves[j].Keep = moves[j].Keep && 0 <= moves[j].Output && moves[j].Output < len(outputs)
		}
		inputs[i].Moves = moves
	}
	shards, writers := make([]*newShard, len(outputs)), make([]*shard.Writer, len(outputs))
	for i, out := range outputs {
		shards[i] = ix.create(ctx, level, out.files, out.size)
		writers[i] = shards[i].Writer
		defer writers[i].Abort()
	}
	if err := shard.Merge(ctx, inputs, writers); err != nil {
		return err
	}
	sizes := make([]int64, len(shards))
	err := inParallel(ctx, shards, func(_ context.Context, i int, out *newShard) (err error) {
		sizes[i], err = out.publish()
		return err
	})
	for _, size := range sizes {
		if size > 0 {
			m.result.Written, m.result.BytesWritten = m.result.Written+1, m.result.BytesWritten+size
		}
	}
	return err
}
