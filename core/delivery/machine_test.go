package delivery

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

// nature is what a record does to its handler.
type nature int

const (
	good   nature = iota
	flaky         // fails its first attempt
	poison        // always fails
	killer        // ends the process
)

type input struct {
	partition int32
	offset    int64
	nature    nature
}

type output struct {
	input
	dead     bool
	attempts int
}

type inputs struct{}

func (inputs) Offset(r input) int64 { return r.offset }

func (inputs) DeadLetter(r input, attempts int, _ string) output { return output{r, true, attempts} }

// bench is a broker and a driver in one, in which a property test picks what happens next.
type bench struct {
	t      *rapid.T
	policy Policy
	logs   [][]input
	now    time.Duration

	offsets  []int64
	metadata []string
	written  []output
	tried    map[input]int

	owner    uint64
	machine  *Machine[input, output]
	fetched  []int
	runs     []*Run[input]
	commit   *Commit[output]
	released int
}

func partition(i int) Partition { return Partition{Index: int32(i)} }

func newBench(t *rapid.T, mode Mode, natures ...nature) *bench {
	b := &bench{t: t, policy: Policy{Mode: mode, Attempts: 3, Backoff: time.Second}, tried: map[input]int{}}
	for p := range rapid.IntRange(1, 3).Draw(t, "partitions") {
		var log []input
		offset := int64(0)
		for _, n := range rapid.SliceOfN(rapid.SampledFrom(natures), 1, 40).Draw(t, "log") {
			offset += rapid.SampledFrom([]int64{1, 1, 1, 2, 50}).Draw(t, "gap")
			log = append(log, input{int32(p), offset, n})
		}
		b.logs, b.offsets, b.metadata = append(b.logs, log), append(b.offsets, -1), append(b.metadata, "")
	}
	b.restart()
	return b
}

// restart is a crash, and a new process that takes over.
func (b *bench) restart() {
	b.owner++
	b.machine, b.runs, b.commit, b.fetched, b.released = New[input, output](b.policy, b.owner, inputs{}), nil, nil, nil, 0
	for p, log := range b.logs {
		b.machine.Assign(partition(p), Restore(b.offsets[p], b.metadata[p]))
		done := slices.IndexFunc(log, func(r input) bool { return r.offset >= b.offsets[p] })
		if done < 0 {
			done = len(log)
		}
		b.fetched = append(b.fetched, done)
	}
}

func (b *bench) fetch(p, most int) {
	log := b.logs[p]
	if records := log[b.fetched[p]:min(b.fetched[p]+most, len(log))]; len(records) > 0 {
		b.fetched[p] += len(records)
		b.machine.Fetched(partition(p), records, records[len(records)-1].offset+1, log[len(log)-1].offset+1)
	}
}

func (b *bench) step() {
	step := b.machine.Next(b.now)
	b.runs, b.released = append(b.runs, step.Runs...), b.released+len(step.Released)
	if len(b.runs) > 1 && slices.ContainsFunc(b.runs, func(r *Run[input]) bool { return r.Isolated }) {
		b.t.Fatal("an isolated run is not alone")
	}
	if step.Commit != nil {
		b.commit = step.Commit
	}
}

func (b *bench) process(i, most int) {
	run := b.runs[i]
	b.runs = slices.Delete(b.runs, i, i+1)
	var result Result[output]
	for _, r := range run.Records[:min(most, len(run.Records))] {
		if b.tried[r]++; r.nature == killer {
			b.restart()
			return
		}
		if r.nature == poison || r.nature == flaky && b.tried[r] == 1 {
			result.Failure = &Failure{}
			break
		}
		result.Done, result.Outputs = result.Done+1, append(result.Outputs, output{input: r})
	}
	b.machine.Finished(run, result, b.now)
}

// save does the first steps of the commit: its outputs, its checkpoints, and telling of it.
func (b *bench) save(steps int) {
	if b.policy.Mode == ExactlyOnce && steps < 3 {
		steps = 0
	}
	for _, entry := range b.commit.Entries {
		if steps >= 1 {
			b.written = append(b.written, entry.Outputs...)
		}
		if p := entry.Partition.Index; steps >= 2 {
			b.offsets[p], b.metadata[p] = entry.Checkpoint.Offset, entry.Checkpoint.Metadata()
		}
	}
	b.commit = nil
	b.machine.Committed(Outcome{Written: steps >= 1, Stored: steps >= 3}, b.now)
}

// runRandomly takes random steps, with commits that fail and, if allowed, crashes.
func (b *bench) runRandomly(crashes bool) {
	for range rapid.IntRange(0, 150).Draw(b.t, "steps") {
		b.step()
		switch n := rapid.IntRange(0, 20).Draw(b.t, "what"); {
		case n < 5:
			b.fetch(n%len(b.logs), rapid.IntRange(1, 30).Draw(b.t, "records"))
		case n < 11 && len(b.runs) > 0:
			b.process(n%len(b.runs), rapid.IntRange(0, 30).Draw(b.t, "records"))
		case n < 17 && b.commit != nil:
			b.save(min(n-11, 3))
		case n == 17 && crashes:
			b.restart()
		case n == 18:
			b.handOver()
		default:
			b.now += 300 * time.Millisecond
		}
	}
}

