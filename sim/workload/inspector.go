package workload

import (
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

func generateInspectors(r *rand.Rand, plan *Plan) {
	if chance(r, 5) {
		plan.addClient(r, Client{Kind: kindInspector, Topics: plan.permanentTopics(), PaceMs: oneOf(r, 50, 100, 300)})
		if topic := &plan.Topics[0]; topic.Settings == nil && chance(r, 2) {
			topic.Settings = map[string]string{"retention.bytes": "1000000000"} // It is never reached, and lets the inspector delete records.
		}
	}
}

// runInspector sends the requests of Kafka's command-line tools, and checks each response for contradictions
// within itself. It also deletes records, from topics whose retention may remove them anyway.
func runInspector(proc *process) {
	for proc.pause(); proc.working(); proc.pause() {
		partitions := proc.partitions()
		if len(partitions) == 0 {
			continue
		}
		p := oneOf(proc.Rand(), partitions...)
		if proc.Metadata.Refresh(p.Topic) != nil || proc.Metadata.Leader(p).Address == "" {
			continue
		}
		oneOf(proc.Rand(), proc.searchByTime, proc.searchByTime, proc.describeProducers, proc.deleteRecords, proc.deleteRecords, proc.describeCluster, proc.describeGroups, proc.describeTransactions)(p)
	}
}

// tryRequest sends one request, and ignores a failure to get a response.
func tryRequest[Response kmsg.Response](proc *process, address string, request kmsg.Request) (response Response, answered bool) {
	answer, err := proc.Request(address, request)
	if err == nil {
		proc.count("inspections")
		response = answer.(Response)
	}
	return response, err == nil
}

// greatestTimestamp asks ListOffsets for the record with the greatest timestamp (KIP-734).
const greatestTimestamp = -3

func (proc *process) searchByTime(p client.Partition) {
	proc.Versions.AtLeast(kmsg.ListOffsets, 7)
	request, asked := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	asked.Partition, asked.Timestamp = p.Index, oneOf(proc.Rand(), greatestTimestamp, proc.Wall()-proc.Rand().Int64N(1000), proc.Wall()-proc.Rand().Int64N(10_000))
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: p.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{asked}}}
	if answer, ok := tryRequest[*kmsg.ListOffsetsResponse](proc, proc.Metadata.Leader(p).Address, request); ok {
		found := answer.Topics[0].Partitions[0]
		proc.countOrReport("searches_by_time", kerr.ErrorForCode(found.ErrorCode))
		if found.ErrorCode == 0 && found.Offset >= 0 && found.Timestamp < asked.Timestamp {
			proc.ReportBadResponse("the first record of %v from time %d on is said to be from %d", p, asked.Timestamp, found.Timestamp)
		}
	}
}

func (proc *process) describeProducers(p client.Partition) {
	request := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	if answer, ok := tryRequest[*kmsg.DescribeProducersResponse](proc, proc.Metadata.Leader(p).Address, request); ok {
		found, seen := answer.Topics[0].Partitions[0], map[int64]bool{}
		proc.countOrReport("producers_described", kerr.ErrorForCode(found.ErrorCode))
		for _, producer := range found.ActiveProducers {
			if seen[producer.ProducerID] {
				proc.ReportBadResponse("%v lists producer %d twice", p, producer.ProducerID)
			}
			seen[producer.ProducerID] = true
		}
	}
	proc.writeTxnMarker(p)
}

// writeTxnMarker sends WriteTxnMarkers for a transaction that never began, as the tool for hanging
// transactions does (KIP-664). An abort does no harm, and a commit must always be rejected.
func (proc *process) writeTxnMarker(p client.Partition) {
	const nobody = 1 << 40
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: nobody, Committed: chance(proc.Rand(), 2), Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}},
	}
	if answer, ok := tryRequest[*kmsg.WriteTxnMarkersResponse](proc, proc.Metadata.Leader(p).Address, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}); ok {
		if err := kerr.ErrorForCode(answer.Markers[0].Topics[0].Partitions[0].ErrorCode); !marker.Committed {
			proc.countOrReport("aborts_by_hand", err)
		} else if err == nil {
			proc.ReportBadResponse("a commit by hand in %v was accepted", p)
		}
	}
}

func (proc *process) deleteRecords(p client.Partition) {
	if topic := proc.run.plan.topic(p.Topic); !topic.hasRetention() || topic.Settings["cleanup.policy"] == "compact" {
		return
	}
	end, err := proc.Offsets.List(p, client.Latest)
	if err != nil {
		return
	}
	below := max(end-proc.Rand().Int64N(10), 0)
	if proc.run.OnDeleteRecords != nil {
		proc.run.OnDeleteRecords(p.String(), below)
	}
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: below}},
	}}}
	if answer, ok := tryRequest[*kmsg.DeleteRecordsResponse](proc, proc.Metadata.Leader(p).Address, request); ok {
		// After a reported loss, the log may end before what was its latest offset.
		found := answer.Topics[0].Partitions[0]
		proc.countOrReport("records_deleted", kerr.ErrorForCode(found.ErrorCode), kerr.OffsetOutOfRange)
		if found.ErrorCode == 0 && found.LowWatermark < below {
			proc.ReportBadResponse("%v starts at %d, after a deletion of all below %d", p, found.LowWatermark, below)
		}
	}
}

// describeGroups asks one node about each group that it lists.
func (proc *process) describeGroups(client.Partition) {
	address := proc.AnyBroker()
	listed, ok := tryRequest[*kmsg.ListGroupsResponse](proc, address, kmsg.NewPtrListGroupsRequest())
	if !ok {
		return
	}
	for _, group := range listed.Groups {
		if answer, ok := tryRequest[*kmsg.DescribeGroupsResponse](proc, address, &kmsg.DescribeGroupsRequest{Groups: []string{group.Group}}); ok {
			g := answer.Groups[0]
			proc.countOrReport("groups_described", kerr.ErrorForCode(g.ErrorCode), kerr.GroupIDNotFound)
			proc.checkMembers(g.Group, g.State, len(g.Members))
		}
		if group.Group == "" { // Such a group can only store offsets.
			continue
		}
		if answer, ok := tryRequest[*kmsg.ConsumerGroupDescribeResponse](proc, address, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group.Group}}); ok {
			g := answer.Groups[0]
			proc.countOrReport("groups_described", kerr.ErrorForCode(g.ErrorCode), kerr.GroupIDNotFound)
			proc.checkMembers(g.Group, g.State, len(g.Members))
		}
	}
}

func (proc *process) checkMembers(group, state string, members int) {
	if state == "Empty" && members > 0 || state == "Stable" && members == 0 {
		proc.ReportBadResponse("group %q is %s with %d members", group, state, members)
	}
}

// describeTransactions asks one node for the transactions in certain states.
func (proc *process) describeTransactions(client.Partition) {
	request := kmsg.NewPtrListTransactionsRequest()
	request.StateFilters = oneOf(proc.Rand(), nil, []string{"Ongoing"}, []string{"PrepareCommit", "CompleteCommit"})
	if answer, ok := tryRequest[*kmsg.ListTransactionsResponse](proc, proc.AnyBroker(), request); ok {
		proc.countOrReport("transactions_listed", kerr.ErrorForCode(answer.ErrorCode))
		for _, t := range answer.TransactionStates {
			if request.StateFilters != nil && !slices.Contains(request.StateFilters, t.TransactionState) {
				proc.ReportBadResponse("a list of the transactions that are %v has one that is %s", request.StateFilters, t.TransactionState)
			}
		}
	}
}
