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
	// MaxWait and MinBytes are fetch.max.wait.ms and fetch.min.bytes.
	MaxWait  time.Duration
	MinBytes int32
	// MaxBytes limits a response, and each partition in it.
	MaxBytes int32
	// Sessions turns on incremental fetch sessions (KIP-227).
	Sessions      bool
	ReadCommitted bool
	// Rack is client.rack (KIP-392).
	Rack string
}

// FromEarliest is a position that stands for the log start offset.
const FromEarliest int64 = -2

// FetchResult is what one Fetch response gave for one partition.
type FetchResult struct {
	Partition Partition
	// TopicID is the id that the consumer knew the topic by.
	TopicID        TopicID
	Sent, Received time.Duration
	// From and Next are the consumer's position before and after.
	From, Next int64
	// Records includes transaction markers and aborted records, which an application skips.
	Records []Record
	// Diverged says that the leader, in the epoch that the consumer knew, does not have the
	// log that the consumer read up to From (KIP-320). The consumer goes back to the start.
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
	// preferred has the address to fetch a partition from, where that is not its leader's. Any failure ends that.
	preferred map[Partition]string
}

// fetchPosition is where the consumer is in a partition. It is replaced whenever the offset
// changes, so a response to a fetch from an older position is told by the pointer, and dropped.
type fetchPosition struct {
	topicID TopicID
	offset  int64
	// lastFetchedEpoch is the leader epoch of the last batch read, or -1.
	lastFetchedEpoch int32
	// outOfRange is the leader that answered OFFSET_OUT_OF_RANGE for this offset, if one did.
	outOfRange   *Leader
	resultQueued bool
}

// pendingResult is a result that Poll has yet to return.
type pendingResult struct {
	FetchResult
	position         *fetchPosition
	lastFetchedEpoch int32
}

// NewConsumer returns a consumer that uses the client's connections.
func NewConsumer(c *Client, options ConsumerOptions) *Consumer {
	return &Consumer{client: c, options: options, positions: map[Partition]*fetchPosition{}, sessions: map[string]*fetchSession{}, preferred: map[Partition]string{}}
}

// Assign starts reading a partition at an offset, or seeks to it.
func (c *Consumer) Assign(p Partition, offset int64) {
	c.positions[p] = &fetchPosition{offset: offset, lastFetchedEpoch: -1}
}

// Unassign stops reading a partition. Poll returns nothing more of it.
func (c *Consumer) Unassign(p Partition) { delete(c.positions, p) }

// Prefer has a partition fetched from a node, as if its leader had named that one.
func (c *Consumer) Prefer(p Partition, address string) { c.preferred[p] = address }

// Assigned lists the partitions being read, in order.
func (c *Consumer) Assigned() []Partition {
	return slices.SortedFunc(maps.Keys(c.positions), Partition.Compare)
}

