// Package pipeline moves records through the sink's stages, for any number of tables:
//
//	a source → Input → decode → cut → batch.Write → batch.Commit
//
// It decides when each stage runs, when a table is loaded, created or evolved, and what follows a
// failure. It has no Kafka client: a source opens inputs and adds ranges of records to them.
//
// One goroutine, that of Run, owns all state and does no I/O. Every stage runs as a job on another
// goroutine, with plain inputs, and reports back. The source's log is the only buffer: after a failure
// a table drops what it holds, and its cursors ask for the same offsets again.
package pipeline

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"frazil/internal/lake"
	"frazil/internal/memory"
	"frazil/internal/retry"
	"frazil/schema"
)

// jobsPerLake bounds the loads, writes and commits that run at once in one catalog.
const jobsPerLake = 16

// Options configure a Pipeline.
type Options struct {
	Decoding schema.Options
	// Interval is the longest that a record waits for its commit to begin.
	Interval time.Duration
	// BatchRecords, if positive, is the most records that a commit waits for.
	BatchRecords int
	Backoff      retry.Backoff
	// Patience is the number of failures in a row that stop a table for good. Zero means none do.
	Patience int

	Budget  *memory.Budget
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// soon is the interval for tables that have something to make up for.
func (o Options) soon() time.Duration { return 4 * o.Backoff.First }

// GivesUp reports whether a job of limited patience has had enough. A refusal is not likely to pass.
func (o Options) GivesUp(f Failures) bool {
	const refusals = 3
	refused := errors.Is(f.Err, fs.ErrPermission) ||
		errors.Is(f.Err, syscall.EROFS) || errors.Is(f.Err, syscall.ENOTDIR)
	return o.Patience > 0 && (f.Count >= o.Patience || refused && f.Count >= refusals)
}

// Failures is a run of failures of one kind of work.
type Failures struct {
	Err   error // the last
	Count int
	// Retry is when to try again.
	Retry time.Time
}

// Add counts a failure, and reports whether it is more than a single one, as when a leader moves.
func (f *Failures) Add(err error, backoff retry.Backoff) (lasting bool) {
	f.Err, f.Count = err, f.Count+1
	f.Retry = time.Now().Add(backoff.Delay(f.Count))
	return f.Count > 1
}

// Pipeline is a set of targets, their inputs and their jobs.
type Pipeline struct {
	Options
	targets []*Target
	inputs  map[string]int // how many each topic has
	metrics meters
	decoders

	// Jobs outlive the source's context, so that a stop can still commit.
	ctx     context.Context
	abort   context.CancelFunc
	reports chan func()
	woken   chan struct{}
	jobs    int
	working map[*lake.Lake]int
	// apart has the latest failures to commit several tables of a catalog at once.
	apart map[*lake.Lake]Failures

	held   int64 // of the budget, by all targets
	queued int64 // the part of that which is not cut yet
}

// New returns a pipeline whose jobs get the values of ctx.
func New(ctx context.Context, options Options) (*Pipeline, error) {
	p := &Pipeline{
		Options: options, inputs: map[string]int{}, metrics: newMeters(options.Metrics),
		reports: make(chan func()), woken: make(chan struct{}, 1),
		working: map[*lake.Lake]int{}, apart: map[*lake.Lake]Failures{},
	}
	p.ctx, p.abort = context.WithCancel(context.WithoutCancel(ctx))
	return p, p.initDecoders()
}

// Targets returns the targets in the order in which they were added.
func (p *Pipeline) Targets() []*Target { return p.targets }

// Source is the first stage. It is called whenever anything has happened, to see to its inputs. It returns
// whether the work is done, and else when to call it again at the latest; the zero time means never.
type Source func(now time.Time) (wake time.Time, done bool)

// Run drives the stages until the source is done, or returns the cause of ctx. It can be called again.
func (p *Pipeline) Run(ctx context.Context, source Source) error {
	for ctx.Err() == nil {
		now := time.Now()
		wake, done := source(now)
		if done {
			return nil
		}
		wake = Earliest(wake, p.step(now))
		if !p.gather(ctx, now.Add(p.pause())) {
			p.wait(ctx, wake)
		}
	}
	return context.Cause(ctx)
}

// pause returns how long to let reports gather. A step looks at every table, which with many is far more work than
// the one report that woke it. So while they keep up with their topics, they take their steps in rounds.
func (p *Pipeline) pause() time.Duration {
	const perTable, fewest, roundsInInterval = 2 * time.Millisecond, 10, 60
	if len(p.targets) < fewest || slices.ContainsFunc(p.targets, (*Target).isHurried) {
		return 0
	}
	return min(time.Duration(len(p.targets))*perTable, p.Interval/roundsInInterval)
}

// gather takes reports until a time. Meanwhile it only keeps the decoders busy, and the batches that are cut moving.
// It reports whether any came.
func (p *Pipeline) gather(ctx context.Context, until time.Time) (woken bool) {
	for now := time.Now(); now.Before(until) && ctx.Err() == nil; now = time.Now() {
		wake := until
		for _, t := range p.targets {
			if len(t.batches) > 0 && !t.inCatalog && t.hasRoomForJob() {
				wake = Earliest(wake, t.step(now))
			}
		}
		woken = p.wait(ctx, Earliest(wake, p.commitTogether(now), p.dispatch(now))) || woken
	}
	return woken
}

// isHurried reports whether the target has records left to fetch, or an end of reading to come to.
func (t *Target) isHurried() bool {
	for _, c := range t.cursors {
		in := c.input
		if in.end != Forever || in.leaving || c.wants() && max(in.tail(), c.subqueue.Next()) < in.logEnd {
			return true
		}
	}
	return t.squeezed
}

// step starts the jobs that are due, and returns when more will be.
func (p *Pipeline) step(now time.Time) (wake time.Time) {
	p.relieve()
	for _, t := range p.targets {
		wake = Earliest(wake, t.step(now))
	}
	return Earliest(wake, p.commitTogether(now), p.dispatch(now))
}

// Earliest returns the first of some times to wake at. The zero time means never.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// wait returns after the next reports or a call of Wake, and says so; or else at a time, or when ctx ends.
func (p *Pipeline) wait(ctx context.Context, until time.Time) (woken bool) {
	var timeout <-chan time.Time
	if !until.IsZero() {
		timer := time.NewTimer(time.Until(until))
		defer timer.Stop()
		timeout = timer.C
	}
	select {
	case report := <-p.reports:
		report()
	case <-p.woken:
	case <-timeout:
		return false
	case <-ctx.Done():
		return false
	}
	for {
		select {
		case report := <-p.reports:
			report()
		default:
			return true
		}
	}
}

// Go runs a job. What it returns is called on the pipeline's goroutine.
func (p *Pipeline) Go(job func(context.Context) (report func())) {
	p.jobs++
	go func() {
		report := job(p.ctx)
		p.reports <- func() {
			p.jobs--
			if p.ctx.Err() == nil {
				report()
			}
		}
	}()
}

// Post has a function called on the pipeline's goroutine, unless the pipeline closes first. Any
// goroutine may call it.
func (p *Pipeline) Post(f func()) {
	select {
	case p.reports <- f:
	case <-p.ctx.Done():
	}
}

// Wake has the source called soon. Any goroutine may call it.
func (p *Pipeline) Wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// Closed is closed when the pipeline is.
func (p *Pipeline) Closed() <-chan struct{} { return p.ctx.Done() }

// Close ends the jobs, waits for them, and gives up whatever is not committed.
func (p *Pipeline) Close() {
	p.abort()
	for p.jobs > 0 {
		(<-p.reports)()
	}
	p.hold(-p.held)
	for _, t := range p.targets {
		t.meters.forget()
	}
}
