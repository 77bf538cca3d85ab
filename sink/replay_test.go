package sink_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"frazil/compaction"
	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink"
	"frazil/testenv/faults"
	"frazil/testenv/workload"
)

// damage removes one data file, and some rows of the others.
func (w *world) damage(name string) {
	_, err := w.lake.Table(name).Commit(w.Context(), func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
		files, err := head.Files(ctx)
		change := &lake.Change{Remove: files.Data[:1], DeleteRows: map[string]*roaring.Bitmap{}}
		for _, file := range files.Data[1:] {
			change.DeleteRows[file.FilePath()] = roaring.BitmapOf(0)
		}
		return change, err
	})
	require.NoError(w, err)
}

func (p *process) replay(name string, options sink.ReplayOptions) (plan sink.ReplayPlan) {
	p.w.Helper()
	options.Preview = func(p sink.ReplayPlan) { plan = p }
	_, err := sink.Replay(p.w.Context(), p.Options, name, options)
	require.NoError(p.w, err)
	return plan
}

func TestReplayMendsATableInOneCommit(t *testing.T) {
	for _, mode := range []schema.Mode{schema.ModeUpsert, schema.ModeAppend} {
		for _, version := range []int{2, 3} {
			t.Run(fmt.Sprint(mode, " format ", version), func(t *testing.T) {
				w := newWorld(t)
				orders := w.orders(workload.Options{Seed: 4, Days: 2, Toast: mode == schema.ModeUpsert, ReuseIDs: true})
				w.ProduceAll(orders.Records(300))
				p := w.process(orders.Topic())
				p.table = sink.TableOptions{Mapping: schema.Mapping{Mode: mode}, FormatVersion: version, PartitionBy: "day(created_at)"}
				p.BatchRecords = 100
				p.mustCatchUp()
				w.damage(orders.Table())
				w.ProduceAll(orders.Records(50)) // beyond the table's offsets
				before := w.head(orders.Table()).SnapshotID()

				p.replay(orders.Table(), sink.ReplayOptions{DryRun: true})
				require.Equal(t, before, w.head(orders.Table()).SnapshotID())
				var done, total int64
				p.replay(orders.Table(), sink.ReplayOptions{Progress: func(d, t int64) { done, total = d, t }})
				require.Positive(t, done)
				require.GreaterOrEqual(t, total, int64(350))
				head := w.head(orders.Table())
				require.Equal(t, before, *head.Snapshot().ParentSnapshotID)
				for name := range head.Metadata().Refs() {
					require.Equal(t, "main", name)
				}

				w.ProduceAll(orders.Records(50))
				p.mustCatchUp()
				// Part of the log, again: what lies before and after it stays.
				p.replay(orders.Table(), sink.ReplayOptions{From: sink.Place{Offsets: map[int32]int64{1: 0, 2: 0}}, To: &sink.Place{Offsets: map[int32]int64{1: 20}}})
				if mode == schema.ModeAppend {
					w.requireAppends(orders)
				} else {
					w.requireUpserts(orders)
				}
			})
		}
	}
}

func TestReplayNeverTakesARowBackInTime(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"), change(3, "u", 1, "newer"), change(4, "d", 2, nil))
	p := w.process(topic)
	p.mustCatchUp()
	plan := p.replay(tableName, sink.ReplayOptions{To: &sink.Place{Offsets: map[int32]int64{0: 2}}})
	require.Contains(t, plan.Warnings[0], "up to offset 4")
	w.requireRows(tableName, "1=newer")
}

func TestReplayPublishesNewColumnsAndTruncates(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"))
	p := w.process(topic)
	p.mustCatchUp()
	w.Produce(change(3, "t", 0, nil), change(4, "c", 3, "c", "more", 1))
	p.replay(tableName, sink.ReplayOptions{From: sink.Place{Offsets: map[int32]int64{0: 1}}})
	w.requireRows(tableName, "3=c")
	_, added := w.head(tableName).Schema().FindFieldByName("more")
	require.True(t, added)
}

