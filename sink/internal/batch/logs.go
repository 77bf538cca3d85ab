package batch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"frazil/internal/lake"
	"frazil/schema"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/stream"
)

// A table follows its place in each database log, to know which events may have been sent before.

// progress is how far a table has come in one database log.
type progress struct {
	// The furthest event: its position, when it was sent, its record's timestamp and its partition.
	Position  [3]uint64 `json:"position"`
	Sent      int64     `json:"sent"`
	Time      int64     `json:"time"`
	Partition string    `json:"partition"`
	// Seen has a bit for each kind of event at that position.
	Seen uint8 `json:"seen"`
	// Micros is the database's latest time. What it stamped later cannot have been sent before.
	Micros int64 `json:"micros"`
	// Behind is when the latest event was sent that followed the furthest with a lower position, and was no suspect.
	Behind int64 `json:"behind,omitempty"`
	// Gap is when the latest suspect was sent that proved to be a first copy.
	Gap int64 `json:"gap,omitempty"`
	// Rewind is the last time that the positions went back.
	Rewind *rewind `json:"rewind,omitempty"`
	// Resumed is the furthest event before offsets that no cut has made, at which nothing was known to be pending.
	Resumed schema.Position `json:"resumed,omitzero"`
	// Former is what all this was before the log seemed to begin anew, which was at Anew.
	Former *progress `json:"former,omitempty"`
	Anew   int64     `json:"anew,omitempty"`
	// File and Run are the furthest event's binlog file and start of the connector, where positions go by GTID.
	// Moved is set once its transaction may have come from another server too, which has it at other positions.
	File  uint64 `json:"file,omitempty"`
	Run   uint64 `json:"run,omitempty"`
	Moved bool   `json:"moved,omitempty"`
}

// currentRun returns the run of suspects that has yet to get past the furthest event, if any.
func (r *progress) currentRun() *rewind {
	if r.Rewind != nil && r.Rewind.Position == r.Position {
		return r.Rewind
	}
	return nil
}

// advance makes an event the furthest. If its position is lower, the database's clock has shown it to be new:
// the log has begun anew, or else a crash lost the event and the clock was set back after it. Only what follows
// tells which, so the progress so far is kept for a while.
func (r *progress) advance(e *decode.Event, position [3]uint64, partition string) {
	if isBefore(position, r.Position) {
		former := cmp.Or(r.Former, new(*r))
		if former.currentRun() == nil {
			former.Rewind = &rewind{Position: former.Position, Sent: former.Sent, Time: former.Time}
		}
		*r = progress{Former: former, Anew: e.Sent}
	}
	if former := r.Former; former != nil && isBefore(former.Position, position) {
		r.Former, r.Anew, r.Resumed = nil, 0, former.Resumed
	} else if former != nil {
		former.Rewind.Last, former.Rewind.LastSent = position, max(former.Rewind.LastSent, e.Sent)
	}
	r.Position, r.Sent, r.Time, r.Partition = position, e.Sent, e.Time, partition
	r.Seen, r.Micros = kindBit(e), max(r.Micros, e.Position.Micros)
	r.Moved = false
}

// resumeFormer takes back that the log has begun anew, if the table may have had an event before that.
func (r *progress) resumeFormer(e *decode.Event, position [3]uint64) {
	if former := r.Former; former != nil && e.Position.Micros <= former.Micros && !isBefore(former.Position, position) {
		former.Micros = r.Micros
		*r = *former
	}
}

// holdsBack reports whether an event that seems to continue the furthest one's transaction may repeat it instead.
func (r *progress) holdsBack(e *decode.Event, detail *decode.Detail, position [3]uint64) bool {
	if position[0] != r.Position[0] || !isBefore(r.Position, position) || e.Position.Micros > r.Micros {
		return false
	}
	run := r.currentRun()
	if e.Position.Log[0] != r.File || detail.Run != r.Run || run != nil && run.Last != r.Position {
		r.Moved, r.Seen = true, allKinds
	}
	return r.Moved
}

func isBefore(a, b [3]uint64) bool { return slices.Compare(a[:], b[:]) < 0 }

// gtidOf returns the number of an event's transaction if its table goes by those, and else zero. After a failover
// MySQL's events are sent again at other positions, and without a key they must not apply again.
func (p *plan) gtidOf(i int32) uint64 {
	if p.Mode != decode.Mirrors {
		return 0
	}
	return p.detail(i).GTID
}

// positionOf returns an event's place in the order of its log.
func (p *plan) positionOf(i int32) [3]uint64 {
	position := p.event(i).Position.Log
	position[0] = cmp.Or(p.gtidOf(i), position[0])
	return position
}

