package sink

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/apache/iceberg-go"

	"frazil/internal/lake"
	"frazil/internal/storage"
	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/decode"
)

// stage is a replay's work on a fork of its table.
type stage struct {
	*replayer
	fork *lake.Fork
	// files are the new data files, and keyFiles hold the keys that each commit wrote or deleted.
	files    []*lake.File
	keyFiles []string
	// unfilled has, by key, the events that lack values and that no later event has made moot so far.
	unfilled map[string]batch.Refusal

	offered []*lake.File // the files that a real commit has named
	holding bool
	sweep   *batch.Sweep
}

// errBehind means that a running sink has gone beyond the replay, whose rows would undo newer ones.
var errBehind = errors.New("a running sink stays ahead of the replay; stop it for a moment")

func (r *replayer) stageAndPublish(ctx context.Context) error {
	s := &stage{replayer: r, fork: r.head.Fork(), unfilled: map[string]batch.Refusal{}}
	defer s.tidy(ctx)
	if err := s.rewind(ctx); err != nil {
		return err
	}
	config := r.config(r.table)
	config.Table, config.Start = s.fork.Table, nil
	config.Commit.Source = batch.Replay{History: r.history(config.Mapping), Original: r.head, Observe: s.observe}
	r.begin(config)
	const rounds = 6
	for round, lease := 1, 30*time.Second; ; round, lease = round+1, 2*lease {
		if err := r.consume(ctx); err != nil {
			return err
		}
		if len(s.unfilled) > 0 {
			first := slices.MinFunc(slices.Collect(maps.Values(s.unfilled)), func(a, b batch.Refusal) int {
				return cmp.Compare(a.Offset, b.Offset)
			})
			return refuseRecord(first.Partition, first.Offset, first.Cause)
		}
		err := r.persist(ctx, isFinal, func() error { return s.publish(ctx) })
		if !errors.Is(err, errBehind) || round == rounds {
			return err
		}
		// One round is enough to overtake a sink that commits now and then. Another is made to wait.
		var head *lake.Head
		if round == 1 {
			head, err = r.table.Head(ctx)
		} else {
			s.holding = true
			head, err = s.hold(ctx, r.table.Lake().Now().Add(lease))
		}
		if err == nil {
			err = s.extend(head)
		}
		if err != nil {
			return err
		}
	}
}

// changedError says that the table has changed in a way that the staged work does not fit.
type changedError string

func (e changedError) Error() string {
	return "the table's " + string(e) + " changed during the replay, which has left it as it was; run the replay again"
}

func isFinal(err error) bool {
	_, changed := errors.AsType[changedError](err)
	return changed || errors.Is(err, errBehind) || errors.Is(err, lake.ErrFilesSpent) || errors.Is(err, lake.ErrNoTable)
}

// rewind sets the fork's offsets to where the replay begins.
func (s *stage) rewind(ctx context.Context) error {
	checkpoint, err := s.head.Checkpoint(s.Name)
	if err != nil {
		return err
	}
	state, err := batch.ReadState(checkpoint)
	if err != nil {
		return err
	}
	checkpoint.State = state.Rewound().Encode()
	for _, span := range s.plan.Ranges {
		batch.SetOffset(&checkpoint, span.partition(), s.logs[span.Topic].ID(), span.From)
	}
	_, err = s.fork.Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		change := &lake.Change{Checkpoints: map[string]lake.Checkpoint{s.Name: checkpoint}}
		if lake.IsMirror(head) { // its rows are made anew, where a key's would be replaced
			return change, s.sweepOfRanges().Apply(ctx, head, change)
		}
		return change, nil
	})
	return err
}

// sweepOfRanges removes the rows that have come from the offsets which are replayed.
func (s *stage) sweepOfRanges() *batch.Sweep {
	return &batch.Sweep{Removes: func(origin schema.Origin) bool {
		return slices.ContainsFunc(s.plan.Ranges, func(span ReplayRange) bool {
			inRange := span.From <= origin.Offset && origin.Offset < span.To
			return inRange && origin.Partition == span.Partition && origin.Topic == span.Topic
		})
	}}
}

// observe notes a commit to the fork. The keys go to storage, so that memory does not grow with them.
func (s *stage) observe(ctx context.Context, commit batch.Observation) error {
	if head := commit.Head; len(commit.Keys) > 0 {
		var content []byte
		for _, key := range commit.Keys {
			delete(s.unfilled, string(key))
			content = append(binary.AppendUvarint(content, uint64(len(key))), key...)
		}
		path := head.NewDataPath()
		if err := storage.Put(ctx, head.Store(), path, content); err != nil {
			return err
		}
		s.keyFiles = append(s.keyFiles, path)
	}
	for _, event := range commit.Unfilled {
		s.unfilled[string(event.Key)] = event.Refusal
	}
	for _, file := range commit.Files {
		s.files = append(s.files, lake.NewFile(file.DataFile)) // free of the fork's attempts (rule 2)
	}
	return nil
}

