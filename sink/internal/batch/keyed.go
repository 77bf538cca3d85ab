package batch

import (
	"context"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"frazil/schema"
	"frazil/sink/internal/decode"
)

// keyedFold takes each key through its events, and so finds the row that it ends with.
type keyedFold struct {
	*plan
	ctx context.Context
	err error

	roles []role // by event
	// finals has, by key, the event that gives its last row, or -1.
	// storedFinals has the keys that end with a stored one.
	finals       []int32
	storedFinals map[int]version
	// left has the row that each delete removed, which a create may be continuing.
	left map[int32]leftRow
	// departed has the key changes whose delete halves earlier commits have had. It is made when needed.
	departed map[keyChange]bool
	// lacking are the events that apply and lack values.
	lacking []int32
}

// leftRow is a row that was deleted. Most deletes need not know theirs, so a stored row is only named
// by the place of its key.
type leftRow struct {
	version
	unread bool
	key    int
}

// holders are the rows that have one key. Inside a statement that shifts keys there can be several: a
// row takes a key before the row that had it leaves (rule 33).
type holders struct {
	newest version
	// unread is set while newest is the stored row, which has not been looked for yet.
	unread bool
	// displaced are the older rows, oldest first.
	displaced []pendingRow
}

func (p *plan) foldKeyed(ctx context.Context) error {
	keys := len(p.groups.keys)
	f := &keyedFold{
		plan: p, ctx: ctx, finals: make([]int32, keys), storedFinals: map[int]version{}, left: map[int32]leftRow{},
	}
	p.touched = make([]bool, keys)
	f.dropTombstones()
	f.assignRoles()
	for k := 0; k < keys && f.err == nil; k++ {
		if !f.takeLast(k) {
			f.walk(k)
		}
	}
	f.checkBorrowed()
	f.continueKeyChanges()
	if f.err != nil {
		return f.err
	}
	f.refuseUnfillable()
	f.keepDeparted()
	for _, i := range f.finals {
		if i >= 0 {
			p.survives[i] = true
		}
	}
	for _, k := range slices.Sorted(maps.Keys(f.storedFinals)) {
		p.copied = append(p.copied, f.storedFinals[k])
	}
	return f.err
}

// role is all that need be known of most events. Keys come in no order of the events, so reading a byte
// for each is several times as fast as reading the events themselves.
type role uint8

const (
	passive role = iota // it does not apply
	puts                // it replaces its key's row, whatever that was
	removes             // it removes the row
	linked              // it needs another row or event, or another may need it
)

func (f *keyedFold) assignRoles() {
	f.roles = make([]role, len(f.order))
	halvesLackHeaders := false
	for i := range f.end {
		e, detail := f.event(i), f.detail(i)
		switch {
		case e.Removes() && f.isLastChange(i):
			f.roles[i] = linked
		case f.outcomes[i] != applies:
		case len(detail.Unavailable) > 0 || detail.Cause != nil ||
			e.Has(decode.MovesOut|decode.SoftDelete) || f.movesIn(i):
			f.roles[i] = linked
			halvesLackHeaders = halvesLackHeaders || e.Has(decode.Creates) && !e.Has(decode.MovesIn)
		case e.Kind == decode.Delete:
			f.roles[i] = removes
		default:
			f.roles[i] = puts
		}
	}
	for i := range f.roles {
		if halvesLackHeaders && f.roles[i] == removes {
			f.roles[i] = linked
		}
	}
}

// takeLast settles a key by its last event, and reports whether that is all there is to it.
func (f *keyedFold) takeLast(k int) bool {
	f.finals[k] = -1
	if f.pending.hasDisplaced(f.groups.keys[k]) {
		return false
	}
	final, touched := int32(-1), false
	for _, i := range f.groups.eventsOf(k) {
		switch f.roles[i] {
		case linked:
			return false
		case puts:
			final, touched = i, true
		case removes:
			final, touched = -1, true
		}
	}
	f.finals[k], f.touched[k] = final, touched
	return true
}

// final returns the row that a key ends with.
func (f *keyedFold) final(k int) version {
	if f.finals[k] >= 0 {
		return eventVersion(f.finals[k])
	}
	return f.storedFinals[k]
}

// dropTombstones marks the tombstones that only follow their deletes. Applied, one could remove the
// row that has taken the key since, or stand in for a delete that was dropped.
func (f *keyedFold) dropTombstones() {
	last := slices.Repeat([]int32{-1}, len(f.Spans))
	for i := range f.end {
		e, span := f.event(i), f.part(i).Span
		switch previous := last[span]; {
		case previous < 0 && f.pending.takeEcho(f.partition(i), f.key(i)) && e.Has(decode.Tombstone),
			previous >= 0 && e.Has(decode.Tombstone) && f.isDelete(previous) && slices.Equal(f.key(previous), f.key(i)):
			if f.outcomes[i] == applies {
				f.outcomes[i] = redundant
			}
		}
		last[span] = i
	}
}

