package sink_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"frazil/compaction"
	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink"
	"frazil/testenv/faults"
)

func oldKey(id int, record *kgo.Record) *kgo.Record { return withKeyHeader("oldkey", id, record) }
func newKey(id int, record *kgo.Record) *kgo.Record { return withKeyHeader("newkey", id, record) }

// Each story must end in the same rows wherever commits fall: between none, all, or any two of its records.
func TestStoriesEndTheSameWhereverCommitsFall(t *testing.T) {
	for name, story := range map[string]struct {
		records []*kgo.Record
		options sink.TableOptions
		want    []string
	}{
		"snapshot and stream": { // databricks/iceberg-kafka-connect#260
			records: []*kgo.Record{change(1, "r", 1, "a"), change(2, "c", 1, "b"), change(3, "r", 1, "c")},
			want:    []string{"1=c"},
		},
		"tombstones": { // apache/iceberg#17542
			records: []*kgo.Record{tombstone(9), change(1, "c", 1, "a"), change(2, "c", 2, "b"), tombstone(1), change(3, "d", 2, nil), tombstone(2), change(4, "c", 2, "c")},
			want:    []string{"2=c"},
		},
		"unchanged values": { // memiiso/debezium-server-iceberg#196
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "u", 1, unchanged), change(3, "u", 1, "b"), change(4, "u", 1, unchanged, "more", 1), change(5, "u", 1, unchanged)},
			want:    []string{"1=b"},
		},
		"key change with headers": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "u", 1, "b"), newKey(2, change(3, "d", 1, nil)), tombstone(1),
				change(4, "c", 1, "reused"), in(1, oldKey(1, change(3, "c", 2, unchanged)))},
			want: []string{"1=reused", "2=b"},
		},
		"key change without headers": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "u", 1, "b"), change(3, "d", 1, nil), tombstone(1), change(3, "c", 2, unchanged)},
			want:    []string{"2=b"},
		},
		"key changes there and back": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "d", 1, nil), in(1, change(2, "c", 2, unchanged)),
				in(1, change(3, "d", 2, nil)), change(3, "c", 1, unchanged)},
			want: []string{"1=a"},
		},
		"key change sent twice": {
			records: []*kgo.Record{change(1, "c", 1, "a"), newKey(2, change(2, "d", 1, nil)), oldKey(1, change(2, "c", 2, unchanged)),
				newKey(2, change(2, "d", 1, nil)), oldKey(1, change(2, "c", 2, unchanged))},
			want: []string{"2=a"},
		},
		"key change sent again after its old key was reused": {
			records: []*kgo.Record{change(1, "c", 1, "a"), newKey(2, change(2, "d", 1, nil)), oldKey(1, change(2, "c", 2, unchanged)), change(3, "c", 1, "reused"),
				newKey(2, change(2, "d", 1, nil)), oldKey(1, change(2, "c", 2, unchanged)), change(3, "c", 1, "reused")},
			want: []string{"1=reused", "2=a"},
		},
		"key change, ahead of its delete, onto a softly deleted key": {
			records: []*kgo.Record{change(1, "c", 1, "a"), in(1, change(2, "c", 2, "gone")), in(1, change(3, "d", 2, nil)),
				in(1, oldKey(1, change(4, "c", 2, unchanged))), newKey(2, change(4, "d", 1, nil))},
			options: sink.TableOptions{Mapping: schema.Mapping{SoftDeletes: true}},
			want:    []string{"1=a", "2=a"},
		},
		"null if unavailable": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "u", 2, unchanged), change(3, "u", 2, unchanged)},
			options: sink.TableOptions{NullIfUnavailable: true},
			want:    []string{"1=a", "2=<nil>"},
		},
		"soft deletes": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "d", 1, nil), tombstone(1), change(3, "d", 2, nil)},
			options: sink.TableOptions{Mapping: schema.Mapping{SoftDeletes: true}},
			want:    []string{"1=a"},
		},
		"truncate": { // viggy28/streambed#2
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "c", 2, "b"), change(3, "t", 0, nil), change(4, "c", 3, "c")},
			want:    []string{"3=c"},
		},
		"truncate between a leading and a lagging partition": {
			records: []*kgo.Record{change(1, "c", 1, "old"), in(1, change(6, "c", 2, "new")), change(5, "t", 0, nil),
				in(2, change(2, "c", 3, "old")), in(2, change(3, "c", 4, "old")), in(2, change(7, "c", 4, "new"))},
			want: []string{"2=new", "4=new"},
		},
		"truncate without origins": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(3, "t", 0, nil), in(1, change(2, "c", 2, "b")), change(4, "c", 3, "c")},
			options: sink.TableOptions{Mapping: schema.Mapping{OmitCDC: true}},
			want:    []string{"3=c"},
		},
		"truncate sent twice, without origins": {
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "t", 0, nil), change(3, "c", 2, "b"), change(2, "t", 0, nil), change(3, "c", 2, "b")},
			options: sink.TableOptions{Mapping: schema.Mapping{OmitCDC: true}},
			want:    []string{"2=b"},
		},
		"columns come and go": { // databricks/iceberg-kafka-connect#261
			records: []*kgo.Record{change(1, "c", 1, "a"), change(2, "c", 2, "b", "list", []int{1}), in(1, change(3, "c", 3, "c", "n", 1)), change(4, "u", 1, unchanged, "z", true)},
			want:    []string{"1=a", "2=b", "3=c"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			for cut := range len(story.records) + 1 {
				name := fmt.Sprint("cut", cut)
				w.CreateTopic(name, 3)
				p := w.process(name)
				p.table = story.options
				for i, record := range story.records {
					w.Produce(&kgo.Record{Topic: name, Partition: record.Partition, Key: record.Key, Value: record.Value, Headers: record.Headers})
					if i+1 == cut || cut == 0 || i+1 == len(story.records) {
						p.mustCatchUp()
					}
				}
				w.requireRows("default."+name, story.want...)
			}
		})
	}
}

