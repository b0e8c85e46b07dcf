package txn

import (
	"maps"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/ids"
	"quipu/core/refusal"
	"quipu/core/wire"
)

// maxPatternBytes keeps the matching of every id quick.
const maxPatternBytes = 1024

// DescribeTransactions gives each id's committed status.
func (c *Coordinator) DescribeTransactions(call *wire.Call, request *kmsg.DescribeTransactionsRequest) {
	response := &kmsg.DescribeTransactionsResponse{}
	for _, id := range distinct(request.TransactionalIDs) {
		described := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
		s, err := c.shardOf(id)
		switch {
		case err != nil:
			described.ErrorCode = refusal.Code(err)
		case s.entries[id] == nil || s.entries[id].status.Phase == absent:
			described.ErrorCode = kerr.TransactionalIDNotFound.Code
		default:
			c.describe(&s.entries[id].status, &described)
		}
		response.TransactionStates = append(response.TransactionStates, described)
	}
	call.Reply(response)
}

// distinct keeps a small request from asking for one large answer many times.
func distinct[T comparable](asked []T) []T {
	seen := make(map[T]bool, len(asked))
	return slices.DeleteFunc(asked, func(item T) bool {
		again := seen[item]
		seen[item] = true
		return again
	})
}

func (c *Coordinator) describe(st *status, to *kmsg.DescribeTransactionsResponseTransactionState) {
	to.State, to.TimeoutMillis, to.StartTimestamp = st.Phase.String(), st.TimeoutMs, st.Began
	to.ProducerID, to.ProducerEpoch = int64(st.Current.Producer), int16(st.Current.Epoch)
	indexes := map[string][]int32{}
	for _, p := range slices.SortedFunc(slices.Values(st.partitions.all), ids.Partition.Compare) {
		if topic := c.Replicas.Cluster.Image().TopicByID(p.Topic); topic != nil {
			indexes[topic.Name] = append(indexes[topic.Name], p.Index)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(indexes)) {
		to.Topics = append(to.Topics, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: name, Partitions: indexes[name]})
	}
}

// ListTransactions lists the ids that this node coordinates, and that pass the filters.
func (c *Coordinator) ListTransactions(call *wire.Call, request *kmsg.ListTransactionsRequest) {
	response := &kmsg.ListTransactionsResponse{}
	defer call.Reply(response)
	passes, err := filterOf(request, c.Replicas.Env.Clock.Wall())
	if err != nil {
		response.ErrorCode = refusal.Code(err)
		return
	}
	shards, err := c.shards.All()
	if err != nil {
		response.ErrorCode = refusal.Code(err)
		return
	}
	for _, state := range distinct(request.StateFilters) {
		// Kafka has one more state than we need.
		if !slices.Contains(phaseNames, state) && state != "PrepareEpochFence" {
			response.UnknownStateFilters = append(response.UnknownStateFilters, state)
		}
	}
	for _, s := range shards {
		for _, id := range s.sorted() {
			if st := &s.entries[id].status; st.Phase != absent && passes(id, st) {
				response.TransactionStates = append(response.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
					TransactionalID: id, ProducerID: int64(st.Current.Producer), TransactionState: st.Phase.String(),
				})
			}
		}
	}
}

func filterOf(request *kmsg.ListTransactionsRequest, now int64) (func(string, *status) bool, error) {
	var pattern *regexp.Regexp
	if given := request.TransactionalIDPattern; given != nil && *given != "" {
		if len(*given) > maxPatternBytes {
			return nil, kerr.InvalidRegularExpression
		}
		var err error
		if pattern, err = regexp.Compile(*given); err != nil {
			return nil, kerr.InvalidRegularExpression
		}
		pattern.Longest()
	}
	states, producers := slices.Sorted(slices.Values(request.StateFilters)), slices.Sorted(slices.Values(request.ProducerIDFilters))
	return func(id string, st *status) bool {
		_, stateListed := slices.BinarySearch(states, st.Phase.String())
		_, producerListed := slices.BinarySearch(producers, int64(st.Current.Producer))
		return (stateListed || len(states) == 0) && (producerListed || len(producers) == 0) &&
			(request.DurationFilterMillis < 0 || now-st.Began > request.DurationFilterMillis) &&
			(pattern == nil || pattern.FindString(id) == id)
	}, nil
}