// isDelete reports whether an event is a delete that a tombstone may follow.
func (f *keyedFold) isDelete(i int32) bool {
	e := f.event(i)
	return e.Removes() && !e.Has(decode.Tombstone|decode.Implied) && f.outcomes[i] != rejected
}

// walk applies a key's events.
func (f *keyedFold) walk(k int) {
	h := holders{unread: true, displaced: f.pending.takeDisplaced(f.groups.keys[k])}
	for _, i := range f.groups.eventsOf(k) {
		if f.outcomes[i] != applies {
			if f.outcomes[i] != beyond {
				f.expectTombstone(i)
			}
			continue
		}
		e := f.event(i)
		if len(h.displaced) > 0 && !e.Has(decode.Tombstone) {
			h.displaced = slices.DeleteFunc(h.displaced, func(d pendingRow) bool {
				return !sameTransaction(d.Position, e.Position)
			})
		}
		if e.Removes() {
			f.remove(&h, k, i)
		} else {
			f.put(&h, k, i)
		}
		f.touched[k] = f.touched[k] || f.outcomes[i] == applies
	}
	if f.touched[k] {
		final := f.newest(&h, k)
		f.finals[k] = final.event - 1
		if final.event == 0 && final.exists() {
			f.storedFinals[k] = final
		}
	}
	f.pending.Displaced = append(f.pending.Displaced, h.displaced...)
}

// newest returns the key's newest row, and looks for the stored one only now that it is needed.
func (f *keyedFold) newest(h *holders, k int) version {
	if h.unread {
		h.newest, h.unread = f.stored(k), false
	}
	return h.newest
}

func (f *keyedFold) stored(k int) version {
	if f.err != nil {
		return version{}
	}
	l, err := f.locate(f.ctx)
	if err != nil {
		f.err = err
		return version{}
	}
	return l.newestOf(k)
}

func (f *keyedFold) put(h *holders, k int, i int32) {
	movesIn := f.movesIn(i)
	f.changesKeys = f.changesKeys || movesIn || f.event(i).Has(decode.Creates) && len(f.detail(i).Unavailable) > 0
	if movesIn && f.keysCanCollide(i) {
		if older := f.newest(h, k); f.isLive(older, i) {
			h.displaced = append(h.displaced, f.pendingRowOf(i, older))
			f.state.Shifted = max(f.state.Shifted, f.event(i).Sent)
		}
	}
	if len(f.detail(i).Unavailable) > 0 {
		f.lacking, f.bases[i] = append(f.lacking, i), f.newest(h, k)
	}
	h.newest, h.unread = eventVersion(i), false
}

// movesIn reports whether an event is the create half of a key change. Without Debezium's headers, that
// is a create at the position of the delete before it.
func (f *keyedFold) movesIn(i int32) bool {
	e := f.event(i)
	if e.Has(decode.MovesIn) || !e.Has(decode.Creates) || !isExact(e.Position) {
		return e.Has(decode.MovesIn)
	}
	previous := i - 1
	for previous >= 0 && f.event(previous).Has(decode.Tombstone) {
		previous--
	}
	if previous < 0 {
		return slices.ContainsFunc(f.pending.Departed, func(d pendingRow) bool { return d.Position == e.Position })
	}
	return f.event(previous).Removes() && f.event(previous).Position == e.Position
}

// keysCanCollide reports whether an event's database checks keys only at the end of a statement.
func (f *keyedFold) keysCanCollide(i int32) bool {
	connector := f.source(i).Connector
	return connector != "mysql" && connector != "mariadb" && connector != "mongodb"
}

// isLive reports whether the row that has an event's key is still at the source when the event comes.
func (f *keyedFold) isLive(v version, i int32) bool {
	if v.event > 0 {
		e := f.event(v.event - 1)
		return !e.Has(decode.SoftDelete) && (e.Position != f.event(i).Position || !f.hasOwnPosition(i))
	}
	if !v.exists() || f.followsTruncate(i) || f.err != nil {
		return false
	}
	if _, replaying := f.Source.(Replay); replaying {
		var origins []schema.Origin
		origins, f.err = storedOrigins(f.ctx, f.head, []version{v})
		if f.err != nil || isAtOrAfter(origins[0], f.origin(i)) {
			return false // it is of this event, or of one that is still to be read again
		}
	}
	var truncated bool
	truncated, f.err = f.lateTruncateRemoves(f.ctx, v)
	return !truncated
}

