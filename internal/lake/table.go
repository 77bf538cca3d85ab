package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"frazil/internal/storage"
)

var (
	// ErrNoTable means that the catalog has no table of that name.
	ErrNoTable = catalog.ErrNoSuchTable
	// ErrTableExists means that Create found the name taken, perhaps by its own earlier call.
	ErrTableExists = catalog.ErrTableAlreadyExists
)

// staleReloads is how often a catalog that answers with an older state than it has shown before
// is asked again. After that it is believed: it may have been restored from a backup.
const staleReloads = 3

// Table is a name in a catalog. It is safe for concurrent use.
type Table struct {
	lake *Lake
	name string
	lock *semaphore.Weighted // held while one of this process's commits is under way (rule 1)

	exact atomic.Pointer[exactSchema] // the last schema whose defaults had to be read from the file
	seen  atomic.Pointer[sighting]
}

// sighting says that a metadata file was the table's current one at some moment after a time.
type sighting struct {
	location string
	after    time.Time
}

// Name returns the table's name with its namespace.
func (t *Table) Name() string { return t.name }

// Identifier returns the name as catalogs take it.
func (t *Table) Identifier() table.Identifier { return strings.Split(t.name, ".") }

// Lake returns the lake that the table is in.
func (t *Table) Lake() *Lake { return t.lake }

// RecentHead returns the head that this process saw last, and loads one only if it has none.
func (t *Table) RecentHead(ctx context.Context) (*Head, error) {
	if known, _ := t.lake.heads.Get(t); known != nil {
		return known, nil
	}
	return t.Head(ctx)
}

// Head loads the table's current state. While the table does not change, it usually returns the
// same Head, with all that has been read through it.
func (t *Table) Head(ctx context.Context) (*Head, error) {
	asked := time.Now()
	head, err := t.load(ctx)
	if err == nil {
		t.seen.Store(&sighting{head.location, asked})
	}
	return head, err
}

// HeadSince returns a state that the table has had since a time, and a time after which it is known to have had it.
// It spares the catalog a request if this process has loaded the table or committed to it meanwhile.
func (t *Table) HeadSince(ctx context.Context, since time.Time) (_ *Head, after time.Time, _ error) {
	known, _ := t.lake.heads.Get(t)
	seen := t.seen.Load()
	if known != nil && seen != nil && seen.after.After(since) && seen.location == known.location {
		return known, seen.after, nil
	}
	asked := time.Now()
	head, err := t.Head(ctx)
	return head, asked, err
}

func (t *Table) load(ctx context.Context) (*Head, error) {
	known, _ := t.lake.heads.Get(t)
	for reloads := 0; ; reloads++ {
		loaded, err := t.lake.catalog.LoadTable(ctx, t.Identifier())
		if errors.Is(err, ErrNoTable) || errors.Is(err, catalog.ErrNoSuchNamespace) {
			return nil, fmt.Errorf("%w: %s", ErrNoTable, t.name)
		}
		if err != nil {
			return nil, fmt.Errorf("load table %s: %w", t.name, err)
		}
		if known != nil && known.location == loaded.MetadataLocation() && known.location != "" {
			return known, nil
		}
		if known == nil || !known.isAheadOf(loaded.Metadata()) || reloads == staleReloads {
			return t.remember(ctx, loaded, known)
		}
	}
}

// remember makes the Head of a loaded table and keeps it for the next call of Head.
func (t *Table) remember(ctx context.Context, loaded *table.Table, previous *Head) (*Head, error) {
	store := t.lake.store
	if vend := t.lake.backend.TableStore; vend != nil {
		vended, err := vend(ctx, loaded)
		if err != nil {
			return nil, fmt.Errorf("open the storage of table %s: %w", t.name, err)
		}
		store = storage.Counted(vended)
	}
	head, err := t.newHead(ctx, loaded.Metadata(), loaded.MetadataLocation(), store)
	if err != nil {
		return nil, err
	}
	if previous != nil && previous.UUID() == head.UUID() && previous.SnapshotID() == head.SnapshotID() {
		head.contents = previous.contents
	}
	t.lake.heads.Put(t, head, head.footprint())
	return head, nil
}