func TestReplayDoublesNoRowThatAnotherSinkAppended(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	p := w.process(topic)
	var rows []string
	for i, omitCDC := range []bool{true, false} { // the first rows say as little as Kafka Connect's
		rows = append(rows, produceInserts(w, 2*i, 2)...)
		p.table.Mapping = schema.Mapping{Mode: schema.ModeAppend, OmitCDC: omitCDC}
		p.mustCatchUp()
	}
	plan := p.replay(tableName, sink.ReplayOptions{})
	w.requireRows(tableName, rows...)
	require.Equal(t, []sink.ReplayRange{{Topic: topic, From: 2, To: 4}}, plan.Ranges)
	require.Contains(t, plan.Warnings[0], "do not say")
}

func TestReplayNeedsNoUnchangedValueOfARowThatIsDeletedLater(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"), change(3, "u", 1, unchanged), change(4, "u", 2, unchanged), change(5, "d", 1, nil))
	p := w.process(topic)
	p.mustCatchUp()
	p.BatchRecords = 1
	middle := sink.ReplayOptions{From: sink.Place{Offsets: map[int32]int64{0: 2}}}
	p.replay(tableName, middle)
	w.requireRows(tableName, "2=b")

	w.damage(tableName)
	_, err := sink.Replay(t.Context(), p.Options, tableName, middle)
	require.ErrorContains(t, err, `partition 0, offset 3: column "body"`)
}

func TestReplayOvertakesARunningSink(t *testing.T) {
	w := newWorld(t)
	orders := w.orders(workload.Options{Seed: 5, Partitions: 2})
	w.ProduceAll(orders.Records(100))
	w.process(orders.Topic()).start()
	w.awaitCommitted(orders.Topic())
	w.damage(orders.Table())

	// The sink gets ahead whenever the replay is about to publish, until it is made to wait.
	p, overtaken := w.process(orders.Topic()), 0
	p.faults.Add(faults.Rule{Ops: faults.CommitTable, Effect: faults.Before(func() {
		checkpoint, err := w.head(orders.Table()).Checkpoint(sink.DefaultName)
		require.NoError(t, err)
		w.ProduceAll(orders.Records(20))
		if overtaken < 3 && !strings.Contains(string(checkpoint.State), "held_until") {
			overtaken++
			w.awaitCommitted(orders.Topic())
		}
	})})
	p.replay(orders.Table(), sink.ReplayOptions{})
	require.Equal(t, 3, overtaken)
	w.awaitCommitted(orders.Topic())
	w.requireUpserts(orders)
}

