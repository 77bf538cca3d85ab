package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"frazil/cmd/internal/config"
	"frazil/cmd/internal/reload"
	"frazil/compaction"
	"frazil/sink"
)

func init() {
	register(ingestCommands, newRunCommand, config.Named("*"))
}

func newRunCommand(a *app) *cobra.Command {
	var untilCaughtUp bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Keep tables equal to Kafka topics, indexed and compact",
		Long: `Consume topics into Iceberg tables, exactly once. Tables are created from their first events,
and indexed and compacted as they grow. Processes with the same --name share the work.
Without topics it waits for connectors on Kafka Connect's REST API.

SIGTERM or Ctrl-C commits what was read and leaves the consumer group; a second one stops at once.
SIGHUP reads --config again and goes on with its settings, or with the old ones if they are bad.`,
		Example: `  frazil run --topics shop.public.orders --index customer_id
  frazil run --topics-regex 'shop\.public\..*' --dead-letter-topic shop.bad
  frazil run --topics clicks --mode append --partition-by 'day(at)' --until-caught-up
  frazil run --config frazil.yaml
  frazil run --config connector.json --worker-config connect-distributed.properties`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runSink(cmd, a, untilCaughtUp) },
	}
	cmd.Flags().BoolVar(&untilCaughtUp, "until-caught-up", false,
		"Stop at the end offsets seen at the start; exit 1 if a table has stopped")
	return cmd
}

var errNothingToConsume = usagef("there is nothing to consume: give --topics or --topics-regex")

func runSink(cmd *cobra.Command, a *app, untilCaughtUp bool) error {
	ctx := cmd.Context()
	hasTopics := len(config.Topics.Get(a.settings)) > 0 || config.TopicsRegex.Get(a.settings) != nil
	if !untilCaughtUp && (!hasTopics || a.settings.Connector() != nil) {
		return a.runConnectors(ctx)
	}
	if !hasTopics {
		return errNothingToConsume
	}
	reloads := reload.Options{Log: a.log, Metrics: a.metrics}
	if !untilCaughtUp {
		reloads.Signals = a.hangups()
	}
	options, err := a.sinkOptions(ctx)
	if err != nil {
		return err
	}
	options.UntilCaughtUp = untilCaughtUp
	service, err := a.startService(ctx, serviceOptions{listenIfAsked: untilCaughtUp, reloads: !untilCaughtUp})
	if err != nil {
		return err
	}
	job, err := service.sinkJob(options)
	if err != nil {
		return err
	}
	reloads.Load = func(ctx context.Context) (reload.Job, error) { return reloadSink(ctx, cmd, a, service) }
	return reload.Run(ctx, job, reloads)
}

// reloadSink reads the settings again, and makes a sink of them for the catalogs that are open.
func reloadSink(ctx context.Context, cmd *cobra.Command, a *app, service *service) (reload.Job, error) {
	settings, err := config.Load(cmd.Flags(), os.Environ())
	if err != nil {
		return nil, err
	}
	a.stderr.hide(settings.Redactor())
	if names := a.settings.NeedRestart(settings); len(names) > 0 {
		return nil, fmt.Errorf("a change of %s needs a restart", strings.Join(names, ", "))
	}
	options, err := a.child(settings).sinkOptions(ctx)
	if err != nil {
		return nil, err
	}
	return service.sinkJob(options)
}

// sinkOptions returns the options of a sink that writes to every catalog and maintains its tables.
func (a *app) sinkOptions(ctx context.Context) (sink.Options, error) {
	a.warnOfIgnoredKeys()
	options, err := a.settings.SinkOptions()
	if err != nil {
		return options, usage(err)
	}
	options.Kafka, err = a.kafkaOptions()
	if err != nil {
		return options, err
	}
	options.Lakes, err = a.lakes(ctx)
	if err != nil {
		return options, err
	}
	options.LakeNames = a.lakeNames()
	options.Indexer = a.indexer()
	options.Log = a.log
	options.Metrics = a.metrics
	warnOfSections, err := a.settings.GuardSections(ctx, &options)
	if err != nil {
		return options, usage(err)
	}
	time.AfterFunc(time.Minute, warnOfSections)
	a.onExit(warnOfSections)

	upkeep := a.settings.CompactionOptions()
	upkeep.Budget, upkeep.Log, upkeep.Metrics = a.budget, a.log, a.metrics
	upkeep.BesideSink = true
	options.Maintain = compaction.New(a.indexer(), upkeep).Follow
	return options, nil
}
