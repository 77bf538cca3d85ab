package lake

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// request is a change in the terms of the catalog's protocol.
type request struct {
	head         *Head // which it is to be committed onto
	requirements []table.Requirement
	updates      []table.Update
	properties   iceberg.Properties

	snapshot *stagedSnapshot // nil if only metadata changes
	schema   *iceberg.Schema // nil if the schema stays
	tidies   bool            // whether it removes unused schemas or specs
}

// newRequest writes whatever files a change needs, and returns the request that commits it. One
// without updates needs no commit.
func newRequest(ctx context.Context, head *Head, change *Change) (*request, error) {
	r := &request{head: head, properties: iceberg.Properties{}}
	if change == nil {
		return r, nil
	}
	if err := change.validate(); err != nil {
		return nil, err
	}
	r.require(table.AssertTableUUID(head.metadata.TableUUID()))
	maps.Copy(r.properties, change.Properties)

	var err error
	if change.redefines() {
		err = r.redefine(change)
	} else {
		err = r.changeSnapshots(ctx, change)
	}
	if err != nil {
		return nil, err
	}
	r.changeProperties(change.RemoveProperties)
	if len(r.updates) == 0 {
		return r, nil
	}
	return r, checkUnencrypted(head)
}

func (r *request) require(requirements ...table.Requirement) {
	r.requirements = append(r.requirements, requirements...)
}

func (r *request) update(updates ...table.Update) {
	r.updates = append(r.updates, updates...)
}

// requireRefs fails the commit if a branch or tag has moved, or only if main has.
func (r *request) requireRefs(all bool) {
	r.require(table.AssertRefSnapshotID(table.MainBranch, r.head.parentID()))
	for name, ref := range r.head.metadata.Refs() {
		if all && name != table.MainBranch {
			r.require(table.AssertRefSnapshotID(name, &ref.SnapshotID))
		}
	}
}

// parentID returns the head's snapshot id as the parent of the next, which the first has none of.
func (h *Head) parentID() *int64 {
	if h.snapshot == nil {
		return nil
	}
	return new(h.snapshot.SnapshotID)
}

func (r *request) changeProperties(removed []string) {
	maps.DeleteFunc(r.properties, func(key, value string) bool {
		old, set := r.head.properties[key]
		return set && old == value
	})
	if len(r.properties) > 0 {
		r.update(table.NewSetPropertiesUpdate(r.properties))
	}
	removed = slices.DeleteFunc(slices.Clone(removed), func(key string) bool {
		_, set := r.head.properties[key]
		return !set
	})
	if len(removed) > 0 {
		r.update(table.NewRemovePropertiesUpdate(slices.Compact(slices.Sorted(slices.Values(removed)))))
	}
}

// changeSnapshots adds, tags and expires snapshots.
func (r *request) changeSnapshots(ctx context.Context, change *Change) error {
	var schemas, specs []int
	if len(change.ExpireSnapshots) > 0 && r.head.table.lake.mayTidy() && r.head.metadata.Version() > 1 {
		retained := retainedAfter(r.head, change.ExpireSnapshots)
		schemas = unusedSchemas(r.head, retained)
		specs = unusedSpecs(ctx, r.head, retained, change.Add)
	}
	if len(specs) > 0 && !change.makesSnapshot() {
		// Only a snapshot fails the commits that are under way, which may bring files of those specs.
		fenced := *change
		fenced.Summary = map[string]string{"frazil.purpose": "remove unused partition specs"}
		fenced.Rewrite = true
		change = &fenced
	}
	if err := r.setTags(change.Tags); err != nil {
		return err
	}
	tagUpdates := len(r.updates)
	if err := r.addSnapshot(ctx, change); err != nil {
		return err
	}
	for _, name := range change.RemoveRefs {
		r.update(table.NewRemoveSnapshotRefUpdate(name))
	}
	for _, id := range change.ExpireSnapshots {
		r.update(table.NewRemoveSnapshotsUpdate([]int64{id}, false)) // REST servers up to Iceberg 1.8.1 take one id
	}
	r.tidy(schemas, specs)

	if len(r.updates) == tagUpdates && len(change.Properties)+len(change.RemoveProperties) == 0 {
		return nil // tags do not depend on main, and would lose to a sink that keeps moving it
	}
	r.requireRefs(len(change.RemoveRefs)+len(change.ExpireSnapshots) > 0)
	if r.snapshot != nil || r.tidies {
		// A snapshot names its schema, which must not have been replaced and removed meanwhile.
		r.require(table.AssertCurrentSchemaID(r.head.schema.ID))
	}
	return nil
}

// tidy removes schemas and partition specs.
func (r *request) tidy(schemas, specs []int) {
	if len(schemas) > 0 {
		r.update(table.NewRemoveSchemasUpdate(schemas))
	}
	if len(specs) > 0 {
		r.update(table.NewRemoveSpecUpdate(specs))
	}
	r.tidies = len(schemas)+len(specs) > 0
}

func (r *request) addSnapshot(ctx context.Context, change *Change) error {
	head := r.head
	staged, err := stageSnapshot(ctx, head, change)
	if staged == nil {
		return err
	}
	r.snapshot = staged
	main, _ := head.ref(table.MainBranch)
	r.update(
		table.NewAddSnapshotUpdate(staged.snapshot),
		table.NewSetSnapshotRefUpdate(table.MainBranch, staged.snapshotID, table.BranchRef,
			orZero(main.MaxRefAgeMs), orZero(main.MaxSnapshotAgeMs), orZero(main.MinSnapshotsToKeep)))

	// The cutoff is a property so that a rollback cannot undo it. It comes with a snapshot
	// because only that fails the commits which are under way.
	if change.OrphanCutoff.After(orphanCutoff(head)) {
		r.properties[propertyOrphanCutoff] = strconv.FormatInt(change.OrphanCutoff.UnixMilli(), 10)
	}
	if len(change.DeleteRows) > 0 && !change.Rewrite {
		maps.Copy(r.properties, staged.offsets.editedBy(change))
	}
	repeated := staged.offsets.repeatedAfter(head)
	r.hold(repeated.holds(), change.RemoveRefs)
	if len(repeated.sinks()) == 0 && head.properties[offsetsKey] == "" {
		return nil
	}
	repeated.SnapshotID = staged.snapshotID
	r.properties[offsetsKey], err = repeated.encode()
	return err
}

func (r *request) setTags(tags map[string]int64) error {
	for name, snapshotID := range tags {
		ref, exists := r.head.ref(name)
		switch {
		case name == table.MainBranch || exists && ref.SnapshotRefType != table.TagRef:
			return fmt.Errorf("%q is a branch; give the tag another name", name)
		case r.head.metadata.SnapshotByID(snapshotID) == nil:
			return fmt.Errorf("%w: cannot tag snapshot %d", ErrNoSnapshot, snapshotID)
		case !exists:
			r.require(table.AssertRefSnapshotID(name, nil))
		case ref.SnapshotID == snapshotID:
			continue
		default:
			r.require(table.AssertRefSnapshotID(name, &ref.SnapshotID))
		}
		r.update(table.NewSetSnapshotRefUpdate(name, snapshotID, table.TagRef, orZero(ref.MaxRefAgeMs), 0, 0))
	}
	return nil
}

func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
