package compaction_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"frazil/compaction"
	"frazil/compaction/verify"
	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/internal/memory"
	"frazil/testenv/faults"
)

func TestFullLeavesOneFileInEachPartitionAndNoDeletes(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format, PartitionBy: "day(at)", Indexed: []string{"note"}})
		f.fill(3, 3)
		f.change([]int64{1, 1001}, append(span(2000, 2010), 5))
		before := f.mark()

		run := f.compactFully()
		require.EqualValues(t, 13, run.RowsDropped)
		require.Len(t, f.files().Data, 3)
		require.Empty(t, f.files().Deletes)
		f.check()
		f.checkAt(before)

		head := f.head()
		require.Equal(t, table.OpReplace, head.Snapshot().Summary.Operation)
		checkpoint, err := head.Checkpoint("sink")
		require.NoError(t, err)
		require.Equal(t, f.commits, checkpoint.Topics["items"].Next[0], "rule 6")
		query := indexer.Query{Equals: []indexer.Condition{{Column: "note", Value: noteOf(1, f.model[1]).(string)}}}
		stats, err := f.newProcess().indexer.Lookup(t.Context(), head, query, func(indexer.Match) error { return nil })
		require.NoError(t, err)
		require.EqualValues(t, 1, stats.Rows)
		require.Zero(t, stats.FilesScanned, "the output has shards")

		require.Equal(t, "nothing to do", f.compactFully().String())
		require.Equal(t, head.SnapshotID(), f.head().SnapshotID())
	})
}

func TestTheTargetSizeComesFromTheTableUnlessGiven(t *testing.T) {
	t.Parallel()
	const target = 64 << 10
	f := newFixture(t, lake.Definition{Properties: map[string]string{table.WriteTargetFileSizeBytesKey: fmt.Sprint(target)}})
	for i := range int64(12) {
		f.upsert(span(i*2000, i*2000+2000)...)
	}
	f.compactFully()
	require.Greater(t, len(f.files().Data), 1)
	require.Less(t, len(f.files().Data), 12)
	for _, file := range f.files().Data {
		require.Less(t, file.FileSizeBytes(), int64(2*target))
	}
	f.compact(f.process, compaction.Policy{TargetFileSize: 1 << 30}, true)
	require.Len(t, f.files().Data, 1)
	f.check()
}

// sortOrders are the two ways in which a rewrite maps positions.
var sortOrders = map[string][]table.SortField{
	"unsorted": nil,
	"sorted":   {{SourceIDs: []int{4}, Transform: iceberg.IdentityTransform{}, Direction: table.SortDESC, NullOrder: table.NullsLast}},
}

func (f *fixture) sortBy(fields ...table.SortField) {
	if len(fields) > 0 {
		order, err := table.NewSortOrder(1, fields)
		require.NoError(f, err)
		f.alter(table.NewAddSortOrderUpdate(&order), table.NewSetDefaultSortOrderUpdate(-1))
	}
}

func TestDeletesThatArriveDuringARewriteAreCarriedOver(t *testing.T) {
	for name, order := range sortOrders {
		t.Run(name, func(t *testing.T) {
			eachFormat(t, func(t *testing.T, format int) {
				f := newFixture(t, lake.Definition{FormatVersion: format})
				f.sortBy(order...)
				f.fill(5, 1)
				f.remove(2, 11, 12)
				inputs := f.files().Data
				p := f.newProcess()
				p.beforeCommit(func() {
					f.upsert(3, 13, 49)
					f.change([]int64{3, 0}, []int64{10, 30})
					f.removeByEquality(1, 41)
				})
				run := f.compact(p, compaction.Policy{}, false)
				require.Equal(t, 1, run.Groups)
				require.Zero(t, run.Replanned)
				require.EqualValues(t, 8, run.DeletesCarried)
				for _, input := range inputs {
					require.Nil(t, f.files().Find(input.FilePath()))
				}
				f.check()
			})
		})
	}
}

func TestEqualityDeletesConvertedDuringARewriteStayApplied(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format})
		f.fill(5, 1)
		p := f.newProcess()
		p.beforeCommit(func() {
			f.removeByEquality(7, 8)
			require.Equal(t, 1, f.compact(f.process, compaction.Policy{MinFiles: 100}, false).Groups)
		})
		require.EqualValues(t, 2, f.compact(p, compaction.Policy{}, false).DeletesCarried)
		f.check()
	})
}

