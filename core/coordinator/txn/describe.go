package txn

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/wire"
)

// maxDescribed bounds the partitions of transactions, or producers of partitions, in one reply.
// Items past the bound get POLICY_VIOLATION, and can be asked about in another request.
const maxDescribed = 500_000

// DescribeTransactions gives each id's state, as far as it is replicated.
func (c *Coordinator) DescribeTransactions(call *wire.Call, request *kmsg.DescribeTransactionsRequest) {
	response := &kmsg.DescribeTransactionsResponse{}
	partitions := 0
	for _, id := range distinct(request.TransactionalIDs) {
		described := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id}
		s, err := c.shardFor(id)
		switch {
		case err != nil:
			described.ErrorCode = apierr.Code(err)
		case s.entries[id] == nil || s.entries[id].committed.State == dead:
			described.ErrorCode = kerr.TransactionalIDNotFound.Code
		case partitions >= maxDescribed:
			described.ErrorCode = kerr.PolicyViolation.Code
		default:
			partitions += len(s.entries[id].committed.partitions.all)
			c.describeTransaction(&s.entries[id].committed, &described)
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

func (c *Coordinator) describeTransaction(st *txnMetadata, to *kmsg.DescribeTransactionsResponseTransactionState) {
	to.State, to.TimeoutMillis, to.StartTimestamp = st.State.String(), st.TimeoutMs, st.StartTimestamp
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
