package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"frazil/internal/lake"
	"frazil/sink"
)

// State is what a table's sinks are doing.
type State string

// The states, from best to worst.
const (
	// Idle means that no sink is known to run.
	Idle    State = "idle"
	Running       = State(sink.Running)
	// Unknown means that the table or its notes cannot be read, and that no sink is known to be worse off.
	Unknown State = "unknown"
	// Silent means that a sink has stopped reporting without having shut down.
	Silent   State = "silent"
	Retrying       = State(sink.Retrying)
	Stopped        = State(sink.Stopped)
)

func (s State) worseThan(other State) bool {
	order := []State{Idle, Running, Unknown, Silent, Retrying, Stopped}
	return slices.Index(order, s) > slices.Index(order, other)
}

// Sink describes how far one sink has come in a table.
type Sink struct {
	Name string `json:"name"`
	// State and Cause are those of the member that is worst off.
	State State  `json:"state"`
	Cause string `json:"cause,omitempty"`
	// Lag counts offsets. It is known from running members, or if Kafka was asked.
	Lag     *int64   `json:"lag,omitempty"`
	Offsets []Offset `json:"offsets"`
	Members []Member `json:"members,omitempty"`
}

// Offset is a sink's place in one partition.
type Offset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Next      int64  `json:"next"`
	End       *int64 `json:"end,omitempty"`
}

// Member is what one process last said about the table.
type Member struct {
	Host     string    `json:"host"`
	State    State     `json:"state"`
	Cause    string    `json:"cause,omitempty"`
	Reported time.Time `json:"reported"`
	sink.Counts
	LagHistory []LagSample `json:"lag_history,omitempty"`
}

// LagSample is the highest lag since the sample before.
type LagSample struct {
	Time time.Time `json:"time"`
	Lag  int64     `json:"lag"`
}

func readCheckpoints(ctx context.Context, head *lake.Head) (map[string]lake.Checkpoint, error) {
	names, err := head.Sinks()
	checkpoints := map[string]lake.Checkpoint{}
	for _, name := range names {
		checkpoint, failure := head.TraceCheckpoint(ctx, name)
		checkpoints[name] = checkpoint
		err = errors.Join(err, failure)
	}
	return checkpoints, err
}

func topicsOf(checkpoints map[string]lake.Checkpoint) (topics []string) {
	for _, checkpoint := range checkpoints {
		for topic := range checkpoint.Topics {
			if !sink.IsFile(topic) && !slices.Contains(topics, topic) {
				topics = append(topics, topic)
			}
		}
	}
	return topics
}

// describeSinks joins the table's offsets, which are the truth, with what members and Kafka say.
func (t *Table) describeSinks(r *reading, notes []*note, depth Depth) {
	checkpoints, ends := r.checkpoints, r.ends
	names := slices.Collect(maps.Keys(checkpoints))
	for _, n := range notes {
		if !n.Follower {
			names = append(names, n.Sink)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		s := &Sink{Name: name, State: Idle, Offsets: []Offset{}}
		for topic, offsets := range checkpoints[name].Topics {
			if sink.IsFile(topic) {
				t.LoadedFiles++
				continue
			}
			for partition, next := range offsets.Next {
				s.offset(topic, partition).Next = next
			}
			for partition, end := range ends[topic] {
				s.offset(topic, partition).End = &end
			}
		}
		for _, n := range currentNotes(notes, name, checkpoints[name]) {
			s.addMember(n, depth)
			if n.isLive() && len(ends) == 0 {
				t.restLagOn(n)
			}
		}
		slices.SortFunc(s.Offsets, func(a, b Offset) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
		})
		for _, offset := range s.Offsets {
			if offset.End != nil {
				s.Lag = plus(s.Lag, max(*offset.End-offset.Next, 0))
			}
		}
		counts := !isSuperseded(notes, name)
		if s.Lag != nil && counts {
			t.LagAtLeast = t.LagAtLeast || slices.ContainsFunc(s.Offsets, func(o Offset) bool { return o.End == nil })
			t.Lag = plus(t.Lag, *s.Lag)
		}
		if s.State.worseThan(t.State) && counts {
			t.State = s.State
		}
		if len(s.Offsets)+len(s.Members) > 0 { // else it has only loaded files
			t.Sinks = append(t.Sinks, s)
		}
	}
	t.LagAtLeast = t.LagAtLeast && t.Lag != nil
}

