package schema

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"frazil/schema/internal/tape"
)

// Migration is the error for an event that a table can take only once it has followed a change of its source's
// columns. What that change was shows only in order: so commit all that was sent before the event, take the
// [Migration.Next] step, and decode all later events again. It shares no memory with the event.
type Migration struct {
	origin  Source
	source  string // its FullName
	at      mark
	columns []sourceColumn
	// addsLast is set if the database adds columns only at the end, and they are listed in its order.
	addsLast bool
	// filled has the columns that, if new, have values in older rows; unchanged those left out as large and unchanged.
	filled, unchanged map[string]bool

	statements []*Statement // about the source table

	step *Step // if set, all there is to do
}

func (*Migration) Error() string { return "the source's columns have changed" }

// Step is one commit of a migration, or a rewrite of some columns.
type Step struct {
	// Table is what the table is to become, unless there are Rewrites.
	Table Table
	// Rewrites gives new types by field id.
	Rewrites map[int]iceberg.Type
	// Fills are columns to add once Table is committed, and before any event.
	Fills  []Fill
	Doubts []Doubt
}

// Fill is a new column in which all rows have one value.
type Fill struct {
	Name string
	Type iceberg.Type
	// Value is as column.ParseLiteral reads it, and After is the id of the field to follow, or 0.
	Value string
	After int
}

// Stored is what a migration must know of a table's files.
type Stored struct {
	Empty bool
	// Pinned has the ids of the fields that the table is partitioned, sorted or indexed by.
	Pinned []int
	// Servers are those that the table has had events from, as [Source.Server] names them.
	Servers []string
}

func newMigration(e *Event, unavailable *placeholder) *Migration {
	m := &Migration{
		source: e.Source.FullName(), at: markOf(e).clone(), columns: columnsOf(e.row.Type),
		addsLast: e.Source.Connector == "postgresql", filled: map[string]bool{}, unchanged: map[string]bool{},
	}
	m.origin = e.Source
	origin := &m.origin
	for _, text := range []*string{&origin.Connector, &origin.Name, &origin.DB, &origin.Schema, &origin.Table} {
		*text = strings.Clone(*text)
	}
	m.origin.Server, m.origin.Snapshot = m.at.Server, ""
	places := map[string]int{}
	for i, member := range e.row.Type.Members() {
		places[member.Name] = i
		m.filled[member.Name] = fillsOlderRows(member.Type)
	}
	last := -1
	for value := range e.row.Value.Children() {
		i, listed := places[value.Name()]
		if !listed {
			continue
		}
		// A JSON Schema lists its properties in any order, where the value has the source's.
		m.addsLast, last = m.addsLast && i > last, i
		m.unchanged[m.columns[i].Name] = e.Op == Upsert && unavailable.matches(value)
	}
	for value := range e.before.Value.Children() {
		if i, listed := places[value.Name()]; listed && value.Kind() != tape.Null {
			m.filled[m.columns[i].Name] = true
		}
	}
	return m
}

// firstHistory returns the history of a table that begins with the migration's columns.
func (m *Migration) firstHistory() *history {
	return &history{Source: m.source, Columns: m.columns, Since: m.at}
}

// Next returns what a table must do next to follow the migration.
func (m *Migration) Next(t Table, mapping Mapping, stored Stored) (Step, error) {
	if m.step != nil {
		step := *m.step
		if stored.Empty {
			step.Doubts = nil
		}
		return step, nil
	}
	h, err := parseHistory(t.History)
	if err != nil {
		return Step{}, err
	}
	m.at.Servers = stored.Servers
	p := &migrator{
		Migration: m, mapping: &mapping, table: t, stored: stored, history: h, fields: slices.Clone(t.Schema.Fields()),
	}
	p.index = indexFields(p.fields, true)
	switch {
	case h == nil:
		p.begin()
	case m.at.precedes(h.Since) && (!stored.Empty || len(h.Earlier) > 0):
		p.noteLate()
	default:
		err = p.follow()
		for i := range h.Earlier {
			h.Earlier[i].Doubted = h.Earlier[i].Doubted || len(p.Doubts) > 0
		}
	}
	if stored.Empty {
		p.Doubts, p.Fills = nil, nil
	}
	p.Table = t
	p.Table.History = p.history.String()
	p.Table.Schema = iceberg.NewSchemaWithIdentifiers(t.Schema.ID+1, t.Schema.IdentifierFieldIDs, p.fields...)
	return p.Step, err
}