func (f *keyedFold) remove(h *holders, k int, i int32) {
	e := f.event(i)
	f.changesKeys = f.changesKeys || e.Has(decode.MovesOut)
	if older := f.olderHolder(h, k, i); older >= 0 {
		f.left[i] = leftRow{version: f.resolve(h.displaced[older])}
		if s := f.snapshotOf(i); s != nil && s.mayMislead(e) && !f.isImageOf(i, f.left[i].version) {
			s.Broken, f.snapshotted.spoilt = true, true
		}
		h.displaced = slices.Delete(h.displaced, older, older+1)
		f.expectTombstone(i)
		return
	}
	if doubt := f.detail(i).Cause; doubt != nil && !f.isRepeat(i) && !f.newest(h, k).exists() {
		f.refuse(i, doubt)
	}
	if e.Has(decode.MovesOut) && len(h.displaced) == 0 && f.resumesInShift(i) {
		v := f.newest(h, k)
		f.misshifted = f.misshifted || v.exists() && v.event == 0
	}
	f.left[i] = leftRow{h.newest, h.unread, k}

	switch last := len(h.displaced) - 1; {
	case last >= 0:
		h.newest, h.displaced = f.resolve(h.displaced[last]), h.displaced[:last]
		f.lostPending = f.lostPending || !h.newest.exists()
		f.expectTombstone(i)
	case !e.Has(decode.SoftDelete):
		h.newest = version{}
	case f.newest(h, k).exists():
		f.lacking = append(f.lacking, i)
		f.bases[i] = h.newest
		h.newest = eventVersion(i)
		f.expectTombstone(i)
	default:
		f.outcomes[i] = rowless
	}
	h.unread = false
}

// resumesInShift reports whether the table's offsets were recovered or set to a place inside the transaction of a key
// change, or behind it. Its delete half may then be for a row that is gone, and meet the one that took the key.
func (f *keyedFold) resumesInShift(i int32) bool {
	reached, position := f.state.Logs[f.source(i).Log], f.event(i).Position
	if reached == nil || reached.Resumed.IsZero() || !f.keysCanCollide(i) {
		return false
	}
	return sameTransaction(position, reached.Resumed) || position.Before(reached.Resumed)
}

// leftBy returns the row that a delete removed.
func (f *keyedFold) leftBy(i int32) version {
	row := f.left[i]
	if row.unread {
		return f.stored(row.key)
	}
	return row.version
}

// olderHolder returns the place of the displaced row that a delete means, or -1 if it means the newest
// row. It means the oldest, unless its image is that of another.
func (f *keyedFold) olderHolder(h *holders, k int, i int32) int {
	if len(h.displaced) == 0 || f.isImageOf(i, f.newest(h, k)) {
		return -1
	}
	for at := len(h.displaced) - 1; at > 0; at-- {
		if f.isImageOf(i, f.resolve(h.displaced[at])) {
			return at
		}
	}
	return 0
}

func (f *keyedFold) isImageOf(i int32, v version) bool {
	if f.event(i).Before == decode.None || !v.exists() || f.err != nil {
		return false
	}
	var equal bool
	equal, f.err = f.rows.isImageOf(f.ctx, version{event: i + 1, before: true}, v)
	return equal
}

func (f *keyedFold) resolve(row pendingRow) version {
	if row.version.exists() || f.err != nil {
		return row.version
	}
	var v version
	v, f.err = f.findRow(f.ctx, row)
	return v
}

func (f *keyedFold) pendingRowOf(i int32, v version) pendingRow {
	e := f.event(i)
	return pendingRow{Key: xxh3.Hash(f.key(i)), Position: e.Position, Sent: e.Sent, version: v}
}

// expectTombstone notes a delete that may leave its key with a row, in case the next commit gets its tombstone.
func (f *keyedFold) expectTombstone(i int32) {
	if f.isDelete(i) && f.endsItsSpan(i) {
		f.pending.addEcho(f.partition(i), f.key(i))
	}
}

func (p *plan) endsItsSpan(i int32) bool {
	at := p.order[i]
	part := p.part(i)
	return int(at.Event) == part.End-1 && (int(at.Part) == len(p.Parts)-1 || p.Parts[at.Part+1].Span != part.Span)
}

// unavailableError is why an event that lacks a column is bad.
func (p *plan) unavailableError(fieldID int) *schema.BadRecordError {
	name, _ := p.head.Schema().FindColumnName(fieldID)
	return &schema.BadRecordError{Stage: schema.StageRow, Column: name, Err: errUnavailable}
}
