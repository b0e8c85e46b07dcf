package image

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// ProducerIDBlockSize is how many producer ids a node allocates at a time (KIP-730). Those that it has not
// handed out when it stops are never used.
const ProducerIDBlockSize = 1000

var markRepeatedRequest = guard.NewMark("meta: a repeated request is not applied again")

// Record is one entry of the metadata log. Exactly one of the fields after Request is set.
type Record struct {
	// Request is set on a node's request, whose result is then kept in the node's [ResultCache].
	Request *RequestID `cbor:"1,keyasint,omitempty"`

	// A starting node sends this one, before it has a broker epoch with which to make requests.
	RegisterBroker *RegisterBroker `cbor:"2,keyasint,omitempty"`

	// The controller proposes these. It may also propose ElectLeaders.
	FenceBroker           *FenceBroker           `cbor:"3,keyasint,omitempty"`
	PublishStaticSettings *PublishStaticSettings `cbor:"4,keyasint,omitempty"`
	MarkStale             *MarkStale             `cbor:"5,keyasint,omitempty"`
	RaiseFeatureLevel     *RaiseFeatureLevel     `cbor:"17,keyasint,omitempty"`

	// Nodes send these as requests, for themselves or for a client.
	UnfenceBroker         *UnfenceBroker         `cbor:"6,keyasint,omitempty"`
	ControlledShutdown    *ControlledShutdown    `cbor:"7,keyasint,omitempty"`
	CreateTopic           *CreateTopic           `cbor:"8,keyasint,omitempty"`
	DeleteTopic           *DeleteTopic           `cbor:"9,keyasint,omitempty"`
	CreatePartitions      *CreatePartitions      `cbor:"10,keyasint,omitempty"`
	AlterConfigs          *AlterConfigs          `cbor:"11,keyasint,omitempty"`
	AllocateProducerIDs   *AllocateProducerIDs   `cbor:"12,keyasint,omitempty"`
	AlterPartition        *AlterPartition        `cbor:"13,keyasint,omitempty"`
	ReportReplicaFailures *ReportReplicaFailures `cbor:"14,keyasint,omitempty"`
	ReportLogInfo         *ReportLogInfo         `cbor:"15,keyasint,omitempty"`
	ElectLeaders          *ElectLeaders          `cbor:"16,keyasint,omitempty"`
	ReassignPartition     *ReassignPartition     `cbor:"20,keyasint,omitempty"`
	UnregisterBroker      *UnregisterBroker      `cbor:"21,keyasint,omitempty"`
	AdvertiseEndpoints    *AdvertiseEndpoints    `cbor:"60,keyasint,omitempty"`

	// A change of the voters is a request, and the controller proposes what follows from it.
	ChangeVoter         *ChangeVoter         `cbor:"40,keyasint,omitempty"`
	CompleteVoterChange *CompleteVoterChange `cbor:"41,keyasint,omitempty"`
	AddReplicas         *AddReplicas         `cbor:"42,keyasint,omitempty"`
	// A node appends this one to its own log, as it starts after `quipu recover`.
	Recover *Recover `cbor:"43,keyasint,omitempty"`

	// These requests change users and ACLs.
	AlterUser       *AlterUser       `cbor:"30,keyasint,omitempty"`
	AlterACLs       *AlterACLs       `cbor:"31,keyasint,omitempty"`
	CreateFirstUser *CreateFirstUser `cbor:"32,keyasint,omitempty"`

	AlterClientQuota *AlterClientQuota `cbor:"55,keyasint,omitempty"`
}

// command is the body of a record. If apply returns an error, that is an API error for the sender, and the
// image is unchanged.
type command interface{ apply(*transition) error }

// command gives the record's body, or nil if this release does not know its kind.
func (r *Record) command() command {
	switch {
	case r.RegisterBroker != nil:
		return r.RegisterBroker
	case r.FenceBroker != nil:
		return r.FenceBroker
	case r.PublishStaticSettings != nil:
		return r.PublishStaticSettings
	case r.MarkStale != nil:
		return r.MarkStale
	case r.RaiseFeatureLevel != nil:
		return r.RaiseFeatureLevel
	case r.ElectLeaders != nil:
		return r.ElectLeaders
	case r.CompleteVoterChange != nil:
		return r.CompleteVoterChange
	case r.AddReplicas != nil:
		return r.AddReplicas
	case r.Recover != nil:
		return r.Recover
	case r.Request == nil:
		return nil
	case r.ChangeVoter != nil:
		return r.ChangeVoter
	case r.UnfenceBroker != nil:
		return r.UnfenceBroker
	case r.ControlledShutdown != nil:
		return r.ControlledShutdown
	case r.AdvertiseEndpoints != nil:
		return r.AdvertiseEndpoints
	case r.CreateTopic != nil:
		return r.CreateTopic
	case r.DeleteTopic != nil:
		return r.DeleteTopic
	case r.CreatePartitions != nil:
		return r.CreatePartitions
	case r.AlterUser != nil:
		return r.AlterUser
	case r.AlterACLs != nil:
		return r.AlterACLs
	case r.CreateFirstUser != nil:
		return r.CreateFirstUser
	case r.AlterClientQuota != nil:
		return r.AlterClientQuota
	case r.AlterConfigs != nil:
		return r.AlterConfigs
	case r.AllocateProducerIDs != nil:
		return r.AllocateProducerIDs
	case r.AlterPartition != nil:
		return r.AlterPartition
	case r.ReportReplicaFailures != nil:
		return r.ReportReplicaFailures
	case r.ReportLogInfo != nil:
		return r.ReportLogInfo
	case r.ReassignPartition != nil:
		return r.ReassignPartition
	case r.UnregisterBroker != nil:
		return r.UnregisterBroker
	}
	return nil
}

