// Package lake owns frazil's view of Iceberg tables: catalogs, which files and rows are live,
// the offsets that a table holds, and the one commit path.
//
// A Table is a name in a catalog. A Head is that table at one moment and never changes. Every
// write is a function from the current Head to a Change, given to Table.Commit.
package lake

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/catalog/rest"
	"github.com/apache/iceberg-go/table"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"frazil/internal/memory"
	"frazil/internal/metrics"
	"frazil/internal/parquet"
	"frazil/internal/storage"
)

// parallelRequests bounds the storage requests that one operation has under way.
const parallelRequests = 32

// Backend is a catalog with the storage of its tables.
type Backend struct {
	Catalog Catalog
	// Store serves the index and, unless TableStore is set, the tables.
	Store storage.Store
	// TableStore, if set, gives the store for one table's own files, as vended credentials need.
	// It is called each time the table's metadata changes.
	TableStore func(context.Context, *table.Table) (storage.Store, error)
	// Warehouse is a folder that frazil may write to, or empty if there is none.
	Warehouse string
	// PlacesTables is set if frazil rather than the catalog chooses new tables' folders.
	PlacesTables bool
	// CompressesMetadata is set if new tables are to have their metadata files in gzip.
	CompressesMetadata bool
	// SelfMaintaining is set if the service compacts and expires tables itself.
	SelfMaintaining bool
	// LowerCaseNames is set if names of tables and columns must be in lower case.
	LowerCaseNames bool
	// Close, if set, releases the catalog's connections.
	Close func() error
}

// WithStore returns the backend with another store, which the embedded or a SQL catalog then uses
// for metadata files too.
func (b Backend) WithStore(store storage.Store) Backend {
	b.Store = store
	if tables, ok := b.Catalog.(interface{ withStore(storage.Store) Catalog }); ok {
		b.Catalog = tables.withStore(store)
	}
	return b
}

// Options configures a Lake. The zero value works.
type Options struct {
	// IndexLocation overrides where shards are kept. By default that is where the table
	// remembers, or else the folder _index in the warehouse.
	IndexLocation string
	// FallbackIndexLocation serves when there is no other. Tables do not remember it.
	FallbackIndexLocation string

	Budget  *memory.Budget
	Log     *slog.Logger
	Metrics prometheus.Registerer
	Now     func() time.Time
}

// Lake is the tables of one catalog. It is safe for concurrent use.
type Lake struct {
	backend Backend
	options Options
	catalog Catalog
	store   storage.Store
	rows    *parquet.Reader

	heads      *memory.Cache[*Table, *Head]
	manifests  *memory.Cache[manifestID, []*File]
	positions  *memory.Cache[fileID, positionsByFile]
	equalities *memory.Cache[uint64, equalityKeys]
	matched    *memory.Cache[matchID, *bitmap]

	attempts      *prometheus.CounterVec
	commitSeconds *prometheus.HistogramVec

	tables   weakMap[Table]
	tidyFrom atomic.Int64 // in Unix milliseconds; see tidyPause
}

// New returns the lake of a backend. It does no I/O.
func New(backend Backend, options Options) *Lake {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	if options.Now == nil {
		options.Now = time.Now
	}
	if options.Budget == nil {
		options.Budget = memory.NewBudget(memory.DefaultSize)
	}
	store := storage.Counted(backend.Store)
	return &Lake{
		backend:    backend,
		options:    options,
		catalog:    boundedCatalog{backend.Catalog},
		store:      store,
		rows:       parquet.NewReader(options.Budget),
		heads:      memory.NewCache[*Table, *Head](options.Budget),
		manifests:  memory.NewCache[manifestID, []*File](options.Budget),
		positions:  memory.NewCache[fileID, positionsByFile](options.Budget),
		equalities: memory.NewCache[uint64, equalityKeys](options.Budget),
		matched:    memory.NewCache[matchID, *bitmap](options.Budget),
		attempts: metrics.Counter(options.Metrics, "frazil_catalog_commit_attempts_total",
			"Attempts to commit to a table, by outcome: committed, conflict or failed.", "table", "outcome"),
		commitSeconds: metrics.Histogram(options.Metrics, "frazil_catalog_commit_seconds",
			"Time from asking for a commit to its end, queueing and retries included."),
	}
}

