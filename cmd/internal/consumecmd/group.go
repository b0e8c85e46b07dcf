package consumecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

const (
	// commitInterval bounds what is printed twice after the command is killed.
	commitInterval = time.Second

	// sessionTimeout is how long a killed member keeps its partitions from the
	// others. It is as short as is safe on a busy machine.
	sessionTimeout = 10 * time.Second

	// idleNotice outlasts the second round of a cooperative rebalance.
	idleNotice = 3 * time.Second

	// leaveTimeout bounds the goodbye. Without one, the session times out.
	leaveTimeout = 3 * time.Second

	// heartbeatInterval is how soon a member hears that another has joined.
	heartbeatInterval = 500 * time.Millisecond
)

func (r *reader) groupOptions() []kgo.Opt {
	r.saved = make(map[int32]int64)
	assignors := []kgo.GroupBalancer{kgo.CooperativeStickyBalancer(), kgo.RoundRobinBalancer(), kgo.RangeBalancer()}
	if r.ends != nil {
		// Under the cooperative assignor a newcomer's first share is empty, which
		// would pass for the end. So that one is the last resort.
		slices.Reverse(assignors)
	}
	return []kgo.Opt{
		kgo.ConsumerGroup(r.group),
		kgo.ConsumeTopics(r.topic),
		kgo.Balancers(assignors...),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(), // what was polled is printed while it is still ours
		kgo.OnPartitionsAssigned(r.assigned),
		kgo.AdjustFetchOffsetsFn(r.begin),
		kgo.OnPartitionsRevoked(r.revoked),
		kgo.OnPartitionsLost(r.lost),
	}
}

func (r *reader) assigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.positions == nil {
		r.positions = make(map[int32]kgo.EpochOffset)
	}
	for _, partition := range added[r.topic] {
		r.advance(partition, kgo.EpochOffset{Epoch: -1, Offset: unknown})
	}
	r.progress = time.Now()
}

// noteIdleness explains a silence that is the group's doing.
func (r *reader) noteIdleness() {
	if r.positions != nil && len(r.positions) == 0 && (r.ends != nil || time.Since(r.progress) > idleNotice) {
		r.notices.say("the other members of group %q have all the partitions", r.group)
	}
}

// begin starts each new partition at the group's commit, or else at --from.
func (r *reader) begin(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	first := len(r.saved) == 0 // later, the commits are this command's own
	for partition, offset := range offsets[r.topic] {
		position := offset.EpochOffset()
		r.saved[partition] = position.Offset
		if position.Offset < 0 || r.beyondEnd(ctx, partition, position.Offset) {
			position = kgo.EpochOffset{Epoch: -1, Offset: r.starts[partition]}
			offsets[r.topic][partition] = kgo.NewOffset().At(position.Offset)
		} else if first && (r.from.String() != "" || r.last > 0) {
			r.notices.say("group %q starts at its committed offsets, whatever --from or --last says: `quipu group reset` moves them", r.group)
		}
		r.advance(partition, position)
	}
	return offsets, nil
}

// beyondEnd tells whether a commit lies past the partition's end, as after a
// loss of records. Most that seem to are only newer than our first look.
func (r *reader) beyondEnd(ctx context.Context, partition int32, commit int64) bool {
	if r.ends == nil || commit <= r.spans[partition].End {
		return false // when following, the client finds out by itself
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	spans, err := client.Spans(ctx, r.client, r.topic, []int32{partition}, false)
	if err != nil || commit <= spans[partition].End {
		return false
	}
	r.notices.say("group %q has committed offset %d of partition %d, which ends at %d: starting at %d",
		r.group, commit, partition, spans[partition].End, r.starts[partition])
	return true
}

func (r *reader) revoked(ctx context.Context, connection *kgo.Client, taken map[string][]int32) {
	if len(taken[r.topic]) > 0 {
		if err := r.commit(ctx, connection); err != nil {
			r.notices.say("%v", err)
		}
	}
	r.lost(ctx, connection, taken)
}

func (r *reader) lost(_ context.Context, connection *kgo.Client, taken map[string][]int32) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, partition := range taken[r.topic] {
		delete(r.positions, partition)
	}
	connection.ResumeFetchPartitions(taken)
	if len(r.positions) == 0 {
		r.positions, r.progress = nil, time.Now() // having nothing in the middle of a rebalance is not the end
	}
}

// commit saves the positions that have moved.
func (r *reader) commit(ctx context.Context, connection *kgo.Client) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	moved := make(map[int32]kgo.EpochOffset)
	for partition, position := range r.positions {
		if r.group != "" && position.Offset != unknown && position.Offset != r.saved[partition] {
			moved[partition] = position
		}
	}
	if len(moved) == 0 {
		return nil
	}
	err := r.Within(ctx, func(ctx context.Context) (err error) {
		connection.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{r.topic: moved},
			func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
				if err = failure; err == nil {
					err = firstRefusal(response)
				}
			})
		return err
	})
	if err != nil {
		return fmt.Errorf("committing for group %q, which may get some records again: %w", r.group, err)
	}
	for partition, position := range moved {
		r.saved[partition] = position.Offset
	}
	return nil
}

func firstRefusal(response *kmsg.OffsetCommitResponse) (err error) {
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return client.GroupRefused(err)
}

// overtaken tells whether a commit failed because a rebalance came between.
func overtaken(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
}

// commitInPassing is for a commit that a later one can make up for.
func (r *reader) commitInPassing(ctx context.Context) {
	if err := r.commit(ctx, r.client); err != nil && ctx.Err() == nil && !overtaken(err) {
		r.notices.say("%v", err)
	}
}

// leave commits for the last time, hands the partitions back, and disconnects.
func (r *reader) leave() error {
	err := r.commit(context.Background(), r.client)
	for start := time.Now(); overtaken(err) && time.Since(start) < leaveTimeout; {
		time.Sleep(heartbeatInterval)
		err = r.commit(context.Background(), r.client)
	}
	r.mutex.Lock()
	r.positions = nil
	r.mutex.Unlock()
	r.client.AllowRebalance()
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	if r.client.LeaveGroupContext(ctx) == nil {
		r.client.Close() // which would wait for a coordinator that does not answer
	}
	return err
}

// judgeSession returns an error if the group will never take this member.
func (r *reader) judgeSession(err error) error {
	for _, final := range []error{
		kerr.InvalidGroupID, kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout, kerr.GroupMaxSizeReached,
		kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.UnsupportedVersion,
	} {
		if errors.Is(err, final) {
			return fmt.Errorf("joining group %q: %w", r.group, client.GroupRefused(err))
		}
	}
	r.notices.say("joining group %q again, after: %v", r.group, client.GroupRefused(err))
	return nil
}
