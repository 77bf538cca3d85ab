package decode

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"frazil/schema"
	"frazil/sink/internal/stream"
)

// builder fills one taker's chunk.
type builder struct {
	*Layout
	chunk *Chunk
	rows  *schema.Batch // nil if there is no table
	ended bool
	// speculative builders propose no change.
	speculative bool

	sources     map[schema.Source]*placedSource
	last, other *placedSource // the latest two, as tombstones have none and come between the others
	unavailable []int         // of the last event that had any, to share with the next
}

// placedSource is a copy of a source, and its place in the chunk.
type placedSource struct {
	schema.Source
	place int32
}

// take adds a decoded record to the chunk, or ends the chunk before it.
func (b *builder) take(item *stream.Item, event *schema.Event) {
	var err error
	first := len(b.chunk.Events)
	switch {
	case item.Skip != "":
		b.chunk.skip(item.Skip)
	case item.Fault != nil:
		err = item.Fault
	case event.Op == schema.Skip:
		b.chunk.skip(event.Reason)
	default:
		err = b.append(item, event)
	}
	if errors.Is(err, schema.ErrEvolve) && b.speculative {
		b.end(item.Offset)
		return
	}
	if errors.Is(err, schema.ErrEvolve) {
		b.chunk.Proposal, err = b.propose(event)
		if b.chunk.Proposal != nil {
			b.end(item.Offset)
		} else if err == nil {
			b.chunk.skip("no_row")
		}
	}
	if err != nil {
		b.reject(item, event, err)
	}
	if len(b.chunk.Events) > first && item.Fault == nil && event.Transaction.ID != "" {
		b.chunk.place(first, event.Transaction)
	}
}

func (b *builder) end(offset int64) {
	b.chunk.To, b.ended = offset, true
}

// reject makes a bad record a dead letter if it can, and otherwise ends the chunk. The event may be nil.
func (b *builder) reject(item *stream.Item, event *schema.Event, err error) {
	bad, isBad := errors.AsType[*schema.BadRecordError](err)
	if isBad && b.DeadLetters && !errors.Is(err, schema.ErrKeyChanged) {
		letter := Event{Offset: item.Offset, Time: item.Record.Time.UnixMicro(), Kind: Letter, Row: None, Before: None}
		letter.Source = b.sourceOf(&schema.Source{})
		b.chunk.add(letter, nil, &Detail{Record: b.keep(item.Record), Cause: bad})
		return
	}
	b.chunk.Stop = &Stop{Cause: err, Sent: item.Record.Time.UnixMicro()}
	if event != nil {
		b.chunk.Stop.Sent = cmp.Or(event.Sent, b.chunk.Stop.Sent)
		b.chunk.Stop.Position, b.chunk.Stop.Log = event.Position, LogOf(event.Source)
	}
	if event != nil && event.Transaction.ID != "" {
		b.chunk.Stop.Transaction = TransactionID(event.Transaction.ID)
	}
	b.end(item.Offset)
}

func (b *builder) append(item *stream.Item, event *schema.Event) error {
	if b.Barrier != nil {
		if err := b.Barrier.Admit(event); err != nil {
			return err
		}
	}
	switch {
	case b.Table != nil && (b.needsKey(event) || b.needsMirror(event)):
		return schema.ErrEvolve
	case event.Op == schema.Truncate && b.Mode != Appends && (b.Mode != Undecided || b.Table == nil || b.MayMirror):
		detail := &Detail{Record: b.keep(item.Record), GTID: event.GTID(), Run: item.Record.Run()}
		b.chunk.add(b.describe(item, event, Truncate), nil, detail)
		return nil
	case b.Table == nil:
		return schema.ErrEvolve
	}
	row, err := b.rows.Append(event)
	switch {
	case err != nil:
		return err
	case row.Op == schema.Skip:
		b.chunk.skip("tombstone")
	case b.Mode == Upserts:
		b.appendKeyed(item, event, row)
	case b.Mode == Mirrors:
		return b.appendKeyless(item, event, row)
	default:
		e := b.describe(item, event, Upsert)
		e.Row = int32(row.Index)
		b.chunk.add(e, nil, nil)
		b.chunk.HasChanges = b.chunk.HasChanges || event.IsChange()
	}
	return nil
}

func (b *builder) appendKeyed(item *stream.Item, event *schema.Event, row *schema.Row) {
	e := b.describe(item, event, Upsert)
	if row.Moved {
		implied := e
		implied.Kind, implied.Flags = Delete, e.Flags|MovesOut|Implied
		b.chunk.add(implied, row.OldKey, b.detailOf(item, &schema.Row{}))
	}
	e.Row = int32(row.Index)
	if row.Op == schema.Delete {
		e.Kind = Delete
	}
	e.Flags |= flagIf(row.SoftDelete, SoftDelete) | flagIf(row.Unmigrated, Unmigrated)
	e.Flags |= flagIf(row.OldKey != nil, MovesIn) | flagIf(row.NewKey != nil, MovesOut)
	b.chunk.add(e, row.Key, b.detailOf(item, row))

	// While keys shift, two rows hold one key, and only the image tells which of them leaves (rule 33).
	if e.Has(MovesOut) && !event.Tombstone {
		if before, err := b.rows.AppendBefore(event); err == nil && len(before.Unavailable) == 0 {
			b.chunk.Events[len(b.chunk.Events)-1].Before = int32(before.Index)
		}
	}
}

var errPartialBefore = errors.New("the table has no primary key, " +
	"so its rows are found by their whole image before a change, " +
	"and this event lacks it; have the source log whole rows (REPLICA IDENTITY FULL, binlog_row_image=FULL), " +
	"name a key with --key, or keep every event in another table with --mode append")

