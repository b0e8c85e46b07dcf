package limit

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core/env"
	"quipu/sim/world"
)

func TestASemaphoreStartsWorkInOrderAndLetsTheLastGoBeyond(t *testing.T) {
	s := Semaphore{Capacity: 10}
	var started []int64
	for _, weight := range []int64{6, 100, 1, 20, 2} {
		s.Acquire(weight, func() { started = append(started, weight) })
	}
	expect := func(want ...int64) {
		t.Helper()
		if !slices.Equal(started, want) {
			t.Fatalf("started %v, want %v", started, want)
		}
	}
	s.Release(6)
	expect(6, 100)
	s.Release(100)
	expect(6, 100, 1, 20)
	if s.TryAcquire(1) {
		t.Error("a newcomer passed one that waits")
	}
	s.Release(20)
	expect(6, 100, 1, 20, 2)
}

func TestABudgetRefusesTheLargeThenTheNewThenAll(t *testing.T) {
	w := world.New(1)
	defer w.Close()
	var logged bytes.Buffer
	e := w.AddMachine("n1").Boot()
	e.Log = slog.New(slog.NewTextHandler(&logged, nil))
	b := NewBudget(e, "some.max.bytes", 4<<20)
	var charge Charge
	for used, want := range map[int64][4]bool{
		2 << 20: {true, true, true, true},
		3 << 20: {false, true, true, true},
		4 << 20: {false, false, true, true},
		5 << 20: {false, false, false, true},
	} {
		charge.Set(b, used)
		if got := [4]bool{b.Admits(1<<20, true), b.Admits(1, false), b.Admits(1, true), b.Admits(0, false)}; got != want {
			t.Errorf("with %d bytes used, large, new, existing and nothing are admitted as %v, want %v", used, got, want)
		}
	}
	if warnings := strings.Count(logged.String(), "some.max.bytes"); warnings != 1 {
		t.Errorf("there were %d warnings", warnings)
	}
}

// workClock is a simulated clock on which work takes time.
type workClock struct {
	env.Clock
	now, turnTime time.Duration
	next          func()
}

func (c *workClock) Now() time.Duration      { return c.now }
func (c *workClock) TurnTime() time.Duration { return c.turnTime }

func (c *workClock) After(d time.Duration, f func()) env.Timer {
	due := c.now + d
	c.next = func() {
		c.now, c.turnTime, c.next = max(due, c.now+c.turnTime), 0, nil
		f()
	}
	return nil
}

func TestAPacerFillsOnlyItsShareOfATurnAndKeepsTheOrder(t *testing.T) {
	clock := &workClock{}
	p := NewPacer(clock)
	var order []int
	for i := range 6 {
		p.Run(func() { order, clock.turnTime = append(order, i), clock.turnTime+TurnShare/2 })
	}
	for _, want := range []int{2, 4} {
		if len(order) != want {
			t.Fatalf("%d have run, want %d", len(order), want)
		}
		clock.next()
	}
	if worked := 2 * TurnShare; !slices.Equal(order, []int{0, 1, 2, 3, 4, 5}) || clock.next != nil || clock.now != worked+worked/restShare {
		t.Errorf("the work ran as %v, and the last turn began at %v", order, clock.now)
	}
}
