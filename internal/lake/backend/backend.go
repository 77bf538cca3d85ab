// Package backend owns the catalogs and object stores that tables can live in. It turns a
// warehouse and Iceberg's usual catalog properties into a lake.Backend.
//
// It is the one package that links the clouds' SDKs.
package backend

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"frazil/internal/lake"
	"frazil/internal/storage"
)

// DefaultWarehouse is the folder of the embedded catalog. To any other catalog it means that no
// warehouse was named.
const DefaultWarehouse = "./warehouse"

// SettingError is a mistake in the settings, which trying again will not cure.
type SettingError struct{ error }

func (e *SettingError) Unwrap() error { return e.error }

func badSetting(format string, args ...any) error {
	return &SettingError{fmt.Errorf(format, args...)}
}

// openTimeout bounds the first contact with a catalog.
const openTimeout = 15 * time.Second

// Prepare returns the backend that the settings describe. The warehouse is a folder, the URI of one
// in an object store, a table bucket's ARN, or a name that a REST catalog knows.
//
// It contacts no server. The first contact that SQL and REST catalogs need is made by connect, or
// else by each use of the catalog until it has succeeded.
func Prepare(
	ctx context.Context, warehouse string, given map[string]string,
) (_ lake.Backend, connect func(context.Context) error, _ error) {
	s, err := readSettings(warehouse, given)
	if err != nil {
		return lake.Backend{}, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	stores := newStores(newIdentity(s.properties), s.properties, nil)
	backend := lake.Backend{Store: stores, Warehouse: s.folder, PlacesTables: s.folder != ""}
	connect = func(context.Context) error { return nil }
	switch s.kind {
	case embedded:
		backend, err = lake.Embedded(ctx, s.warehouse)
		backend = backend.WithStore(stores)
	case sqlKind:
		connect, err = prepareSQL(s, &backend)
	case restKind:
		connect, err = prepareREST(ctx, s, stores.identity, &backend)
	case glueKind:
		backend.LowerCaseNames = true
		backend.Catalog, err = openGlue(ctx, s, lake.NewMetadataFiles(stores))
	case hiveKind:
		backend.LowerCaseNames = true
		backend.Catalog, err = openHive(s, lake.NewMetadataFiles(stores))
	}
	if err == nil && s.bucket != nil {
		err = useTableBucket(ctx, s, &backend)
	}
	if err != nil {
		return lake.Backend{}, nil, err
	}
	backend.CompressesMetadata = s.uploadsMetadata()
	return backend, connect, nil
}

// uploadsMetadata reports whether each commit has frazil send all of a table's metadata to an object store. A table
// bucket's is left as its service writes it.
func (s settings) uploadsMetadata() bool {
	_, local := storage.LocalPath(s.folder)
	return s.kind != restKind && s.bucket == nil && (!local || s.folder == "" && s.kind == glueKind)
}

// The kinds of catalog, as the property `type` names them.
const (
	embedded     = ""
	sqlKind      = "sql"
	restKind     = "rest"
	glueKind     = "glue"
	hiveKind     = "hive"
	s3TablesKind = "s3tables"
)

// settings is what Prepare was given, with all that follows from it filled in.
type settings struct {
	properties
	kind      string
	warehouse string       // as the catalog is told; empty if none was named
	folder    string       // the URI of a folder that frazil may write to, if there is one
	bucket    *tableBucket // set if the tables are in S3 Tables, by whichever way
}

func readSettings(warehouse string, given map[string]string) (settings, error) {
	p, err := readProperties(given)
	if err != nil {
		return settings{}, err
	}
	s := settings{properties: p, warehouse: p["warehouse"]}
	if warehouse == DefaultWarehouse {
		warehouse = ""
	}
	if s.warehouse == "" {
		s.warehouse = warehouse
	}
	s.kind, err = p.kind()
	if err != nil {
		return s, err
	}
	s.bucket, err = parseTableBucket(s.warehouse)
	if err != nil {
		return s, err
	}
	if s.bucket != nil {
		return s, s.reachTableBucket()
	}

	switch s.kind {
	case s3TablesKind:
		return s, badSetting("the catalog type s3tables needs --warehouse " +
			"arn:aws:s3tables:REGION:ACCOUNT:bucket/NAME; `frazil buckets list` shows them")
	case embedded, sqlKind:
		if s.warehouse == "" {
			s.warehouse = DefaultWarehouse
		}
	}
	if warehouse == "" {
		warehouse = s.warehouse
	}
	// To a REST catalog, a word is the name of a warehouse that the server knows.
	if warehouse == "" || s.kind == restKind && !strings.Contains(warehouse, "://") && !filepath.IsAbs(warehouse) {
		return s, nil
	}
	switch where := providerOf(warehouse); {
	case where == unknownProvider:
		return s, badSetting("--warehouse %s is not a folder, s3://, gs://, abfss:// or a table bucket's ARN",
			warehouse)
	case where != disk && s.kind == embedded:
		return s, badSetting("a warehouse at %s needs a catalog: add --catalog type=glue, or --catalog uri=URI with "+
			"https://... (REST), jdbc:postgresql://..., jdbc:sqlite:FILE or thrift://... (Hive)", warehouse)
	}
	s.folder, err = storage.Locate(warehouse)
	return s, err
}