// furthest is the furthest event of one partition. Positions never go back within a partition unless the
// connector has, whereas across partitions they do whenever its clock wavers.
type furthest struct {
	Log      string    `json:"log"`
	Position [3]uint64 `json:"position"`
	// Seen has a bit for each kind of event at that position.
	Seen uint8 `json:"seen"`
}

// pass advances past an event. Again reports whether the partition had reached that position before. Known is
// false if the event is of another log, so that this cannot be told.
func (f *furthest) pass(log string, position [3]uint64, kind uint8, advancesLog bool) (again, known bool) {
	order := slices.Compare(position[:], f.Position[:])
	known = f.Log == log
	switch {
	case !known || order > 0 || order < 0 && advancesLog:
		*f = furthest{log, position, kind}
	case order == 0:
		again = f.Seen&kind != 0
		f.Seen |= kind
	default:
		again = true
	}
	return again, known
}

// rewind is a run of suspects.
type rewind struct {
	// The furthest event before the run.
	Position [3]uint64 `json:"position"`
	Sent     int64     `json:"sent"`
	Time     int64     `json:"time"`
	// The run's latest event.
	Last     [3]uint64 `json:"last"`
	LastSent int64     `json:"last_sent"`
	// Certain is set once the run has shown that it is not just some events that have come late.
	Certain bool `json:"certain,omitempty"`
	// Fresh lists the partitions in which the run has had a first copy. Their keys' later events must apply
	// again, or that event would have the last word.
	Fresh []string `json:"fresh,omitempty"`
	// Emptied lists the source tables whose truncate has been applied again, and so must all that follows it.
	Emptied []string `json:"emptied,omitempty"`
}

func (r *rewind) noteFresh(partition string) {
	if !slices.Contains(r.Fresh, partition) {
		r.Fresh = append(r.Fresh, partition)
	}
}

const (
	// keptLogs bounds the database logs that a table follows; the one that has been silent longest goes.
	keptLogs = 16
	// rewindMemory is how long after its last event a run may still bring late ones.
	rewindMemory = 10 * time.Minute
	// restartGap is more than a connector's clock wavers by, so an event that goes back after it shows a restart.
	restartGap = time.Second
)

// progressIn returns how far the table has come in a log. The state does not tell after an upgrade or a
// takeover, or when the offsets were set by hand; then the last records before the offsets do.
func (p *plan) progressIn(ctx context.Context, history History, log string) (*progress, error) {
	if reached := p.state.Logs[log]; reached != nil {
		return reached, nil
	}
	last, asked := p.reached[log]
	if !asked && p.hasRead() {
		var err error
		last, err = history.Furthest(ctx, log, p.offsetsBeforeCut())
		if err != nil {
			return nil, fmt.Errorf("look for the last events that the table has had: %w", err)
		}
		p.reached[log] = last
	}
	p.state.Logs[log] = &progress{}
	if isExact(last.Position) {
		p.state.Logs[log] = &progress{
			Position: last.Position.Log, Micros: last.Position.Micros, Sent: last.Sent, Time: last.Time,
			Partition: partitionName(last.Partition), Seen: allKinds, Resumed: last.Position,
		}
	}
	if reached := p.state.Logs[log]; last.GTID != 0 && p.Mode == decode.Mirrors {
		reached.File, reached.Position[0] = last.Position.Log[0], last.GTID
	}
	return p.state.Logs[log], nil
}

// Servers returns those of the database logs that a sink has given a table events of.
func Servers(head *lake.Head, sink string) (servers []string) {
	checkpoint, _ := head.Checkpoint(sink) // the next load reports what is wrong with it
	state, _ := ReadState(checkpoint)
	for _, log := range slices.Sorted(maps.Keys(state.Logs)) {
		if server := log[strings.LastIndexByte(log, '/')+1:]; server != "" {
			servers = append(servers, server)
		}
	}
	return servers
}

func partitionName(p stream.Partition) string { return fmt.Sprint(p.Topic, ":", p.Number) }

