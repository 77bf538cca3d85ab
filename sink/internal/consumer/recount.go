package consumer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"

	"frazil/sink/internal/batch"
)

// After a failover a connector sends MySQL's transactions again from another server's binlog, where they have
// other positions and the same GTIDs. Positions then tell only the equal rows of one sending apart.

// recount is the counter for events that go by GTID.
type recount struct {
	suspects []sighting // in the order in which they apply
	// equals has the events that are equal to a suspect, and of its transaction.
	equals map[xxh3.Uint128]map[address]sighting

	// inOrder is set if the topic has one partition. Only then does each sending arrive without gaps, so that its
	// beginning shows. last is the latest transaction, and restarts has where those went back.
	inOrder  bool
	last     uint64
	restarts []restart

	// servers has an entry for each of the suspects' transactions.
	servers map[uint64]servers
}

// servers tells which runs of the connector have read a transaction from the same server: those that have a statement
// at the same place. Any other two may have read two servers, whose files have the same number.
type servers struct {
	firstRun map[[2]uint64]uint64 // by a statement's place
	sameAs   map[uint64]uint64
}

func (t servers) note(s sighting) {
	statement := [2]uint64(s.position.Log[:2])
	if first, seen := t.firstRun[statement]; !seen {
		t.firstRun[statement] = s.run
	} else if a, b := t.of(first), t.of(s.run); a != b {
		t.sameAs[b] = a
	}
}

// of returns the one run that stands for all those of a run's server.
func (t servers) of(run uint64) uint64 {
	if other, found := t.sameAs[run]; found {
		return t.of(other)
	}
	return run
}

// restart is an event whose transaction is older than the one before it.
type restart struct {
	offset   int64
	from, to uint64
}

func newRecount(inOrder bool) *recount {
	return &recount{
		equals: map[xxh3.Uint128]map[address]sighting{}, inOrder: inOrder,
		servers: map[uint64]servers{},
	}
}

func gtidOf(s sighting) uint64 { return s.change.Log[0] }

func (r *recount) suspect(s sighting) {
	r.suspects = append(r.suspects, s)
	if r.equals[s.digest] == nil {
		r.equals[s.digest] = map[address]sighting{}
	}
	r.equals[s.digest][address{s.partition, s.offset}] = s
	if _, known := r.servers[gtidOf(s)]; !known {
		r.servers[gtidOf(s)] = servers{map[[2]uint64]uint64{}, map[uint64]uint64{}}
	}
	r.servers[gtidOf(s)].note(s)
}

func (r *recount) observe(s sighting) {
	if r.inOrder && gtidOf(s) < r.last {
		r.restarts = append(r.restarts, restart{s.offset, r.last, gtidOf(s)})
	}
	r.last = gtidOf(s)
	if servers, wanted := r.servers[gtidOf(s)]; wanted {
		servers.note(s)
	}
	if equals := r.equals[s.digest]; equals != nil {
		equals[address{s.partition, s.offset}] = s
	}
}

func (r *recount) verdicts() []batch.Verdict {
	places := map[address]int{}
	for at, s := range r.suspects {
		places[address{s.partition, s.offset}] = at
	}
	// A late suspect comes after events that were sent later. Without late ones, all count in their order.
	turn := func(s sighting) int {
		if at, isSuspect := places[address{s.partition, s.offset}]; isSuspect && !r.inOrder {
			return at
		}
		return -1
	}
	verdicts := make([]batch.Verdict, len(r.suspects))
	for _, equals := range r.equals {
		sightings := slices.SortedFunc(maps.Values(equals), func(a, b sighting) int {
			return cmp.Or(cmp.Compare(turn(a), turn(b)), cmp.Compare(a.offset, b.offset))
		})
		for i, verdict := range r.count(sightings) {
			if at, isSuspect := places[address{sightings[i].partition, sightings[i].offset}]; isSuspect {
				verdicts[at] = verdict
			}
		}
	}
	return verdicts
}

// count judges equal events, each by those before it.
func (r *recount) count(equals []sighting) []batch.Verdict {
	type name struct{ file, restarts uint64 } // no transaction spans two files of a binlog
	type sending struct {
		positions map[[3]uint64]bool
		servers   map[uint64]bool
	}
	verdicts := make([]batch.Verdict, len(equals))
	sendings, restarts, most := map[name]sending{}, uint64(0), 0
	for i, s := range equals {
		file := s.position.Log[0]
		if i > 0 && r.beginsAnew(equals[i-1], s, sendings[name{file, restarts}].positions) {
			restarts++
		}
		in, begun := sendings[name{file, restarts}]
		if !begun {
			in = sending{map[[3]uint64]bool{}, map[uint64]bool{}}
			sendings[name{file, restarts}] = in
		}
		in.positions[s.position.Log], in.servers[r.servers[gtidOf(s)].of(s.run)] = true, true
		switch {
		case len(in.positions) <= most:
			verdicts[i] = batch.Repeat
		case len(in.servers) > 1:
			verdicts[i] = batch.Unsure
		}
		most = max(most, len(in.positions))
	}
	return verdicts
}

// beginsAnew reports whether, between two events of a transaction, the connector has gone back from beyond it or
// to before it, or has changed servers. One of the two sendings then has all its events, and the other none to add.
func (r *recount) beginsAnew(first, second sighting, positions map[[3]uint64]bool) bool {
	a, b := first.position.Log, second.position.Log
	if r.inOrder && (a[0] != b[0] || isBefore(b, a) && !positions[b]) {
		return true
	}
	return slices.ContainsFunc(r.restarts, func(s restart) bool {
		between := first.offset < s.offset && s.offset <= second.offset
		return between && (s.from > gtidOf(second) || s.to < gtidOf(second))
	})
}
