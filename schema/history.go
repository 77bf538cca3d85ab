package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

// HistoryProperty is the table property that holds [Table.History].
const HistoryProperty = "frazil.source-columns"

const (
	historyVersion = 1
	// keptEras bounds the earlier sets of columns that a table remembers.
	keptEras = 100
)

// history is the columns that a table's source has now, and what became of those that it had before.
// Its JSON form is a stored format.
type history struct {
	Version int    `json:"version"`
	Source  string `json:"source"`
	// Shared is set once a second source table has come. Each migrates in its own time, so none is followed.
	Shared  bool           `json:"shared,omitempty"`
	Columns []sourceColumn `json:"columns"`
	// Since is the first event that had those columns.
	Since   mark  `json:"since"`
	Earlier []era `json:"earlier,omitempty"` // oldest first
	// Dropped names the table's columns that the source has dropped, and Absent those that it lacks
	// for no proven reason.
	Dropped []string `json:"dropped,omitempty"`
	Absent  []string `json:"absent,omitempty"`
}

type sourceColumn struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// era is a time in which the source had other columns.
type era struct {
	Digest uint64 `json:"digest,string"`
	// Until is the first event of the time that followed.
	Until mark `json:"until"`
	// Names gives, by the source's name of that time in lower case, the columns that have another name now.
	Names map[string]string `json:"names,omitempty"`
	// Fills gives, by the table's names, the constants that its rows have got in columns which were added since.
	Fills map[string]string `json:"fills,omitempty"`
	// Doubted is set if a migration since has left a doubt, so that Names and Fills may not make its rows right.
	Doubted bool `json:"doubted,omitempty"`
}

// parseHistory returns nil for a table that has none.
func parseHistory(text string) (*history, error) {
	if text == "" {
		return nil, nil
	}
	var h history
	if err := json.Unmarshal([]byte(text), &h); err != nil {
		return nil, fmt.Errorf("the table's property %s is damaged: %w; remove it to have it begun again",
			HistoryProperty, err)
	}
	if h.Version != historyVersion {
		return nil, fmt.Errorf("the table's property %s has version %d; upgrade frazil", HistoryProperty, h.Version)
	}
	return &h, nil
}

func (h *history) String() string {
	h.Version = historyVersion
	h.Earlier = h.Earlier[max(0, len(h.Earlier)-keptEras):]
	text, _ := json.Marshal(h) // strings and numbers always marshal
	return string(text)
}

func digestOf(columns []sourceColumn) uint64 {
	var text []byte
	for _, column := range columns {
		text = fmt.Appendf(text, "%q %s,", column.Name, column.Type)
	}
	return xxh3.Hash(text)
}

// eraOf returns the earlier era that an event with some columns is of, or nil. The source may have come back to
// the same columns, so if they are also the current ones, it takes proof that the event is old.
func (h *history) eraOf(digest uint64, isCurrent bool, at mark) *era {
	for i := range h.Earlier {
		era := &h.Earlier[i]
		if era.Digest == digest && (at.precedes(era.Until) || !isCurrent && at.mayPrecede(era.Until)) {
			return era
		}
	}
	return nil
}

func (h *history) hasHad(digest uint64) bool {
	return slices.ContainsFunc(h.Earlier, func(e era) bool { return e.Digest == digest })
}

// lastEraOf returns the latest era that had a name which the source has no more, or nil.
func (h *history) lastEraOf(name string) *era {
	for i := range slices.Backward(h.Earlier) {
		if _, renamed := h.Earlier[i].Names[strings.ToLower(name)]; renamed {
			if slices.ContainsFunc(h.Columns, func(c sourceColumn) bool { return strings.EqualFold(c.Name, name) }) {
				return nil
			}
			return &h.Earlier[i]
		}
	}
	return nil
}

// IsFormerName reports whether a column of the table had this name until its source renamed it.
func (t Table) IsFormerName(name string) bool {
	h, _ := parseHistory(t.History) // decoding reports a damaged one
	return h != nil && h.lastEraOf(name) != nil
}

// SourceColumns returns the names of those that the table's source has now, or nil if they are not known.
func (t Table) SourceColumns() []string {
	h, _ := parseHistory(t.History) // decoding reports a damaged one
	if h == nil || h.Shared {
		return nil
	}
	return namesOf(h.Columns)
}

// MigratedAfter reports whether the table has followed a migration whose first event was sent after a time.
func (t Table) MigratedAfter(sent int64) bool {
	h, _ := parseHistory(t.History) // decoding reports a damaged one
	return h != nil && len(h.Earlier) > 0 && h.Since.Sent > sent
}

// mark is an event's place among the source's migrations.
type mark struct {
	Connector string   `json:"connector,omitempty"` // its name
	Server    string   `json:"server,omitempty"`
	Position  Position `json:"position"`
	Sent      int64    `json:"sent,omitempty"`
	Snapshot  bool     `json:"snapshot,omitempty"`
	GTID      uint64   `json:"gtid,omitempty"`
	// Servers are those that the table had had events from before.
	Servers []string `json:"servers,omitempty"`
}

func markOf(e *Event) mark {
	at := mark{
		Connector: e.Source.Name, Server: e.Source.Server, Position: e.Position, Sent: e.Sent,
		Snapshot: e.IsSnapshot(), GTID: e.GTID(),
	}
	if e.Source.Connector == "postgresql" {
		// A migration locks its table, so a change's own place orders it. The commit before it is not always sent.
		at.Position.Log = [3]uint64{e.Position.Log[1]}
	}
	return at
}

// clone returns a mark that shares no memory with its event.
func (m mark) clone() mark {
	m.Connector, m.Server = strings.Clone(m.Connector), strings.Clone(m.Server)
	return m
}

// compareLogs orders two streamed changes of one log.
func (m mark) compareLogs(other mark) (order int, ok bool) {
	if m.Snapshot || other.Snapshot || m.Connector != other.Connector || m.Server != other.Server ||
		m.Position.Log == [3]uint64{} || other.Position.Log == [3]uint64{} {
		return 0, false
	}
	if m.GTID != 0 && other.GTID != 0 { // positions change with a failover
		return cmp.Compare(m.GTID, other.GTID), true
	}
	return slices.Compare(m.Position.Log[:], other.Position.Log[:]), true
}

// precedes reports whether an event is surely older than another. A restarted connector sends old changes at
// new times, and a restored database new changes at old positions.
func (m mark) precedes(other mark) bool {
	sentEarlier := m.Sent != 0 && m.Sent < other.Sent
	if order, ok := m.compareLogs(other); ok {
		return order < 0 && (sentEarlier || m.Position.Micros <= other.Position.Micros)
	}
	isNew := m.Server != "" && m.Server != other.Server && !slices.Contains(other.Servers, m.Server)
	if isNew && (other.Server != "" || len(other.Servers) > 0) {
		return sentEarlier // the server has taken over since, whatever its clock says
	}
	made := other.Position.Micros
	if other.Snapshot && other.Sent != 0 {
		made = min(made, other.Sent) // some snapshots are stamped in local time
	}
	return sentEarlier || !m.Snapshot && m.Position.Micros != 0 && m.Position.Micros < made
}

// mayPrecede reports whether an event seems older than another, though the clocks do not confirm it.
func (m mark) mayPrecede(other mark) bool {
	if order, ok := m.compareLogs(other); ok {
		return order < 0
	}
	return !m.Snapshot && m.Position.Micros != 0 && m.Position.Micros == other.Position.Micros
}