// isSuperseded reports whether a sink has shut down, and another has read one of its topics since. So a
// mistaken run under another name does not speak for the table.
func isSuperseded(notes []*note, name string) bool {
	var last *note
	for _, n := range notes {
		if n.Sink == name && (last == nil || n.Written.After(last.Written)) {
			last = n
		}
		if n.Sink == name && n.isLive() {
			return false
		}
	}
	return last != nil && last.Exited && slices.ContainsFunc(notes, func(other *note) bool {
		isLater := other.isLive() || other.Written.After(last.Written)
		return other.Sink != name && isLater && other.sharesTopicWith(last)
	})
}

func (n *note) sharesTopicWith(other *note) bool {
	return slices.ContainsFunc(n.Partitions, func(p sink.PartitionStatus) bool {
		return slices.ContainsFunc(other.Partitions, func(q sink.PartitionStatus) bool { return p.Topic == q.Topic })
	})
}

// restLagOn records that the table's lag is only as good as a member's note. A member that is not
// running may not have heard from Kafka for long.
func (t *Table) restLagOn(n *note) {
	if t.LagReported.IsZero() || n.Written.Before(t.LagReported) {
		t.LagReported = n.Written
	}
	t.LagAtLeast = t.LagAtLeast || n.State != sink.Running
}

func plus(sum *int64, n int64) *int64 {
	if sum != nil {
		n += *sum
	}
	return &n
}

// offset returns a partition's entry, which it adds if need be.
func (s *Sink) offset(topic string, partition int32) *Offset {
	i := slices.IndexFunc(s.Offsets, func(o Offset) bool { return o.Partition == partition && o.Topic == topic })
	if i < 0 {
		i = len(s.Offsets)
		s.Offsets = append(s.Offsets, Offset{Topic: topic, Partition: partition})
	}
	return &s.Offsets[i]
}

// currentNotes returns the notes of a sink's live members or, if it has none, its last note. That
// one keeps a failure on show after the process has gone, until the table's offsets move.
func currentNotes(notes []*note, name string, checkpoint lake.Checkpoint) []*note {
	var live []*note
	var last *note
	for _, n := range notes {
		switch {
		case n.Sink != name:
		case n.isLive():
			live = append(live, n)
		case last == nil || n.Written.After(last.Written):
			last = n
		}
	}
	if len(live) > 0 || last == nil {
		return live
	}
	moved := slices.ContainsFunc(last.Partitions, func(p sink.PartitionStatus) bool {
		next, known := checkpoint.Topics[p.Topic].Next[p.Partition]
		return known && next != p.Next
	})
	if moved && last.Exited {
		return nil
	}
	return []*note{last}
}

func memberOf(n *note) Member {
	member := Member{Host: n.Host, State: State(n.State), Cause: n.Cause, Reported: n.Written, Counts: n.Counts}
	switch {
	case n.isLive() || member.State == Stopped:
	case !n.Exited && n.Process.isGone():
		member.State = Silent
		member.Cause = fmt.Sprintf("process %d on %s has ended without shutting down; "+
			"start it again, and it goes on from its last commit", n.Process.ID, n.Host)
	case !n.Exited:
		member.State = Silent
		member.Cause = fmt.Sprintf("the process on %s has not reported since %s: "+
			"it was killed, or cannot write beside the index",
			n.Host, n.Written.Format(time.RFC3339))
	case member.State == Running:
		member.State = Idle
	default:
		member.State = Stopped // it gave up retrying
	}
	return member
}

func (s *Sink) addMember(n *note, depth Depth) {
	member := memberOf(n)
	if depth == Full {
		member.LagHistory = n.LagHistory
	}
	if member.State.worseThan(s.State) {
		s.State, s.Cause = member.State, member.Cause
	}
	s.Members = append(s.Members, member)
	if !n.isLive() {
		return
	}
	for _, p := range n.Partitions {
		offset := s.offset(p.Topic, p.Partition)
		if offset.Next == 0 {
			offset.Next = max(p.Next, p.Start, 0) // nothing is committed yet, and the log may not begin at 0
		}
		if offset.End == nil && p.End >= 0 {
			offset.End = new(max(p.End, offset.Next))
		}
	}
}
