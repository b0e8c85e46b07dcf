package log

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/disk/simdisk"
	"quipu/sim/world"
)

// tester is what *testing.T and *rapid.T share.
type tester interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

var partition = ids.Partition{Topic: ids.Topic{1}, Index: 3}

// fixture is one log on a simulated machine, with calls that wait for their results.
type fixture struct {
	*Log
	t       tester
	world   *world.World
	machine *world.Machine
	env     env.Env
	manager *Manager
	guard   *guard.Guard
	node    *settings.Node
	topic   map[string]string
	marks   map[string]int
	epoch   ids.LeaderEpoch
	failed  error
	// writeAhead is set by giving log.write.ahead.bytes. Without it, each log syncs its own segments.
	writeAhead bool
	// runs counts the starts, and evidence is what the last one found.
	runs     uint64
	evidence Evidence
}

// newFixture takes topic and node settings as name=value, and rules to switch
// off as -name.
func newFixture(t tester, seed uint64, options ...string) *fixture {
	t.Helper()
	f := &fixture{t: t, world: world.New(seed), topic: map[string]string{}, marks: map[string]int{}}
	t.Cleanup(f.world.Close)
	node := map[string]string{"log.retention.check.interval.ms": "1000", "log.cleaner.backoff.ms": "1000"}
	var without []string
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		if rule, off := strings.CutPrefix(name, "-"); off {
			without = append(without, rule)
		} else if settings.CheckTopic(name, value) == nil {
			f.topic[name] = value
		} else {
			node[name] = value
		}
	}
	var err error
	f.writeAhead = node["log.write.ahead.bytes"] != ""
	f.node, err = settings.NewNode(node)
	f.must(err)
	f.guard, err = guard.New(without, func(m *guard.Mark) { f.marks[m.Name]++ })
	f.must(err)
	f.machine = f.world.AddMachine("n1")
	// Nobody waits for a sync of the recovery points, so it must not use up a failure that a test has ordered.
	f.machine.Disk().MayFail = func(_ simdisk.Operation, path string) bool { return path != checkpoint.PointsFile }
	f.boot()
	return f
}

// newCaching is a fixture under write.caching, whose records are not synced for two seconds.
func newCaching(t tester, seed uint64, options ...string) *fixture {
	f := newFixture(t, seed, append(options, "write.caching=true")...)
	f.until("the topic to be noted as caching", f.usesWriteCaching)
	return f
}

func (f *fixture) Changed()         {}
func (f *fixture) Failed(err error) { f.failed = err }

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("unexpected error: %v", err)
	}
}

func (f *fixture) equal(what string, got, want any) {
	f.t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		f.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// until runs the world until the condition holds, or the machine goes down.
func (f *fixture) until(what string, condition func() bool) {
	f.t.Helper()
	if !f.world.RunUntil(func() bool { return !f.machine.Up() || condition() }, time.Minute) {
		f.t.Fatalf("waited in vain for %s; failure: %v", what, f.failed)
	}
}

// call makes a call and waits for its callback.
func (f *fixture) call(what string, start func(done func(error))) (err error) {
	f.t.Helper()
	called := false
	start(func(e error) { err, called = e, true })
	f.until(what, func() bool { return called })
	return err
}

func (f *fixture) load() (found []ids.Partition, err error) {
	f.env, f.failed = f.machine.Boot(), nil
	if f.manager = NewManager(f.env, f.guard, f.node); f.writeAhead {
		f.manager.EnableWriteAheadLog()
	}
	err = f.call("the manager", func(done func(error)) {
		f.runs++
		f.manager.Load(f.runs, func(stored []StoredLog, evidence Evidence, err error) {
			for _, s := range stored {
				found = append(found, s.Partition)
			}
			f.evidence = evidence
			done(err)
		})
	})
	return found, err
}

func (f *fixture) boot() {
	f.t.Helper()
	_, err := f.load()
	if f.must(err); f.machine.Up() {
		f.open()
	}
}

func (f *fixture) open() {
	f.t.Helper()
	f.manager.SetRegistered(ids.BrokerEpoch(f.runs))
	f.Log = f.manager.Open(partition, "orders", f.node.Topic(nil, maps.Clone(f.topic)), f)
	f.awaitReady()
}

func (f *fixture) awaitReady() {
	f.t.Helper()
	f.until("the log to be ready", func() bool { return f.Ready() || f.failed != nil })
}

func (f *fixture) set(name, value string) {
	f.topic[name] = value
	f.Configure(f.node.Topic(nil, maps.Clone(f.topic)))
}

func (f *fixture) stop() error {
	f.t.Helper()
	err := f.call("the manager to close", f.manager.Close)
	f.equal("open files after Close", f.machine.Disk().OpenFiles(), 0)
	f.machine.Crash()
	return err
}

func (f *fixture) restart() {
	f.t.Helper()
	f.must(f.stop())
	f.machine.PowerOff()
	f.boot()
	f.must(f.failed)
}

// rest waits until the log has no work under way.
func (f *fixture) rest() {
	f.t.Helper()
	f.until("the log to rest", func() bool { return f.lifecycle.inFlight == 0 })
}

// batch builds a batch of records given as key=value. One with no value is a tombstone.
func (f *fixture) batch(h record.Header, pairs ...string) *record.Batch {
	var records []record.Record
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		r := record.Record{Key: []byte(key), Timestamp: f.machine.Wall()}
		if value != "" {
			r.Value = []byte(value)
		}
		records = append(records, r)
	}
	b := record.Build(h, records)
	return &b
}

