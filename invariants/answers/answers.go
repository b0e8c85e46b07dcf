package answers

import (
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/replicas"
)

// The promises that answers are held to under faults.
const (
	PromiseOfLog      = "an answer about a log agrees with the committed log"
	PromiseOfMetadata = "a node describes the metadata that it has applied"
	PromiseDeleted    = "records that DeleteRecords reports as deleted never come back"
)

// Checker judges the answers of one cluster.
type Checker struct {
	logs *replicas.Checker
	// metadataOf gives what a node's process has applied, or nil. The pointer changes whenever that does.
	metadataOf func(ids.Node) *replicas.Metadata
	deletions  map[ids.Partition]deletion
	// Judged counts the answers that were compared with something, by API.
	Judged map[kmsg.Key]int
}

// deletion is a log start offset that was confirmed to a client, in that leader epoch or an earlier one.
type deletion struct {
	below ids.Offset
	epoch ids.LeaderEpoch
}

// NewChecker returns a checker that has seen no request.
func NewChecker(logs *replicas.Checker, metadataOf func(ids.Node) *replicas.Metadata) *Checker {
	return &Checker{logs: logs, metadataOf: metadataOf, deletions: map[ids.Partition]deletion{}, Judged: map[kmsg.Key]int{}}
}

// Exchange is a request that awaits its answer.
type Exchange struct {
	*Checker
	node    ids.Node
	request kmsg.Request
	// metadata and leading are what the node had when the request was sent.
	metadata *replicas.Metadata
	leading  []replicas.ReplicaState
	// outages is how many there had been of replicas by then.
	outages int
	judged  bool
}

// Sent records a request to a node. The request must not change until it is answered.
func (c *Checker) Sent(node ids.Node, request kmsg.Request) (*Exchange, *invariants.Violation) {
	x := &Exchange{Checker: c, node: node, request: request, metadata: c.metadataOf(node), outages: c.logs.Outages()}
	switch request.(type) {
	case *kmsg.ProduceRequest, *kmsg.FetchRequest, *kmsg.ListOffsetsRequest, *kmsg.OffsetForLeaderEpochRequest:
	default:
		return x, nil
	}
	for _, p := range c.logs.LatestMetadata().Partitions {
		log, ok := c.logs.IntactLog(node, p.ID)
		if !ok || !log.Replica.Leading || !log.Replica.Ready {
			continue
		}
		x.leading = append(x.leading, log.Replica)
		if d, deleted := c.deletions[p.ID]; deleted && log.Replica.LeaderEpoch >= d.epoch && log.Replica.LogStartOffset < d.below {
			return x, invariants.Broken(PromiseDeleted, "%s: all below offset %d was reported as deleted by epoch %d, and node %d leads epoch %d with a log that starts at %d",
				p.Name, d.below, d.epoch, node, log.Replica.LeaderEpoch, log.Replica.LogStartOffset)
		}
	}
	return x, nil
}

// Answered judges the answer, as it arrives.
func (x *Exchange) Answered(response kmsg.Response) *invariants.Violation {
	var v *invariants.Violation
	switch r := response.(type) {
	case *kmsg.ProduceResponse:
		v = x.judgeProduce(r)
	case *kmsg.FetchResponse:
		v = x.judgeFetch(r)
	case *kmsg.ListOffsetsResponse:
		v = x.judgeListOffsets(r)
	case *kmsg.OffsetForLeaderEpochResponse:
		v = x.judgeEpochs(r)
	case *kmsg.DeleteRecordsResponse:
		x.recordDeletions(r)
	default:
		if x.metadata != nil && x.metadata == x.metadataOf(x.node) {
			v = x.judgeDescription(response)
		}
	}
	if x.judged {
		x.Judged[kmsg.Key(response.Key())]++
	}
	return v
}

// partitionName is a partition's name in [replicas.PartitionState].
func partitionName(topic string, index int32) string { return topic + "-" + strconv.Itoa(int(index)) }

// partition is one that an answer is about.
type partition struct {
	replicas.Log
	// before is the node's replica when the request was sent, if it has led in one epoch from then until now. Otherwise it is zero.
	before replicas.ReplicaState
	x      *Exchange
}

// find looks up a partition by its topic's id or, without one, by name. A name that has stood for an earlier topic finds nothing.
func (x *Exchange) find(topic string, id ids.Topic, index int32) (p partition, ok bool) {
	name := partitionName(topic, index)
	for _, state := range x.logs.LatestMetadata().Partitions {
		if state.ID == (ids.Partition{Topic: id, Index: index}) || id == (ids.Topic{}) && state.Name == name && !state.Recreated {
			p.Log, ok = x.logs.IntactLog(x.node, state.ID)
		}
	}
	if ok && (p.LastOutage > x.outages || !slices.Contains(p.Replicas, x.node)) {
		p.End, p.HighestStart = math.MaxInt64, math.MaxInt64 // The replica's last offsets were never seen.
	}
	for _, before := range x.leading {
		if ok && before.Partition == p.ID && p.Replica.Leading && p.Replica.Ready && p.Replica.LeaderEpoch == before.LeaderEpoch {
			p.before = before
		}
	}
	p.x, x.judged = x, x.judged || ok
	return p, ok
}

func (p partition) broken(format string, args ...any) *invariants.Violation {
	request := p.x.request
	return invariants.Broken(PromiseOfLog, "%s v%d at node %d "+format, append([]any{kmsg.NameForKey(request.Key()), request.GetVersion(), p.x.node}, args...)...).About(p.Name)
}

// limitBefore is how far a reader could read when the request was sent, or 0 if that is not known.
func (p partition) limitBefore(isolation int8) ids.Offset {
	if isolation == 1 {
		return p.before.LastStableOffset
	}
	return p.before.HighWatermark
}
