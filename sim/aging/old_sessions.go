package aging

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/expiry"
	"quipu/sim/client"
)

// sessionIdleTime is how long an unused fetch session is kept. The sweep that ends it comes within as long again.
const sessionIdleTime = 2 * time.Minute

// leaveFetchSessions opens two fetch sessions at a lone node, and goes on using one. Only the other may go.
func (o *oldAge) leaveFetchSessions(p client.Partition) {
	if !o.runsThroughout() {
		return
	}
	fetch := func(id, epoch int32) *kmsg.FetchResponse {
		request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		request.SessionID, request.SessionEpoch, partition.Partition = id, epoch, p.Index
		request.Topics = []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: o.Metadata.TopicID(p.Topic), Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		return askLeader(o.session, p, request, func(r *kmsg.FetchResponse) int16 { return r.ErrorCode }, kerr.FetchSessionIDNotFound, kerr.InvalidFetchSessionEpoch)
	}
	used, unused := fetch(0, 0).SessionID, fetch(0, 0).SessionID
	if used == 0 || unused == 0 { // The node has no room for them.
		return
	}
	// A fetch with the wrong epoch shows that a session exists, and does not count as a use.
	exists := func() bool { return fetch(unused, 100).ErrorCode == kerr.InvalidFetchSessionEpoch.Code }
	const step = sessionIdleTime * 9 / 10
	for epoch := int32(1); epoch <= 3; epoch++ {
		o.idle(step)
		if err := kerr.ErrorForCode(fetch(used, epoch).ErrorCode); err != nil {
			o.fail(expiry.PromiseNotEarly, "a fetch session that was used %v ago gets %v, and is to be kept for %v", step, err, sessionIdleTime)
		}
		if epoch == 1 && !exists() {
			o.fail(expiry.PromiseNotEarly, "a fetch session that was opened %v ago is gone, and is to be kept for %v", step, sessionIdleTime)
		}
	}
	if exists() {
		o.fail(expiry.PromiseInTime, "a fetch session is still there after %v without a fetch, and was due to go after %v", 3*step, sessionIdleTime)
	}
	o.Counts["expired_fetch_sessions"]++
}
