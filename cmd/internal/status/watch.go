package status

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"frazil/internal/lake"
	"frazil/sink"
)

const (
	sampleInterval = time.Second
	maxLagSamples  = 120
	// The history of lag grows coarser with age, until it spans maxLagSamples of these.
	coarsestSample = 3 * time.Minute
	writeTimeout   = 10 * time.Second
)

// Watched is the part of a sink.Sink that a Monitor watches.
type Watched interface {
	Status() []sink.TableStatus
	Ready() error
}

// watch follows one sink of this process.
type watch struct {
	monitor      *Monitor
	sink         Watched
	catalogs     []Catalog
	name         string
	follower     bool
	member, host string

	mu      sync.Mutex
	history map[tableKey]*lagHistory

	published map[tableKey]*publication // used by one publish at a time
}

// publication is the stored note of one table.
type publication struct {
	path   string // empty until it is first written
	last   *note
	loaded time.Time // when the table last was
	failed bool      // the last write
	warned bool
}

// Watch makes the monitor report on a sink, count it in Ready, and keep its notes up to date in
// the catalogs that it writes to. Call stop when the sink has ended: it writes the last notes.
func (m *Monitor) Watch(name string, s Watched, catalogs []Catalog) (stop func()) {
	return m.start(&watch{sink: s, catalogs: catalogs, name: name})
}

func (m *Monitor) start(w *watch) (stop func()) {
	w.monitor = m
	w.member = strings.ToLower(rand.Text()[:12])
	w.host, _ = os.Hostname() // only for people to read
	w.history, w.published = map[tableKey]*lagHistory{}, map[tableKey]*publication{}
	m.mu.Lock()
	m.watches = append(m.watches, w)
	m.mu.Unlock()

	ctx, cancel := context.WithCancel(context.Background())
	var loops sync.WaitGroup
	// Two loops, so that lag is still sampled while storage is down.
	loops.Go(func() { every(ctx, sampleInterval, w.sample) })
	loops.Go(func() { every(ctx, sampleInterval, func() { w.publish(ctx, false) }) })
	return sync.OnceFunc(func() {
		cancel()
		loops.Wait()
		w.publish(context.Background(), true)
		for key := range w.published {
			m.gauges.forget(key)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		m.watches = slices.DeleteFunc(slices.Clone(m.watches), func(other *watch) bool { return other == w })
	})
}

func every(ctx context.Context, interval time.Duration, do func()) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ticks:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// Ready returns why a watched sink is not healthy, or nil.
func (m *Monitor) Ready() (err error) {
	for _, w := range m.watching() {
		err = errors.Join(err, w.sink.Ready())
	}
	return err
}

func (m *Monitor) watching() []*watch {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watches
}

// localNotes returns what this process's sinks and followers say now about their tables.
func (m *Monitor) localNotes() map[tableKey][]*note {
	notes := map[tableKey][]*note{}
	for _, w := range m.watching() {
		for key, n := range w.notes() {
			notes[key] = append(notes[key], n)
		}
	}
	return notes
}

func (w *watch) notes() map[tableKey]*note {
	tables := w.sink.Status()
	now := time.Now().UTC()
	w.mu.Lock()
	defer w.mu.Unlock()
	notes := make(map[tableKey]*note, len(tables))
	for _, t := range tables {
		key := tableKey{t.Catalog, t.Table}
		n := &note{
			Version: noteVersion, Sink: w.name, Follower: w.follower, Member: w.member, Host: w.host,
			Process: thisProcess(), Written: now, TableStatus: t, seen: now,
		}
		n.Cause = w.monitor.options.Redact(n.Cause)
		if history := w.history[key]; history != nil && !w.follower {
			n.LagHistory = slices.Clone(history.samples)
		}
		notes[key] = n
	}
	return notes
}

func (w *watch) sample() {
	tables := w.sink.Status()
	now := time.Now().UTC().Truncate(time.Second)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range tables {
		key := tableKey{t.Catalog, t.Table}
		if w.history[key] == nil {
			w.history[key] = &lagHistory{step: sampleInterval}
		}
		w.history[key].add(LagSample{now, t.Lag})
	}
}

type lagHistory struct {
	step    time.Duration
	samples []LagSample
}

func (h *lagHistory) add(sample LagSample) {
	if last := len(h.samples) - 1; last >= 0 && sample.Time.Sub(h.samples[last].Time) < h.step {
		h.samples[last].Lag = max(h.samples[last].Lag, sample.Lag)
		return
	}
	if len(h.samples) == maxLagSamples && h.step >= coarsestSample {
		h.samples = slices.Delete(h.samples, 0, 1)
	} else if len(h.samples) == maxLagSamples {
		for i := range maxLagSamples / 2 {
			h.samples[i] = LagSample{h.samples[2*i].Time, max(h.samples[2*i].Lag, h.samples[2*i+1].Lag)}
		}
		h.samples, h.step = h.samples[:maxLagSamples/2], 2*h.step
	}
	h.samples = append(h.samples, sample)
}

// publish writes the notes that are due, and removes those of tables that went to another member.
// A follower that shuts down leaves none. The gauges are set in every idleInterval, whatever the notes' pace.
func (w *watch) publish(ctx context.Context, exited bool) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	current := w.notes()
	if exited && w.follower {
		clear(current)
	}
	for key, n := range current {
		n.Exited = exited
		if every := intervalOf(len(current)); every > idleInterval {
			n.Every = int64(every.Seconds())
		}
		if w.published[key] == nil {
			w.published[key] = &publication{loaded: time.Now()}
		}
	}
	var writes errgroup.Group
	writes.SetLimit(8)
	for key, p := range w.published {
		n := current[key]
		if n == nil {
			delete(w.published, key)
			w.monitor.gauges.forget(key)
		}
		i := slices.IndexFunc(w.catalogs, func(c Catalog) bool { return c.Name == key.catalog })
		due := p.isDue(n, len(current))
		if i < 0 || !due && time.Since(p.loaded) < idleInterval {
			continue
		}
		writes.Go(func() error {
			table := w.catalogs[i].Lake.Table(key.table)
			if due {
				w.publishNote(ctx, table, p, n)
			} else if head, err := p.load(ctx, table); err == nil {
				w.monitor.gauges.set(key, head)
			}
			return nil
		})
	}
	_ = writes.Wait() // failures are logged
}

