package batch

import (
	"bytes"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/zeebo/xxh3"

	"frazil/schema"
	"frazil/sink/internal/decode"
)

// An event that lacks unchanged values takes them from its base: the row that its key had or, if the key
// has changed, the row that the delete half removed (rules 18 and 28).

var errUnavailable = errors.New("the source left out this value as unchanged, and no earlier row has it; " +
	"--null-if-unavailable stores null instead")

// continueKeyChanges gives the create halves that lack values their bases.
func (f *keyedFold) continueKeyChanges() {
	slices.Sort(f.lacking)
	creates := slices.DeleteFunc(slices.Clone(f.lacking), func(i int32) bool {
		return !f.event(i).Has(decode.Creates|decode.MovesIn) || f.event(i).Has(decode.SoftDelete)
	})
	if len(creates) == 0 {
		return
	}
	halves := deleteHalves{fold: f, at: map[schema.Position][]int32{}, taken: map[int32]bool{}}
	for i := range f.end {
		if _, removed := f.left[i]; removed && !f.event(i).Has(decode.Tombstone) {
			halves.at[f.event(i).Position] = append(halves.at[f.event(i).Position], i)
		}
	}
	replayed := f.replayedRows(creates)
	var unmatched []int32
	for _, i := range creates {
		base, found := replayed[i]
		if !found {
			base, found = halves.take(i)
		}
		if !base.exists() {
			if departed, kept := f.takeDeparted(i); kept {
				base, found = departed, true
			}
		}
		switch {
		case base.exists():
			f.bases[i] = base
		case !found && f.detail(i).OldKey != nil:
			unmatched = append(unmatched, i)
		case !f.mayBeRepeat(i):
			f.bases[i] = version{}
		}
	}
	f.continueOldKeys(unmatched)
}

// mayBeRepeat reports whether the row that a create half's key has may be of the same change or a later one.
func (f *keyedFold) mayBeRepeat(i int32) bool {
	base := f.bases[i]
	if base.event == 0 {
		return base.exists()
	}
	other := f.event(base.event - 1)
	return !other.Has(decode.SoftDelete) && !other.Position.Before(f.event(i).Position)
}

// deleteHalves finds the deletes that create halves belong to. Both halves have one position.
type deleteHalves struct {
	fold  *keyedFold
	at    map[schema.Position][]int32
	taken map[int32]bool
}

// take returns the row that a create's delete half removed, and whether the batch has that half.
func (h deleteHalves) take(create int32) (version, bool) {
	f := h.fold
	position, oldKey := f.event(create).Position, f.detail(create).OldKey
	candidates := h.at[position]
	if k, inBatch := f.groups.find(oldKey); inBatch {
		// Positions may repeat for a whole transaction, as Oracle's do.
		candidates = slices.DeleteFunc(slices.Clone(f.groups.eventsOf(k)), func(i int32) bool {
			_, removed := f.left[i]
			return !removed || f.event(i).Position != position
		})
	} else if oldKey != nil || !isExact(position) {
		return version{}, false
	}

	// The nearest delete before the create is its own, or else the first that has no create yet.
	at, _ := slices.BinarySearch(candidates, create)
	if at > 0 && !h.taken[candidates[at-1]] {
		at--
	} else {
		at = slices.IndexFunc(candidates, func(i int32) bool { return !h.taken[i] })
	}
	if at < 0 {
		return version{}, false
	}
	half := candidates[at]
	h.taken[half] = true

	// A delete that applies for the second time meets the row that has taken the key since.
	if first := candidates[0]; f.isRepeat(half) && !f.isRepeat(first) {
		return f.leftBy(first), true
	}
	if f.isRepeat(half) || f.hasDeparted(half) {
		if departed, kept := f.takeDeparted(create); kept {
			return departed, true
		}
	}
	return f.leftBy(half), true
}

// hasDeparted reports whether an earlier commit has had a delete half already, as before offsets were recovered.
func (f *keyedFold) hasDeparted(half int32) bool {
	if f.departed == nil {
		f.departed = map[keyChange]bool{}
		for _, d := range f.pending.Departed {
			f.departed[keyChange{d.Position, d.Key}] = true
		}
	}
	return f.hasOwnPosition(half) && f.departed[keyChange{f.event(half).Position, xxh3.Hash(f.key(half))}]
}

// keyChange identifies one by its position and the hash of its old key.
type keyChange struct {
	position schema.Position
	oldKey   uint64
}

// takeDeparted returns the row whose delete half an earlier commit has had.
func (f *keyedFold) takeDeparted(create int32) (version, bool) {
	position, oldKey := f.event(create).Position, f.detail(create).OldKey
	if f.err != nil || oldKey == nil && !isExact(position) {
		return version{}, false
	}
	for _, d := range slices.Backward(f.pending.Departed) {
		if d.Position == position && (oldKey == nil || d.Key == xxh3.Hash(oldKey)) {
			return f.resolve(d), true
		}
	}
	var v version
	v, f.err = f.findLegacyDeparture(f.ctx, oldKey, position)
	return v, v.exists()
}

