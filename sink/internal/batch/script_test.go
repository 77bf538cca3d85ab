package batch_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"frazil/indexer"
	"frazil/internal/column"
	"frazil/internal/lake"
	"frazil/internal/lake/laketest"
	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/cut"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// TestFoldScripts runs testdata/fold/*; `go test -rewrite` regenerates their output.
//
// `table [keyless] [soft-deletes] [shards] [letters]` begins a table of the columns id and body. `commit`
// takes a line for each record, in the order of sending, commits them as one batch, and prints the table.
// `forget` leaves the table its offsets without their state, as when they are recovered.
//
//	PARTITION OP [ID [BODY]] [lsn=N] [tx=N] [old=ID] [new=ID] [before=ID,BODY] [db=NAME] [sent=N] [ms=N] [at=N]
//
// OP is Debezium's, or "tombstone". A BODY of ? is the placeholder, - is null, and absent is left out.
// Unless they are given, the
// position (lsn) and the time of sending rise with each line, and the transaction and its time (at) with the position.
// A step of sent is ten seconds, to which ms adds.
func TestFoldScripts(t *testing.T) {
	datadriven.Walk(t, "testdata/fold", func(t *testing.T, path string) {
		var s *script
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "table" {
				s = newScript(t, d)
				return ""
			}
			if d.Cmd == "forget" {
				s.forget(t)
				return ""
			}
			require.Equal(t, "commit", d.Cmd)
			return s.commit(t, d.Input)
		})
	})
}

type script struct {
	head    *lake.Head
	layout  *decode.Layout
	options batch.Options
	keyless bool

	records []*schema.Record // in the order of sending
	next    map[int32]int64
	// forgotten is the last event before `forget`.
	forgotten batch.Reached
	letters   []string
}

func newScript(t *testing.T, d *datadriven.TestData) *script {
	s := &script{keyless: d.HasArg("keyless"), next: map[int32]int64{}}
	s.layout = &decode.Layout{Mode: decode.Upserts, DeadLetters: d.HasArg("letters")}
	s.layout.Mapping.SoftDeletes = d.HasArg("soft-deletes")
	s.options = batch.Options{Sink: "script", Source: batch.Live{History: s}, Indexer: indexer.New(indexer.Options{}), Log: slog.New(slog.DiscardHandler)}
	if s.layout.DeadLetters {
		s.options.DeadLetters = func(_ context.Context, letters []stream.Letter) error {
			for _, letter := range letters {
				s.letters = append(s.letters, fmt.Sprintf("letter: %d@%d\n", letter.Record.Partition, letter.Record.Offset))
			}
			return nil
		}
	}

	model, err := schema.Evolve(nil, 0, decodeRecord(t, s.parse(t, "0 c 1 a")), s.layout.Mapping)
	require.NoError(t, err)
	definition := lake.Definition{Schema: model.Schema, Properties: map[string]string{}}
	if d.HasArg("shards") {
		definition.Schema = schema.WithSource(model.Schema, 0)
	}
	if s.keyless {
		s.layout.Mode, definition.Properties = decode.Mirrors, lake.MirrorProperties()
	}
	s.head, err = laketest.New(t).Table("db.t").Create(t.Context(), definition)
	require.NoError(t, err)
	s.layout.Table = &schema.Table{Schema: s.head.Schema(), Key: s.head.PrimaryKey(), Inferred: model.Inferred}
	s.options.Mode, s.options.Key = s.layout.Mode, s.head.PrimaryKey()
	return s
}

func decodeRecord(t testing.TB, record *schema.Record) *schema.Event {
	decoder, err := schema.NewDecoder(schema.Options{})
	require.NoError(t, err)
	event, err := decoder.Decode(context.Background(), record)
	require.NoError(t, err)
	return event
}

