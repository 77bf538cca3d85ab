package source

import (
	"fmt"
)

// source returns an event's source block.
func (c *connector) source(e event) *structure {
	version, name := "3.7.1.Final", "postgresql"
	if c.Has(CoarseClock) {
		version = "2.5.4.Final"
	}
	if c.Has(MySQL) {
		name = "mysql"
	}
	s := &structure{name: "io.debezium.connector." + name + ".Source"}
	s.add("version", "string", version).add("connector", "string", name).add("name", "string", prefix)
	var snapshot any = e.snapshot
	switch e.snapshot {
	case "false":
		c.addTimes(s, "int64", e.tx.committed)
		if !c.Has(CoarseClock) {
			snapshot = nil // as newer releases have it
		}
	case "incremental":
		c.addTimes(s, "int64", e.sent)
	default:
		c.addTimes(s, "int64", c.snapshotTime)
	}
	s.add("snapshot", "string?", snapshot)
	if c.Has(MySQL) {
		return c.addBinlogPosition(s, e)
	}
	return c.addWALPosition(s, e)
}

// lsn returns the event's own LSN, or for a snapshot's row that of the log's end.
func (e event) lsn() int64 {
	if e.change == nil {
		return e.tx.commitLSN
	}
	return e.change.lsn
}

const firstTransactionID = 750

func (c *connector) addWALPosition(s *structure, e event) *structure {
	previous := e.tx.number - 1
	var txID, lsn any = firstTransactionID + e.tx.number, e.lsn()
	if e.snapshot == "incremental" {
		previous, txID, lsn = e.tx.number, nil, nil
	}
	if e.blocking {
		previous = e.tx.number
	}
	lastCommit := "null" // until the connector has seen one
	if previous > c.began {
		lastCommit = fmt.Sprintf(`"%d"`, c.db.log[previous].commitLSN)
	}
	s.add("db", "string", prefix).add("sequence", "string?", fmt.Sprintf(`[%s,"%d"]`, lastCommit, e.lsn()))
	s.add("schema", "string", e.shard).add("table", "string", tableNames[e.table])
	return s.add("txId", "int64?", txID).add("lsn", "int64?", lsn).add("xmin", "int64?", nil)
}

func (c *connector) addBinlogPosition(s *structure, e event) *structure {
	const transactionsPerFile = 5
	// Each server's files begin at another number, now lower and now higher.
	file := []int{412, 2, 730}[c.db.server%3] + e.tx.number/transactionsPerFile
	if c.Has(Keyless) && !c.Has(CoarseClock) {
		file = []int{412, 412, 2}[c.db.server%3] + e.tx.number/transactionsPerFile
	} else if c.Has(Keyless) {
		// In a file of the same number, only the id of the connector's run tells that a twin may be a repeat.
		file += 100 * (c.db.server / 3)
	}
	position := 157 + c.db.server + 2000*(e.tx.number%transactionsPerFile)
	var serverID, row int
	var gtid any
	if e.change == nil {
		position += 1900
		if e.blocking && e.tx.number > c.began {
			serverID = e.tx.server + 1
		}
	} else {
		position += 100 * e.change.statement
		serverID, row, gtid = e.tx.server+1, e.change.row, c.transactionID(e.tx, 0)
	}
	s.add("db", "string", e.shard).add("sequence", "string?", nil).add("table", "string?", tableNames[e.table])
	s.add("server_id", "int64", serverID).add("gtid", "string?", gtid)
	s.add("file", "string", fmt.Sprintf("binlog.%06d", file)).add("pos", "int64", position).add("row", "int32", row)
	return s.add("thread", "int64?", nil).add("query", "string?", nil)
}

// transactionID is the GTID, or Postgres' transaction id with the LSN of the record that names it.
func (c *connector) transactionID(tx *transaction, lsn int64) string {
	if !c.Has(MySQL) {
		return fmt.Sprintf("%d:%d", firstTransactionID+tx.number, lsn)
	}
	number := 0 // each server counts its own
	for _, other := range c.db.log[:tx.number+1] {
		if other.server == tx.server {
			number++
		}
	}
	return fmt.Sprintf("3e11fa47-71ca-11e1-9e33-%012d:%d", tx.server+1, number)
}
