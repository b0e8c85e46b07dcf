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

// ProducerIDBlockSize is how many producer ids a node takes at a time. What it has
// not handed out when it stops is never used.
const ProducerIDBlockSize = 1000

var markRepeatedRequest = guard.NewMark("meta: a repeated request is not applied again")

// Record is one entry of the cluster's log. Of the fields after From, one is set.
type Record struct {
	// Request is set on a node's request, whose result is then kept for it.
	Request *RequestID `cbor:"1,keyasint,omitempty"`

	// A starting node sends this.
	RegisterBroker *RegisterBroker `cbor:"2,keyasint,omitempty"`

	// The controller decides these, and may also call for an Elect.
	FenceBroker           *FenceBroker           `cbor:"3,keyasint,omitempty"`
	PublishStaticSettings *PublishStaticSettings `cbor:"4,keyasint,omitempty"`
	MarkStale             *MarkStale             `cbor:"5,keyasint,omitempty"`
	RaiseFeatureLevel     *RaiseFeatureLevel     `cbor:"17,keyasint,omitempty"`

	// These are requests.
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

	// These requests change who gets in.
	AlterUser       *AlterUser       `cbor:"30,keyasint,omitempty"`
	AlterACLs       *AlterACLs       `cbor:"31,keyasint,omitempty"`
	CreateFirstUser *CreateFirstUser `cbor:"32,keyasint,omitempty"`
}

// command is what a record does. It changes nothing if it returns a refusal.
type command interface{ apply(*transition) error }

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
	case r.Request == nil:
		return nil
	case r.UnfenceBroker != nil:
		return r.UnfenceBroker
	case r.ControlledShutdown != nil:
		return r.ControlledShutdown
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

// RequestID names a request, so that it counts once however often it is sent.
type RequestID struct {
	Node  ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// Sequence counts the requests of that run of the node.
	Sequence uint64 `cbor:"3,keyasint"`
	// Floor is the lowest sequence for which the node still waits.
	Floor uint64 `cbor:"4,keyasint"`
}

// ResultCache is the results of the requests of one run of a node. The node finds
// its answers here, in its own image, so there is no reply that could be lost.
type ResultCache struct {
	// Requests below Floor are forgotten, and are ignored if they still come.
	Floor   uint64            `cbor:"1,keyasint"`
	Results map[uint64]Result `cbor:"2,keyasint"`
}

func (l *ResultCache) raiseFloor(floor uint64) {
	if floor > l.Floor+uint64(len(l.Results)) {
		l.Floor = floor
		maps.DeleteFunc(l.Results, func(sequence uint64, _ Result) bool { return sequence < floor })
	}
	for ; l.Floor < floor; l.Floor++ {
		delete(l.Results, l.Floor)
	}
}

// Result is the answer to a request.
type Result struct {
	// Code is one of Kafka's error codes, or 0.
	Code    int16  `cbor:"1,keyasint,omitempty"`
	Message string `cbor:"2,keyasint,omitempty"`
	// Codes has one for each partition of a AlterPartition or an Elect.
	Codes           []int16      `cbor:"3,keyasint,omitempty"`
	FirstProducerID ids.Producer `cbor:"4,keyasint,omitempty"`
}

// Err is the refusal that the result holds, if any.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return apierr.New(kerr.TypedErrorForCode(r.Code), "%s", r.Message)
}

// Delta says what a record did.
type Delta struct {
	// Partitions were made or replaced.
	Partitions []ids.Partition
	Deleted    []*Topic
	// Reconfigured topics have new settings of their own.
	Reconfigured []ids.Topic
	// Nodes says that a node was registered, fenced, unfenced or removed, or began to stop.
	Nodes bool
	// Level says that the feature level was raised. All is set too.
	Level bool
	// All says that anything may have changed, so read the whole image again.
	// It comes with a snapshot, and with new defaults for topics.
	All bool
}

// Empty reports that there is nothing to act on.
func (c Delta) Empty() bool {
	return len(c.Partitions)+len(c.Deleted)+len(c.Reconfigured) == 0 && !c.Nodes && !c.All
}

// transition is one record being applied.
type transition struct {
	image *Image
	guard *guard.Guard
	// sender is the node that made the request.
	sender ids.Node
	delta  Delta
	result Result
}

// Apply changes the image by one record.
func (im *Image) Apply(g *guard.Guard, record *Record) Delta {
	t := &transition{image: im, guard: g, sender: ids.NoNode}
	origin := record.Request
	if origin != nil {
		if !im.IsPending(*origin) {
			g.Reach(markRepeatedRequest)
			return Delta{}
		}
		t.sender = origin.Node
	}
	if err := record.command().apply(t); err != nil {
		t.result = Result{Code: apierr.Code(err), Message: *apierr.Message(err)}
	}
	if origin != nil {
		ledger := im.ResultCaches[origin.Node]
		ledger.raiseFloor(origin.Floor)
		ledger.Results[origin.Sequence] = t.result
	}
	return t.delta
}

// IsPending reports whether a request has yet to be applied, and still can be.
func (im *Image) IsPending(origin RequestID) bool {
	node := im.Node(origin.Node)
	if node == nil || node.Epoch != origin.Epoch {
		return false
	}
	ledger := im.ResultCaches[origin.Node]
	_, answered := ledger.Results[origin.Sequence]
	return !answered && origin.Sequence >= ledger.Floor
}

// changePartitionsOn lets edit change each partition that has a replica on the node.
func (t *transition) changePartitionsOn(node ids.Node, edit func(*partitionChange)) {
	for id, p := range t.image.Partitions {
		if slices.Contains(p.Replicas, node) {
			t.changePartition(id, edit)
		}
	}
}

// AllocateProducerIDs takes the next ProducerIDBlockSize producer ids.
type AllocateProducerIDs struct{}

func (*AllocateProducerIDs) apply(t *transition) error {
	t.result.FirstProducerID = t.image.NextProducerID
	t.image.NextProducerID += ProducerIDBlockSize
	return nil
}
