package backend

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	"github.com/apache/iceberg-go/table"
	"github.com/apache/thrift/lib/go/thrift"
	hms "github.com/beltran/gohive/hive_metastore"
	"github.com/stretchr/testify/require"

	"frazil/internal/lake"
	"frazil/testenv/cloud"
)

var orders = table.Identifier{"shop", "orders"}

func commit(t *testing.T, l *lake.Lake, updates ...table.Update) error {
	_, _, err := l.Catalog().CommitTable(t.Context(), orders, nil, updates)
	return err
}

func setProperty(key, value string) table.Update {
	return table.NewSetPropertiesUpdate(iceberg.Properties{key: value})
}

// addColumns adds what a metastore would refuse if it were told as Iceberg has it.
func addColumns(t *testing.T, l *lake.Lake) {
	schema := iceberg.NewSchema(1, definition().Schema.Field(0),
		iceberg.NestedField{ID: 2, Name: "hash", Type: iceberg.FixedTypeOf(16), Doc: strings.Repeat("é\n", 300)})
	require.NoError(t, commit(t, l, table.NewAddSchemaUpdate(schema), table.NewSetCurrentSchemaUpdate(-1)))
}

func asJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func TestACommitKeepsTheRestOfGluesEntry(t *testing.T) {
	aws := cloud.StartAWS(t)
	l := open(t, aws.Bucket("lake"), aws.Properties("type=glue"))
	create(t, l, "shop.orders")
	client, err := properties(aws.Properties()).glueClient(t.Context())
	require.NoError(t, err)
	store := glueStore{client: client, skipArchive: true, recent: new(recentEntries)}
	// read returns an entry without what every commit changes.
	read := func(name table.Identifier) document {
		entry, _, err := store.entry(t.Context(), name)
		require.NoError(t, err)
		delete(member[document](entry, "Parameters"), "metadata_location")
		delete(member[document](entry, "Parameters"), "previous_metadata_location")
		return tableInput(entry)
	}

	entry, _, err := store.entry(t.Context(), orders)
	require.NoError(t, err)
	edited := tableInput(entry)
	edited["Description"], edited["Owner"] = "All orders", "sales"
	edited["AddedNextYear"] = document{"Id": json.Number("9007199254740993")}
	member[document](edited, "Parameters")["comment"] = "set in the console"
	descriptor := member[document](edited, "StorageDescriptor")
	descriptor["AdditionalLocations"] = []string{"s3://lake/older"}
	id := member[[]any](descriptor, "Columns")[0].(document)
	id["Comment"] = "The order's number"
	member[document](id, "Parameters")["classification"] = "internal"
	require.NoError(t, store.update(t.Context(), orders, entry, edited))
	want := read(orders)

	require.NoError(t, commit(t, l, setProperty("team", "data")))
	member[document](want, "Parameters")["team"] = "data"
	require.Equal(t, asJSON(t, want), asJSON(t, read(orders)))
	require.Contains(t, asJSON(t, want), "9007199254740993")

	addColumns(t, l)
	got := read(orders)
	columns := member[[]any](member[document](got, "StorageDescriptor"), "Columns")
	require.Equal(t, "binary", columns[1].(document)["Type"])
	member[document](got, "StorageDescriptor")["Columns"] = columns[:1]
	require.Equal(t, asJSON(t, want), asJSON(t, got))

	want, renamed := read(orders), table.Identifier{"shop", "sales"}
	_, err = l.Catalog().RenameTable(t.Context(), orders, renamed)
	require.NoError(t, err)
	want["Name"] = "sales"
	require.Equal(t, want, read(renamed))
}

