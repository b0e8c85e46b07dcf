package operator

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/replication/replica"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

// Reading is one node's look at a partition, as the console takes it: a page of records, and then the
// first record that a consumer would get.
type Reading struct {
	// Done is set once the answers have come, and Judged if the log stood still meanwhile.
	Done, Judged bool
	Violation    *invariants.Violation

	asker, leader *cluster.Node
	partition     replicas.PartitionState
	from          ids.Offset
	// state and changes are the leader's, from before the first question.
	state   replicas.ReplicaState
	changes uint64
}

// StartReading has a node ask a partition's leader. The cluster must be healed.
func StartReading(c *cluster.Cluster, partitions []replicas.PartitionState, random *rand.Rand) *Reading {
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(p replicas.PartitionState) bool { return p.Leader == ids.NoNode })
	r := &Reading{asker: c.Nodes[random.IntN(len(c.Nodes))], Done: true}
	if len(partitions) == 0 || !r.asker.Up() || !r.asker.Ready() || r.asker.Broker().Monitor() == nil {
		return r
	}
	r.partition = partitions[random.IntN(len(partitions))]
	r.leader, r.Done = c.Node(r.partition.Leader), false
	r.state, r.changes = r.leaderState(), r.leader.Storage.Changes(r.partition.ID)
	r.from = ids.Offset(random.Int64N(int64(max(r.state.HighWatermark, 0)) + 2))
	at, m := monitor.Position{Partition: r.partition.ID, Offset: r.from}, r.asker.Broker().Monitor()
	r.asker.Do(func() {
		m.Query(r.leader.ID, monitor.Query{Page: &at, ReplicasOf: []ids.Topic{at.Partition.Topic}}, func(page *monitor.Result) {
			m.Query(r.leader.ID, monitor.Query{FirstRecords: []monitor.Position{at, at}}, func(first *monitor.Result) { r.judge(page, first) })
		})
	})
	return r
}

func (r *Reading) leaderState() replicas.ReplicaState {
	view := r.leader.View()
	for _, state := range cluster.AppendReplicaStates(nil, &view) {
		if state.Partition == r.partition.ID {
			return state
		}
	}
	return replicas.ReplicaState{}
}

func (r *Reading) judge(page, first *monitor.Result) {
	r.Done = true
	was, is := r.state, r.leaderState()
	if !was.Ready || !was.Leading || !is.Leading || is.LeaderEpoch != was.LeaderEpoch || is.LogStartOffset != was.LogStartOffset ||
		was.HighWatermark != is.LogEndOffset || r.leader.Storage.Changes(r.partition.ID) != r.changes || page.Unreachable || first.Unreachable {
		return
	}
	r.Judged = true
	from := min(max(r.from, was.LogStartOffset), was.HighWatermark)
	var stored []byte // the batches from the one that holds from
	for _, segment := range r.leader.Storage.Segments(r.partition.ID) {
		for position, b := range disklog.Batches(segment.Bytes) {
			if b.NextOffset > from {
				stored = append(stored, segment.Bytes[position:position+b.Size]...)
			}
		}
	}
	want := monitor.FirstRecord{Outcome: monitor.NoRecord, Offset: was.HighWatermark}
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: int64(from)},
		&kmsg.FetchResponseTopicPartition{RecordBatches: stored}, kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		want = monitor.FirstRecord{Outcome: monitor.Found, Offset: ids.Offset(fetched.Records[0].Offset), Timestamp: fetched.Records[0].Timestamp.UnixMilli()}
	}
	var why string
	switch {
	case page.Failure != "" || first.Failure != "":
		why = fmt.Sprintf("is refused by a leader that serves: %s%s", page.Failure, first.Failure)
	case !bytes.HasPrefix(stored, page.Page.Batches) || len(page.Page.Batches) == 0 && len(stored) > 0:
		why = fmt.Sprintf("gets a page of %d bytes, which is not how the %d bytes in the leader's files begin", len(page.Page.Batches), len(stored))
	case !slices.Equal(first.FirstRecords, []monitor.FirstRecord{want, want}):
		why = fmt.Sprintf("asks twice for the first record and gets %+v, but the leader's files have %+v", first.FirstRecords, want)
	case !slices.ContainsFunc(page.Replicas, r.isLeaderStatus):
		why = fmt.Sprintf("is told of the replicas %+v, but the leader has the high watermark %d", page.Replicas, was.HighWatermark)
	default:
		return
	}
	r.Violation = invariants.Broken(PromiseFigures, "node %d, reading %s from offset %d on node %d, %s", r.asker.ID, r.partition.Name, r.from, r.leader.ID, why)
}

func (r *Reading) isLeaderStatus(s replica.Status) bool {
	return s.Partition == r.partition.ID && s.Leading && s.Bounds.HighWatermark == r.state.HighWatermark
}
