package sink_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/internal/lake/laketest"
	"frazil/schema"
	"frazil/sink"
	"frazil/testenv/broker"
	"frazil/testenv/workload"
)

func (p *process) move(move sink.Move) sink.TableOffsets {
	p.w.Helper()
	reports, err := sink.SetOffsets(p.w.Context(), p.Options, tableName, move)
	require.NoError(p.w, err)
	return reports[0]
}

// alter changes a table as another engine would.
func (w *world) alter(name string, updates ...table.Update) {
	w.Helper()
	w.eventually("the table is altered", func() bool {
		_, _, err := w.lake.Catalog().CommitTable(w.Context(), w.lake.Table(name).Identifier(), nil, updates)
		return err == nil
	})
}

func (w *world) rollBack(name string, snapshotID int64) {
	w.alter(name, table.NewSetSnapshotRefUpdate(table.MainBranch, snapshotID, table.BranchRef, 0, 0, 0))
}

// loseOffsets is expireOffsets, and leaves no earlier metadata either.
func (w *world) loseOffsets(name string) {
	w.expireOffsets(name)
	head := w.head(name)
	for earlier := range head.Metadata().PreviousFiles() {
		require.NoError(w, head.Store().Delete(w.Context(), earlier.MetadataFile))
	}
}

// expireOffsets leaves only a snapshot of another engine's, whose parent is gone too.
func (w *world) expireOffsets(name string) {
	head := w.head(name)
	var expired []int64
	for _, snapshot := range head.Metadata().Snapshots() {
		expired = append(expired, snapshot.SnapshotID)
	}
	foreign := *head.Snapshot()
	foreign.Summary, foreign.SequenceNumber = &table.Summary{Operation: table.OpReplace}, head.Metadata().LastSequenceNumber()
	for id := range int64(2) {
		foreign.ParentSnapshotID, foreign.SnapshotID, foreign.SequenceNumber = new(foreign.SnapshotID), id+1, foreign.SequenceNumber+1
		foreign.TimestampMs = time.Now().UnixMilli()
		w.alter(name, table.NewAddSnapshotUpdate(new(foreign)), table.NewSetSnapshotRefUpdate(table.MainBranch, id+1, table.BranchRef, 0, 0, 0))
	}
	w.alter(name, table.NewRemoveSnapshotsUpdate(append(expired, 1), false))
	sinks, err := head.Sinks()
	require.NoError(w, err)
	_, err = w.head(name).Checkpoint(sinks[0])
	require.ErrorIs(w, err, lake.ErrOffsetsLost)
}

func TestAnIdleSinkFollowsARollback(t *testing.T) {
	w := newWorld(t)
	orders := w.orders(workload.Options{})
	w.appending(orders).start()
	w.ProduceAll(orders.Records(50))
	w.awaitCommitted(orders.Topic())
	earlier := w.head(orders.Table()).SnapshotID()
	w.ProduceAll(orders.Records(50))
	w.awaitCommitted(orders.Topic())
	w.rollBack(orders.Table(), earlier)
	w.awaitCommitted(orders.Topic())
	w.requireAppends(orders)
}

// apache/iceberg#15293
func TestARecreatedTopicStopsItsTable(t *testing.T) {
	for _, count := range []int{2, 20} { // fewer and more than the table holds
		for _, running := range []bool{true, false} {
			t.Run(fmt.Sprint(count, " records, running ", running), func(t *testing.T) {
				w := newWorld(t)
				w.CreateTopic(topic, 1)
				want := produceInserts(w, 0, 10)
				p := w.process(topic)
				s := p.start()
				w.awaitCommitted(topic)
				if !running {
					s.stop()
				}
				require.NoError(t, w.Cluster.DeleteTopic(topic))
				w.CreateTopic(topic, 1)
				more := produceInserts(w, 10, count)
				if !running {
					s = p.start()
				}
				require.Contains(t, s.awaitState(tableName, sink.Stopped), "frazil offsets "+tableName+" --set")
				w.requireRows(tableName, want...)

				p.move(sink.Move{To: &sink.Place{}})
				w.awaitCommitted(topic)
				w.requireRows(tableName, append(want, more...)...)
				s.awaitState(tableName, sink.Running)
			})
		}
	}
}

