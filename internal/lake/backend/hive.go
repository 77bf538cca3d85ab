package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/thrift/lib/go/thrift"

	"frazil/internal/lake"
	"frazil/internal/storage"
)

// The ids of fields in hive_metastore.thrift, by struct. A call's arguments are numbered from 1.
const (
	tableName, tableDatabase, tableOwner, tableCreated, tableRetention = 1, 2, 3, 4, 6
	tableDescriptor, tablePartitionKeys, tableParameters, tableType    = 7, 8, 9, 12

	descriptorColumns, descriptorLocation, descriptorInput, descriptorOutput, descriptorSerDe = 1, 2, 3, 4, 7
	serDeLibrary, serDeParameters                                                             = 2, 3
	columnName, columnType, columnRemark                                                      = 1, 2, 3
	databaseName, databaseDescription, databaseLocation, databaseParameters                   = 1, 2, 3, 4
)

// hiveStore is a Hive metastore of version 2.3 or later. Each call takes a new connection to the
// first server that accepts it: locks do not belong to a connection.
type hiveStore struct {
	servers   []string
	warehouse string
	// locks is whether commits lock a table whose properties do not say.
	locks bool
}

func openHive(s settings, files lake.MetadataFiles) (lake.Catalog, error) {
	store := hiveStore{warehouse: s.folder, locks: s.flag("iceberg.engine.hive.lock-enabled", true)}
	for uri := range strings.SplitSeq(s.properties["uri"], ",") {
		parsed, err := url.Parse(strings.TrimSpace(uri))
		if err != nil || parsed.Scheme != "thrift" || parsed.Hostname() == "" {
			return nil, badSetting("the Hive catalog needs --catalog uri=thrift://HOST:PORT")
		}
		store.servers = append(store.servers, net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "9083")))
	}
	return metastoreCatalog[thriftStruct]{store, files}, nil
}

// exceptions maps the field ids of a Thrift method's declared exceptions to the errors that they mean.
type exceptions map[int]error

