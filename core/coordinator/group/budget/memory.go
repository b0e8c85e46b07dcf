package budget

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/assert"
	"quipu/core/env"
)

const (
	// Most members and commits add less than largeBytes, and few add hugeBytes. The larger a request,
	// the lower its threshold, so that a client with large ones leaves room for others.
	largeBytes = 16 << 10
	hugeBytes  = 256 << 10
	// warningInterval keeps a flood of rejected requests out of the node's log.
	warningInterval = time.Minute
)

// Memory counts the estimated bytes of a node's groups and offsets.
//
// Only a client's request can be refused. What a coordinator loads from its log
// is counted whatever its size, so the count may be above the limit.
type Memory struct {
	env         env.Env
	limit, used int64
	nextWarning time.Duration
}

// NewMemory makes an empty count.
func NewMemory(e env.Env, limit int64) *Memory { return &Memory{env: e, limit: limit} }

// Used is the sum of all accounts.
func (m *Memory) Used() int64 { return m.used }

// Limit is the setting from which the thresholds follow.
func (m *Memory) Limit() int64 { return m.limit }

// CheckNew fails if there is no room for a new group, member or offset.
func (m *Memory) CheckNew(bytes int) error { return m.check(bytes, bytes, m.limit) }

// CheckGrowth is CheckNew for the bytes that some existing members add together. They may go to
// 150% of the limit, or a full node would fail every rebalance.
func (m *Memory) CheckGrowth(bytes, members int) error {
	return m.check(bytes, bytes/max(members, 1), m.limit+m.limit/2)
}

func (m *Memory) check(bytes, each int, ceiling int64) error {
	switch {
	case each > hugeBytes:
		ceiling = m.limit - m.limit/4
	case each > largeBytes:
		ceiling = m.limit - m.limit/8
	}
	if bytes <= 0 || m.used+int64(bytes) <= ceiling {
		return nil
	}
	if now := m.env.Clock.Now(); now >= m.nextWarning {
		m.nextWarning = now + warningInterval
		m.env.Log.Warn("groups are refused more memory: delete unused ones, or raise group.coordinator.max.bytes", "used", m.used, "asked", bytes, "limit", m.limit, "threshold", ceiling)
	}
	return apierr.New(kerr.PolicyViolation,
		"this node's groups hold %d bytes, and group.coordinator.max.bytes leaves no room for %d more: delete unused groups, or raise it", m.used, bytes)
}

// Account is the part of a Memory that one group, pattern or store holds.
//
// Invariant: 0 <= bytes <= memory.used.
type Account struct {
	memory *Memory
	bytes  int
}

// NewAccount makes an account that holds nothing.
func (m *Memory) NewAccount() Account { return Account{memory: m} }

// Bytes is what the account holds.
func (a *Account) Bytes() int { return a.bytes }

// Set records how much the holder has now. The holder must set 0 when it is closed, or the bytes
// stay counted.
func (a *Account) Set(bytes int) {
	a.memory.used += int64(bytes - a.bytes)
	a.bytes = bytes
	if bytes < 0 || a.memory.used < int64(bytes) {
		assert.Failf("a memory account of the groups holds %d bytes, and all together hold %d", bytes, a.memory.used)
	}
}
