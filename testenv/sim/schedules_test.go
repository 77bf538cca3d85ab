//go:build synctests

package sim

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"frazil/testenv/source"
)

var (
	first     = flag.Uint64("first", 1, "the first seed")
	orders    = flag.Uint64("orders", 50, "how many schedules of orders to run")
	databases = flag.Uint64("databases", 100, "how many schedules of the model of a database to run")
	repeat    = flag.Int("repeat", 1, "how often to run each")
	story     = flag.Bool("story", false, "print the log of every schedule, not only of the first that fails")
	shrink    = flag.Int("shrink", 300, "how many simpler schedules to try for the first that fails")
	with      = flag.String("with", "", "features that every database schedule has, separated by commas")
	without   = flag.String("without", "", "features that none has; `rest` is all that -with does not name")
)

// rareSchedules have what only one in thousands does.
var rareSchedules = []struct {
	seeds []uint64
	selection
}{
	{seeds: []uint64{1147, 6321}},               // a second shard's first event, in a transaction and in another partition
	{seeds: []uint64{3872}},                     // a restart that goes back through the logs of two servers
	{seeds: []uint64{2765, 3230}},               // a shard's truncate after another engine's expiry
	{seeds: []uint64{3982, 7925, 14657, 16624}}, // an expiry between the halves of a key change
	{seeds: []uint64{5758}},                     // a migration in the millisecond of an event in another partition
	{seeds: []uint64{8992, 14382}},              // the ENDs of two servers in one millisecond of a merged topic
	{seeds: []uint64{7813}},                     // a truncate that a restart loses, after rows that it is for
	{seeds: []uint64{19030}},                    // events from before a migration, sent again after a failover
	{seeds: []uint64{18382}},                    // an update without a key, before a failover and a second snapshot
	{seeds: []uint64{19585}},                    // added partitions, when both position and clock go back in a failover
	{seeds: []uint64{22634, 36921}},             // a quick restart, whose keys added partitions have moved
	{seeds: []uint64{22802, 27360}},             // lost events that a skewed clock shows to be new, among repeats
	{seeds: []uint64{22782}},                    // a truncate from another server, after the offsets were recovered
	{seeds: []uint64{36131}},                    // a column that is dropped during the replay of a table without a key
	{seeds: []uint64{51841}},                    // a rename and its undoing during a replay
	{seeds: []uint64{44858}},                    // offsets that are recovered inside a shift, under a skewed clock
	{seeds: []uint64{55182}},                    // a late change to an old key, among the repeats that follow a truncate
	{seeds: []uint64{59194}},                    // two restarts inside one key change
	{seeds: []uint64{63588}},                    // a replay that is the first to read a snapshot
	{seeds: []uint64{65522}},                    // a row without a key whose lost insert comes from the next server
	{seeds: []uint64{81388}},                    // lost rows that come after the repeat of their truncate
	{seeds: []uint64{83182}},                    // a second snapshot, which has no GTIDs, among changes without a key
	{seeds: []uint64{72724}},                    // events from before an unclear rename, sent again after its resync
	{seeds: []uint64{80382}},                    // keys that shift over lost rows before an empty snapshot is heard of
	{[]uint64{9816, 16920}, noExpiries},         // updates without a key that change nothing, out of their order
	{[]uint64{2041}, noExpiries},                // a late truncate in a table without a key
	{[]uint64{18745}, noExpiries},               // a clock that is set back among repeats without a key
}

var noExpiries = selection{never: source.Features{withExpiries}}

// All schedules share one bubble, as libraries pool objects with channels that belong to it.
func TestSchedules(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // nearly all that a schedule allocates dies with it
	synctest.Test(t, func(t *testing.T) {
		counts := runAll(t, "orders", *orders, newOrdersSchedule)
		for _, a := range ordersActions() {
			require.True(t, *orders < 50 || counts[a.name] > 0, "%q never happened", a.name)
		}
		allowed := selected(t)
		runAll(t, "databases", *databases, func(seed uint64) schedule { return newDatabaseSchedule(seed, allowed) })
		if flag.Lookup("databases").DefValue != fmt.Sprint(*databases) {
			return // a run of chosen schedules
		}
		for _, rare := range rareSchedules {
			for _, seed := range rare.seeds {
				_, _, err := runOne(t, newDatabaseSchedule(seed, rare.selection))
				require.NoError(t, err, "seed %d", seed)
			}
		}
	})
}

func selected(t *testing.T) selection {
	parse := func(list string) (features source.Features) {
		for name := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
			require.Contains(t, allFeatures(), source.Feature(name))
			features = append(features, source.Feature(name))
		}
		return features
	}
	s := selection{always: source.Features{}.With(parse(*with)...)}
	require.NoError(t, s.always.Check())
	if *without == "rest" {
		s.never = allFeatures()
	} else {
		s.never = parse(*without)
	}
	return s
}

func runAll(t *testing.T, kind string, schedules uint64, newSchedule func(seed uint64) schedule) map[string]int {
	totals, failures := map[string]int{}, 0
	for seed := *first; seed < *first+schedules; seed++ {
		for range *repeat {
			s := newSchedule(seed)
			counts, log, err := runOne(t, s)
			for what, n := range counts {
				totals[what] += n
			}
			if *story {
				t.Log(log)
			}
			if err == nil {
				continue
			}
			failures++
			t.Errorf("%s, seed %d, %v: %v", kind, seed, s.features, err)
			if failures == 1 {
				tellShrunk(t, s, log, err)
			}
		}
	}
	t.Logf("%d schedules of %s, %d failed", int(schedules)**repeat, kind, failures)
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%8d %s", totals[what], what)
	}
	return totals
}

// tellShrunk prints the story of the simplest form of a schedule that fails.
func tellShrunk(t *testing.T, s schedule, log string, failure error) {
	s = s.shrink(*shrink, func(candidate schedule) bool {
		_, candidateLog, err := runOne(t, candidate)
		if err != nil {
			log, failure = candidateLog, err
		}
		return err != nil
	})
	t.Logf("%s\nseed %d, shrunk to %v: %v", log, s.seed, s.features, failure)
}

func runOne(t *testing.T, s schedule) (counts map[string]int, log string, err error) {
	scope := &scope{TB: t}
	counts, err = s.run(scope, scope)
	for _, cleanup := range slices.Backward(scope.cleanups) {
		cleanup()
	}
	scope.mu.Lock()
	defer scope.mu.Unlock()
	return counts, scope.story.String(), err
}

// scope keeps a schedule's story, and ends its broker with it: a bubble allows no subtests.
type scope struct {
	testing.TB
	cleanups []func()

	mu    sync.Mutex
	story bytes.Buffer
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.story.Write(text)
}
