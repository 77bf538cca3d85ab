package backend

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"

	"frazil/internal/glue"
	"frazil/internal/lake"
)

// document is a JSON object of Glue's API.
type document = map[string]any

// glueStore is Glue's catalog. A commit swaps on the entry's version id. An update whose answer is
// lost is sent again, and Glue then reports a conflict for a commit that landed: lake's Commit looks
// before it believes any error.
type glueStore struct {
	client      *glue.Client
	catalogID   string
	skipArchive bool // Each commit would use up one of Glue's 100,000 versions of a table.
	recent      *recentEntries
}

func (p properties) glueClient(ctx context.Context) (*glue.Client, error) {
	cfg, err := p.regionalConfig(ctx, "glue")
	if err != nil {
		return nil, err
	}
	return glue.New(ctx, cfg, p["glue.endpoint"]), nil
}

func openGlue(ctx context.Context, s settings, files lake.MetadataFiles) (lake.Catalog, error) {
	client, err := s.glueClient(ctx)
	store := glueStore{
		client: client, catalogID: s.properties["glue.id"], skipArchive: s.flag("glue.skip-archive", true),
		recent: new(recentEntries),
	}
	return metastoreCatalog[document]{store, files}, err
}

// call gives Glue's answers about names the meaning that they have for the operation.
func (g glueStore) call(ctx context.Context, operation string, input document, output any, name ...string) error {
	if g.catalogID != "" {
		input["CatalogId"] = g.catalogID
	}
	err := g.client.Call(ctx, operation, input, output)
	missing, exists := catalog.ErrNoSuchNamespace, catalog.ErrNamespaceAlreadyExists
	if len(name) == 2 {
		exists = catalog.ErrTableAlreadyExists
		if operation != "CreateTable" {
			missing = catalog.ErrNoSuchTable
		}
	}
	switch {
	case hasCode(err, "EntityNotFoundException"):
		return fmt.Errorf("%w: %s", missing, strings.Join(name, "."))
	case hasCode(err, "AlreadyExistsException"):
		return fmt.Errorf("%w: %s", exists, strings.Join(name, "."))
	case hasCode(err, "ConcurrentModificationException"):
		return fmt.Errorf("%w: %s has changed in Glue", table.ErrCommitFailed, strings.Join(name, "."))
	}
	return explainAWS(err, func(operation string) string {
		return "glue:" + operation + ", and grant it in Lake Formation if that governs the catalog"
	})
}

// member returns a member of a JSON object or a field of a Thrift struct, or zero if it is absent.
func member[T any, K comparable, M ~map[K]any](object M, key K) T {
	value, _ := object[key].(T)
	return value
}

func glueParameters(entry document) map[string]string {
	parameters := map[string]string{}
	for key, value := range member[document](entry, "Parameters") {
		parameters[key], _ = value.(string)
	}
	return parameters
}

func (g glueStore) entry(ctx context.Context, name table.Identifier) (document, map[string]string, error) {
	var answer struct{ Table document }
	asked := time.Now()
	err := g.call(ctx, "GetTable", document{"DatabaseName": name[0], "Name": name[1]}, &answer, name...)
	g.recent.put(name, answer.Table, asked)
	return answer.Table, glueParameters(answer.Table), err
}

func (g glueStore) takeRecent(name table.Identifier) (document, map[string]string) {
	entry := g.recent.take(name)
	return entry, glueParameters(entry)
}

// glueOwnFields are those of a table that Glue sets and that a TableInput lacks.
var glueOwnFields = strings.Fields(`
	DatabaseName CatalogId VersionId CreateTime UpdateTime CreatedBy IsRegisteredWithLakeFormation
	FederatedTable IsMultiDialectView IsMaterializedView Status`)

// tableInput returns an entry as Glue takes it back. An update erases whatever it leaves out.
func tableInput(entry document) document {
	input := maps.Clone(entry)
	for _, field := range glueOwnFields {
		delete(input, field)
	}
	return input
}

// updatedInput returns the entry that follows old, which describes current. Both are empty for a new table.
func updatedInput(old document, current, next *table.Table) document {
	input, parameters := tableInput(old), glueParameters(old)
	updateParameters(parameters, current, next)
	input["Parameters"] = parameters
	comment := next.Properties()["comment"]
	if comment != "" && (current == nil || comment != current.Properties()["comment"]) {
		input["Description"] = comment
	}
	descriptor := document{}
	maps.Copy(descriptor, member[document](old, "StorageDescriptor"))
	if changesLocation(current, next) {
		descriptor["Location"] = next.Location()
	}
	if changesSchema(current, next) {
		descriptor["Columns"] = glueColumns(member[[]any](descriptor, "Columns"), current, next)
	}
	input["StorageDescriptor"] = descriptor
	return input
}

