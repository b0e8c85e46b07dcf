package limit

import (
	"log/slog"
	"time"

	"quipu/core/env"
)

const (
	// SmallBytes is the most that an ordinary client adds with one request.
	SmallBytes = 64 << 10
	warnEvery  = time.Minute
)

// Budget is the memory for one kind of state on a node. It fills in three stages, so that
// whoever fills it is refused first, and the applications that already run are refused last:
//
//	up to 3/4 of the limit   anything is admitted
//	up to the limit          only small additions are
//	up to 5/4 of the limit   only small additions to what exists are
//
// Counting is separate from admitting. What a coordinator loads from its log is counted, but
// never refused.
type Budget struct {
	clock env.Clock
	log   *slog.Logger
	// setting names the limit, for the operator.
	setting     string
	limit, used int64
	nextWarning time.Duration
}

// NewBudget makes a budget whose limit is the value of the named setting.
func NewBudget(e env.Env, setting string, limit int64) *Budget {
	const ample = 1 << 50 // a setting may be the largest int64, and sums must not overflow
	return &Budget{clock: e.Clock, log: e.Log, setting: setting, limit: min(limit, ample)}
}

// Used is what has been counted.
func (b *Budget) Used() int64 { return b.used }

// Admits reports whether there is room for that many bytes more. Exists says that they go to
// something which is there already, such as a group's member.
func (b *Budget) Admits(bytes int64, exists bool) bool {
	ceiling := b.limit
	if bytes > SmallBytes {
		ceiling -= b.limit / 4
	} else if exists {
		ceiling += b.limit / 4
	}
	if bytes <= 0 || b.used+bytes <= ceiling {
		return true
	}
	if now := b.clock.Now(); now >= b.nextWarning {
		b.nextWarning = now + warnEvery
		b.log.Warn("refusing requests for lack of memory: delete what is unused, or raise the setting",
			"setting", b.setting, "limit_bytes", b.limit, "used_bytes", b.used, "asked_bytes", bytes)
	}
	return false
}

// Charge is one thing's part of a budget. The zero value counts nothing.
type Charge struct{ bytes int64 }

// Bytes is what the thing counts for.
func (c *Charge) Bytes() int64 { return c.bytes }

// Set makes the thing count for that many bytes from now on.
func (c *Charge) Set(b *Budget, bytes int64) { b.used, c.bytes = b.used+bytes-c.bytes, bytes }

// Add makes it count for more, or for less.
func (c *Charge) Add(b *Budget, bytes int64) { c.Set(b, c.bytes+bytes) }
