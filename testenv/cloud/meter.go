package cloud

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Meter is Glue and one bucket of S3 in memory, for benchmarks. It delays and counts every request, and checks
// no signature.
type Meter struct {
	server  *httptest.Server
	latency atomic.Int64
	s3      *s3
	glue    *glue

	swapping sync.Mutex // held while Glue's version id is compared and replaced
	mu       sync.Mutex
	usage    map[Request]Usage
}

// MeterBucket is the URI of a Meter's bucket.
const MeterBucket = "s3://lake"

// Request is a kind of request.
type Request struct {
	Operation string // such as "s3:GetObject"
	Object    string // such as "manifest", or empty
}

// Usage is what the requests of one kind came to.
type Usage struct{ Requests, Sent int64 }

// Plus returns the usage with another added so many times.
func (u Usage) Plus(other Usage, times float64) Usage {
	return Usage{u.Requests + int64(float64(other.Requests)*times), u.Sent + int64(float64(other.Sent)*times)}
}

// StartMeter starts a meter on loopback.
func StartMeter(latency time.Duration) *Meter {
	m := &Meter{s3: newS3(), glue: newGlue(), usage: map[Request]Usage{}}
	m.s3.createBucket("lake")
	m.s3.optionalMD5 = true
	m.latency.Store(int64(latency))
	m.server = httptest.NewServer(m)
	return m
}

// Hurry ends the delays.
func (m *Meter) Hurry() { m.latency.Store(0) }

// Close stops the meter.
func (m *Meter) Close() { m.server.Close() }

// Flags returns the flags that put frazil's tables behind the meter.
func (m *Meter) Flags() []string {
	return []string{"--warehouse", MeterBucket, "--catalog", "type=glue",
		"--catalog", "s3.endpoint=" + m.server.URL, "--catalog", "glue.endpoint=" + m.server.URL}
}

// JavaProperties returns the properties that put Iceberg Java's GlueCatalog behind the meter.
func (m *Meter) JavaProperties() map[string]string {
	return map[string]string{
		"warehouse": MeterBucket, "glue.endpoint": m.server.URL, "s3.endpoint": m.server.URL,
		"s3.path-style-access": "true", "s3.chunked-encoding-enabled": "false",
	}
}

func (m *Meter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	time.Sleep(time.Duration(m.latency.Load()))
	operation, isGlue := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AWSGlue.")
	kind, serve := Request{s3Operation(r), objectKind(r.URL.Path)}, m.s3.ServeHTTP
	if isGlue {
		kind, serve = Request{Operation: "glue:" + operation}, m.serveGlue
	}
	m.mu.Lock()
	m.usage[kind] = m.usage[kind].Plus(Usage{1, r.ContentLength}, 1)
	m.mu.Unlock()
	serve(w, r)
}

func objectKind(path string) string {
	switch {
	case strings.Count(strings.TrimSuffix(path, "/"), "/") < 2:
		return ""
	case strings.HasSuffix(path, ".metadata.json"):
		return "metadata.json"
	case strings.HasSuffix(path, ".avro") && strings.Contains(path, "/snap-"):
		return "manifest list"
	case strings.HasSuffix(path, ".avro"):
		return "manifest"
	case strings.HasSuffix(path, "-deletes.parquet"), strings.HasSuffix(path, ".puffin"):
		return "delete file"
	case strings.HasSuffix(path, ".parquet"):
		return "data file"
	case strings.HasSuffix(path, ".json"):
		return "status and history"
	}
	return "shard"
}

func (m *Meter) serveGlue(w http.ResponseWriter, r *http.Request) {
	var update struct {
		DatabaseName, VersionId string
		TableInput              struct{ Name string }
	}
	_ = json.Unmarshal(peek(r), &update)
	m.swapping.Lock()
	defer m.swapping.Unlock()
	if update.VersionId != "" && update.VersionId != m.glue.tables[update.DatabaseName][update.TableInput.Name]["VersionId"] {
		refuse(w, "glue:", http.StatusBadRequest, "ConcurrentModificationException", "The table has changed.")
		return
	}
	m.glue.ServeHTTP(w, r)
}

// TakeUsage returns the requests since its last call.
func (m *Meter) TakeUsage() map[Request]Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	usage := m.usage
	m.usage = map[Request]Usage{}
	return usage
}

// MetadataLocation returns the URI of the current metadata of a table such as shop_public.orders, or "".
func (m *Meter) MetadataLocation(table string) string {
	m.swapping.Lock()
	defer m.swapping.Unlock()
	database, name, _ := strings.Cut(table, ".")
	parameters, _ := m.glue.tables[database][name]["Parameters"].(object)
	location, _ := parameters["metadata_location"].(string)
	return location
}

// Read returns an object by its URI. Like Write, it is neither delayed nor counted.
func (m *Meter) Read(uri string) ([]byte, error) {
	m.s3.mu.Lock()
	defer m.s3.mu.Unlock()
	stored, exists := m.s3.buckets["lake"][strings.TrimPrefix(uri, MeterBucket+"/")]
	if !exists {
		return nil, fmt.Errorf("%q: %w", uri, fs.ErrNotExist)
	}
	return stored.data, nil
}

// Write stores an object.
func (m *Meter) Write(uri string, data []byte) {
	m.s3.mu.Lock()
	defer m.s3.mu.Unlock()
	m.s3.buckets["lake"][strings.TrimPrefix(uri, MeterBucket+"/")] = storedObject{data, time.Now()}
}