// follow moves a log's progress over an event, and reports whether that is a suspect.
func (p *plan) follow(reached *progress, i int32, log, partition string) (suspect, bool) {
	e, position := p.event(i), p.positionOf(i)
	reached.resumeFormer(e, position)
	if p.gtidOf(i) != 0 && reached.holdsBack(e, p.detail(i), position) {
		position = reached.Position
	}
	order := slices.Compare(position[:], reached.Position[:])
	kind := kindBit(e)
	advances := order > 0 || e.Position.Micros > reached.Micros
	own := &p.furthest[p.part(i).Span]
	passedBefore, known := own.pass(log, position, kind, advances)
	if advances {
		reached.advance(e, position, partition)
		if p.gtidOf(i) != 0 {
			reached.File, reached.Run = e.Position.Log[0], p.detail(i).Run
		}
		if reached.Former != nil {
			return suspect{rewind: reached.Former.Rewind, cleared: true}, true
		}
		return suspect{}, false
	}

	// An event without a key can go to any partition when it is sent again, so its own tells nothing.
	keyless := p.Mode == decode.Mirrors
	followsFurthest := e.Sent > reached.Sent || e.Time > reached.Time || partition == reached.Partition
	certain := own.Position != position || e.Sent-reached.Sent > restartGap.Microseconds()
	// Nor does that of a key which added partitions have moved, so a pause must do.
	paused := e.Sent-reached.Sent > Pause.Microseconds()
	restarted := certain || passedBefore || paused ||
		followsFurthest && (!known || keyless || e.Kind == decode.Truncate)
	run := reached.Rewind
	inRun := run != nil && !isBefore(run.Position, position) && e.Sent >= run.Sent
	if order == 0 && (!inRun || run.Position != reached.Position) {
		apart := paused || e.Sent <= reached.Sent && IsPrecise(e.Sent)
		again := reached.Seen&kind != 0 && (p.hasOwnPosition(i) || apart)
		reached.Seen |= kind
		if !again {
			reached.Sent, reached.Time = max(reached.Sent, e.Sent), max(reached.Time, e.Time)
		}
		fragile := keyless || e.Has(decode.MovesIn|decode.MovesOut)
		// After a failover, what follows it in the next log may be dropped, and must not be undone.
		return suspect{until: reached.Time, since: reached.Sent}, again && (fragile || len(p.state.Logs) > 1)
	}

	straggles := inRun && e.Sent <= reached.Sent // its run has got past the furthest event in another partition
	beginsRun := reached.currentRun() == nil && !straggles || e.Sent > run.LastSent && isBefore(position, run.Last)
	switch {
	case restarted && beginsRun:
		run = &rewind{Position: reached.Position, Sent: reached.Sent, Time: reached.Time}
		reached.Rewind = run
	case !restarted && !inRun:
		if followsFurthest {
			reached.Behind = e.Sent
		}
		return suspect{until: reached.Time, since: reached.Sent}, keyless
	}
	run.Certain = run.Certain || certain
	if e.Sent >= run.LastSent {
		run.Last, run.LastSent = position, e.Sent
	}
	return suspect{until: run.Time, rewind: run}, true
}

const allKinds = 1 | 2 | 4 | 8

func kindBit(e *decode.Event) uint8 {
	switch {
	case e.Kind == decode.Truncate:
		return 1
	case e.Removes():
		return 2
	case e.Has(decode.Creates):
		return 4
	}
	return 8
}

// hasOwnPosition reports whether no other change of the same kind can have an event's position.
func (p *plan) hasOwnPosition(i int32) bool {
	switch e := p.event(i); p.source(i).Connector {
	case "mysql", "mariadb", "sqlserver":
		return true
	case "postgresql":
		return !e.Has(decode.Creates) || e.Has(decode.MovesIn) // the rows of a COPY share theirs
	}
	return false
}

func (s *State) forgetOldLogs() {
	for _, reached := range s.Logs {
		if run := reached.Rewind; run != nil && reached.Sent-run.LastSent > rewindMemory.Microseconds() {
			reached.Rewind = nil
		}
		if reached.Sent-reached.Anew > rewindMemory.Microseconds() {
			reached.Former, reached.Anew = nil, 0
		}
	}
	keepNewest(s.Logs, keptLogs, func(p *progress) int64 { return p.Sent })
}

// keepNewest deletes all but so many entries of a map.
func keepNewest[V any](entries map[string]V, n int, time func(V) int64) {
	if len(entries) <= n {
		return
	}
	oldestFirst := slices.SortedFunc(maps.Keys(entries), func(a, b string) int {
		return int(time(entries[a]) - time(entries[b]))
	})
	for _, name := range oldestFirst[:len(entries)-n] {
		delete(entries, name)
	}
}

// sameTransaction reports whether two changes may be of one source transaction. The first part of a
// position names the commit for every database in which two rows can hold one key.
func sameTransaction(a, b schema.Position) bool {
	return a.Log[0] == b.Log[0] || a.Micros == b.Micros
}