// settle lets all go well until the condition holds.
func (b *bench) settle(what string, done func() bool) {
	for turns := 0; !done(); turns++ {
		if turns > 20000 {
			b.t.Fatalf("no %s: offsets %v, metadata %q", what, b.offsets, b.metadata)
		}
		for p := range b.logs {
			b.fetch(p, 100)
		}
		b.now += 100 * time.Millisecond
		if b.step(); b.commit != nil {
			b.save(3)
		} else if len(b.runs) > 0 {
			b.process(0, 100)
		}
	}
}

// handOver stops the process in order, unless a record kills it first.
func (b *bench) handOver() {
	owner := b.owner
	for p := range b.logs {
		b.machine.Release(partition(p))
	}
	b.settle("release", func() bool { return b.released == len(b.logs) || b.owner != owner })
	b.restart()
}

func (b *bench) drain() {
	b.settle("end", func() bool {
		for p, log := range b.logs {
			if b.offsets[p] <= log[len(log)-1].offset {
				return false
			}
		}
		return true
	})
	b.handOver()
}

func (b *bench) outputsOf(r input) (found []output) {
	for _, o := range b.written {
		if o.input == r {
			found = append(found, o)
		}
	}
	return found
}

func forEachMode(t *testing.T, modes []Mode, check func(*rapid.T, Mode)) {
	for _, mode := range modes {
		t.Run(fmt.Sprint("mode ", mode), func(t *testing.T) { rapid.Check(t, func(t *rapid.T) { check(t, mode) }) })
	}
}

func TestWithoutCrashesEachRecordEndsOnceInOrderAfterItsDueAttempts(t *testing.T) {
	forEachMode(t, []Mode{AtLeastOnce, ExactlyOnce}, func(t *rapid.T, mode Mode) {
		b := newBench(t, mode, good, good, flaky, poison)
		b.runRandomly(false)
		b.drain()
		for p, log := range b.logs {
			var want []output
			for _, r := range log {
				if due := int(r.nature) + 1; b.tried[r] != due {
					t.Fatalf("%v was tried %d times, not %d", r, b.tried[r], due)
				}
				if want = append(want, output{input: r}); r.nature == poison {
					want[len(want)-1] = output{r, true, 3}
				}
			}
			got := slices.DeleteFunc(slices.Clone(b.written), func(o output) bool { return o.partition != int32(p) })
			if diff := cmp.Diff(want, got, cmp.AllowUnexported(output{}, input{})); diff != "" {
				t.Fatal(diff)
			}
		}
	})
}

func TestEachModeKeepsItsPromiseThroughCrashes(t *testing.T) {
	forEachMode(t, []Mode{AtLeastOnce, AtMostOnce, ExactlyOnce}, func(t *rapid.T, mode Mode) {
		b := newBench(t, mode, good, good, good, flaky, poison, killer)
		b.runRandomly(true)
		b.drain()
		for _, r := range slices.Concat(b.logs...) {
			ends := len(b.outputsOf(r))
			if mode == AtMostOnce && b.tried[r] > 1 || mode == AtLeastOnce && ends == 0 || mode == ExactlyOnce && ends != 1 {
				t.Fatalf("%v was tried %d times, and has %d outputs", r, b.tried[r], ends)
			}
		}
	})
}

func TestOnlyTheRecordThatKillsIsBlamed(t *testing.T) {
	forEachMode(t, []Mode{AtLeastOnce, ExactlyOnce}, func(t *rapid.T, mode Mode) {
		b := newBench(t, mode, good, good, good, good, killer)
		b.runRandomly(false)
		b.drain()
		for _, r := range slices.Concat(b.logs...) {
			for _, o := range b.outputsOf(r) {
				if o.dead != (r.nature == killer) || o.dead && o.attempts < 3 {
					t.Fatalf("%v ended as %v, after %d tries", r, o, b.tried[r])
				}
			}
		}
	})
}

func TestAKillerDeepInALongLeaseCostsOneMoreDeathAndFewCommits(t *testing.T) {
	log := make([]input, maxLease)
	for i := range log {
		log[i].offset = int64(i)
	}
	const killer, attempts = maxLease - 100, 3
	stored, deaths, commits, dead := Checkpoint{Lease: maxLease, Owner: 1}, 0, 0, []output(nil)
	for ; stored.Offset < maxLease; deaths++ {
		m := New[input, output](Policy{Attempts: attempts}, stored.Owner+1, inputs{})
		m.Assign(partition(0), stored)
		m.Fetched(partition(0), slices.Clone(log[stored.Offset:]), maxLease, maxLease)
		for now := time.Duration(0); stored.Offset < maxLease; now += time.Millisecond {
			step := m.Next(now)
			if step.Commit != nil {
				stored, dead, commits = step.Commit.Entries[0].Checkpoint, append(dead, step.Commit.Entries[0].Outputs...), commits+1
				m.Committed(Outcome{Written: true, Stored: true}, now)
			}
			if len(step.Runs) > 0 && slices.Contains(step.Runs[0].Records, log[killer]) {
				break
			}
			for _, run := range step.Runs {
				m.Finished(run, Result[output]{Done: len(run.Records)}, now)
			}
		}
	}
	if deaths--; deaths != attempts+1 || commits > 3*maxIsolated || !slices.Equal(dead, []output{{log[killer], true, attempts}}) {
		t.Errorf("%d further deaths and %d commits left the dead letters %v", deaths, commits, dead)
	}
}

