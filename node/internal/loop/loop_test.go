package loop_test

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/node/internal/loop"
)

func TestATurnTakesEventsThenTimersThenSoonThenItsEnd(t *testing.T) {
	l := loop.New()
	var got []string
	note := func(step string) func() { return func() { got = append(got, step) } }
	l.Post(func() {
		l.AtTurnEnd(note("end"))
		l.Soon(func() { l.Soon(note("soon, from soon")) })
		l.Soon(note("soon"))
		l.After(0, note("timer"))
		l.Stop()
	})
	l.Post(note("second event"))
	l.Run()
	if diff := cmp.Diff([]string{"second event", "timer", "soon", "soon, from soon", "end"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestTimersRunAtTheirTimeUnlessStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := loop.New()
		var got []time.Duration
		note := func() { got = append(got, l.Now()) }
		l.Post(func() {
			l.After(math.MaxInt64, note)
			l.After(time.Hour, l.Stop)
			l.After(3*time.Second, func() { l.After(math.MaxInt64, note); l.After(time.Second, note) })
			doomed := l.After(2*time.Second, note)
			l.After(time.Millisecond, note).Stop()
			first := l.After(time.Second, note)
			l.After(time.Second, func() { doomed.Stop(); first.Stop() })
		})
		l.Run()
		if diff := cmp.Diff([]time.Duration{time.Second, 4 * time.Second}, got); diff != "" {
			t.Error(diff)
		}
	})
}

func TestEveryPostRunsInItsSendersOrderBesideARestlessTimer(t *testing.T) {
	const senders, each = 8, 5000
	l := loop.New()
	var again func()
	again = func() { l.After(0, again) }
	l.Post(again)
	var got, want [senders]int
	var group sync.WaitGroup
	for sender := range senders {
		want[sender] = each
		group.Go(func() {
			for i := range each {
				l.Post(func() {
					if got[sender] == i {
						got[sender]++
					}
				})
			}
		})
	}
	go func() { group.Wait(); l.Post(l.Stop) }()
	l.Run()
	if got != want {
		t.Errorf("ran in order: %v, want %v", got, want)
	}
}
