package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"frazil/testenv/broker"
	"frazil/testenv/check"
	"frazil/testenv/product"
	"frazil/testenv/stack"
	"frazil/testenv/workload"
)

// rig is what all benchmarks share: a scratch folder, and a binary and a broker that are made when
// they are first needed.
type rig struct {
	scratch    string
	binary     product.Binary
	profile    string
	extraFlags []string
	kafka      *broker.Client
	brokerPID  int // of Apache Kafka
	stopKafka  func()
	folders    int
}

func (r *rig) close() {
	if r.kafka != nil {
		r.stopKafka()
	}
}

// folder returns the path of a new folder, which does not exist yet.
func (r *rig) folder(name string) string {
	r.folders++
	return filepath.Join(r.scratch, fmt.Sprintf("%s-%d", name, r.folders))
}

// emptyFolder makes a new folder.
func (r *rig) emptyFolder(name string) (string, error) {
	folder := r.folder(name)
	return folder, os.Mkdir(folder, 0o777)
}

// broker returns the broker, which runs in a process of its own.
func (r *rig) broker() (*broker.Client, error) {
	if r.kafka == nil {
		process, err := broker.Spawn()
		if err != nil {
			return nil, err
		}
		r.kafka, r.stopKafka = process.Client, func() { _ = process.Close() }
	}
	return r.kafka, nil
}

// startRealBroker makes Apache Kafka the broker, unless there is one.
func (r *rig) startRealBroker(ctx context.Context) error {
	if r.kafka != nil {
		return nil
	}
	folder, err := r.emptyFolder("kafka")
	if err != nil {
		return err
	}
	kafka, err := stack.StartKafka(ctx, folder, nil)
	if err != nil {
		return err
	}
	client, err := broker.Dial(kafka.Addr)
	if err != nil {
		kafka.Kill()
		return err
	}
	r.kafka, r.brokerPID, r.stopKafka = client, kafka.PID(), func() { client.Close(); kafka.Kill() }
	return nil
}

// createTopic creates a workload's topic and produces its first events.
func (r *rig) createTopic(ctx context.Context, orders *workload.Orders, events int, producer ...kgo.Opt) error {
	kafka, err := r.broker()
	if err != nil {
		return err
	}
	if err := kafka.CreateTopic(ctx, orders.Topic(), orders.Partitions()); err != nil {
		return err
	}
	client, err := broker.Dial(kafka.Addr(), producer...)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Produce(ctx, orders.Records(events))
}

// command prepares a run of frazil on a warehouse, with a state folder that belongs to it.
func (r *rig) command(ctx context.Context, warehouse string, args ...string) (_ *exec.Cmd, err error) {
	if r.binary == "" {
		if r.binary, err = product.Build(ctx, r.scratch); err != nil {
			return nil, err
		}
	}
	common := []string{"--warehouse", warehouse, "--state-dir", warehouse + ".state"}
	if r.kafka != nil {
		common = append(common, "--brokers", r.kafka.Addr())
	}
	return r.binary.Command(ctx, slices.Concat(args[:1], common, args[1:], r.extraFlags)...), nil
}

// frazil runs the binary to its end and returns what that cost, and its standard output. Its log is
// added to <warehouse>.log.
func (r *rig) frazil(ctx context.Context, warehouse string, args ...string) (cost, []byte, error) {
	command, err := r.command(ctx, warehouse, args...)
	if err != nil {
		return cost{}, nil, err
	}
	if r.profile != "" {
		command.Args = append(command.Args, "--cpu-profile", r.profile)
	}
	log, err := os.OpenFile(warehouse+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return cost{}, nil, err
	}
	defer log.Close()
	var stdout bytes.Buffer
	command.Stdout, command.Stderr = &stdout, log
	spent, err := measureCommand(command)
	if err != nil {
		text, _ := os.ReadFile(log.Name())
		return spent, nil, fmt.Errorf("%s: %w\n%s", command, err, text[max(0, len(text)-4000):])
	}
	return spent, stdout.Bytes(), nil
}

// catchUp consumes a workload's topic to its end.
func (r *rig) catchUp(ctx context.Context, warehouse string, orders *workload.Orders, flags ...string) (cost, error) {
	spent, _, err := r.frazil(ctx, warehouse, slices.Concat([]string{"run", "--until-caught-up"}, orders.Flags(), flags)...)
	return spent, err
}

// verify compares a workload's upsert table with its model.
func verify(ctx context.Context, warehouse string, orders *workload.Orders) error {
	table, err := check.Open(ctx, warehouse, orders.Table())
	if err == nil {
		err = check.Upserts(ctx, table, orders)
	}
	if err != nil {
		return fmt.Errorf("check %s: %w", orders.Table(), err)
	}
	return nil
}
