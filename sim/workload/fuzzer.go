package workload

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/terms"
	"quipu/sim/client"
	"quipu/sim/world"
)

// The fuzzers send the coordinators' requests in any order and at any version. Most are what the protocol calls
// for next, and the rest are stale, misdirected or invalid. They expect nothing, and keep no history:
// package coordinators judges every answer at the node that gives it. They use groups and ids of their own.

// knobTasks is how many members, or producers, a fuzzer runs at once.
const knobTasks = "tasks"

// AddFuzzers adds a fuzzer of groups, of transactions, or both.
func (p *Plan) AddFuzzers(r *rand.Rand, groups, transactions bool) {
	var topics []string
	for _, t := range p.Topics {
		topics = append(topics, t.Name)
	}
	if groups {
		tasks := oneOf(r, 2, 3, 3, 4)
		p.addClient(r, Client{Kind: kindGroupFuzzer, Topics: topics, PaceMs: tasks * oneOf(r, 10, 20), Knobs: map[string]int{knobTasks: tasks, knobProtocol: r.IntN(len(protocolMixes))}})
	}
	if transactions {
		tasks := oneOf(r, 1, 2)
		p.addClient(r, Client{Kind: kindTransactionFuzzer, Topics: topics, PaceMs: tasks * oneOf(r, 20, 40), Knobs: map[string]int{knobTasks: tasks}})
	}
}

// fuzzer is one task of either kind of fuzzer.
type fuzzer struct {
	*process
	r *rand.Rand
}

// runFuzzers runs body in as many tasks as the plan asks for, until all have returned.
func (proc *process) runFuzzers(body func(fuzzer)) {
	var stopped world.Signal
	running := max(proc.plan.Knobs[knobTasks], 1)
	for range running {
		proc.Fork(func(c *client.Client) {
			c.Versions.AtLeast(kmsg.Metadata, client.MetadataWithIDs)
			body(fuzzer{&process{Client: c, run: proc.run, plan: proc.plan}, c.Rand()})
			running--
			stopped.Notify()
		})
	}
	for running > 0 {
		proc.Wait(&stopped, time.Hour)
	}
}

// sometimes gives the odd value one time in n, and otherwise the usual one.
func sometimes[T any](f fuzzer, n int, usual T, odd ...T) T {
	if chance(f.r, n) {
		return oneOf(f.r, odd...)
	}
	return usual
}

// some picks each item with a chance of one in two.
func some[T any](f fuzzer, items ...T) []T {
	return slices.DeleteFunc(append([]T{}, items...), func(T) bool { return chance(f.r, 2) })
}

// route says where a request goes, and at which versions.
type route struct {
	kind client.CoordinatorKind
	key  string
	// newest is 0 for no limit.
	oldest, newest int16
	wait           time.Duration
}

// ask sends a request to its coordinator, or now and then to another node or late. It gives nil if there is no answer.
func ask[Response kmsg.Response](f fuzzer, to route, request kmsg.Request, code func(Response) int16) (none Response) {
	address, err := f.Metadata.Coordinator(to.kind, to.key)
	if err != nil {
		f.Backoff()
		return none
	}
	if chance(f.r, 80) {
		f.DelayNextRequest(kmsg.Key(request.Key()), randomDuration(f.r, oneOf(f.r, 20*time.Millisecond, 300*time.Millisecond)))
	}
	if to.newest == 0 {
		to.newest = math.MaxInt16
	}
	answer, err := f.RequestAnyVersion(sometimes(f, 60, address, f.AnyBroker()), request, to.oldest, to.newest, to.wait)
	if err != nil || code != nil && client.OneOf(kerr.ErrorForCode(code(answer.(Response))), kerr.NotCoordinator, kerr.CoordinatorNotAvailable) {
		f.Metadata.ForgetCoordinator(to.kind, to.key)
		return none
	}
	f.ResetBackoff()
	return answer.(Response)
}

// topicNames lists the plan's topics and one internal one, which gives an assignor more to spread.
func (f fuzzer) topicNames() []string { return append(slices.Clone(f.plan.Topics), terms.OffsetsTopic) }

