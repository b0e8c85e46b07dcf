package group

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/image"
	"quipu/core/coordinator/runtime"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/core/storage/record"
	"quipu/invariants/errorcodes"
	"quipu/sim/world"
)

// tester is what the rig needs of a test, a benchmark or a property.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// rig is a coordinator with one shard, on a log that the test controls.
type rig struct {
	*Coordinator
	t       tester
	world   *world.World
	machine *world.Machine
	image   *image.Image
	log     *fakeLog
	// caller is who sends the next requests.
	caller *auth.Caller
}

// fakeLog commits each write after a millisecond, unless it is told otherwise.
type fakeLog struct {
	runtime.Log
	clock   env.Clock
	shard   *Shard
	batches []record.Batch
	// held keeps writes uncommitted, and slowTransactions keeps transactional ones from starting.
	held, slowTransactions bool
	appendErr, unconfirmed error
	waiting                []func(error)
	transaction            runtime.Transaction // the last one seen
}

func (l *fakeLog) ShardFor(string) (*Shard, error)    { return l.shard, nil }
func (l *fakeLog) LoadedShards() ([]*Shard, error)    { return []*Shard{l.shard}, nil }
func (l *fakeLog) ConfirmLeadership(done func(error)) { l.clock.Soon(func() { done(l.unconfirmed) }) }

func (l *fakeLog) Append(records []record.Record, done func(error)) {
	l.write(record.Build(record.PlainHeader(), records), l.held, done)
}

func (l *fakeLog) AppendTransactional(t runtime.Transaction, records []record.Record, done func(error)) {
	l.transaction = t
	header := record.Header{Attributes: record.Transactional, Producer: t.Producer, ProducerEpoch: t.Epoch}
	l.write(record.Build(header, records), l.held || l.slowTransactions, done)
}

func (l *fakeLog) write(batch record.Batch, hold bool, done func(error)) {
	shard := l.shard
	finish := func(err error) {
		if shard != l.shard {
			err = kerr.NotCoordinator
		}
		if err == nil {
			l.batches = append(l.batches, batch)
			l.shard.Replay(batch)
		}
		done(err)
	}
	if hold {
		l.waiting = append(l.waiting, finish)
	} else {
		l.clock.After(time.Millisecond, func() { finish(l.appendErr) })
	}
}

func newRig(t tester, values ...string) *rig { return newRigWithout(t, nil, values...) }

// newRigWithout makes a rig with some safeguards off. Values are names and values of settings, in turn.
func newRigWithout(t tester, rules []string, values ...string) *rig {
	named := map[string]string{}
	for pair := range slices.Chunk(values, 2) {
		named[pair[0]] = pair[1]
	}
	node, settingsErr := settings.NewNode(named)
	g, guardErr := guard.New(rules, nil)
	if err := cmp.Or(settingsErr, guardErr); err != nil {
		t.Fatalf("%v", err)
	}
	r := &rig{t: t, world: world.New(1), image: image.New("cluster", nil, feature.Highest)}
	t.Cleanup(r.world.Close)
	r.machine = r.world.AddMachine("n1")
	e := r.machine.Boot()
	e.Log = slog.New(slog.DiscardHandler)
	r.log = &fakeLog{clock: e.Clock}
	r.Coordinator = New(e, g, node, func() *image.Image { return r.image }, func(NewShard) Runtime { return r.log })
	r.load(nil)
	r.setTopic("t", 1, 4)
	return r
}

func (r *rig) load(batches []record.Batch) {
	r.log.shard, r.log.batches = r.newShard(r.log), batches
	for _, batch := range batches {
		r.log.shard.Replay(batch)
	}
	r.log.shard.OnLoaded()
}

// failOverTo puts a new shard on the given log. What was not committed is lost.
func (r *rig) failOverTo(batches []record.Batch) {
	r.machine.Do(func() {
		r.log.shard.OnUnloaded()
		r.log.held, r.log.slowTransactions = false, false
		r.load(slices.Clone(batches))
	})
	r.release()
}

func (r *rig) failOver() { r.failOverTo(r.log.batches) }

// release lets the writes that were held back end.
func (r *rig) release() {
	waiting := r.log.waiting
	r.log.held, r.log.slowTransactions, r.log.waiting = false, false, nil
	for _, finish := range waiting {
		r.machine.Do(func() { finish(nil) })
	}
	r.wait(moment)
}

// live is what compaction would leave of a log without transactions.
func (r *rig) live() (records []record.Record) {
	for _, batch := range r.log.batches {
		for next, err := range batch.Records() {
			if err != nil {
				r.t.Fatalf("%v", err)
			}
			records = slices.DeleteFunc(records, func(old record.Record) bool { return slices.Equal(old.Key, next.Key) })
			if next.Value != nil {
				records = append(records, next)
			}
		}
	}
	return records
}

func (r *rig) compactAndFailOver() {
	r.failOverTo([]record.Batch{record.Build(record.PlainHeader(), r.live())})
}

// setTopic makes, grows or replaces a topic, or deletes it if it gets no partitions.
func (r *rig) setTopic(name string, id byte, partitions int) {
	state := r.image.State
	state.TopicList = slices.DeleteFunc(slices.Clone(state.TopicList), func(t *image.Topic) bool { return t.Name == name })
	if partitions > 0 {
		topic := &image.Topic{Name: name, ID: ids.Topic{id}, Partitions: slices.Repeat([]*image.Partition{{Replicas: []ids.Node{1}}}, partitions)}
		state.TopicList = append(state.TopicList, topic)
	}
	var err error
	if r.image, err = image.Restore(codec.Marshal(&state)); err != nil {
		r.t.Fatalf("%v", err)
	}
	r.machine.Do(func() { r.OnMetadataUpdate(image.Delta{All: true}) })
}

