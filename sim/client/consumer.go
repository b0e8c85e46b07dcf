package client

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ConsumerOptions is how a consumer is set up.
type ConsumerOptions struct {
	// MaxWait and MinBytes shape the long poll.
	MaxWait  time.Duration
	MinBytes int32
	// MaxBytes limits an answer, and each partition in it.
	MaxBytes int32
	// Sessions has it send only what has changed since its last fetch.
	Sessions      bool
	ReadCommitted bool
}

// FromEarliest is a position that stands for the start of the log.
const FromEarliest int64 = -2

// FetchResult is what one answer gave for one partition.
type FetchResult struct {
	Partition Partition
	// TopicID is the id that the leader was known under.
	TopicID        TopicID
	Sent, Received time.Duration
	// From and Next are the consumer's position before and after.
	From, Next int64
	// Records includes markers and aborted records, which an application skips.
	Records []Record
	// Diverged says that the leader, in the epoch that the consumer knew, does not
	// have the log that led to From. The consumer goes back to the start.
	Diverged bool
}

// Consumer reads the partitions that it is assigned, from all their leaders at
// once. It works only while its task is in Poll.
type Consumer struct {
	client    *Client
	options   ConsumerOptions
	positions map[Partition]*fetchPosition
	sessions  map[string]*fetchSession
	ready     []pendingResult
}

// fetchPosition is a place in a partition. It is replaced when the place changes, which
// is how an answer to an older question is known.
type fetchPosition struct {
	topicID TopicID
	offset  int64
	// lastFetchedEpoch is that of the last batch read, or -1.
	lastFetchedEpoch int32
	// outOfRange is the leader that said so about next, if one did.
	outOfRange   *Leader
	resultQueued bool
}

// pendingResult is an answer that Poll has yet to hand over.
type pendingResult struct {
	FetchResult
	position         *fetchPosition
	lastFetchedEpoch int32
}

// NewConsumer makes a consumer on a client.
func NewConsumer(c *Client, options ConsumerOptions) *Consumer {
	return &Consumer{client: c, options: options, positions: map[Partition]*fetchPosition{}, sessions: map[string]*fetchSession{}}
}

// Assign starts reading a partition at an offset, or moves there.
func (c *Consumer) Assign(p Partition, offset int64) {
	c.positions[p] = &fetchPosition{offset: offset, lastFetchedEpoch: -1}
}

// Unassign stops reading a partition. Nothing more of it is handed over.
func (c *Consumer) Unassign(p Partition) { delete(c.positions, p) }

// Assigned lists the partitions being read, in order.
func (c *Consumer) Assigned() []Partition {
	return slices.SortedFunc(maps.Keys(c.positions), Partition.Compare)
}

// Position is the offset after all that Poll has handed over, or FromEarliest.
func (c *Consumer) Position(p Partition) (offset int64, assigned bool) {
	if at := c.positions[p]; at != nil {
		return at.offset, true
	}
	return 0, false
}

// Poll returns as soon as some position has moved, or after about d.
func (c *Consumer) Poll(d time.Duration) []FetchResult {
	for until := c.client.Now() + d; ; {
		if fetched := c.collectResults(); len(fetched) > 0 || c.client.Now() >= until {
			return fetched
		}
		assigned := c.Assigned()
		c.client.Metadata.refreshMissingLeaders(assigned)
		for _, p := range assigned {
			c.maybeResetPosition(p)
		}
		wake := min(until, c.sendFetches(assigned))
		if len(c.ready) == 0 && wake > c.client.Now() {
			c.client.Wait(&c.client.requestEnded, wake-c.client.Now())
		}
	}
}

func (c *Consumer) collectResults() (fetched []FetchResult) {
	for _, a := range c.ready {
		if c.positions[a.Partition] != a.position {
			continue
		}
		fetched = append(fetched, a.FetchResult)
		c.positions[a.Partition] = &fetchPosition{topicID: a.TopicID, offset: a.Next, lastFetchedEpoch: a.lastFetchedEpoch}
		if a.Diverged {
			c.Assign(a.Partition, FromEarliest)
		}
	}
	c.ready = nil
	return fetched
}

// maybeResetPosition asks for the start of the log, if a cursor needs that.
func (c *Consumer) maybeResetPosition(p Partition) {
	at, leader := c.positions[p], c.client.Metadata.Leader(p)
	if at == nil || leader.Address == "" {
		return
	}
	if at.topicID != (TopicID{}) && at.topicID != leader.TopicID {
		c.Assign(p, FromEarliest) // the topic was deleted and made again
		at = c.positions[p]
	}
	if at.resultQueued || at.offset != FromEarliest && at.outOfRange == nil {
		return
	}
	start, err := c.client.Offsets.ListAt(leader, p, Earliest)
	switch {
	case c.positions[p] != at:
	case err != nil:
		c.client.Metadata.invalidateLeader(p, leader)
		c.client.Backoff()
	case at.offset < start || at.outOfRange == nil:
		c.positions[p] = &fetchPosition{topicID: leader.TopicID, offset: start, lastFetchedEpoch: -1}
	case at.lastFetchedEpoch >= 0 && c.fetchIsFenced(leader) && *at.outOfRange == leader:
		now := c.client.Now()
		c.queueResult(pendingResult{position: at, FetchResult: FetchResult{Partition: p, TopicID: leader.TopicID, Sent: now, Received: now, From: at.offset, Next: at.offset, Diverged: true}})
	default:
		// It may have been a deposed leader, which a consumer without epochs
		// cannot tell. Real ones start over.
		c.client.Metadata.invalidateLeader(p, leader)
		c.Assign(p, FromEarliest)
	}
}

