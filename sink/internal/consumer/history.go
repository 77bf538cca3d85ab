package consumer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/zeebo/xxh3"

	"frazil/schema"
	"frazil/sink/internal/batch"
	"frazil/sink/internal/decode"
	"frazil/sink/internal/feed"
	"frazil/sink/internal/stream"
)

const (
	// maxLookBack bounds how many offsets of a partition are searched for first copies.
	maxLookBack = 1 << 24
	// probeRecords is how far a probe reads for an event of the right log.
	probeRecords = 256
)

// History answers a batch's questions about earlier records from Kafka.
type History struct {
	// Kafka configures the client of each search. A shared one would wait behind the consumer's long polls.
	Kafka    []kgo.Opt
	Decoding schema.Options
	// Placeholder is the table's, if it is not the default.
	Placeholder string
}

// logReader reads the events of one database log.
type logReader struct {
	client  *feed.Client
	decoder *schema.Decoder
	log     string
	// byGTID has it go by the numbers of transactions, and pass over the events that have none.
	byGTID bool
}

// placeOf returns where an event lies in the order of the log.
func (r logReader) placeOf(event *schema.Event) [3]uint64 {
	if r.byGTID {
		return [3]uint64{event.GTID()}
	}
	return event.Position.Log
}

// counter judges the suspects that may be twins.
type counter interface {
	// suspect adds an event to be judged. All must be added before any is observed.
	suspect(sighting)
	// observe notes a partition's next event.
	observe(sighting)
	// verdicts calls each suspect a repeat whose row the table has had as often as its sending has.
	verdicts() []batch.Verdict
}

// search is one call of Repeats.
type search struct {
	logReader
	suspects []batch.Suspect
	verdicts []batch.Verdict

	// lowest, highest and until bound the first copies' positions and timestamps.
	lowest, highest [3]uint64
	until           int64
	// places has each suspect's place in suspects, and byDigest those of the ones that are not found yet.
	places   map[stream.Partition]map[int64]int
	byDigest map[xxh3.Uint128][]int
	// possibleTwins has the suspects that are not in byDigest, by their places. twins judges them.
	possibleTwins map[int]sighting
	twins         counter
}

var errEnough = errors.New("no more records are needed")

func (h History) open(ctx context.Context, log string) (logReader, error) {
	decoder, err := schema.NewDecoder(h.Decoding)
	if err != nil {
		return logReader{}, err
	}
	client, err := feed.Dial(ctx, h.Kafka)
	return logReader{client: client, decoder: decoder, log: log}, err
}

// Furthest implements batch.History.
func (h History) Furthest(ctx context.Context, log string, next map[stream.Partition]int64) (batch.Reached, error) {
	r, err := h.open(ctx, log)
	if err != nil {
		return batch.Reached{}, err
	}
	defer r.client.Close()
	names := map[string]bool{}
	for partition := range next {
		names[partition.Topic] = true
	}
	topics, err := r.client.Topics(ctx, slices.Collect(maps.Keys(names)))
	if err != nil {
		return batch.Reached{}, err
	}
	// A table keeps the offsets of topics that it no longer reads, and may no longer be allowed to.
	maps.DeleteFunc(topics, func(_ string, topic feed.Topic) bool { return topic.Err != nil })
	bounds, err := r.client.Bounds(ctx, slices.Collect(maps.Values(topics))...)
	if err != nil {
		return batch.Reached{}, err
	}

	var furthest batch.Reached
	for partition, b := range bounds {
		note := func(record *schema.Record, event *schema.Event) bool {
			if !event.IsSnapshot() && isBefore(furthest.Position.Log, event.Position.Log) {
				sent := sentAt(record, event)
				furthest = batch.Reached{
					Partition: partition, Position: event.Position, GTID: event.GTID(),
					Sent: sent, Time: record.Time.UnixMicro(),
				}
			}
			return true
		}
		end := min(next[partition], b.End)
		from := max(b.Start, end-probeRecords)
		if err := r.scan(ctx, topics[partition.Topic], partition.Number, from, end, note); err != nil {
			return furthest, err
		}
	}
	return furthest, nil
}