func (s *script) parse(t *testing.T, line string) *schema.Record {
	var words []string
	named := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		if name, value, isNamed := strings.Cut(word, "="); isNamed {
			named[name] = value
		} else {
			words = append(words, word)
		}
	}
	words = append(words, "", "")
	number := func(text string, otherwise int64) int64 {
		n, err := strconv.ParseInt(cmp.Or(text, fmt.Sprint(otherwise)), 10, 64)
		require.NoError(t, err)
		return n
	}
	row := func(id, body string) map[string]any {
		if body == "absent" {
			return map[string]any{"id": number(id, 0)}
		}
		value := map[string]any{"-": nil, "": nil, "?": "__debezium_unavailable_value"}
		if _, special := value[body]; !special {
			value[body] = body
		}
		return map[string]any{"id": number(id, 0), "body": value[body]}
	}

	const epoch = 1790000000000
	sent := epoch + 10_000*number(named["sent"], int64(len(s.records)+1)) + number(named["ms"], 0)
	lsn := number(named["lsn"], int64(len(s.records)+1))
	tx := number(named["tx"], lsn)
	record := &schema.Record{Topic: "t", Partition: int32(number(words[0], 0)), Time: time.UnixMilli(sent)}
	op := words[1]
	if !s.keyless && op != "t" {
		record.Key = fmt.Appendf(nil, `{"id":%s}`, words[2])
	}
	if op == "tombstone" {
		return record
	}
	envelope := map[string]any{"op": op, "before": nil, "after": nil, "ts_ms": sent, "source": map[string]any{
		"connector": "postgresql", "name": "pg", "db": cmp.Or(named["db"], "db"), "table": "t",
		"ts_ms": epoch + number(named["at"], tx), "lsn": lsn, "sequence": fmt.Sprintf(`["%d","%d"]`, tx, lsn),
	}}
	switch op {
	case "t":
	case "d":
		envelope["before"] = row(words[2], words[3])
	default:
		envelope["after"] = row(words[2], words[3])
	}
	if id, body, given := strings.Cut(named["before"], ","); given {
		envelope["before"] = row(id, body)
	}
	for _, header := range []string{"old", "new"} {
		if id := named[header]; id != "" {
			record.Headers = append(record.Headers, schema.Header{Key: "__debezium." + header + "key", Value: fmt.Appendf(nil, `{"id":%s}`, id)})
		}
	}
	record.Value, _ = json.Marshal(envelope)
	return record
}

// Repeats implements batch.History.
func (s *script) Repeats(_ context.Context, suspects []batch.Suspect, _ map[stream.Partition]int64) ([]batch.Verdict, error) {
	decoder, err := schema.NewDecoder(schema.Options{})
	verdicts, seen := make([]batch.Verdict, len(suspects)), map[any]bool{}
	for _, record := range s.records {
		event, _ := decoder.Decode(context.Background(), record)
		at := slices.IndexFunc(suspects, func(x batch.Suspect) bool { return x.Partition.Number == record.Partition && x.Offset == record.Offset })
		if at >= 0 && seen[event.Digest()] {
			verdicts[at] = batch.Repeat
		}
		seen[event.Digest()] = true
	}
	return verdicts, err
}

// Furthest implements batch.History.
func (s *script) Furthest(context.Context, string, map[stream.Partition]int64) (batch.Reached, error) {
	return s.forgotten, nil
}

func (s *script) forget(t *testing.T) {
	checkpoint, err := s.head.Checkpoint(s.options.Sink)
	require.NoError(t, err)
	checkpoint.State = nil
	s.head, err = s.head.Table().Commit(t.Context(), func(context.Context, *lake.Head) (*lake.Change, error) {
		return &lake.Change{Checkpoints: map[string]lake.Checkpoint{s.options.Sink: checkpoint}}, nil
	})
	require.NoError(t, err)
	last := decodeRecord(t, s.records[len(s.records)-1])
	s.forgotten = batch.Reached{Position: last.Position, Sent: last.Sent}
}

// Overtaken implements batch.History. In scripts, the stored rows are all that tells.
func (s *script) Overtaken(_ context.Context, late []batch.Suspect, _ map[stream.Partition]int64) ([]batch.Overtaking, error) {
	return make([]batch.Overtaking, len(late)), nil
}

