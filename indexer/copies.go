package indexer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"frazil/indexer/internal/shard"
	"frazil/internal/storage"
)

const (
	downloadChunk = 8 << 20
	// copyLife is how long the copies of a table that no process here uses are kept.
	copyLife = 7 * 24 * time.Hour
)

var (
	// copyFolderPattern matches the name of a copyFolder: a table's UUID and the name of its key.
	copyFolderPattern = regexp.MustCompile(`^[0-9a-f-]{36}-(` + primaryPrefix + `|` + wholeRowPrefix + `)[0-9-]+$`)
	// unfinishedPattern matches the name that a copy has until it is whole.
	unfinishedPattern = regexp.MustCompile(`^\.[0-9a-f]{16}\.tmp$`)
)

// localCopies keeps primary-key shards on a local disk, where a batch of upserts can afford to
// read a page for each key. Any failure here only means reading from the store.
type localCopies struct {
	root  string
	limit int64 // of bytes; see admit
	log   *slog.Logger

	swept, counted, warnedOfFailure, warnedOfLimit atomic.Bool
}

// copyFolder holds the copies of one key's shards. A nil copyFolder holds none.
type copyFolder struct {
	*localCopies
	path string
}

// copyFile is a copy of one of a shard's objects.
type copyFile struct {
	os.FileInfo
	path  string
	shard string // its name, or empty if the copy is unfinished
}

func (x *Indexer) copiesOf(f *folder) *copyFolder {
	if x.copies == nil || f.key.kind != shard.Exact {
		return nil
	}
	return &copyFolder{x.copies, filepath.Join(x.copies.root, strings.ReplaceAll(f.label, "/", "-"))}
}

func (c *copyFolder) name(e shardName, part int) string {
	return filepath.Join(c.path, filepath.Base(e.object(part)))
}

// folders returns those of all tables. The state folder is the user's choice, so here and in files,
// whatever has another name is passed over (rule 34).
func (c *localCopies) folders() (folders []*copyFolder) {
	entries, _ := os.ReadDir(c.root)
	for _, entry := range entries {
		if entry.IsDir() && copyFolderPattern.MatchString(entry.Name()) {
			folders = append(folders, &copyFolder{c, filepath.Join(c.root, entry.Name())})
		}
	}
	return folders
}

func (c *copyFolder) files() (files []copyFile) {
	entries, _ := os.ReadDir(c.path)
	for _, entry := range entries {
		name, isCopy := parseShardName(mainObject(entry.Name()))
		if info, err := entry.Info(); err == nil && (isCopy || unfinishedPattern.MatchString(entry.Name())) {
			files = append(files, copyFile{info, filepath.Join(c.path, entry.Name()), name.text})
		}
	}
	return files
}

func (c *localCopies) failed(err error) {
	if errors.Is(err, errNoRoom) {
		if !c.warnedOfLimit.Swap(true) {
			c.log.Warn("not all shards fit into the state folder, so upserts will read some from storage; "+
				"a higher --state-limit makes them faster", "folder", c.root, "limit", c.limit)
		}
	} else if !c.warnedOfFailure.Swap(true) {
		c.log.Warn("cannot keep shards in the state folder, so upserts will read them from storage",
			"folder", c.root, "error", err)
	}
}

// download copies an object of the given size, if there is room. It fails only if the store does.
func (c *copyFolder) download(ctx context.Context, remote shard.Source, name shardName, part int, size int64) error {
	local := c.begin(name, part, size)
	defer local.abort()
	local.grow(size)
	if local.file == nil {
		return nil
	}
	buffer := make([]byte, min(size, downloadChunk))
	for offset := int64(0); offset < size && local.file != nil; offset += downloadChunk {
		chunk := buffer[:min(size-offset, downloadChunk)]
		if err := remote.ReadAt(ctx, part, chunk, offset); err != nil {
			return err
		}
		local.write(chunk)
	}
	local.commit()
	return nil
}

