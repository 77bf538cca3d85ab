package batch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"frazil/internal/lake"
	"frazil/sink/internal/cut"
)

const stateVersion = 2

// State is what a sink commits along with its offsets. Every snapshot has a copy, so nothing in it grows
// with the number of partitions.
type State struct {
	Version int `json:"version"`
	// Sent is when the latest event of a table that keeps order was sent, in microseconds.
	Sent int64 `json:"sent,omitempty"`
	// Shifted is when the latest event was sent that gave a row a key which another still had or, without a key,
	// that chose one among equal rows. A truncate from before it may leave the wrong one.
	Shifted int64 `json:"shifted,omitempty"`
	// SetBack is the time in which the connector's clock has lately run twice.
	SetBack [2]int64 `json:"set_back,omitzero"`
	// Logs has how far the table has come in each database log.
	Logs map[string]*progress `json:"logs,omitempty"`
	// Truncates has each source table's latest truncate, for the rows that reach Kafka late (rule 19).
	Truncates map[string]mark `json:"truncates,omitempty"`
	// Sources has, by topic, the source table of the rows that do not name theirs. Mixed is set if a
	// topic has had several, in a table whose rows cannot.
	Sources map[string]string `json:"sources,omitempty"`
	Mixed   bool              `json:"mixed,omitempty"`
	Pending pendingRows       `json:"pending,omitzero"`
	// Snapshots has each source table's latest snapshot, and Gaps the ends that partitions had when records were
	// passed over. Those two have offsets only until the table has had a resync.
	Snapshots map[string]*Snapshot `json:"snapshots,omitempty"`
	Gaps      map[string]int64     `json:"gaps,omitempty"`
	// Swept is when the last snapshot began for which a resync has removed rows. Revived is set in a replay that has
	// read events from before it.
	Swept   int64 `json:"swept,omitempty"`
	Revived bool  `json:"revived,omitempty"`
	// Signal names the source table of the latest event.
	Signal SignalAddress `json:"signal,omitzero"`
	// Statements is how far the table has applied those of its schema-change topic.
	Statements StatementOffset `json:"statements,omitzero"`
	// Progress is how far the table has come in its source's transactions and time.
	Progress *cut.Progress `json:"progress,omitempty"`
	// HeldUntil keeps the sink from committing, so that a replay can overtake it.
	HeldUntil time.Time `json:"held_until,omitzero"`
	// FailedLoads are the latest files of which the table has only a part, oldest first.
	FailedLoads []FailedLoad `json:"failed_loads,omitempty"`

	// Departures names the files of rows that version 1 kept. They are needed until the table has a
	// record from after Upgraded, in microseconds.
	Departures []string `json:"departures,omitempty"`
	Upgraded   int64    `json:"upgraded,omitempty"`
}

// FailedLoad is a file that was loaded up to an error.
type FailedLoad struct {
	Name    string `json:"name"`
	Records int64  `json:"records"`
	// First and All are digests of the first of those records, and of all of them.
	First string `json:"first"`
	All   string `json:"all"`
}

// ReadState returns the state in a checkpoint.
func ReadState(checkpoint lake.Checkpoint) (State, error) {
	if len(checkpoint.State) == 0 {
		return State{}, nil
	}
	var stored struct {
		State
		// Truncated has version 1's truncates, by topic.
		Truncated map[string]mark `json:"truncated"`
	}
	err := json.Unmarshal(checkpoint.State, &stored)
	if stored.Version > stateVersion {
		return State{}, fmt.Errorf("the sink's state has version %d, from a newer frazil; upgrade this one",
			stored.Version)
	}
	if err != nil {
		return State{}, fmt.Errorf("the sink's state is damaged: %w", err)
	}
	for topic, m := range stored.Truncated {
		m.Topic = topic
		stored.noteTruncate(scope("", topic), m)
	}
	return stored.State, nil
}

// Encode returns the state as a checkpoint holds it.
func (s State) Encode() json.RawMessage {
	s.Version = stateVersion
	encoded, _ := json.Marshal(s) // numbers and strings cannot fail
	if empty, _ := json.Marshal(State{Version: stateVersion}); bytes.Equal(encoded, empty) {
		return nil
	}
	return encoded
}

// Merge adds the truncates that another run over the same topics has met, and reports whether this
// state has any that the other lacks.
func (s *State) Merge(other State) (hasMore bool) {
	for name, m := range other.Truncates {
		if known, ok := s.Truncates[name]; !ok || known.Sent <= m.Sent {
			s.noteTruncate(name, m)
		}
	}
	return !maps.Equal(s.Truncates, other.Truncates)
}

// Rewound returns the state with which to read a table's records again.
func (s State) Rewound() State {
	return State{Truncates: s.Truncates, Sources: s.Sources, Mixed: s.Mixed, Swept: s.Swept}
}

// Continue takes over where a replay has ended.
func (s *State) Continue(replayed State) {
	s.Sent = max(s.Sent, replayed.Sent)
	s.Logs = replayed.Logs
	s.Pending = replayed.Pending
	s.Sources, s.Mixed = replayed.Sources, replayed.Mixed
	s.Statements = StatementOffset{} // it has brought back the rows that they removed
}

// Moved forgets what the state says of the place at which a table was, as its offsets are set elsewhere.
func (s *State) Moved() {
	s.Logs, s.Pending, s.Progress, s.Statements = nil, pendingRows{}, s.Progress.Withdrawn(), StatementOffset{}
	s.breakSnapshots()
}

// Renumbered forgets the offsets of a topic that another of its name has replaced.
func (s *State) Renumbered(topic string) {
	maps.DeleteFunc(s.Truncates, func(_ string, m mark) bool { return m.Topic == topic })
}

func (s *State) noteTruncate(scope string, m mark) {
	if s.Truncates == nil {
		s.Truncates = map[string]mark{}
	}
	s.Truncates[scope] = m
}

func (s *State) noteSource(topic, table string) {
	if s.Sources == nil {
		s.Sources = map[string]string{}
	}
	s.Sources[topic] = table
}
