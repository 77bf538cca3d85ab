package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"frazil/testenv/check"
	"frazil/testenv/stack"
	"frazil/testenv/workload"
)

// scanCommitEvents are the events in each commit to the tables that Spark scans.
const scanCommitEvents = 5000

// startSpark starts a session with every core, and with a heap that never limits it.
func (b *peersBench) startSpark(ctx context.Context, warehouse string) (*stack.Spark, error) {
	folder, err := b.emptyFolder("spark")
	if err != nil {
		return nil, err
	}
	return stack.StartSpark(ctx, folder, stack.SparkOptions{Warehouse: warehouse, JVM: throughputJVM("6g"), Conf: sparkForThroughput()})
}

func sparkForThroughput() map[string]string {
	return map[string]string{
		"spark.master":                 "local[*]",
		"spark.sql.shuffle.partitions": strconv.Itoa(runtime.NumCPU()),

		"spark.sql.iceberg.compression-codec": "zstd",
		"spark.sql.iceberg.compression-level": zstdLevel,
	}
}

// query returns what a statement cost, and its only row.
func query(ctx context.Context, spark *stack.Spark, statement string) (spent cost, row map[string]any, err error) {
	spent, err = measureProcess(spark.PID(), func() error {
		rows, err := spark.SQL(ctx, statement)
		if err == nil && len(rows) != 1 {
			err = fmt.Errorf("%s gave %d rows, not 1", statement, len(rows))
		}
		if err == nil {
			row = rows[0]
		}
		return err
	})
	return spent, row, err
}

// writeTwice has frazil and Flink commit the same batches of events, each to its own table. If an
// earlier run did, it only brings the model up to them.
func (b *peersBench) writeTwice(ctx context.Context, warehouse, flinkTable string, orders *workload.Orders) error {
	record, events := warehouse+".json", b.commits*scanCommitEvents
	if found, err := loadJSON(record, &events); found || err != nil {
		for range orders.Records(events) {
		}
		return err
	}
	if err := errors.Join(os.RemoveAll(warehouse), b.createRealTopic(ctx, orders, 0)); err != nil {
		return err
	}
	cluster, err := b.startFlink(ctx, []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"}) // it is not measured
	if err != nil {
		return err
	}
	defer cluster.Kill()
	for range b.commits {
		job := flinkJob{
			Brokers: b.kafka.Addr(), Topic: orders.Topic(), Since: time.Now().UnixMilli(), Warehouse: warehouse, Table: flinkTable,
			Interval: time.Hour.Milliseconds(), Parallelism: 1,
		}
		if err := b.kafka.Produce(ctx, orders.Records(scanCommitEvents)); err != nil {
			return err
		}
		if _, err := b.catchUp(ctx, warehouse, orders, "--compaction", "off"); err != nil {
			return err
		}
		if _, err := cluster.run(ctx, job); err != nil {
			return err
		}
	}
	return saveJSON(record, events)
}

// scanQuery reads eight of the twelve columns, which hold most of the bytes.
const scanQuery = `SELECT count(*) AS count, sum(id * version) AS versions, sum(quantity) AS quantities,
	sum(crc32(concat(order_ref, customer_id, tracking_code, status, coalesce(note, '')))) AS texts FROM `

// scanAnswer is what the model answers to scanQuery.
func scanAnswer(orders *workload.Orders) map[string]any {
	var versions, quantities, texts int64
	for id, version := range orders.Live {
		row := orders.Row(id)
		note, _ := row["note"].(string)
		versions += id * int64(version)
		quantities += row["quantity"].(int64)
		texts += int64(crc32.ChecksumIEEE(fmt.Append(nil, row["order_ref"], row["customer_id"], row["tracking_code"], row["status"], note)))
	}
	return map[string]any{"count": len(orders.Live), "versions": versions, "quantities": quantities, "texts": texts}
}

func (b *peersBench) scan(ctx context.Context) error {
	orders := workload.NewOrders(workload.Options{Topic: "shop.public.scanned"})
	warehouse, flinkTable := filepath.Join(b.kept, fmt.Sprint("scan-", b.commits)), orders.Table()+"_by_flink"
	if err := b.writeTwice(ctx, warehouse, flinkTable, orders); err != nil {
		return err
	}
	spark, err := b.startSpark(ctx, warehouse)
	if err != nil {
		return err
	}
	defer spark.Kill()
	want := scanAnswer(orders)
	var scans []contender
	for _, side := range []struct{ name, table string }{{ourSide, orders.Table()}, {equalitySide, flinkTable}} {
		t, err := check.Open(ctx, warehouse, side.table)
		if err != nil {
			return err
		}
		run := func(bool) (cost, error) {
			spent, row, err := query(ctx, spark, scanQuery+"frazil."+side.table)
			if err != nil {
				return spent, err
			}
			return spent, requireValues(row, want)
		}
		scans = append(scans, contender{name: "a scan of " + side.table, warmUps: 4, run: run, report: func(runs []cost) {
			b.figures.add(scanTime, side.name, runs, wallSeconds, "%d commits, %s", len(t.Metadata().Snapshots()), describeTable(t))
		}})
	}
	return b.inTurns(scans...)
}

// requireValues compares some columns of a row with the model's, as text.
func requireValues(row, want map[string]any) error {
	for column, value := range want {
		if fmt.Sprint(row[column]) != fmt.Sprint(value) {
			return fmt.Errorf("%s is %v, not %v", column, row[column], value)
		}
	}
	return nil
}