func produceInserts(w *world, first, count int) (rows []string) {
	var records []*kgo.Record
	for id := first; id < first+count; id++ {
		records, rows = append(records, change(id+1, "c", id, "x")), append(rows, fmt.Sprint(id, "=x"))
	}
	w.Produce(records...)
	return rows
}

// databricks/iceberg-kafka-connect#320
func TestMovingToAMirroredCluster(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	rows := produceInserts(w, 0, 10)
	p := w.process(topic)
	p.table.Mapping.Mode = schema.ModeAppend
	p.mustCatchUp()

	mirror := *w
	mirror.Broker = broker.Start(t)
	mirror.CreateTopic(topic, 1)
	rows = append(rows, produceInserts(&mirror, 7, 5)[3:]...)
	p.Kafka = mirror.process().Kafka
	_, err := p.catchUp()
	require.ErrorContains(t, err, "another cluster")
	_, err = sink.SetOffsets(t.Context(), p.Options, tableName, sink.Move{To: &sink.Place{Offsets: map[int32]int64{0: 10}}})
	require.ErrorContains(t, err, "ends at 5")

	p.move(sink.Move{To: &sink.Place{Offsets: map[int32]int64{0: 3}}})
	p.mustCatchUp()
	w.requireRows(tableName, rows...)

	_, err = sink.Replay(t.Context(), p.Options, tableName, sink.ReplayOptions{})
	require.ErrorContains(t, err, "an earlier topic", "its rows' offsets no longer say which a replay replaces")
}

func TestAGapStopsTheTableUntilItIsAccepted(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	rows := produceInserts(w, 0, 2)
	p := w.process(topic)
	p.mustCatchUp()
	rows = append(rows, produceInserts(w, 2, 4)[3:]...)
	require.NoError(t, w.Cluster.DeleteRecords(topic, 0, 5))

	_, err := p.catchUp()
	require.ErrorContains(t, err, "offsets 2 to 4 were deleted")
	require.ErrorContains(t, err, "--accept-gap")
	reports, err := sink.Offsets(t.Context(), p.Options, tableName)
	require.NoError(t, err)
	require.Equal(t, []sink.PartitionStatus{{Topic: topic, Next: 2, Start: 5, End: 6}}, reports[0].Partitions)
	require.Contains(t, reports[0].Notes[0], "--accept-gap")

	require.EqualValues(t, 5, p.move(sink.Move{AcceptGap: true, DryRun: true}).Partitions[0].Next)
	require.EqualValues(t, 2, w.offsets(tableName, topic).Next[0])
	p.move(sink.Move{AcceptGap: true})
	p.mustCatchUp()
	w.requireRows(tableName, rows...)
}

func TestAGapInAPartitionThatWasEmptyStopsTheTableToo(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	w.Produce(change(1, "c", 1, "a"))
	p := w.process(topic)
	p.mustCatchUp()
	w.Produce(in(1, change(2, "c", 2, "lost")), in(1, change(3, "c", 3, "c")))
	require.NoError(t, w.Cluster.DeleteRecords(topic, 1, 1))
	_, err := p.catchUp()
	require.ErrorContains(t, err, "partition 1: offsets 0 to 0 were deleted")
}

func TestAStartAtTheEndOutlivesARestartBeforeTheFirstRow(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "before"))
	p := w.process(topic)
	p.table.Start = sink.Place{Latest: true}
	s := p.start()
	w.eventually("it has begun", func() bool { return w.groupOffset(topic, 0) == 1 })
	s.stop()
	w.Produce(change(2, "c", 2, "meanwhile"))
	p.mustCatchUp()
	w.requireRows(tableName, "2=meanwhile")
}

func TestAnotherNameDoesNotAppendATopicAgain(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	rows := produceInserts(w, 0, 2)
	p := w.process(topic)
	p.table.Mapping.Mode = schema.ModeAppend
	p.mustCatchUp()
	p.Name = "renamed"
	_, err := p.catchUp()
	require.ErrorContains(t, err, "--name frazil")

	require.Contains(t, p.move(sink.Move{To: &sink.Place{Latest: true}}).Notes[0], "other names")
	rows = append(rows, produceInserts(w, 2, 1)...)
	p.mustCatchUp()
	w.requireRows(tableName, rows...)
}

