package schema

import (
	"strings"

	"frazil/schema/internal/scalar"
	"frazil/schema/internal/tape"
)

// Op is what an event does to a table.
type Op uint8

// The operations.
const (
	Skip Op = iota
	Upsert
	Delete
	Truncate
)

// Event is a decoded record.
type Event struct {
	Op       Op
	Code     byte   // Debezium's c, r, u, d or t; 0 for a plain row or a tombstone
	Reason   string // why Op is Skip: a word fit for a metric's label
	Position Position
	// Tombstone is set for a Delete that is a null value.
	Tombstone bool
	// Sent is the connector's own clock when it sent the event, in microseconds since 1970, or zero.
	// A skipped heartbeat has it too.
	Sent        int64
	Source      Source
	Transaction Transaction
	// Streaming is set if Postgres's or MySQL's connector says that it has read from the log. So a snapshot's row
	// that has it is of no initial snapshot.
	Streaming bool

	decoder     *Decoder
	rules       *rules
	record      *Record
	topic       string
	key, value  tape.Datum
	row, before tape.Datum // for a delete, both are the row as it was
	marker      tape.Value // the value, if it is a transaction marker
	withheld    []tape.Withheld

	change       bool // Debezium wrote it
	envelope     bool // the row and the image before it are those of Debezium's envelope
	marksDeletes bool // its topic has an event for each delete, and not only a tombstone
	document     bool // the row is MongoDB's, whose values have types though it has no schema
	partial      bool // the row has only the members that changed
	rowless      bool // the row has only what transforms added
	blank        bool // the value has no bytes, and is not Kafka's null

	gtid                string // MySQL's or MariaDB's
	idType, captureType string // of MongoDB's _id, and of Spanner's change stream
}

// Source is where a change was made. What the event does not state is empty. The strings may share
// the record's memory, so clone those that must outlive the event.
type Source struct {
	Connector string // as postgresql or mysql
	Name      string // the connector's topic.prefix
	Server    string // what tells one server's log from another's: MySQL's server_id

	DB, Schema string
	Table      string // or MongoDB's collection

	// Snapshot is empty for a streamed change, and else true, first, last, first_in_data_collection,
	// last_in_data_collection or incremental.
	Snapshot string
}

// Transaction is a change's place in its transaction. It is zero unless the connector has
// provide.transaction.metadata. ID may share the record's memory.
type Transaction struct {
	ID         string
	Order      int64 // among all its events, from 1
	TableOrder int64 // among its events of this table, from 1
}

// fromDebezium is IsChange, or a tombstone, which does not say who wrote it.
func (e *Event) fromDebezium() bool { return e.change || e.Tombstone }

// Topic returns the record's topic, as the transforms left it.
func (e *Event) Topic() string { return e.topic }

// IsChange reports whether Debezium wrote the event.
func (e *Event) IsChange() bool { return e.change }

// HasSchema reports whether the source has sent a schema for the row.
func (e *Event) HasSchema() bool { return e.row.Type != nil }

// Field returns the text at a dotted path of the row or else of the whole value,
// as source.table. It reports false if that is null or absent.
func (e *Event) Field(path string) (string, bool) {
	for _, root := range [...]tape.Datum{e.image(), e.value} {
		d := root.Member(path)
		if d.Value == nil {
			d = root
			for name := range strings.SplitSeq(path, ".") {
				d = d.Member(name)
			}
		}
		var s scalar.Scalar
		if d.Value.Kind() != tape.Null && s.Read(d.Type, d.Value) == nil {
			return string(s.AppendText(nil)), true
		}
	}
	return "", false
}

// image returns the row. For a delete that tells nothing else, that is its key.
func (e *Event) image() tape.Datum {
	if e.Code == 'd' && e.row.Value.Kind() != tape.Object && e.hasNamedKey() {
		return e.key
	}
	return e.row
}

// IsSnapshot reports whether the event is a row that a snapshot has read, and no change from the log.
func (e *Event) IsSnapshot() bool { return e.Code == 'r' || e.Source.Snapshot != "" }
