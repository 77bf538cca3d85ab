package decode

import (
	"errors"
	"iter"

	"frazil/schema"
)

// Mode is how a table takes events.
type Mode uint8

// The modes.
const (
	// Undecided tables append, until an event shows that they should have a key or mirror their source.
	Undecided Mode = iota
	// Appends keeps a row for every event.
	Appends
	// Upserts keeps a row for every key.
	Upserts
	// Mirrors keeps the rows of a source table that has no key.
	Mirrors
)

// Layout is all that decoding must know of a table. It never changes: a table that evolves gets another.
type Layout struct {
	// Table is nil if there is no table yet.
	Table       *schema.Table
	LastFieldID int
	Mapping     schema.Mapping
	Mode        Mode
	// MayMirror lets an Undecided table become a mirror.
	MayMirror bool
	// AwaitsRow is set if a new table's settings name columns, which a delete need not have.
	AwaitsRow bool
	// MayRekey lets the table follow its source to another primary key.
	MayRekey bool
	// Barrier, if set, is a statement that the table must apply before it takes any later event.
	Barrier *schema.Statement

	// DeadLetters makes bad records events. Otherwise they stop the table.
	DeadLetters bool
	// KeepsRecords gives every event a copy of its record.
	KeepsRecords bool
}

// Proposal is a change that a table needs before it can take a record. It commits first and alone (rule 4).
type Proposal struct {
	// Table, if set, is the table to create, or what the table is to become.
	Table *schema.Table
	// Key names the columns to make the primary key of an existing table.
	Key []string
	// Mirror makes the table a mirror.
	Mirror bool
}

// needsKey reports whether an existing table without a primary key must get one before it takes an event.
func (l *Layout) needsKey(event *schema.Event) bool {
	switch {
	case l.Mode == Appends || l.Mode == Upserts:
		return false
	case event.Tombstone || event.Op == schema.Truncate:
		return len(l.Mapping.Key) > 0 // it has no row to find the key by
	}
	return l.Mapping.Upserts(event)
}

func (l *Layout) needsMirror(event *schema.Event) bool {
	return l.Mode == Undecided && l.MayMirror && event.Op != schema.Truncate && l.Mapping.Mirrors(event)
}

// propose works out how the table must change to take an event. It returns nil for an event that cannot
// create a table, as it has no row.
func (l *Layout) propose(event *schema.Event) (*Proposal, error) {
	evolved, err := schema.Evolve(l.Table, l.LastFieldID, event, l.Mapping)
	switch {
	case err != nil:
		return nil, err
	case l.AwaitsRow && event.Op == schema.Delete && evolved != nil && len(evolved.Key) > 0:
		return nil, nil // without a table, it has no row to remove
	case evolved != nil:
		if migration := schema.Doubtful(l.Table, evolved, event, l.Mapping); migration != nil {
			return nil, migration
		}
		return &Proposal{Table: evolved, Mirror: l.needsMirror(event)}, nil
	case l.Table == nil:
		return nil, nil
	case l.needsMirror(event):
		return &Proposal{Mirror: true}, nil
	case l.needsKey(event):
		return l.proposeKey(event)
	}
	return nil, errors.New("the event does not fit the table, yet no change of schema would help")
}

func (l *Layout) proposeKey(event *schema.Event) (*Proposal, error) {
	keyed, err := schema.Evolve(nil, 0, event, l.Mapping)
	switch {
	case err != nil:
		return nil, err
	case keyed == nil && len(l.Mapping.Key) == 0:
		return nil, nil
	case keyed == nil:
		return &Proposal{Key: l.Mapping.Key}, nil
	}
	if change := schema.GainedKey(l.Table, keyed); change != nil && l.Mode == Mirrors && len(l.Mapping.Key) == 0 {
		return nil, change
	}
	proposal := &Proposal{}
	for _, id := range keyed.Key {
		name, _ := keyed.Schema.FindColumnName(id)
		proposal.Key = append(proposal.Key, name)
	}
	return proposal, nil
}

// widen extends a proposed change of schema to fit the upcoming events too. Their errors are reported later,
// when each is decoded.
func (l *Layout) widen(proposal *Proposal, upcoming iter.Seq[*schema.Event]) {
	var trial *schema.Batch // of the proposed table, made once that has held an event
	for event := range upcoming {
		if trial != nil && trial.Holds(event) {
			continue
		}
		evolved, err := schema.Evolve(proposal.Table, l.LastFieldID, event, l.Mapping)
		switch {
		case err != nil:
		case evolved == nil && trial == nil && event.HasSchema():
			trial, _ = schema.NewBatch(*proposal.Table, l.Mapping)
		case evolved != nil && schema.Doubtful(proposal.Table, evolved, event, l.Mapping) == nil:
			proposal.Table, trial = evolved, nil
		}
	}
}