// remove deletes the copies for which drop, given their shard's name, says so, and those that were
// never finished.
func (c *copyFolder) remove(drop func(name string) bool) {
	if c == nil {
		return
	}
	for _, file := range c.files() {
		if file.shard != "" && drop(file.shard) || file.shard == "" && time.Since(file.ModTime()) > idleAfter {
			_ = os.Remove(file.path)
		}
	}
}

// keepOnly deletes the copies of shards that are gone and, once, those of tables long unused or beyond the limit.
func (c *copyFolder) keepOnly(entries map[string]*entry) {
	if c == nil {
		return
	}
	c.remove(func(name string) bool { return entries[name] == nil })
	markUsed(c.path)
	if c.swept.Swap(true) {
		return
	}
	for _, folder := range c.folders() {
		if info, err := os.Stat(folder.path); err == nil && time.Since(info.ModTime()) > copyLife {
			folder.remove(func(string) bool { return true })
			_ = os.Remove(folder.path) // fails if anything else is in it
		}
	}
	_ = c.admit(0, 0, func() error { return nil }) // which applies a limit that has been lowered
}

// newCopy is a copy being written. After a failure it has no file, and its methods do nothing.
type newCopy struct {
	copies        *localCopies
	path          string
	file          *os.File
	expected      int64 // about how large it will be
	size, written int64
}

func (c *copyFolder) begin(name shardName, part int, expected int64) *newCopy {
	n := &newCopy{copies: c.localCopies, path: c.name(name, part), expected: expected}
	err := os.MkdirAll(c.path, 0o700)
	if err == nil {
		unfinished := filepath.Join(c.path, fmt.Sprintf(".%016x.tmp", rand.Uint64()))
		n.file, err = os.OpenFile(unfinished, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	n.check(err)
	return n
}

func (n *newCopy) check(err error) {
	if err != nil {
		n.copies.failed(err)
		n.abort()
	}
}

// grow takes the room for size bytes in all.
func (n *newCopy) grow(size int64) {
	if n.file != nil && size > n.size {
		n.check(n.copies.admit(size-n.size, max(size, n.expected), func() error { return n.file.Truncate(size) }))
		n.size = size
	}
}

func (n *newCopy) write(p []byte) {
	n.written += int64(len(p))
	n.grow(n.written)
	if n.file != nil {
		_, err := n.file.Write(p)
		n.check(err)
	}
}

// commit renames the file into place. It holds the tally's lock, since a concurrent count of the folder could
// miss a file that is being renamed.
func (n *newCopy) commit() {
	if n.file == nil {
		return
	}
	tally, err := n.copies.lockTally()
	if err == nil {
		defer tally.Close()
		err = n.file.Close()
	}
	if err == nil {
		err = os.Rename(n.file.Name(), n.path)
	}
	n.check(err)
	n.file = nil
}

func (n *newCopy) abort() {
	if n.file != nil {
		_ = n.file.Close()
		_ = os.Remove(n.file.Name())
		n.file = nil
	}
}

// copiedUpload writes a local copy beside an upload, so that it need not be read back.
type copiedUpload struct {
	storage.Upload
	copies   *copyFolder
	name     shardName
	part     int
	expected int64
	local    *newCopy // nil until the first write
}

func (u *copiedUpload) Write(p []byte) (int, error) {
	if u.local == nil && u.part == 0 && len(p) <= shard.WholeBytes {
		u.local = &newCopy{} // a shard whose first write is so short ends there, and is kept in memory
	} else if u.local == nil {
		u.local = u.copies.begin(u.name, u.part, u.expected)
	}
	u.local.write(p)
	return u.Upload.Write(p)
}

func (u *copiedUpload) Commit() error {
	defer u.Abort()
	err := u.Upload.Commit()
	if err == nil && u.local != nil {
		u.local.commit()
	}
	return err
}

func (u *copiedUpload) Abort() {
	u.Upload.Abort()
	if u.local != nil {
		u.local.abort()
	}
}