func TestAConversionCoversTheOutputOfARewriteThatLandsFirst(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format})
		f.fill(2, 1)
		// Like Spark's, this rewrite leaves it to the later equality delete to apply to its output.
		inputs, sequence := f.files().Data, f.head().Snapshot().SequenceNumber
		outputs := f.write(span(0, 20))
		f.removeByEquality(4, 15)
		p := f.newProcess()
		p.beforeCommit(func() { f.commit(&lake.Change{Add: outputs, Remove: inputs, Rewrite: true, DataSequence: sequence}) })
		f.compact(p, compaction.Policy{}, false)
		require.False(t, slices.ContainsFunc(f.files().Deletes, (*lake.File).IsEqualityDelete))
		require.NotEqual(t, table.OpReplace, f.head().Snapshot().Summary.Operation, "other engines' rewrites must see a conflict")
		f.check()
	})
}

func TestFullConvertsEqualityDeletesAndRewritesOnlyWhatTheyHit(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format})
		f.fill(1, 1)
		untouched := f.files().Data[0].FilePath()
		f.upsert(span(10, 20)...)
		f.remove(11)
		f.removeByEquality(12, 13, 500)
		f.commit(&lake.Change{Add: f.write([]int64{12})}) // newer than the delete
		f.compact(f.process, compaction.Policy{TargetFileSize: 1000}, true)
		require.Empty(t, f.files().Deletes)
		require.NotNil(t, f.files().Find(untouched))
		f.check()
	})
}

func TestARewriteGivesUpWhenADeleteThatItAppliedIsRolledBack(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format})
		f.fill(5, 1)
		whole := f.mark()
		f.remove(7)
		p := f.newProcess()
		p.beforeCommit(func() { f.rollBack(whole) })
		run := f.compact(p, compaction.Policy{}, false)
		require.Equal(t, 1, run.Replanned)
		require.Equal(t, 1, run.Groups)
		f.check()
	})
}

func TestAGroupLostToAnotherCompactorIsNoFailure(t *testing.T) {
	for name, rule := range map[string]faults.Rule{
		"at its commit":  {Ops: faults.CommitTable, Nth: 1},
		"while it reads": {Ops: faults.Read, Path: ".parquet"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, lake.Definition{})
			f.fill(5, 1)
			p, other := f.newProcess(), f.newProcess()
			rule.Effect = faults.Before(sync.OnceFunc(func() {
				_, err := other.compactor(compaction.Policy{Vacuum: compaction.On, MaxSnapshots: 1}).Run(t.Context(), other.table, compaction.RunOptions{})
				assert.NoError(t, err)
			}))
			p.faults.Add(rule)
			run := f.compact(p, compaction.Policy{}, false)
			require.Equal(t, compaction.Succeeded, run.Outcome)
			require.Equal(t, 1, run.Replanned)
			require.Zero(t, run.Groups)
			f.check()
		})
	}
}

func TestSlotsDivideATableWithoutLosingWork(t *testing.T) {
	t.Parallel()
	const machines, days = 3, 24
	f := newFixture(t, lake.Definition{PartitionBy: "day(at)"})
	f.fill(2, days)
	var runs [machines]*compaction.Run
	// Each machine plans before the others have committed.
	var run func(i int)
	run = func(i int) {
		p := f.newProcess()
		next := sync.OnceFunc(func() {
			if i+1 < machines {
				run(i + 1)
			}
		})
		p.beforeCommit(next)
		runs[i] = f.compact(p, compaction.Policy{Slot: compaction.Slot{Number: i + 1, Count: machines}}, true)
		next()
	}
	run(0)
	written := 0
	for _, run := range runs {
		require.Zero(t, run.Replanned)
		require.Less(t, run.FilesOut, days)
		require.Contains(t, fmt.Sprint(run.Skipped), "another --compaction-slot")
		written += run.FilesOut
	}
	require.Equal(t, days, written)
	require.Len(t, f.files().Data, days)
	f.check()
}

func TestAStaleCatalogReadHidesNoDelete(t *testing.T) {
	t.Parallel()
	for nth := 1; nth <= 5; nth++ {
		f := newFixture(t, lake.Definition{})
		f.fill(5, 1)
		p := f.newProcess()
		_, err := p.table.Lake().Catalog().LoadTable(t.Context(), p.table.Identifier())
		require.NoError(t, err)
		f.remove(7)
		for n := 1; n <= nth; n++ {
			p.faults.Add(faults.Rule{Ops: faults.LoadTable, Nth: n, Effect: faults.Stale})
		}
		require.Equal(t, 1, f.compact(p, compaction.Policy{}, false).Groups)
		f.check()
	}
}

