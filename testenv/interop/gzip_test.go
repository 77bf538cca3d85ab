//go:build interop

package interop

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"frazil/internal/lake"
	"frazil/internal/lake/laketest"
	"frazil/testenv/broker"
	"frazil/testenv/workload"
)

func TestEnginesReadCompressedMetadata(t *testing.T) {
	t.Parallel()
	kafka, warehouse, orders := broker.Start(t), t.TempDir(), workload.NewOrders(workload.Options{})
	kafka.CreateTopic(orders.Topic(), orders.Partitions())
	kafka.ProduceAll(orders.Records(200))
	frazil(t, append(orders.Flags(), "run", "--until-caught-up", "--brokers", kafka.Addr(), "--warehouse", warehouse,
		"--table-property", "write.metadata.compression-codec=gzip")...)
	table := laketest.Open(t, warehouse).Table(orders.Table())
	var location string
	for i := range 70 { // the file is put together from pieces of 32 snapshots
		head, err := table.Commit(t.Context(), func(context.Context, *lake.Head) (*lake.Change, error) {
			return &lake.Change{Summary: map[string]string{"step": fmt.Sprint(i)}}, nil
		})
		require.NoError(t, err)
		location = head.MetadataLocation()
	}
	require.True(t, strings.HasSuffix(location, ".gz.metadata.json"), location)

	for _, engine := range readers {
		read := engine.read(t, query{Warehouse: warehouse, Table: orders.Table()})
		require.NoError(t, read[0].tally(orders).Upserts(orders.Live).Err(), engine.name)
	}
	duckDB := program(t, "duckdb", "python", filepath.Join("python", "run_duckdb.py"))
	duckDB.Stdin = strings.NewReader("SELECT count(*) FROM iceberg_scan('" + location + "')")
	require.Equal(t, fmt.Sprint(len(orders.Live)), strings.TrimSpace(output(t, duckDB)))
}
