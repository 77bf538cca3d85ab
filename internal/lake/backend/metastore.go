package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"

	"frazil/internal/lake"
	"frazil/internal/storage"
)

// metastore is Glue or Hive: databases of entries, each of which points to a table's metadata. An
// entry is of type E, which keeps whatever the service sent.
type metastore[E any] interface {
	// entry returns the entry of a table of any kind, with its parameters.
	entry(ctx context.Context, name table.Identifier) (E, map[string]string, error)
	// takeRecent returns an entry that was read a moment ago, and only if swap would notice any change to it.
	takeRecent(name table.Identifier) (entry E, parameters map[string]string)
	create(ctx context.Context, t *table.Table) error
	// swap points old, which was read for current, to next. It fails with table.ErrCommitFailed
	// if the table has changed since.
	swap(ctx context.Context, old E, current, next *table.Table) error
	rename(ctx context.Context, old E, from, to table.Identifier) error
	drop(ctx context.Context, name table.Identifier) error
	// tables returns the names of a database's Iceberg tables.
	tables(ctx context.Context, database string) ([]string, error)

	createDatabase(ctx context.Context, database string, about databaseInfo) error
	databaseLocation(ctx context.Context, database string) (string, error)
	databases(ctx context.Context) ([]string, error)
	dropDatabase(ctx context.Context, database string) error
}

type databaseInfo struct {
	location, description string
	parameters            map[string]string
}

// metastoreCatalog is the Catalog of a metastore. iceberg-go's catalogs for Glue and Hive build each
// entry anew, and so lose what other programs keep there.
type metastoreCatalog[E any] struct {
	store metastore[E]
	files lake.MetadataFiles
}

const (
	locationParameter = "metadata_location"
	typeParameter     = "table_type"
)

func isIceberg(parameters map[string]string) bool {
	return strings.EqualFold(parameters[typeParameter], "ICEBERG")
}

func checkDatabase(namespace table.Identifier) error {
	if len(namespace) != 1 {
		return &plainError{
			text: fmt.Sprintf("%q cannot be a namespace of this catalog, which has one level of them",
				strings.Join(namespace, ".")),
			kind: lake.ErrDefinition, cause: catalog.ErrNoSuchNamespace,
		}
	}
	return nil
}

// find returns the entry of an Iceberg table and the location of its metadata.
func (c metastoreCatalog[E]) find(ctx context.Context, name table.Identifier) (entry E, location string, err error) {
	if len(name) != 2 {
		return entry, "", fmt.Errorf("%w: %s", catalog.ErrNoSuchTable, strings.Join(name, "."))
	}
	entry, parameters, err := c.store.entry(ctx, name)
	if err == nil && (!isIceberg(parameters) || parameters[locationParameter] == "") {
		err = fmt.Errorf("%s is not an Iceberg table", strings.Join(name, "."))
	}
	return entry, parameters[locationParameter], err
}

