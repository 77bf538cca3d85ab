package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"frazil/testenv/workload"
)

// peerRows are the parts of the comparison, each of which can run by itself. With -folder, the table
// also shows what earlier runs measured.
var peerRows = []struct {
	name    string
	measure func(*peersBench, context.Context) error
}{
	{"ingest", (*peersBench).besideSinks},
	{"avro", (*peersBench).besideSinksOnAvro},
	{"json", (*peersBench).besideJSON},
	{"cores", (*peersBench).onTwoCores},
	{"compaction", (*peersBench).compaction},
	{"merge", (*peersBench).merge},
	{"scan", (*peersBench).scan},
	{"lookup", (*peersBench).lookup},
}

func init() {
	register("peers", "beside Kafka Connect, Flink, Spark, DuckDB and PyIceberg, on a real broker", func(flags *flag.FlagSet) func(context.Context, *rig) error {
		var b peersBench
		var names []string
		for _, row := range peerRows {
			names = append(names, row.name)
		}
		rows := flags.String("rows", strings.Join(names, ","), "what to measure, with commas")
		chart := flags.String("chart", "", "draw the figures in this SVG `file`")
		flags.StringVar(&b.kept, "folder", "", "keep the large tables and the figures in this `folder`, and go on with those that are there")
		flags.BoolVar(&b.alone, "alone", false, "leave the peers out of ingest and compaction, as for a profile")
		flags.BoolVar(&b.noSpark, "no-spark", false, "leave Spark out of compaction")
		flags.IntVar(&b.runs, "runs", 3, "measured runs of each side; the median is shown")
		flags.IntVar(&b.events, "events", 600_000, "events in the topics of ingest, avro and json")
		flags.IntVar(&b.backlog, "backlog", 4_000_000, "events in the topic of cores")
		flags.DurationVar(&b.interval, "interval", 10*time.Second, "everyone's commit interval")
		flags.StringVar(&b.heap, "heap", "2g", "the largest heap of Kafka Connect and Flink")
		flags.IntVar(&b.tableMB, "table-mb", 1000, "the least size of the tables to compact and to merge")
		flags.IntVar(&b.commits, "commits", 120, "commits to the tables that Spark scans")
		flags.IntVar(&b.lookupRows, "lookup-rows", 20_160_000, "rows in the table of the lookup")
		return func(ctx context.Context, r *rig) error {
			b.rig = r
			chosen := strings.FieldsFunc(*rows, func(c rune) bool { return c == ',' })
			for _, name := range chosen {
				if !slices.Contains(names, name) {
					return fmt.Errorf("there is no row %q; choose from %s", name, strings.Join(names, ", "))
				}
			}
			return b.run(ctx, chosen, *chart)
		}
	})
}

// peersBench measures frazil and its peers on the same inputs. docs/peers.md gives the method.
type peersBench struct {
	*rig
	kept                         string
	runs, events, backlog        int
	tableMB, commits, lookupRows int
	interval                     time.Duration
	heap                         string
	alone, noSpark               bool

	figures figures
	startUp cost             // of frazil
	orders  *workload.Orders // in the topic that the sinks share, once that is made
}