// TombstoneRetention implements batch.History.
func (h History) TombstoneRetention(ctx context.Context, topic string) (time.Duration, error) {
	client, err := feed.Dial(ctx, h.Kafka)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return client.TombstoneRetention(ctx, topic)
}

// Repeats implements batch.History.
func (h History) Repeats(
	ctx context.Context, suspects []batch.Suspect, next map[stream.Partition]int64,
) ([]batch.Verdict, error) {
	r, err := h.open(ctx, suspects[0].Log)
	if err != nil {
		return nil, err
	}
	defer r.client.Close()
	r.byGTID = suspects[0].ByGTID
	s := &search{
		logReader: r, suspects: suspects, verdicts: make([]batch.Verdict, len(suspects)),
		lowest: suspects[0].Position, places: placesByPartition(suspects), byDigest: map[xxh3.Uint128][]int{},
	}
	topics := map[string]bool{}
	for _, suspect := range suspects {
		topics[suspect.Partition.Topic] = true
		s.until = max(s.until, suspect.Until)
		if isBefore(suspect.Position, s.lowest) {
			s.lowest = suspect.Position
		}
		if isBefore(s.highest, suspect.Position) {
			s.highest = suspect.Position
		}
	}
	for name := range topics {
		if err := s.searchTopic(ctx, name, next); err != nil {
			return nil, err
		}
	}
	return s.verdicts, nil
}

func isBefore(a, b [3]uint64) bool { return slices.Compare(a[:], b[:]) < 0 }

// searchTopic looks in every partition, since an event without a key can go to another when it is sent again.
func (s *search) searchTopic(ctx context.Context, name string, next map[stream.Partition]int64) error {
	topic, err := s.client.Topic(ctx, name)
	if err != nil {
		return err
	}
	bounds, err := s.client.Bounds(ctx, topic)
	if err != nil {
		return err
	}
	clear(s.byDigest)
	s.possibleTwins, s.twins = map[int]sighting{}, newTwins()
	if s.byGTID {
		s.twins = newRecount(len(bounds) == 1)
	}
	for partition, b := range bounds {
		if err := s.readSuspects(ctx, topic, partition, b); err != nil {
			return err
		}
	}
	twinPlaces := slices.Sorted(maps.Keys(s.possibleTwins))
	for _, at := range twinPlaces {
		s.twins.suspect(s.possibleTwins[at])
	}

	complete := true
	for partition, b := range bounds {
		end := min(next[partition], b.End)
		from, found, err := s.findStart(ctx, topic, partition.Number, b.Start, end)
		if err == nil {
			err = s.readFirstCopies(ctx, topic, partition, from, end)
		}
		if err != nil {
			return err
		}
		complete = complete && (found || from == 0)
	}
	for i, verdict := range s.twins.verdicts() {
		s.verdicts[twinPlaces[i]] = verdict
	}
	for _, at := range slices.Concat(append(slices.Collect(maps.Values(s.byDigest)), twinPlaces)...) {
		if !complete && s.verdicts[at] == batch.First {
			s.verdicts[at] = batch.Unknown
		}
	}
	return nil
}