func TestAStartBeyondTheLogNamesItsSetting(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	produceInserts(w, 0, 1)
	p := w.process(topic)
	p.table.Start = sink.Place{Offsets: map[int32]int64{0: 99}}
	_, err := p.catchUp()
	require.ErrorContains(t, err, "--start-from")
}

func TestWhereANewTableStarts(t *testing.T) {
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		start sink.Place
		want  []string
	}{
		"earliest": {sink.Place{}, []string{"1=x", "2=x", "3=x"}},
		"latest":   {sink.Place{Latest: true}, nil},
		"time":     {sink.Place{Time: noon.Add(3 * time.Hour)}, []string{"3=x"}},
		"offsets":  {sink.Place{Offsets: map[int32]int64{0: 2}}, []string{"2=x", "3=x"}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.CreateTopic(topic, 1)
			for id := range 4 {
				record := change(id+1, "c", id, "x")
				record.Timestamp = noon.Add(time.Duration(id) * time.Hour)
				w.Produce(record)
			}
			require.NoError(t, w.Cluster.DeleteRecords(topic, 0, 1))
			p := w.process(topic)
			p.table.Start = c.start
			s := p.start()
			w.eventually("it has begun", func() bool { return w.groupOffset(topic, 0) == 4 })
			w.Produce(change(5, "c", 4, "x"))
			w.awaitCommitted(topic)
			s.stop()
			w.Produce(change(6, "c", 5, "x"))
			p.mustCatchUp()
			w.requireRows(tableName, append(c.want, "4=x", "5=x")...)
		})
	}
}

// apache/iceberg#18012
func TestAReplacedTableStops(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"))
	p := w.process(topic)
	s := p.start()
	w.awaitCommitted(topic)
	old := w.head(tableName)
	require.NoError(t, w.lake.Catalog().DropTable(t.Context(), old.Table().Identifier()))
	w.Produce(change(2, "u", 1, "b"))
	require.Contains(t, s.awaitState(tableName, sink.Stopped), "dropped")

	_, err := w.lake.Table(tableName).Create(t.Context(), lake.Definition{Schema: old.Schema()})
	require.NoError(t, err)
	w.eventually("it says so", func() bool { return errorContains(s.Ready(), "replaced") })
	w.requireRows(tableName)
	require.NotEqual(t, lake.IndexOf(old).Folder(), lake.IndexOf(w.head(tableName)).Folder())

	p.Topics = nil // as the command in the message has none
	p.move(sink.Move{To: &sink.Place{}})
	w.awaitCommitted(topic)
	w.requireRows(tableName, "1=b")
}

func TestLostOffsetsAreRecoveredFromTheRows(t *testing.T) {
	w := newWorld(t)
	orders := w.orders(workload.Options{})
	w.ProduceAll(orders.Records(100))
	w.appending(orders).mustCatchUp()
	w.loseOffsets(orders.Table())
	w.ProduceAll(orders.Records(100))
	w.appending(orders).mustCatchUp()
	w.requireAppends(orders)
}

func keyless(record *kgo.Record) *kgo.Record {
	record.Key = nil
	return record
}

func TestExpiredOffsetsAreFoundInEarlierMetadata(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	p := w.process(topic)
	w.Produce(keyless(change(1, "c", 1, "a")))
	p.mustCatchUp()
	first := w.head(tableName)
	w.Produce(keyless(change(2, "c", 1, "a")))
	p.mustCatchUp()
	// The table's property now has offsets that are ahead of its rows.
	w.alter(tableName, table.NewSetSnapshotRefUpdate(table.MainBranch, first.SnapshotID(), table.BranchRef, 0, 0, 0))
	w.expireOffsets(tableName)
	require.EqualValues(t, 1, p.move(sink.Move{AcceptGap: true, DryRun: true}).Partitions[0].Next)
	w.Produce(keyless(change(3, "c", 2, "b")))
	p.mustCatchUp()
	w.requireRows(tableName, "1=a", "1=a", "2=b")
}