// Close releases the catalog's connections.
func (l *Lake) Close() error {
	if l.backend.Close == nil {
		return nil
	}
	return l.backend.Close()
}

// Catalog returns the catalog, with a deadline on every call.
func (l *Lake) Catalog() Catalog { return l.catalog }

// Store returns the storage for everything but tables' own files, for which see Head.Store.
func (l *Lake) Store() storage.Store { return l.store }

// Warehouse returns the folder that new tables go below, or "" if only the catalog knows it.
func (l *Lake) Warehouse() string { return l.backend.Warehouse }

// Budget returns the memory budget that the lake's caches count against.
func (l *Lake) Budget() *memory.Budget { return l.options.Budget }

// Now returns the time by the lake's clock.
func (l *Lake) Now() time.Time { return l.options.Now() }

// SelfMaintaining reports whether the catalog's service compacts and expires tables itself.
func (l *Lake) SelfMaintaining() bool { return l.backend.SelfMaintaining }

// LowerCaseNames reports whether the catalog needs column names in lower case.
func (l *Lake) LowerCaseNames() bool { return l.backend.LowerCaseNames }

// IndexLocation returns the folder for the shards of tables that remember no other.
func (l *Lake) IndexLocation() string {
	if shared := l.sharedIndexLocation(); shared != "" {
		return shared
	}
	return l.options.FallbackIndexLocation
}

func (l *Lake) sharedIndexLocation() string {
	if l.options.IndexLocation == "" && l.backend.Warehouse != "" {
		return storage.Join(l.backend.Warehouse, "_index")
	}
	return l.options.IndexLocation
}

// TableName returns the catalog's name for a table. A name without a namespace is in "default", and
// some catalogs fold letter case. Names with the same result are one table.
func (l *Lake) TableName(name string) string {
	if !strings.Contains(name, ".") {
		name = "default." + name
	}
	if l.backend.LowerCaseNames {
		name = strings.ToLower(name)
	}
	return name
}

// Table returns the table of a name such as "shop.orders", whether or not it exists. All who use
// one table at the same time get the same Table.
func (l *Lake) Table(name string) *Table {
	name = l.TableName(name)
	return l.tables.intern(name, &Table{lake: l, name: name, lock: semaphore.NewWeighted(1)})
}

// Tables returns the sorted names of the tables in all namespaces, nested ones included.
func (l *Lake) Tables(ctx context.Context) ([]string, error) {
	namespaces, err := l.catalog.ListNamespaces(ctx, nil)
	if err != nil {
		return nil, err
	}
	var names []string
	seen := map[string]bool{}
	for i := 0; i < len(namespaces); i++ {
		namespace := namespaces[i]
		name := strings.Join(namespace, ".")
		if seen[name] {
			continue
		}
		seen[name] = true
		for identifier, err := range l.catalog.ListTables(ctx, namespace) {
			if errors.Is(err, catalog.ErrNoSuchNamespace) {
				break // dropped meanwhile, or only the parent of others
			}
			if err != nil {
				return nil, err
			}
			names = append(names, strings.Join(identifier, "."))
		}
		// A REST catalog without nested namespaces refuses this question. Any other error may hide tables.
		children, err := l.catalog.ListNamespaces(ctx, namespace)
		if err != nil && !errors.Is(err, catalog.ErrNoSuchNamespace) && !isRefusal(err) {
			return nil, err
		}
		namespaces = append(namespaces, children...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func isRefusal(err error) bool {
	return errors.Is(err, rest.ErrBadRequest) || errors.Is(err, errors.ErrUnsupported)
}
