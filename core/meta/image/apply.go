package image

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/refusal"
)

// ProducerBlock is how many producer ids a node takes at a time. What it has
// not handed out when it stops is never used.
const ProducerBlock = 1000

var repeatedRequest = guard.NewMark("meta: a repeated request is not applied again")

// Record is one entry of the cluster's log. Of the fields after From, one is set.
type Record struct {
	// From is set on a node's request, whose result is then kept for it.
	From *Origin `cbor:"1,keyasint,omitempty"`

	// A starting node sends this.
	Register *Register `cbor:"2,keyasint,omitempty"`

	// The controller decides these, and may also call for an Elect.
	Fence      *Fence      `cbor:"3,keyasint,omitempty"`
	Publish    *Publish    `cbor:"4,keyasint,omitempty"`
	MarkStale  *MarkStale  `cbor:"5,keyasint,omitempty"`
	RaiseLevel *RaiseLevel `cbor:"17,keyasint,omitempty"`

	// These are requests.
	Unfence           *Unfence           `cbor:"6,keyasint,omitempty"`
	Stop              *Stop              `cbor:"7,keyasint,omitempty"`
	CreateTopic       *CreateTopic       `cbor:"8,keyasint,omitempty"`
	DeleteTopic       *DeleteTopic       `cbor:"9,keyasint,omitempty"`
	AddPartitions     *AddPartitions     `cbor:"10,keyasint,omitempty"`
	Configure         *Configure         `cbor:"11,keyasint,omitempty"`
	AllocateProducers *AllocateProducers `cbor:"12,keyasint,omitempty"`
	ChangeISRs        *ChangeISRs        `cbor:"13,keyasint,omitempty"`
	Resign            *Resign            `cbor:"14,keyasint,omitempty"`
	ReportLogEnds     *ReportLogEnds     `cbor:"15,keyasint,omitempty"`
	Elect             *Elect             `cbor:"16,keyasint,omitempty"`
	Reassign          *Reassign          `cbor:"20,keyasint,omitempty"`
	Unregister        *Unregister        `cbor:"21,keyasint,omitempty"`

	// These requests change who gets in.
	ChangeUser *ChangeUser `cbor:"30,keyasint,omitempty"`
	ChangeACLs *ChangeACLs `cbor:"31,keyasint,omitempty"`
	FirstUser  *FirstUser  `cbor:"32,keyasint,omitempty"`
}

// action is what a record does. It changes nothing if it returns a refusal.
type action interface{ apply(*transition) error }

func (r *Record) action() action {
	switch {
	case r.Register != nil:
		return r.Register
	case r.Fence != nil:
		return r.Fence
	case r.Publish != nil:
		return r.Publish
	case r.MarkStale != nil:
		return r.MarkStale
	case r.RaiseLevel != nil:
		return r.RaiseLevel
	case r.Elect != nil:
		return r.Elect
	case r.From == nil:
		return nil
	case r.Unfence != nil:
		return r.Unfence
	case r.Stop != nil:
		return r.Stop
	case r.CreateTopic != nil:
		return r.CreateTopic
	case r.DeleteTopic != nil:
		return r.DeleteTopic
	case r.AddPartitions != nil:
		return r.AddPartitions
	case r.ChangeUser != nil:
		return r.ChangeUser
	case r.ChangeACLs != nil:
		return r.ChangeACLs
	case r.FirstUser != nil:
		return r.FirstUser
	case r.Configure != nil:
		return r.Configure
	case r.AllocateProducers != nil:
		return r.AllocateProducers
	case r.ChangeISRs != nil:
		return r.ChangeISRs
	case r.Resign != nil:
		return r.Resign
	case r.ReportLogEnds != nil:
		return r.ReportLogEnds
	case r.Reassign != nil:
		return r.Reassign
	case r.Unregister != nil:
		return r.Unregister
	}
	return nil
}

// Decode decodes a record, and makes sure that Apply knows its kind.
func Decode(encoded []byte) (*Record, error) {
	record := new(Record)
	if err := codec.Unmarshal(encoded, record); err != nil {
		return nil, fmt.Errorf("decoding a metadata record: %w", err)
	}
	if record.action() == nil {
		return nil, errors.New("a metadata record is of a kind that only a later release of Quipu knows")
	}
	return record, nil
}

// Origin names a request, so that it counts once however often it is sent.
type Origin struct {
	Node  ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// Sequence counts the requests of that run of the node.
	Sequence uint64 `cbor:"3,keyasint"`
	// Floor is the lowest sequence for which the node still waits.
	Floor uint64 `cbor:"4,keyasint"`
}

// Ledger is the results of the requests of one run of a node. The node finds
// its answers here, in its own image, so there is no reply that could be lost.
type Ledger struct {
	// Requests below Floor are forgotten, and are ignored if they still come.
	Floor   uint64            `cbor:"1,keyasint"`
	Results map[uint64]Result `cbor:"2,keyasint"`
}

func (l *Ledger) raiseFloor(floor uint64) {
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
	// Codes has one for each partition of a ChangeISRs or an Elect.
	Codes         []int16      `cbor:"3,keyasint,omitempty"`
	FirstProducer ids.Producer `cbor:"4,keyasint,omitempty"`
}

// Err is the refusal that the result holds, if any.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return refusal.New(kerr.TypedErrorForCode(r.Code), "%s", r.Message)
}

// Change says what a record did.
type Change struct {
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
func (c Change) Empty() bool {
	return len(c.Partitions)+len(c.Deleted)+len(c.Reconfigured) == 0 && !c.Nodes && !c.All
}

// transition is one record being applied.
type transition struct {
	image *Image
	guard *guard.Guard
	// from is the node that made the request.
	from   ids.Node
	change Change
	result Result
}

// Apply changes the image by one record.
func (im *Image) Apply(g *guard.Guard, record *Record) Change {
	t := &transition{image: im, guard: g, from: ids.NoNode}
	origin := record.From
	if origin != nil {
		if !im.Awaits(*origin) {
			g.Reach(repeatedRequest)
			return Change{}
		}
		t.from = origin.Node
	}
	if err := record.action().apply(t); err != nil {
		t.result = Result{Code: refusal.Code(err), Message: *refusal.Message(err)}
	}
	if origin != nil {
		ledger := im.Ledgers[origin.Node]
		ledger.raiseFloor(origin.Floor)
		ledger.Results[origin.Sequence] = t.result
	}
	return t.change
}

// Awaits reports whether a request has yet to be applied, and still can be.
func (im *Image) Awaits(origin Origin) bool {
	node := im.Node(origin.Node)
	if node == nil || node.Epoch != origin.Epoch {
		return false
	}
	ledger := im.Ledgers[origin.Node]
	_, answered := ledger.Results[origin.Sequence]
	return !answered && origin.Sequence >= ledger.Floor
}

// editAllOf lets edit change each partition that has a replica on the node.
func (t *transition) editAllOf(node ids.Node, edit func(*draft)) {
	for id, p := range t.image.Partitions {
		if slices.Contains(p.Replicas, node) {
			t.edit(id, edit)
		}
	}
}

// AllocateProducers takes the next ProducerBlock producer ids.
type AllocateProducers struct{}

func (*AllocateProducers) apply(t *transition) error {
	t.result.FirstProducer = t.image.NextProducer
	t.image.NextProducer += ProducerBlock
	return nil
}
