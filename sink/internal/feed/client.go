// Package feed owns the sink's dealings with Kafka: topics and their bounds, fetching, group
// membership and the dead-letter producer. It knows nothing of tables.
//
// Fetching is by pull. Each request names the offsets that the tables want at that moment, so there
// is no position to seek or pause, and responses stay compressed until the moment they are decoded.
// franz-go's own consumer decompresses a whole response at once, into as many times its size as
// the producer's codec has saved; see BenchmarkHeldByAFetch.
package feed

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"frazil/internal/kafka"
	"frazil/sink/internal/stream"
)

// requestTimeout bounds a request for metadata or offsets, with the client's own retries.
const requestTimeout = 15 * time.Second

// readCommitted is the protocol's isolation level that hides open transactions.
const readCommitted = 1

// Topic is what the cluster says of a topic.
type Topic struct {
	Name string
	// Leaders has the broker of each partition, or -1 while it has none.
	Leaders []int32
	// Epochs counts each partition's elections of a leader; it is -1 if the brokers do not say.
	Epochs []int32
	// Err is why the cluster says no more, such as a missing permission.
	Err error

	id [16]byte
}

// ID returns the topic's id as Kafka's tools print it, or "" if the brokers have none.
func (t Topic) ID() string {
	if t.id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(t.id[:])
}

// Bounds are the offsets that a partition has. End is below every open transaction.
type Bounds struct{ Start, End int64 }

// Client talks to one cluster. It is safe for concurrent use.
type Client struct {
	kafka *kgo.Client
}

// defaults come before the caller's options, which may override them. A dead member holds its
// partitions for the session timeout, so it is shorter than Kafka's 45 seconds.
func defaults() []kgo.Opt {
	return []kgo.Opt{
		kgo.SessionTimeout(10 * time.Second),
		kgo.HeartbeatInterval(time.Second),
		kgo.MetadataMaxAge(10 * time.Second),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.FetchMaxPartitionBytes(4 << 20), // Kafka's 1 MiB is only 300 uncompressed events with schemas
		kgo.DisableClientMetrics(),
	}
}

// Dial connects to the cluster, and says in one line why it cannot.
func Dial(ctx context.Context, options []kgo.Opt) (*Client, error) {
	client, err := kgo.NewClient(slices.Concat(defaults(), options)...)
	if err != nil {
		return nil, err
	}
	if err := kafka.Reach(ctx, client); err != nil {
		client.Close()
		return nil, err
	}
	return &Client{kafka: client}, nil
}

// MetadataAge is how long to go by what Topics said.
func (c *Client) MetadataAge() time.Duration {
	return c.kafka.OptValue(kgo.MetadataMaxAge).(time.Duration)
}

// Close closes the connections.
func (c *Client) Close() {
	c.kafka.Close()
}

// Topics describes those of the named topics that exist or, given nil, all but Kafka's own.
func (c *Client) Topics(ctx context.Context, names []string) (map[string]Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	response, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, fmt.Errorf("describe Kafka's topics: %w", err)
	}
	topics := map[string]Topic{}
	for _, t := range response.Topics {
		if t.Topic == nil || t.ErrorCode == kerr.UnknownTopicOrPartition.Code || t.IsInternal && names == nil {
			continue
		}
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			topics[*t.Topic] = Topic{Name: *t.Topic, Err: fmt.Errorf("topic %s: %w", *t.Topic, err)}
			continue
		}
		leaders := slices.Repeat([]int32{-1}, len(t.Partitions))
		epochs := slices.Clone(leaders)
		for _, p := range t.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(leaders) {
				leaders[p.Partition], epochs[p.Partition] = p.Leader, p.LeaderEpoch
			}
		}
		topics[*t.Topic] = Topic{Name: *t.Topic, Leaders: leaders, Epochs: epochs, id: t.TopicID}
	}
	return topics, nil
}

// Topic describes a topic that must exist.
func (c *Client) Topic(ctx context.Context, name string) (Topic, error) {
	topics, err := c.Topics(ctx, []string{name})
	topic, ok := topics[name]
	if err == nil && !ok {
		err = fmt.Errorf("topic %s does not exist", name)
	}
	return topic, cmp.Or(err, topic.Err)
}

// Bounds returns the bounds of every partition of the topics.
func (c *Client) Bounds(ctx context.Context, topics ...Topic) (map[stream.Partition]Bounds, error) {
	const latest, earliest = -1, -2
	starts, err := c.list(ctx, earliest, topics)
	if err != nil {
		return nil, err
	}
	ends, err := c.list(ctx, latest, topics)
	if err != nil {
		return nil, err
	}
	bounds := make(map[stream.Partition]Bounds, len(ends))
	for partition, end := range ends {
		bounds[partition] = Bounds{Start: starts[partition], End: end}
	}
	return bounds, nil
}

// OnlyCompacts reports whether a topic loses records to nothing but compaction, which leaves no
// gap even if it moves the start of the log. Without permission to ask, the answer is no.
func (c *Client) OnlyCompacts(ctx context.Context, topic string) bool {
	policy, _ := c.config(ctx, topic, "cleanup.policy")
	return policy == "compact"
}

// TombstoneRetention returns a topic's delete.retention.ms, or zero if Kafka will not tell.
func (c *Client) TombstoneRetention(ctx context.Context, topic string) (time.Duration, error) {
	text, err := c.config(ctx, topic, "delete.retention.ms")
	millis, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(min(millis, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond, err
}

// config returns one of a topic's settings. A refusal, as for lack of permission, gives "" and no error.
func (c *Client) config(ctx context.Context, topic, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	described, err := kadm.NewClient(c.kafka).DescribeTopicConfigs(ctx, topic)
	for _, resource := range described {
		err = cmp.Or(err, resource.Err)
		for _, config := range resource.Configs {
			if config.Key == name {
				return config.MaybeValue(), nil
			}
		}
	}
	if _, unreachable := errors.AsType[net.Error](err); unreachable || kerr.IsRetriable(err) {
		return "", fmt.Errorf("describe topic %s: %w", topic, err)
	}
	return "", nil
}

// OffsetsAt returns each partition's first offset of that time or later, or -1 if it has none.
func (c *Client) OffsetsAt(ctx context.Context, topic Topic, at time.Time) (map[stream.Partition]int64, error) {
	return c.list(ctx, max(at.UnixMilli(), 0), []Topic{topic})
}

func (c *Client) list(ctx context.Context, timestamp int64, topics []Topic) (map[stream.Partition]int64, error) {
	offsets := map[stream.Partition]int64{}
	if len(topics) == 0 {
		return offsets, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = readCommitted
	for _, topic := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic.Name}
		for number := range topic.Leaders {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = int32(number), timestamp
			asked.Partitions = append(asked.Partitions, p)
		}
		request.Topics = append(request.Topics, asked)
	}
	response, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, fmt.Errorf("list Kafka's offsets: %w", err)
	}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			partition := stream.Partition{Topic: t.Topic, Number: p.Partition}
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("list the offsets of %s: %w", partition, err)
			}
			offsets[partition] = p.Offset
		}
	}
	return offsets, nil
}
