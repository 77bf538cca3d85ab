package backend

import (
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go/table"
)

// recentFor is short since a table that is dropped and created again counts its versions anew.
const recentFor = 2 * time.Second

// recentEntries has the entries of Glue's tables that were read a moment ago.
type recentEntries struct {
	mu      sync.Mutex
	entries map[string]recentEntry
	sweptAt time.Time
}

type recentEntry struct {
	entry document
	asked time.Time
}

func (e recentEntry) isStale() bool { return time.Since(e.asked) > recentFor }

func (r *recentEntries) put(name table.Identifier, entry document, asked time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries == nil {
		r.entries = map[string]recentEntry{}
	}
	if time.Since(r.sweptAt) > recentFor {
		maps.DeleteFunc(r.entries, func(_ string, e recentEntry) bool { return e.isStale() })
		r.sweptAt = time.Now()
	}
	r.entries[strings.Join(name, ".")] = recentEntry{entry, asked}
}

// take removes a table's entry, and returns it unless it is stale.
func (r *recentEntries) take(name table.Identifier) document {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := strings.Join(name, ".")
	e := r.entries[key]
	delete(r.entries, key)
	if e.isStale() {
		return nil
	}
	return e.entry
}
