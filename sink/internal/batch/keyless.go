package batch

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/zeebo/xxh3"

	"frazil/indexer"
	"frazil/internal/column"
	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/decode"
)

// keylessFold mirrors a table without a key: a delete removes one row that equals its image, and an
// update replaces one. Rows are found by a hash of all their values, and then compared (rule 33).
type keylessFold struct {
	*plan
	// columns are the places of those that are compared.
	columns []int
	// added has the events whose rows are still there, by hash.
	added map[uint64][]int32
	// wanted has the events whose images have found no row yet, by hash and in order.
	wanted map[uint64][]int32
	// sources tells which source table a stored row is of, if the table has several.
	sources map[string]string

	// accepts, if set, chooses the stored rows that may be removed.
	accepts func(schema.Origin) bool
	// truncated, if set, chooses those that a late truncate of the batch removes. No event that applies means them.
	truncated func(schema.Origin) bool
	// gone has the stored rows that are removed.
	gone map[rowID]bool

	mu sync.Mutex // for wanted, gone and removed, while files are read
}

// maxOwed bounds the deletes that wait for their rows.
const maxOwed = 1024

func (p *plan) foldKeyless(ctx context.Context) error {
	f := &keylessFold{
		plan: p, columns: p.rows.columns, sources: p.sourcesByTopic(),
		added: map[uint64][]int32{}, wanted: map[uint64][]int32{}, gone: map[rowID]bool{},
	}
	if slices.ContainsFunc(p.truncates, func(t truncate) bool { return t.late }) {
		f.truncated = p.currentSweep().Removes
	}
	for i := range p.end {
		e := p.event(i)
		if p.outcomes[i] != applies {
			continue
		}
		if e.Before != decode.None {
			f.want(i)
			p.state.Shifted = max(p.state.Shifted, e.Sent)
		}
		if e.Kind == decode.Upsert {
			if len(p.detail(i).Unavailable) > 0 {
				p.bases[i] = imageOf(i)
			}
			f.add(i)
		}
	}
	f.removeAdded(noEvent) // a crash of the connector can put a row's insert behind its delete
	if err := f.removeNewerFirst(ctx); err != nil {
		return err
	}
	if err := f.removeLoosely(ctx); err != nil {
		return err
	}
	// A later delete may have taken the row of a late update, in place of the equal one that the update leads to.
	// So may it if a crash has lost the update, which is then a suspect.
	f.removeAdded(func(i int32) bool {
		_, suspected := p.verdicts[i]
		return p.event(i).Kind == decode.Upsert && (suspected || p.isLate(i))
	})

	for _, hash := range slices.Sorted(maps.Keys(f.wanted)) {
		for _, i := range f.wanted[hash] {
			hash := xxh3.Hash(f.encode(imageOf(i), p.rows.columns))
			owed := pendingRow{Key: hash, Position: p.event(i).Position, GTID: p.gtidOf(i)}
			if len(p.pending.Owed) == maxOwed {
				p.pending.Owed[0] = pendingRow{} // which no row settles
			} else {
				p.pending.Owed = append(p.pending.Owed, owed)
			}
			p.unmatched++
		}
	}
	for _, events := range f.added {
		for _, i := range events {
			p.survives[i] = true
		}
	}
	return f.removeResent(ctx)
}

func imageOf(i int32) version { return version{event: i + 1, before: true} }

// encode returns a version's values, with those that an update left out taken from its image.
func (f *keylessFold) encode(v version, columns []int) (encoded []byte) {
	if len(f.rows.unavailableIn(v)) == 0 {
		row := f.rows.valueOf(v)
		return row.Append(nil, row.row, columns)
	}
	for i, place := range columns {
		row := f.rows.valueOf(f.holderOf(v, f.head.Schema().Field(place).ID))
		encoded = row.Append(encoded, row.row, columns[i:i+1])
	}
	return encoded
}

// want removes the row that an event's image means if the batch has added it, and else notes that it is wanted.
func (f *keylessFold) want(i int32) {
	image := f.encode(imageOf(i), f.columns)
	hash := xxh3.Hash(image)
	if _, found := f.takeAdded(hash, image, i); !found {
		f.wanted[hash] = append(f.wanted[hash], i)
	}
}

