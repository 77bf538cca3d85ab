// Package decode is the sink's second stage: it turns a range of one partition's records into a sealed
// chunk of rows and events for each table that wants them. No record leaves anything behind for the
// next, so ranges can be decoded in any order and on any number of cores (rule 26).
package decode

import (
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"frazil/internal/column"
	"frazil/schema"
)

// Chunk is what a range of one partition's offsets means to one table.
type Chunk struct {
	// From and To bound the offsets that the chunk accounts for.
	From, To int64
	// Events are in the order of their offsets.
	Events []Event
	// Rows holds the events' images in Schema. It is nil if they have none.
	Rows   arrow.RecordBatch
	Schema *iceberg.Schema
	// Sources are the places that the events came from.
	Sources []Source
	// Skipped counts the records that change nothing, by reason. They have no events.
	Skipped map[string]int64
	// HasChanges is set if a table that keeps every event got one of Debezium's.
	HasChanges bool
	// SetBackTo is the earliest time on the connector's clock among the events that package cut marks as SetBack.
	SetBackTo int64
	// Discovered has, for a router, the first offset of each table that has no taker yet.
	Discovered map[string]int64

	// At most one of these says why the chunk ends before the range does. With neither, it was full.
	Proposal *Proposal // the record at To needs this change to the table
	Stop     *Stop     // the record at To stops the table

	keys    []byte
	details []Detail
	places  []Place // of the first events, up to the last that has one
	kept    int64   // the memory of the details
}

// Stop is a record that a table cannot get past.
type Stop struct {
	Cause error
	// Sent is when the record was sent, in microseconds, as far as that can be told.
	Sent int64
	// Transaction is the record's, or zero if that is not known.
	Transaction uint64
	// Position is the record's in the database log named Log, if those are known.
	Position schema.Position
	Log      string
}

// Source is where a change was made.
type Source struct {
	// Table names the source table and its connector, or is empty if events do not say.
	Table string
	// Log names the database's log in which positions can be compared (rule 30).
	Log string
	// Connector is Debezium's name for the kind of database.
	Connector string
	// Name is the connector's topic.prefix, and Collections are what its markers may call the table.
	Name        string
	Collections []string
}

// Kind is what an event does to its table.
type Kind uint8

// The kinds.
const (
	Upsert Kind = iota // adds a row, in place of its key's if the table has a key
	Delete
	Truncate
	Letter // is a bad record, bound for the dead-letter topic
)

// Flags say more about an event.
type Flags uint16

// The flags.
const (
	Creates       Flags = 1 << iota // Debezium's c
	Tombstone                       // a null value
	Snapshot                        // a row that a snapshot read, so its position is not its own
	MovesOut                        // the half of a key change that deletes the old key
	MovesIn                         // the half that creates the new key
	Implied                         // a MovesOut that shares its record with its MovesIn
	SoftDelete                      // an Upsert that only marks its key's row as deleted
	Enveloped                       // Sent is the connector's own clock
	WholeSnapshot                   // a row of an initial or a blocking snapshot, which mark their ends
	FirstRow                        // the first of its table in such a snapshot
	LastRow                         // the last
	Streaming                       // a row of such a snapshot, for which the connector has paused its stream
	NarrowBefore                    // without a key, its before image leaves out some of the table's columns
	SetBack                         // the connector's clock was earlier than for an event before it in its partition
	Unmigrated                      // its row is from before a doubtful migration, and was sent after it
)

// None stands for a row or a detail that an event does not have.
const None = -1

// Event is a record that changes a table. It has no pointers, so the collector need not look at it.
type Event struct {
	Offset int64
	// Sent is the event's place in the order of all partitions, in microseconds (rule 30). Decoding
	// takes it from the envelope, and package cut completes it.
	Sent int64
	// Time is the record's timestamp, in microseconds.
	Time     int64
	Position schema.Position
	// Row is the row to write and Before the row as it was, both in the chunk's Rows, or None.
	Row, Before int32
	// Source is a place in the chunk's Sources.
	Source int32
	Kind   Kind
	Flags  Flags

	keyEnd uint32
	detail int32
}

// Has reports whether the event has any of the flags.
func (e *Event) Has(flags Flags) bool { return e.Flags&flags != 0 }

// Removes reports whether the event ends the life of a row at the source.
func (e *Event) Removes() bool { return e.Kind == Delete || e.Has(SoftDelete) }

// Detail is what only few events have.
type Detail struct {
	// Unavailable has the ids of the columns that the source left out as unchanged (rule 18).
	Unavailable []int
	// OldKey is the key that a MovesIn comes from.
	OldKey []byte
	// Record is a copy of the original, if it may be needed again.
	Record *schema.Record
	// Cause is why a Letter is bad, or why a Delete is if its key has no row.
	Cause *schema.BadRecordError
	// GTID is the number of its MySQL transaction, in a table without a key. Run is then its record's.
	GTID, Run uint64
}

var noDetail Detail

// Key returns an event's primary key. It is empty if the event or the table has none.
func (c *Chunk) Key(event int) []byte {
	if event == 0 {
		return c.keys[:c.Events[0].keyEnd]
	}
	return c.keys[c.Events[event-1].keyEnd:c.Events[event].keyEnd]
}

// Detail returns an event's detail, which must not be modified.
func (c *Chunk) Detail(event int) *Detail {
	if at := c.Events[event].detail; at != None {
		return &c.details[at]
	}
	return &noDetail
}

// foldingBytes is the memory that an event needs on top of its own while it is folded and located.
const foldingBytes = 60

// Bytes is the memory that the chunk takes until it is committed.
func (c *Chunk) Bytes() int64 {
	size := c.kept + int64(len(c.keys)) + int64(len(c.Events))*int64(unsafe.Sizeof(Event{}))
	if len(c.keys) > 0 {
		size += int64(len(c.Events)) * foldingBytes
	}
	if c.Rows != nil {
		size += column.Bytes(c.Rows)
	}
	return size
}

// add appends an event with its key, and its detail unless that is nil.
func (c *Chunk) add(e Event, key []byte, detail *Detail) {
	if c.keys == nil && len(key) > 0 {
		const longestUsualKey = 64
		c.keys = make([]byte, 0, min(len(key), longestUsualKey)*cap(c.Events))
	}
	c.keys = append(c.keys, key...)
	e.keyEnd, e.detail = uint32(len(c.keys)), None
	if detail != nil {
		e.detail = int32(len(c.details))
		c.details = append(c.details, *detail)
		c.kept += int64(unsafe.Sizeof(*detail))
	}
	c.Events = append(c.Events, e)
}

func (c *Chunk) skip(reason string) {
	if c.Skipped == nil {
		c.Skipped = map[string]int64{}
	}
	c.Skipped[reason]++
}