// fetchIsFenced reports whether only the leader of the known epoch answers a fetch.
func (c *Consumer) fetchIsFenced(leader Leader) bool {
	return leader.Epoch >= 0 && c.client.Versions.Version(kmsg.Fetch) >= fetchWithEpoch
}

func (c *Consumer) queueResult(a pendingResult) {
	a.position.resultQueued = true
	c.ready = append(c.ready, a)
}

// sendFetches sends a fetch to each leader that has none, and gives the time by
// which it wants to be called again.
func (c *Consumer) sendFetches(assigned []Partition) (wake time.Duration) {
	now := c.client.Now()
	wake = now + time.Hour
	wanted := map[string][]partitionFetch{}
	for _, p := range assigned {
		at, leader := c.positions[p], c.client.Metadata.Leader(p)
		switch {
		case at == nil || at.resultQueued:
		case leader.Address == "" || at.offset == FromEarliest || at.outOfRange != nil || at.topicID != (TopicID{}) && at.topicID != leader.TopicID:
			wake = now
		default:
			wanted[leader.Address] = append(wanted[leader.Address], partitionFetch{partition: p, leader: leader, position: at})
		}
	}
	for _, address := range slices.Sorted(maps.Keys(wanted)) {
		s := cmp.Or(c.sessions[address], &fetchSession{})
		c.sessions[address] = s
		if s.retryAt > now {
			wake = min(wake, s.retryAt)
		} else if !s.inFlight {
			c.sendFetch(address, s, wanted[address])
		}
	}
	return wake
}

func (c *Consumer) sendFetch(address string, s *fetchSession, questions []partitionFetch) {
	// Turning the order lets every partition be first in line for MaxBytes.
	turn := c.client.Rand().IntN(len(questions))
	questions = slices.Concat(questions[turn:], questions[:turn])
	request := s.buildRequest(questions, c.options, c.options.Sessions && c.client.Versions.Version(kmsg.Fetch) >= fetchWithSessions)
	asked := c.client.Now()
	s.inFlight = true
	c.client.Send(address, request, c.options.MaxWait, func(answer kmsg.Response, err error) {
		s.inFlight = false
		response, _ := answer.(*kmsg.FetchResponse)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		troubled := err != nil
		if s.handleResponse(response, err); !Retriable(err) {
			c.client.ReportBadResponse("a fetch from %s failed: %w", address, err)
		}
		for _, q := range questions {
			if err != nil {
				c.client.Metadata.invalidateLeader(q.partition, q.leader)
			} else if result := q.resultIn(response); result != nil && !c.handlePartitionResponse(q, result, asked) {
				troubled = true
			}
		}
		if !troubled {
			s.failures = 0
			return
		}
		s.failures++
		s.retryAt = c.client.Now() + c.client.backoffDuration(s.failures)
	})
}

// handlePartitionResponse takes one partition's answer, and reports whether it was a success.
func (c *Consumer) handlePartitionResponse(q partitionFetch, result *kmsg.FetchResponseTopicPartition, asked time.Duration) bool {
	a := pendingResult{position: q.position, lastFetchedEpoch: q.position.lastFetchedEpoch, FetchResult: FetchResult{
		Partition: q.partition, TopicID: q.leader.TopicID, Sent: asked, Received: c.client.Now(), From: q.position.offset, Next: q.position.offset,
	}}
	switch err := kerr.ErrorForCode(result.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		q.position.outOfRange = &q.leader
		return false
	case err != nil:
		if !Retriable(err) {
			c.client.ReportBadResponse("a fetch of %v failed: %w", q.partition, err)
		}
		c.client.Metadata.invalidateLeader(q.partition, q.leader)
		return false
	case result.DivergingEpoch.EndOffset >= 0:
		a.Diverged = true
	default:
		err := a.decodeBatches(result, c.options.ReadCommitted)
		if expected := c.client.options.DamageExpected; err != nil && (!errors.Is(err, errDamaged) || expected == nil || !expected()) {
			c.client.ReportBadResponse("a fetch of %v at offset %d gave %w", q.partition, a.From, err)
		}
		if err != nil && a.Next == a.From {
			c.client.Metadata.invalidateLeader(q.partition, q.leader)
			return false
		}
	}
	if a.Diverged || a.Next > a.From || len(a.Records) > 0 {
		c.queueResult(a)
	}
	return true
}
