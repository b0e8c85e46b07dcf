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

// Fetched is what one answer gave for one partition.
type Fetched struct {
	Partition Partition
	// Topic is the id that the leader was known under.
	Topic           TopicID
	Asked, Answered time.Duration
	// From and Next are the consumer's position before and after.
	From, Next int64
	// Records includes markers and aborted records, which an application skips.
	Records []Record
	// Denied says that the leader, in the epoch that the consumer knew, does not
	// have the log that led to From. The consumer goes back to the start.
	Denied bool
}

// Consumer reads the partitions that it is assigned, from all their leaders at
// once. It works only while its task is in Poll.
type Consumer struct {
	client   *Client
	options  ConsumerOptions
	cursors  map[Partition]*cursor
	sessions map[string]*session
	ready    []answered
}

// cursor is a place in a partition. It is replaced when the place changes, which
// is how an answer to an older question is known.
type cursor struct {
	topic TopicID
	next  int64
	// epoch is that of the last batch read, or -1.
	epoch int32
	// outOfRange is the leader that said so about next, if one did.
	outOfRange *Leader
	busy       bool
}

// answered is an answer that Poll has yet to hand over.
type answered struct {
	Fetched
	asked *cursor
	epoch int32
}

// NewConsumer makes a consumer on a client.
func NewConsumer(c *Client, options ConsumerOptions) *Consumer {
	return &Consumer{client: c, options: options, cursors: map[Partition]*cursor{}, sessions: map[string]*session{}}
}

// Assign starts reading a partition at an offset, or moves there.
func (c *Consumer) Assign(p Partition, offset int64) { c.cursors[p] = &cursor{next: offset, epoch: -1} }

// Unassign stops reading a partition. Nothing more of it is handed over.
func (c *Consumer) Unassign(p Partition) { delete(c.cursors, p) }

// Assigned lists the partitions being read, in order.
func (c *Consumer) Assigned() []Partition {
	return slices.SortedFunc(maps.Keys(c.cursors), Partition.Compare)
}

// Position is the offset after all that Poll has handed over, or FromEarliest.
func (c *Consumer) Position(p Partition) (offset int64, assigned bool) {
	if at := c.cursors[p]; at != nil {
		return at.next, true
	}
	return 0, false
}

// Poll returns as soon as some position has moved, or after about d.
func (c *Consumer) Poll(d time.Duration) []Fetched {
	for until := c.client.Now() + d; ; {
		if fetched := c.take(); len(fetched) > 0 || c.client.Now() >= until {
			return fetched
		}
		assigned := c.Assigned()
		c.client.Cluster.findLeaders(assigned)
		for _, p := range assigned {
			c.locate(p)
		}
		wake := min(until, c.fetchAll(assigned))
		if len(c.ready) == 0 && wake > c.client.Now() {
			c.client.Wait(&c.client.answered, wake-c.client.Now())
		}
	}
}

func (c *Consumer) take() (fetched []Fetched) {
	for _, a := range c.ready {
		if c.cursors[a.Partition] != a.asked {
			continue
		}
		fetched = append(fetched, a.Fetched)
		c.cursors[a.Partition] = &cursor{topic: a.Topic, next: a.Next, epoch: a.epoch}
		if a.Denied {
			c.Assign(a.Partition, FromEarliest)
		}
	}
	c.ready = nil
	return fetched
}

// locate asks for the start of the log, if a cursor needs that.
func (c *Consumer) locate(p Partition) {
	at, leader := c.cursors[p], c.client.Cluster.Leader(p)
	if at == nil || leader.Address == "" {
		return
	}
	if at.topic != (TopicID{}) && at.topic != leader.Topic {
		c.Assign(p, FromEarliest) // the topic was deleted and made again
		at = c.cursors[p]
	}
	if at.busy || at.next != FromEarliest && at.outOfRange == nil {
		return
	}
	start, err := c.client.Offsets.ListAt(leader, p, Earliest)
	switch {
	case c.cursors[p] != at:
	case err != nil:
		c.client.Cluster.doubt(p, leader)
		c.client.Backoff()
	case at.next < start || at.outOfRange == nil:
		c.cursors[p] = &cursor{topic: leader.Topic, next: start, epoch: -1}
	case at.epoch >= 0 && c.fenced(leader) && *at.outOfRange == leader:
		now := c.client.Now()
		c.deliver(answered{asked: at, Fetched: Fetched{Partition: p, Topic: leader.Topic, Asked: now, Answered: now, From: at.next, Next: at.next, Denied: true}})
	default:
		// It may have been a deposed leader, which a consumer without epochs
		// cannot tell. Real ones start over.
		c.client.Cluster.doubt(p, leader)
		c.Assign(p, FromEarliest)
	}
}

