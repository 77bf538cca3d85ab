package schema

import (
	"cmp"
	"strconv"
	"strings"

	"frazil/schema/internal/tape"
)

// sourceReader gives an event what Debezium says of a change's origin, member by member. Each connector
// places a change in its log by other members; what cannot be read stays zero.
type sourceReader struct {
	event *Event

	millis, micros uint64

	sequence string // Postgres
	lsn      uint64

	file     string // MySQL and MariaDB
	pos, row uint64

	commitLSN, changeLSN string // SQL Server
	serial               uint64

	commitSCN, scn, txSeq uint64 // Oracle

	ord uint64 // MongoDB
}

// readOrigin reads an envelope's clock, source and transaction.
func (e *Event) readOrigin(o *outline) {
	r := sourceReader{event: e}
	for member := range o.source.Children() {
		if member[0].Kind != tape.Null {
			r.take(member.Name(), member)
		}
	}
	e.Position = r.position()
	e.Sent = micros(unsigned(o.sentMicros), unsigned(o.sentMillis))
	for member := range o.transaction.Children() {
		e.Transaction.take(member.Name(), member)
	}
}

func micros(micros, millis uint64) int64 { return int64(cmp.Or(micros, millis*1000)) }

// take notes a member of the transaction block, and reports whether it is one.
func (t *Transaction) take(name string, v tape.Value) bool {
	switch name {
	case "id":
		t.ID = spelling(v)
	case "total_order", "totalorder":
		t.Order = int64(unsigned(v))
	case "data_collection_order", "datacollectionorder":
		t.TableOrder = int64(unsigned(v))
	default:
		return false
	}
	return true
}

// spelling returns a single value as it was written. A header's text may have been read as a number or a boolean.
func spelling(v tape.Value) string {
	switch {
	case v.Kind() == tape.Bool:
		return strconv.FormatBool(v[0].Int != 0)
	case v.Kind() == tape.Null, v.Kind() >= tape.List:
		return ""
	}
	return v[0].Text
}

// take notes a member of source. CloudEvents spell the names without underscores or capitals.
func (p *sourceReader) take(name string, v tape.Value) {
	switch source := &p.event.Source; name {
	case "connector":
		source.Connector = v.Text()
	case "name":
		source.Name = spelling(v)
	case "server_id", "serverid":
		if id := unsigned(v); id != 0 { // snapshots have none
			source.Server = p.event.decoder.tape.Digits(id)
		}
	case "db", "keyspace":
		source.DB = cmp.Or(spelling(v), source.DB)
	case "schema":
		source.Schema = spelling(v)
	case "table", "collection":
		source.Table = spelling(v)
	case "value_capture_type", "valuecapturetype":
		p.event.captureType = v.Text()
	case "snapshot":
		if text := spelling(v); text != "false" {
			source.Snapshot = text
		}
	case "ts_ms", "tsms":
		p.millis = unsigned(v)
	case "ts_us", "tsus":
		p.micros = unsigned(v)
	case "sequence":
		p.sequence = v.Text()
	case "lsn":
		p.lsn = unsigned(v)
	case "file":
		p.file = v.Text()
	case "gtid":
		p.event.gtid = v.Text()
	case "pos":
		p.pos = unsigned(v)
	case "row":
		p.row = unsigned(v)
	case "commit_lsn", "commitlsn":
		p.commitLSN = v.Text()
	case "change_lsn", "changelsn":
		p.changeLSN = v.Text()
	case "event_serial_no", "eventserialno":
		p.serial = unsigned(v)
	case "commit_scn", "commitscn":
		p.commitSCN = unsigned(v)
	case "scn":
		p.scn = unsigned(v)
	case "txSeq", "txseq":
		p.txSeq = unsigned(v)
	case "ord":
		p.ord = unsigned(v)
	}
}

// GTID returns the number of a streamed change's transaction among those of its MySQL or MariaDB server, or zero.
// Unlike the position, it is the same on every replica.
func (e *Event) GTID() uint64 {
	var number string
	switch {
	case e.IsSnapshot():
	case strings.Count(e.gtid, ":") == 1: // a tag would have a count of its own
		_, number, _ = strings.Cut(e.gtid, ":")
	case strings.HasPrefix(e.gtid, "0-"): // and so would another of MariaDB's domains
		number = e.gtid[strings.LastIndexByte(e.gtid, '-'):]
	}
	return firstNumber(number)
}

func unsigned(v tape.Value) uint64 {
	if v.Kind() == tape.String {
		return firstNumber(v.Text())
	}
	return uint64(max(v.Int(), 0))
}

// firstNumber returns the first run of digits in text.
func firstNumber(text string) (n uint64) {
	i := 0
	for i < len(text) && text[i]-'0' > 9 {
		i++
	}
	for ; i < len(text) && text[i]-'0' <= 9; i++ {
		n = n*10 + uint64(text[i]-'0')
	}
	return n
}

func (p *sourceReader) position() Position {
	position := Position{Micros: micros(p.micros, p.millis)}
	p.event.Streaming = p.event.Source.Server != ""
	switch {
	case p.lsn != 0:
		// The sequence is ["last commit","this change"]. Snapshots and old releases
		// have no last commit, and lie at their own place.
		lastCommit := firstNumber(p.sequence[:max(strings.IndexByte(p.sequence, ','), 0)])
		position.Log = [3]uint64{cmp.Or(lastCommit, p.lsn), p.lsn}
		p.event.Streaming = lastCommit != 0
	case p.pos != 0:
		file := firstNumber(p.file[strings.LastIndexByte(p.file, '.')+1:])
		position.Log = [3]uint64{file, p.pos, p.row}
	case p.commitLSN != "":
		// Two LSNs of 80 bits and a serial number of 32 fill the three parts.
		commit, commitSlot := sqlServerLSN(p.commitLSN)
		change, changeSlot := sqlServerLSN(p.changeLSN)
		position.Log = [3]uint64{commit, commitSlot<<48 | change>>16, change<<48 | changeSlot<<32 | p.serial}
	case p.scn != 0:
		position.Log = [3]uint64{cmp.Or(p.commitSCN, p.scn), p.scn, p.txSeq}
	case p.ord != 0:
		position.Log = [3]uint64{p.millis, p.ord}
	}
	return position
}

// sqlServerLSN reads an LSN such as 00000027:00000758:0005.
func sqlServerLSN(text string) (fileAndBlock, slot uint64) {
	var parts [3]uint64
	for i, bits := range [...]int{32, 32, 16} {
		var part string
		var err error
		part, text, _ = strings.Cut(text, ":")
		parts[i], err = strconv.ParseUint(part, 16, bits)
		if err != nil {
			return 0, 0
		}
	}
	return parts[0]<<32 | parts[1], parts[2]
}
