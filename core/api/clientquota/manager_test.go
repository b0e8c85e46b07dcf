package clientquota

import (
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/quota"
	"quipu/core/protocol/wire"
)

// manualClock has the manager's one timer, for the test to run.
type manualClock struct {
	env.Clock
	now   time.Duration
	sweep func()
}

func (c *manualClock) Now() time.Duration { return c.now }

func (c *manualClock) After(_ time.Duration, f func()) env.Timer {
	c.sweep = f
	return nil
}

type fixture struct {
	*Manager
	clock manualClock
	table quota.Table
}

// newFixture gives each client id a consumer_byte_rate of 1,000.
func newFixture() *fixture {
	f := new(fixture)
	f.Manager = New(env.Env{Clock: &f.clock, Log: slog.New(slog.DiscardHandler)}, settings.Default(), func() *quota.Table { return &f.table })
	f.setRate(1000)
	return f
}

func (f *fixture) setRate(rate float64) {
	_ = f.table.Alter(quota.Entity{ClientID: quota.Default}, []quota.Change{{Kind: quota.Fetch, Value: rate}})
}

// fetch counts a reply of that many bytes, and gives the throttle time.
func fetch(m wire.Meter, clientID string, bytes int) time.Duration {
	call := wire.NewCall(clientID, "host", &kmsg.FetchRequest{}, nil)
	m.Start(call)
	m.End(call, bytes)
	return m.ThrottleTime().Round(time.Millisecond)
}

func TestABurstMustBeSavedUpFor(t *testing.T) {
	f := newFixture()
	m := f.NewMeter()
	for _, step := range []struct {
		what     string
		after    time.Duration
		bytes    int
		throttle time.Duration
	}{
		{"half a second's worth at first", 0, 500, 0},
		{"and no more", 0, 1000, time.Second},
		{"what was saved", 6 * time.Second, 5000, 0},
		{"nothing", 10 * time.Second, 0, 0},
		{"more than can be saved", 10 * time.Second, 12_000, 2 * time.Second},
		{"after a long silence", time.Minute, 1000, 500 * time.Millisecond},
		{"far too much", time.Second, 1 << 30, maxDebt},
	} {
		f.clock.now += step.after
		if got := fetch(m, "app", step.bytes); got != step.throttle {
			t.Errorf("%s: the throttle time is %v, want %v", step.what, got, step.throttle)
		}
	}
}

func TestAChangeOfTheQuotaShortensAThrottleTimeAndForgivesNothing(t *testing.T) {
	f := newFixture()
	m := f.NewMeter()
	fetch(m, "app", 100_500)
	for _, step := range []struct {
		rate float64
		want time.Duration
	}{{1000, 100 * time.Second}, {10_000, 10 * time.Second}, {0, 0}} {
		if f.setRate(step.rate); m.ThrottleTime() != step.want {
			t.Errorf("at %v the throttle time is %v, want %v", step.rate, m.ThrottleTime(), step.want)
		}
	}
	if usage := f.Usage(); usage.Throttled[quota.Fetch] != 1 || len(usage.ByRule) != 0 {
		t.Errorf("the usage is %+v", usage)
	}
}

func TestEndlessClientIDsShareABucketAndAreForgotten(t *testing.T) {
	f := newFixture()
	long := strings.Repeat("x", 30_000)
	if first, second := fetch(f.NewMeter(), long+"a", 1500), fetch(f.NewMeter(), long+"b", 1500); first != time.Second || second != time.Second {
		t.Errorf("two long client ids are throttled for %v and %v", first, second)
	}
	m, last := f.NewMeter(), time.Duration(0)
	for i := range MaxBuckets + 8 {
		last = fetch(m, strconv.Itoa(i), 400)
	}
	if got := f.Usage().Buckets; got != MaxBuckets+1 || last == 0 {
		t.Errorf("there are %d buckets, and the last client is throttled for %v", got, last)
	}
	f.clock.now += time.Minute
	if f.clock.sweep(); f.Usage().Buckets != 0 || f.sweeping {
		t.Errorf("%d buckets are left, and the timer runs: %t", f.Usage().Buckets, f.sweeping)
	}
}