func TestACommitReadsGluesEntryOnceAndLosesNoOtherChange(t *testing.T) {
	aws := cloud.StartAWS(t)
	bucket := aws.Bucket("lake")
	l, other := open(t, bucket, aws.Properties("type=glue")), open(t, bucket, aws.Properties("type=glue"))
	create(t, l, "shop.orders")
	set := func(key string, meanwhile func()) *lake.Head {
		head, err := l.Table("shop.orders").Commit(t.Context(), func(context.Context, *lake.Head) (*lake.Change, error) {
			meanwhile()
			return &lake.Change{Properties: map[string]string{key: "set"}}, nil
		})
		require.NoError(t, err)
		return head
	}
	aws.TakeCounts()
	began := time.Now()
	head := set("first", func() {})
	if reads := aws.TakeCounts()["glue:GetTable"]; time.Since(began) < recentFor {
		require.Equal(t, 1, reads)
	}
	require.True(t, strings.HasSuffix(head.MetadataLocation(), ".gz.metadata.json"), head.MetadataLocation())

	head = set("second", sync.OnceFunc(func() { require.NoError(t, commit(t, other, setProperty("theirs", "set"))) }))
	require.Subset(t, head.Properties(), iceberg.Properties{"first": "set", "second": "set", "theirs": "set"})
}

func TestGlueIsFoundWhereTheSDKWouldLook(t *testing.T) {
	aws := cloud.StartAWS(t)
	t.Setenv("AWS_ENDPOINT_URL", "http://"+closedPort(t))
	t.Setenv("AWS_ENDPOINT_URL_GLUE", aws.URL)
	create(t, open(t, aws.Bucket("lake"), aws.Properties("type=glue", "glue.endpoint=")), "shop.orders")
	require.Equal(t, 1, aws.TakeCounts()["glue:CreateTable"])
}

func TestGluesRenameLosesNoCommit(t *testing.T) {
	aws := cloud.StartAWS(t)
	l := open(t, aws.Bucket("lake"), aws.Properties("type=glue"))
	create(t, l, "shop.orders")
	rename := func() ([]string, error) {
		_, renameErr := l.Catalog().RenameTable(t.Context(), orders, table.Identifier{"shop", "sales"})
		names, err := l.Tables(t.Context())
		require.NoError(t, err)
		return names, renameErr
	}
	meanwhile := make(chan error, 1)
	aws.Set(cloud.Trap{Operation: "glue:CreateTable", Before: func() { meanwhile <- commit(t, l, setProperty("a", "1")) }})
	names, err := rename()
	require.NoError(t, <-meanwhile)
	require.ErrorIs(t, err, table.ErrCommitFailed)
	require.Equal(t, []string{"shop.orders"}, names)

	aws.Set(cloud.Trap{Operation: "glue:UpdateTable", LoseReply: true})
	aws.Set(cloud.Trap{Operation: "glue:DeleteTable", Before: func() { meanwhile <- commit(t, l, setProperty("a", "2")) }})
	aws.Set(cloud.Trap{Operation: "glue:GetTables", Status: http.StatusBadRequest, Code: "ThrottlingException"})
	names, err = rename()
	require.Error(t, <-meanwhile)
	require.NoError(t, err)
	require.Equal(t, []string{"shop.sales"}, names)
	require.ErrorIs(t, l.Catalog().DropNamespace(t.Context(), orders[:1]), catalog.ErrNamespaceNotEmpty)
}

