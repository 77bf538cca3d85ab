package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"frazil/sink/internal/feed"
	"frazil/sink/internal/pipeline"
	"frazil/sink/internal/stream"
)

// pendingFetch is a request under way.
type pendingFetch struct {
	asked  map[stream.Partition]int64
	at     time.Time
	brief  bool
	cancel context.CancelFunc
}

// Bounds on the compressed records that are asked for.
const (
	responsesShare = 64 // of the process's memory, for all brokers' responses together
	leastResponse  = 256 << 10
	mostResponse   = 32 << 20
	leastShare     = 64 << 10 // of one partition
	mostShare      = 4 << 20
)

// wanted is a partition's part of a request.
type wanted struct {
	*partition
	pipeline.Want
}

// fetch asks each idle broker for what its partitions want next. It returns when a back-off will end.
func (c *Consumer) fetch(now time.Time) (wake time.Time) {
	queued, behind := int64(0), int64(1)
	for _, p := range c.partitions {
		if p.input != nil {
			queued += p.input.Size()
			if p.input.HasBacklog() {
				behind++
			}
		}
	}
	limit := c.Pipeline.RangeLimit()
	share := min(max(limit/2/behind, leastShare), mostShare)

	wants, brief := map[int32][]wanted{}, false
	for _, p := range c.partitions {
		if p.input == nil {
			continue
		}
		want := p.input.Want(now, share, queued >= limit)
		leaders := c.topics[p.name.Topic].Leaders
		brief = brief || want.Awaited
		switch {
		case !want.Wanted || p.refused >= 0 || int(p.name.Number) >= len(leaders):
		case now.Before(p.failures.Retry):
			wake = pipeline.Earliest(wake, p.failures.Retry)
		case leaders[p.name.Number] < 0:
			c.fail(p, fmt.Errorf("%s has no leader", p.name))
			wake = now
		case p.replica >= 0:
			wants[p.replica] = append(wants[p.replica], wanted{p, want})
		default:
			wants[leaders[p.name.Number]] = append(wants[leaders[p.name.Number]], wanted{p, want})
		}
	}
	size := min(max(c.Pipeline.Budget.Size()/responsesShare/int64(max(len(wants), 2)), leastResponse), mostResponse)
	for broker, partitions := range wants {
		if f := c.fetches[broker]; f == nil {
			c.start(feed.Request{Broker: broker, MaxBytes: int32(size), Brief: brief}, partitions, int(share), now)
		} else if !f.brief && !f.serves(partitions) {
			f.cancel() // the broker may be holding it for want of records
		}
	}
	return wake
}

func (f *pendingFetch) serves(partitions []wanted) bool {
	return !slices.ContainsFunc(partitions, func(w wanted) bool {
		asked, ok := f.asked[w.name]
		return !ok || asked != w.Offset
	})
}

func (c *Consumer) start(request feed.Request, partitions []wanted, share int, now time.Time) {
	// A response has room for only some partitions: first come those that have waited longest. One whose records
	// a table waits for gets a head start of two rounds, so that it cannot keep the others out for good.
	turn := func(w wanted) int64 {
		if w.Starved && w.Offset < w.bounds.End {
			return w.served - 2*int64(len(partitions))
		}
		return w.served
	}
	slices.SortFunc(partitions, func(a, b wanted) int { return cmp.Compare(turn(a), turn(b)) })
	cancelled, cancel := context.WithCancel(context.Background())
	f := &pendingFetch{asked: map[stream.Partition]int64{}, at: now, brief: request.Brief, cancel: cancel}
	for _, w := range partitions {
		f.asked[w.name] = w.Offset
		maxBytes := int32(max(share, w.batchBytes+w.batchBytes/4))
		request.Wants = append(request.Wants, feed.Want{
			Topic: c.topics[w.name.Topic], Number: w.name.Number, Offset: w.Offset, MaxBytes: maxBytes,
		})
	}
	c.fetches[request.Broker] = f
	c.Pipeline.Go(func(ctx context.Context) func() {
		defer context.AfterFunc(ctx, cancel)()
		ranges, err := c.Client.Fetch(cancelled, request)
		if cancelled.Err() != nil {
			err = nil
		}
		cancel()
		return func() {
			delete(c.fetches, request.Broker)
			if err != nil {
				c.onFailed(f, err)
			}
			for _, r := range ranges {
				c.onFetched(f, r)
			}
		}
	})
}

func (c *Consumer) onFailed(f *pendingFetch, err error) {
	lasting := false
	for name := range f.asked {
		if p := c.partitions[name]; p != nil {
			lasting = p.failures.Add(err, c.Pipeline.Backoff) || lasting
			p.replica, c.stale = -1, true
		}
	}
	if lasting {
		c.Log.Warn("cannot read from Kafka; trying again", "error", err)
	}
}

func (c *Consumer) onFetched(f *pendingFetch, r *feed.Range) {
	p := c.partitions[r.Partition]
	switch {
	case p == nil || p.input == nil || r.TopicID != c.topics[r.Partition.Topic].ID():
	case errors.Is(r.Err, kerr.OffsetOutOfRange) && p.replica < 0:
		p.refused, c.stale = r.From, true
	case r.Err != nil:
		c.fail(p, r.Err)
	case r.Replica >= 0:
		p.replica = r.Replica
	default:
		p.bounds, p.failures = r.Bounds, pipeline.Failures{}
		p.input.Add(r, time.Now())
		p.input.SawCompaction(r.CompactedTo)
		p.input.SawEnd(r.Bounds.End, f.at)
		p.batchBytes = cmp.Or(r.BatchBytes, p.batchBytes)
		// An idle partition has had its turn too, or it would keep its whole topic first in every request.
		if r.To > r.From || r.From >= r.Bounds.End {
			c.sequence++
			p.served = c.sequence
		}
	}
}

func (c *Consumer) fail(p *partition, err error) {
	p.replica, c.stale = -1, true
	if p.failures.Add(err, c.Pipeline.Backoff) {
		c.Log.Warn("cannot read a partition; trying again", "error", err)
	}
}