func TestNoFailedCallDamagesTheTable(t *testing.T) {
	for name, effect := range map[string]faults.Effect{"refused": faults.Fail, "reply lost": faults.LoseReply} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) {
				policy := compaction.Policy{Vacuum: compaction.On, MaxSnapshots: 1, OrphanAge: time.Nanosecond}
				for nth := 1; ; nth++ {
					f := newFixture(t, lake.Definition{})
					f.fill(2, 1)
					f.remove(3)
					p := f.newProcess()
					rule := p.faults.Add(faults.Rule{Ops: faults.All &^ faults.Delete &^ faults.Read, Nth: nth, Effect: effect})
					_, _ = p.compactor(policy).Run(t.Context(), p.table, compaction.RunOptions{Full: true})
					f.checkAt(f.mark())
					time.Sleep(time.Second)
					f.compact(f.newProcess(), policy, true)
					f.checkAt(f.mark())
					require.Len(t, f.onDisk("data"), 1, "after a fault in call %d", nth)
					if rule.Fired() == 0 {
						return
					}
				}
			})
		})
	}
}

func TestAnInterruptedRunKeepsTheGroupsThatItCommitted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lake.Definition{PartitionBy: "day(at)"})
	f.fill(5, 3)
	ctx, cancel := context.WithCancel(t.Context())
	p := f.newProcess()
	p.faults.Add(faults.Rule{Ops: faults.CommitTable, Nth: 2, Effect: func(context.Context, *faults.Call) error { cancel(); return ctx.Err() }})
	run, err := p.compactor(compaction.Policy{}).Run(ctx, p.table, compaction.RunOptions{})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, compaction.Interrupted, run.Outcome)
	require.Len(t, f.files().Data, 11)
	require.Equal(t, 2, f.compactFully().Groups)
	f.check()
}

func TestADamagedFileFailsItsGroupByName(t *testing.T) {
	damages := map[string]func(path string) error{
		"missing":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 100) },
	}
	for name, damage := range damages {
		for _, days := range []int64{3, 12} { // in groups of their own, and sharing one
			t.Run(fmt.Sprint(name, days), func(t *testing.T) {
				t.Parallel()
				f := newFixture(t, lake.Definition{PartitionBy: "day(at)"})
				f.fill(5, days)
				before, victim := f.onDisk("data"), local(f.files().Data[7].FilePath())
				content, err := os.ReadFile(victim)
				require.NoError(t, err)
				require.NoError(t, damage(victim))

				p := f.newProcess()
				run, err := p.compactor(compaction.Policy{}).Run(t.Context(), p.table, compaction.RunOptions{Full: true})
				require.ErrorContains(t, err, filepath.Base(victim))
				require.Len(t, run.Failures, 1)
				require.Len(t, f.files().Data, 5+int(days)-1)
				history, err := compaction.History(t.Context(), f.head(), 10)
				require.NoError(t, err)
				require.Len(t, history, 1)
				require.Equal(t, compaction.Failed, history[0].Outcome)
				require.Contains(t, history[0].String(), filepath.Base(victim))

				require.NoError(t, os.WriteFile(victim, content, 0o600))
				require.Subset(t, f.onDisk("data"), before)
				f.check()
			})
		}
	}
}

func TestSortOrdersAreHonouredBeyondMemory(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lake.Definition{})
	f.sortBy(table.SortField{SourceIDs: []int{1}, Transform: iceberg.TruncateTransform{Width: 5000}, Direction: table.SortASC, NullOrder: table.NullsFirst},
		sortOrders["sorted"][0])
	for i := range int64(6) {
		f.upsert(span(i*10_000, i*10_000+10_000)...)
	}
	f.remove(span(100, 200)...)
	p := f.newProcess()
	p.beforeCommit(func() { f.remove(0, 31_337, 59_999) })
	small := memory.NewBudget(4 << 20)
	run, err := p.compactor(compaction.Policy{}, func(o *compaction.Options) { o.Budget = small }).Run(t.Context(), p.table, compaction.RunOptions{})
	require.NoError(t, err)
	require.EqualValues(t, 3, run.DeletesCarried)
	_, err = small.Reserve(t.Context(), memory.Maintenance, small.Size())
	require.NoError(t, err, "the rewrite has given its memory back")
	require.Len(t, f.files().Data, 1)
	require.Equal(t, 1, *f.files().Data[0].SortOrderID())

	type sortKey struct {
		bucket int64
		note   string // empty for null, which comes last
	}
	var keys []sortKey
	for rec, err := range f.head().Scan(t.Context(), f.files().Data[0], f.head().Schema()) {
		require.NoError(t, err)
		for row := range int(rec.NumRows()) {
			keys = append(keys, sortKey{rec.Column(0).(*array.Int64).Value(row) / 5000, strings.Clone(rec.Column(3).(*array.String).Value(row))})
		}
	}
	require.True(t, slices.IsSortedFunc(keys, func(a, b sortKey) int { return cmp.Or(cmp.Compare(a.bucket, b.bucket), cmp.Compare(b.note, a.note)) }))
	f.check()
}

