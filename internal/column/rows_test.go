package column_test

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"frazil/internal/column"
	"frazil/internal/column/columntest"
)

func fromJSON(t *testing.T, schema *iceberg.Schema, rows string) arrow.RecordBatch {
	rec, _, err := array.RecordFromJSON(memory.DefaultAllocator, column.ArrowSchema(schema), strings.NewReader(rows))
	require.NoError(t, err)
	return rec
}

func schemaOf(t *testing.T, fields string) *iceberg.Schema {
	schema, err := iceberg.NewSchemaFromJsonFields(0, fields)
	require.NoError(t, err)
	return schema
}

func TestTakeCopiesRowsOfEveryType(t *testing.T) {
	schema := columntest.Schema()
	for seed := range uint64(4) {
		recs := []arrow.RecordBatch{columntest.Rows(seed, schema, 100), columntest.Rows(seed+9, schema, 113).NewSlice(13, 113), columntest.Rows(0, schema, 0)}
		all, random := columntest.JSON(schema, recs...), rand.New(rand.NewPCG(seed, 0))
		var picks []column.Pick
		var want []string
		for range 300 {
			n := random.Int32N(200)
			picks, want = append(picks, column.Pick{Batch: n / 100, Row: n % 100}), append(want, all[n])
			require.True(t, json.Valid([]byte(all[n])), all[n])
		}
		require.Equal(t, want, columntest.JSON(schema, column.Take(recs, picks)))
		require.Zero(t, column.Take(recs, nil).NumRows())

		many := append(slices.Repeat(recs[2:], 20), recs...)
		for i := range picks {
			picks[i].Batch += 20
		}
		require.Equal(t, want, columntest.JSON(schema, column.Take(many, picks)), "among batches that it does not need")
	}
}

func TestConformGoesByFieldIDAtEveryDepth(t *testing.T) {
	from := schemaOf(t, `[
		{"id":1,"name":"n","type":"int","required":false},
		{"id":2,"name":"dropped","type":"string","required":false},
		{"id":3,"name":"day","type":"date","required":false},
		{"id":4,"name":"l","required":false,"type":{"type":"list","element-id":5,"element-required":false,"element":
			{"type":"struct","fields":[{"id":6,"name":"f","type":"float","required":false}]}}},
		{"id":7,"name":"m","required":false,"type":{"type":"map","key-id":8,"key":"int","value-id":9,"value":"decimal(4,2)","value-required":false}}]`)
	to := schemaOf(t, `[
		{"id":3,"name":"day","type":"timestamp","required":false},
		{"id":1,"name":"renamed","type":"long","required":false},
		{"id":10,"name":"dropped","type":"string","required":false},
		{"id":12,"name":"tier","type":"int","required":true,"initial-default":3},
		{"id":4,"name":"l","required":false,"type":{"type":"list","element-id":5,"element-required":false,"element":
			{"type":"struct","fields":[{"id":11,"name":"new","type":"uuid","required":false},{"id":6,"name":"f","type":"double","required":false}]}}},
		{"id":7,"name":"m","required":false,"type":{"type":"map","key-id":8,"key":"int","value-id":9,"value":"decimal(20,2)","value-required":false}}]`)
	rec := fromJSON(t, from, `[
		{"n":9,"l":[{"f":9}],"m":[{"key":9,"value":"9"}]},
		{"n":-1,"dropped":"x","day":"1969-12-31","l":[null,{"f":0.5}],"m":[{"key":1,"value":"-0.05"}]},
		{}]`).NewSlice(1, 3)

	conformed, err := column.Conform(rec, from, to)
	require.NoError(t, err)
	require.Equal(t, []string{
		`{"day":"1969-12-31T00:00:00.000000","renamed":-1,"dropped":null,"tier":3,"l":[null,{"new":null,"f":0.5}],"m":{"1":"-0.05"}}`,
		`{"day":null,"renamed":null,"dropped":null,"tier":3,"l":null,"m":null}`,
	}, columntest.JSON(to, conformed))

	_, err = column.Conform(conformed, to, from)
	require.EqualError(t, err, "column n: long cannot be promoted to int")
}

func TestStoredRowsGetTheInitialDefaultAndNewOnesTheWriteDefault(t *testing.T) {
	const id = `{"id":1,"name":"id","type":"int","required":false}`
	from, to := schemaOf(t, `[`+id+`]`), schemaOf(t, `[`+id+`,
		{"id":2,"name":"tier","type":"string","required":false,"initial-default":"old","write-default":"new"},
		{"id":3,"name":"n","type":"long","required":false,"write-default":7},
		{"id":4,"name":"s","required":false,"initial-default":{},"write-default":{"5":2},"type":{"type":"struct","fields":[
			{"id":5,"name":"a","type":"int","required":false,"initial-default":1},{"id":6,"name":"b","type":"int","required":false}]}},
		{"id":7,"name":"l","required":false,"initial-default":[1,null],
			"type":{"type":"list","element-id":8,"element-required":false,"element":"int"}},
		{"id":9,"name":"m","required":false,"write-default":{"keys":["k"],"values":["2026-03-01"]},
			"type":{"type":"map","key-id":10,"key":"string","value-id":11,"value":"date","value-required":false}}]`)
	rec := fromJSON(t, from, `[{"id":1},{"id":2}]`)

	stored, err := column.Conform(rec, from, to)
	require.NoError(t, err)
	require.Equal(t, `{"id":2,"tier":"old","n":null,"s":{"a":1,"b":null},"l":[1,null],"m":null}`, columntest.JSON(to, stored)[1])
	fresh, err := column.ConformNew(rec, from, to)
	require.NoError(t, err)
	require.Equal(t, `{"id":2,"tier":"new","n":7,"s":{"a":2,"b":null},"l":null,"m":{"k":"2026-03-01"}}`, columntest.JSON(to, fresh)[1])
}

func TestJSONKeepsDigitsAndDisarmsText(t *testing.T) {
	schema := schemaOf(t, `[{"id":1,"name":"a\"b","type":"string","required":false},{"id":2,"name":"n","type":"long","required":false},
		{"id":3,"name":"f","type":"double","required":false},{"id":4,"name":"b","type":"binary","required":false},
		{"id":5,"name":"t","type":"timestamptz_ns","required":false}]`)
	rec := fromJSON(t, schema, `[{"a\"b":"\u001b[2J\n氷","n":"9007199254740993","f":"-Inf","b":"AP8=","t":"2026-03-01T10:00:00.000000001Z"}]`)
	require.Equal(t, `{"a\"b":"\u001b[2J\n氷","n":9007199254740993,"f":"-Infinity","b":"00ff","t":"2026-03-01T10:00:00.000000001+00:00"}`,
		string(column.AppendJSON(nil, rec, 0, schema)))
}