// continueOldKeys serves the create halves whose delete halves have not come. Their rows are still
// under their old keys.
func (f *keyedFold) continueOldKeys(creates []int32) {
	if len(creates) == 0 || f.err != nil {
		return
	}
	keys := make([][]byte, len(creates))
	for at, i := range creates {
		keys[at] = f.detail(i).OldKey
	}
	slices.SortFunc(keys, bytes.Compare)
	keys = slices.CompactFunc(keys, bytes.Equal)
	var l *located
	l, f.err = f.locateIn(f.ctx, f.head, keys)
	if f.err != nil {
		return
	}
	for _, i := range creates {
		oldKey := f.detail(i).OldKey
		at, _ := slices.BinarySearchFunc(keys, oldKey, bytes.Compare)
		if base := f.rowToLeave(i, l.newestOf(at)); base.exists() || !f.mayBeRepeat(i) {
			f.bases[i] = base
		}
		if e := f.event(i); !f.hasHad(i) {
			loan := pendingRow{Key: xxh3.Hash(oldKey), Position: e.Position, Sent: e.Sent}
			f.pending.Borrowed = append(f.pending.Borrowed, loan)
		}
	}
}

// checkBorrowed follows the old keys from which create halves have taken values, up to their delete halves. If
// one has an earlier change after all, those values were out of date.
func (f *keyedFold) checkBorrowed() {
	if len(f.pending.Borrowed) == 0 {
		return
	}
	loans := map[uint64][]pendingRow{}
	for _, loan := range f.pending.Borrowed {
		loans[loan.Key] = append(loans[loan.Key], loan)
	}
	for k, key := range f.groups.keys {
		hash := xxh3.Hash(key)
		if loans[hash] == nil {
			continue
		}
		for _, i := range f.groups.eventsOf(k) {
			if e := f.event(i); f.outcomes[i] == applies && !e.Has(decode.Tombstone) {
				loans[hash] = slices.DeleteFunc(loans[hash], func(loan pendingRow) bool {
					return !e.Position.Before(loan.Position)
				})
				f.reordered = f.reordered || len(loans[hash]) > 0 && !e.Removes() && !f.hasHad(i)
			}
		}
	}
	f.pending.Borrowed = slices.DeleteFunc(f.pending.Borrowed, func(loan pendingRow) bool {
		return !slices.Contains(loans[loan.Key], loan)
	})
}

// rowToLeave returns the row that a create's delete half will remove, given the stored row of its old key.
func (f *keyedFold) rowToLeave(create int32, stored version) version {
	oldKey, position := f.detail(create).OldKey, f.event(create).Position
	if displaced, found := f.pending.oldestDisplaced(oldKey, position); found {
		return f.resolve(displaced)
	}
	k, inBatch := f.groups.find(oldKey)
	if !inBatch || !f.touched[k] {
		return stored
	}
	if final := f.final(k); final.event == 0 || !position.Before(f.event(final.event-1).Position) {
		return final
	}
	// The key has a row of a later change, so the delete half has been left out.
	for _, i := range slices.Backward(f.groups.eventsOf(k)) {
		if e := f.event(i); f.outcomes[i] == applies && !e.Removes() && !position.Before(e.Position) {
			return eventVersion(i)
		}
	}
	return stored
}

// replayedRows returns, for a replay, the rows that create halves have led to before. Their old keys may
// have rows again that have nothing to do with them.
func (f *keyedFold) replayedRows(creates []int32) map[int32]version {
	replay, replaying := f.Source.(Replay)
	if !replaying || f.err != nil {
		return nil
	}
	keys := make([][]byte, len(creates))
	for at, i := range creates {
		keys[at] = f.key(i)
	}
	slices.SortFunc(keys, bytes.Compare)
	keys = slices.CompactFunc(keys, bytes.Equal)
	var stored []storedRow
	stored, f.err = f.storedRows(f.ctx, replay.Original, keys)
	if f.err != nil {
		return nil
	}
	rows := map[int32]version{}
	for _, i := range creates {
		at, _ := slices.BinarySearchFunc(keys, f.key(i), bytes.Compare)
		if isAtOrAfter(stored[at].origin, f.origin(i)) {
			rows[i] = stored[at].version
		}
	}
	return rows
}

// missingIn returns those of some columns that a row cannot give.
func (f *keyedFold) missingIn(v version, columns []int) []int {
	if !v.exists() {
		return columns
	}
	missing := f.absent[v.id()]
	if v.event > 0 {
		missing = append(slices.Clip(missing), f.missingOf(v.event-1)...)
	}
	if len(missing) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(columns), func(id int) bool { return !slices.Contains(missing, id) })
}

// missingOf returns the columns that an event lacks and cannot get.
func (f *keyedFold) missingOf(i int32) []int {
	unavailable := f.detail(i).Unavailable
	missing, known := f.missing[i]
	if known || len(unavailable) == 0 {
		return missing
	}
	f.missing[i] = unavailable // until proven otherwise, which also ends cycles
	f.missing[i] = f.missingIn(f.bases[i], unavailable)
	return f.missing[i]
}