func (s *stage) readKeys(ctx context.Context, path string) (keys [][]byte, err error) {
	content, err := s.head.Store().Read(ctx, path)
	for len(content) > 0 {
		size, n := binary.Uvarint(content)
		if n <= 0 || size > uint64(len(content)-n) {
			return nil, fmt.Errorf("%s is damaged", path)
		}
		keys = append(keys, content[n:n+int(size)])
		content = content[n+int(size):]
	}
	return keys, err
}

// extend makes the replay end no earlier than where the table is.
func (s *stage) extend(head *lake.Head) error {
	checkpoint, err := head.Checkpoint(s.Name)
	for i, span := range s.plan.Ranges {
		s.plan.Ranges[i].To = max(span.To, batch.Offset(checkpoint, span.partition()))
	}
	return err
}

// hold keeps the sink from committing until a time, which frees it even if this process dies.
func (s *stage) hold(ctx context.Context, until time.Time) (*lake.Head, error) {
	return s.table.Commit(ctx, func(_ context.Context, head *lake.Head) (*lake.Change, error) {
		checkpoint, err := head.Checkpoint(s.Name)
		if err != nil {
			return nil, err
		}
		state, err := batch.ReadState(checkpoint)
		if err != nil || state.HeldUntil.Equal(until) {
			return nil, err
		}
		state.HeldUntil = until
		checkpoint.State = state.Encode()
		return &lake.Change{Checkpoints: map[string]lake.Checkpoint{s.Name: checkpoint}}, nil
	})
}

func (s *stage) tidy(ctx context.Context) {
	s.pipeline.Close() // no job may write to the fork any more
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if s.holding {
		_, _ = s.hold(ctx, time.Time{}) // or else it expires
	}
	s.fork.Discard(ctx, s.offered)
}

// publish commits the staged rows in place of those that they replace.
func (s *stage) publish(ctx context.Context) error {
	staged := s.target.Head()
	reshape := func(_ context.Context, head *lake.Head) (*lake.Change, error) { return s.reshape(head, staged) }
	if _, err := s.table.Commit(ctx, reshape); err != nil {
		return err
	}
	s.sweep = nil
	_, err := s.table.Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		files, err := head.Files(ctx)
		if err != nil || len(s.offered) > 0 && files.Find(s.offered[0].FilePath()) != nil {
			return nil, err // an attempt that had failed has landed
		}
		if !hasFieldIDs(head.Schema(), staged.Schema()) || hasRenamed(s.head.Schema(), head.Schema()) {
			// A column was rewritten, dropped or replaced, and the staged files have the old one.
			return nil, changedError("schema")
		}
		if head.Properties()[schema.HistoryProperty] != s.head.Properties()[schema.HistoryProperty] {
			return nil, changedError("source columns") // the staged rows were read without a migration that it has had
		}
		checkpoint, err := s.advance(head, staged)
		if err != nil {
			return nil, err
		}
		held, err := batch.HoldPending(ctx, head, &checkpoint, s.files)
		if err != nil {
			return nil, err
		}
		change := &lake.Change{
			Checkpoints: map[string]lake.Checkpoint{s.Name: checkpoint},
			Summary:     map[string]string{"frazil.replay": "true"},
			Properties:  map[string]string{},
		}
		reasons, err := batch.ReplayedReasons(head, s.head, staged, s.Name)
		if err != nil {
			return nil, err
		}
		maps.Copy(change.Properties, reasons)
		if batch.KeepsEveryEvent(staged) {
			maps.Copy(change.Properties, batch.AppendsProperties())
		}
		if err := s.removeReplaced(ctx, head, change); err != nil {
			return nil, err
		}
		if err := s.addStaged(ctx, staged, held, change); err != nil {
			return nil, err
		}
		s.offered = append(s.offered, change.Add...)
		return change, nil
	})
	return err
}

// reshape is the change that gives the table the columns and the key that the fork has got (rule 4).
func (s *stage) reshape(head, staged *lake.Head) (*lake.Change, error) {
	change := &lake.Change{}
	switch {
	case head.UUID() != staged.UUID():
		return nil, changedError("identity")
	case staged.Schema().Equals(s.head.Schema()), holdsFields(head.Schema(), staged.Schema()):
	case head.Schema().Equals(s.head.Schema()) && head.Metadata().LastColumnID() == s.head.Metadata().LastColumnID():
		change.Schema = staged.Schema()
	default:
		return nil, changedError("schema")
	}
	var properties map[string]string
	switch key := staged.PrimaryKey(); {
	case slices.Equal(key, head.PrimaryKey()):
	case len(head.PrimaryKey()) == 0:
		properties = lake.PrimaryKeyProperties(key)
	default:
		return nil, changedError("primary key")
	}
	change.Properties = map[string]string{schema.InferredProperty: staged.Properties()[schema.InferredProperty]}
	maps.Copy(change.Properties, properties)
	if lake.IsMirror(staged) {
		maps.Copy(change.Properties, lake.MirrorProperties())
	}
	maps.DeleteFunc(change.Properties, func(name, value string) bool { return value == s.head.Properties()[name] })
	return change, nil
}