func (c metastoreCatalog[E]) LoadTable(ctx context.Context, name table.Identifier) (*table.Table, error) {
	_, location, err := c.find(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.files.Load(ctx, name, location)
}

func (c metastoreCatalog[E]) CreateTable(
	ctx context.Context, name table.Identifier, schema *iceberg.Schema, options ...catalog.CreateTableOpt,
) (*table.Table, error) {
	if err := checkDatabase(catalog.NamespaceFromIdent(name)); err != nil {
		return nil, err
	}
	folder := createConfig(options).Location
	if folder == "" {
		parent, err := c.store.databaseLocation(ctx, name[0])
		if err != nil {
			return nil, err
		}
		folder, err = folderIn(parent, name)
		if err != nil {
			return nil, err
		}
	}
	created, err := c.files.Create(ctx, name, folder, schema, options...)
	if err != nil {
		return nil, err
	}
	return created, c.store.create(ctx, created)
}

func createConfig(options []catalog.CreateTableOpt) catalog.CreateTableCfg {
	config := catalog.NewCreateTableCfg()
	for _, option := range options {
		option(&config)
	}
	return config
}

// folderIn returns the folder of a new table in its database's location, as Java chooses it.
func folderIn(database string, name table.Identifier) (string, error) {
	if database == "" {
		return "", &plainError{
			text: "the database has no location for new tables: set --warehouse", kind: lake.ErrDefinition,
		}
	}
	return storage.Join(database, strings.ReplaceAll(catalog.TableNameFromIdent(name), "/", "_")), nil
}

// RegisterTable enters a table whose metadata exists.
func (c metastoreCatalog[E]) RegisterTable(
	ctx context.Context, name table.Identifier, location string,
) (*table.Table, error) {
	if err := checkDatabase(catalog.NamespaceFromIdent(name)); err != nil {
		return nil, err
	}
	loaded, err := c.files.Load(ctx, name, location)
	if err != nil {
		return nil, err
	}
	return loaded, c.store.create(ctx, loaded)
}

func (c metastoreCatalog[E]) CommitTable(
	ctx context.Context, name table.Identifier, requirements []table.Requirement, updates []table.Update,
) (table.Metadata, string, error) {
	// The caller has nearly always just loaded the table.
	if entry, parameters := c.store.takeRecent(name); isIceberg(parameters) && parameters[locationParameter] != "" {
		metadata, location, err := c.commitOnto(ctx, name, entry, parameters[locationParameter], requirements, updates)
		if !errors.Is(err, table.ErrCommitFailed) {
			return metadata, location, err
		}
	}
	entry, location, err := c.find(ctx, name)
	if err != nil {
		return nil, "", err
	}
	return c.commitOnto(ctx, name, entry, location, requirements, updates)
}

func (c metastoreCatalog[E]) commitOnto(
	ctx context.Context, name table.Identifier, entry E, location string,
	requirements []table.Requirement, updates []table.Update,
) (table.Metadata, string, error) {
	current, err := c.files.Load(ctx, name, location)
	if err != nil {
		return nil, "", err
	}
	next, err := c.files.Update(ctx, current, requirements, updates)
	if err != nil {
		return nil, "", err
	}
	return next.Metadata(), next.MetadataLocation(), c.store.swap(ctx, entry, current, next)
}

func (c metastoreCatalog[E]) RenameTable(ctx context.Context, from, to table.Identifier) (*table.Table, error) {
	if err := checkDatabase(catalog.NamespaceFromIdent(to)); err != nil {
		return nil, err
	}
	if _, err := c.store.databaseLocation(ctx, to[0]); err != nil {
		return nil, err
	}
	entry, _, err := c.find(ctx, from)
	if err != nil {
		return nil, err
	}
	if err := c.store.rename(ctx, entry, from, to); err != nil {
		return nil, err
	}
	return c.LoadTable(ctx, to)
}

func (c metastoreCatalog[E]) DropTable(ctx context.Context, name table.Identifier) error {
	if _, _, err := c.find(ctx, name); err != nil {
		return err
	}
	return c.store.drop(ctx, name)
}

func (c metastoreCatalog[E]) ListTables(
	ctx context.Context, namespace table.Identifier,
) iter.Seq2[table.Identifier, error] {
	return func(yield func(table.Identifier, error) bool) {
		var names []string
		err := checkDatabase(namespace)
		if err == nil {
			names, err = c.store.tables(ctx, namespace[0])
		}
		if err != nil {
			yield(nil, err)
			return
		}
		for _, name := range names {
			if !yield(table.Identifier{namespace[0], name}, nil) {
				return
			}
		}
	}
}

func (c metastoreCatalog[E]) CreateNamespace(
	ctx context.Context, namespace table.Identifier, properties iceberg.Properties,
) error {
	if err := checkDatabase(namespace); err != nil {
		return err
	}
	about := databaseInfo{parameters: map[string]string{}}
	for key, value := range properties {
		switch strings.ToLower(key) {
		case "location":
			about.location = value
		case "comment", "description":
			about.description = value
		default:
			about.parameters[key] = value
		}
	}
	return c.store.createDatabase(ctx, namespace[0], about)
}

func (c metastoreCatalog[E]) ListNamespaces(ctx context.Context, parent table.Identifier) ([]table.Identifier, error) {
	if len(parent) > 0 {
		return nil, nil
	}
	names, err := c.store.databases(ctx)
	var namespaces []table.Identifier
	for _, name := range names {
		namespaces = append(namespaces, table.Identifier{name})
	}
	return namespaces, err
}

func (c metastoreCatalog[E]) DropNamespace(ctx context.Context, namespace table.Identifier) error {
	if err := checkDatabase(namespace); err != nil {
		return err
	}
	return c.store.dropDatabase(ctx, namespace[0])
}

// longestParameter is what the databases of older Hive metastores can hold.
const longestParameter = 4000

// updateParameters brings an entry's parameters from current, which is nil for a new entry, to
// next. They mirror the table's properties, but only those that the commit changes are touched.
func updateParameters(parameters map[string]string, current, next *table.Table) {
	var before iceberg.Properties
	if current != nil {
		before = current.Properties()
	}
	after := next.Properties()
	for key, old := range before {
		if value, kept := after[key]; !kept || value != old {
			delete(parameters, key)
		}
	}
	for key, value := range after {
		if old, had := before[key]; (!had || value != old) && len(value) <= longestParameter {
			parameters[key] = value
		}
	}
	if current != nil {
		parameters["previous_metadata_location"] = current.MetadataLocation()
	}
	if !isIceberg(parameters) {
		parameters[typeParameter] = "ICEBERG"
	}
	parameters[locationParameter] = next.MetadataLocation()
}

func changesSchema(current, next *table.Table) bool {
	return current == nil || current.Schema().ID != next.Schema().ID
}

func changesLocation(current, next *table.Table) bool {
	return current == nil || current.Location() != next.Location()
}

// columnComment returns a column's comment in an entry: the one that it has, unless the commit
// changes the field's doc. Both metastores take one line of 255 characters.
func columnComment(existing string, field iceberg.NestedField, current *table.Table) string {
	doc := strings.Join(strings.Fields(field.Doc), " ")
	if runes := []rune(doc); len(runes) > 255 {
		doc = string(runes[:255])
	}
	if current != nil {
		if old, ok := current.Schema().FindFieldByID(field.ID); ok && old.Doc == field.Doc {
			return cmp.Or(existing, doc)
		}
	}
	return doc
}

// hiveType returns the nearest type that Hive and Glue have. Engines read the true one in the metadata.
func hiveType(t iceberg.Type) string {
	switch t := t.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.Float32Type, iceberg.Float64Type, iceberg.DateType:
		return t.String()
	case iceberg.Int64Type:
		return "bigint"
	case iceberg.TimestampType, iceberg.TimestampTzType, iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return "timestamp"
	case iceberg.BinaryType, iceberg.FixedType:
		return "binary"
	case iceberg.DecimalType:
		return fmt.Sprintf("decimal(%d,%d)", t.Precision(), t.Scale())
	case *iceberg.ListType:
		return "array<" + hiveType(t.Element) + ">"
	case *iceberg.MapType:
		return "map<" + hiveType(t.KeyType) + "," + hiveType(t.ValueType) + ">"
	case *iceberg.StructType:
		var fields []string
		for _, field := range t.FieldList {
			fields = append(fields, field.Name+":"+hiveType(field.Type))
		}
		return "struct<" + strings.Join(fields, ",") + ">"
	}
	return "string"
}
