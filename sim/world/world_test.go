package world_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"quipu/core/env"
	"quipu/sim/world"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func boot(t *testing.T, seed uint64) (*world.World, *world.Machine, env.Env) {
	w := world.New(seed)
	t.Cleanup(w.Close)
	m := w.AddMachine("n1")
	return w, m, m.Boot()
}

// eventLog writes down what happens, in order.
type eventLog []string

func (d *eventLog) recorder(text string) func() { return func() { *d = append(*d, text) } }

func (d *eventLog) want(t *testing.T, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, []string(*d)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEventsRunByTimeAndThenByOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		delays := rapid.SliceOf(rapid.IntRange(0, 20)).Draw(t, "delays")
		w := world.New(1)
		var got, want [][2]int
		for i, delay := range delays {
			want = append(want, [2]int{delay, i})
			w.After(time.Duration(delay), func() { got = append(got, [2]int{int(w.Now()), i}) })
		}
		w.RunFor(time.Second)
		slices.SortStableFunc(want, func(a, b [2]int) int { return a[0] - b[0] })
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestSoonRunsAfterAllWaitingEvents(t *testing.T) {
	w, m, e := boot(t, 1)
	var d eventLog
	m.Do(func() {
		e.Clock.Soon(func() { e.Clock.Soon(d.recorder("sooner or later")) })
		e.Clock.Soon(d.recorder("soon"))
	})
	m.Do(d.recorder("waiting"))
	w.RunFor(time.Second)
	d.want(t, "waiting", "soon", "sooner or later")
}

func TestPauseHoldsBackTimersWhichCanStillBeStopped(t *testing.T) {
	w, m, e := boot(t, 1)
	var d eventLog
	e.Clock.After(time.Second, d.recorder("kept"))
	stopped := e.Clock.After(time.Second, d.recorder("stopped"))
	m.Pause(5 * time.Second)
	w.RunFor(4 * time.Second)
	d.want(t)
	stopped.Stop()
	w.RunFor(2 * time.Second)
	d.want(t, "kept")
}

func TestJobsInterleaveByTheSeed(t *testing.T) {
	run := func(seed uint64) string {
		w, _, e := boot(t, seed)
		var order strings.Builder
		for _, name := range []string{"a", "b"} {
			e.Disk.Run(func(fs env.FS) {
				for range 2 {
					_, _ = fs.List(".")
					order.WriteString(name)
				}
			}, func() {})
		}
		w.RunFor(time.Second)
		return order.String()
	}
	orders := map[string]bool{}
	for seed := range uint64(300) {
		orders[run(seed)] = true
		if first, second := run(seed), run(seed); first != second {
			t.Fatalf("seed %d gave %s and then %s", seed, first, second)
		}
	}
	if len(orders) != 6 {
		t.Errorf("of six possible orders, these came up: %v", orders)
	}
}

func TestMendingADiskEndsTheWaitOfAJob(t *testing.T) {
	w, m, e := boot(t, 1)
	var d eventLog
	m.DiskTime = time.Hour
	e.Disk.Run(func(fs env.FS) { _ = errors.Join(fs.MakeFolder("first"), fs.MakeFolder("second")) }, d.recorder("done"))
	w.RunFor(time.Second)
	m.RestoreDisk(time.Millisecond)
	w.RunFor(time.Second)
	d.want(t, "done")
	w.RunFor(100 * time.Hour)
	d.want(t, "done")
}

func TestCrashStopsAJobBetweenTwoOperations(t *testing.T) {
	for name, crash := range map[string]func(*world.World, *world.Machine){
		"from inside": func(_ *world.World, m *world.Machine) { m.Disk().AtOperation(2, m.Crash) },
		"from outside": func(w *world.World, m *world.Machine) {
			w.RunUntil(func() bool { return m.Disk().Operations() == 1 }, time.Second)
			m.Crash()
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, m, e := boot(t, 1)
			var d eventLog
			e.Disk.Run(func(fs env.FS) {
				defer func() { _ = fs.MakeFolder("deferred") }()
				_ = errors.Join(fs.MakeFolder("first"), fs.MakeFolder("second"))
			}, d.recorder("done"))
			e.Clock.After(time.Second, d.recorder("timer"))
			crash(w, m)
			w.RunFor(time.Minute)
			d = append(d, m.Disk().Folders(".")...)
			d.want(t, "first")
		})
	}
}

func TestPanicInAJobKeepsItsStack(t *testing.T) {
	w, _, e := boot(t, 1)
	e.Disk.Run(func(env.FS) { panic("broken") }, func() {})
	defer func() {
		if p, ok := recover().(*world.Panic); !ok || p.Value != "broken" || !strings.Contains(p.Stack, "world_test.go") {
			t.Errorf("recovered %v", p)
		}
	}()
	w.RunFor(time.Second)
}

type echo struct{ conn env.Conn }

func (echo) Limit(uint16) int                 { return 100 }
func (echo) Decode(frame []byte) (any, error) { return frame, nil }
func (echo) Drained()                         {}
func (echo) Closed(env.Cause)                 {}
func (e echo) Received(f env.Frame) {
	e.conn.Write(append([]byte{0, 0, 0, 2}, f.Value().([]byte)...))
	f.Release()
}

func TestTaskSeesRepliesTimeoutsResetsAndRefusals(t *testing.T) {
	w, m, e := boot(t, 1)
	e.Network.Accept(env.ClientPort, echo{}, func(c env.Conn) env.Receiver { return echo{c} })
	var d eventLog
	task := w.Go("client", func(task *world.Task) {
		conn, err := task.Dial(m.Address(env.ClientPort))
		if err != nil {
			t.Fatal(err)
		}
		conn.Write([]byte("\x00\x00\x00\x02hi"))
		reply, _ := conn.Read(time.Second)
		_, silent := conn.Read(time.Second)
		m.Crash()
		_, reset := conn.Read(time.Second)
		_, refused := task.Dial(m.Address(env.ClientPort))
		d = eventLog{string(reply), silent.Error(), reset.Error(), refused.Error()}
	})
	w.RunUntil(task.Done, time.Minute)
	d.want(t, "hi", "timed out", "connection reset", "connection refused")
}

func TestSignalWakesOnlyThoseStillWaitingAndCloseUnwindsTheRest(t *testing.T) {
	w := world.New(1)
	var signal world.Signal
	var d eventLog
	for name, timeout := range map[string]time.Duration{"hasty": time.Second, "patient": time.Hour} {
		w.Go(name, func(task *world.Task) {
			if task.Wait(&signal, timeout) {
				d.recorder(name)()
				defer d.recorder("unwound")()
				task.Sleep(24 * time.Hour)
			}
		})
	}
	w.After(time.Minute, signal.Notify)
	w.RunFor(2 * time.Hour)
	w.Close()
	d.want(t, "patient", "unwound")
}

func TestLogLinesJoinTheTrace(t *testing.T) {
	w, _, e := boot(t, 1)
	var d eventLog
	w.OnTrace(func(entry world.TraceEntry) { d.recorder(entry.Who + ": " + entry.Text)() })
	e.Log.With("node", 1).WithGroup("log").Warn("cut", "offset", 7)
	d.want(t, "n1: WARN cut node=1 log.offset=7")
}