// holdsFields reports whether a schema has all fields of another, under the same ids.
func holdsFields(table, other *iceberg.Schema) bool {
	fields, err := iceberg.IndexByID(other)
	for id, field := range fields {
		_, primitive := field.Type.(iceberg.PrimitiveType)
		own, ok := table.FindFieldByID(id)
		if !ok || own.Name != field.Name || primitive && !own.Type.Equals(field.Type) {
			return false
		}
	}
	return err == nil
}

// hasFieldIDs reports whether a schema still has all fields of another.
func hasFieldIDs(table, other *iceberg.Schema) bool {
	fields, err := iceberg.IndexByID(other)
	for id := range fields {
		if _, ok := table.FindFieldByID(id); !ok {
			return false
		}
	}
	return err == nil
}

// hasRenamed reports whether a column has another name in a later schema.
func hasRenamed(before, after *iceberg.Schema) bool {
	return slices.ContainsFunc(before.Fields(), func(field iceberg.NestedField) bool {
		name, exists := after.FindColumnName(field.ID)
		return exists && name != field.Name
	})
}

// advance returns the table's checkpoint with the replay in it.
func (s *stage) advance(head, staged *lake.Head) (lake.Checkpoint, error) {
	checkpoint, err := head.Checkpoint(s.Name)
	replayed, stagedErr := staged.Checkpoint(s.Name)
	state, stateErr := batch.ReadState(checkpoint)
	learnt, learntErr := batch.ReadState(replayed)
	if err := errors.Join(err, stagedErr, stateErr, learntErr); err != nil {
		return checkpoint, err
	}
	for _, span := range s.plan.Ranges {
		topicID := s.logs[span.Topic].ID()
		held := batch.Offset(checkpoint, span.partition())
		switch {
		case batch.Recreated(checkpoint, span.Topic, topicID),
			held < min(span.From, batch.Offset(s.checkpoint, span.partition())):
			return checkpoint, changedError("offsets")
		case held > span.To && s.target.KeepsOrder():
			return checkpoint, errBehind
		}
		batch.SetOffset(&checkpoint, span.partition(), topicID, max(held, span.To))
	}
	for topic, log := range s.logs {
		for number, next := range checkpoint.Topics[topic].Next {
			if _, known := log.bounds[number]; !known && next > 0 && s.target.KeepsOrder() {
				return checkpoint, changedError("number of partitions") // the new one may have later events of its keys
			}
		}
	}
	if state.Merge(learnt) {
		return checkpoint, changedError("truncates") // one came by a partition that is not replayed
	}
	if s.target.KeepsOrder() {
		state.Continue(learnt)
	}
	state.HeldUntil = time.Time{}
	state.Progress = cmp.Or(state.Progress, learnt.Progress.Withdrawn())
	checkpoint.State = state.Encode()
	if s.sweep == nil && s.target.Totals().Truncates > 0 && s.target.Mode() == decode.Upserts {
		s.sweep, err = batch.ReplayedTruncates(head, s.Name, learnt)
	}
	return checkpoint, err
}

// removeReplaced removes an upsert table's rows by key, and an append table's by their offsets.
func (s *stage) removeReplaced(ctx context.Context, head *lake.Head, change *lake.Change) error {
	for _, path := range s.keyFiles {
		keys, err := s.readKeys(ctx, path)
		if err != nil {
			return err
		}
		hits, err := s.Indexer.Locate(ctx, head, keys)
		if err != nil {
			return err
		}
		for _, hit := range hits {
			batch.RowsToDelete(change, hit.File.FilePath()).Add(hit.Row)
		}
	}
	if s.sweep == nil && s.target.Mode() != decode.Upserts {
		s.sweep = s.sweepOfRanges()
	}
	if s.sweep != nil {
		if err := s.sweep.Apply(ctx, head, change); err != nil {
			return err
		}
	}
	return removeDead(ctx, head, change)
}

// removeDead takes files out whole that have no live row left, as after a replay from the start.
func removeDead(ctx context.Context, head *lake.Head, change *lake.Change) error {
	files, err := head.Files(ctx)
	if err != nil {
		return err
	}
	for path, rows := range change.DeleteRows {
		file := files.Find(path)
		dead, err := head.Deleted(ctx, file)
		if err != nil {
			return err
		}
		if int64(rows.OrCardinality(dead)) == file.Count() && !lake.AdoptionOf(head).Includes(path) {
			change.Remove = append(change.Remove, file)
			delete(change.DeleteRows, path)
		}
	}
	return nil
}

// addStaged adds the fork's new files, with the deletes that its later commits made in them. Of those without a live
// row it adds only the held ones.
func (s *stage) addStaged(ctx context.Context, staged *lake.Head, held map[string]bool, change *lake.Change) error {
	live, err := staged.Files(ctx)
	if err != nil {
		return err
	}
	for _, file := range s.files {
		committed := live.Find(file.FilePath())
		if committed == nil {
			continue
		}
		dead, err := staged.Deleted(ctx, committed)
		if err != nil {
			return err
		}
		if int64(dead.GetCardinality()) == file.Count() && !held[file.FilePath()] {
			continue
		}
		change.Add = append(change.Add, file)
		if !dead.IsEmpty() {
			batch.RowsToDelete(change, file.FilePath()).Or(dead)
		}
	}
	return nil
}