// scan calls each with the log's events between two offsets, until it returns false.
func (r logReader) scan(
	ctx context.Context, topic feed.Topic, number int32, from, to int64, each func(*schema.Record, *schema.Event) bool,
) error {
	err := r.client.Scan(ctx, topic, number, from, to, func(record *schema.Record) error {
		event, err := r.decoder.Decode(ctx, record)
		switch {
		case stream.IsBadRecord(err):
		case err != nil:
			return err
		case r.placeOf(event) == [3]uint64{} || decode.LogOf(event.Source) != r.log:
		case !each(record, event):
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (s *search) readSuspects(ctx context.Context, topic feed.Topic, partition stream.Partition, b feed.Bounds) error {
	places := s.places[partition]
	if len(places) == 0 {
		return nil
	}
	offsets := slices.Collect(maps.Keys(places))
	from, to := max(slices.Min(offsets), b.Start), min(slices.Max(offsets)+1, b.End)
	return s.scan(ctx, topic, partition.Number, from, to, func(record *schema.Record, event *schema.Event) bool {
		switch at, suspected := places[record.Offset]; {
		case !suspected:
		case s.suspects[at].MayBeTwin:
			s.possibleTwins[at] = s.sight(partition, record, event)
		default:
			digest := event.Digest()
			s.byDigest[digest] = append(s.byDigest[digest], at)
		}
		return true
	})
}

// findStart returns an offset before the first copies, and whether an earlier event shows it to be one.
// Until the connector went back, positions rose with offsets: so it gallops back, and then bisects.
func (s *search) findStart(
	ctx context.Context, topic feed.Topic, number int32, start, end int64,
) (from int64, found bool, err error) {
	isEarlier := func(offset int64) (earlier bool) {
		if err == nil {
			to := min(offset+probeRecords, end)
			err = s.scan(ctx, topic, number, offset, to, func(record *schema.Record, event *schema.Event) bool {
				earlier = isBefore(s.placeOf(event), s.lowest) && record.Time.UnixMicro() <= s.until
				return false
			})
		}
		return earlier
	}
	floor, later := max(start, end-maxLookBack), end
	for step := int64(probeRecords); !found && later > floor && err == nil; step *= 4 {
		from = max(later-step, floor)
		found = isEarlier(from)
		if !found {
			later = from
		}
	}
	if !found {
		return floor, false, err
	}
	for later-from > probeRecords && err == nil {
		if middle := (from + later) / 2; isEarlier(middle) {
			from = middle
		} else {
			later = middle
		}
	}
	return from, true, err
}

// readFirstCopies gives their verdicts to the suspects that have a copy between two offsets.
func (s *search) readFirstCopies(
	ctx context.Context, topic feed.Topic, partition stream.Partition, from, to int64,
) error {
	beyond := 0
	return s.scan(ctx, topic, partition.Number, from, to, func(record *schema.Record, event *schema.Event) bool {
		seen := s.sight(partition, record, event)
		if len(s.possibleTwins) > 0 {
			s.twins.observe(seen)
		}
		if s.byGTID {
			return true // any later event may show where a sending ends
		}
		// A few events beyond the suspects may be followed by an earlier run of repeats, but many end the search.
		if isBefore(s.highest, event.Position.Log) {
			beyond++
			return beyond < probeRecords
		}
		own, suspected := s.places[partition][record.Offset]
		switch {
		case len(s.byDigest[seen.digest]) == 0:
		case !suspected:
			s.prove(seen.digest, batch.Repeat, -1)
		case s.verdicts[own] == batch.First:
			// A suspect may be a first copy itself, and have been sent again in a later run.
			s.prove(seen.digest, batch.Rerun, s.suspects[own].Run)
		}
		return len(s.byDigest)+len(s.possibleTwins) > 0
	})
}

func (r logReader) sight(partition stream.Partition, record *schema.Record, event *schema.Event) sighting {
	change := event.StablePosition()
	if r.byGTID {
		change.Log = r.placeOf(event)
	}
	return sighting{
		partition: partition, offset: record.Offset, position: event.Position, change: change,
		digest: event.DigestAt(change), sent: sentAt(record, event), run: record.Run(), order: event.Transaction.Order,
	}
}

func sentAt(record *schema.Record, event *schema.Event) int64 {
	return cmp.Or(event.Sent, record.Time.UnixMicro())
}

// prove gives a verdict to the suspects that have the digest of a copy, and are of a later run than it.
func (s *search) prove(digest xxh3.Uint128, verdict batch.Verdict, run int) {
	var open []int
	for _, at := range s.byDigest[digest] {
		if s.suspects[at].Run > run {
			s.verdicts[at] = verdict
		}
		if s.verdicts[at] != batch.Repeat {
			open = append(open, at)
		}
	}
	s.byDigest[digest] = open
	if len(open) == 0 {
		delete(s.byDigest, digest)
	}
}