func TestSwappedKeysThatAreSentAgainKeepTheirValues(t *testing.T) {
	for variant := range 16 {
		layout, commitBetween := variant/2, variant%2 == 1
		t.Run(fmt.Sprintf("partitions %03b, commit between %t", layout, commitBetween), func(t *testing.T) {
			w := newWorld(t)
			w.CreateTopic(topic, 2)
			home := func(id int) int32 { return int32(layout >> (id - 1) & 1) }
			swap := func() {
				for i, ids := range [][2]int{{1, 3}, {2, 1}, {3, 2}} {
					from, to := ids[0], ids[1]
					w.Produce(in(home(from), newKey(to, change(10+i, "d", from, nil))), in(home(from), tombstone(from)),
						in(home(to), oldKey(from, change(10+i, "c", to, unchanged))))
				}
			}
			p := w.process(topic)
			w.Produce(in(home(1), change(1, "c", 1, "a")), in(home(2), change(2, "c", 2, "b")))
			if swap(); commitBetween {
				p.mustCatchUp()
			}
			swap()
			p.mustCatchUp()
			w.requireRows(tableName, "1=b", "2=a")
		})
	}
}

// The first release's state, and that of a table taken over from Kafka Connect, has no positions.
func TestRepeatsAreNoticedWithoutAState(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	p := w.process(topic)
	changeKey := func() {
		w.Produce(newKey(4, change(10, "d", 1, nil)), tombstone(1), in(1, oldKey(1, change(10, "c", 4, unchanged))), change(11, "c", 1, "b"))
	}
	w.Produce(change(1, "c", 1, "a"))
	changeKey()
	p.mustCatchUp()
	_, err := w.lake.Table(tableName).Commit(w.Context(), func(_ context.Context, head *lake.Head) (*lake.Change, error) {
		checkpoint, err := head.Checkpoint(p.Name)
		checkpoint.State = nil
		return &lake.Change{
			Checkpoints: map[string]lake.Checkpoint{p.Name: checkpoint},
			Properties:  map[string]string{"frazil.last-records." + p.Name: "{}"},
		}, err
	})
	require.NoError(t, err)

	changeKey()
	p.mustCatchUp()
	w.requireRows(tableName, "1=b", "4=a")
}

func TestALateEventYieldsToItsKeysNewPartition(t *testing.T) {
	for name, story := range map[string]struct {
		later   *kgo.Record
		rows    []string
		doubted bool
	}{
		"a delete":           {later: change(3, "d", 1, nil)},
		"a whole row":        {later: change(3, "u", 1, "c"), rows: []string{"1=c"}},
		"an unchanged value": {later: change(3, "u", 1, unchanged), rows: []string{"1=a"}, doubted: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.CreateTopic(topic, 2)
			p := w.process(topic)
			w.Produce(change(1, "c", 1, "a"), in(1, story.later))
			p.mustCatchUp()
			w.Produce(change(2, "u", 1, "b"))
			p.mustCatchUp()
			w.requireRows(tableName, story.rows...)
			reasons, err := w.head(tableName).ResyncNeeded()
			require.NoError(t, err)
			require.Equal(t, story.doubted, len(reasons) > 0, reasons)
		})
	}
}

