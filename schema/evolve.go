package schema

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"frazil/schema/internal/tape"
)

// Evolve returns the table that holds the event, or nil if current does, or if no change would help.
// New fields get ids above lastFieldID, the table's last committed one. If only Inferred or History
// changes, the result has current's own Schema. An existing table's Key never changes.
//
// With a nil current it makes a new table, with a key if m.Upserts(e). That is nil if the event has no row.
//
// To look ahead, pass the result back as current for the next event, with the same lastFieldID, and
// commit once. A column that is not committed yet can still turn from long to double.
func Evolve(current *Table, lastFieldID int, e *Event, m Mapping) (*Table, error) {
	if current != nil {
		f, err := newFollower(*current)
		era, known := f.locate(e)
		if !known && f.isForeign(e) && m.FollowsColumns {
			shared := *current
			f.history.Shared = true
			shared.History = f.history.String()
			return &shared, nil
		}
		if err != nil || !known && f.history != nil && m.FollowsColumns {
			return nil, err // its migration comes first
		}
		m = m.inEra(era)
	}
	grown, err := evolveSchema(current, lastFieldID, e, &m)
	if err != nil || grown == nil && current == nil {
		return nil, err
	}
	var next Table
	if current != nil {
		next = *current
	} else {
		next.Key = grown.IdentifierFieldIDs
		if m.FollowsColumns && e.listsColumns() && (m.Upserts(e) || m.Mirrors(e)) {
			next.History = newMigration(e, new(newPlaceholder(m.Placeholder))).firstHistory().String()
		}
	}
	next.Schema = cmp.Or(grown, next.Schema)

	// A trial append finds what must be inferred. Its refusals are left for the real one to report.
	if trial, err := NewBatch(next.narrowedTo(e, &m), m); err == nil {
		trial.isTrial = true
		trial.begin(e, false)
		refusal := trial.append(e)
		if isRefusedWhole(refusal) {
			return nil, refusal // and adds no columns
		}
		if current == nil && errors.Is(refusal, ErrUnmatched) && e.hasEveryMember() {
			return nil, refusal // before there is a table with the column that was to be left out
		}
		if trial.hasLearnt(refusal) {
			maps.Copy(trial.facts, trial.learnt)
			next.Inferred = trial.facts.String()
		}
	}
	if grown == nil && next.Inferred == current.Inferred {
		return nil, nil
	}
	return &next, nil
}

// evolveSchema is Evolve for the schema alone.
func evolveSchema(current *Table, lastFieldID int, e *Event, m *Mapping) (*iceberg.Schema, error) {
	if e.Op == Skip || current == nil && (e.Op == Truncate || e.rowless || e.image().Value.Kind() != tape.Object) {
		return nil, nil
	}
	g := growth{Mapping: m, event: e, placeholder: newPlaceholder(m.Placeholder), committed: lastFieldID}
	var fields []iceberg.NestedField
	var keyIDs []int
	schemaID := 0
	if current != nil {
		fields = current.Schema.Fields()
		keyIDs = current.Schema.IdentifierFieldIDs
		schemaID = current.Schema.ID + 1
		lastFieldID = max(lastFieldID, highestFieldID(fields))
	}
	if err := g.chooseKey(current, fields); err != nil {
		return nil, err
	}
	grown, err := g.growRow(fields)
	if err == nil && g.retyped { // the items before the fraction may not fit a double
		grown, err = g.growRow(grown)
	}
	if err != nil {
		return nil, err
	}
	if current != nil && sameFields(fields, grown) {
		return nil, nil
	}
	if err := checkPaths(grown, "", make(map[string]bool, len(grown))); err != nil {
		return nil, err
	}
	grown = numberFields(grown, &lastFieldID)
	if current == nil {
		keyIDs, err = requireKey(grown, g.key)
		if err != nil {
			return nil, err
		}
	}
	return iceberg.NewSchemaWithIdentifiers(schemaID, keyIDs, grown...), nil
}

const renameHint = "use --rename-column or --exclude-columns"

func badColumn(column string, format string, args ...any) error {
	return &BadRecordError{Stage: StageRow, Column: strings.Clone(column), Err: fmt.Errorf(format, args...)}
}

// keyColumns returns the names of the columns that an event is keyed by, if it says.
func (m *Mapping) keyColumns(key tape.Datum) (names []string) {
	for _, name := range m.Key {
		names = append(names, m.columnName(name, name))
	}
	if len(names) == 0 && key.Value.Kind() == tape.Object {
		for member := range key.Value.Children() {
			names = append(names, m.columnName(member.Name(), member.Name()))
		}
	}
	return names
}

// newKey returns the columns that the event would key a table by.
func (g *growth) newKey() []string {
	e := g.event
	if len(g.Key) == 0 && e.change && e.hasBareKey() {
		if member := e.bareKeyColumn(); member != "" {
			return []string{g.columnName(member, member)}
		}
	}
	return g.keyColumns(e.key)
}

func (g *growth) chooseKey(current *Table, fields []iceberg.NestedField) error {
	if current == nil {
		if !g.Upserts(g.event) {
			return nil
		}
		g.key = g.newKey()
		if len(g.key) == 0 {
			return badColumn("", "upserts need a primary key, and the record's key names no columns; %s", keyHint)
		}
	} else if g.Mode != ModeAppend {
		for _, id := range current.Key {
			g.key = append(g.key, columnName(current.Schema, fields, id))
		}
		if len(g.key) == 0 && g.Upserts(g.event) {
			g.key = g.newKey()
		}
	}
	if current != nil {
		g.identifiers = slices.Concat(current.Key, current.Schema.IdentifierFieldIDs)
	}
	return nil
}

