package consumer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zeebo/xxh3"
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
}

// restart is an event whose transaction is older than the one before it.
type restart struct {
	offset   int64
	from, to uint64
}

func newRecount(inOrder bool) *recount {
	return &recount{equals: map[xxh3.Uint128]map[address]sighting{}, inOrder: inOrder}
}

func gtidOf(s sighting) uint64 { return s.change.Log[0] }

func (r *recount) suspect(s sighting) {
	r.suspects = append(r.suspects, s)
	if r.equals[s.digest] == nil {
		r.equals[s.digest] = map[address]sighting{}
	}
	r.equals[s.digest][address{s.partition, s.offset}] = s
}

func (r *recount) observe(s sighting) {
	if r.inOrder && gtidOf(s) < r.last {
		r.restarts = append(r.restarts, restart{s.offset, r.last, gtidOf(s)})
	}
	r.last = gtidOf(s)
	if equals := r.equals[s.digest]; equals != nil {
		equals[address{s.partition, s.offset}] = s
	}
}

func (r *recount) repeats() []bool {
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
	repeats := make([]bool, len(r.suspects))
	for _, equals := range r.equals {
		sightings := slices.SortedFunc(maps.Values(equals), func(a, b sighting) int {
			return cmp.Or(cmp.Compare(turn(a), turn(b)), cmp.Compare(a.offset, b.offset))
		})
		type sending struct{ file, restarts uint64 }
		positions, restarts, most := map[sending]map[[3]uint64]bool{}, uint64(0), 0
		for i, s := range sightings {
			if i > 0 && r.beginsAnew(sightings[i-1], s) {
				restarts++
			}
			in := sending{s.position.Log[0], restarts} // no transaction spans two files of a binlog
			if positions[in] == nil {
				positions[in] = map[[3]uint64]bool{}
			}
			positions[in][s.position.Log] = true
			if at, isSuspect := places[address{s.partition, s.offset}]; isSuspect {
				repeats[at] = len(positions[in]) <= most
			}
			most = max(most, len(positions[in]))
		}
	}
	return repeats
}

// beginsAnew reports whether, between two events of a transaction, the connector has gone back from beyond it or
// to before it, or has changed servers. One of the two sendings then has all its events, and the other none to add.
func (r *recount) beginsAnew(first, second sighting) bool {
	if r.inOrder && first.position.Log[0] != second.position.Log[0] {
		return true
	}
	return slices.ContainsFunc(r.restarts, func(s restart) bool {
		between := first.offset < s.offset && s.offset <= second.offset
		return between && (s.from > gtidOf(second) || s.to < gtidOf(second))
	})
}
