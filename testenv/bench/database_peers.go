package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"frazil/testenv/cloud"
	"frazil/testenv/stack"
	"frazil/testenv/tools"
)

// databasePeers is what a team would run in frazil's place: one Flink job for all tables, and Spark once an hour
// to compact them. Nobody expires their snapshots.
type databasePeers struct {
	*databaseBench
	aws   *cloud.Meter
	jars  string
	flink *flink
}

// flinkDatabaseJob is FlinkDatabase.java.
type flinkDatabaseJob struct {
	Brokers  string            `json:"brokers"`
	Topics   string            `json:"topics"`
	Group    string            `json:"group"`
	Catalog  map[string]string `json:"catalog"`
	Interval int64             `json:"interval"`
	Bounded  bool              `json:"bounded"`
}

const flinkGroup = "flink"

// plainAWS keeps Java's clients to the requests that the stand-ins understand.
var plainAWS = []string{"-Daws.requestChecksumCalculation=when_required", "-Daws.responseChecksumValidation=when_required"}

// startPeers starts Flink, and has it fill tables of its own and then follow the database.
func (b *databaseBench) startPeers(ctx context.Context) (_ *databasePeers, err error) {
	p := &databasePeers{databaseBench: b, aws: cloud.StartMeter(b.latency)}
	defer func() {
		if err != nil {
			err = p.explain(err)
			p.close()
		}
	}()
	if p.jars, err = tools.Install(ctx, "iceberg-aws"); err != nil {
		return nil, err
	}
	if p.flink, err = b.startFlink(ctx, append(throughputJVM("3g"), plainAWS...), p.jars); err != nil {
		return nil, err
	}
	job := flinkDatabaseJob{
		Brokers: b.kafka.Addr(), Topics: databaseTopics, Group: flinkGroup, Catalog: p.aws.JavaProperties(),
		Interval: commitInterval.Milliseconds(), Bounded: true,
	}
	if err = p.flink.call(ctx, "/follow", job); err == nil {
		err = p.flink.call(ctx, "/await", nil)
	}
	if err == nil {
		err = b.ageAll(p.aws)
	}
	if job.Bounded = false; err == nil {
		err = p.flink.call(ctx, "/follow", job)
	}
	return p, err
}

func (p *databasePeers) explain(err error) error {
	if p.flink == nil {
		return err
	}
	return fmt.Errorf("%w\n%s", err, p.flink.Log())
}

func (p *databasePeers) close() {
	if p.flink != nil {
		p.flink.Kill()
	}
	p.aws.Close()
}

// finish waits until Flink has committed all, and ends it. It commits its offsets before its tables.
func (p *databasePeers) finish(ctx context.Context) error {
	if err := p.awaitGroup(ctx, flinkGroup); err != nil {
		return p.explain(err)
	}
	for p.aws.TakeUsage(); ctx.Err() == nil; {
		time.Sleep(5 * time.Second)
		if len(p.aws.TakeUsage()) == 0 {
			break
		}
	}
	p.flink.Kill()
	return ctx.Err()
}

// The sample that Spark maintains has the first tables, and then one in so many, which stands for them all.
const firstSampled, sampleStride, sparkWarmUps = 5, 39, 6

// sparkRound is what it costs to maintain all tables once.
type sparkRound struct {
	cost
	usage map[cloud.Request]cloud.Usage
}

// maintain has Spark compact a sample of Flink's tables, and checks their rows. The tables behind the first ones
// warm it up.
func (p *databasePeers) maintain(ctx context.Context) (round sparkRound, _ error) {
	spark, err := p.startSpark(ctx)
	if err != nil {
		return round, err
	}
	defer spark.Kill()
	p.aws.Hurry() // only CPU time and requests are counted
	round.usage = map[cloud.Request]cloud.Usage{}
	for table := firstSampled; table < min(firstSampled+sparkWarmUps, p.tables); table++ {
		if err := p.maintainTable(ctx, spark, table, 0, &round); err != nil {
			return round, err
		}
	}
	for table := 0; table < p.tables; {
		stands := 1
		if table >= firstSampled {
			stands = min(sampleStride, p.tables-table)
		}
		if err := p.maintainTable(ctx, spark, table+stands/2, stands, &round); err != nil {
			return round, err
		}
		table += stands
	}
	return round, nil
}

func (p *databasePeers) startSpark(ctx context.Context) (*stack.Spark, error) {
	folder, err := p.emptyFolder("spark")
	if err != nil {
		return nil, err
	}
	conf := sparkForThroughput()
	conf["spark.sql.catalog.glue"] = "org.apache.iceberg.spark.SparkCatalog"
	conf["spark.sql.catalog.glue.type"] = "glue"
	for name, value := range p.aws.JavaProperties() {
		conf["spark.sql.catalog.glue."+name] = value
	}
	return stack.StartSpark(ctx, folder, stack.SparkOptions{
		JVM: append(throughputJVM("6g"), plainAWS...), Conf: conf, Jars: filepath.Join(p.jars, "*"),
	})
}

// maintainTable adds to a round what one table costs, so many times.
func (p *databasePeers) maintainTable(ctx context.Context, spark *stack.Spark, table, times int, round *sparkRound) error {
	orders := p.database.Tables[table]
	p.aws.TakeUsage()
	spent, _, err := query(ctx, spark, fmt.Sprintf("CALL glue.system.rewrite_data_files(table => '%s')", orders.Table()))
	if err != nil {
		return err
	}
	round.cpu += spent.cpu * time.Duration(times)
	round.peakRSS = max(round.peakRSS, spent.peakRSS)
	for kind, used := range p.aws.TakeUsage() {
		round.usage[kind] = round.usage[kind].Plus(used, float64(times))
	}

	want := scanAnswer(orders)
	delete(want, "texts") // some notes are placeholders
	_, row, err := query(ctx, spark, scanQuery+"glue."+orders.Table())
	if err == nil {
		err = requireValues(row, want)
	}
	if err != nil {
		return fmt.Errorf("check Flink's %s: %w", orders.Table(), err)
	}
	return nil
}