func TestAnUpdateThatIsSentAgainNeedsNoRow(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	p := w.process(topic)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"), change(13, "u", 1, unchanged), change(14, "d", 1, nil))
	p.mustCatchUp()
	w.Produce(change(13, "u", 1, unchanged))
	p.mustCatchUp()
	w.requireRows(tableName, "2=b")

	// What is older only than another partition's events has not been seen before.
	w.Produce(in(1, change(5, "u", 3, unchanged)))
	_, err := p.catchUp()
	require.ErrorContains(t, err, "no earlier row has it")
}

// A commit for every record makes the halves of each key change meet in every order.
func TestAKeyChangeWaitsForItsLaggingHalf(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	w.Produce(change(1, "c", 1, "stale"))
	p := w.process(topic)
	p.mustCatchUp()
	w.Produce(in(1, oldKey(1, change(30, "c", 2, unchanged))))
	for lsn := 2; lsn < 12; lsn++ {
		w.Produce(change(lsn, "u", 1, fmt.Sprint("v", lsn)))
	}
	w.Produce(newKey(2, change(30, "d", 1, nil)), tombstone(1))
	p.BatchRecords, p.MaxBackoff = 2, patience
	p.mustCatchUp()
	w.requireRows(tableName, "2=v11")
}

func TestUnchangedValuesAreCheckedAgainOnARetry(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.CreateTopic("fixes", 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"))
	p := w.process(topic)
	p.mustCatchUp()

	// Between the sink's reading and its commit, another writer changes one row and moves both.
	other := w.process("fixes")
	other.Name, other.Tables = "other", func(string) []string { return []string{tableName} }
	w.Produce(to("fixes", change(3, "u", 1, "mended")), change(4, "u", 1, unchanged), change(5, "u", 2, unchanged))
	p.faults.Add(faults.Rule{Ops: faults.CommitTable, Nth: 1, Effect: faults.Before(func() {
		other.mustCatchUp()
		_, err := compaction.New(indexer.New(indexer.Options{}), compaction.Options{CPUShare: 1}).Run(t.Context(), w.lake.Table(tableName), compaction.RunOptions{Full: true})
		require.NoError(t, err)
	})})
	p.mustCatchUp()
	w.requireRows(tableName, "1=mended", "2=b")
}

func TestATruncateThatCannotTellOldFromNewIsABadRecord(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	w.Produce(in(1, change(5, "c", 1, "new")))
	p := w.process(topic)
	p.table.Mapping.OmitCDC = true
	p.mustCatchUp()
	w.Produce(change(3, "t", 0, nil))
	_, err := p.catchUp()
	require.ErrorContains(t, err, "_cdc")
	w.requireRows(tableName, "1=new")
}

func TestATruncateRemovesOnlyItsTopicsRows(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.CreateTopic("shard2", 1)
	p := w.process(topic, "shard2")
	p.Tables = func(string) []string { return []string{tableName} }
	w.Produce(change(1, "c", 1, "a"), to("shard2", change(2, "c", 2, "b")))
	p.mustCatchUp()
	w.Produce(change(3, "t", 0, nil))
	p.mustCatchUp()
	w.requireRows(tableName, "2=b")
}

func TestATruncateSparesTheTopicsOfAnotherSink(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.CreateTopic("shard2", 1)
	p, other := w.process(topic), w.process("shard2")
	other.Name, other.Tables = "other", func(string) []string { return []string{tableName} }
	w.Produce(change(1, "c", 1, "a"), to("shard2", change(2, "c", 2, "b")))
	p.mustCatchUp()
	other.mustCatchUp()
	_, err := sink.Load(t.Context(), p.Options, tableName, lines(`{"id":3,"body":"from a file"}`))
	require.NoError(t, err)
	w.Produce(change(3, "t", 0, nil))
	p.mustCatchUp()
	w.requireRows(tableName, "2=b")
}

func TestOneChangeOfSchemaServesTheRecordsThatFollow(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, 1))
	w.Produce(change(2, "c", 2, 2.5, "more", "x"))
	w.process(topic).mustCatchUp()
	w.requireRows(tableName, "1=1", "2=2.5")
	require.Len(t, w.head(tableName).Metadata().Schemas(), 1)
}