func (b *peersBench) run(ctx context.Context, rows []string, chart string) (err error) {
	if runtime.GOOS != "linux" {
		return errors.New("peers reads other processes' CPU time from /proc, so it needs Linux")
	}
	if b.runs < 1 {
		return errors.New("-runs must be at least 1")
	}
	if b.kept == "" {
		b.kept = b.scratch
	}
	if b.kept, err = filepath.Abs(b.kept); err != nil {
		return err
	}
	if err := os.MkdirAll(b.kept, 0o777); err != nil {
		return err
	}
	saved := filepath.Join(b.kept, "figures.json")
	b.figures = figures{}
	if _, err := loadJSON(saved, &b.figures); err != nil {
		return err
	}
	if b.startUp, err = b.measureStartUp(ctx); err != nil {
		return err
	}
	defer b.figures.print()
	for _, row := range peerRows {
		if !slices.Contains(rows, row.name) {
			continue
		}
		if err := row.measure(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		if err := saveJSON(saved, b.figures); err != nil {
			return err
		}
	}
	if chart == "" {
		return nil
	}
	return os.WriteFile(chart, b.figures.chart(), 0o666)
}

// measureStartUp returns the least that frazil takes to print its help.
func (b *peersBench) measureStartUp(ctx context.Context) (least cost, _ error) {
	for run := range 5 {
		command, err := b.command(ctx, b.scratch, "run", "--help")
		if err != nil {
			return least, err
		}
		spent, err := measureCommand(command)
		if err != nil {
			return least, err
		}
		if run == 0 || spent.wall < least.wall {
			least = spent
		}
	}
	log.Printf("frazil's start-up: CPU %.2f s, wall %.3f s", least.cpu.Seconds(), least.wall.Seconds())
	return least, nil
}

// lessStartUp takes frazil's start-up off a run of it, as the peers' is left out too.
func (b *peersBench) lessStartUp(spent cost, err error) (cost, error) {
	spent.cpu, spent.wall = spent.cpu-b.startUp.cpu, spent.wall-b.startUp.wall
	return spent, err
}

// createRealTopic is createTopic on Apache Kafka, which it starts if need be.
func (b *peersBench) createRealTopic(ctx context.Context, orders *workload.Orders, events int) error {
	if err := b.startRealBroker(ctx); err != nil {
		return err
	}
	return b.createTopic(ctx, orders, events)
}

// throughputJVM returns the options of a peer. The parallel collector costs the least CPU.
func throughputJVM(heap string) []string {
	return []string{"-XX:+UseParallelGC", "-Xms256m", "-Xmx" + heap}
}

// zstdLevel is the level that frazil writes with. Iceberg's default, 3, would cost the peers more.
const zstdLevel = "1"

// contender is one side of a comparison.
type contender struct {
	name    string
	warmUps int // runs of the same size that are neither checked nor reported
	run     func(measured bool) (cost, error)
	report  func(runs []cost)
}

// inTurns warms every contender up, and then measures them in turns, so that all meet the same
// drift of a shared machine.
func (b *peersBench) inTurns(contenders ...contender) error {
	for _, c := range contenders {
		for range c.warmUps {
			if _, err := c.runOnce(false); err != nil {
				return err
			}
		}
	}
	runs := make([][]cost, len(contenders))
	for range b.runs {
		for i, c := range contenders {
			spent, err := c.runOnce(true)
			if err != nil {
				return err
			}
			runs[i] = append(runs[i], spent)
		}
	}
	for i, c := range contenders {
		c.report(runs[i])
	}
	return nil
}

func (c contender) runOnce(measured bool) (cost, error) {
	runtime.GC() // or else the last check's garbage is collected beside the run
	spent, err := c.run(measured)
	if err != nil {
		return spent, fmt.Errorf("%s: %w", c.name, err)
	}
	kind := "warm-up"
	if measured {
		kind = "run"
	}
	log.Printf("%s, %s: CPU %.2f s, wall %.3f s, peak %d MiB", c.name, kind, spent.cpu.Seconds(), spent.wall.Seconds(), spent.peakMiB())
	return spent, nil
}

// measureProcess returns the CPU time that a server spends while work runs, and its peak since it started.
func measureProcess(pid int, work func() error) (cost, error) {
	before, err := processCPU(pid)
	if err != nil {
		return cost{}, err
	}
	start := time.Now()
	if err := work(); err != nil {
		return cost{}, err
	}
	wall := time.Since(start)
	after, err := processCPU(pid)
	return cost{wall: wall, cpu: after - before, peakRSS: watchPeak(pid)()}, err
}

func processCPU(pid int) (time.Duration, error) {
	const tick, userField = 10 * time.Millisecond, 11 // counted from after the program's name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(rest)[userField:], " "), &user, &system)
	return (user + system) * tick, err
}
