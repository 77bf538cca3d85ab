package consumer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/zeebo/xxh3"
)

// An event is PARTITION:POSITION:MILLISECOND:ROW[#ORDER], in the order in which they apply.
func TestTwinsAreToldFromRepeats(t *testing.T) {
	for name, story := range map[string]string{
		"twins":                          "0:1:0:a 0:1:0:a? 1:1:1:a?",
		"a row and its repeat":           "0:1:0:a 1:1:900:a!",
		"twins and their repeats":        "0:1:0:a 0:1:0:a 1:1:900:a! 0:1:900:a!",
		"a quick restart":                "0:1:0:a 0:2:1:b 1:1:3:a! 1:2:3:b!",
		"a stall among equal rows":       "0:1:0:a 0:1:0:a 0:1:5000:a? 0:1:5000:a? 0:1:5000:a?",
		"a stall among few values":       "0:1:0:a 0:1:5000:b? 0:1:5000:a? 0:1:5000:b?",
		"a stall before other rows":      "0:1:0:a 0:1:5000:b? 0:1:5000:a?",
		"a crash in the middle":          "0:1:0:x 0:2:0:a 1:1:900:x! 1:2:900:a! 1:2:900:a?",
		"a crash among different rows":   "0:1:0:a 0:1:0:b 1:1:900:a! 1:1:900:b! 1:1:900:c?",
		"a first copy that comes last":   "0:1:0:x 1:1:900:x! 1:2:900:a? 0:2:0:a!",
		"a stall between numbered twins": "0:1:0:a#1 0:1:900:a#2?",
		"a crash among numbered twins":   "0:1:0:a#1 0:1:900:a#1! 0:1:900:a#2?",
		"two restarts":                   "0:1:0:a 0:1:0:a 0:1:900:a! 0:1:900:a! 1:1:1800:a! 1:1:1800:a!",
		"a producer's retry":             "0:1:0:a 0:1:0:a 0:2:1:b 0:1:0:a! 0:1:0:a! 0:2:1:b! 0:3:1:c 0:3:1:c?",
		"a retry of one precise record":  "0:1:0.25:a 0:1:0.25:a! 0:1:0.5:a?",
		"a stall within one run":         "0:1:0:a 1:1:900:a? |",
		"a repeat in another run":        "0:1:0:a | 1:1:900:a!",
	} {
		t.Run(name, func(t *testing.T) {
			requireVerdicts(t, newTwins(), story, func(word string) (s sighting) {
				var millis float64
				var row rune
				_, err := fmt.Sscanf(word, "%d:%d:%f:%c", &s.partition.Number, &s.position.Log[1], &millis, &row)
				require.NoError(t, err)
				s.change, s.sent = s.position, 1e15+int64(millis*1000)
				s.digest = xxh3.HashString128(fmt.Sprint(s.position, row))
				if _, order, numbered := strings.Cut(word, "#"); numbered {
					s.order = int64(order[0] - '0')
				}
				return s
			})
		})
	}
}
