package consumer

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"frazil/sink/internal/batch"
)

// marks end the suspects of a story.
var marks = map[byte]batch.Verdict{'?': batch.First, '!': batch.Repeat, '~': batch.Unsure}

// requireVerdicts tells a counter the events of a story, and compares its verdicts with their marks. A bar begins
// another run of the connector; a story without one names no runs.
func requireVerdicts(t *testing.T, judge counter, story string, parse func(word string) sighting) {
	t.Helper()
	var all []sighting
	var want []batch.Verdict
	next, runs := map[int32]int64{}, strings.Split(story, "|")
	for run, events := range runs {
		for word := range strings.FieldsSeq(events) {
			s := parse(word)
			s.offset = next[s.partition.Number]
			next[s.partition.Number]++
			if len(runs) > 1 {
				s.run = uint64(run + 1)
			}
			all = append(all, s)
			if verdict, isSuspect := marks[word[len(word)-1]]; isSuspect {
				judge.suspect(s)
				want = append(want, verdict)
			}
		}
	}
	for _, s := range all {
		judge.observe(s)
	}
	require.Equal(t, want, judge.verdicts())
}
