package lake

import (
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	iceio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"frazil/internal/storage"
)

const metadataSuffix = ".metadata.json"

// MetadataFiles reads and writes metadata.json files, for a catalog that keeps no more than a
// pointer to each table's newest one and can swap it atomically.
//
// iceberg-go has the same inside its catalogs, but loses what it does not know of a file,
// percent-encodes the paths, which other engines take literally, and reads the file for every call.
type MetadataFiles struct {
	store storage.Store
	// inUse has the files that some Head still holds, by location. Metadata files never change, so
	// a pointer that has not moved needs no read.
	inUse *weakMap[document]
	// reading has a lock for each file that is being read, so that those who want it at once parse it once.
	reading *weakMap[semaphore.Weighted]
}

// NewMetadataFiles returns the metadata files in a store.
func NewMetadataFiles(store storage.Store) MetadataFiles {
	return MetadataFiles{storage.Counted(store), new(weakMap[document]), new(weakMap[semaphore.Weighted])}
}

// Load reads the table whose metadata is at location.
func (m MetadataFiles) Load(ctx context.Context, name table.Identifier, location string) (*table.Table, error) {
	if metadata := m.inUse.get(location); metadata != nil {
		return m.table(name, metadata, location), nil
	}
	lock := m.reading.intern(location, semaphore.NewWeighted(1))
	if err := lock.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer lock.Release(1)
	if metadata := m.inUse.get(location); metadata != nil {
		return m.table(name, metadata, location), nil
	}
	stored, err := readMetadataFile(ctx, m.store, location)
	if err != nil {
		return nil, err
	}
	metadata, err := parseDocument(stored)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", location, err)
	}
	return m.table(name, metadata, location), nil
}

// Create writes a new table's first metadata file, in folder unless the options name another.
func (m MetadataFiles) Create(
	ctx context.Context, name table.Identifier, folder string, schema *iceberg.Schema,
	options ...catalog.CreateTableOpt,
) (*table.Table, error) {
	config := catalog.NewCreateTableCfg()
	config.Location = folder
	for _, option := range options {
		option(&config)
	}
	metadata, err := table.NewMetadata(schema,
		config.PartitionSpec, config.SortOrder, config.Location, config.Properties)
	if err != nil {
		return nil, err
	}
	first, err := newDocument(metadata, nil, nil)
	if err != nil {
		return nil, err
	}
	return m.write(ctx, name, first, 0)
}

// Update checks the requirements against current and writes the metadata file that follows it.
// Whatever the updates do not change stays as current's file has it.
func (m MetadataFiles) Update(
	ctx context.Context, current *table.Table, requirements []table.Requirement, updates []table.Update,
) (*table.Table, error) {
	before, err := asDocument(current.Metadata())
	if err != nil {
		return nil, err
	}
	for _, requirement := range requirements {
		if err := requirement.Validate(before.Metadata); err != nil {
			return nil, fmt.Errorf("%w: %w", table.ErrCommitFailed, err)
		}
	}
	after, err := before.update(updates, current.MetadataLocation())
	if err != nil {
		return nil, err
	}
	if err := checkSuccession(before.Metadata, after.Metadata, updates); err != nil {
		return nil, fmt.Errorf("%w: %w", table.ErrCommitFailed, err)
	}
	return m.write(ctx, current.Identifier(), after, metadataVersion(current.MetadataLocation())+1)
}

var versionInName = regexp.MustCompile(`^v?(\d+)[-.]`)

// metadataVersion returns the number in a metadata file's name, or 0 if it has none.
func metadataVersion(location string) (version int) {
	if match := versionInName.FindStringSubmatch(path.Base(location)); match != nil {
		version, _ = strconv.Atoi(match[1])
	}
	return version
}

// checkSuccession refuses what no requirement can express and iceberg-go lets pass: a snapshot
// without a parent that takes a used sequence number (rule 1), and the expiry of a snapshot that
// was tagged meanwhile.
func checkSuccession(before, after table.Metadata, updates []table.Update) error {
	if head := after.CurrentSnapshot(); head != nil && before.Version() > 1 &&
		before.SnapshotByID(head.SnapshotID) == nil && head.SequenceNumber <= before.LastSequenceNumber() {
		return fmt.Errorf("sequence number %d is not above the last, %d",
			head.SequenceNumber, before.LastSequenceNumber())
	}
	var lost []string
	for name := range before.Refs() {
		if after.SnapshotByName(name) == nil {
			lost = append(lost, name)
		}
	}
	removals := slices.DeleteFunc(slices.Clone(updates), func(u table.Update) bool {
		return u.Action() != table.UpdateRemoveSnapshotRef
	})
	if len(lost) > len(removals) {
		return fmt.Errorf("the snapshots of %q cannot all be expired", lost)
	}
	return nil
}

func (m MetadataFiles) write(
	ctx context.Context, name table.Identifier, metadata *document, version int,
) (*table.Table, error) {
	content, suffix, err := metadata.encode()
	if err != nil {
		return nil, err
	}
	location := storage.Join(metadataFolder(metadata), fmt.Sprintf("%05d-%s%s", version, uuid.New(), suffix))
	if err := storage.Put(ctx, m.store, location, content); err != nil {
		return nil, err
	}
	return m.table(name, metadata, location), nil
}

func (m MetadataFiles) table(name table.Identifier, metadata *document, location string) *table.Table {
	open := func(ctx context.Context) (iceio.IO, error) { return FileIO(ctx, m.store), nil }
	return table.New(name, m.inUse.intern(location, metadata), location, open, nil)
}
