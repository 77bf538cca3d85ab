package source

import (
	"slices"
	"time"
)

// entry is a place in the log at which the connector can resume: a marker, or one row's change.
type entry struct {
	tx     *transaction
	marker string // BEGIN or END, if it is no change
	change int
}

// connector turns the log into Debezium's events.
type connector struct {
	*chance
	db       *database
	producer *producer

	entries []entry
	logged  int // how many of the log's transactions entries has
	next    int // the first entry that this run has not read
	flushed int // where the next run begins
	run     int

	began        int // the last transaction that its initial snapshot has
	snapshotTime time.Time
}

func newConnector(c *chance, db *database, p *producer) *connector {
	connector := &connector{chance: c, db: db, producer: p, logged: 1}
	if c.Has(InitialSnapshot) {
		connector.initialSnapshot()
	} else {
		connector.notify("SKIPPED", nil)
	}
	return connector
}

// readChunk is a step of an incremental snapshot. Its rows are read between two marks in the log, and
// sent at the second, so they are the table's at that place. No truncate falls between the marks:
// Debezium would send the rows that it removed, and nothing would tell.
func (c *connector) readChunk() {
	c.readAll()
	c.pass(time.Millisecond)
	r := pick(c.chance, c.db.relations...)
	for _, row := range r.rows {
		if !c.oneIn(3) {
			c.send(event{relation: r, op: 'r', after: &row, tx: c.db.log[c.logged-1], snapshot: "incremental"}, noFact)
		}
	}
	c.pass(time.Millisecond)
}

func (c *connector) readAll() {
	c.read(c.unread())
}

// unread returns how many entries the connector has yet to read.
func (c *connector) unread() int {
	for ; c.logged < len(c.db.log); c.logged++ {
		tx := c.db.log[c.logged]
		markers := c.hasMarkers(tx)
		if markers {
			c.entries = append(c.entries, entry{tx: tx, marker: "BEGIN"})
		}
		for i := range tx.changes {
			c.entries = append(c.entries, entry{tx: tx, change: i})
		}
		if markers {
			c.entries = append(c.entries, entry{tx: tx, marker: "END"})
		}
	}
	return len(c.entries) - c.next
}

// hasMarkers is false for MySQL's truncate, which is DDL, and comes outside any transaction.
func (c *connector) hasMarkers(tx *transaction) bool {
	return c.Has(TransactionMetadata) && len(tx.changes) > 0 && (!c.Has(MySQL) || tx.changes[0].op != 't')
}

func (c *connector) read(entries int) {
	for n := 0; n < entries || c.isBeforeTwin(); n++ {
		if e := c.entries[c.next]; e.marker != "" {
			c.producer.enqueue(message{record: c.markerRecord(e), entry: c.next, fact: noFact})
		} else {
			c.sendChange(e.tx, e.change)
		}
		c.next++
	}
}

// isBeforeTwin reports whether the next entry equals the first row of its COPY, in a table without a key. A
// connector that paused there would look just like one that restarts.
func (c *connector) isBeforeTwin() bool {
	if !c.Has(Keyless) || c.next == len(c.entries) || c.entries[c.next].marker != "" {
		return false
	}
	changes, at := c.entries[c.next].tx.changes, c.entries[c.next].change
	first := slices.IndexFunc(changes, func(other change) bool { return other.lsn == changes[at].lsn })
	return c.Has(BulkLoads) && first < at && changes[first].after == changes[at].after
}

// sendChange sends one event, or the two halves of a key change, which share their position.
func (c *connector) sendChange(tx *transaction, index int) {
	changed := &tx.changes[index]
	e := event{relation: changed.relation, op: changed.op, tx: tx, change: changed, snapshot: "false"}
	for _, earlier := range tx.changes[:index] {
		e.totalOrder += c.eventsOf(earlier)
		if earlier.relation == changed.relation {
			e.tableOrder += c.eventsOf(earlier)
		}
	}
	send := func(op byte, before, after *Row) {
		e.op, e.before, e.after = op, before, after
		e.totalOrder++
		e.tableOrder++
		c.send(e, fact{tx.number, e.totalOrder})
	}

	before, after := changed.before, changed.after
	if c.Has(Toast) && changed.op == 'u' && after.Body == before.Body && after.Body != "" {
		after.Body = Placeholder
	}
	if !c.Has(WholeBefore) {
		before = Row{ID: before.ID} // Debezium fills NOT NULL columns with zeros
	}
	switch {
	case changed.op == 't':
		send('t', nil, nil)
	case changed.op == 'c':
		send('c', nil, &after)
	case changed.op == 'd':
		send('d', &before, nil)
	case c.eventsOf(*changed) == 2:
		e.otherID = after.ID
		send('d', &before, nil)
		e.otherID = before.ID
		send('c', nil, &after)
	case c.Has(WholeBefore):
		send('u', &before, &after)
	default:
		send('u', nil, &after)
	}
}

func (c *connector) eventsOf(changed change) int {
	if changed.op == 'u' && changed.before.ID != changed.after.ID && !c.Has(Keyless) {
		return 2
	}
	return 1
}

func (c *connector) send(e event, f fact) {
	e.sent = c.pass(time.Duration(1+c.random.IntN(150)) * time.Microsecond)
	record := c.eventRecord(e)
	c.producer.enqueue(message{record: record, entry: c.next, fact: f, label: e.String()})
	if f != noFact {
		c.producer.expect(record.Topic, f)
	}
	if e.op == 'd' && !c.Has(NoTombstones) {
		tombstone := *record // with the same headers
		tombstone.Value = nil
		c.producer.enqueue(message{record: &tombstone, entry: c.next, fact: noFact, label: "tombstone", follows: true})
	}
}

// flush stores the offset below which Kafka has acknowledged everything.
func (c *connector) flush() {
	c.flushed = max(c.flushed, c.producer.firstUnacknowledged(c.next))
}

// restartTime is more than the workers' clocks differ by. Were it less, nothing would order two runs.
const restartTime = 50 * time.Millisecond

// crash loses what has not reached Kafka, and goes back to the flushed offset. An initial snapshot is let
// through first: a crash in it is another matter.
func (c *connector) crash() {
	c.producer.deliverProtected()
	lost := c.producer.discard()
	c.tell("the connector crashes: %d records are lost, and it reads %d entries again", lost, c.next-c.flushed)
	c.next = c.flushed
	c.run++
	c.pass(restartTime)
}

// failOver moves the connector to another server, whose binlog has the same transactions at other
// positions. They keep their GTIDs, and the id of the server that committed them.
func (c *connector) failOver() {
	if !c.Has(Restarts) {
		c.readAll()
		c.producer.deliverAll()
		c.flush()
	}
	// Without a key, the rest of a transaction alone would not show whether an equal row is a twin or a repeat.
	for c.Has(Keyless) && c.flushed > 0 && c.flushed < len(c.entries) && c.entries[c.flushed-1].tx == c.entries[c.flushed].tx {
		c.flushed--
	}
	c.crash()
	c.db.server++
	c.tell("failover to server %d", c.db.server+1)
	c.db.skewClock()
}