func TestAnInterruptedReplayLeavesNoTrace(t *testing.T) {
	w := newWorld(t)
	orders := w.orders(workload.Options{})
	w.ProduceAll(orders.Records(200))
	p := w.process(orders.Topic())
	p.mustCatchUp()
	files := func() (names []string) {
		require.NoError(t, filepath.WalkDir(filepath.Join(w.dir, "shop_public"), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				names = append(names, name)
			}
			return err
		}))
		return names
	}
	before := files()

	ctx, cancel := context.WithCancel(t.Context())
	p.BatchRecords = 20
	_, err := sink.Replay(ctx, p.Options, orders.Table(), sink.ReplayOptions{Progress: func(done, total int64) {
		if done > total/2 {
			cancel()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, before, files())
	w.requireUpserts(orders)
}

// A column that is rewritten gets a new field id, so the replay's files would read as null in it.
func TestReplayPublishesNoColumnThatTheTableHasLost(t *testing.T) {
	w := newWorld(t)
	orders := w.orders(workload.Options{})
	w.ProduceAll(orders.Records(200))
	p := w.process(orders.Topic())
	p.mustCatchUp()

	var altered *lake.Head
	_, err := sink.Replay(t.Context(), p.Options, orders.Table(), sink.ReplayOptions{Preview: func(sink.ReplayPlan) {
		var err error
		altered, err = w.lake.Table(orders.Table()).Alter(t.Context(), lake.Alteration{DropColumns: []string{"status"}})
		require.NoError(t, err)
	}})
	require.ErrorContains(t, err, "schema changed during the replay")
	head, err := w.lake.Table(orders.Table()).Head(t.Context())
	require.NoError(t, err)
	require.Equal(t, altered.SnapshotID(), head.SnapshotID())
}

func TestReplayIntoAnotherTableSaysWhatItLacks(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	rows := produceInserts(w, 0, 4)
	p := w.process(topic)
	p.mustCatchUp()
	p.Topics = nil
	require.Empty(t, p.replay(tableName, sink.ReplayOptions{Into: "copy.whole"}).Warnings)
	w.requireRows("copy.whole", rows...)

	require.NoError(t, w.Cluster.DeleteRecords(topic, 0, 1))
	_, err := sink.Replay(t.Context(), p.Options, tableName, sink.ReplayOptions{From: sink.Place{Offsets: map[int32]int64{0: 0}}})
	require.ErrorContains(t, err, "offset 0 is no longer in Kafka")
	require.Contains(t, p.replay(tableName, sink.ReplayOptions{}).Warnings[0], "no longer has")
	w.requireRows(tableName, rows...)

	for range 2 { // the second time it exists
		plan := p.replay(tableName, sink.ReplayOptions{Into: "copy.part", To: &sink.Place{Offsets: map[int32]int64{0: 3}}})
		require.NotEmpty(t, plan.Warnings)
		w.requireRows("copy.part", rows[1:3]...)
	}
}

func TestReplayPublishesTheReasonsForAResyncThatItMeets(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(keyless(change(1, "c", 1, "a")))
	p := w.process(topic)
	p.mustCatchUp()
	update := keyless(change(2, "u", 2, "b"))
	update.Value = bytes.Replace(update.Value, []byte(`"before":null`), []byte(`"before":{"id":2,"body":"never sent"}`), 1)
	w.Produce(update)
	p.replay(tableName, sink.ReplayOptions{})
	reasons, err := w.head(tableName).ResyncNeeded()
	require.NoError(t, err)
	require.Len(t, reasons, 1)
	require.Equal(t, lake.ResyncUnmatched, reasons[0].Kind)
}

func TestAReplayThatEndsInsideAKeyChangeHoldsItsRow(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "large"))
	p := w.process(topic)
	p.mustCatchUp()
	w.Produce(newKey(5, change(2, "d", 1, nil)))
	p.replay(tableName, sink.ReplayOptions{})
	policy := func(string) compaction.Policy { return compaction.Policy{Vacuum: compaction.On, MaxSnapshots: 1} }
	compactor := compaction.New(indexer.New(indexer.Options{}), compaction.Options{CPUShare: 1, Policy: policy})
	_, err := compactor.Run(t.Context(), w.lake.Table(tableName), compaction.RunOptions{Full: true})
	require.NoError(t, err)
	w.Produce(oldKey(1, change(2, "c", 5, unchanged)))
	p.mustCatchUp()
	w.requireRows(tableName, "5=large")
}

func TestAReplayDoesNotTakeARowForAnotherOfItsKey(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	inTransaction := func(lsn int, record *kgo.Record) *kgo.Record {
		record.Value = bytes.Replace(record.Value, fmt.Appendf(nil, `[\"%d\",`, lsn-1), []byte(`[\"1\",`), 1)
		return record
	}
	move := func(lsn, from, to int) {
		w.Produce(inTransaction(lsn, newKey(to, change(lsn, "d", from, nil))), inTransaction(lsn, oldKey(from, change(lsn, "c", to, "a"))))
	}
	w.Produce(change(1, "c", 6, "a"))
	move(2, 6, 7)
	p := w.process(topic)
	p.mustCatchUp()
	move(3, 7, 8)
	p.replay(tableName, sink.ReplayOptions{})
	w.requireRows(tableName, "8=a")
}
