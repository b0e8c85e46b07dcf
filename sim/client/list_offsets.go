package client

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Offsets asks about places in a log: its edges, and where groups stand.
type Offsets struct{ client *Client }

// OffsetSpec is an offset that a leader can be asked for.
type OffsetSpec int8

// The edges.
const (
	Earliest OffsetSpec = iota
	Latest
	LastStable
)

// ErrNoLeader says that the client found nobody to ask.
var ErrNoLeader = errors.New("no leader is known")

// List asks a partition's leader for an edge of its log, once.
func (o *Offsets) List(p Partition, edge OffsetSpec) (int64, error) {
	o.client.Metadata.refreshMissingLeaders([]Partition{p})
	leader := o.client.Metadata.Leader(p)
	if leader.Address == "" {
		return 0, ErrNoLeader
	}
	offset, err := o.ListAt(leader, p, edge)
	if err != nil {
		o.client.Metadata.invalidateLeader(p, leader)
	}
	return offset, err
}

// ListAt asks whoever the caller takes for the leader.
func (o *Offsets) ListAt(leader Leader, p Partition, edge OffsetSpec) (int64, error) {
	request, question := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	question.Partition, question.CurrentLeaderEpoch, question.Timestamp = p.Index, leader.Epoch, -1
	switch edge {
	case Earliest:
		question.Timestamp = -2
	case LastStable:
		o.client.Versions.AtLeast(kmsg.ListOffsets, 2)
		request.IsolationLevel = 1
	}
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{question}}}
	answer, err := o.client.Request(leader.Address, request)
	if err != nil {
		return 0, err
	}
	topics := answer.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		o.client.ReportBadResponse("ListOffsets for %v was answered with %+v", p, topics)
		return 0, kerr.UnknownServerError
	}
	found := topics[0].Partitions[0]
	err = kerr.ErrorForCode(found.ErrorCode)
	if err == nil && found.Offset < 0 || !Retriable(err) {
		o.client.ReportBadResponse("ListOffsets for %v gave offset %d and error %d", p, found.Offset, found.ErrorCode)
	}
	return found.Offset, err
}