// takeAdded removes the last of the batch's rows that equals an image. It spares those of a later snapshot, which
// was read when the row was gone already.
func (f *keylessFold) takeAdded(hash uint64, image []byte, by int32) (taken int32, found bool) {
	for at, i := range slices.Backward(f.added[hash]) {
		if e := f.event(i); e.Has(decode.Snapshot) && e.Sent > f.event(by).Sent {
			continue
		}
		if f.source(i).Table == f.source(by).Table && bytes.Equal(f.encode(eventVersion(i), f.columns), image) {
			f.added[hash] = slices.Delete(f.added[hash], at, at+1)
			return i, true
		}
	}
	return 0, false
}

// add keeps an event's row, unless an earlier commit has had its delete.
func (f *keylessFold) add(i int32) {
	hash := xxh3.Hash(f.encode(eventVersion(i), f.columns))
	owesThis := func(d pendingRow) bool { return d.Key == hash && f.isLoggedBefore(i, d.Position, d.GTID) }
	if at := slices.IndexFunc(f.pending.Owed, owesThis); at >= 0 {
		f.pending.Owed = slices.Delete(f.pending.Owed, at, at+1)
		f.settledOwed = true
		return
	}
	// Deletes take the last, and so leave the older ones to those that have come before their rows.
	at := len(f.added[hash])
	for at > 0 && f.wasLoggedBefore(i, f.added[hash][at-1]) {
		at--
	}
	f.added[hash] = slices.Insert(f.added[hash], at, i)
}

// isLoggedBefore reports whether an event lies before a position. Different GTIDs overrule the positions, as a copy
// from another server lies elsewhere.
func (f *keylessFold) isLoggedBefore(i int32, position schema.Position, gtid uint64) bool {
	if own := f.gtidOf(i); own != 0 && gtid != 0 && own != gtid {
		return own < gtid
	}
	return f.event(i).Position.Before(position)
}

// wasLoggedBefore reports whether one change has an earlier position than another in the same log.
func (f *keylessFold) wasLoggedBefore(first, second int32) bool {
	a, b := f.event(first), f.event(second)
	areChanges := !a.Has(decode.Snapshot) && !b.Has(decode.Snapshot)
	sameLog := f.source(first).Log == f.source(second).Log
	return areChanges && sameLog && f.isLoggedBefore(first, b.Position, f.gtidOf(second))
}

// removeAdded matches the wanted rows with those that the batch adds. Equal rows are interchangeable,
// so their order does not matter, unless the delete is then left without a row. Only those that anyFor chooses
// may take a newer one.
func (f *keylessFold) removeAdded(anyFor func(event int32) bool) {
	for hash, events := range f.wanted {
		f.setWanted(hash, slices.DeleteFunc(events, func(i int32) bool {
			position, gtid := f.event(i).Position, f.gtidOf(i)
			older := func(other int32) bool { return other < i || f.isLoggedBefore(other, position, gtid) }
			if !slices.ContainsFunc(f.added[hash], older) && !anyFor(i) {
				return false
			}
			_, found := f.takeAdded(hash, f.encode(imageOf(i), f.columns), i)
			return found
		}))
	}
}

func noEvent(int32) bool { return false }

func (f *keylessFold) setWanted(hash uint64, events []int32) {
	if len(events) == 0 {
		delete(f.wanted, hash)
	} else {
		f.wanted[hash] = events
	}
}

func newestFirst(a, b indexer.Hit) int { return compareAges(b, a) }

// removeStored finds the wanted rows through the index, and looks at equal ones in some order.
func (f *keylessFold) removeStored(ctx context.Context, order func(a, b indexer.Hit) int) error {
	hashes := slices.Sorted(maps.Keys(f.wanted))
	hits, err := f.Indexer.LocateRows(ctx, f.head, hashes)
	if err != nil {
		return err
	}
	slices.SortFunc(hits, order)
	// A row may have a million equals, of which only as many are read as are wanted, and a few to spare.
	const spare = 16
	var candidates []version
	taken := make([]int, len(hashes))
	for _, hit := range hits {
		v := version{file: hit.File, row: hit.Row}
		if !f.gone[v.id()] && taken[hit.Key] < len(f.wanted[hashes[hit.Key]])+spare {
			taken[hit.Key]++
			candidates = append(candidates, v)
		}
	}
	return fetchRows(ctx, f.head, f.head.Schema(), candidates, func(rows arrow.RecordBatch, found []foundRow) error {
		offer := f.matcher(rows)
		for _, at := range found {
			offer(at.row, candidates[at.wanted])
		}
		return nil
	})
}

