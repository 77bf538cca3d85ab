package schema

import (
	"encoding/binary"
	"strings"

	"github.com/zeebo/xxh3"

	"frazil/schema/internal/tape"
)

// Digest returns a hash of what an event says of its source: which change it is, its key, and its row
// before and after. It is the same when the connector sends the event again.
func (e *Event) Digest() xxh3.Uint128 { return e.DigestAt(e.StablePosition()) }

// DigestAt is Digest for a caller that has its own way to say which change it is.
func (e *Event) DigestAt(change Position) xxh3.Uint128 {
	log := change.Log
	data := append([]byte{e.Code, byte(e.Op)}, e.Source.FullName()...)
	for _, number := range [...]uint64{log[0], log[1], log[2], uint64(change.Micros)} {
		data = binary.LittleEndian.AppendUint64(data, number)
	}
	for _, object := range [...]tape.Value{e.key.Value, e.before.Value, e.row.Value} {
		data = append(data, 0)
		for member := range object.Children() {
			// Members that begin with __ were added by transforms, and one of them is the time of sending.
			if !strings.HasPrefix(member.Name(), "__") {
				data = appendNodes(data, member)
			}
		}
	}
	return xxh3.Hash128(data)
}

// StablePosition returns the part of an event's position that is the same whenever it is sent. The first
// part of Postgres's is what the connector last saw, which a restart may change.
func (e *Event) StablePosition() Position {
	position := e.Position
	if e.Source.Connector == "postgresql" {
		position.Log[0] = 0
	}
	return position
}

func appendNodes(data []byte, v tape.Value) []byte {
	for _, node := range v {
		data = append(append(data, node.Name...), 0, byte(node.Kind))
		if node.Kind != tape.List && node.Kind != tape.Object { // whose text and number say where they were read
			data = append(binary.LittleEndian.AppendUint64(data, uint64(node.Int)), node.Text...)
		}
		data = binary.LittleEndian.AppendUint32(data, uint32(node.Size))
	}
	return data
}