// TombstoneRetention implements batch.History.
func (s *script) TombstoneRetention(context.Context, string) (time.Duration, error) {
	return 0, nil
}

func (s *script) commit(t *testing.T, lines string) string {
	buffers := map[int32]*stream.Buffer{}
	for line := range strings.Lines(lines) {
		record := s.parse(t, line)
		if buffers[record.Partition] == nil {
			buffers[record.Partition] = stream.NewBuffer(s.next[record.Partition])
		}
		record.Offset = s.next[record.Partition]
		s.next[record.Partition]++
		s.records = append(s.records, record)
		buffers[record.Partition].Add(stream.Item{Offset: record.Offset, Record: record})
	}

	checkpoint, err := s.head.Checkpoint(s.options.Sink)
	require.NoError(t, err)
	worker, err := decode.NewWorker(schema.Options{})
	require.NoError(t, err)
	queue, now := cut.Queue{Ordered: true}, time.Now()
	for number, buffer := range buffers {
		partition := stream.Partition{Topic: "t", Number: number}
		from, to := buffer.Offsets()
		takers := []decode.Taker{{From: from, Layout: s.layout}}
		chunks, err := worker.Decode(t.Context(), decode.Task{Partition: partition, Ranges: []stream.Range{buffer}, To: to, Takers: takers, MaxBytes: 1 << 20})
		require.NoError(t, err)
		require.Equal(t, to, chunks[0].To, "%+v %+v", chunks[0].Stop, chunks[0].Proposal)
		subqueue := queue.Add(partition, "")
		subqueue.Start(from, batch.Offset(checkpoint, partition))
		subqueue.Append(chunks[0], cut.Fetched{First: now, Last: now})
		subqueue.SetEnded(true)
	}
	outcome, err := batch.New(queue.Cut(queue.Look(now, false), 0, now), s.head, s.options).Commit(t.Context(), s.head.Table())
	require.NoError(t, err)
	s.head = outcome.Head
	return s.describe(t, outcome)
}

func (s *script) describe(t *testing.T, outcome batch.Outcome) string {
	var out strings.Builder
	fmt.Fprintln(&out, strings.Join(append([]string{"rows:"}, s.rows(t)...), " "))
	for _, reason := range slices.Sorted(maps.Keys(outcome.Counts.Skipped)) {
		fmt.Fprintf(&out, "skipped: %d %s\n", outcome.Counts.Skipped[reason], reason)
	}
	out.WriteString(strings.Join(s.letters, ""))
	s.letters = nil
	if stop := outcome.Stop; stop != nil {
		fmt.Fprintf(&out, "stops at %d@%d: column %s\n", stop.Partition.Number, stop.Offset, stop.Cause.Column)
	}
	reasons, err := s.head.ResyncNeeded()
	require.NoError(t, err)
	for _, reason := range reasons {
		fmt.Fprintln(&out, "resync needed:", reason.Kind)
	}
	return out.String()
}

func (s *script) rows(t *testing.T) (rows []string) {
	files, err := s.head.Files(t.Context())
	require.NoError(t, err)
	for _, file := range files.Data {
		dead, err := s.head.Deleted(t.Context(), file)
		require.NoError(t, err)
		position := uint32(0)
		for some, err := range s.head.Scan(t.Context(), file, s.head.Schema()) {
			require.NoError(t, err)
			for i := range int(some.NumRows()) {
				var row struct {
					ID      int
					Body    string
					Deleted bool `json:"__deleted"`
				}
				require.NoError(t, json.Unmarshal(column.AppendJSON(nil, some, i, s.head.Schema()), &row))
				if !dead.Contains(position) {
					rows = append(rows, fmt.Sprintf("%d=%s%s", row.ID, cmp.Or(row.Body, "-"), map[bool]string{true: "(deleted)"}[row.Deleted]))
				}
				position++
			}
		}
	}
	slices.Sort(rows)
	return rows
}