// matcher returns a function that removes a stored row of the batch if an event's before image equals it.
func (f *keylessFold) matcher(rows arrow.RecordBatch) func(row int, v version) {
	encoder := f.rows.encoder(rows)
	origins, hasOrigins := schema.ReadOrigins(rows)
	var stored []byte
	return func(row int, v version) {
		stored = encoder.Append(stored[:0], row, f.columns)
		hash, table := xxh3.Hash(stored), ""
		f.mu.Lock()
		defer f.mu.Unlock()
		events := f.wanted[hash]
		if len(events) == 0 || f.gone[v.id()] {
			return
		}
		if hasOrigins {
			origin, _ := origins.At(row)
			if f.accepts != nil && !f.accepts(origin) || f.truncated != nil && f.truncated(origin) {
				return
			}
			table = sourceTableOf(origin, f.sources)
		}
		at := slices.IndexFunc(events, func(i int32) bool {
			return (table == "" || table == f.source(i).Table) && !f.followsTruncate(i) &&
				bytes.Equal(f.encode(f.soughtBy(i), f.columns), stored)
		})
		if at >= 0 {
			events[at] = events[0]
			f.setWanted(hash, events[1:])
			f.removed = append(f.removed, v)
			f.gone[v.id()] = true
		}
	}
}

// removeLoosely looks for the rows that are still wanted among those that were stored with less than their
// images have, or with more.
func (f *keylessFold) removeLoosely(ctx context.Context) error {
	if len(f.wanted) == 0 {
		return nil
	}
	f.rows.leaveOut(column.IsHollow)
	defer f.rows.leaveOut(column.IsNull)
	f.rehash()
	if err := f.removeStored(ctx, newestFirst); err != nil || len(f.wanted) == 0 {
		return err
	}

	f.columns = f.undroppedColumns()
	nested := slices.ContainsFunc(f.columns, func(place int) bool {
		_, nested := f.head.Schema().Field(place).Type.(iceberg.NestedType)
		return nested
	})
	if len(f.columns) == len(f.rows.columns) && !nested && len(f.sources) <= 1 && !schema.TellsSource(f.head.Schema()) {
		return nil // the index has said all there is
	}
	f.rehash()
	files, err := f.head.Files(ctx)
	if err != nil {
		return err
	}
	for _, file := range files.Data {
		if len(f.wanted) == 0 {
			break
		}
		if err := f.scan(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

// undroppedColumns leaves out those that the source may have dropped, in which older rows keep their values: the
// wanted images all lack them, and nothing shows that the source still has them.
func (f *keylessFold) undroppedColumns() []int {
	wanted := eventsIn(f.wanted)
	if !slices.ContainsFunc(wanted, func(i int32) bool { return f.event(i).Has(decode.NarrowBefore) }) {
		return f.columns
	}
	var recent []version
	for _, i := range wanted {
		recent = append(recent, imageOf(i))
	}
	for _, i := range eventsIn(f.added) {
		if i >= wanted[0] {
			recent = append(recent, eventVersion(i))
		}
	}
	current := schema.Table{History: f.head.Properties()[schema.HistoryProperty]}.SourceColumns()
	return slices.DeleteFunc(slices.Clone(f.columns), func(place int) bool {
		hasValue := func(v version) bool { return len(f.encode(v, []int{place})) > 0 }
		return !slices.Contains(current, f.head.Schema().Field(place).Name) && !slices.ContainsFunc(recent, hasValue)
	})
}

// rehash files the events anew, once what is compared has changed.
func (f *keylessFold) rehash() {
	added, wanted := eventsIn(f.added), eventsIn(f.wanted)
	f.added, f.wanted = map[uint64][]int32{}, map[uint64][]int32{}
	for _, i := range added {
		hash := xxh3.Hash(f.encode(eventVersion(i), f.columns))
		f.added[hash] = append(f.added[hash], i)
	}
	for _, i := range wanted {
		hash := xxh3.Hash(f.encode(imageOf(i), f.columns))
		f.wanted[hash] = append(f.wanted[hash], i)
	}
	f.removeAdded(noEvent)
}

func eventsIn(byHash map[uint64][]int32) []int32 {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(byHash))...)))
}

func (f *keylessFold) scan(ctx context.Context, file *lake.File) error {
	dead, err := f.head.Deleted(ctx, file)
	if err != nil {
		return err
	}
	return scanFile(ctx, f.head, file, f.head.Schema(), func(first uint32, rows arrow.RecordBatch) {
		offer := f.matcher(rows)
		for row := range int(rows.NumRows()) {
			if v := (version{file: file, row: first + uint32(row)}); !dead.Contains(v.row) {
				offer(row, v)
			}
		}
	})
}
