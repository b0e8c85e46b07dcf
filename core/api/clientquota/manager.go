package clientquota

import (
	"maps"
	"time"

	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/quota"
	"quipu/core/protocol/wire"
)

const (
	// MaxBuckets bounds the users and client ids that a node meters apart. Further ones share
	// one bucket for each entity that has a quota.
	MaxBuckets = 50_000
	// sweepInterval is how often buckets that have expired are removed.
	sweepInterval = 10 * time.Second
	// logInterval is the least time between two lines of one kind in the log.
	logInterval = time.Minute
)

// Manager holds one node's buckets. It implements [wire.Quotas].
type Manager struct {
	env     env.Env
	table   func() *quota.Table
	windows windows

	buckets map[bucketKey]*bucket
	// overflow has the buckets of the clients that found no room in buckets.
	overflow map[Rule]*bucket
	sweeping bool

	usage Usage
	// The times before which no further line of each kind is logged.
	nextThrottledLine, nextRefusedLine, nextOverflowLine time.Duration
}

// Rule is one quota of one entity.
type Rule struct {
	Kind   quota.Kind
	Entity quota.Entity
}

// bucketKey names the clients that share a bucket: those with the same names, in the parts that their quota's entity has.
type bucketKey struct {
	kind           quota.Kind
	user, clientID quota.Name
}

// Usage is what quotas have done on a node.
type Usage struct {
	// Throttled counts the requests that muted their connections, and ThrottleTime sums for how long.
	Throttled    [quota.Kinds]int64
	ThrottleTime [quota.Kinds]time.Duration
	// ByRule is ThrottleTime for each quota that is still set, and has throttled a client.
	ByRule map[Rule]time.Duration
	// Refused counts the connections that were closed for lack of memory to wait in.
	Refused int64
	Buckets int
}

// New makes a manager for the quotas that table gives, as they are at each moment.
func New(e env.Env, node *settings.Node, table func() *quota.Table) *Manager {
	return &Manager{
		env: e, table: table, windows: newWindows(node.QuotaWindow, node.QuotaWindows),
		buckets: map[bucketKey]*bucket{}, overflow: map[Rule]*bucket{}, usage: Usage{ByRule: map[Rule]time.Duration{}},
	}
}

// InForce implements [wire.Quotas].
func (m *Manager) InForce() bool { return len(m.table().Entries) > 0 }

// NewMeter implements [wire.Quotas].
func (m *Manager) NewMeter() wire.Meter { return &meter{manager: m} }

// Refused implements [wire.Quotas].
func (m *Manager) Refused(call *wire.Call) {
	m.usage.Refused++
	m.logSometimes(&m.nextRefusedLine, m.env.Log.Warn, "closing new connections of clients over their quota, since too many requests wait already", call)
}

// Usage copies the counters.
func (m *Manager) Usage() Usage {
	m.forgetRemovedRules()
	usage := m.usage
	usage.ByRule, usage.Buckets = maps.Clone(usage.ByRule), len(m.buckets)+len(m.overflow)
	return usage
}

// bucketOf finds or makes the bucket for a limit, and gives it the limit's rate.
func (m *Manager) bucketOf(l *limit) *bucket {
	now := m.env.Clock.Now()
	b := m.buckets[l.key]
	full := b == nil && len(m.buckets) >= MaxBuckets
	if full {
		b = m.overflow[l.Rule]
	}
	if b != nil && !b.expired(&m.windows, now) {
		b.setRate(now, l.rate)
		return b
	}
	if b = newBucket(&m.windows, now, l.rate); !full {
		m.buckets[l.key] = b
	} else if m.overflow[l.Rule] = b; now >= m.nextOverflowLine {
		m.nextOverflowLine = now + logInterval
		m.env.Log.Warn("too many users and client ids are active to meter each: further ones share a quota", "limit", MaxBuckets, "quota_of", l.Entity.String())
	}
	m.scheduleSweep()
	return b
}

func (m *Manager) scheduleSweep() {
	if m.sweeping {
		return
	}
	m.sweeping = true
	m.env.Clock.After(sweepInterval, func() {
		now := m.env.Clock.Now()
		maps.DeleteFunc(m.buckets, func(_ bucketKey, b *bucket) bool { return b.expired(&m.windows, now) })
		maps.DeleteFunc(m.overflow, func(_ Rule, b *bucket) bool { return b.expired(&m.windows, now) })
		m.forgetRemovedRules()
		if m.sweeping = false; len(m.buckets)+len(m.overflow) > 0 {
			m.scheduleSweep()
		}
	})
}

func (m *Manager) forgetRemovedRules() {
	table := m.table()
	maps.DeleteFunc(m.usage.ByRule, func(rule Rule, _ time.Duration) bool { return table.Value(rule.Entity, rule.Kind) == 0 })
}

// countThrottle notes that a call has muted its connection for that much longer.
func (m *Manager) countThrottle(call *wire.Call, rule Rule, longer time.Duration, again bool) {
	if !again {
		m.usage.Throttled[rule.Kind]++
	}
	m.usage.ThrottleTime[rule.Kind] += longer
	m.usage.ByRule[rule] += longer
	if m.env.Clock.Now() >= m.nextThrottledLine {
		m.logSometimes(&m.nextThrottledLine, m.env.Log.Info, "throttling a client", call, "quota", rule.Kind.String(), "quota_of", rule.Entity.String())
	}
}

func (m *Manager) logSometimes(next *time.Duration, log func(string, ...any), message string, call *wire.Call, more ...any) {
	const loggedBytes = 200
	if now := m.env.Clock.Now(); now >= *next {
		*next = now + logInterval
		log(message, append([]any{"principal", call.Caller.Principal(), "client_id", call.ClientID[:min(len(call.ClientID), loggedBytes)], "host", call.RemoteHost()}, more...)...)
	}
}
