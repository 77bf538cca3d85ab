package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"frazil/testenv/broker"
	"frazil/testenv/check"
	"frazil/testenv/cloud"
	"frazil/testenv/workload"
)

// frazil's defaults.
const (
	commitInterval = 30 * time.Second
	keepSnapshots  = 6 * time.Hour
)

const databaseTopics = `shop\.public\..*`

func init() {
	register("database", "a whole database in steady state, on S3 and Glue in memory", func(flags *flag.FlagSet) func(context.Context, *rig) error {
		var b databaseBench
		flags.IntVar(&b.tables, "tables", 200, "tables, of which the nth changes 1/n² as often as the first")
		flags.IntVar(&b.rows, "rows", 200_000, "rows of the first table at the start; the nth has 1/n² of them, and at least 100")
		flags.IntVar(&b.rate, "rate", 500, "events in a second")
		flags.DurationVar(&b.warmUp, "warm-up", 2*time.Minute, "the time before the measurement")
		flags.DurationVar(&b.length, "for", 10*time.Minute, "the time to measure")
		flags.DurationVar(&b.latency, "latency", 30*time.Millisecond, "added to each request")
		flags.BoolVar(&b.aged, "aged", true, "give the tables as many snapshots as they would have after a day")
		flags.BoolVar(&b.alone, "alone", false, "leave out Flink and Spark, which need a JDK and Maven")
		return func(ctx context.Context, r *rig) error {
			b.rig = r
			return b.run(ctx)
		}
	})
}

type databaseBench struct {
	*rig
	tables, rows, rate      int
	warmUp, length, latency time.Duration
	aged, alone             bool

	database *workload.Database
	aws      *cloud.Meter
	producer *broker.Client
	name     string // of the state folder and the log
	peers    *databasePeers
}

func (b *databaseBench) eventsIn(span time.Duration) int {
	return int(float64(b.rate) * span.Seconds())
}

func (b *databaseBench) sinkArgs() []string {
	return append(b.aws.Flags(), "--topics-regex", databaseTopics, "--listen", "off")
}

func (b *databaseBench) run(ctx context.Context) error {
	if !b.alone {
		if err := b.startRealBroker(ctx); err != nil {
			return err
		}
	}
	kafka, err := b.broker()
	if err != nil {
		return err
	}
	if b.producer, err = broker.Dial(kafka.Addr(), broker.ProducerDefaults()...); err != nil {
		return err
	}
	defer b.producer.Close()
	b.database, b.aws, b.name = workload.NewDatabase(b.tables), cloud.StartMeter(b.latency), b.folder("database")
	defer b.aws.Close()
	if err := b.fill(ctx); err != nil {
		return err
	}
	if !b.alone {
		if b.peers, err = b.startPeers(ctx); err != nil {
			return err
		}
		defer b.peers.close()
	}
	hours, err := b.follow(ctx)
	if err != nil {
		log, _ := os.ReadFile(b.name + ".log")
		return fmt.Errorf("%w\n%s", err, log[max(0, len(log)-4000):])
	}
	defer func() { b.report(hours) }()
	for _, orders := range b.database.Tables {
		t, err := check.OpenAt(ctx, orders.Table(), b.aws.MetadataLocation(orders.Table()), b.aws.Read)
		if err == nil {
			err = check.Upserts(ctx, t, orders)
		}
		if err != nil {
			return fmt.Errorf("check %s: %w", orders.Table(), err)
		}
	}
	if b.alone {
		return nil
	}
	if err := b.peers.finish(ctx); err != nil {
		return err
	}
	round, err := b.peers.maintain(ctx)
	if err == nil {
		hours = append(hours, hours[1].with(round))
	}
	return err
}

// fill gives the tables their first rows, and their history.
func (b *databaseBench) fill(ctx context.Context) error {
	if err := b.kafka.CreateTopic(ctx, workload.TransactionTopic, 1); err != nil {
		return err
	}
	for _, orders := range b.database.Tables {
		if err := b.kafka.CreateTopic(ctx, orders.Topic(), orders.Partitions()); err != nil {
			return err
		}
	}
	for i := range b.tables {
		if err := b.producer.Produce(ctx, b.database.Fill(i, max(100, b.rows/(i+1)/(i+1)))); err != nil {
			return err
		}
	}
	if _, _, err := b.frazil(ctx, b.name, append([]string{"run", "--until-caught-up"}, b.sinkArgs()...)...); err != nil {
		return err
	}
	return b.ageAll(b.aws)
}

// follow runs frazil beside the database, and returns what the time after the warm-up has cost it, and Flink.
func (b *databaseBench) follow(ctx context.Context) (_ []hour, err error) {
	frazil, err := b.command(ctx, b.name, append([]string{"run"}, b.sinkArgs()...)...)
	if err != nil {
		return nil, err
	}
	if b.profile != "" {
		frazil.Args = append(frazil.Args, "--cpu-profile", b.profile)
	}
	log, err := os.Create(b.name + ".log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	frazil.Stderr = log
	if err := frazil.Start(); err != nil {
		return nil, err
	}
	// A process that has died would be waited for in vain.
	ctx, exited := context.WithCancelCause(ctx)
	ended := make(chan error, 1)
	go func() {
		ended <- frazil.Wait()
		exited(errors.New("frazil has exited"))
	}()
	defer func() {
		_ = frazil.Process.Signal(syscall.SIGTERM)
		err = cmp.Or(err, <-ended)
	}()

	if err := b.change(ctx, b.warmUp); err != nil {
		return nil, err
	}
	sides := []side{{"frazil", frazil.Process.Pid, b.aws}}
	if b.peers != nil {
		sides = append(sides, side{"Flink", b.peers.flink.PID(), b.peers.aws})
	}
	hours, err := b.measure(sides, func() error { return b.change(ctx, b.length) })
	if err != nil {
		return nil, err
	}
	return hours, b.awaitGroup(ctx, "frazil")
}

// side is a sink that follows the database.
type side struct {
	name string
	pid  int
	aws  *cloud.Meter
}

// measure returns what some work costs each of several sinks, all at once.
func (b *databaseBench) measure(sides []side, work func() error) (hours []hour, _ error) {
	if len(sides) == 0 {
		return nil, work()
	}
	first, before := sides[0], b.database.Changed()
	first.aws.TakeUsage()
	spent, err := measureProcess(first.pid, func() (err error) {
		hours, err = b.measure(sides[1:], work)
		return err
	})
	return append([]hour{hourOf(first.name, spent, first.aws.TakeUsage(), b.database.Changed()-before)}, hours...), err
}

// change changes the database for a span of time.
func (b *databaseBench) change(ctx context.Context, span time.Duration) error {
	tick := time.Tick(time.Second)
	return b.producer.Produce(ctx, func(yield func(*kgo.Record) bool) {
		for range int(span.Seconds()) {
			<-tick
			for record := range b.database.Records(b.rate) {
				if !yield(record) || ctx.Err() != nil {
					return
				}
			}
		}
	})
}

func (b *databaseBench) awaitGroup(ctx context.Context, group string) error {
	for _, orders := range b.database.Tables {
		if err := b.kafka.AwaitGroup(ctx, group, orders.Topic()); err != nil {
			return err
		}
	}
	return nil
}
