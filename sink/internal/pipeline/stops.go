package pipeline

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/stream"
)

// RecreatedError says that a table's offsets are of another topic of the same name (rule 10).
func RecreatedError(table, topic string) error {
	return fmt.Errorf("topic %s was recreated, or is on another cluster; to go on, run: %s",
		topic, setOffsetsCommand(table))
}

// GapError says that a partition's log starts after a table's next offset (rule 10).
func GapError(table string, partition stream.Partition, next, start int64) error {
	return fmt.Errorf("%s: offsets %d to %d were deleted before the table got them; "+
		"to go on without them, run: frazil offsets %s --accept-gap",
		partition, next, start-1, table)
}

func setOffsetsCommand(table string) string {
	return "frazil offsets " + table + " --set earliest (or a time, or offsets)"
}

// resumeCommand returns what takes a table whose offsets are lost to where a sink's last commit left it.
func resumeCommand(head *lake.Head, table, sink string) string {
	command := fmt.Sprintf("frazil offsets %s --name %s", table, sink)
	last, _ := head.LastCheckpoint(sink)
	var commands []string
	for _, topic := range slices.Sorted(maps.Keys(last.Topics)) {
		var offsets []string
		for _, partition := range slices.Sorted(maps.Keys(last.Topics[topic].Next)) {
			offsets = append(offsets, fmt.Sprint(partition, ":", last.Topics[topic].Next[partition]))
		}
		commands = append(commands, fmt.Sprintf("%s --topics %s --set %s", command, topic, strings.Join(offsets, ",")))
	}
	if commands == nil {
		return command + " --set with the consumer group's offsets, as in 0:1200,1:900"
	}
	return strings.Join(commands, " && ") + " (with the sink stopped; these are the offsets of its last commit, " +
		"so after a rollback give earlier ones)"
}

// examine returns the table's offsets, or the reason why it cannot take records (rule 10).
func (t *Target) examine(found loaded) (lake.Checkpoint, batch.State, error) {
	var checkpoint lake.Checkpoint
	var state batch.State
	err := cmp.Or(found.refusal, t.checkTable(found.head))
	if err == nil && found.head != nil {
		checkpoint, err = t.checkOffsets(found.head)
	}
	if err == nil {
		err = t.checkTopics(checkpoint)
	}
	if err == nil {
		state, err = batch.ReadState(checkpoint)
	}
	return checkpoint, state, err
}

func (t *Target) checkTable(head *lake.Head) error {
	switch {
	case head == nil && t.head != nil:
		return errors.New("the table has been dropped; to create and fill it anew, start frazil again")
	case head == nil && t.MustExist && t.Table != nil:
		return errors.New("the table does not exist, and the settings forbid creating it; " +
			"create it with: frazil tables create")
	case head == nil:
		return nil
	}
	if t.Guard != nil && (t.head == nil || t.state == refused || !sameSchema(t.head.Schema(), head.Schema())) {
		if err := t.Guard(head); err != nil {
			return err
		}
	}
	switch {
	case t.Mapping.Mode != schema.ModeAppend || batch.KeepsEveryEvent(head):
		return nil
	case lake.CreatedByFrazil(head) && len(head.PrimaryKey()) > 0:
		return errors.New("the table has one row for each key, which appending would break; " + otherTableHint)
	case lake.IsMirror(head) && t.readsKafka():
		return errors.New("the table mirrors its source, which appending would break; " + otherTableHint)
	}
	return nil
}

const otherTableHint = "leave out --mode append, or name another table with --table"

func (t *Target) checkOffsets(head *lake.Head) (lake.Checkpoint, error) {
	setOffsets := setOffsetsCommand(t.Name)
	checkpoint, err := head.Checkpoint(t.Commit.Sink)
	switch {
	case errors.Is(err, lake.ErrOffsetsLost):
		// From the earliest, every row would be doubled, or deleted ones brought back.
		if lake.IsMirror(head) || lake.IsEdited(head, t.Commit.Sink) {
			setOffsets = resumeCommand(head, t.Name, t.Commit.Sink)
		}
		return checkpoint, fmt.Errorf("%w, and %w; to go on, run: %s",
			lake.ErrOffsetsLost, cmp.Or(t.checkOrigins(head), err), setOffsets)
	case err != nil:
		return checkpoint, err
	case t.head != nil && t.head.UUID() != head.UUID() && checkpoint.Topics == nil:
		return checkpoint, fmt.Errorf("%w; to fill the new one, run: %s", lake.ErrTableReplaced, setOffsets)
	}
	for partition, c := range t.cursors {
		if c.stop != nil && errors.Is(c.stop, errOtherTopic) {
			continue // what it has read of the old topic is still to be committed
		}
		if batch.Recreated(checkpoint, partition.Topic, c.input.topicID) {
			return checkpoint, RecreatedError(t.Name, partition.Topic)
		}
		if other := t.appendedBy(head, checkpoint, c); other != "" {
			return checkpoint, fmt.Errorf("the table has the records of topic %s under the name %s, "+
				"and would get them a second time; "+
				"go on with --name %[2]s, or choose a start with: frazil offsets %s --name %s --topics %[1]s --set",
				partition.Topic, other, t.Name, t.Commit.Sink)
		}
	}
	return checkpoint, nil
}

// appendedBy returns the sink that has appended the very topic which a cursor is about to begin.
func (t *Target) appendedBy(head *lake.Head, own lake.Checkpoint, c *Cursor) string {
	topic, topicID := c.input.Partition.Topic, c.input.topicID
	_, begun := own.Topics[topic]
	upserts := len(head.PrimaryKey()) > 0 && t.Mapping.Mode != schema.ModeAppend
	if begun || t.Start != nil || c.Routed() || topicID == "" || upserts {
		return ""
	}
	sinks, _ := head.Sinks() // own has been read from the same place
	for _, sink := range sinks {
		if checkpoint, _ := head.Checkpoint(sink); checkpoint.Topics[topic].ID == topicID {
			return sink
		}
	}
	return ""
}

// checkTopics refuses two topics whose names only happen to give one table's (rule 27).
func (t *Target) checkTopics(checkpoint lake.Checkpoint) error {
	if t.NamedBy == nil {
		return nil
	}
	topics := map[string]string{}
	for topic := range checkpoint.Topics {
		topics[t.NamedBy(topic)] = topic
	}
	for partition := range t.cursors {
		topics[t.NamedBy(partition.Topic)] = partition.Topic
	}
	delete(topics, "")
	if len(topics) < 2 {
		return nil
	}
	names := slices.Sorted(maps.Values(topics))
	return fmt.Errorf("the topics %s and %s would share this table only because their names are alike; "+
		"give each its own with --table in a run of its own, or name this one with --table if they are to share it",
		names[0], names[1])
}