func TestAHaltGivesBackWhatWasClaimedAndNeverStarted(t *testing.T) {
	m := New[input, output](Policy{Mode: AtMostOnce, Attempts: 1}, 1, inputs{})
	m.Assign(partition(0), Restore(7, ""))
	m.Fetched(partition(0), []input{{offset: 7}, {offset: 8}}, 9, 9)
	if claim := m.Next(0).Commit.Entries[0].Checkpoint; claim.Offset != 8 {
		t.Fatalf("the claim is %+v", claim)
	}
	m.Committed(Outcome{Written: true, Stored: true}, 0)
	step := m.Next(0)
	m.Finished(step.Runs[0], Result[output]{}, 0)
	m.Halt()
	if step = m.Next(0); len(step.Runs) > 0 || step.Commit == nil || step.Commit.Entries[0].Checkpoint.Offset != 7 {
		t.Errorf("after the halt comes %+v", step)
	}
}

func TestAnIdleWorkerRepeatsItsCommitOnlyIfAFailedOneMayUndoIt(t *testing.T) {
	for _, failures := range []int{0, 1} {
		m := New[input, output](Policy{Attempts: 1}, 1, inputs{})
		m.Assign(partition(0), Restore(7, ""))
		m.Fetched(partition(0), []input{{offset: 7}}, 8, 8)
		var repeated []int64
		for now, left := time.Duration(0), failures; now < 12*time.Second; now += 10 * time.Millisecond {
			step := m.Next(now)
			for _, run := range step.Runs {
				m.Finished(run, Result[output]{Done: 1}, now)
			}
			if step.Commit == nil {
				continue
			}
			if now > time.Second {
				repeated = append(repeated, step.Commit.Entries[0].Checkpoint.Offset)
			}
			m.Committed(Outcome{Written: true, Stored: left <= 0}, now)
			left--
		}
		if want := slices.Repeat([]int64{8, 8}, failures); !slices.Equal(repeated, want) {
			t.Errorf("after %d failed commits an idle worker stores %v, want %v", failures, repeated, want)
		}
	}
}

func TestMetadataOfAnotherProgramOrOffsetCountsAsAnOrderlyStop(t *testing.T) {
	ours := Checkpoint{Offset: 5, Lease: 9, IsolateBelow: 7, Attempts: 2, Deaths: 1, Running: true, Owner: 0xabc}
	got := []Checkpoint{Restore(5, ours.Metadata()), Restore(6, ours.Metadata()), Restore(5, "host-17")}
	if diff := cmp.Diff([]Checkpoint{ours, {Offset: 6, Lease: 6}, {Offset: 5, Lease: 5}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestThePauseDoublesUpToAMinute(t *testing.T) {
	p := Policy{Backoff: 20 * time.Second}
	got := []time.Duration{p.BackoffAfter(1), p.BackoffAfter(2), p.BackoffAfter(3), p.BackoffAfter(1 << 30), Policy{Backoff: time.Hour}.BackoffAfter(2)}
	if diff := cmp.Diff([]time.Duration{20 * time.Second, 40 * time.Second, time.Minute, time.Minute, time.Hour}, got); diff != "" {
		t.Error(diff)
	}
}

func TestReplaysGoFirstAndNeverBesideTheirSource(t *testing.T) {
	source, replays := partition(0), Partition{Topic: "replays"}
	m := New[input, output](Policy{Mode: AtMostOnce, Attempts: 1}, 1, inputs{})
	m.Assign(source, Restore(7, ""))
	m.AssignReplays(replays, source, Restore(0, ""))
	m.Fetched(source, []input{{offset: 7}}, 8, 8)
	m.Fetched(replays, []input{{offset: 0}}, 1, 1)
	if claim := m.Next(0).Commit.Entries[0].Checkpoint; !IsClaim(claim.Metadata()) || IsClaim(Checkpoint{Owner: 0x10}.Metadata()) {
		t.Errorf("a claim is not told from other commits: %s", claim.Metadata())
	}
	m.Committed(Outcome{Written: true, Stored: true}, 0)
	for _, want := range []Partition{replays, source} {
		runs, before := m.Next(0).Runs, m.FinishedBelow(want)
		if len(runs) != 1 || runs[0].Partition != want || len(m.Next(0).Runs) > 0 {
			t.Fatalf("%v is due alone, and the runs are %+v", want, runs)
		}
		if m.Finished(runs[0], Result[output]{Done: 1}, 0); m.FinishedBelow(want) != before+1 {
			t.Errorf("%v was settled up to %d while its record ran, and is up to %d after", want, before, m.FinishedBelow(want))
		}
	}
}
