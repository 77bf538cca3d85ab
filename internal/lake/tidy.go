package lake

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

const (
	// foreignSchemas is how many unused schemas are left alone in a table that frazil did not create.
	foreignSchemas = 16
	// tidyPause is how long commits remove no schemas and specs after one that did has failed. REST
	// servers older than Iceberg 1.9 do not know those updates, and each says so in its own way.
	tidyPause = time.Hour
)

func (l *Lake) mayTidy() bool { return l.Now().UnixMilli() >= l.tidyFrom.Load() }

func (l *Lake) pauseTidying() { l.tidyFrom.Store(l.Now().Add(tidyPause).UnixMilli()) }

// retainedAfter returns the outlines of the snapshots that an expiry leaves, oldest first.
func retainedAfter(head *Head, expired []int64) []table.Snapshot {
	expired = slices.Sorted(slices.Values(expired))
	return slices.DeleteFunc(slices.Clone(head.Outline().Snapshots()), func(s table.Snapshot) bool {
		_, found := slices.BinarySearch(expired, s.SnapshotID)
		return found
	})
}

// unusedSchemas returns the ids of the schemas that nothing needs once only some snapshots are
// retained. These stay:
//   - the current one, even if this commit replaces it, as other writers' commits may be under way;
//   - those of retained snapshots, for time travel;
//   - the last that had a dropped field, as partitions and equality deletes may need its type;
//   - the first, which tells what the table began with, and the last, so that no id is used twice.
func unusedSchemas(head *Head, retained []table.Snapshot) []int {
	schemas := head.metadata.Schemas()
	slices.SortFunc(schemas, func(a, b *iceberg.Schema) int { return cmp.Compare(b.ID, a.ID) })
	used := map[int]bool{head.schema.ID: true, schemas[0].ID: true, schemas[len(schemas)-1].ID: true}
	for _, snapshot := range retained {
		if snapshot.SchemaID != nil {
			used[*snapshot.SchemaID] = true
		}
	}
	var unused []int
	seen := map[int]bool{}
	for _, schema := range schemas {
		before := len(seen)
		walkFields(schema.Fields(), func(field iceberg.NestedField) { seen[field.ID] = true })
		if !used[schema.ID] && len(seen) == before {
			unused = append(unused, schema.ID)
		}
	}
	if !CreatedByFrazil(head) && len(unused) <= foreignSchemas {
		return nil
	}
	return unused
}

// unusedSpecs returns the ids of the partition specs that no retained snapshot has a manifest of,
// nor an added file. The default one stays, and so does the last, so that no id is used twice.
func unusedSpecs(ctx context.Context, head *Head, retained []table.Snapshot, added []*File) []int {
	unused := maps.Clone(head.specs)
	delete(unused, slices.Max(slices.Collect(maps.Keys(unused))))
	delete(unused, head.metadata.DefaultPartitionSpec())
	for _, file := range added {
		delete(unused, int(file.SpecID()))
	}
	// As a rule the oldest snapshot uses the old specs, and no other is read.
	for i := 0; i < len(retained) && len(unused) > 0; i++ {
		manifests, err := head.ManifestsOf(ctx, head.metadata.SnapshotByID(retained[i].SnapshotID))
		if err != nil {
			return nil // nothing is proven, and the next expiry looks again
		}
		for _, manifest := range manifests {
			delete(unused, int(manifest.PartitionSpecID()))
		}
	}
	return slices.Sorted(maps.Keys(unused))
}
