// Package compaction keeps Iceberg tables healthy beside their writers. It
// merges small files, rewrites those with many deleted rows, converts
// equality deletes, expires snapshots, removes orphans and applies retention.
//
// Any number of compactors and sinks may work on one table, in any number of
// processes. They meet only in the table's commits.
package compaction

import (
	"cmp"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"frazil/indexer"
	"frazil/internal/lake"
	"frazil/internal/memory"
)

// Options configure a Compactor. The zero value is usable.
type Options struct {
	// Policy returns the policy of the table with the given name.
	Policy func(table string) Policy
	// CPUShare is the part of the machine that rewrites may use, over all
	// tables. Zero means all of it.
	CPUShare float64
	// Interval is the longest that Follow waits between two looks at a table.
	Interval time.Duration
	// BesideSink is set if a sink in this process commits to the tables and keeps loading them. Follow then goes
	// by what that sees, and seldom asks the catalog itself.
	BesideSink bool
	// Prices default to DefaultPrices.
	Prices Prices
	// StateDir takes the spills of large sorts. Empty means the system's
	// temporary folder.
	StateDir string

	Budget  *memory.Budget
	Log     *slog.Logger
	Metrics prometheus.Registerer
}

// defaultInterval is the default of Options.Interval.
const defaultInterval = 30 * time.Second

// Compactor maintains any number of tables within one share of CPU and
// memory. It is safe for concurrent use.
type Compactor struct {
	options Options
	indexer *indexer.Indexer
	workers *workers
	metrics instruments
	host    string

	mu       sync.Mutex
	catalogs map[*lake.Lake]*catalogState
}

// New returns a Compactor that writes shards for its output through x.
func New(x *indexer.Indexer, options Options) *Compactor {
	if options.Policy == nil {
		options.Policy = func(string) Policy { return Policy{} }
	}
	options.Interval = cmp.Or(options.Interval, defaultInterval)
	options.Prices = cmp.Or(options.Prices, DefaultPrices())
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	host, _ := os.Hostname()
	return &Compactor{
		options:  options,
		indexer:  x,
		workers:  newWorkers(cmp.Or(options.CPUShare, 1), options.Budget),
		metrics:  newInstruments(options.Metrics),
		host:     host,
		catalogs: map[*lake.Lake]*catalogState{},
	}
}

// RunOptions say how far one run goes.
type RunOptions struct {
	// Full merges all small files of each partition and leaves no delete file.
	Full bool
	// OnlyConvert turns equality deletes into position deletes, and rewrites no data file.
	OnlyConvert bool
	// Progress, if set, is told the bytes of input that are done and planned.
	// The total grows when a pass makes work for another.
	Progress func(done, total int64)
}