// Decode decodes a record, and makes sure that Apply knows its kind.
func Decode(encoded []byte) (*Record, error) {
	record := new(Record)
	if err := codec.Unmarshal(encoded, record); err != nil {
		return nil, fmt.Errorf("decoding a metadata record: %w", err)
	}
	if record.command() == nil {
		return nil, errors.New("a metadata record is of a kind that only a later release of Quipu knows")
	}
	return record, nil
}

// RequestID identifies a request, so that it is applied once however often it is sent.
type RequestID struct {
	Node  ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// Sequence counts the node's requests within that broker epoch.
	Sequence uint64 `cbor:"3,keyasint"`
	// Floor is the lowest sequence for which the node still waits.
	Floor uint64 `cbor:"4,keyasint"`
}

// ResultCache holds the results of the requests that a node has made in its present broker epoch. It is a
// client session, as in section 6.3 of the Raft dissertation. The node reads its results from its own image, so
// there is no response that could be lost.
type ResultCache struct {
	// Requests below Floor are forgotten, and are ignored if they still come.
	Floor   uint64            `cbor:"1,keyasint"`
	Results map[uint64]Result `cbor:"2,keyasint"`
}

// raiseFloor drops the results below floor. After a long jump it scans the map instead of counting up, so that
// the cost is bounded by the number of results.
func (c *ResultCache) raiseFloor(floor uint64) {
	if floor > c.Floor+uint64(len(c.Results)) {
		c.Floor = floor
		maps.DeleteFunc(c.Results, func(sequence uint64, _ Result) bool { return sequence < floor })
	}
	for ; c.Floor < floor; c.Floor++ {
		delete(c.Results, c.Floor)
	}
}

// Result is the outcome of a request.
type Result struct {
	// Code is one of Kafka's error codes, or 0.
	Code    int16  `cbor:"1,keyasint,omitempty"`
	Message string `cbor:"2,keyasint,omitempty"`
	// Codes has an error code for each partition of an AlterPartition or an ElectLeaders.
	Codes           []int16      `cbor:"3,keyasint,omitempty"`
	FirstProducerID ids.Producer `cbor:"4,keyasint,omitempty"`
}

// Err is the API error that the result holds, or nil.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return apierr.New(kerr.TypedErrorForCode(r.Code), "%s", r.Message)
}

// Delta says what a record changed, as MetadataDelta does in KRaft.
type Delta struct {
	// Partitions were made or replaced.
	Partitions []ids.Partition
	Deleted    []*Topic
	// Reconfigured topics have new settings of their own.
	Reconfigured []ids.Topic
	// Nodes says that a node was registered, fenced, unfenced or unregistered, or began a controlled shutdown, or
	// that the voters have changed.
	Nodes bool
	// Level says that the feature level was raised. All is set too.
	Level bool
	// All says that anything may have changed, so read the whole image again.
	// It comes with a snapshot, and with new defaults for topics.
	All bool
}

// Empty reports that there is nothing to act on.
func (d Delta) Empty() bool {
	return len(d.Partitions)+len(d.Deleted)+len(d.Reconfigured) == 0 && !d.Nodes && !d.All
}

// transition is the application of one record: the image that it changes, and what it has changed so far.
type transition struct {
	image *Image
	guard *guard.Guard
	// sender is the node that made the request, or ids.NoNode.
	sender ids.Node
	delta  Delta
	result Result
}

// Apply changes the image by one record that Raft has committed. It must be deterministic: every node, and
// every replay of the log, has to reach the same image.
func (im *Image) Apply(g *guard.Guard, record *Record) Delta {
	t := &transition{image: im, guard: g, sender: ids.NoNode}
	id := record.Request
	if id != nil {
		if !im.IsPending(*id) {
			g.Cover(markRepeatedRequest)
			return Delta{}
		}
		t.sender = id.Node
	}
	level := im.Level()
	if err := record.command().apply(t); err != nil {
		t.result = Result{Code: apierr.Code(err), Message: *apierr.Message(err)}
	}
	assertLevelRises(level, im.Level())
	if id != nil {
		cache := im.ResultCaches[id.Node]
		cache.raiseFloor(id.Floor)
		cache.Results[id.Sequence] = t.result
	}
	return t.delta
}

// IsPending reports whether a request has yet to be applied, and still can be. One from an earlier broker epoch
// cannot.
func (im *Image) IsPending(id RequestID) bool {
	node := im.Node(id.Node)
	if node == nil || node.Epoch != id.Epoch {
		return false
	}
	cache := im.ResultCaches[id.Node]
	_, answered := cache.Results[id.Sequence]
	return !answered && id.Sequence >= cache.Floor
}

// changePartitionsOn calls changePartition for each partition that has a replica on the node.
func (t *transition) changePartitionsOn(node ids.Node, change func(*partitionChange)) {
	for id, p := range t.image.Partitions {
		if slices.Contains(p.Replicas, node) {
			t.changePartition(id, change)
		}
	}
}

// AllocateProducerIDs gives the sender the next ProducerIDBlockSize producer ids.
type AllocateProducerIDs struct{}

func (*AllocateProducerIDs) apply(t *transition) error {
	t.result.FirstProducerID = t.image.NextProducerID
	t.image.NextProducerID += ProducerIDBlockSize
	return nil
}
