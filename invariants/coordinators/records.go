package coordinators

import (
	"time"

	"github.com/fxamacker/cbor/v2"

	"quipu/core/base/ids"
)

// These are the stored formats, declared anew: with the broker's own types, a field that it forgot to store would not be missed.

// The kinds of record in __consumer_offsets.
const (
	kindOffset = 1 + iota
	kindGroup
	kindMember
	kindAssignment
)

type groupKey struct {
	Kind      int           `cbor:"1,keyasint"`
	Group     string        `cbor:"2,keyasint"`
	Member    string        `cbor:"3,keyasint"`
	Partition ids.Partition `cbor:"4,keyasint"`
}

type storedOffset struct {
	Offset      int64  `cbor:"1,keyasint"`
	LeaderEpoch int32  `cbor:"2,keyasint"`
	Metadata    string `cbor:"3,keyasint"`
	Time        int64  `cbor:"4,keyasint"`
	Retention   int64  `cbor:"5,keyasint"`
}

// The types of group, and the states of each.
const (
	classicType, consumerType = "classic", "consumer"

	stateEmpty, stateStable          = "Empty", "Stable"
	statePreparing, stateCompleting  = "PreparingRebalance", "CompletingRebalance"
	stateAssigning, stateReconciling = "Assigning", "Reconciling"
)

type storedGroup struct {
	Type         string `cbor:"1,keyasint"`
	Epoch        int32  `cbor:"2,keyasint"`
	ProtocolType string `cbor:"3,keyasint"`
	EmptySince   int64  `cbor:"4,keyasint"`
	Rebalance    struct {
		Time int64 `cbor:"1,keyasint"`
	} `cbor:"5,keyasint"`
	State           string `cbor:"6,keyasint"`
	Protocol        string `cbor:"7,keyasint"`
	Leader          string `cbor:"8,keyasint"`
	AssignmentEpoch int32  `cbor:"9,keyasint"`
	Downgraded      bool   `cbor:"10,keyasint"`
}

type storedClient struct {
	ID        string `cbor:"1,keyasint"`
	Host      string `cbor:"2,keyasint"`
	Principal string `cbor:"3,keyasint"`
}

type storedProtocol struct {
	Name     string `cbor:"1,keyasint"`
	Metadata string `cbor:"2,keyasint"`
}

type storedClassicMember struct {
	Instance         *string          `cbor:"1,keyasint"`
	Client           storedClient     `cbor:"2,keyasint"`
	SessionTimeout   time.Duration    `cbor:"3,keyasint"`
	RebalanceTimeout time.Duration    `cbor:"4,keyasint"`
	Protocols        []storedProtocol `cbor:"5,keyasint"`
	MemberEpoch      int32            `cbor:"6,keyasint"`
}

type storedMember struct {
	Instance         *string              `cbor:"1,keyasint"`
	Client           storedClient         `cbor:"2,keyasint"`
	Rack             *string              `cbor:"3,keyasint"`
	RebalanceTimeout time.Duration        `cbor:"4,keyasint"`
	Assignor         string               `cbor:"5,keyasint"`
	Topics           []string             `cbor:"6,keyasint"`
	Regex            string               `cbor:"7,keyasint"`
	Classic          *storedClassicMember `cbor:"8,keyasint"`
}

type storedAssignment struct {
	Epoch         int32              `cbor:"1,keyasint"`
	PreviousEpoch int32              `cbor:"2,keyasint"`
	Assigned      []storedPartitions `cbor:"3,keyasint"`
	Revoking      []storedPartitions `cbor:"4,keyasint"`
}

type storedPartitions struct {
	Topic   ids.Topic `cbor:"1,keyasint"`
	Indexes []int32   `cbor:"2,keyasint"`
	Epochs  []int32   `cbor:"3,keyasint"`
}

// partitionEpochs has, for each of a member's partitions, the epoch in which it was assigned.
type partitionEpochs = map[ids.Partition]int32

func toPartitionEpochs(stored []storedPartitions) partitionEpochs {
	epochs := partitionEpochs{}
	for _, t := range stored {
		for i, index := range t.Indexes[:min(len(t.Indexes), len(t.Epochs))] {
			epochs[ids.Partition{Topic: t.Topic, Index: index}] = t.Epochs[i]
		}
	}
	return epochs
}

type transactionKey struct {
	ID   string `cbor:"1,keyasint"`
	Page int    `cbor:"2,keyasint"`
}

type transactionValue struct {
	Status     storedTransaction `cbor:"1,keyasint"`
	Pages      int               `cbor:"2,keyasint"`
	Partitions []ids.Partition   `cbor:"3,keyasint"`
}

// producerEpoch is a producer id with an epoch.
type producerEpoch struct {
	ID    int64 `cbor:"1,keyasint"`
	Epoch int16 `cbor:"2,keyasint"`
}

var noProducer = producerEpoch{-1, -1}

// transactionState is numbered as it is stored.
type transactionState uint8

const (
	dead transactionState = iota
	empty
	ongoing
	prepareCommit
	prepareAbort
	completeCommit
	completeAbort
)

var transactionStateNames = []string{"Dead", "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (s transactionState) String() string { return transactionStateNames[s] }

type storedTransaction struct {
	State     transactionState `cbor:"1,keyasint"`
	Current   producerEpoch    `cbor:"2,keyasint"`
	Previous  producerEpoch    `cbor:"3,keyasint"`
	Marker    producerEpoch    `cbor:"4,keyasint"`
	TimeoutMs int32            `cbor:"5,keyasint"`
	Started   int64            `cbor:"6,keyasint"`
	Updated   int64            `cbor:"7,keyasint"`
}

// The options are valid, so there is no error.
var decoder, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, ByteStringToString: cbor.ByteStringToStringAllowed}.DecMode()

func decode(stored string, into any) bool { return decoder.Unmarshal([]byte(stored), into) == nil }
