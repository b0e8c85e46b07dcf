package workload

import (
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

func init() { register(kind{name: "inspector", draw: drawInspectors, work: inspect}) }

func drawInspectors(r *rand.Rand, plan *Plan) {
	if chance(r, 5) {
		plan.add(r, Client{Kind: "inspector", Topics: plan.lasting(), PaceMs: oneOf(r, 100, 300)})
	}
}

// inspect is an operator with Kafka's tools. It holds each answer to what the
// answer says of itself, and deletes records from topics that may lose them anyway.
func inspect(a *actor) {
	for a.rest(); a.working(); a.rest() {
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		p := oneOf(a.Rand(), partitions...)
		if a.Cluster.Refresh(p.Topic) != nil || a.Cluster.Leader(p).Address == "" {
			continue
		}
		oneOf(a.Rand(), a.searchByTime, a.searchByTime, a.describeProducers, a.deleteRecords, a.describeGroups, a.describeTransactions)(p)
	}
}

// ask is a question whose failure says nothing.
func ask[Response kmsg.Response](a *actor, address string, request kmsg.Request) (response Response, answered bool) {
	answer, err := a.Ask(address, request)
	if err == nil {
		a.count("inspections")
		response = answer.(Response)
	}
	return response, err == nil
}

// greatestTimestamp asks ListOffsets for the record that has it.
const greatestTimestamp = -3

func (a *actor) searchByTime(p client.Partition) {
	a.Versions.AtLeast(kmsg.ListOffsets, 7)
	request, question := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	question.Partition, question.Timestamp = p.Index, oneOf(a.Rand(), greatestTimestamp, a.Wall()-a.Rand().Int64N(1000), a.Wall()-a.Rand().Int64N(10_000))
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{question}}}
	if answer, ok := ask[*kmsg.ListOffsetsResponse](a, a.Cluster.Leader(p).Address, request); ok {
		found := answer.Topics[0].Partitions[0]
		a.expect("searches_by_time", kerr.ErrorForCode(found.ErrorCode))
		if found.ErrorCode == 0 && found.Offset >= 0 && found.Timestamp < question.Timestamp {
			a.Complain("the first record of %v from time %d on is said to be from %d", p, question.Timestamp, found.Timestamp)
		}
	}
}

func (a *actor) describeProducers(p client.Partition) {
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	if answer, ok := ask[*kmsg.DescribeProducersResponse](a, a.Cluster.Leader(p).Address, request); ok {
		found, seen := answer.Topics[0].Partitions[0], map[int64]bool{}
		a.expect("producers_described", kerr.ErrorForCode(found.ErrorCode))
		for _, producer := range found.ActiveProducers {
			if seen[producer.ProducerID] {
				a.Complain("%v lists producer %d twice", p, producer.ProducerID)
			}
			seen[producer.ProducerID] = true
		}
	}
	a.abortByHand(p)
}

// abortByHand asks for the end of a transaction that never began. An abort does
// no harm, and a commit must be refused whatever it is for.
func (a *actor) abortByHand(p client.Partition) {
	const nobody = 1 << 40
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: nobody, Committed: chance(a.Rand(), 2), Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
	}
	if answer, ok := ask[*kmsg.WriteTxnMarkersResponse](a, a.Cluster.Leader(p).Address, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}); ok {
		if err := kerr.ErrorForCode(answer.Markers[0].Topics[0].Partitions[0].ErrorCode); !marker.Committed {
			a.expect("aborts_by_hand", err)
		} else if err == nil {
			a.Complain("a commit by hand in %v was accepted", p)
		}
	}
}

func (a *actor) deleteRecords(p client.Partition) {
	if topic := a.run.plan.topic(p.Topic); !topic.trimmed() || topic.Settings["cleanup.policy"] == "compact" {
		return
	}
	end, err := a.Offsets.List(p, client.Latest)
	if err != nil {
		return
	}
	below := max(end-a.Rand().Int64N(10), 0)
	if a.run.Deleting != nil {
		a.run.Deleting(p.String(), below)
	}
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: below}},
	}}}
	if answer, ok := ask[*kmsg.DeleteRecordsResponse](a, a.Cluster.Leader(p).Address, request); ok {
		// After a reported loss, the log may end before what was its latest offset.
		found := answer.Topics[0].Partitions[0]
		a.expect("records_deleted", kerr.ErrorForCode(found.ErrorCode), kerr.OffsetOutOfRange)
		if found.ErrorCode == 0 && found.LowWatermark < below {
			a.Complain("%v starts at %d, after a deletion of all below %d", p, found.LowWatermark, below)
		}
	}
}

// describeGroups asks one node about each group that it lists.
func (a *actor) describeGroups(client.Partition) {
	address := a.AnyBroker()
	listed, ok := ask[*kmsg.ListGroupsResponse](a, address, kmsg.NewPtrListGroupsRequest())
	if !ok {
		return
	}
	for _, group := range listed.Groups {
		if answer, ok := ask[*kmsg.DescribeGroupsResponse](a, address, &kmsg.DescribeGroupsRequest{Groups: []string{group.Group}}); ok {
			g := answer.Groups[0]
			a.expect("groups_described", kerr.ErrorForCode(g.ErrorCode), kerr.GroupIDNotFound)
			a.checkMembers(g.Group, g.State, len(g.Members))
		}
		if answer, ok := ask[*kmsg.ConsumerGroupDescribeResponse](a, address, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group.Group}}); ok {
			g := answer.Groups[0]
			a.expect("groups_described", kerr.ErrorForCode(g.ErrorCode), kerr.GroupIDNotFound)
			a.checkMembers(g.Group, g.State, len(g.Members))
		}
	}
}

func (a *actor) checkMembers(group, state string, members int) {
	if state == "Empty" && members > 0 || state == "Stable" && members == 0 {
		a.Complain("group %q is %s with %d members", group, state, members)
	}
}

// describeTransactions asks one node for those in a certain state.
func (a *actor) describeTransactions(client.Partition) {
	request := kmsg.NewPtrListTransactionsRequest()
	request.StateFilters = oneOf(a.Rand(), nil, []string{"Ongoing"}, []string{"PrepareCommit", "CompleteCommit"})
	if answer, ok := ask[*kmsg.ListTransactionsResponse](a, a.AnyBroker(), request); ok {
		a.expect("transactions_listed", kerr.ErrorForCode(answer.ErrorCode))
		for _, t := range answer.TransactionStates {
			if request.StateFilters != nil && !slices.Contains(request.StateFilters, t.TransactionState) {
				a.Complain("a list of the transactions that are %v has one that is %s", request.StateFilters, t.TransactionState)
			}
		}
	}
}