// write appends batches, and waits until they are in the log.
func (f *fixture) write(batches ...*record.Batch) {
	f.t.Helper()
	for _, b := range batches {
		f.AppendAsLeader(b, f.epoch, nil)
	}
	f.until("the write", func() bool { return f.DurableEndOffset() == f.NextOffset() || f.failed != nil })
}

// put writes and commits a batch of each pair.
func (f *fixture) put(pairs ...string) {
	f.t.Helper()
	for _, pair := range pairs {
		f.write(f.batch(record.PlainHeader(), pair))
	}
	f.AdvanceHighWatermark(f.LogEndOffset())
}

func numbered(n int) (pairs []string) {
	for i := range n {
		pairs = append(pairs, fmt.Sprintf("k%d=v%d", i, i))
	}
	return pairs
}

func transactional(producer ids.Producer, sequence int32) record.Header {
	return record.Header{Producer: producer, BaseSequence: sequence, Attributes: record.Transactional}
}

func (f *fixture) marker(producer ids.Producer, commit bool) *record.Batch {
	b := record.BuildMarker(producer, 0, record.Marker{Commit: commit}, f.machine.Wall())
	return &b
}

// fetch is Read, with the slice's bytes read and parsed.
func (f *fixture) fetch(from, limit ids.Offset, maxBytes int, atLeastOne bool) (slice Slice, batches []record.Batch, err error) {
	f.t.Helper()
	return f.fetchBy(f.Read, from, limit, maxBytes, atLeastOne)
}

type readFunc func(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(Slice, error))

func (f *fixture) fetchBy(read readFunc, from, limit ids.Offset, maxBytes int, atLeastOne bool) (slice Slice, batches []record.Batch, err error) {
	f.t.Helper()
	err = f.call("a read", func(done func(error)) {
		read(from, limit, maxBytes, atLeastOne, func(s Slice, err error) {
			slice = s
			done(err)
		})
	})
	if err != nil || slice.Section.Length == 0 {
		return slice, nil, err
	}
	raw := make([]byte, slice.Section.Length)
	f.must(f.call("a section's bytes", func(done func(error)) {
		var err error
		f.env.Disk.Run(func(env.FS) {
			defer slice.Section.File.Release()
			_, err = slice.Section.File.ReadAt(raw, slice.Section.Position)
		}, func() { done(err) })
	}))
	for len(raw) > 0 {
		b, err := record.Parse(raw)
		f.must(err)
		batches, raw = append(batches, b), raw[b.Size:]
	}
	return slice, batches, nil
}

// each shows every slice from an offset to the log's end.
func (f *fixture) each(from ids.Offset, see func(Slice, []record.Batch)) {
	f.t.Helper()
	for from < f.LogEndOffset() {
		slice, batches, err := f.fetch(max(from, f.OldestBaseOffset()), f.LogEndOffset(), 1<<20, true)
		if errors.Is(err, ErrChanged) && f.Ready() {
			continue
		}
		if f.must(err); len(batches) == 0 && slice.NextOffset < f.LogEndOffset() {
			f.t.Fatalf("a reader is stuck at offset %d", from)
		}
		see(slice, batches)
		from = slice.NextOffset
	}
}

func (f *fixture) all() (all []record.Batch) {
	f.t.Helper()
	f.each(f.OldestBaseOffset(), func(_ Slice, batches []record.Batch) { all = append(all, batches...) })
	return all
}

// visible gives the records that a consumer of committed records sees, as
// offset:key=value, by the rule that Kafka's clients follow.
func (f *fixture) visible() (seen []string) {
	f.t.Helper()
	start := f.LogStartOffset()
	f.each(start, func(slice Slice, batches []record.Batch) {
		skipping := map[ids.Producer]bool{}
		for _, b := range batches {
			for i, t := range slice.AbortedTxns {
				if t.FirstOffset <= b.LastOffset() {
					skipping[t.Producer], slice.AbortedTxns[i].FirstOffset = true, MaxOffset
				}
			}
			if b.Control() && !b.Marker.Commit {
				delete(skipping, b.Producer)
			}
			if b.Control() || b.Transactional() && skipping[b.Producer] {
				continue
			}
			for r, err := range b.Records() {
				if f.must(err); r.Offset >= start && r.Offset < f.LastStableOffset() {
					seen = append(seen, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value))
				}
			}
		}
	})
	return seen
}

func (f *fixture) sees(want string) {
	f.t.Helper()
	f.equal("records", strings.Join(f.visible(), " "), want)
}

func (f *fixture) files() (names []string) {
	for _, file := range f.machine.Disk().Files(f.path) {
		names = append(names, strings.TrimPrefix(file.Name, strings.Repeat("0", 18)))
	}
	return names
}

func (f *fixture) flip(base ids.Offset, position int64) {
	f.t.Helper()
	f.must(f.machine.Disk().FlipBit(f.path+"/"+segment.FileName(base, segment.LogSuffix), position))
}

// offline is the log's folder while no process runs.
func (f *fixture) offline() segment.Dir { return f.dir(f.machine.Disk().Mount(nil)) }
