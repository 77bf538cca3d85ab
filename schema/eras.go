package schema

import "frazil/schema/internal/tape"

// follower is the part of a batch that tells which of the source's sets of columns an event has.
type follower struct {
	history *history // nil if the table has none, or has several sources
	shared  bool
	digest  uint64 // of the current columns

	era     *era                  // that of the event at hand, or nil for the current one
	digests map[*tape.Type]uint64 // of the row schemas that events of the history's source have had
	// settled is the last row schema whose events are all of the current era.
	settled *tape.Type
}

func newFollower(t Table) (follower, error) {
	h, err := parseHistory(t.History)
	switch {
	case TellsSource(t.Schema), h != nil && h.Shared:
		return follower{shared: true}, err
	case h == nil:
		return follower{}, err
	}
	return follower{history: h, digest: digestOf(h.Columns)}, nil
}

// listsColumns reports whether an event's schema has the source table's columns, and no others.
func (e *Event) listsColumns() bool {
	return e.envelope && !e.document && e.row.Type.Is(tape.BaseStruct) && (e.Op == Upsert || e.Op == Delete)
}

// locate returns an event's era, or nil for the current one. It reports false if the history lacks the event's columns.
func (f *follower) locate(e *Event) (_ *era, known bool) {
	switch {
	case e.Tombstone && f.history != nil && len(f.history.Earlier) > 0 && e.key.Value.Kind() == tape.Object:
		for member := range e.key.Value.Children() { // it has nothing else to tell by
			if era := f.history.lastEraOf(member.Name()); era != nil {
				return era, true
			}
		}
		return nil, true
	case f.shared || !e.listsColumns():
		return nil, true
	case f.history == nil:
		return nil, false
	}
	digest, cached := f.digests[e.row.Type]
	if !cached {
		if f.isForeign(e) {
			return nil, false
		}
		if f.digests == nil || len(f.digests) >= maxPlans {
			f.digests = map[*tape.Type]uint64{}
		}
		digest = digestOf(columnsOf(e.row.Type))
		f.digests[e.row.Type] = digest
	}
	isCurrent := digest == f.digest
	if isCurrent && !f.history.hasHad(digest) {
		f.settled = e.row.Type
		return nil, true
	}
	era := f.history.eraOf(digest, isCurrent, markOf(e))
	return era, era != nil || isCurrent
}

// isForeign reports whether an event is of another source table than the history.
func (f *follower) isForeign(e *Event) bool {
	return f.history != nil && e.Source.FullName() != f.history.Source
}

// enterEra makes the batch read an event's members by the names of its time. It returns a *[Migration] if the
// table is to follow the source to other columns first.
func (b *Batch) enterEra(e *Event) error {
	f := &b.follower
	if e.row.Type == f.settled && f.era == nil && !e.Tombstone {
		return nil
	}
	era, known := f.locate(e)
	if !known && b.mapping.FollowsColumns && !b.isTrial && !b.onlyBefore {
		if f.isForeign(e) {
			return ErrEvolve // to a shared history, for which nothing has to be committed first
		}
		return newMigration(e, &b.placeholder)
	}
	b.row.Unmigrated = era != nil && era.Doubted && e.Sent > era.Until.Sent
	if era != nil && len(era.Names)+len(era.Fills) == 0 {
		era = nil
	}
	if era != f.era {
		f.era = era
		b.mapping = b.mapping.inEra(era)
		b.rows, b.befores, b.keys, b.settled = plans{}, plans{}, plans{}, [2]*tape.Type{}
		return b.fillAsIn(era)
	}
	return nil
}

// fillAsIn gives the columns that an era's rows lack the constants that the source has since given them.
func (b *Batch) fillAsIn(e *era) error {
	for _, column := range b.root.Children {
		value := column.Field.WriteDefault
		if e != nil {
			if constant, filled := e.Fills[column.Field.Name]; filled {
				value = constant
			}
		}
		if err := column.SetDefault(value); err != nil {
			return err
		}
	}
	return nil
}

func (m Mapping) inEra(e *era) Mapping {
	m.formerNames = nil
	if e != nil {
		m.formerNames = e.Names
	}
	return m
}

// columnsOf lists a row's members. Whether one is optional or has a default is left out, as Postgres's
// connector reads those from the live catalog.
func columnsOf(row *tape.Type) []sourceColumn {
	columns := make([]sourceColumn, 0, len(row.Members()))
	for _, field := range row.Members() {
		columns = append(columns, sourceColumn{field.Name, typeName(field.Type)})
	}
	return columns
}
