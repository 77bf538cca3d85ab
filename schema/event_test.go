package schema_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"frazil/internal/column"
	"frazil/schema"
)

func decode(t *testing.T, o schema.Options, value string, headers ...string) *schema.Event {
	r := &schema.Record{Value: []byte(value)}
	for _, header := range headers {
		name, text, _ := strings.Cut(header, "=")
		r.Headers = append(r.Headers, schema.Header{Key: name, Value: []byte(text)})
	}
	e, err := newTable(t, o, schema.Mapping{}).decoder.Decode(t.Context(), r)
	require.NoError(t, err)
	return e
}

var unwrapping = schema.Options{Transforms: map[string]string{
	"transforms": "u", "transforms.u.type": "io.debezium.transforms.ExtractNewRecordState",
}}

func TestEveryShapeTellsItsOrigin(t *testing.T) {
	const envelope = `{"op":"r","after":{"id":1},"ts_ms":7,"transaction":{"id":"9:1","total_order":3,"data_collection_order":2},
		"source":{"connector":"mysql","name":"n","server_id":5,"db":"d","table":"2024","snapshot":true,"ts_ms":1}}`
	cloudEvent := decode(t, schema.Options{}, `{"specversion":"1.0","iodebeziumop":"r","iodebeziumconnector":"mysql",
		"iodebeziumname":"n","iodebeziumserverid":"5","iodebeziumdb":"d","iodebeziumtable":"2024","iodebeziumsnapshot":"true",
		"iodebeziumtxid":"9:1","iodebeziumtxtotalorder":"3","iodebeziumtxdatacollectionorder":"2","data":{"after":{"id":1}}}`)
	for name, e := range map[string]*schema.Event{
		"envelope":    decode(t, schema.Options{}, envelope),
		"transformed": decode(t, unwrapping, envelope),
		"CloudEvent":  cloudEvent,
		"fields": decode(t, schema.Options{}, `{"id":1,"__op":"r","__ts_ms":7,"__source_ts_ms":1,"__connector":"mysql","__name":"n",
			"__server_id":5,"__db":"d","__table":"2024","__snapshot":"true","__transaction_id":"9:1","__total_order":3,"__data_collection_order":2}`),
		"headers": decode(t, schema.Options{}, `{"id":1}`, "__op=r", "__ts_us=7000", "__connector=mysql", "__name=n", "__server_id=5",
			"__db=d", "__source_table=2024", "__snapshot=true", "__id=9:1", "__total_order=3", "__data_collection_order=2"),
	} {
		require.Equal(t, schema.Source{Connector: "mysql", Name: "n", Server: "5", DB: "d", Table: "2024", Snapshot: "true"}, e.Source, name)
		require.Equal(t, schema.Transaction{ID: "9:1", Order: 3, TableOrder: 2}, e.Transaction, name)
		if e != cloudEvent { // which has only the database's clock
			require.EqualValues(t, 7000, e.Sent, name)
		}
	}
}

func TestMarkersAndHeartbeats(t *testing.T) {
	for _, o := range []schema.Options{{}, unwrapping} {
		marker, ok := decode(t, o, `{"status":"END","id":"9:4","ts_ms":2,"event_count":3,
			"data_collections":[{"data_collection":"s.a","event_count":1},{"data_collection":"s.b","event_count":2}]}`).Marker()
		require.True(t, ok)
		require.Equal(t, []any{true, "9:4", int64(2000)}, []any{marker.End, marker.ID, marker.Micros})
		require.Equal(t, map[string]int64{"s.a": 1, "s.b": 2}, maps.Collect(marker.Counts))

		heartbeat := decode(t, o, `{"ts_ms":5}`)
		_, ok = heartbeat.Marker()
		require.False(t, ok)
		require.Equal(t, schema.Skip, heartbeat.Op)
		require.EqualValues(t, 5000, heartbeat.Sent)
	}
}

func TestTheImageBeforeIsARowToo(t *testing.T) {
	tb := newTable(t, schema.Options{}, schema.Mapping{OmitCDC: true})
	_, e, _, err := tb.apply(&schema.Record{Value: []byte(`{"op":"c","after":{"a":1,"b":"x"}}`)})
	require.NoError(t, err)
	require.True(t, tb.mapping.Mirrors(e))
	require.False(t, schema.Mapping{Mode: schema.ModeAppend}.Mirrors(e))
	befores, err := schema.NewBatch(*tb.committed, tb.mapping)
	require.NoError(t, err)
	_, err = befores.AppendBefore(e)
	require.ErrorIs(t, err, schema.ErrNoBefore)

	_, err = befores.AppendBefore(decode(t, schema.Options{}, `{"op":"u","before":{"a":1,"c":1},"after":{"a":2}}`))
	require.ErrorIs(t, err, schema.ErrEvolve, "without a key, the row that it means may come with that column")

	row, err := befores.AppendBefore(decode(t, schema.Options{},
		`{"op":"u","before":{"a":1,"b":"__debezium_unavailable_value","gone":null},"after":{"a":2,"b":"y"}}`))
	require.NoError(t, err)
	require.Equal(t, schema.Row{Op: schema.Upsert, Unavailable: []int{1}}, *row)
	require.JSONEq(t, `{"a":1,"b":null}`, string(column.AppendJSON(nil, befores.Cut(), 0, tb.schema)))
}

func TestExcludedFields(t *testing.T) {
	m := schema.Mapping{Key: []string{"id"}, SplitConflicts: true, Rename: map[string]string{"pin": "code"}}
	tb := newTable(t, schema.Options{}, m)
	tb.send(&schema.Record{Value: []byte(`{"id":1,"pin":1,"name":"a","login":{"secret":"x"},"all":[{"secret":"y","n":1}]}`)})
	tb.send(&schema.Record{Value: []byte(`{"id":1,"pin":"none"}`)})
	require.Empty(t, m.ExcludedFields(*tb.committed))

	m.Exclude = []string{"id", "PIN", "*.secret", "*.offset"}
	var names []string
	for _, id := range m.ExcludedFields(*tb.committed) {
		name, _ := tb.schema.FindColumnName(id)
		names = append(names, name)
	}
	require.ElementsMatch(t, []string{"code", "code_string", "login", "all.element.secret"}, names)
}
