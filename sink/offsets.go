package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"frazil/internal/lake"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/feed"
	"frazil/sink/internal/pipeline"
)

// TableOffsets is a table's place in its topics, in one catalog.
type TableOffsets struct {
	Table      string            `json:"table"`
	Catalog    string            `json:"catalog,omitempty"`
	Sink       string            `json:"sink"`
	Partitions []PartitionStatus `json:"partitions"`
	// Notes say what is wrong with the offsets, or what moving them entails.
	Notes []string `json:"notes,omitempty"`
}

// Offsets returns a table's offsets in every lake. If Kafka is out of reach, a note says so.
func Offsets(ctx context.Context, options Options, table string) ([]TableOffsets, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	client, unreachable := feed.Dial(ctx, options.Kafka)
	if unreachable == nil {
		defer client.Close()
	}
	var all []TableOffsets
	for _, l := range options.Lakes {
		head, err := l.Table(table).Head(ctx)
		if err != nil {
			return nil, err
		}
		checkpoint, err := head.TraceCheckpoint(ctx, options.Name)
		if err != nil && !errors.Is(err, lake.ErrOffsetsLost) {
			return nil, err
		}
		logs := map[string]topicLog{}
		notes := notesOf(err, unreachable)
		for topic := range checkpoint.Topics {
			if unreachable != nil {
				break
			}
			logs[topic], err = describe(ctx, client, topic)
			if err != nil {
				notes = append(notes, err.Error())
			}
		}
		notes = append(notes, options.otherNames(head, checkpoint)...)
		all = append(all, options.report(head, checkpoint, logs, notes))
	}
	return all, nil
}

// otherNames returns a note if the table has offsets, but none under the sink's name.
func (o Options) otherNames(head *lake.Head, checkpoint lake.Checkpoint) []string {
	sinks, _ := head.Sinks() // the checkpoint has been read from the same place
	if len(checkpoint.Topics) > 0 || len(sinks) == 0 || slices.Contains(sinks, o.Name) {
		return nil
	}
	return []string{"the table has offsets under other names (see --name): " + strings.Join(sinks, ", ")}
}

func notesOf(errs ...error) (notes []string) {
	for _, err := range errs {
		if err != nil {
			notes = append(notes, err.Error())
		}
	}
	return notes
}

func (o Options) report(
	head *lake.Head, checkpoint lake.Checkpoint, logs map[string]topicLog, notes []string,
) TableOffsets {
	name := head.Table().Name()
	report := TableOffsets{
		Table:      name,
		Catalog:    o.lakeName(head.Table().Lake()),
		Sink:       o.Name,
		Partitions: []PartitionStatus{},
		Notes:      notes,
	}
	for _, topic := range slices.Sorted(maps.Keys(checkpoint.Topics)) {
		log, next := logs[topic], checkpoint.Topics[topic].Next
		if batch.Recreated(checkpoint, topic, log.ID()) {
			report.Notes = append(report.Notes, pipeline.RecreatedError(name, topic).Error())
			log = topicLog{}
		}
		for number, bounds := range log.bounds {
			offset, begun := next[number]
			if !begun {
				offset = bounds.Start
			}
			report.Partitions = append(report.Partitions,
				PartitionStatus{topic, number, offset, bounds.Start, bounds.End})
			if offset < bounds.Start {
				gap := pipeline.GapError(name, log.partition(number), offset, bounds.Start)
				report.Notes = append(report.Notes, gap.Error())
			}
		}
		for number, offset := range next {
			if _, listed := log.bounds[number]; !listed {
				report.Partitions = append(report.Partitions, PartitionStatus{topic, number, offset, -1, -1})
			}
		}
	}
	slices.SortFunc(report.Partitions, comparePartitions)
	return report
}

// Move says how to change a table's offsets. Exactly one of To, Skip and AcceptGap is set.
type Move struct {
	// To puts the table at a place in its topics as they are now, even if they were recreated.
	To *Place
	// Skip passes over the record that the table is at.
	Skip *RecordID
	// AcceptGap passes over the offsets that retention has deleted.
	AcceptGap bool
	// DryRun only returns what the offsets would be.
	DryRun bool
}

// RecordID names a record. A Topic of "" and a Partition or Offset of -1 stand for the only one
// that is possible.
type RecordID struct {
	Topic     string
	Partition int32
	Offset    int64
}

