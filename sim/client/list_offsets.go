package client

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Offsets sends the requests about offsets: ListOffsets, and those for a group's committed offsets.
type Offsets struct{ client *Client }

// OffsetSpec says which offset ListOffsets is to return.
type OffsetSpec int8

// The log start offset, the high watermark and the last stable offset.
const (
	Earliest OffsetSpec = iota
	Latest
	LastStable
)

// ErrNoLeader says that no request was sent, because the client found no leader.
var ErrNoLeader = errors.New("no leader is known")

// List sends one ListOffsets to a partition's leader.
func (o *Offsets) List(p Partition, spec OffsetSpec) (int64, error) {
	o.client.Metadata.refreshMissingLeaders([]Partition{p})
	leader := o.client.Metadata.Leader(p)
	if leader.Address == "" {
		return 0, ErrNoLeader
	}
	offset, err := o.ListAt(leader, p, spec)
	if err != nil {
		o.client.Metadata.invalidateLeader(p, leader)
	}
	return offset, err
}

// ListAt is List to a broker that the caller takes for the leader.
func (o *Offsets) ListAt(leader Leader, p Partition, spec OffsetSpec) (int64, error) {
	request, asked := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.CurrentLeaderEpoch, asked.Timestamp = p.Index, leader.Epoch, -1
	switch spec {
	case Earliest:
		asked.Timestamp = -2
	case LastStable:
		o.client.Versions.AtLeast(kmsg.ListOffsets, 2)
		request.IsolationLevel = 1
	}
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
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