// publishNote writes n, or removes the member's note if n is nil. It also sets the table's gauges.
func (w *watch) publishNote(ctx context.Context, table *lake.Table, p *publication, n *note) {
	p.last = n
	head, err := p.load(ctx, table)
	switch {
	case n == nil && p.path == "":
		return
	case n == nil:
		err = table.Lake().Store().Delete(ctx, p.path)
	case err == nil:
		w.monitor.gauges.set(tableKey{n.Catalog, n.Table}, head)
		isFirst := p.path != notePath(head, w.member)
		p.path = notePath(head, w.member)
		err = writeNote(ctx, table.Lake().Store(), p.path, n)
		if isFirst {
			removeDeadNotes(ctx, head, n)
		}
	case p.path != "":
		// While the catalog is down the note still goes where it went before, to say just that.
		err = writeNote(ctx, table.Lake().Store(), p.path, n)
	}
	p.failed = err != nil
	if err != nil && !errors.Is(err, lake.ErrNoTable) && !errors.Is(err, context.Canceled) && !p.warned {
		p.warned = true
		w.monitor.options.Log.Warn("'frazil status' in other processes will not see this one",
			"table", table.Name(), "error", err)
	}
}

// load returns a head that is newer than the last.
func (p *publication) load(ctx context.Context, table *lake.Table) (*lake.Head, error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout/2) // the rest is for the note
	defer cancel()
	head, _, err := table.HeadSince(ctx, p.loaded)
	p.loaded = time.Now()
	return head, err
}

func (p *publication) isDue(n *note, tables int) bool {
	if n == nil || p.last == nil || n.Exited || n.State != p.last.State {
		return true
	}
	age := n.Written.Sub(p.last.Written)
	changed := n.Cause != p.last.Cause || n.Lag != p.last.Lag || n.Commits != p.last.Commits
	return age >= p.last.interval() || p.failed && age >= busyInterval ||
		changed && (age >= intervalOf(tables) || p.path == "")
}