// fenced reports whether only the leader of the known epoch answers a fetch.
func (c *Consumer) fenced(leader Leader) bool {
	return leader.Epoch >= 0 && c.client.Versions.Version(kmsg.Fetch) >= fetchWithEpoch
}

func (c *Consumer) deliver(a answered) {
	a.asked.busy = true
	c.ready = append(c.ready, a)
}

// fetchAll sends a fetch to each leader that has none, and gives the time by
// which it wants to be called again.
func (c *Consumer) fetchAll(assigned []Partition) (wake time.Duration) {
	now := c.client.Now()
	wake = now + time.Hour
	wanted := map[string][]question{}
	for _, p := range assigned {
		at, leader := c.cursors[p], c.client.Cluster.Leader(p)
		switch {
		case at == nil || at.busy:
		case leader.Address == "" || at.next == FromEarliest || at.outOfRange != nil || at.topic != (TopicID{}) && at.topic != leader.Topic:
			wake = now
		default:
			wanted[leader.Address] = append(wanted[leader.Address], question{partition: p, leader: leader, at: at})
		}
	}
	for _, address := range slices.Sorted(maps.Keys(wanted)) {
		s := cmp.Or(c.sessions[address], &session{})
		c.sessions[address] = s
		if s.retryAt > now {
			wake = min(wake, s.retryAt)
		} else if !s.busy {
			c.fetch(address, s, wanted[address])
		}
	}
	return wake
}

func (c *Consumer) fetch(address string, s *session, questions []question) {
	// Turning the order lets every partition be first in line for MaxBytes.
	turn := c.client.Rand().IntN(len(questions))
	questions = slices.Concat(questions[turn:], questions[:turn])
	request := s.request(questions, c.options, c.options.Sessions && c.client.Versions.Version(kmsg.Fetch) >= fetchWithSessions)
	asked := c.client.Now()
	s.busy = true
	c.client.Send(address, request, c.options.MaxWait, func(answer kmsg.Response, err error) {
		s.busy = false
		response, _ := answer.(*kmsg.FetchResponse)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		troubled := err != nil
		if s.advance(response, err); !Retriable(err) {
			c.client.Complain("a fetch from %s failed: %w", address, err)
		}
		for _, q := range questions {
			if err != nil {
				c.client.Cluster.doubt(q.partition, q.leader)
			} else if result := q.resultIn(response); result != nil && !c.accept(q, result, asked) {
				troubled = true
			}
		}
		if !troubled {
			s.failures = 0
			return
		}
		s.failures++
		s.retryAt = c.client.Now() + c.client.pause(s.failures)
	})
}

// accept takes one partition's answer, and reports whether it was a success.
func (c *Consumer) accept(q question, result *kmsg.FetchResponseTopicPartition, asked time.Duration) bool {
	a := answered{asked: q.at, epoch: q.at.epoch, Fetched: Fetched{
		Partition: q.partition, Topic: q.leader.Topic, Asked: asked, Answered: c.client.Now(), From: q.at.next, Next: q.at.next,
	}}
	switch err := kerr.ErrorForCode(result.ErrorCode); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		q.at.outOfRange = &q.leader
		return false
	case err != nil:
		if !Retriable(err) {
			c.client.Complain("a fetch of %v failed: %w", q.partition, err)
		}
		c.client.Cluster.doubt(q.partition, q.leader)
		return false
	case result.DivergingEpoch.EndOffset >= 0:
		a.Denied = true
	default:
		err := a.decode(result, c.options.ReadCommitted)
		if expected := c.client.options.DamageExpected; err != nil && (!errors.Is(err, errDamaged) || expected == nil || !expected()) {
			c.client.Complain("a fetch of %v at offset %d gave %w", q.partition, a.From, err)
		}
		if err != nil && a.Next == a.From {
			c.client.Cluster.doubt(q.partition, q.leader)
			return false
		}
	}
	if a.Denied || a.Next > a.From || len(a.Records) > 0 {
		c.deliver(a)
	}
	return true
}