// call returns a method's result, whose field 0 is the returned value.
func (h hiveStore) call(ctx context.Context, method string, known exceptions, arguments ...any) (thriftStruct, error) {
	var conn net.Conn
	var err error
	for _, address := range h.servers {
		conn, err = (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", address)
		if err == nil {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach the Hive metastore: %w; check the catalog's uri", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	request, result := thriftStruct{}, thriftStruct{}
	for i, argument := range arguments {
		request[i+1] = argument
	}
	protocol := thrift.NewTBinaryProtocolConf(thrift.NewStreamTransportRW(conn), nil)
	if _, err := thrift.NewTStandardClient(protocol, protocol).Call(ctx, method, request, result); err != nil {
		return nil, fmt.Errorf("the Hive metastore's %s: %w", method, cmp.Or(context.Cause(ctx), err))
	}
	for id := range result {
		message := member[string](member[thriftStruct](result, id), 1)
		if known[id] != nil {
			return nil, fmt.Errorf("%w: %s", known[id], message)
		} else if id != 0 {
			return nil, fmt.Errorf("the Hive metastore refused %s: %s", method, message)
		}
	}
	return result, nil
}

// capabilities tells the metastore that this client accepts insert-only tables. Without it, a listing that
// includes such a table fails.
var capabilities = thriftStruct{1: listOf(thrift.I32, int32(2))}

func (h hiveStore) entry(ctx context.Context, name table.Identifier) (thriftStruct, map[string]string, error) {
	request := thriftStruct{1: name[0], 2: name[1], 3: capabilities}
	result, err := h.call(ctx, "get_table_req", exceptions{2: catalog.ErrNoSuchTable}, request)
	entry := member[thriftStruct](member[thriftStruct](result, 0), 1)
	return entry, textsOf(entry, tableParameters), err
}

// takeRecent has none, since Hive's swap notices only a change of the metadata's location.
func (hiveStore) takeRecent(table.Identifier) (thriftStruct, map[string]string) { return nil, nil }

// updatedEntry returns the entry that follows old, which describes current. That is nil for a new table.
func updatedEntry(old thriftStruct, current, next *table.Table) thriftStruct {
	entry, parameters := maps.Clone(old), textsOf(old, tableParameters)
	updateParameters(parameters, current, next)
	// Hive's DROP TABLE deletes the files if this is set, and Java keeps it equal to gc.enabled.
	if collect, set := next.Properties()["gc.enabled"]; set {
		parameters["external.table.purge"] = collect
	}
	descriptor := thriftStruct{}
	maps.Copy(descriptor, member[thriftStruct](old, tableDescriptor))
	if changesLocation(current, next) {
		descriptor[descriptorLocation] = next.Location()
	}
	if changesSchema(current, next) {
		descriptor[descriptorColumns] = hiveColumns(itemsOf[thriftStruct](descriptor, descriptorColumns), current, next)
		delete(parameters, "current-schema") // Java's copy, which is outdated now
	}
	entry[tableParameters], entry[tableDescriptor] = mapOf(parameters), descriptor
	return entry
}

func hiveColumns(old []thriftStruct, current, next *table.Table) thriftList {
	comments := map[string]string{}
	for _, column := range old {
		comments[strings.ToLower(member[string](column, columnName))] = member[string](column, columnRemark)
	}
	var columns []thriftStruct
	for _, field := range next.Schema().Fields() {
		column := thriftStruct{columnName: field.Name, columnType: hiveType(field.Type)}
		if comment := columnComment(comments[strings.ToLower(field.Name)], field, current); comment != "" {
			column[columnRemark] = comment
		}
		columns = append(columns, column)
	}
	return listOf(thrift.STRUCT, columns...)
}

func hiveUser() string { return cmp.Or(os.Getenv("HADOOP_USER_NAME"), os.Getenv("USER"), "frazil") }

func (h hiveStore) create(ctx context.Context, t *table.Table) error {
	const classes = "org.apache.iceberg.mr.hive.HiveIceberg"
	name := t.Identifier()
	entry := updatedEntry(thriftStruct{
		tableDatabase: name[0], tableName: name[1], tableType: "EXTERNAL_TABLE", tableOwner: hiveUser(),
		tableCreated: int32(time.Now().Unix()), tableRetention: int32(math.MaxInt32),
		tablePartitionKeys: listOf[thriftStruct](thrift.STRUCT),
		tableParameters:    mapOf(map[string]string{"EXTERNAL": "TRUE", "storage_handler": classes + "StorageHandler"}),
		tableDescriptor: thriftStruct{
			descriptorInput: classes + "InputFormat", descriptorOutput: classes + "OutputFormat",
			descriptorSerDe: thriftStruct{serDeLibrary: classes + "SerDe", serDeParameters: mapOf(nil)},
		},
	}, nil, t)
	// create_table would call the table invalid if its database is missing.
	if _, err := h.databaseLocation(ctx, name[0]); err != nil {
		return err
	}
	_, err := h.call(ctx, "create_table", exceptions{1: catalog.ErrTableAlreadyExists}, entry)
	return err
}

func (h hiveStore) swap(ctx context.Context, old thriftStruct, current, next *table.Table) error {
	return h.alter(ctx, next.Identifier(), old, func(latest thriftStruct) thriftStruct {
		return updatedEntry(latest, current, next)
	})
}

func (h hiveStore) rename(ctx context.Context, old thriftStruct, from, to table.Identifier) error {
	if _, _, err := h.entry(ctx, to); !errors.Is(err, catalog.ErrNoSuchTable) {
		return cmp.Or(err, fmt.Errorf("%w: %s", catalog.ErrTableAlreadyExists, strings.Join(to, ".")))
	}
	return h.alter(ctx, from, old, func(latest thriftStruct) thriftStruct {
		latest[tableDatabase], latest[tableName] = to[0], to[1]
		return latest
	})
}

// alter changes an entry that still points where old does. As in Java, it either locks the table or
// has the metastore compare the pointer. It cannot do both: Hive 4.0.1 on Derby fails every comparison.
func (h hiveStore) alter(
	ctx context.Context, name table.Identifier, old thriftStruct, change func(thriftStruct) thriftStruct,
) error {
	parameters := textsOf(old, tableParameters)
	expected := parameters[locationParameter]
	environment := map[string]string{"DO_NOT_UPDATE_STATS": "true"} // or the metastore lists the table's folder
	stillLocked := func() error { return nil }
	if properties(parameters).flag("engine.hive.lock-enabled", h.locks) {
		lock, err := h.lock(ctx, name)
		if err != nil {
			return err
		}
		defer lock.release(ctx)
		stillLocked = func() error { return lock.heartbeat(ctx) }
	} else {
		environment["expected_parameter_key"], environment["expected_parameter_value"] = locationParameter, expected
	}
	latest, parameters, err := h.entry(ctx, name)
	if err != nil {
		return err
	}
	if parameters[locationParameter] != expected {
		return fmt.Errorf("%w: %s has changed in the metastore", table.ErrCommitFailed, strings.Join(name, "."))
	}
	if err := stillLocked(); err != nil {
		return err
	}
	_, err = h.call(ctx, "alter_table_with_environment_context", nil,
		name[0], name[1], change(latest), thriftStruct{1: mapOf(environment)})
	if err != nil && strings.Contains(err.Error(), "The table has been modified") {
		return fmt.Errorf("%w: %w", table.ErrCommitFailed, err)
	}
	return err
}

func (h hiveStore) drop(ctx context.Context, name table.Identifier) error {
	const deleteData = false
	_, err := h.call(ctx, "drop_table", exceptions{1: catalog.ErrNoSuchTable}, name[0], name[1], deleteData)
	return err
}

func (h hiveStore) tables(ctx context.Context, database string) ([]string, error) {
	all, err := h.call(ctx, "get_all_tables", nil, database)
	if err != nil {
		return nil, err
	}
	var names []string
	for batch := range slices.Chunk(itemsOf[string](all, 0), 100) {
		request := thriftStruct{1: database, 2: listOf(thrift.STRING, batch...), 3: capabilities}
		result, err := h.call(ctx, "get_table_objects_by_name_req", exceptions{3: catalog.ErrNoSuchNamespace}, request)
		if err != nil {
			return nil, err
		}
		for _, entry := range itemsOf[thriftStruct](member[thriftStruct](result, 0), 1) {
			if isIceberg(textsOf(entry, tableParameters)) {
				names = append(names, member[string](entry, tableName))
			}
		}
	}
	return names, nil
}

func (h hiveStore) createDatabase(ctx context.Context, database string, about databaseInfo) error {
	entry := thriftStruct{
		databaseName: database, databaseDescription: about.description, databaseParameters: mapOf(about.parameters),
	}
	if about.location != "" {
		entry[databaseLocation] = about.location
	} else if h.warehouse != "" {
		entry[databaseLocation] = storage.Join(h.warehouse, database+".db")
	}
	_, err := h.call(ctx, "create_database", exceptions{1: catalog.ErrNamespaceAlreadyExists}, entry)
	return err
}

func (h hiveStore) databaseLocation(ctx context.Context, database string) (string, error) {
	result, err := h.call(ctx, "get_database", exceptions{1: catalog.ErrNoSuchNamespace}, database)
	return member[string](member[thriftStruct](result, 0), databaseLocation), err
}

func (h hiveStore) databases(ctx context.Context) ([]string, error) {
	result, err := h.call(ctx, "get_all_databases", nil)
	return itemsOf[string](result, 0), err
}

func (h hiveStore) dropDatabase(ctx context.Context, database string) error {
	const deleteData, cascade = false, false
	known := exceptions{1: catalog.ErrNoSuchNamespace, 2: catalog.ErrNamespaceNotEmpty}
	_, err := h.call(ctx, "drop_database", known, database, deleteData, cascade)
	return err
}