// moment is long enough for a few writes, and far shorter than any timeout.
const moment = 20 * time.Millisecond

func (r *rig) wait(d time.Duration) { r.world.RunFor(d) }

// answer is a response that may not have come yet.
type answer[R kmsg.Response] struct {
	rig          *rig
	response     R
	came, hungUp bool
}

// send starts a request. Both it and its response go through their wire form.
func send[R kmsg.Response, Q kmsg.Request](r *rig, handler func(*wire.Call, Q), version int16, request Q) *answer[R] {
	request.SetVersion(version)
	decoded := kmsg.RequestForKey(request.Key()).(Q)
	decoded.SetVersion(version)
	a := &answer[R]{rig: r, response: decoded.ResponseKind().(R)}
	if err := decoded.ReadFrom(request.AppendTo(nil)); err != nil {
		r.t.Fatalf("%v", err)
	}
	r.machine.Do(func() {
		call := wire.NewCall("client", "host", decoded, func(response kmsg.Response) {
			if a.came, a.hungUp = true, response == nil; a.hungUp {
				return
			}
			if err := cmp.Or(a.response.ReadFrom(response.AppendTo(nil)), errorcodes.Check(a.response)); err != nil {
				r.t.Fatalf("%v", err)
			}
		})
		call.Caller = r.caller
		handler(call, decoded)
	})
	return a
}

// get gives a response that needs no timeout to pass.
func (a *answer[R]) get() R {
	a.rig.t.Helper()
	if !a.came && !a.rig.world.RunUntil(func() bool { return a.came }, time.Second) {
		a.rig.t.Fatalf("no %T came", a.response)
	}
	return a.response
}

func (a *answer[R]) mustWait(why string) {
	a.rig.t.Helper()
	if a.rig.wait(moment); a.came {
		a.rig.t.Fatalf("an answer came although %s: %+v", why, a.response)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.t.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty(), gocmp.AllowUnexported(kmsg.Tags{})); diff != "" {
		r.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// code checks an error code. A nil want means success.
func (r *rig) code(what string, got int16, want *kerr.Error) {
	r.t.Helper()
	if kerr.TypedErrorForCode(got) != want {
		r.t.Fatalf("%s: got %v, want %v", what, kerr.ErrorForCode(got), want)
	}
}

// identity is how a client names itself to the group "g".
type identity struct {
	*rig
	id       string
	instance *string
	epoch    int32
}

func (r *rig) outsider() *identity { return &identity{rig: r, epoch: -1} }

func (m *identity) commitRequest(partition int32, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{
		Group: "g", MemberID: m.id, InstanceID: m.instance, Generation: m.epoch, RetentionTimeMillis: -1,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", TopicID: ids.Topic{1}, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset},
		}}},
	}
}

func (r *rig) sendCommit(version int16, req *kmsg.OffsetCommitRequest) *answer[*kmsg.OffsetCommitResponse] {
	return send[*kmsg.OffsetCommitResponse](r, r.OffsetCommit, version, req)
}

func commitCode(a *answer[*kmsg.OffsetCommitResponse]) int16 {
	return a.get().Topics[0].Partitions[0].ErrorCode
}

func (m *identity) commit(partition int32, offset int64) int16 {
	return commitCode(m.sendCommit(9, m.commitRequest(partition, offset)))
}

func (r *rig) fetchOffsets(stable bool, group kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	req := &kmsg.OffsetFetchRequest{RequireStable: stable, Groups: []kmsg.OffsetFetchRequestGroup{group}}
	return send[*kmsg.OffsetFetchResponse](r, r.OffsetFetch, 9, req).get().Groups[0]
}

// offset is the group's offset for partition 0 of "t", or the negated error code less 1000.
func (r *rig) offset(stable bool) int64 {
	got := r.fetchOffsets(stable, kmsg.OffsetFetchRequestGroup{
		Group: "g", MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "t", Partitions: []int32{0}}},
	})
	if got.ErrorCode != 0 {
		return refused(got.ErrorCode)
	}
	if p := got.Topics[0].Partitions[0]; p.ErrorCode != 0 {
		return refused(p.ErrorCode)
	}
	return got.Topics[0].Partitions[0].Offset
}

func refused(code int16) int64 { return -1000 - int64(code) }

func (r *rig) offsetIs(what string, want int64) {
	r.t.Helper()
	r.equal(what, r.offset(true), want)
}

func (r *rig) list(req *kmsg.ListGroupsRequest) (groups []string) {
	for _, g := range send[*kmsg.ListGroupsResponse](r, r.ListGroups, 5, req).get().Groups {
		groups = append(groups, g.Group+" "+g.GroupType+" "+g.GroupState)
	}
	return groups
}

func (r *rig) groupsAre(want ...string) {
	r.t.Helper()
	r.equal("groups", r.list(&kmsg.ListGroupsRequest{}), want)
}

func (r *rig) deleteGroup() int16 {
	return send[*kmsg.DeleteGroupsResponse](r, r.DeleteGroups, 3, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).get().Groups[0].ErrorCode
}
