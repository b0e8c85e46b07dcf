package workload

import (
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

func init() { register(kind{name: "inspector", generate: generateInspectors, run: runInspector}) }

func generateInspectors(r *rand.Rand, plan *Plan) {
	if chance(r, 5) {
		plan.addClient(r, Client{Kind: "inspector", Topics: plan.permanentTopics(), PaceMs: oneOf(r, 100, 300)})
	}
}

// runInspector is an operator with Kafka's tools. It holds each answer to what the
// answer says of itself, and deletes records from topics that may lose them anyway.
func runInspector(a *process) {
	for a.pause(); a.working(); a.pause() {
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		p := oneOf(a.Rand(), partitions...)
		if a.Metadata.Refresh(p.Topic) != nil || a.Metadata.Leader(p).Address == "" {
			continue
		}
		oneOf(a.Rand(), a.searchByTime, a.searchByTime, a.describeProducers, a.deleteRecords, a.describeGroups, a.describeTransactions)(p)
	}
}

// tryRequest is a question whose failure says nothing.
func tryRequest[Response kmsg.Response](a *process, address string, request kmsg.Request) (response Response, answered bool) {
	answer, err := a.Request(address, request)
	if err == nil {
		a.count("inspections")
		response = answer.(Response)
	}
	return response, err == nil
}

// greatestTimestamp asks ListOffsets for the record that has it.
const greatestTimestamp = -3

func (a *process) searchByTime(p client.Partition) {
	a.Versions.AtLeast(kmsg.ListOffsets, 7)
	request, question := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	question.Partition, question.Timestamp = p.Index, oneOf(a.Rand(), greatestTimestamp, a.Wall()-a.Rand().Int64N(1000), a.Wall()-a.Rand().Int64N(10_000))
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{question}}}
	if answer, ok := tryRequest[*kmsg.ListOffsetsResponse](a, a.Metadata.Leader(p).Address, request); ok {
		found := answer.Topics[0].Partitions[0]
		a.countOrReport("searches_by_time", kerr.ErrorForCode(found.ErrorCode))
		if found.ErrorCode == 0 && found.Offset >= 0 && found.Timestamp < question.Timestamp {
			a.ReportBadResponse("the first record of %v from time %d on is said to be from %d", p, question.Timestamp, found.Timestamp)
		}
	}
}

func (a *process) describeProducers(p client.Partition) {
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	if answer, ok := tryRequest[*kmsg.DescribeProducersResponse](a, a.Metadata.Leader(p).Address, request); ok {
		found, seen := answer.Topics[0].Partitions[0], map[int64]bool{}
		a.countOrReport("producers_described", kerr.ErrorForCode(found.ErrorCode))
		for _, producer := range found.ActiveProducers {
			if seen[producer.ProducerID] {
				a.ReportBadResponse("%v lists producer %d twice", p, producer.ProducerID)
			}
			seen[producer.ProducerID] = true
		}
	}
	a.writeTxnMarker(p)
}

// writeTxnMarker asks for the end of a transaction that never began. An abort does
// no harm, and a commit must be refused whatever it is for.
func (a *process) writeTxnMarker(p client.Partition) {
	const nobody = 1 << 40
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: nobody, Committed: chance(a.Rand(), 2), Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
	}
	if answer, ok := tryRequest[*kmsg.WriteTxnMarkersResponse](a, a.Metadata.Leader(p).Address, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}); ok {
		if err := kerr.ErrorForCode(answer.Markers[0].Topics[0].Partitions[0].ErrorCode); !marker.Committed {
			a.countOrReport("aborts_by_hand", err)
		} else if err == nil {
			a.ReportBadResponse("a commit by hand in %v was accepted", p)
		}
	}
}

func (a *process) deleteRecords(p client.Partition) {
	if topic := a.run.plan.topic(p.Topic); !topic.hasRetention() || topic.Settings["cleanup.policy"] == "compact" {
		return
	}
	end, err := a.Offsets.List(p, client.Latest)
	if err != nil {
		return
	}
	below := max(end-a.Rand().Int64N(10), 0)
	if a.run.OnDeleteRecords != nil {
		a.run.OnDeleteRecords(p.String(), below)
	}
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: below}},
	}}}
	if answer, ok := tryRequest[*kmsg.DeleteRecordsResponse](a, a.Metadata.Leader(p).Address, request); ok {
		// After a reported loss, the log may end before what was its latest offset.
		found := answer.Topics[0].Partitions[0]
		a.countOrReport("records_deleted", kerr.ErrorForCode(found.ErrorCode), kerr.OffsetOutOfRange)
		if found.ErrorCode == 0 && found.LowWatermark < below {
			a.ReportBadResponse("%v starts at %d, after a deletion of all below %d", p, found.LowWatermark, below)
		}
	}
}

// describeGroups asks one node about each group that it lists.
func (a *process) describeGroups(client.Partition) {
	address := a.AnyBroker()
	listed, ok := tryRequest[*kmsg.ListGroupsResponse](a, address, kmsg.NewPtrListGroupsRequest())
	if !ok {
		return
	}
	for _, group := range listed.Groups {
		if answer, ok := tryRequest[*kmsg.DescribeGroupsResponse](a, address, &kmsg.DescribeGroupsRequest{Groups: []string{group.Group}}); ok {
			g := answer.Groups[0]
			a.countOrReport("groups_described", kerr.ErrorForCode(g.ErrorCode), kerr.GroupIDNotFound)
			a.checkMembers(g.Group, g.State, len(g.Members))
		}
		if answer, ok := tryRequest[*kmsg.ConsumerGroupDescribeResponse](a, address, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group.Group}}); ok {
			g := answer.Groups[0]
			a.countOrReport("groups_described", kerr.ErrorForCode(g.ErrorCode), kerr.GroupIDNotFound)
			a.checkMembers(g.Group, g.State, len(g.Members))
		}
	}
}

func (a *process) checkMembers(group, state string, members int) {
	if state == "Empty" && members > 0 || state == "Stable" && members == 0 {
		a.ReportBadResponse("group %q is %s with %d members", group, state, members)
	}
}

// describeTransactions asks one node for those in a certain state.
func (a *process) describeTransactions(client.Partition) {
	request := kmsg.NewPtrListTransactionsRequest()
	request.StateFilters = oneOf(a.Rand(), nil, []string{"Ongoing"}, []string{"PrepareCommit", "CompleteCommit"})
	if answer, ok := tryRequest[*kmsg.ListTransactionsResponse](a, a.AnyBroker(), request); ok {
		a.countOrReport("transactions_listed", kerr.ErrorForCode(answer.ErrorCode))
		for _, t := range answer.TransactionStates {
			if request.StateFilters != nil && !slices.Contains(request.StateFilters, t.TransactionState) {
				a.ReportBadResponse("a list of the transactions that are %v has one that is %s", request.StateFilters, t.TransactionState)
			}
		}
	}
}