func TestAMirrorThatIsSetBackAsksForAResync(t *testing.T) {
	for name, lost := range map[string]bool{"known offsets": false, "lost offsets": true} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.CreateTopic(topic, 1)
			p := w.process(topic)
			w.Produce(keyless(change(1, "c", 1, "a")))
			p.mustCatchUp()
			if lost {
				w.loseOffsets(tableName)
				_, err := p.catchUp()
				require.ErrorContains(t, err, "--set 0:1 ")
			}
			p.move(sink.Move{To: &sink.Place{Offsets: map[int32]int64{0: 0}}})
			reasons, err := w.head(tableName).ResyncNeeded()
			require.NoError(t, err)
			require.Len(t, reasons, 1)
			require.Contains(t, reasons[0].Message, "a second time")
		})
	}
}

func TestAKeyChangeHoldsTheSnapshotThatItNeeds(t *testing.T) {
	w := newWorld(t)
	commit := w.liveTopic()
	holds := func() (tagged []int64) {
		for name, ref := range w.head(tableName).Metadata().Refs() {
			if name != table.MainBranch {
				require.NotNil(t, ref.MaxRefAgeMs)
				tagged = append(tagged, ref.SnapshotID)
			}
		}
		return tagged
	}
	commit(change(1, "c", 1, "large"), change(2, "c", 2, "b"))
	commit(change(3, "d", 2, nil))
	require.Empty(t, holds(), "a plain delete")
	before := w.head(tableName).SnapshotID()
	commit(newKey(5, change(4, "d", 1, nil)))
	require.Equal(t, []int64{before}, holds())
	commit(oldKey(1, change(4, "c", 5, unchanged)))
	require.Empty(t, holds())
	w.requireRows(tableName, "5=large")
}

func TestLostOffsetsStopATableWithoutOrigins(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"))
	p := w.process(topic)
	p.table.Mapping.OmitCDC = true
	p.mustCatchUp()
	w.loseOffsets(tableName)
	w.Produce(change(2, "c", 2, "b"))
	_, err := p.catchUp()
	require.ErrorIs(t, err, lake.ErrOffsetsLost)
	require.ErrorContains(t, err, "--set")
	p.move(sink.Move{To: &sink.Place{Offsets: map[int32]int64{0: 1}}})
	p.mustCatchUp()
	w.requireRows(tableName, "1=a", "2=b")
}

func TestTransactionsLeaveNoGapAndNoHang(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	producer, err := kgo.NewClient(append(w.Options(), kgo.TransactionalID("source"))...)
	require.NoError(t, err)
	defer producer.Close()
	begin := func(records ...*kgo.Record) {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	}
	end := func(how kgo.TransactionEndTry) {
		require.NoError(t, producer.EndTransaction(context.Background(), how))
	}
	for id, how := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		begin(change(id+1, "c", id, "x"))
		end(how)
	}
	begin(change(9, "c", 9, "open"))
	p := w.process(topic)
	p.mustCatchUp()
	w.requireRows(tableName, "1=x", "3=x")
	require.EqualValues(t, 10, w.offsets(tableName, topic).Next[0], "the markers count, or retention would seem to have taken records")

	require.NoError(t, w.Cluster.DeleteRecords(topic, 0, 10))
	end(kgo.TryCommit)
	p.mustCatchUp()
	w.requireRows(tableName, "1=x", "3=x", "9=open")
}

func refuseConfigs(w *world) {
	w.Cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Count: -1, Err: kerr.TopicAuthorizationFailed})
}

// catchUpLater catches up with a clock that is ahead, and returns the table's reasons for a resync.
func catchUpLater(w *world, p *process, by time.Duration) []lake.ResyncReason {
	later := func() time.Time { return time.Now().Add(by) }
	p.Lakes = []*lake.Lake{lake.New(laketest.Backend(w, w.dir), lake.Options{Now: later})}
	p.mustCatchUp()
	reasons, err := w.head(tableName).ResyncNeeded()
	require.NoError(w, err)
	return reasons
}