// columnName looks among a table's top-level fields first. The schema's own method indexes all of them,
// and looking ahead makes a new schema for each event.
func columnName(table *iceberg.Schema, fields []iceberg.NestedField, id int) string {
	for i := range fields {
		if fields[i].ID == id {
			return fields[i].Name
		}
	}
	name, _ := table.FindColumnName(id)
	return name
}

// growRow returns the table's columns for the event: the source's, then frazil's own.
func (g *growth) growRow(fields []iceberg.NestedField) ([]iceberg.NestedField, error) {
	own := []iceberg.NestedField{}
	if g.SoftDeletes && len(g.key) > 0 {
		own = append(own, iceberg.NestedField{Name: deletedColumn, Type: primitives.Bool})
	}
	if !g.OmitCDC {
		own = append(own, cdcField())
	}
	for _, field := range own {
		g.reserved = append(g.reserved, field.Name)
	}

	e := g.event
	// A delete needs its key alone, and what else it carries may be filler. A table
	// without identifier fields may keep it as a row.
	g.keyOnly = e.Op == Delete && len(g.key) > 0 && len(g.identifiers) > 0
	g.relax = !g.keyOnly && !e.partial
	frozen := g.Frozen && len(fields) > 0
	if !frozen && !e.rowless {
		fields = g.growFields(fields, e.image(), columnPath{})
	}
	if !frozen && e.Code == 'u' && g.Mirrors(e) && e.before.Value.Kind() == tape.Object {
		g.relax = false
		fields = g.growFields(fields, e.before, columnPath{})
	}
	if !frozen && len(g.key) > 0 {
		g.keyOnly, g.relax = true, false
		fields = g.growFields(fields, e.keyFor(g.Mapping, g.key), columnPath{})
	}
	if g.err != nil {
		return nil, g.err
	}
	if len(fields) == 0 {
		return nil, badColumn("", "the first row of a table needs a value other than null")
	}
	for _, field := range own {
		if !slices.ContainsFunc(fields, func(f iceberg.NestedField) bool { return f.Name == field.Name }) {
			fields = append(slices.Clip(fields), field)
		}
	}
	return fields, nil
}

// requireKey makes the named columns required, and returns their ids.
func requireKey(fields []iceberg.NestedField, names []string) (ids []int, err error) {
	for _, name := range names {
		i := slices.IndexFunc(fields, func(f iceberg.NestedField) bool { return strings.EqualFold(f.Name, name) })
		if i < 0 {
			return nil, badColumn(name, "%w", errNoKeyValue)
		}
		switch fields[i].Type.(type) {
		case iceberg.Float32Type, iceberg.Float64Type, iceberg.NestedType:
			return nil, badColumn(name, "Iceberg allows no %s in a primary key; "+
				"give it another type with --column-type", fields[i].Type.Type())
		}
		fields[i].Required, fields[i].Doc = true, ""
		if !slices.Contains(ids, fields[i].ID) {
			ids = append(ids, fields[i].ID)
		}
	}
	return ids, nil
}

var errNoKeyValue = errors.New("it is part of the primary key, and the record has no value for it")

func sameFields(a, b []iceberg.NestedField) bool {
	return slices.EqualFunc(a, b, func(a, b iceberg.NestedField) bool {
		return a.ID == b.ID && a.Required == b.Required && a.Type.Equals(b.Type)
	})
}

// checkPaths refuses what Iceberg could not find by name, and too many columns.
func checkPaths(fields []iceberg.NestedField, parent string, seen map[string]bool) error {
	for _, field := range fields {
		path := joinPath(parent, field.Name)
		if seen[path] {
			return badColumn(path, "Iceberg cannot tell it from a nested field of the same path; %s", renameHint)
		}
		seen[path] = true
		if len(seen) > MaxColumns {
			return badColumn(path, "%w", errTooManyColumns)
		}
		if nested, ok := field.Type.(iceberg.NestedType); ok {
			if err := checkPaths(nested.Fields(), path, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

var errTooManyColumns = fmt.Errorf("the table would have more than %d columns; declare an object with varying names "+
	"a map<string,string> with --column-type, or use --exclude-columns", MaxColumns)

// numberFields returns a copy in which every field without an id has the next one.
func numberFields(fields []iceberg.NestedField, last *int) []iceberg.NestedField {
	fields = slices.Clone(fields)
	for i := range fields {
		if fields[i].ID == 0 {
			*last++
			fields[i].ID = *last
		}
	}
	for i := range fields {
		switch t := fields[i].Type.(type) {
		case *iceberg.StructType:
			fields[i].Type = &iceberg.StructType{FieldList: numberFields(t.FieldList, last)}
		case *iceberg.ListType:
			item := numberFields(t.Fields(), last)[0]
			fields[i].Type = &iceberg.ListType{ElementID: item.ID, Element: item.Type, ElementRequired: item.Required}
		case *iceberg.MapType:
			pair := numberFields(t.Fields(), last)
			fields[i].Type = &iceberg.MapType{
				KeyID: pair[0].ID, KeyType: pair[0].Type,
				ValueID: pair[1].ID, ValueType: pair[1].Type, ValueRequired: pair[1].Required,
			}
		}
	}
	return fields
}
