package status

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/internal/lake/laketest"
	"frazil/internal/storage"
	"frazil/sink"
	"frazil/testenv/faults"
)

// warehouse has the table shop.orders, in which the sink frazil has come to offset 7.
type warehouse struct {
	t      *testing.T
	folder string
	head   *lake.Head
	faults *faults.Injector // of the monitors
}

func newWarehouse(t *testing.T) *warehouse {
	w := &warehouse{t: t, folder: t.TempDir(), faults: faults.New()}
	var err error
	w.head, err = laketest.Open(t, w.folder).Table("shop.orders").Create(t.Context(), lake.Definition{
		Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}),
	})
	require.NoError(t, err)
	w.advanceTo(7)
	return w
}

func (w *warehouse) advanceTo(next int64) {
	_, err := w.head.Table().Commit(w.t.Context(), func(context.Context, *lake.Head) (*lake.Change, error) {
		topics := map[string]lake.TopicOffsets{"orders": {Next: map[int32]int64{0: next}}}
		return &lake.Change{Checkpoints: map[string]lake.Checkpoint{"frazil": {Topics: topics}}}, nil
	})
	require.NoError(w.t, err)
}

// process returns a monitor that shares nothing with others but the files.
func (w *warehouse) process() *Monitor {
	m := New(Options{
		Catalogs: []Catalog{{Lake: lake.New(w.faults.Backend(laketest.Backend(w.t, w.folder)), lake.Options{})}},
		Metrics:  prometheus.NewRegistry(),
		Indexer:  indexer.New(indexer.Options{}),
		Redact:   strings.NewReplacer("hunter2", "[secret]").Replace,
	})
	w.t.Cleanup(m.Close)
	return m
}

func (w *warehouse) read(m *Monitor) *Table {
	table, err := m.Table(w.t.Context(), m.options.Catalogs[0], "shop.orders", Full)
	require.NoError(w.t, err)
	return table
}

func (w *warehouse) leaveNote(content string) {
	require.NoError(w.t, storage.Put(w.t.Context(), lake.IndexOf(w.head).Store(), notePath(w.head, "old"), []byte(content)))
}

type scriptedSink struct{ status atomic.Value }

func (s *scriptedSink) become(table string, state sink.State, cause string) {
	s.status.Store(sink.TableStatus{Table: table, State: state, Cause: cause, Lag: 5,
		Partitions: []sink.PartitionStatus{{Topic: "orders", Next: 7, End: 12}}})
}

func (s *scriptedSink) Status() []sink.TableStatus {
	return []sink.TableStatus{s.status.Load().(sink.TableStatus)}
}

func (s *scriptedSink) Ready() error {
	if cause := s.Status()[0].Cause; cause != "" {
		return errors.New(cause)
	}
	return nil
}

func sampleNote(t *testing.T) string {
	content, err := os.ReadFile("testdata/note-v1.json")
	require.NoError(t, err)
	return string(content)
}

func TestAnotherProcessSeesWhatASinkIsDoing(t *testing.T) {
	t.Parallel()
	w := newWarehouse(t)
	w.leaveNote(sampleNote(t))
	own, other, s := w.process(), w.process(), new(scriptedSink)
	await := func(state State) *Table {
		require.Eventually(t, func() bool { return w.read(other).State == state }, time.Minute, 20*time.Millisecond)
		return w.read(other)
	}
	s.become("shop.orders", sink.Running, "")
	stop := own.Watch("frazil", s, own.options.Catalogs)
	defer stop()
	require.EqualValues(t, 5, *await(Running).Lag)
	require.NoError(t, own.Ready())

	s.become("shop.orders", sink.Retrying, "hunter2 was refused")
	require.Equal(t, "[secret] was refused", await(Retrying).Sinks[0].Cause)
	require.Error(t, own.Ready())

	s.become("shop.orders", sink.Running, "")
	stop()
	require.Nil(t, await(Idle).Lag, "nobody knows it now")
	require.NoFileExists(t, strings.TrimPrefix(notePath(w.head, "old"), "file://"), "the earlier member's note is cleared away")
}

func TestAFailureStaysOnShowUntilTheOffsetsMove(t *testing.T) {
	w := newWarehouse(t)
	w.leaveNote(sampleNote(t))
	var text strings.Builder
	require.NoError(t, w.read(w.process()).WriteText(&text))
	require.Contains(t, text.String(), "sink frazil is stopped: offset 7 is a bad record")

	w.advanceTo(8)
	require.Equal(t, Idle, w.read(w.process()).State)
}

