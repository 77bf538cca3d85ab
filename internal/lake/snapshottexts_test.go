package lake

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/stretchr/testify/require"
)

// A document and iceberg-go's own metadata go through the same commits, expiries, tags and rollbacks.
func TestADocumentHasTheSnapshotsThatTheLibraryWould(t *testing.T) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64})
	want, err := table.NewMetadata(schema, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, "s3://lake/t",
		iceberg.Properties{table.MetadataCompressionKey: "gzip"})
	require.NoError(t, err)
	got, err := asDocument(want)
	require.NoError(t, err)

	random := rand.New(rand.NewPCG(1, 2))
	for step := int64(1); step <= 200; step++ {
		snapshots := want.Snapshots()
		some := func() int64 { return snapshots[random.IntN(len(snapshots))].SnapshotID }
		point := func(name string, id int64, kind table.RefType) table.Update {
			return table.NewSetSnapshotRefUpdate(name, id, kind, 0, 0, 0)
		}
		var updates []table.Update
		switch draw := random.IntN(10); {
		case draw == 0 && step > 10:
			if id := some(); id != want.CurrentSnapshot().SnapshotID {
				updates = append(updates, table.NewRemoveSnapshotsUpdate([]int64{id}, false))
			}
		case draw == 1 && step > 10:
			updates = append(updates, point("tag", some(), table.TagRef), point(table.MainBranch, some(), table.BranchRef))
		default:
			updates = append(updates, table.NewAddSnapshotUpdate(&table.Snapshot{
				SnapshotID: step, SequenceNumber: step, TimestampMs: time.Now().UnixMilli(), ManifestList: fmt.Sprint("list-", step),
				Summary: &table.Summary{Operation: table.OpAppend, Properties: iceberg.Properties{"step": fmt.Sprint(step, `,"]`)}},
			}), point(table.MainBranch, step, table.BranchRef))
		}
		want, err = table.UpdateTableMetadata(want, updates, "")
		require.NoError(t, err)
		got, err = got.update(updates, "")
		require.NoError(t, err)
		if step%25 == 0 {
			stored, err := json.Marshal(got)
			require.NoError(t, err)
			compressed, suffix, err := got.encode()
			require.NoError(t, err)
			require.Equal(t, ".gz.metadata.json", suffix)
			plain, err := decompress(compressed)
			require.NoError(t, err)
			require.JSONEq(t, string(stored), string(plain))
			parsed, err := table.ParseMetadataBytes(stored)
			require.NoError(t, err)
			require.Equal(t, want.Snapshots(), parsed.Snapshots())
			require.Equal(t, want.Snapshots(), got.Snapshots())
			got, err = parseDocument(stored)
			require.NoError(t, err)
		}
		require.Equal(t, want.CurrentSnapshot(), got.CurrentSnapshot())
		require.Equal(t, want.SnapshotByName("tag"), got.SnapshotByName("tag"))
		id := random.Int64N(step + 1)
		require.Equal(t, want.SnapshotByID(id), got.SnapshotByID(id))
	}
	require.Greater(t, len(got.texts), 3)
	for _, outline := range got.Metadata.Snapshots() {
		require.Nil(t, outline.Summary)
	}
}
