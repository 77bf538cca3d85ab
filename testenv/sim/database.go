package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"frazil/sink"
	"frazil/testenv/source"
)

// newDatabaseSchedule puts the model of a database and its connector before the sink.
func newDatabaseSchedule(seed uint64, allowed selection) schedule {
	s, random := newSchedule(seed, newDatabaseScenario)
	s.features = allowed.draw(random)
	faulty := s.features.Has(withFaults)
	s.members, s.maintain = 1, s.maintain && faulty
	if s.features.Has(withMembers) {
		s.members = pick(random, 2, 2, 3)
	}
	for i, topic := range source.Topics(s.features) {
		if i > 0 && s.features.Has(unfollowedTable) {
			break
		}
		t := tableSpec{name: fmt.Sprint(namespace, ".table", i), topic: topic, format: pick(random, 2, 3)}
		if faulty {
			t.indexed, t.partitionBy = []string{"version"}, pick(random, "", "", "bucket(version, 2)")
		}
		s.tables = append(s.tables, t)
	}
	if !faulty {
		s.addSteps(random, 3+random.IntN(3), []action{rest}, 1, 2, 4, 6)
		return s
	}
	actions := commonActions()
	if s.mayNeedResync() { // a rollback undoes neither a change of schema nor the clearing of a reason
		actions = slices.DeleteFunc(actions, func(a action) bool { return a.name == "foreign rollback" })
	}
	if s.features.Has(withReplays) {
		actions = append(actions, replay, replay)
	}
	if s.features.Has(withExpiries) {
		actions = append(actions, expiries...)
	}
	if s.hasDeadLetters() {
		actions = append(actions, letterActions...)
	}
	s.addSteps(random, 5+random.IntN(5), actions, 0, 1, 2, 4)
	return s
}

func (s schedule) hasDeadLetters() bool {
	return s.features.Has(source.BadRecords) && !s.features.Has(noDeadLetters)
}

// databaseScenario judges by the model's tables. It assumes nothing of how a sink orders events, so a
// snapshot between the first and the last need only be possible.
type databaseScenario struct {
	world      *world
	partitions map[string]int32

	mu    sync.Mutex
	model *source.Model

	answered   int64     // signals
	quietSince time.Time // when the tables had caught up with the last answer
	// operators are the latest runs of frazil resync, by table.
	operators map[string]*process
}

func newDatabaseScenario(w *world) scenario {
	w.log.Info("FEATURES", "are", w.features)
	d := &databaseScenario{world: w, partitions: map[string]int32{}, operators: map[string]*process{}}
	d.model = source.New(source.Options{
		Seed: w.seed, Features: w.features, Partitions: w.partitions, Start: time.Now(),
		Tell: func(line string) { _, _ = fmt.Fprintln(w.story, line) },
	})
	if w.asksForSnapshots() {
		w.kafka.CreateTopic(signalsTopic, 1)
	}
	d.produce(step{})
	return d
}

func (d *databaseScenario) produce(s step) {
	d.world.fail(d.checkTag())
	d.answerSignals()
	d.mu.Lock()
	out := d.model.Step(time.Now(), s.events...)
	d.mu.Unlock()
	d.write(out)
}

func (d *databaseScenario) finish() {
	d.world.fail(d.checkTag())
	d.mu.Lock()
	out := d.model.Finish(time.Now())
	d.mu.Unlock()
	d.write(out)
}

func (d *databaseScenario) write(out source.Output) {
	time.Sleep(time.Until(out.At))
	for topic, partitions := range out.Partitions {
		switch had := d.partitions[topic]; {
		case had == 0:
			d.world.kafka.CreateTopic(topic, int(partitions))
		case had < partitions:
			d.world.kafka.AddPartitions(topic, int(partitions-had))
		}
	}
	d.partitions = out.Partitions
	d.world.kafka.Produce(out.Records...)
}

func (d *databaseScenario) configure(options *sink.Options) {
	// Where the stream tells transactions, a table that gives up on one has gone wrong.
	options.TransactionTimeout = 3 * commitInterval
	if d.world.features.TellsTransactions() {
		options.TransactionTimeout = time.Hour
	}
	if d.world.hasDeadLetters() {
		options.DeadLetterTopic = deadLetterTopic
	}
	if d.world.asksForSnapshots() {
		options.SignalTopic = signalsTopic
	}
}