// Position is the offset after all that Poll has returned, or FromEarliest.
func (c *Consumer) Position(p Partition) (offset int64, assigned bool) {
	if position := c.positions[p]; position != nil {
		return position.offset, true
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

// collectResults returns the results that are still wanted, and advances the positions past them.
func (c *Consumer) collectResults() (fetched []FetchResult) {
	for _, pending := range c.ready {
		if c.positions[pending.Partition] != pending.position {
			continue
		}
		fetched = append(fetched, pending.FetchResult)
		c.positions[pending.Partition] = &fetchPosition{topicID: pending.TopicID, offset: pending.Next, lastFetchedEpoch: pending.lastFetchedEpoch}
		if pending.Diverged {
			c.Assign(pending.Partition, FromEarliest)
		}
	}
	c.ready = nil
	return fetched
}

// maybeResetPosition does what auto.offset.reset=earliest does, for a position that is FromEarliest or
// out of range. If the position is out of range and not below the log start offset, the log has diverged.
func (c *Consumer) maybeResetPosition(p Partition) {
	position, leader := c.positions[p], c.client.Metadata.Leader(p)
	if position == nil || leader.Address == "" {
		return
	}
	if position.topicID != (TopicID{}) && position.topicID != leader.TopicID {
		c.Assign(p, FromEarliest) // The topic was deleted and created again.
		position = c.positions[p]
	}
	if position.resultQueued || position.offset != FromEarliest && position.outOfRange == nil {
		return
	}
	start, err := c.client.Offsets.ListAt(leader, p, Earliest)
	switch {
	case c.positions[p] != position:
	case err != nil:
		c.client.Metadata.invalidateLeader(p, leader)
		c.client.Backoff()
	case position.offset < start || position.outOfRange == nil:
		c.positions[p] = &fetchPosition{topicID: leader.TopicID, offset: start, lastFetchedEpoch: -1}
	case position.lastFetchedEpoch >= 0 && c.fetchIsFenced(leader) && *position.outOfRange == leader:
		now := c.client.Now()
		c.queueResult(pendingResult{position: position, FetchResult: FetchResult{Partition: p, TopicID: leader.TopicID, Sent: now, Received: now, From: position.offset, Next: position.offset, Diverged: true}})
	default:
		// The error may have come from a deposed leader, which a consumer without leader
		// epochs cannot tell. Real consumers start over.
		c.client.Metadata.invalidateLeader(p, leader)
		c.Assign(p, FromEarliest)
	}
}

// fetchIsFenced reports whether fetches carry a leader epoch, so that no leader of another epoch answers them.
func (c *Consumer) fetchIsFenced(leader Leader) bool {
	return leader.Epoch >= 0 && c.client.Versions.Version(kmsg.Fetch) >= fetchWithEpoch
}

func (c *Consumer) queueResult(pending pendingResult) {
	pending.position.resultQueued = true
	c.ready = append(c.ready, pending)
}

// sendFetches sends a fetch to each leader that has none in flight, and returns the time by
// which it must be called again.
func (c *Consumer) sendFetches(assigned []Partition) (wake time.Duration) {
	now := c.client.Now()
	wake = now + time.Hour
	wanted := map[string][]partitionFetch{}
	for _, p := range assigned {
		position, leader := c.positions[p], c.client.Metadata.Leader(p)
		switch {
		case position == nil || position.resultQueued:
		case leader.Address == "" || position.offset == FromEarliest || position.outOfRange != nil || position.topicID != (TopicID{}) && position.topicID != leader.TopicID:
			wake = now
		default:
			address := cmp.Or(c.preferred[p], leader.Address)
			wanted[address] = append(wanted[address], partitionFetch{partition: p, leader: leader, position: position})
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

func (c *Consumer) sendFetch(address string, s *fetchSession, fetches []partitionFetch) {
	// Rotate the partitions, or the first could use up MaxBytes every time.
	turn := c.client.Rand().IntN(len(fetches))
	fetches = slices.Concat(fetches[turn:], fetches[:turn])
	request := s.buildRequest(fetches, c.options, c.options.Sessions && c.client.Versions.Version(kmsg.Fetch) >= fetchWithSessions)
	sentAt := c.client.Now()
	s.inFlight = true
	c.client.Send(address, request, c.options.MaxWait, func(answer kmsg.Response, err error) {
		s.inFlight = false
		response, _ := answer.(*kmsg.FetchResponse)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		failed := err != nil
		if s.handleResponse(response, err); !Retriable(err) {
			c.client.ReportBadResponse("a fetch from %s failed: %w", address, err)
		}
		for _, f := range fetches {
			if err != nil {
				delete(c.preferred, f.partition)
				c.client.Metadata.invalidateLeader(f.partition, f.leader)
			} else if result := f.resultIn(response); result != nil && !c.handlePartitionResponse(f, result, sentAt) {
				delete(c.preferred, f.partition)
				failed = true
			}
		}
		if !failed {
			s.failures = 0
			return
		}
		s.failures++
		s.retryAt = c.client.Now() + c.client.backoffDuration(s.failures)
	})
}

// handlePartitionResponse queues one partition's records for Poll, and reports whether the fetch succeeded.
func (c *Consumer) handlePartitionResponse(f partitionFetch, result *kmsg.FetchResponseTopicPartition, sentAt time.Duration) bool {
	pending := pendingResult{position: f.position, lastFetchedEpoch: f.position.lastFetchedEpoch, FetchResult: FetchResult{
		Partition: f.partition, TopicID: f.leader.TopicID, Sent: sentAt, Received: c.client.Now(), From: f.position.offset, Next: f.position.offset,
	}}
	switch err := kerr.ErrorForCode(result.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		f.position.outOfRange = &f.leader
		return false
	case err != nil:
		if !Retriable(err) {
			c.client.ReportBadResponse("a fetch of %v failed: %w", f.partition, err)
		}
		c.client.Metadata.invalidateLeader(f.partition, f.leader)
		return false
	case result.PreferredReadReplica >= 0:
		address, known := c.client.Metadata.brokers[result.PreferredReadReplica]
		if c.preferred[f.partition] = address; !known {
			c.client.Metadata.invalidateLeader(f.partition, f.leader)
		}
		return known
	case result.DivergingEpoch.EndOffset >= 0:
		pending.Diverged = true
	default:
		err := pending.decodeBatches(result, c.options.ReadCommitted)
		if expected := c.client.options.DamageExpected; err != nil && (!errors.Is(err, errDamaged) || expected == nil || !expected()) {
			c.client.ReportBadResponse("a fetch of %v at offset %d gave %w", f.partition, pending.From, err)
		}
		if err != nil && pending.Next == pending.From {
			c.client.Metadata.invalidateLeader(f.partition, f.leader)
			return false
		}
	}
	if pending.Diverged || pending.Next > pending.From || len(pending.Records) > 0 {
		c.queueResult(pending)
	}
	return true
}
