package pipeline

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/retype"
)

// A migration of the source is followed in the order of sending, where other changes of shape are made as soon as
// they are met. Its first event stops its cursor. When all that was sent earlier is committed, the table is changed,
// and all that was sent later is decoded again.

// migrate has the table follow the migration that has stopped it, and reports whether the cause is one.
func (t *Target) migrate(cause error) bool {
	_, isMigration := errors.AsType[*schema.Migration](cause)
	_, isStatement := errors.AsType[*schema.Reached](cause)
	// A key that the settings name has not changed at the source.
	isKeyChange := errors.Is(cause, schema.ErrKeyChanged) && len(t.Mapping.Key) == 0 && t.isLive()
	if !isMigration && !isStatement && !isKeyChange || t.head == nil || t.state != running {
		return false
	}
	if isStatement && !t.ReadsAll(t.cursors) {
		t.fail(&t.workFailures, errSomeCursors)
		return true
	}
	t.drop()
	t.commitSoon = true
	t.propose(&proposal{migration: cause, source: t.source})
	return true
}

// haltError is why a table cannot follow a migration.
type haltError struct{ error }

func (e haltError) Unwrap() error { return e.error }

// follow takes the next step of a migration.
func (c *Config) follow(ctx context.Context, log *slog.Logger, p *proposal) (*lake.Head, error) {
	if reached, isStatement := errors.AsType[*schema.Reached](p.migration); isStatement {
		statements, _ := c.statementsOf(ctx, p.base, p.source)
		head, _, err := c.applyStatements(ctx, log, p.base, statements, reached.Follows)
		return head, err
	}
	migration, isMigration := errors.AsType[*schema.Migration](p.migration)
	if !isMigration {
		return c.followKey(ctx, log, p)
	}
	if source := migration.Source(); c.SchemaChanges != nil && source.Name != "" && sendsStatements(source.Connector) {
		migration.Hear(c.SchemaChanges.Statements(ctx, source.Name, source.FullName()).List)
	}
	var next migrationStep
	head, err := c.Table.Commit(ctx, func(ctx context.Context, head *lake.Head) (_ *lake.Change, err error) {
		next = migrationStep{}
		if !c.isWhere(head, p.base) {
			return nil, nil
		}
		next, err = c.nextStep(ctx, log, head, migration)
		if err != nil {
			return nil, err
		}
		return next.change, addDoubts(log, head, next.change.Properties, next.doubts)
	})
	if err != nil || !next.rewrites && !head.RewriteIsDue() {
		return head, err
	}
	head, err = c.rewrite(ctx, log)
	if errors.Is(err, lake.ErrDefinition) {
		return nil, haltError{fmt.Errorf("a column's type has changed at the source, and it cannot be rewritten: %w",
			err)}
	}
	return head, err
}

// migrationStep is one commit of a migration.
type migrationStep struct {
	change *lake.Change
	doubts []schema.Doubt
	// rewrites is set if the change plans a rewrite of columns.
	rewrites bool
}

func (c *Config) nextStep(
	ctx context.Context, log *slog.Logger, head *lake.Head, migration *schema.Migration,
) (migrationStep, error) {
	hasRows, err := batch.HasRows(ctx, head)
	if err != nil {
		return migrationStep{}, err
	}
	layout := c.layoutOf(head)
	stored := schema.Stored{Empty: !hasRows, Pinned: pinnedFields(head), Servers: batch.Servers(head, c.Commit.Sink)}
	step, err := migration.Next(*layout.Table, layout.Mapping, stored)
	if err != nil {
		return migrationStep{}, haltError{err}
	}
	change, successors := changeOf(log, head, step)
	if len(successors) > 0 {
		// The event asks again for new types. Once the history has moved on, it does not for a constant.
		planned, err := head.PlanRewrite(successors, len(step.Rewrites) == 0)
		if err != nil {
			return migrationStep{}, haltError{err}
		}
		maps.Copy(change.Properties, planned)
	}
	return migrationStep{change, step.Doubts, len(successors) > 0}, nil
}

// changeOf returns what a step commits at once, and the columns that a rewrite must then fill.
func changeOf(log *slog.Logger, head *lake.Head, step schema.Step) (_ *lake.Change, successors []lake.Successor) {
	for _, id := range slices.Sorted(maps.Keys(step.Rewrites)) {
		field, _ := head.Schema().FindFieldByID(id)
		log.Info("rewriting a column",
			"column", field.Name, "from", field.Type.String(), "to", step.Rewrites[id].String())
		successors = append(successors, lake.Successor{
			Field: iceberg.NestedField{Name: field.Name, Type: step.Rewrites[id]}, Replaces: &field,
		})
	}
	if len(successors) > 0 {
		return &lake.Change{Properties: map[string]string{}}, successors
	}
	for _, fill := range step.Fills {
		log.Info("giving older rows the default of a new column", "column", fill.Name)
		successors = append(successors, lake.Successor{
			Field: iceberg.NestedField{Name: fill.Name, Type: fill.Type}, Value: fill.Value, After: fill.After,
		})
	}
	properties := map[string]string{
		schema.HistoryProperty: step.Table.History, schema.InferredProperty: step.Table.Inferred,
	}
	maps.DeleteFunc(properties, func(_, value string) bool { return value == "" })
	logRenames(log, head.Schema(), step.Table.Schema)
	return &lake.Change{Schema: step.Table.Schema, Properties: properties}, successors
}

// rewrite makes the rewrites of columns that the table has planned.
func (c *Config) rewrite(ctx context.Context, log *slog.Logger) (*lake.Head, error) {
	job := retype.Job{Table: c.Table, Indexer: c.Commit.Indexer, TargetFileSize: c.Commit.TargetFileSize, Log: log}
	return job.Run(ctx)
}

