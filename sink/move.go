package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"frazil/internal/lake"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/pipeline"
	"frazil/sink/internal/stream"
)

// mover edits the checkpoint of one head.
type mover struct {
	table      string
	head       *lake.Head
	checkpoint lake.Checkpoint
	logs       map[string]topicLog

	moved bool
	lost  bool // records are passed over, or may have been
	again bool // records may apply a second time to a table that has no key to make that harmless
	// summary withdraws complete-through once offsets have been set back.
	summary    map[string]string
	properties map[string]string
	notes      []string
}

func (m *mover) note(format string, args ...any) {
	m.notes = append(m.notes, fmt.Sprintf(format, args...))
}

func (m *mover) move(log topicLog, number int32, next int64) {
	if held := batch.Offset(m.checkpoint, log.partition(number)); next < held || held == stream.NoOffset {
		m.summary = lake.CompleteThroughSummary(time.Time{})
	}
	batch.SetOffset(&m.checkpoint, log.partition(number), log.ID(), next)
	m.moved = true
}

func (m *mover) set(ctx context.Context, place Place) error {
	for _, topic := range slices.Sorted(maps.Keys(m.logs)) {
		log := m.logs[topic]
		offsets, err := resolveIn(ctx, m.logs, topic, place)
		if err != nil {
			return err
		}
		if m.isRenumbered(log) {
			m.lost = true // the earlier topic may have had more
			if err := m.forget(topic); err != nil {
				return err
			}
		}
		var passed, repeated int64
		for number, offset := range offsets {
			held := max(batch.Offset(m.checkpoint, log.partition(number)), log.bounds[number].Start)
			next := batch.Offset(m.checkpoint, log.partition(number))
			m.lost = m.lost || offset > held || next != stream.NoOffset && offset > next
			passed, repeated = passed+max(0, offset-held), repeated+max(0, held-offset)
			m.move(log, number, offset)
		}
		if passed > 0 {
			m.note("%d offsets of topic %s are passed over", passed, topic)
		}
		m.again = m.again || repeated > 0 && lake.IsMirror(m.head)
		if repeated > 0 && len(m.head.PrimaryKey()) == 0 {
			m.note("%d offsets of topic %s will be appended a second time; frazil replay would not double them",
				repeated, topic)
		} else if repeated > 0 {
			m.note("%d offsets of topic %s will be applied again, and rows will go back in time meanwhile; "+
				"frazil replay avoids that", repeated, topic)
		}
	}
	state, err := batch.ReadState(m.checkpoint)
	state.Moved()
	m.checkpoint.State = state.Encode()
	return err
}

// noteDifference records on a table that follows a source table that it may now differ from its source.
func (m *mover) noteDifference() error {
	if !m.lost && !m.again || len(m.head.PrimaryKey()) == 0 && !lake.IsMirror(m.head) {
		return nil
	}
	effect := " were passed over, so the table lacks their changes."
	if !m.lost {
		effect = " may have been applied a second time, so rows may be doubled or missing."
	}
	state, err := batch.ReadState(m.checkpoint)
	if err != nil {
		return err
	}
	ends := map[stream.Partition]int64{}
	for _, log := range m.logs {
		for number, bounds := range log.bounds {
			ends[log.partition(number)] = bounds.End
		}
	}
	state.Jumped(ends)
	m.checkpoint.State = state.Encode()
	properties, err := m.head.AddResyncReasons(lake.ResyncReason{
		Kind: lake.ResyncGap, Time: m.head.Table().Lake().Now(),
		Message: "Records of " + strings.Join(slices.Sorted(maps.Keys(m.logs)), ", ") + effect,
	})
	if err != nil {
		return err
	}
	maps.Copy(properties, m.properties)
	m.properties = properties
	m.note("the table may then differ from its source, and says so until: frazil resync %s", m.table)
	return nil
}

// isRenumbered reports whether the table's offsets cannot be of the topic as it is now.
func (m *mover) isRenumbered(log topicLog) bool {
	for number, next := range m.checkpoint.Topics[log.Name].Next {
		if bounds, exists := log.bounds[number]; log.ID() == "" && (!exists || next > bounds.End) {
			return true
		}
	}
	return batch.Recreated(m.checkpoint, log.Name, log.ID())
}

// forget removes what the table knows of an earlier topic of the same name.
func (m *mover) forget(topic string) error {
	state, err := batch.ReadState(m.checkpoint)
	if err != nil {
		return err
	}
	state.Renumbered(topic)
	delete(m.checkpoint.Topics, topic)
	m.checkpoint.State = state.Encode()
	if m.properties == nil {
		m.properties = map[string]string{}
	}
	m.properties[batch.RenumberedProperty+topic] = "true"
	return nil
}

// eachPartition calls f with the table's offset in every partition.
func (m *mover) eachPartition(f func(log topicLog, number int32, next int64)) error {
	for _, topic := range slices.Sorted(maps.Keys(m.logs)) {
		log := m.logs[topic]
		if batch.Recreated(m.checkpoint, topic, log.ID()) {
			return pipeline.RecreatedError(m.table, topic)
		}
		for _, number := range slices.Sorted(maps.Keys(log.bounds)) {
			next := batch.Offset(m.checkpoint, log.partition(number))
			if next == stream.NoOffset {
				next = log.bounds[number].Start
			}
			f(log, number, next)
		}
	}
	return nil
}

func (m *mover) acceptGap() error {
	err := m.eachPartition(func(log topicLog, number int32, next int64) {
		start := log.bounds[number].Start
		if next < start {
			m.note("offsets %d to %d of %s are given up", next, start-1, log.partition(number))
		}
		// A sink may have met the gap in a partition of which it had committed nothing yet.
		if next < start || start > 0 && batch.Offset(m.checkpoint, log.partition(number)) == stream.NoOffset {
			m.move(log, number, start)
			m.lost = true
		}
	})
	if !m.moved {
		m.note("there is no gap")
	}
	return err
}

func (m *mover) skip(id RecordID) error {
	var candidates []string
	var apply func()
	var mismatch error
	err := m.eachPartition(func(log topicLog, number int32, next int64) {
		switch partition := log.partition(number); {
		case id.Topic != "" && id.Topic != log.Name, id.Partition >= 0 && id.Partition != number:
		case id.Offset >= 0 && id.Offset < next:
			apply = func() { m.note("the table is past offset %d of %s already", id.Offset, partition) }
		case id.Offset > next:
			mismatch = fmt.Errorf("the table is at offset %d of %s, not %d; "+
				"only the record that it has stopped at can be skipped", next, partition, id.Offset)
		case next < log.bounds[number].End:
			candidates = append(candidates, fmt.Sprintf("%s:%d:%d", log.Name, number, next))
			apply = func() {
				m.note("the record at %s, offset %d is passed over", partition, next)
				m.move(log, number, next+1)
				m.lost = true
			}
		}
	})
	switch {
	case err != nil:
		return err
	case len(candidates) > 1:
		return fmt.Errorf("say which record to skip, as the table's message does: one of %s",
			strings.Join(candidates, ", "))
	case apply != nil:
		apply()
		return nil
	case mismatch != nil:
		return mismatch
	}
	return errors.New("there is no such record to skip")
}