// glueColumns returns next's columns with what their entries held, and after them the former
// columns, which Java keeps too as Lake Formation's grants may name them.
func glueColumns(old []any, current, next *table.Table) []document {
	const idKey, currentKey = "iceberg.field.id", "iceberg.field.current"
	byID, byName := map[string]document{}, map[string]document{}
	for _, item := range old {
		column, _ := item.(document)
		if parameters := glueParameters(column); parameters[idKey] == "" {
			byName[strings.ToLower(member[string](column, "Name"))] = column
		} else if parameters[currentKey] != "false" {
			byID[parameters[idKey]] = column
		}
	}
	var columns []document
	taken := map[string]bool{}
	for _, field := range next.Schema().Fields() {
		id, name := strconv.Itoa(field.ID), strings.ToLower(field.Name)
		column := document{}
		maps.Copy(column, byName[name])
		maps.Copy(column, byID[id])
		parameters := glueParameters(column)
		parameters[idKey], parameters[currentKey] = id, "true"
		parameters["iceberg.field.optional"] = strconv.FormatBool(!field.Required)
		column["Name"], column["Type"], column["Parameters"] = field.Name, hiveType(field.Type), parameters
		column["Comment"] = columnComment(member[string](column, "Comment"), field, current)
		if column["Comment"] == "" {
			delete(column, "Comment")
		}
		columns = append(columns, column)
		taken[name] = true
	}
	for _, item := range old {
		column, _ := item.(document)
		if name := strings.ToLower(member[string](column, "Name")); name != "" && !taken[name] {
			parameters := glueParameters(column)
			parameters[currentKey] = "false"
			column = maps.Clone(column)
			column["Parameters"] = parameters
			columns = append(columns, column)
		}
	}
	return columns
}

func (g glueStore) create(ctx context.Context, t *table.Table) error {
	name := t.Identifier()
	input := updatedInput(document{"Name": name[1], "TableType": "EXTERNAL_TABLE"}, nil, t)
	return g.call(ctx, "CreateTable", document{"DatabaseName": name[0], "TableInput": input}, nil, name...)
}

func (g glueStore) swap(ctx context.Context, old document, current, next *table.Table) error {
	return g.update(ctx, next.Identifier(), old, updatedInput(old, current, next))
}

// update replaces an entry with input, if it is still old.
func (g glueStore) update(ctx context.Context, name table.Identifier, old, input document) error {
	if member[string](old, "VersionId") == "" {
		return fmt.Errorf("the catalog gave no version id for %s, so a change could overwrite another",
			strings.Join(name, "."))
	}
	return g.call(ctx, "UpdateTable", document{
		"DatabaseName": name[0], "TableInput": input, "VersionId": old["VersionId"], "SkipArchive": g.skipArchive,
	}, nil, name...)
}

// rename copies the entry, as Glue has no rename. Its delete takes no version id, so the old entry is
// first made no Iceberg table, by an update that does: no commit can then go to it and be lost.
func (g glueStore) rename(ctx context.Context, old document, from, to table.Identifier) error {
	const renamed = "ICEBERG_RENAMED"
	copied := tableInput(old)
	copied["Name"] = to[1]
	input := document{"DatabaseName": to[0], "TableInput": copied}
	if err := g.call(ctx, "CreateTable", input, nil, to...); err != nil {
		return err
	}
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	closed, parameters := tableInput(old), glueParameters(old)
	parameters[typeParameter] = renamed
	closed["Parameters"] = parameters
	if err := g.update(ctx, from, old, closed); err != nil {
		_, now, lookErr := g.entry(ctx, from)
		if lookErr != nil {
			return fmt.Errorf("%w; both names may exist now", err)
		}
		if now[typeParameter] != renamed {
			return errors.Join(err, g.drop(ctx, to))
		}
	}
	if err := g.drop(ctx, from); err != nil && !errors.Is(err, catalog.ErrNoSuchTable) {
		return fmt.Errorf("the table is renamed, but its old entry is left to delete in Glue: %w", err)
	}
	return nil
}

func (g glueStore) drop(ctx context.Context, name table.Identifier) error {
	return g.call(ctx, "DeleteTable", document{"DatabaseName": name[0], "Name": name[1]}, nil, name...)
}

// list returns the names on all pages of GetTables or GetDatabases whose parameters pass keep.
func (g glueStore) list(
	ctx context.Context, operation string, input document, keep func(map[string]string) bool, name ...string,
) ([]string, error) {
	var names []string
	for {
		var page struct {
			TableList, DatabaseList []struct {
				Name       string
				Parameters map[string]string
			}
			NextToken string
		}
		if err := g.call(ctx, operation, input, &page, name...); err != nil {
			return nil, err
		}
		for _, found := range append(page.TableList, page.DatabaseList...) {
			if keep(found.Parameters) {
				names = append(names, found.Name)
			}
		}
		if page.NextToken == "" {
			return names, nil
		}
		input["NextToken"] = page.NextToken
	}
}

func anyKind(map[string]string) bool { return true }

func (g glueStore) tables(ctx context.Context, database string) ([]string, error) {
	return g.list(ctx, "GetTables", document{"DatabaseName": database}, isIceberg, database)
}

func (g glueStore) databases(ctx context.Context) ([]string, error) {
	return g.list(ctx, "GetDatabases", document{}, anyKind)
}

func (g glueStore) createDatabase(ctx context.Context, database string, about databaseInfo) error {
	input := document{"Name": database, "Parameters": about.parameters}
	if about.location != "" {
		input["LocationUri"] = about.location
	}
	if about.description != "" {
		input["Description"] = about.description
	}
	return g.call(ctx, "CreateDatabase", document{"DatabaseInput": input}, nil, database)
}

func (g glueStore) databaseLocation(ctx context.Context, database string) (string, error) {
	var answer struct{ Database struct{ LocationURI string } }
	err := g.call(ctx, "GetDatabase", document{"Name": database}, &answer, database)
	return answer.Database.LocationURI, err
}

// dropDatabase looks for tables first, as Glue would delete them with it.
func (g glueStore) dropDatabase(ctx context.Context, database string) error {
	names, err := g.list(ctx, "GetTables", document{"DatabaseName": database}, anyKind, database)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		return fmt.Errorf("%w: %s holds %s", catalog.ErrNamespaceNotEmpty, database, names[0])
	}
	return g.call(ctx, "DeleteDatabase", document{"Name": database}, nil, database)
}