func TestRowLineageSurvivesRewrites(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lake.Definition{FormatVersion: 3})
	f.fill(3, 1)
	for round := range int64(2) {
		f.change([]int64{round, 100 + round}, []int64{20 + round})
		before := f.lineage()
		require.Equal(t, 1, f.compactFully().FilesOut)
		require.Equal(t, before, f.lineage())
		f.sortBy(sortOrders["sorted"]...)
	}
}

func TestFilesOfOlderSchemasAndSpecsAreBroughtUpToDate(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format})
		f.fill(3, 3)
		f.remove(1000)
		fields := append(f.head().Schema().Fields(), iceberg.NestedField{ID: 5, Name: "added", Type: iceberg.PrimitiveTypes.String})
		fields[2].Type = iceberg.PrimitiveTypes.Int64
		f.commit(&lake.Change{Schema: iceberg.NewSchemaWithIdentifiers(1, []int{1}, fields...)})
		spec := iceberg.NewPartitionSpecID(1, iceberg.PartitionField{SourceIDs: []int{2}, FieldID: 1000, Name: "at_day", Transform: iceberg.DayTransform{}})
		f.alter(table.NewAddPartitionSpecUpdate(&spec, false), table.NewSetDefaultSpecUpdate(-1))
		f.upsert(500, 2500)

		p := f.newProcess()
		p.beforeCommit(func() { f.remove(2001, 5) })
		f.compact(p, compaction.Policy{}, true)
		f.check()
		f.compactFully()
		require.Len(t, f.files().Data, 3)
		for _, file := range f.files().Data {
			require.EqualValues(t, 1, file.SpecID())
			require.Equal(t, file.Count(), file.NullValueCounts()[5])
		}
		f.check()
	})
}

func TestFoldingLeavesTheDataAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lake.Definition{})
	f.upsert(span(0, 20_000)...)
	f.remove(span(0, 3000)...)
	f.remove(5000)
	require.Len(t, f.files().Deletes, 2)
	data := f.files().Data[0].FilePath()
	f.compact(f.process, compaction.Policy{MaxDeleteFiles: 1}, false)
	require.Len(t, f.files().Deletes, 1)
	require.NotNil(t, f.files().Find(data))
	f.check()
}

func TestADeleteFindsItsRowsAgainAfterARewrite(t *testing.T) {
	eachFormat(t, func(t *testing.T, format int) {
		f := newFixture(t, lake.Definition{FormatVersion: format})
		f.fill(3, 1)
		p := f.newProcess()
		p.beforeCommit(func() { f.compactFully() })
		deleted, err := p.indexer.Delete(t.Context(), p.table, indexer.Query{Equals: []indexer.Condition{{Column: "id", Value: "14"}}})
		require.NoError(t, err)
		require.Equal(t, 1, deleted)
		delete(f.model, 14)
		f.check()
	})
}

func TestDataThatFrazilCannotCopyIsLeftAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, lake.Definition{FormatVersion: 3})
	f.fill(5, 1)
	fields := append(f.head().Schema().Fields(), iceberg.NestedField{ID: 5, Name: "payload", Type: iceberg.VariantType{}})
	f.commit(&lake.Change{Schema: iceberg.NewSchemaWithIdentifiers(1, []int{1}, fields...)})
	plan, err := f.compactor(compaction.Policy{}).Plan(t.Context(), f.table, compaction.RunOptions{Full: true})
	require.NoError(t, err)
	require.Empty(t, plan.Groups)
	require.Contains(t, plan.Left[0].Reason, "variant column payload")
	require.Contains(t, f.compactFully().Skipped[0].Reason, "variant column payload")
}

// A writer that repeats a commit lists its file again, with an equality delete that hides the first entry.
func TestAFileThatIsListedTwiceKeepsItsRows(t *testing.T) {
	for name, during := range map[string]bool{"before the run": false, "during a conversion": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, lake.Definition{})
			file, model := f.write(span(0, 10))[0], maps.Clone(f.model)
			f.commit(&lake.Change{Add: []*lake.File{file}})
			f.removeByEquality(span(0, 10)...)
			repeat := func() { f.commit(&lake.Change{Add: []*lake.File{lake.NewFile(file.DataFile)}}) }
			p := f.newProcess()
			if during {
				p.beforeCommit(repeat)
			} else {
				repeat()
			}
			run := f.compact(p, compaction.Policy{}, true)
			require.Zero(t, run.Groups)
			require.Contains(t, fmt.Sprint(run.Skipped), "committed twice")

			_, err := verify.RemoveDuplicates(t.Context(), f.table, verify.DuplicateOptions{})
			require.ErrorContains(t, err, "is in the table twice")
			f.model = model
			f.checkAt(f.mark())
		})
	}
}
