package group

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/share/progress"
)

// levelledCluster is a cluster whose feature level needs no explaining.
type levelledCluster struct{ Cluster }

func (levelledCluster) ExplainLevelError(outcome error, done func(error)) { done(outcome) }

// askAsLeader sends a request as the leader of the first partition of t.
func (r *rig) askAsLeader(request share.Request) (response *share.Response) {
	r.t.Helper()
	request.Group, request.Partition = "g", ids.Partition{Topic: ids.Topic{1}}
	r.machine.Do(func() { r.serveSharePartition(&request, func(answer *share.Response) { response = answer }) })
	if !r.world.RunUntil(func() bool { return response != nil }, time.Second) {
		r.t.Fatalf("no answer came to %+v", request)
	}
	return response
}

func (r *rig) settleUpTo(offset ids.Offset, token, sequence uint64) int16 {
	return r.askAsLeader(share.Request{Kind: share.Write, Token: token, Sequence: sequence, Update: &progress.Update{Head: progress.StartingAt(offset)}}).Code
}

func TestALoadOfShareStateFencesEveryEarlierLeader(t *testing.T) {
	r := newRig(t)
	r.cluster = levelledCluster{}
	join := &kmsg.ShareGroupHeartbeatRequest{GroupID: "g", MemberID: "m", SubscribedTopicNames: []string{"t"}}
	r.code("joining", send[*kmsg.ShareGroupHeartbeatResponse](r, r.ShareGroupHeartbeat, 1, join).get().ErrorCode, nil)

	old := r.askAsLeader(share.Request{Kind: share.Load, LeaderEpoch: 1}).Token
	r.code("a write", r.settleUpTo(5, old, 1), nil)
	r.code("the next", r.settleUpTo(7, old, 2), nil)
	r.code("a late copy of the first", r.settleUpTo(5, old, 1), nil)
	r.code("a write after a missing one", r.settleUpTo(8, old, 4), kerr.FencedStateEpoch)

	loaded := r.askAsLeader(share.Request{Kind: share.Load, LeaderEpoch: 2})
	r.equal("what the successor loads", loaded.State.Head, progress.StartingAt(7))
	r.compactAndFailOver()
	r.code("the deposed leader's write", r.settleUpTo(9, old, 3), kerr.FencedStateEpoch)
	r.code("its delivery", r.askAsLeader(share.Request{Kind: share.Confirm, Token: old}).Code, kerr.FencedStateEpoch)
	r.code("its load", r.askAsLeader(share.Request{Kind: share.Load, LeaderEpoch: 1}).Code, kerr.FencedLeaderEpoch)
	r.code("the successor's write", r.settleUpTo(8, loaded.Token, 1), nil)
}
