package schema

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
)

// Record is a Kafka record, or a row of a file in its place. A nil Key or Value
// is Kafka's null.
type Record struct {
	Topic      string
	Partition  int32
	Offset     int64
	Time       time.Time
	Key, Value []byte
	Headers    []Header
}

// FilePrefix begins the Topic of a file's rows. No topic of Kafka's has a colon.
const FilePrefix = "file:"

func (r *Record) isFile() bool { return strings.HasPrefix(r.Topic, FilePrefix) }

// hasReplaced reports whether a text that was read from the record has more of U+FFFD than the record spells.
// The others stand for bytes that are not UTF-8.
func (r *Record) hasReplaced(text []byte) bool {
	const replacement = "\ufffd"
	found := bytes.Count(text, []byte(replacement))
	if found == 0 {
		return false
	}
	spelt := func(data []byte) int {
		escaped := bytes.Count(bytes.ToLower(bytes.ToValidUTF8(data, nil)), []byte(`\ufffd`))
		return bytes.Count(data, []byte(replacement)) + escaped
	}
	most := max(spelt(r.Key), spelt(r.Value))
	for _, header := range r.Headers {
		most = max(most, spelt(header.Value))
	}
	return found > most
}

// Header is a header of a Kafka record.
type Header struct {
	Key   string
	Value []byte
}

// Run returns a hash of the id that Debezium gives each start of its task, or zero if the record has none.
func (r *Record) Run() uint64 {
	if id := r.header("__debezium.context.runId"); len(id) > 0 {
		return xxh3.Hash(id)
	}
	return 0
}

// header returns the value of the last header of that name, or nil.
func (r *Record) header(name string) []byte {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if r.Headers[i].Key == name {
			return r.Headers[i].Value
		}
	}
	return nil
}

// Stage is the step at which a record was refused, under the name that Kafka
// Connect's dead letters give it.
type Stage string

// The stages.
const (
	StageKey       Stage = "KEY_CONVERTER"
	StageValue     Stage = "VALUE_CONVERTER"
	StageTransform Stage = "TRANSFORMATION"
	StageRow       Stage = "TASK_PUT"
)

// BadRecordError says that a record is at fault: trying it again with the same
// settings gives the same result. The caller adds the record's place.
type BadRecordError struct {
	Stage  Stage
	Column string // a dotted path; empty if no one column is to blame
	Err    error
}

func (e *BadRecordError) Error() string {
	switch {
	case e.Column != "":
		return fmt.Sprintf("column %q: %v", e.Column, e.Err)
	case e.Stage == StageKey:
		return "key: " + e.Err.Error()
	}
	return e.Err.Error()
}

func (e *BadRecordError) Unwrap() error { return e.Err }

var (
	// ErrEvolve says that the table's schema, or what is inferred of it, must grow to hold an event:
	// call [Evolve], commit its result, and append the event to a new [Batch].
	ErrEvolve = errors.New("the table's schema must evolve")

	// ErrNoBefore says that an event has no image of the row as it was.
	ErrNoBefore = errors.New("the event does not say what the row was before")

	// ErrUnmatched says that a setting which is to hold data back matches no member of the source's, so that
	// the data may be passing under another name. The table must stop, and the record is no dead letter.
	ErrUnmatched = errors.New("nothing is written, as what it is meant to hold back may have another name")

	// ErrKeyChanged says that an event is keyed by other columns than its table.
	// The table must stop.
	ErrKeyChanged = errors.New("the primary key's columns changed")
)