// refuseUnfillable refuses the events that cannot get their values, unless a later event of their key
// makes that moot.
func (f *keyedFold) refuseUnfillable() {
	for _, i := range f.lacking {
		f.missingOf(i) // in order, so that the recursion stays shallow
	}
	if f.NullIfUnavailable || len(f.lacking) == 0 {
		return
	}
	_, replaying := f.Source.(Replay)
	for k, final := range f.finals {
		if final < 0 || f.roles[final] != linked || len(f.missing[final]) == 0 {
			continue
		}
		f.finals[k], f.touched[k] = -1, false
		for _, i := range slices.Backward(f.groups.eventsOf(k)) {
			if f.outcomes[i] != applies {
				continue
			}
			if len(f.missing[i]) == 0 {
				f.touched[k] = true
				if f.event(i).Kind == decode.Upsert {
					f.finals[k] = i
				}
				break
			}
			cause := f.unavailableError(f.missing[i][0])
			switch {
			case f.event(i).Has(decode.SoftDelete):
				f.outcomes[i] = rowless
			case f.isRepeat(i), f.snapshotted.overlapping[i]:
				f.outcomes[i] = outdated // its row has been deleted since, and that delete is on its way too
			case replaying && f.DeadLetters == nil:
				f.outcomes[i] = deferred
				f.unfilled = append(f.unfilled, Unfilled{f.key(i), Refusal{f.partition(i), f.event(i).Offset, cause}})
			default:
				f.refuse(i, cause)
			}
		}
	}
}

// lastDeletes is how many of a batch's last deletes are taken for halves of key changes that lack headers.
const lastDeletes = 2

// keepDeparted notes the rows that were deleted by halves whose creates are still to come.
func (f *keyedFold) keepDeparted() {
	halves := f.possibleDeleteHalves()
	if len(halves)+len(f.pending.Departed) == 0 {
		return
	}
	times := map[int64]bool{} // of the deletes, which are few beside the creates
	for _, d := range f.pending.Departed {
		times[d.Position.Micros] = true
	}
	for _, i := range halves {
		times[f.event(i).Position.Micros] = true
	}
	completed := map[keyChange]bool{}
	for i := range f.end {
		e := f.event(i)
		if e.Has(decode.Creates|decode.MovesIn) && f.outcomes[i] == applies && times[e.Position.Micros] {
			completed[keyChange{e.Position, xxh3.Hash(f.detail(i).OldKey)}] = true
		}
	}
	isCompleted := func(d pendingRow) bool {
		return completed[keyChange{d.Position, d.Key}] || completed[keyChange{d.Position, xxh3.Hash(nil)}]
	}
	f.pending.Departed = slices.DeleteFunc(f.pending.Departed, isCompleted)
	for _, i := range halves {
		d := f.pendingRowOf(i, version{})
		if isCompleted(d) || f.hasDeparted(i) {
			continue
		}
		d.version, d.Guessed = f.leftBy(i), !f.event(i).Has(decode.MovesOut)
		if d.version.exists() && (d.version.event == 0 || len(f.missingOf(d.version.event-1)) == 0) {
			f.pending.Departed = append(f.pending.Departed, d)
		}
	}
}

// possibleDeleteHalves returns the deletes whose headers say that they are halves of key changes and,
// as there may be no headers, the last few that end their partitions.
func (f *keyedFold) possibleDeleteHalves() (halves []int32) {
	if !f.mayHavePlaceholders() {
		return nil
	}
	guessed := 0
	for i := f.end - 1; i >= 0; i-- {
		switch e := f.event(i); {
		case f.roles[i] != linked || f.outcomes[i] != applies || !f.isDelete(i):
		case e.Has(decode.MovesOut):
			halves = append(halves, i)
		case guessed < lastDeletes && isExact(e.Position) && f.keysCanCollide(i) && f.isLastChange(i):
			halves = append(halves, i)
			guessed = guessed + 1
		}
	}
	slices.Reverse(halves)
	return halves
}

// isLastChange reports whether nothing but its tombstone follows an event in its partition.
func (f *keyedFold) isLastChange(i int32) bool {
	part, at := f.part(i), f.order[i]
	following := part.Events[at.Event+1 : part.End]
	for next := int(at.Part) + 1; len(following) < 2 && next < len(f.Parts) && f.Parts[next].Span == part.Span; next++ {
		p := f.Parts[next]
		following = append(slices.Clip(following), p.Events[p.First:min(p.End, p.First+2)]...)
	}
	return len(following) == 0 || len(following) == 1 && following[0].Has(decode.Tombstone)
}

// mayHavePlaceholders reports whether the table has a column that a source could leave out.
func (p *plan) mayHavePlaceholders() bool {
	return slices.ContainsFunc(p.head.Schema().Fields(), func(field iceberg.NestedField) bool {
		switch field.Type.(type) {
		case iceberg.StringType, iceberg.BinaryType, *iceberg.ListType, *iceberg.MapType:
			return !slices.Contains(p.Key, field.ID)
		}
		return false
	})
}
