package sharefetch

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
)

// byTopic groups results by their topic, in the order in which the topics first come.
func byTopic(results []*result) (topics [][]*result) {
	places := map[ids.Topic]int{}
	for _, r := range results {
		i, seen := places[r.id.Topic]
		if !seen {
			i, topics = len(topics), append(topics, nil)
			places[r.id.Topic] = i
		}
		topics[i] = append(topics[i], r)
	}
	return topics
}

// leaderHints are the nodes that a response names as leaders, which saves the client a Metadata request (KIP-951).
type leaderHints []kmsg.ShareFetchResponseNodeEndpoint

// find gives the leader to name in a result, and its epoch, or -1 for both.
func (hints *leaderHints) find(op *operation, r *result) (int32, int32) {
	leader, epoch := op.replicas.LeaderHint(r.id)
	if leader == nil || !replica.IsLeaderChange(r.err) && !replica.IsLeaderChange(r.ackErr) || !op.call.CanReach(leader) {
		return -1, -1
	}
	id := int32(leader.ID)
	if !slices.ContainsFunc(*hints, func(node kmsg.ShareFetchResponseNodeEndpoint) bool { return node.NodeID == id }) {
		host, port, _ := op.call.Endpoint(leader)
		*hints = append(*hints, kmsg.ShareFetchResponseNodeEndpoint{NodeID: id, Host: host, Port: port})
	}
	return id, int32(epoch)
}

// encodeResponse is kmsg's encoding of the response, with a gap where each partition's records go. kmsg itself would copy them.
func (f *fetch) encodeResponse() (out []byte, splices []wire.Splice) {
	const noTags = 0
	appendError := func(err error) {
		out = kbin.AppendCompactNullableString(kbin.AppendInt16(out, apierr.Code(err)), apierr.Message(err))
	}
	var hints leaderHints
	topics := byTopic(f.results)
	out = kbin.AppendInt32(make([]byte, 0, 128), 0) // the throttle time
	appendError(nil)
	out = kbin.AppendCompactArrayLen(kbin.AppendInt32(out, int32(f.lockDuration().Milliseconds())), len(topics))
	for _, results := range topics {
		out = kbin.AppendCompactArrayLen(kbin.AppendUuid(out, results[0].id.Topic), len(results))
		for _, r := range results {
			out = kbin.AppendInt32(out, r.id.Index)
			appendError(r.err)
			appendError(r.ackErr)
			leader, epoch := hints.find(&f.operation, r)
			out = append(kbin.AppendInt32(kbin.AppendInt32(out, leader), epoch), noTags)
			out = kbin.AppendCompactArrayLen(out, r.delivery.Bytes)
			for _, section := range r.delivery.Sections {
				splices = append(splices, wire.Splice{At: len(out), Section: section})
			}
			out = kbin.AppendCompactArrayLen(out, len(r.delivery.Ranges))
			for _, acquired := range r.delivery.Ranges {
				out = kbin.AppendInt64(kbin.AppendInt64(out, int64(acquired.First)), int64(acquired.Last))
				out = append(kbin.AppendInt16(out, acquired.Deliveries), noTags)
			}
			out = append(out, noTags)
		}
		out = append(out, noTags)
	}
	out = kbin.AppendCompactArrayLen(out, len(hints))
	for _, node := range hints {
		out = kbin.AppendCompactString(kbin.AppendInt32(out, node.NodeID), node.Host)
		out = append(kbin.AppendCompactNullableString(kbin.AppendInt32(out, node.Port), node.Rack), noTags)
	}
	return append(out, noTags), splices
}
