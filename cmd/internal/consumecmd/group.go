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

	// leaveTimeout bounds the wait for LeaveGroup. If that fails, the group waits for the session timeout.
	leaveTimeout = 3 * time.Second

	// heartbeatInterval is how soon a member hears that another has joined.
	heartbeatInterval = 500 * time.Millisecond
)

func (r *reader) groupOptions() []kgo.Opt {
	r.committedOffsets = make(map[int32]int64)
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
		kgo.OnPartitionsAssigned(r.onAssigned),
		kgo.AdjustFetchOffsetsFn(r.chooseStartOffsets),
		kgo.OnPartitionsRevoked(r.onRevoked),
		kgo.OnPartitionsLost(r.onLost),
	}
}

func (r *reader) onAssigned(_ context.Context, _ *kgo.Client, added map[string][]int32) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.positions == nil {
		r.positions = make(map[int32]kgo.EpochOffset)
	}
	for _, partition := range added[r.topic] {
		r.advance(partition, kgo.EpochOffset{Epoch: -1, Offset: unknown})
	}
	r.lastProgress = time.Now()
}

// warnIfUnassigned says why nothing is printed, if the group has assigned this member no partition.
func (r *reader) warnIfUnassigned() {
	if r.positions != nil && len(r.positions) == 0 && (r.ends != nil || time.Since(r.lastProgress) > idleNotice) {
		r.notices.printf("the other members of group %q have all the partitions", r.group)
	}
}

// chooseStartOffsets starts each new partition at the group's commit, or else at --from.
func (r *reader) chooseStartOffsets(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	first := len(r.committedOffsets) == 0 // later, the commits are this command's own
	for partition, offset := range offsets[r.topic] {
		position := offset.EpochOffset()
		r.committedOffsets[partition] = position.Offset
		if position.Offset < 0 || r.beyondEnd(ctx, partition, position.Offset) {
			position = kgo.EpochOffset{Epoch: -1, Offset: r.starts[partition]}
			offsets[r.topic][partition] = kgo.NewOffset().At(position.Offset)
		} else if first && (r.from.String() != "" || r.last > 0) {
			r.notices.printf("group %q starts at its committed offsets, whatever --from or --last says: `quipu group reset` moves them", r.group)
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
	r.notices.printf("group %q has committed offset %d of partition %d, which ends at %d: starting at %d",
		r.group, commit, partition, spans[partition].End, r.starts[partition])
	return true
}

func (r *reader) onRevoked(ctx context.Context, connection *kgo.Client, taken map[string][]int32) {
	if len(taken[r.topic]) > 0 {
		if err := r.commit(ctx, connection); err != nil {
			r.notices.printf("%v", err)
		}
	}
	r.onLost(ctx, connection, taken)
}

func (r *reader) onLost(_ context.Context, connection *kgo.Client, taken map[string][]int32) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, partition := range taken[r.topic] {
		delete(r.positions, partition)
	}
	connection.ResumeFetchPartitions(taken)
	if len(r.positions) == 0 {
		r.positions, r.lastProgress = nil, time.Now() // having nothing in the middle of a rebalance is not the end
	}
}

// commit saves the positions that have moved.
func (r *reader) commit(ctx context.Context, connection *kgo.Client) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	moved := make(map[int32]kgo.EpochOffset)
	for partition, position := range r.positions {
		if r.group != "" && position.Offset != unknown && position.Offset != r.committedOffsets[partition] {
			moved[partition] = position
		}
	}
	if len(moved) == 0 {
		return nil
	}
	err := r.WithinTimeout(ctx, func(ctx context.Context) (err error) {
		connection.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{r.topic: moved},
			func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
				if err = failure; err == nil {
					err = firstCommitError(response)
				}
			})
		return err
	})
	if err != nil {
		return fmt.Errorf("committing for group %q, which may get some records again: %w", r.group, err)
	}
	for partition, position := range moved {
		r.committedOffsets[partition] = position.Offset
	}
	return nil
}

func firstCommitError(response *kmsg.OffsetCommitResponse) (err error) {
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(partition.ErrorCode))
		}
	}
	return client.GroupAPIError(err)
}

// isRebalanceError tells whether a commit failed because a rebalance came between.
func isRebalanceError(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration)
}

// tryCommit makes a periodic commit. Its failure is only reported, since a later commit makes up for it.
func (r *reader) tryCommit(ctx context.Context) {
	if err := r.commit(ctx, r.client); err != nil && ctx.Err() == nil && !isRebalanceError(err) {
		r.notices.printf("%v", err)
	}
}

// commitAndLeave commits for the last time, hands the partitions back, and disconnects.
func (r *reader) commitAndLeave() error {
	err := r.commit(context.Background(), r.client)
	for start := time.Now(); isRebalanceError(err) && time.Since(start) < leaveTimeout; {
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

// handleSessionError returns an error if the group will never take this member.
func (r *reader) handleSessionError(err error) error {
	for _, final := range []error{
		kerr.InvalidGroupID, kerr.InconsistentGroupProtocol, kerr.InvalidSessionTimeout, kerr.GroupMaxSizeReached,
		kerr.GroupAuthorizationFailed, kerr.TopicAuthorizationFailed, kerr.UnsupportedVersion,
	} {
		if errors.Is(err, final) {
			return fmt.Errorf("joining group %q: %w", r.group, client.GroupAPIError(err))
		}
	}
	r.notices.printf("joining group %q again, after: %v", r.group, client.GroupAPIError(err))
	return nil
}