// Create creates the table, and its namespace if need be. An error that wraps ErrDefinition will
// not go away by trying again.
func (t *Table) Create(ctx context.Context, definition Definition) (*Head, error) {
	options, err := t.createOptions(ctx, definition)
	if err != nil {
		return nil, fmt.Errorf("create table %s: %w", t.name, err)
	}
	created, err := t.inNamespace(ctx, func() (*table.Table, error) {
		return t.lake.catalog.CreateTable(ctx, t.Identifier(), definition.Schema, options...)
	})
	if err != nil {
		return nil, fmt.Errorf("create table %s: %w", t.name, err)
	}
	head, err := t.remember(ctx, created, nil)
	if err != nil || len(definition.Indexed) == 0 {
		return head, err
	}
	return t.AddIndexes(ctx, definition.Indexed)
}

func (t *Table) createOptions(ctx context.Context, definition Definition) ([]catalog.CreateTableOpt, error) {
	spec, specErr := ParsePartitionSpec(definition.PartitionBy, definition.Schema)
	order, orderErr := parseSortOrder(definition.SortBy, definition.Schema)
	_, indexErr := FindIndexColumns(definition.Schema, definition.Indexed)
	if err := cmp.Or(specErr, orderErr, indexErr, checkNewProperties(definition.Properties)); err != nil {
		return nil, err
	}
	options := []catalog.CreateTableOpt{
		catalog.WithPartitionSpec(&spec),
		catalog.WithSortOrder(order),
		catalog.WithProperties(t.initialProperties(definition)),
	}
	if !t.lake.backend.PlacesTables {
		return options, nil
	}
	folder, err := t.freeFolder(ctx)
	return append(options, catalog.WithLocation(folder)), err
}

func (t *Table) initialProperties(definition Definition) iceberg.Properties {
	properties := iceberg.Properties{table.PropertyFormatVersion: "2", propertyCreated: "1"}
	if !t.lake.backend.SelfMaintaining {
		properties[table.MetadataDeleteAfterCommitEnabledKey] = "true"
		properties[table.MetadataPreviousVersionsMaxKey] = "20"
	}
	if t.lake.backend.CompressesMetadata {
		properties[table.MetadataCompressionKey] = table.MetadataCompressionCodecGzip
	}
	// Other engines' updates must not rewrite files, or every one would need indexing again.
	for _, operation := range []string{"delete", "update", "merge"} {
		properties["write."+operation+".mode"] = "merge-on-read"
	}
	if location := t.lake.sharedIndexLocation(); location != "" {
		properties[propertyIndexLocation] = location
	}
	maps.Copy(properties, definition.Properties)
	if definition.FormatVersion != 0 {
		properties[table.PropertyFormatVersion] = strconv.Itoa(definition.FormatVersion)
	}
	return properties
}

// freeFolder returns a folder that no other table uses. The usual one may belong to a table that
// was renamed, whose files would be this one's orphans.
func (t *Table) freeFolder(ctx context.Context) (string, error) {
	folder := tableFolder(t.lake.backend.Warehouse, t.Identifier())
	for _, err := range t.lake.store.List(ctx, folder, false) {
		if errors.Is(err, errors.ErrUnsupported) {
			err = nil
		}
		return folder + "-" + uuid.NewString()[:8], err
	}
	return folder, nil
}

// tableFolder keeps whatever a name holds from meaning something in a path.
func tableFolder(warehouse string, name table.Identifier) string {
	plain := func(text string) string {
		text = strings.Map(func(r rune) rune {
			if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-') {
				return r
			}
			return '_'
		}, text)
		if text == "" || text[0] == '_' {
			text = "t" + text // engines pass over folders that begin with an underscore
		}
		return text[:min(len(text), 200)]
	}
	namespace := strings.Join(catalog.NamespaceFromIdent(name), ".")
	return storage.Join(warehouse, plain(namespace), plain(catalog.TableNameFromIdent(name)))
}
