package consumer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"
)

// An event is PARTITION:GTID:FILE:POSITION:ROW, in the order in which they apply.
func TestRepeatsAreCountedByGTID(t *testing.T) {
	for name, story := range map[string]string{
		"a restart":                     "0:1:7:10:a 0:2:7:20:a 0:1:7:10:a! 0:2:7:20:a!",
		"a failover":                    "0:1:7:10:a 0:2:7:20:a 0:1:3:55:a! 0:2:3:65:a! 0:2:3:66:a?",
		"a failover among twins":        "0:1:7:10:a 1:1:7:11:a 1:1:9:40:a! 0:1:9:41:a! 0:1:9:42:a?",
		"a twin that the crash lost":    "0:1:7:10:a 0:2:7:20:b 1:1:7:11:a? 1:2:7:20:b!",
		"a twin behind its repeat":      "0:1:7:10:a 0:1:7:10:a! 0:1:7:11:a",
		"a first copy that comes last":  "0:1:9:40:a 1:1:7:10:a!",
		"a file of the same number":     "0:1:7:10:a 0:2:7:20:b 0:1:7:13:a! 0:2:7:23:b! 0:2:7:24:b?",
		"a restart inside twins":        "0:1:7:10:a 0:1:7:11:a 0:1:7:11:a! 0:1:7:12:a?",
		"a way back to the same number": "0:1:7:10:a 0:1:2:10:a! 0:1:7:13:a!",
		"one transaction further back":  "0:1:7:50:a 0:1:7:13:a!",
		"one transaction further on":    "0:1:7:10:a | 0:1:7:53:a~",
		"a twin in the same run":        "0:1:7:10:a 0:1:7:53:a? |",
		"a twin from the same server":   "0:1:7:9:b 0:1:7:10:a | 0:1:7:9:b! 0:1:7:53:a?",
		"a restart on the next server":  "0:1:7:10:a | 0:1:7:53:a~ | 0:1:7:53:a!",
		"a gap or another server":       "0:1:7:50:a | 1:1:7:13:a~",
	} {
		t.Run(name, func(t *testing.T) {
			requireVerdicts(t, newRecount(!strings.Contains(" "+story, " 1:")), story, func(word string) (s sighting) {
				var row rune
				_, err := fmt.Sscanf(word, "%d:%d:%d:%d:%c", &s.partition.Number, &s.change.Log[0], &s.position.Log[0], &s.position.Log[1], &row)
				require.NoError(t, err)
				s.digest = xxh3.HashString128(fmt.Sprint(s.change, row))
				return s
			})
		})
	}
}
