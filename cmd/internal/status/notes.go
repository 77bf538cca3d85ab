package status

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"frazil/internal/lake"
	"frazil/internal/storage"
	"frazil/sink"
)

const (
	noteVersion = 1
	notesFolder = "_sinks"
	// A member rewrites its note at once when its state changes, and else at these intervals.
	busyInterval = 15 * time.Second
	idleInterval = time.Minute
	// Each note is a request to pay for, so a member of many tables lengthens both to this much for each.
	intervalPerTable, longestInterval = time.Second, 4 * time.Minute
	// overdueAfter leaves room for a failed write and its retry, or for clocks that differ a little.
	overdueAfter = 30 * time.Second
)

// A note is what one member of a sink says about one table. Its JSON form is a stored format, kept
// in <the table's index folder>/_sinks/<member>.json. Nothing but reports depends on it.
type note struct {
	Version int       `json:"version"`
	Sink    string    `json:"sink"`
	Member  string    `json:"member"`
	Host    string    `json:"host"`
	Process process   `json:"process,omitzero"`
	Written time.Time `json:"written"`
	// Every is the most seconds until the next note, if that is more than idleInterval.
	Every int64 `json:"every,omitempty"`
	// Follower marks the note of a command with --follow, which is named in Sink.
	Follower bool `json:"follower,omitempty"`
	Exited   bool `json:"exited,omitempty"`
	sink.TableStatus
	LagHistory []LagSample `json:"lag_history,omitempty"`

	path string    // where it was read
	seen time.Time // when
}

// isLive reports whether the member was running when its note was read.
func (n *note) isLive() bool {
	return !n.Exited && n.seen.Sub(n.Written) < n.interval()+overdueAfter && !n.Process.isGone()
}

// interval returns the longest that the member means to wait until its next note.
func (n *note) interval() time.Duration { return max(idleInterval, time.Duration(n.Every)*time.Second) }

// intervalOf returns the least time between the notes that a member of so many tables writes on each.
func intervalOf(tables int) time.Duration {
	return min(max(busyInterval, time.Duration(tables)*intervalPerTable), longestInterval)
}

func folderOfNotes(head *lake.Head) string {
	return storage.Join(lake.IndexOf(head).Folder(), notesFolder)
}

func notePath(head *lake.Head, member string) string {
	return storage.Join(folderOfNotes(head), member+".json")
}

func parseNote(data []byte) (*note, error) {
	n := new(note)
	err := json.Unmarshal(data, n)
	if n.Version > noteVersion {
		return nil, fmt.Errorf("the note has version %d, from a newer frazil", n.Version)
	}
	return n, err
}

// readNotes returns the notes that it can read, and an error for the others.
func readNotes(ctx context.Context, store storage.Store, folder string) (notes []*note, failures error) {
	for object, err := range store.List(ctx, folder, false) {
		if errors.Is(err, errors.ErrUnsupported) {
			break
		}
		if err != nil {
			return notes, err
		}
		if !strings.HasSuffix(object.Path, ".json") {
			continue
		}
		var n *note
		data, err := store.Read(ctx, object.Path)
		if err == nil {
			n, err = parseNote(data)
		}
		switch {
		case err == nil:
			n.path, n.seen = object.Path, time.Now()
			notes = append(notes, n)
		case !errors.Is(err, fs.ErrNotExist): // else its member has just removed it
			failures = errors.Join(failures, fmt.Errorf("%s: %w", object.Path, err))
		}
	}
	return notes, failures
}

func writeNote(ctx context.Context, store storage.Store, path string, n *note) error {
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	return storage.Put(ctx, store, path, data)
}

// removeDeadNotes clears away what earlier members of n's sink have left.
func removeDeadNotes(ctx context.Context, head *lake.Head, n *note) {
	store := lake.IndexOf(head).Store()
	notes, _ := readNotes(ctx, store, folderOfNotes(head)) // what stays is hidden by the live note, and goes next time
	for _, old := range notes {
		if old.Sink == n.Sink && old.Member != n.Member && !old.isLive() {
			_ = store.Delete(ctx, old.path)
		}
	}
}