func TestAChangedPrimaryKeyStopsTheTable(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	rekeyed := change(2, "c", 2, "b")
	rekeyed.Key = []byte(`{"id":2,"body":"b"}`)
	w.Produce(change(1, "c", 1, "a"), rekeyed)
	p := w.process(topic)
	p.DeadLetterTopic = "letters"
	_, err := p.catchUp()
	require.ErrorIs(t, err, schema.ErrKeyChanged)
	w.requireRows(tableName, "1=a")
}

// createWithoutKey creates the table as another engine's CREATE TABLE would.
func (w *world) createWithoutKey() {
	_, err := w.lake.Table(tableName).Create(w.Context(), lake.Definition{Schema: iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int32},
		iceberg.NestedField{ID: 2, Name: "body", Type: iceberg.PrimitiveTypes.String})})
	require.NoError(w, err)
}

func TestABackfilledTableGetsTheEventsKeyThoughItsOffsetsCameFirst(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.createWithoutKey()
	p := w.process(topic)
	_, err := sink.Load(t.Context(), p.Options, tableName, lines(`{"id":1,"body":"backfilled"}`))
	require.NoError(t, err)
	p.move(sink.Move{To: &sink.Place{Latest: true}})
	w.Produce(change(1, "u", 1, "a"), change(2, "u", 1, "b"))
	p.mustCatchUp()
	w.requireRows(tableName, "1=b")
}

func TestANamedKeyServesTheVeryFirstTombstoneOrTruncate(t *testing.T) {
	for name, first := range map[string]*kgo.Record{"tombstone": tombstone(1), "truncate": change(1, "t", 0, nil)} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.CreateTopic(topic, 1)
			w.createWithoutKey()
			p := w.process(topic)
			_, err := sink.Load(t.Context(), p.Options, tableName, lines(`{"id":1,"body":"backfilled"}`))
			require.NoError(t, err)
			w.Produce(first)
			p.table.Mapping.Key = []string{"id"}
			p.mustCatchUp()
			w.requireRows(tableName)
		})
	}
}

func TestATableOfEveryEventStaysOne(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	p := w.process(topic)
	for i, mode := range []schema.Mode{schema.ModeAppend, schema.ModeAuto} {
		w.Produce(change(i+1, "u", 1, fmt.Sprint("v", i)))
		p.table.Mapping.Mode = mode
		p.mustCatchUp()
	}
	w.requireRows(tableName, "1=v0", "1=v1")

	p.table.Mapping.Key = []string{"id"}
	_, err := sink.Load(t.Context(), p.Options, tableName, lines(`{"id":1,"body":"corrected"}`))
	require.NoError(t, err)
	w.Produce(change(3, "u", 1, "v2"))
	p.table.Mapping = schema.Mapping{Mode: schema.ModeAppend}
	p.mustCatchUp()
	w.requireRows(tableName, "1=corrected", "1=v2")
}

func TestAnExistingTableGetsTheEventsKeyAndIndexes(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "u", 1, "b"))
	p := w.process(topic)
	p.table.MustExist, p.table.Indexed = true, []string{"body"}
	_, err := p.catchUp()
	require.ErrorContains(t, err, "does not exist")

	w.createWithoutKey()
	p.mustCatchUp()
	w.requireRows(tableName, "1=b")
	require.Equal(t, []int{2}, lake.IndexOf(w.head(tableName)).Fields())

	p.table.Indexed = []string{"bdoy"}
	_, err = p.catchUp()
	require.ErrorContains(t, err, `no column "bdoy"`)
}

func TestAnImageWithoutAKeyAddsTheColumnsThatItsRowHas(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 2)
	p := w.process(topic)
	w.Produce(keyless(change(1, "c", 9, nil)))
	p.mustCatchUp()
	update := keyless(change(3, "u", 1, nil))
	update.Value = bytes.Replace(update.Value, []byte(`"before":null`), []byte(`"before":{"id":1,"body":"a"}`), 1)
	w.Produce(update)
	p.mustCatchUp()
	w.Produce(in(1, keyless(change(2, "c", 1, "a")))) // which has reached Kafka late
	p.mustCatchUp()
	w.requireRows(tableName, "9=<nil>", "1=<nil>")
}

func TestDeletesCreateNoTableThatLacksTheColumnsOfItsSettings(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	p := w.process(topic)
	p.table.Indexed = []string{"body"}
	w.Produce(change(1, "d", 1, nil), tombstone(1))
	p.mustCatchUp()
	w.Produce(change(2, "c", 1, "a"), change(3, "c", 2, "b"), change(4, "d", 2, nil))
	p.mustCatchUp()
	w.requireRows(tableName, "1=a")
	require.Len(t, lake.IndexOf(w.head(tableName)).Fields(), 1)
}