func TestAMistakenRunUnderAnotherNameDoesNotSpeakForTheTable(t *testing.T) {
	w := newWarehouse(t)
	w.leaveNote(strings.Replace(sampleNote(t), `"sink":"frazil"`, `"sink":"frazzil"`, 1))
	require.Equal(t, Stopped, w.read(w.process()).State)

	own, s := w.process(), new(scriptedSink)
	s.become("shop.orders", sink.Running, "")
	defer own.Watch("frazil", s, own.options.Catalogs)()
	require.Eventually(t, func() bool { return w.read(own).State == Running }, time.Minute, 20*time.Millisecond)
	require.Len(t, w.read(own).Sinks, 2)
}

func TestAKilledSinkFallsSilent(t *testing.T) {
	w := newWarehouse(t)
	w.leaveNote(strings.NewReplacer(`"exited":true,`, "", `"stopped"`, `"running"`, "2026-03-01", "2020-03-01").Replace(sampleNote(t)))
	table := w.read(w.process())
	require.Equal(t, Silent, table.State)
	require.Contains(t, table.Sinks[0].Cause, "sink-0 has not reported since 2020-03-01")
}

func TestAMemberOfManyTablesHasLongerToReport(t *testing.T) {
	written := time.Now()
	last := &note{Written: written, Every: int64(intervalOf(200).Seconds())}
	for age, want := range map[time.Duration][2]bool{
		100 * time.Second: {false, true}, 201 * time.Second: {true, true}, 231 * time.Second: {true, false},
	} {
		last.seen = written.Add(age)
		due := (&publication{last: last, path: "written"}).isDue(&note{Written: last.seen}, 200)
		require.Equal(t, want, [2]bool{due, last.isLive()}, "due and live after %s", age)
	}
}

func TestOffsetsThatAnotherEngineHasExpiredAreStillShown(t *testing.T) {
	w := newWarehouse(t)
	head, err := w.head.Table().Head(t.Context())
	require.NoError(t, err)
	foreign := *head.Snapshot()
	foreign.Summary = &table.Summary{Operation: table.OpReplace}
	commit := func(updates ...table.Update) {
		_, _, err := head.Table().Lake().Catalog().CommitTable(t.Context(), head.Table().Identifier(), nil, updates)
		require.NoError(t, err)
	}
	for id := range int64(2) {
		foreign.ParentSnapshotID, foreign.SnapshotID = new(foreign.SnapshotID), id+1
		foreign.SequenceNumber, foreign.TimestampMs = foreign.SequenceNumber+1, time.Now().UnixMilli()
		commit(table.NewAddSnapshotUpdate(new(foreign)), table.NewSetSnapshotRefUpdate(table.MainBranch, id+1, table.BranchRef, 0, 0, 0))
	}
	commit(table.NewRemoveSnapshotsUpdate([]int64{head.SnapshotID(), 1}, false))
	head, err = head.Table().Head(t.Context())
	require.NoError(t, err)
	_, err = head.Checkpoint("frazil")
	require.ErrorIs(t, err, lake.ErrOffsetsLost)
	require.Equal(t, []Offset{{Topic: "orders", Next: 7}}, w.read(w.process()).Sinks[0].Offsets)
}

func TestANewerNoteIsAProblemButHidesNothingElse(t *testing.T) {
	w := newWarehouse(t)
	w.leaveNote(`{"version":2}`)
	table := w.read(w.process())
	require.Len(t, table.Problems, 1)
	require.Contains(t, table.Problems[0], "from a newer frazil")
	require.Equal(t, []Offset{{Topic: "orders", Next: 7}}, table.Sinks[0].Offsets)
}

func TestATableThatCouldNotBeCreatedIsListed(t *testing.T) {
	m, s := newWarehouse(t).process(), new(scriptedSink)
	s.become("shop.new", sink.Stopped, "the first record is bad")
	defer m.Watch("frazil", s, m.options.Catalogs)()
	report, err := m.Report(t.Context(), Normal)
	require.NoError(t, err)
	require.Equal(t, "shop.new", report.Tables[0].Name)
	require.Equal(t, Stopped, report.Tables[0].State)
	require.Empty(t, report.Tables[0].Problems)
}

func TestLagHistoryIsBoundedAndKeepsItsPeak(t *testing.T) {
	history, start := lagHistory{step: time.Second}, time.Now()
	for second := range 3600 {
		history.add(LagSample{start.Add(time.Duration(second) * time.Second), map[int]int64{777: 1000}[second]})
		require.LessOrEqual(t, len(history.samples), maxLagSamples)
	}
	var sum int64
	for _, sample := range history.samples {
		sum += sample.Lag
	}
	require.EqualValues(t, 1000, sum)
	require.Equal(t, start, history.samples[0].Time)
}
