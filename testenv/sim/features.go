package sim

import (
	"math/rand/v2"
	"slices"

	"frazil/testenv/source"
)

// The simulation's own features, which a schedule draws along with the model's.
const (
	withFaults        source.Feature = "faults"             // the common actions, compaction and lookups; else nothing goes wrong
	withMembers       source.Feature = "members"            // two or three
	withReplays       source.Feature = "replays"            // needs faults
	withExpiries      source.Feature = "expiries"           // by other engines, which may destroy the offsets; needs faults
	noDeadLetters     source.Feature = "no-dead-letters"    // a bad record must stop its table
	unfollowedTable   source.Feature = "unfollowed-table"   // the sink leaves the second table's topic alone
	signalTopic       source.Feature = "signal-topic"       // the sink asks for snapshots, and must end equal; needs signals
	wholeTransactions source.Feature = "whole-transactions" // check that each snapshot is a state that the source had
	completeThrough   source.Feature = "complete-through"   // check that the snapshots state that time, and truly
)

func allFeatures() source.Features {
	return source.All().With(withFaults, withMembers, withReplays, withExpiries, noDeadLetters, unfollowedTable,
		signalTopic, wholeTransactions, completeThrough)
}

// unfair lists what the simulation's own actions make impossible.
var unfair = []source.Features{
	// Once an expiry has destroyed the offsets, no rows tell what the sink knew of snapshots.
	{source.LostSlots, withExpiries}, {source.Signals, withExpiries},
	// frazil neither follows the columns of a table with several source tables, nor resyncs it.
	{source.Shards, source.Migrations}, {source.Shards, source.LostSlots}, {source.Shards, source.Signals},
}

// selection says which features a schedule may draw.
type selection struct {
	always, never source.Features
}

// draw returns a random set. Its size varies widely: a few features meet often, and many meet at all.
func (s selection) draw(random *rand.Rand) source.Features {
	features, all := source.Features{}.With(s.always...), allFeatures()
	share := pick(random, 0.15, 0.3, 0.5, 0.8)
	for _, i := range random.Perm(len(all)) {
		more := features.With(all[i])
		completes := func(together source.Features) bool { return more.Has(together...) && !features.Has(together...) }
		banned := slices.ContainsFunc(s.never, func(f source.Feature) bool { return completes(source.Features{f}) })
		if random.Float64() < share && more.Check() == nil && !banned && !slices.ContainsFunc(unfair, completes) {
			features = more
		}
	}
	return features
}