func (d *databaseScenario) compare(t tableSpec, s audited, recovering bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	features, table := d.world.features, d.world.tableIndex(t.name)

	// Events that are read again take a row back in time, and meet the large value of its future.
	if rereads := recovering || features.Has(source.Restarts) || features.Has(source.Signals) || features.Has(source.LostSlots); !rereads || !features.Has(source.Toast) {
		if err := d.model.CheckRows(table, s.rows); err != nil {
			return err
		}
	}
	if !features.Has(source.Keyless) && !features.Has(source.Shifts) {
		if err := checkKeys(s.rows); err != nil {
			return err
		}
	}
	if !d.world.hasDeadLetters() {
		for _, bad := range d.model.BadRecords() {
			if bad.Topic == t.topic && s.next[bad.Partition] > bad.Offset {
				return fmt.Errorf("it has passed the bad record at %v", bad)
			}
		}
	}
	if d.promisesWholeTransactions() && !recovering && !s.reordered && !s.unmatched {
		d.world.count("snapshots that must be whole")
		return d.model.CheckState(table, s.rows)
	}
	return nil
}

// promisesWholeTransactions is false where a bad record stops a table in the middle of a transaction, or a snapshot comes
// in the middle of the log.
func (d *databaseScenario) promisesWholeTransactions() bool {
	w := d.world
	return w.features.Has(wholeTransactions) && w.features.TellsTransactions() &&
		!w.features.Has(source.BadRecords, noDeadLetters) && !w.features.Has(source.Signals)
}

func checkKeys(rows source.Rows) error {
	keys := source.Rows{}
	for row, n := range rows {
		key := source.Row{ID: row.ID, Shard: row.Shard}
		keys[key] += n
		if keys[key] > 1 {
			return fmt.Errorf("id %d of %s has several rows", row.ID, row.Shard)
		}
	}
	return nil
}

func (d *databaseScenario) judge(t tableSpec) error {
	w, table := d.world, d.world.tableIndex(t.name)
	if w.stopped[t.name] {
		return nil
	}
	final := w.auditors[table].snapshot(w.catalog.current(t.name).CurrentSnapshot().SnapshotID)
	differs := d.model.After(table, d.model.Transactions()).Compare(final.rows)
	if w.mayNeedResync() {
		if says, err := d.judgeResynced(t); says || err != nil {
			return err
		}
	} else if final.reordered {
		late := w.features.Has(source.AddedPartitions, source.LateBatches) || w.features.Has(source.Truncates, source.LateBatches)
		late = late || w.features.Has(source.Failovers, source.Restarts) // which sends events again at other positions
		if !late && !w.auditors[table].recovering {
			return errors.New("it says that a key's events were reordered, which they cannot have been")
		}
		w.count("tables that ask for a resync, as a key's events were reordered")
		if differs != nil {
			w.count("tables that ask for a resync, and do differ")
		}
		return nil
	}
	if differs != nil {
		return differs
	}
	if w.hasDeadLetters() {
		if err := d.checkLetters(t); err != nil {
			return err
		}
	}
	if !w.features.Has(completeThrough) || !w.features.TellsCompleteness() {
		return nil
	}
	claims := w.auditors[table].claims
	if len(claims) == 0 && d.promisesWholeTransactions() && !w.auditors[table].recovering {
		return errors.New("no snapshot says up to when it is complete")
	}
	for c := range claims {
		w.count("claims of completeness")
		next := w.auditors[table].snapshot(c.SnapshotID).next
		if err := d.model.CheckComplete(table, next, c.Time); err != nil {
			return fmt.Errorf("the snapshot with the offsets %v claims to be complete through %s, but %w", next, c.Time, err)
		}
	}
	return nil
}

// explain accepts only a message that names a bad record, where there is no topic to put it in.
func (d *databaseScenario) explain(t tableSpec, message string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	named := func(p source.Place) bool {
		return p.Topic == t.topic && strings.Contains(message, fmt.Sprintf("topic %s, partition %d, offset %d:", p.Topic, p.Partition, p.Offset))
	}
	switch {
	case d.world.features.Has(source.LostSlots) && strings.Contains(message, "no earlier row has it"):
		d.world.count("stops at an unchanged value, after changes were lost with a slot")
	case d.world.auditors[d.world.tableIndex(t.name)].isRecovering() && strings.Contains(message, "no earlier row has it"):
		d.world.count("stops at an unchanged value, after another engine destroyed the offsets")
	case d.world.hasDeadLetters():
		return errors.New("it has a dead-letter topic")
	case !slices.ContainsFunc(d.model.BadRecords(), named):
		return errors.New("its message names no bad record")
	}
	return nil
}

func (d *databaseScenario) sought(t tableSpec, choice int) []search {
	if t.indexed == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var version int64
	for row := range d.model.After(d.world.tableIndex(t.name), choice%(d.model.Transactions()+1)) {
		version = max(version, row.Version)
	}
	return []search{{"version", fmt.Sprint(version), func(row source.Row) bool { return row.Version == version }}}
}