func (b *builder) appendKeyless(item *stream.Item, event *schema.Event, row *schema.Row) error {
	e := b.describe(item, event, Delete)
	var detail *Detail
	if event.Op == schema.Upsert {
		e.Kind, e.Row, detail = Upsert, int32(row.Index), b.detailOf(item, row)
		e.Flags |= flagIf(row.Unmigrated, Unmigrated)
	}
	if event.Code == 'u' || event.Op == schema.Delete || len(row.Unavailable) > 0 {
		before, err := b.rows.AppendBefore(event)
		if errors.Is(err, schema.ErrNoBefore) || err == nil && len(before.Unavailable) > 0 {
			return &schema.BadRecordError{Stage: schema.StageRow, Err: errPartialBefore}
		}
		if err != nil {
			return err
		}
		e.Before = int32(before.Index)
		e.Flags |= flagIf(b.rows.BeforeLacksColumns(event), NarrowBefore)
	}
	if detail == nil {
		detail = b.detailOf(item, &schema.Row{})
	}
	if gtid := event.GTID(); gtid != 0 {
		detail = cmp.Or(detail, &Detail{})
		detail.GTID, detail.Run = gtid, item.Record.Run()
	}
	b.chunk.add(e, nil, detail)
	return nil
}

func (b *builder) describe(item *stream.Item, event *schema.Event, kind Kind) Event {
	flags := flagIf(event.Code == 'c', Creates) | flagIf(event.Tombstone, Tombstone) |
		flagIf(event.IsSnapshot(), Snapshot) | flagIf(event.Sent != 0, Enveloped)
	if event.Source.Snapshot != "" {
		flags |= snapshotFlags[event.Source.Snapshot] | flagIf(event.Streaming, Streaming)
	}
	return Event{
		Offset: item.Offset, Sent: event.Sent, Time: item.Record.Time.UnixMicro(), Position: event.Position,
		Row: None, Before: None, Source: b.sourceOf(&event.Source), Kind: kind, Flags: flags,
	}
}

var snapshotFlags = map[string]Flags{
	"true":  WholeSnapshot,
	"first": WholeSnapshot | FirstRow, "first_in_data_collection": WholeSnapshot | FirstRow,
	"last": WholeSnapshot | LastRow, "last_in_data_collection": WholeSnapshot | LastRow,
}

func flagIf(condition bool, flag Flags) Flags {
	if condition {
		return flag
	}
	return 0
}

// detailOf returns nil for the usual event, which needs none.
func (b *builder) detailOf(item *stream.Item, row *schema.Row) *Detail {
	mayTurnBad := len(row.Unavailable) > 0 && !row.SoftDelete || row.Doubt != nil
	if len(row.Unavailable) == 0 && row.OldKey == nil && !mayTurnBad && !b.KeepsRecords {
		return nil
	}
	detail := &Detail{Unavailable: b.fieldIDs(row.Unavailable), OldKey: bytes.Clone(row.OldKey), Cause: row.Doubt}
	if b.KeepsRecords || mayTurnBad && b.DeadLetters {
		detail.Record = b.keep(item.Record)
	}
	return detail
}

func (b *builder) fieldIDs(places []int) []int {
	if len(places) == 0 {
		return nil
	}
	table := b.Table.Schema
	if !slices.EqualFunc(places, b.unavailable, func(place, id int) bool { return table.Field(place).ID == id }) {
		b.unavailable = make([]int, len(places))
		for i, place := range places {
			b.unavailable[i] = table.Field(place).ID
		}
	}
	return b.unavailable
}

func (b *builder) keep(record *schema.Record) *schema.Record {
	b.chunk.kept += stream.SizeOf(record)
	return stream.Clone(record)
}

// sourceOf returns a source's place in the chunk. Nearly every event has that of the one before.
func (b *builder) sourceOf(s *schema.Source) int32 {
	if b.last.is(s) {
		return b.last.place
	}
	b.last, b.other = b.other, b.last
	if !b.last.is(s) {
		b.changeSource(*s)
	}
	return b.last.place
}

func (p *placedSource) is(s *schema.Source) bool {
	return p != nil && s.Table == p.Table && s.Schema == p.Schema && s.DB == p.DB &&
		s.Server == p.Server && s.Name == p.Name && s.Connector == p.Connector
}

func (b *builder) changeSource(source schema.Source) {
	source.Snapshot = ""
	b.last = b.sources[source]
	if b.last != nil {
		return
	}
	texts := []*string{&source.Connector, &source.Name, &source.Server, &source.DB, &source.Schema, &source.Table}
	for _, text := range texts {
		*text = strings.Clone(*text)
	}
	if b.sources == nil {
		b.sources = map[schema.Source]*placedSource{}
	}
	b.last = &placedSource{source, int32(len(b.chunk.Sources))}
	b.sources[source] = b.last
	b.chunk.Sources = append(b.chunk.Sources, Source{
		Table: source.FullName(), Log: LogOf(source), Connector: source.Connector,
		Name: source.Name, Collections: collectionsOf(source),
	})
}

// LogOf names the database log that an event is of.
func LogOf(source schema.Source) string { return source.Name + "/" + source.Server }

// size is the memory of what has been taken so far.
func (b *builder) size() int64 {
	size := b.chunk.Bytes()
	if b.rows != nil {
		size += b.rows.Filled()
	}
	return size
}

// seal returns the chunk, which takes the rows over.
func (b *builder) seal(to int64) *Chunk {
	if !b.ended {
		b.chunk.To = max(to, b.chunk.From)
	}
	if b.rows != nil && b.rows.Len() > 0 {
		b.chunk.Rows, b.chunk.Schema = b.rows.Cut(), b.Table.Schema
	}
	return b.chunk
}
