package client

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Edge is an offset that a leader can be asked for.
type Edge int8

// The edges.
const (
	Earliest Edge = iota
	Latest
	LastStable
)

// ErrNoLeader says that the client found nobody to ask.
var ErrNoLeader = errors.New("no leader is known")

// ListOffset asks a partition's leader for an edge of its log, once.
func (c *Client) ListOffset(p Partition, edge Edge) (int64, error) {
	c.findLeaders([]Partition{p})
	leader := c.Leader(p)
	if leader.Address == "" {
		return 0, ErrNoLeader
	}
	offset, err := c.ListOffsetAt(leader, p, edge)
	if err != nil {
		c.doubt(p, leader)
	}
	return offset, err
}

// ListOffsetAt asks whoever the caller takes for the leader.
func (c *Client) ListOffsetAt(leader Leader, p Partition, edge Edge) (int64, error) {
	request, question := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	question.Partition, question.CurrentLeaderEpoch, question.Timestamp = p.Index, leader.Epoch, -1
	switch edge {
	case Earliest:
		question.Timestamp = -2
	case LastStable:
		c.AtLeast(kmsg.ListOffsets, 2)
		request.IsolationLevel = 1
	}
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{question}}}
	answer, err := c.Ask(leader.Address, request)
	if err != nil {
		return 0, err
	}
	topics := answer.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		c.Complain("ListOffsets for %v was answered with %+v", p, topics)
		return 0, kerr.UnknownServerError
	}
	found := topics[0].Partitions[0]
	err = kerr.ErrorForCode(found.ErrorCode)
	if err == nil && found.Offset < 0 || !Retriable(err) {
		c.Complain("ListOffsets for %v gave offset %d and error %d", p, found.Offset, found.ErrorCode)
	}
	return found.Offset, err
}
