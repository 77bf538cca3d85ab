package sink_test

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"frazil/compaction/erase"
	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/testenv/check"
)

func (w *world) erase(column, value string) erase.Report {
	w.Helper()
	query := indexer.Query{Equals: []indexer.Condition{{Column: column, Value: value}}}
	options := erase.Options{Indexer: indexer.New(indexer.Options{}), TargetFileSize: 1 << 20}
	erasure, _, err := erase.Find(w.Context(), w.head(tableName), query, options)
	require.NoError(w, err)
	report, err := erasure.Run(w.Context())
	require.NoError(w, err)
	require.Empty(w, report.Unreached)
	return report
}

func (w *world) requireNowhere(text string) {
	w.Helper()
	found, err := check.FilesWith(w.Context(), text, w.dir)
	require.NoError(w, err)
	require.Empty(w, found)
}

// liveTopic starts a sink, and returns a function that has it commit some records.
func (w *world) liveTopic() func(...*kgo.Record) {
	w.CreateTopic(topic, 1)
	w.process(topic).start()
	return func(records ...*kgo.Record) {
		w.Produce(records...)
		w.awaitCommitted(topic)
	}
}

func TestEraseReachesAPersonUnderAnEarlierKey(t *testing.T) {
	w := newWorld(t)
	commit := w.liveTopic()
	commit(change(1, "c", 1, "SSN-ADA", "email", "old@x.org"), change(2, "c", 2, "b", "email", "b@x.org"))
	commit(newKey(11, change(3, "d", 1, nil)), tombstone(1), oldKey(1, change(3, "c", 11, "SSN-ADA", "email", "old@x.org")))
	commit(change(4, "u", 11, "SSN-ADA", "email", "new@x.org"))
	w.erase("email", "new@x.org")
	w.requireNowhere("SSN-ADA")
	w.requireNowhere("old@x.org")
	w.requireRows(tableName, "2=b")
}

func TestEraseKeepsWhatHalfAppliedKeyChangesNeed(t *testing.T) {
	for name, moving := range map[string]int{"in the summary": 2, "in a file": 20} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			commit := w.liveTopic()
			var inserts, deletes, creates []*kgo.Record
			var want []string
			for id := 1; id <= moving; id++ {
				body := fmt.Sprint("large-", id)
				inserts = append(inserts, change(id, "c", id, body, "email", "other"))
				deletes = append(deletes, newKey(100+id, change(100+id, "d", id, nil)))
				creates = append(creates, oldKey(id, change(100+id, "c", 100+id, unchanged, "email", "other")))
				want = append(want, fmt.Sprint(100+id, "=", body))
			}
			commit(append(inserts, change(50, "c", 50, "SSN-ADA", "email", "ada"), change(51, "c", 51, "SSN-BOB", "email", "bob"))...)
			commit(change(60, "u", 50, "SSN-ADA", "email", "lovelace"))
			// The last delete may be half of a key change too, so the sink keeps the row that is to be erased.
			commit(append(deletes, change(150, "d", 50, nil))...)

			report := w.erase("email", "ada")
			require.Contains(t, report.Elsewhere[len(report.Elsewhere)-1], fmt.Sprint(moving, " deleted rows"))
			w.requireNowhere("SSN-ADA")
			w.erase("email", "bob") // which moves the copies again
			w.requireNowhere("SSN-BOB")
			w.requireRows(tableName)
			commit(creates...)
			w.requireRows(tableName, want...)
		})
	}
}

func TestEraseKeepsARowWhoseKeyWasTaken(t *testing.T) {
	w := newWorld(t)
	commit := w.liveTopic()
	commit(change(1, "c", 1, "a"), change(2, "c", 2, "b"), change(3, "c", 9, "SSN-ADA"))
	// SET id = id + 1: the row of key 2 has had its key taken, and has yet to move on.
	inStatement := func(record *kgo.Record) *kgo.Record {
		record.Value = sequence.ReplaceAll(record.Value, []byte(`"sequence":"[\"3\",`))
		return record
	}
	commit(inStatement(newKey(2, change(4, "d", 1, nil))), inStatement(oldKey(1, change(4, "c", 2, unchanged))))
	w.erase("id", "9")
	w.requireNowhere("SSN-ADA")
	commit(inStatement(newKey(3, change(5, "d", 2, nil))), inStatement(oldKey(2, change(5, "c", 3, unchanged))))
	w.requireRows(tableName, "2=a", "3=b")
}

// sequence matches the start of an event's position: the end of the transaction before its own.
var sequence = regexp.MustCompile(`"sequence":"\[\\"\d+\\",`)

func TestATableKnowsWhetherARowHasChangedItsKey(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	p := w.process(topic)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "b"), change(3, "u", 1, "c"), change(4, "d", 2, nil), tombstone(2))
	p.mustCatchUp()
	require.True(t, lake.HasStableKeys(w.head(tableName)))

	w.Produce(newKey(5, change(5, "d", 1, nil)), tombstone(1), oldKey(1, change(5, "c", 5, "c")))
	p.mustCatchUp()
	require.False(t, lake.HasStableKeys(w.head(tableName)))
}

func TestLostOffsetsBringBackNoErasedBytes(t *testing.T) {
	w := newWorld(t)
	w.CreateTopic(topic, 1)
	w.Produce(change(1, "c", 1, "a"), change(2, "c", 2, "SSN-ADA"))
	p := w.process(topic)
	p.mustCatchUp()
	w.Produce(change(3, "d", 2, nil))
	p.mustCatchUp()
	require.Zero(t, w.erase("id", "2").LiveRows)
	w.loseOffsets(tableName)
	_, err := p.catchUp()
	require.ErrorContains(t, err, "could bring back rows")
	w.requireNowhere("SSN-ADA")
}