// isWhere reports whether a head has the shape and the offsets of an earlier one.
func (c *Config) isWhere(head, base *lake.Head) bool {
	now, _ := head.Checkpoint(c.Commit.Sink) // the next load reports what is wrong with them
	then, _ := base.Checkpoint(c.Commit.Sink)
	sameOffsets := maps.EqualFunc(now.Topics, then.Topics, func(a, b lake.TopicOffsets) bool {
		return maps.Equal(a.Next, b.Next)
	})
	return sameOffsets && head.UUID() == base.UUID() && sameLayout(c.layoutOf(head), c.layoutOf(base))
}

// followKey notes that the source's primary key has changed. A table with rows takes the new key only if a resync
// is to follow, since they may lack that key, or share it.
func (c *Config) followKey(ctx context.Context, log *slog.Logger, p *proposal) (*lake.Head, error) {
	key, named := errors.AsType[*schema.KeyChange](p.migration)
	message := "The source's primary key has changed."
	if !named {
		message = "The source table has lost its primary key. The table takes no snapshot until --key names one."
	}
	stops := false
	head, err := c.Table.Commit(ctx, func(_ context.Context, head *lake.Head) (*lake.Change, error) {
		stops = false
		if !c.isWhere(head, p.base) {
			return nil, nil
		}
		properties, err := head.AddResyncReasons(lake.ResyncReason{
			Kind: lake.ResyncKeyChanged, Message: message, Time: c.Table.Lake().Now(),
		})
		stops = !named || !c.layoutOf(head).MayRekey
		if named && batch.IsEmpty(head) && !c.Mapping.Frozen {
			stops = false
			properties = map[string]string{}
		}
		if err != nil || stops {
			return &lake.Change{Properties: properties}, err
		}
		columns, ids := key.Apply(head.Schema(), head.Metadata().LastColumnID())
		maps.Copy(properties, lake.PrimaryKeyProperties(ids))
		log.Warn("giving the table its source's new primary key", "fields", ids)
		return &lake.Change{Schema: columns, Properties: properties}, nil
	})
	if err == nil && stops {
		return nil, haltError{p.migration}
	}
	return head, err
}

// addDoubts adds to some properties the reasons for a resync that a change of shape gives.
func addDoubts(log *slog.Logger, head *lake.Head, properties map[string]string, doubts []schema.Doubt) error {
	if len(doubts) == 0 {
		return nil
	}
	reasons := make([]lake.ResyncReason, len(doubts))
	for i, doubt := range doubts {
		log.Warn("the table needs a resync", "reason", doubt.Message)
		reasons[i] = lake.ResyncReason{
			Kind: lake.ResyncKind(doubt.Kind), Message: doubt.Message, Time: head.Table().Lake().Now(),
		}
	}
	added, err := head.AddResyncReasons(reasons...)
	maps.Copy(properties, added)
	return err
}

func logRenames(log *slog.Logger, from, to *iceberg.Schema) {
	for _, field := range from.Fields() {
		if name, exists := to.FindColumnName(field.ID); exists && name != field.Name {
			log.Info("renaming a column", "column", field.Name, "to", name)
		}
	}
}

func pinnedFields(head *lake.Head) []int {
	ids := lake.IndexOf(head).Fields()
	spec := head.Spec()
	for _, field := range spec.Fields() {
		ids = append(ids, field.SourceID())
	}
	for _, field := range head.Metadata().SortOrder().Fields() {
		ids = append(ids, field.SourceID())
	}
	return ids
}

func (c *Config) isLive() bool {
	_, live := c.Commit.Source.(batch.Live)
	return live
}

// allowMigrations completes the layout of a head, which may be nil. Only a topic that is read for the first time
// shows migrations in their order, and only to a table that keeps order.
func (c *Config) allowMigrations(layout *decode.Layout, head *lake.Head) *decode.Layout {
	keepsOrder := head == nil || layout.Mode == decode.Upserts || layout.Mode == decode.Mirrors
	layout.Mapping.FollowsColumns = c.isLive() && keepsOrder && !c.Mapping.Frozen
	layout.Mapping.RewriteColumns = c.isLive() && c.Mapping.RewriteColumns
	if head != nil {
		layout.Table.History = head.Properties()[schema.HistoryProperty]
		layout.MayRekey = !c.Mapping.Frozen && (c.Resyncs || head.Properties()[batch.ResyncRequestProperty] != "")
	}
	return layout
}

// hasMigrated reports whether what was decoded for one layout may have its values in the wrong fields of the next,
// or lie beyond its barrier.
func hasMigrated(before, after *decode.Layout) bool {
	return before.Table != nil && before.Table.History != after.Table.History ||
		!sameStatement(before.Barrier, after.Barrier)
}

// lacksOlderValues reports whether a table is known to lack values that its source may leave out as unchanged.
// Stopping at those would keep it from the snapshot that mends it.
func lacksOlderValues(head *lake.Head) bool {
	if head == nil {
		return false
	}
	reasons, _ := head.ResyncNeeded() // status reports a damaged property
	return slices.ContainsFunc(reasons, func(r lake.ResyncReason) bool {
		return r.Kind == lake.ResyncGap || r.Kind == lake.ResyncRename ||
			r.Kind == lake.ResyncNewColumn || r.Kind == lake.ResyncKeyChanged
	})
}

// withoutFormerNames leaves out the columns that the source has renamed. Their indexes go by field id.
func withoutFormerNames(head *lake.Head, columns []string) []string {
	table := schema.Table{History: head.Properties()[schema.HistoryProperty]}
	return slices.DeleteFunc(slices.Clone(columns), func(path string) bool {
		name, _, _ := strings.Cut(path, ".")
		return table.IsFormerName(name)
	})
}