// SetOffsets moves a table's offsets in every lake. Rows stay as they are. A running sink is fenced
// by the change, and goes on from the new offsets within seconds if its table had stopped.
//
// The topics are those of the options that feed the table, or else those that it has offsets for.
func SetOffsets(ctx context.Context, options Options, table string, move Move) ([]TableOffsets, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	client, err := feed.Dial(ctx, options.Kafka)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var all []TableOffsets
	for _, l := range options.Lakes {
		var report TableOffsets
		_, err := l.Table(table).Commit(ctx, func(ctx context.Context, head *lake.Head) (*lake.Change, error) {
			m := mover{table: head.Table().Name(), head: head}
			var err error
			m.checkpoint, err = head.TraceCheckpoint(ctx, options.Name)
			if err != nil && (move.To == nil || !errors.Is(err, lake.ErrOffsetsLost)) {
				return nil, err
			}
			known := m.checkpoint
			if err != nil {
				known, _ = head.LastCheckpoint(options.Name) // its topics are right, whatever its offsets are
				m.again = lake.IsMirror(head)
			}
			m.logs, err = options.logsOf(ctx, client, head.Table(), known)
			if err != nil {
				return nil, err
			}
			m.notes = options.otherNames(head, m.checkpoint)
			switch {
			case move.To != nil:
				err = m.set(ctx, *move.To)
			case move.Skip != nil:
				err = m.skip(*move.Skip)
			case move.AcceptGap:
				err = m.acceptGap()
			}
			if err == nil {
				err = m.noteDifference()
			}
			report = options.report(head, m.checkpoint, m.logs, m.notes)
			if err != nil || !m.moved || move.DryRun {
				return nil, err
			}
			change := &lake.Change{
				Checkpoints: map[string]lake.Checkpoint{options.Name: m.checkpoint}, Properties: m.properties,
			}
			change.Summary = m.summary
			if move.To != nil {
				change.RemoveProperties = []string{batch.LastRecordsProperty + options.Name} // the log may be another
			}
			return change, nil
		})
		if err != nil {
			return all, err
		}
		all = append(all, report)
	}
	return all, nil
}

// logsOf describes the topics of a table.
func (o Options) logsOf(
	ctx context.Context, client *feed.Client, table *lake.Table, checkpoint lake.Checkpoint,
) (map[string]topicLog, error) {
	subscription, err := o.subscription()
	if err != nil {
		return nil, err
	}
	existing, err := client.Topics(ctx, nil)
	if err != nil {
		return nil, err
	}
	chosen := len(o.Topics) > 0 || o.TopicsRegex != ""
	if len(checkpoint.Topics) == 0 || chosen {
		candidates := maps.Clone(existing)
		maps.DeleteFunc(candidates, func(topic string, _ feed.Topic) bool {
			return chosen && !subscription.Matches(topic)
		})
		if err := o.lookUpDatabases(ctx, client, candidates); err != nil {
			return nil, err
		}
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(existing)), func(topic string) bool {
		_, begun := checkpoint.Topics[topic]
		if chosen {
			return !subscription.Matches(topic) || !begun && !o.feeds(topic, table)
		}
		if len(checkpoint.Topics) > 0 {
			return !begun
		}
		isNamedAfter := table.Lake().Table(TableName(topic)) == table || o.Template != "" && o.feeds(topic, table)
		return !isNamedAfter
	})
	switch {
	case len(names) > 0:
	case len(o.Topics) == 1:
		names = o.Topics
	case !chosen && len(checkpoint.Topics) > 0:
		names = slices.Sorted(maps.Keys(checkpoint.Topics)) // so that the error names one
	default:
		return nil, fmt.Errorf("no topic is known to feed table %s; name it with --topics", table.Name())
	}
	logs := map[string]topicLog{}
	for _, name := range names {
		logs[name], err = describe(ctx, client, name)
		if err != nil {
			return nil, err
		}
	}
	return logs, nil
}

// resolveIn returns the offsets of a place in one of several topics.
func resolveIn(ctx context.Context, logs map[string]topicLog, topic string, place Place) (map[int32]int64, error) {
	if place.Offsets != nil && len(logs) > 1 {
		return nil, fmt.Errorf("offsets are of one topic, and the table has %d; choose it with --topics", len(logs))
	}
	offsets, err := logs[topic].resolve(ctx, place)
	if err != nil {
		return nil, err
	}
	return offsets, logs[topic].check(offsets)
}
