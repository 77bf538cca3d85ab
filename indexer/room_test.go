package indexer_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"frazil/internal/lake"
	"frazil/testenv/faults"
)

// copyBytes returns the size of the copies in the state folder, whole or unfinished.
func (n *node) copyBytes() (size int64) {
	for _, path := range filesBelow(n.stateDir, "-key-") {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

func keysOnly() lake.Definition { return lake.Definition{Schema: eventSchema(1)} }

func TestUpsertsStayRightWhenShardsDoNotFitTheStateFolder(t *testing.T) {
	const limit, batch = 100 << 10, 8000 // room for two commits' shards
	first := newNode(t, keysOnly())
	first.upsert(events(0, 3*batch, 1))
	require.Greater(t, first.copyBytes(), int64(limit), "until the limit is lowered")

	_, err := first.restartWithin(first.stateDir, limit).Locate(t.Context(), first.head(), idKeys([]int64{1}))
	require.NoError(t, err)
	require.LessOrEqual(t, first.copyBytes(), int64(limit), "though nothing has been copied since")

	members := []*node{first.restartWithin(first.stateDir, limit), first.restartWithin(first.stateDir, limit)}
	members[1].Shrink() // so that it writes parts
	for commit := range 6 {
		n := members[commit%2]
		n.upsert(events(commit*batch/2, commit*batch/2+batch, 1))
		require.LessOrEqual(t, n.copyBytes(), int64(limit))
		n.merge()
		require.LessOrEqual(t, n.copyBytes(), int64(limit))
	}
	require.Positive(t, first.copyBytes())

	var ids []int64
	for id := range int64(4 * batch) {
		ids = append(ids, id)
	}
	head := first.head()
	var locating sync.WaitGroup
	for range 4 {
		n := first.restartWithin(first.stateDir, limit)
		locating.Go(func() {
			hits, err := n.Locate(t.Context(), head, idKeys(ids))
			assert.NoError(t, err)
			assert.Equal(t, 7*batch/2, len(hits))
		})
	}
	locating.Wait()
	require.LessOrEqual(t, first.copyBytes(), int64(limit))
	require.Empty(t, first.problems())
}

func TestCopiesInUseDoNotTakeTurnsInAFullStateFolder(t *testing.T) {
	const batch = 8000
	writer := newNode(t, keysOnly())
	for commit := range 3 {
		writer.append(events(commit*batch, (commit+1)*batch, 1))
	}
	n := writer.restartWithin(t.TempDir(), writer.copyBytes()*3/4)
	stranger := filepath.Join(n.stateDir, "shards", "notes.txt")
	require.NoError(t, os.MkdirAll(filepath.Dir(stranger), 0o700))
	require.NoError(t, os.WriteFile(stranger, make([]byte, 1<<20), 0o600))

	var everyTenth []int64
	for id := int64(0); id < 3*batch; id += 10 {
		everyTenth = append(everyTenth, id)
	}
	require.Len(t, n.locate(everyTenth...), len(everyTenth))
	copies := filesBelow(n.stateDir, ".shard")
	require.Len(t, copies, 2)
	reads := n.count(faults.Read, "_index")
	require.Len(t, n.locate(everyTenth...), len(everyTenth))
	require.Equal(t, 1, reads.Fired(), "the third shard's pages come in one request")
	require.Equal(t, copies, filesBelow(n.stateDir, ".shard"))

	require.NoError(t, os.Chtimes(copies[0], time.Time{}, time.Now().Add(-time.Hour)))
	require.Len(t, n.locate(1), 1)
	require.NoFileExists(t, copies[0], "an idle copy gives way")
	require.Len(t, filesBelow(n.stateDir, ".shard"), 2)
	require.FileExists(t, stranger)
}