func TestACommitKeepsTheRestOfHivesEntry(t *testing.T) {
	hive := cloud.StartHive(t)
	l := open(t, t.TempDir(), given{"uri": hive.URI})
	_, err := l.Catalog().CreateTable(t.Context(), orders, definition().Schema, catalog.WithLocation(t.TempDir()))
	require.ErrorIs(t, err, catalog.ErrNoSuchNamespace)
	create(t, l, "shop.orders")
	var want hms.Table
	hive.Edit(t, "shop", "orders", func(entry *hms.Table) {
		entry.Owner, entry.OwnerType, entry.ID = "sales", hms.PrincipalType_GROUP, new(int64(7))
		entry.Parameters["comment"] = "All orders"
		delete(entry.Parameters, "storage_handler")
		entry.Sd.Cols[0].Comment, entry.Sd.SerdeInfo.Name = "The order's number", "its own"
		entry.Sd.SortCols = []*hms.Order{{Col: "id", Order: 1}}
		require.NoError(t, json.Unmarshal([]byte(asJSON(t, entry)), &want))
	})
	addColumns(t, l)
	hive.Edit(t, "shop", "orders", func(entry *hms.Table) {
		require.Equal(t, "binary", entry.Sd.Cols[1].Type)
		want.Sd.Cols = append(want.Sd.Cols, entry.Sd.Cols[1])
		want.Parameters["previous_metadata_location"] = want.Parameters["metadata_location"]
		want.Parameters["metadata_location"] = entry.Parameters["metadata_location"]
		require.True(t, want.Equals(entry), "%s\n%s", asJSON(t, want), asJSON(t, entry))
	})
}

func TestACommitToHiveOverwritesNoOther(t *testing.T) {
	hive := cloud.StartHive(t)
	l := open(t, t.TempDir(), given{"uri": hive.URI})
	first := create(t, l, "shop.orders").MetadataLocation()
	commitWithoutLock := func() {
		hive.Edit(t, "shop", "orders", func(entry *hms.Table) {
			entry.Parameters["metadata_location"] = first
			delete(entry.Parameters, "engine.hive.lock-enabled")
		})
	}
	for _, trap := range []cloud.Trap{
		{Operation: "hive:Lock", Before: commitWithoutLock},
		{Operation: "hive:Heartbeat", Before: hive.ExpireLocks},
	} {
		require.NoError(t, commit(t, l, setProperty("winner", trap.Operation)))
		hive.Set(trap)
		require.ErrorIs(t, commit(t, l, setProperty("loser", "yes")), table.ErrCommitFailed, trap.Operation)
		loaded, err := l.Catalog().LoadTable(t.Context(), orders)
		require.NoError(t, err)
		require.NotContains(t, loaded.Properties(), "loser")
	}

	// Either the catalog or the table can say that writers take no locks.
	for l, update := range map[*lake.Lake]table.Update{
		open(t, t.TempDir(), given{"uri": hive.URI, "iceberg.engine.hive.lock-enabled": "false"}): setProperty("winner", "again"),
		l: setProperty("engine.hive.lock-enabled", "false"),
	} {
		require.NoError(t, commit(t, l, update))
		hive.TakeCounts()
		hive.Set(cloud.Trap{Operation: "hive:AlterTable", Before: commitWithoutLock})
		require.ErrorIs(t, commit(t, l, setProperty("loser", "yes")), table.ErrCommitFailed)
		require.Zero(t, hive.TakeCounts()["hive:Lock"])
	}
}

// FuzzThrift requires that whatever is read is written back the same, known or not.
func FuzzThrift(f *testing.F) {
	encode := func(s thrift.TStruct) []byte {
		data, _ := thrift.NewTSerializer().Write(context.Background(), s)
		return data
	}
	f.Add(encode(&hms.Table{TableName: "t", Sd: &hms.StorageDescriptor{Cols: []*hms.FieldSchema{{Name: "id"}}}, Parameters: given{"a": "b"}}))
	f.Add(encode(thriftStruct{99: thriftList{thrift.SET, thrift.DOUBLE, []any{0.5}}, 100: int8(1), 101: int16(2), 102: true}))
	f.Add(bytes.Repeat([]byte{thrift.STRUCT, 0, 1}, 1000))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, second := thriftStruct{}, thriftStruct{}
		if thrift.NewTDeserializer().Read(t.Context(), first, data) != nil {
			return
		}
		written := encode(first)
		require.NoError(t, thrift.NewTDeserializer().Read(t.Context(), second, written))
		require.Len(t, second, len(first))
		require.Equal(t, written, encode(second))
	})
}
