package batch

import (
	"context"
	"fmt"
	"slices"

	"frazil/sink/internal/decode"
)

// When partitions are added, keys move. An event that reaches its old partition late may then find that the
// table has had a later one of its key from the new partition.

// Overtaking is what Kafka says of an event that has come late.
type Overtaking struct {
	// Overtaken is set if another partition has a later event of its key. Needed is set if such an event
	// goes by the row before it, and so has gone by the wrong one.
	Overtaken, Needed bool
}

// dropOvertaken marks the events that came after a later one of their key.
func (p *plan) dropOvertaken(ctx context.Context, history History) error {
	if p.Mode != decode.Upserts || p.end == 0 || p.event(0).Sent >= p.before.Sent || !p.hasOtherPartitions() {
		return nil
	}
	var late []int32
	for i := int32(0); i < p.end && p.event(i).Sent < p.before.Sent; i++ {
		if e := p.event(i); p.outcomes[i] == applies && e.Kind != decode.Truncate && isExact(e.Position) {
			late = append(late, i)
		}
	}
	if err := p.askOvertaken(ctx, history, late); err != nil {
		return err
	}
	for _, i := range late {
		if answer := p.overtakings[i]; answer.Overtaken {
			p.outcomes[i] = outdated
			p.reordered = p.reordered || answer.Needed || p.event(i).Has(decode.MovesIn|decode.MovesOut)
		}
	}
	return p.dropOlderThanStored(ctx, late)
}

// askOvertaken asks Kafka about the events that no earlier plan has asked about.
func (p *plan) askOvertaken(ctx context.Context, history History, late []int32) error {
	type topicLog struct{ topic, log string }
	unasked := map[topicLog][]int32{}
	for _, i := range late {
		if _, asked := p.overtakings[i]; !asked {
			group := topicLog{p.partition(i).Topic, p.source(i).Log}
			unasked[group] = append(unasked[group], i)
		}
	}
	for group, events := range unasked {
		questions := make([]Suspect, len(events))
		for at, i := range events {
			e := p.event(i)
			questions[at] = Suspect{
				Partition: p.partition(i),
				Offset:    e.Offset,
				Log:       group.log,
				Position:  e.Position.Log,
				Until:     min(e.Sent, e.Time),
			}
		}
		answers, err := history.Overtaken(ctx, questions, p.offsetsBeforeCut())
		if err != nil {
			return fmt.Errorf("look for later events of the keys of %d that have come late: %w", len(events), err)
		}
		for at, i := range events {
			p.overtakings[i] = answers[at]
		}
	}
	return nil
}

// dropOlderThanStored goes by the stored rows, which also tell of events that are of another log, or that
// Kafka no longer has.
func (p *plan) dropOlderThanStored(ctx context.Context, late []int32) error {
	if !p.hasOrigins {
		return nil
	}
	isLate := func(i int32) bool {
		_, found := slices.BinarySearch(late, i)
		return found && p.outcomes[i] == applies
	}
	var places []int
	var keys [][]byte
	for k, key := range p.groups.keys {
		if slices.ContainsFunc(p.groups.eventsOf(k), isLate) {
			places, keys = append(places, k), append(keys, key)
		}
	}
	stored, err := p.storedRows(ctx, p.head, keys)
	if err != nil {
		return err
	}
	for at, k := range places {
		row := stored[at].origin
		for _, i := range p.groups.eventsOf(k) {
			if !isLate(i) {
				continue
			}
			own := p.origin(i)
			// A position alone may be of another log. The time only has to agree with it.
			newer := own.Position.Before(row.Position) && own.Position.Micros <= row.Position.Micros
			if row.Topic != own.Topic || row.Partition == own.Partition || !newer {
				break // the key's further events were sent later still
			}
			p.outcomes[i] = outdated
			p.reordered = p.reordered || len(p.state.Logs) > 1 // after a failover, both can mislead
		}
	}
	return nil
}