func TestATableThatOutstaysTheTombstonesSaysSo(t *testing.T) {
	for retention, lost := range map[string]bool{"0": true, "864000000": false, "9223372036854775807": false, "untold": true} {
		t.Run(retention, func(t *testing.T) {
			w := newWorld(t)
			if retention == "untold" {
				retention = "0"
				refuseConfigs(w)
			}
			require.NoError(t, w.Cluster.CreateTopic(topic, 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": retention}))
			w.Produce(change(1, "c", 1, "a"))
			p := w.process(topic)
			p.mustCatchUp()
			w.Produce(change(2, "c", 2, "b"), change(3, "d", 1, nil), tombstone(1), change(4, "u", 2, "c"))
			w.Produce(change(5, "c", 3, "d")) // the last batch is never compacted
			w.Cluster.Compact()

			reasons := catchUpLater(w, p, time.Second)
			if lost {
				require.Len(t, reasons, 1)
				require.Contains(t, reasons[0].Message, "delete.retention.ms")
			} else {
				require.Empty(t, reasons)
				w.requireRows(tableName, "2=c", "3=d")
			}
		})
	}
}

func TestADeleteThatIsCompactedAwayShowsThoughNoEventFollows(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.Cluster.CreateTopic(topic, 1, map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "0"}))
	w.Produce(change(1, "c", 1, "a"))
	p := w.process(topic)
	p.mustCatchUp()
	w.Produce(change(2, "d", 1, nil), tombstone(1))
	producer, err := kgo.NewClient(append(w.Options(), kgo.TransactionalID("source"))...)
	require.NoError(t, err)
	defer producer.Close()
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(t.Context(), change(3, "c", 2, "b")).FirstErr())
	require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	w.Cluster.Compact()
	require.Len(t, catchUpLater(w, p, time.Second), 1)
}

func TestTransactionsAreNotTakenForCompaction(t *testing.T) {
	w := newWorld(t)
	refuseConfigs(w)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"))
	p := w.process(topic)
	p.mustCatchUp()
	producer, err := kgo.NewClient(append(w.Options(), kgo.TransactionalID("source"))...)
	require.NoError(t, err)
	defer producer.Close()
	for i, how := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), change(i+2, "c", i+2, "x")).FirstErr())
		require.NoError(t, producer.EndTransaction(t.Context(), how))
	}
	require.Empty(t, catchUpLater(w, p, 72*time.Hour))
	w.requireRows(tableName, "1=a", "3=x", "5=x")
}

func TestLostOffsetsBringBackNoRowThatWasDeletedInTheTable(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"))
	p := w.process(topic)
	p.mustCatchUp()
	query := indexer.Query{Equals: []indexer.Condition{{Column: "id", Value: "2"}}}
	deleted, err := indexer.New(indexer.Options{}).Delete(t.Context(), w.lake.Table(tableName), query)
	require.NoError(t, err)
	require.Equal(t, 1, deleted)
	w.loseOffsets(tableName)
	w.Produce(change(3, "c", 3, "c"))
	_, err = p.catchUp()
	require.ErrorContains(t, err, "could bring back rows")
	require.ErrorContains(t, err, "frazil offsets "+tableName+" --name frazil --topics "+topic+" --set 0:2 ")
	w.requireRows(tableName, "1=a")

	p.move(sink.Move{To: &sink.Place{Offsets: map[int32]int64{0: 2}}})
	p.mustCatchUp()
	w.requireRows(tableName, "1=a", "3=c")
}

func TestRecoveredOffsetsBringBackNoTruncatedRow(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	w.Produce(in(1, change(1, "c", 1, "a")), change(2, "t", 0, nil), change(3, "c", 2, "b"))
	p := w.process(topic)
	p.mustCatchUp()
	w.loseOffsets(tableName)
	w.Produce(change(4, "c", 3, "c"))
	p.mustCatchUp()
	w.requireRows(tableName, "2=b", "3=c")
}

func TestACompactedTopicLeavesNoGap(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.Cluster.CreateTopic(topic, 1, map[string]string{"cleanup.policy": "compact"}))
	w.Produce(change(1, "c", 1, "a"))
	p := w.process(topic)
	p.mustCatchUp()
	for i, id := range []int{2, 2, 3, 2, 1, 4} {
		w.Produce(change(i+2, "u", id, fmt.Sprint("v", i)))
	}
	w.Cluster.Compact()
	require.Less(t, p.mustCatchUp().Records, int64(6))
	w.requireRows(tableName, "1=v4", "2=v3", "3=v2", "4=v5")
}