// anyPartition mostly picks one that exists.
func (f fuzzer) anyPartition() client.Partition {
	p := client.Partition{Topic: sometimes(f, 15, oneOf(f.r, f.topicNames()...), "absent")}
	count := int32(len(f.Metadata.Partitions(p.Topic)))
	if count == 0 && p.Topic != "absent" || chance(f.r, 40) {
		_ = f.Metadata.Refresh(f.topicNames()...) // A stale picture is as good a test.
	}
	p.Index = sometimes(f, 15, f.r.Int32N(max(count, 1)), -1, count)
	return p
}

func (f fuzzer) findCoordinators() {
	request := kmsg.NewPtrFindCoordinatorRequest()
	request.CoordinatorKeys = some(f, "a", "", "polygenelubricants", "grüppe-😀", "a rather longer name, whose hash is negative") // The third hashes to the least int32.
	request.CoordinatorKey, request.CoordinatorType = oneOf(f.r, "b", "polygenelubricants", "grüppe-😀"), sometimes[int8](f, 3, 0, 1, 9)
	if request.CoordinatorType == 1 && !f.run.isRunning(kindTransactionFuzzer) {
		request.CoordinatorType = 0 // It would create the transaction log for nothing.
	}
	_, _ = f.RequestAnyVersion(f.AnyBroker(), request, 0, math.MaxInt16, 0)
}

// committer is who an offset commit claims to come from.
type committer struct {
	group string
	client.Membership
}

func (f fuzzer) anyOffset() (offset int64, leaderEpoch int32, metadata *string) {
	const mostBytes = 4096
	return f.r.Int64N(1 << 30), f.r.Int32N(9) - 1, sometimes(f, 12, new(oneOf(f.r, "", "note")), nil, nil, new(padded("", mostBytes+f.r.IntN(2))))
}

func (f fuzzer) commitOffsets(as committer, partitions []client.Partition) {
	request := &kmsg.OffsetCommitRequest{Group: as.group, MemberID: as.ID, InstanceID: as.InstanceID, Generation: as.Epoch, RetentionTimeMillis: sometimes[int64](f, 4, -1, 200)}
	for _, p := range partitions {
		entry := kmsg.OffsetCommitRequestTopicPartition{Partition: p.Index}
		entry.Offset, entry.LeaderEpoch, entry.Metadata = f.anyOffset()
		request.Topics = append(request.Topics, kmsg.OffsetCommitRequestTopic{Topic: p.Topic, TopicID: f.Metadata.TopicID(p.Topic), Partitions: []kmsg.OffsetCommitRequestTopicPartition{entry}})
	}
	ask[*kmsg.OffsetCommitResponse](f, route{key: as.group, oldest: sometimes[int16](f, 2, 0, 9)}, request, nil)
}

func (f fuzzer) fetchOffsets(as committer, otherGroup string) {
	request := &kmsg.OffsetFetchRequest{Group: as.group, RequireStable: chance(f.r, 2)}
	asked := kmsg.OffsetFetchRequestGroup{Group: as.group, MemberID: oneOf(f.r, nil, &as.ID), MemberEpoch: as.Epoch}
	for range f.r.IntN(4) {
		p := f.anyPartition()
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: p.Topic, Partitions: []int32{p.Index}})
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.Topic, TopicID: f.Metadata.TopicID(p.Topic), Partitions: []int32{p.Index}})
	}
	request.Groups = append([]kmsg.OffsetFetchRequestGroup{asked}, some(f, kmsg.OffsetFetchRequestGroup{Group: otherGroup, MemberEpoch: -1})...)
	ask[*kmsg.OffsetFetchResponse](f, route{key: as.group, oldest: sometimes[int16](f, 2, 0, 7)}, request, nil)
}

func (f fuzzer) deleteOffsets(group string) {
	request := &kmsg.OffsetDeleteRequest{Group: group}
	for range 1 + f.r.IntN(3) {
		p := f.anyPartition()
		request.Topics = append(request.Topics, kmsg.OffsetDeleteRequestTopic{Topic: p.Topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{Partition: p.Index}}})
	}
	ask[*kmsg.OffsetDeleteResponse](f, route{key: group}, request, nil)
}
