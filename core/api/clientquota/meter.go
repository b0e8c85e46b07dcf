package clientquota

import (
	"crypto/sha256"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/protocol/auth"
	"quipu/core/protocol/quota"
	"quipu/core/protocol/wire"
)

const (
	// maxBacklog is the longest that a Produce waits for other connections' use. It is under the time after which
	// clients give a request up: one that was never answered in time would be sent, and counted, for ever.
	maxBacklog = 15 * time.Second
	// A fetch may take its bucket one part in fetchShare of a window into debt.
	fetchShare = 10
	// requestTime and readTimePerKiB stand for the work on a request off the event loop, which no clock measures.
	requestTime, readTimePerKiB = 20 * time.Microsecond, 500 * time.Nanosecond
	// maxKeyBytes is the longest name that a bucket's key holds as it is.
	maxKeyBytes = 64
)

// meter is one connection's. It implements [wire.Meter].
type meter struct {
	manager *Manager
	// limits are those of the client that last called, at one version of the table.
	principal, clientID string
	version             uint64
	limits              [quota.Kinds]limit

	mutedUntil [quota.Kinds]time.Duration
	// mutedBy is the last call that added to mutedUntil, until that call ends.
	mutedBy [quota.Kinds]*wire.Call
}

// limit is the quota of one kind that applies to a client.
type limit struct {
	Rule
	// rate is as in a bucket, or 0 if no quota applies.
	rate float64
	key  bucketKey
	// known says that the connection has had a call counted under key.
	known bool
}

// resolve brings the limits up to date for a client.
func (m *meter) resolve(principal, clientID string) {
	table := m.manager.table()
	if table.Version == m.version && principal == m.principal && clientID == m.clientID {
		return
	}
	m.version, m.principal, m.clientID = table.Version, principal, clientID
	user := strings.TrimPrefix(principal, auth.UserPrefix)
	for kind := range quota.Kinds {
		entity, rate := table.Resolve(kind, user, clientID)
		if kind == quota.Request && rate > 0 {
			rate = max(rate/100, math.SmallestNonzeroFloat64)
		}
		key, before := bucketKey{kind: kind, user: keyName(entity.User, user), clientID: keyName(entity.ClientID, clientID)}, m.limits[kind]
		m.limits[kind] = limit{Rule: Rule{kind, entity}, rate: rate, key: key, known: before.known && before.key == key}
	}
}

// keyName is a client's name as part of a bucket's key, if its quota's entity has that part. A client id can have 32 KiB.
func keyName(part quota.Name, name string) quota.Name {
	switch {
	case !part.Given():
		return quota.Name{}
	case name == "":
		return quota.Default
	case len(name) > maxKeyBytes:
		sum := sha256.Sum256([]byte(name))
		return quota.Name{Text: string(sum[:]), Default: true} // no name that is kept as it is has both
	}
	return quota.Name{Text: name}
}

// limitsOf gives the limits on a call's bytes and on its time. Either may be nil.
func (m *meter) limitsOf(call *wire.Call) (bytes, requests *limit) {
	m.resolve(call.Caller.Principal(), call.ClientID)
	switch kmsg.Key(call.Request().Key()) {
	case kmsg.Produce:
		bytes = m.limitOf(quota.Produce)
	case kmsg.Fetch, kmsg.ShareFetch:
		bytes = m.limitOf(quota.Fetch)
	}
	return bytes, m.limitOf(quota.Request)
}

func (m *meter) limitOf(kind quota.Kind) *limit {
	if m.limits[kind].rate == 0 {
		return nil
	}
	return &m.limits[kind]
}

// Applies leaves out the calls of a login, whose user is not known yet.
func (m *meter) Applies(call *wire.Call) bool {
	if call.Caller == nil && call.Session() != nil {
		return false
	}
	bytes, requests := m.limitsOf(call)
	return bytes != nil || requests != nil
}

func (m *meter) Backlog(call *wire.Call) (wait time.Duration, first bool) {
	bytes, requests := m.limitsOf(call)
	if requests != nil && !requests.known {
		wait, first = min(m.debt(requests), m.manager.windows.size, maxBacklog), true
	}
	if bytes != nil && bytes.Kind == quota.Produce {
		if debt := min(m.debt(bytes), maxBacklog); debt > wait {
			wait, first = debt, !bytes.known
		}
	}
	return wait, first
}

func (m *meter) Start(call *wire.Call) {
	bytes, requests := m.limitsOf(call)
	if requests != nil {
		m.charge(requests, (requestTime + readTimePerKiB*time.Duration(call.Size()>>10)).Seconds())
		m.mute(call, requests)
	}
	switch {
	case bytes == nil:
	case bytes.Kind == quota.Produce:
		m.charge(bytes, float64(call.Size()))
		m.mute(call, bytes)
	case !bytes.known && m.debt(bytes) > 0:
		call.LimitRecords(0)
	default:
		// Cut to the credit, a fetch leaves only a short throttle time, and records flow evenly.
		allowed := (m.manager.windows.size/fetchShare - m.debt(bytes)).Seconds() * bytes.rate
		call.LimitRecords(int(min(max(allowed, 1), math.MaxInt32)))
	}
}

func (m *meter) Spend(call *wire.Call, spent time.Duration) {
	if _, requests := m.limitsOf(call); requests != nil {
		m.charge(requests, spent.Seconds())
	}
}

func (m *meter) End(call *wire.Call, replyBytes int) {
	bytes, requests := m.limitsOf(call)
	if bytes != nil && bytes.Kind == quota.Fetch {
		// A client that keeps reconnecting would never be out of debt, if it paid for replies that only say so.
		if allowed, limited := call.RecordLimit(); (allowed > 0 || !limited) && !call.Abandoned() {
			m.charge(bytes, float64(replyBytes))
		}
		m.mute(call, bytes)
	}
	if requests != nil {
		m.mute(call, requests)
	}
	clear(m.mutedBy[:])
}

// ThrottleTime looks at the quotas again, so that one which was raised or removed ends the wait.
func (m *meter) ThrottleTime() (longest time.Duration) {
	now := m.manager.env.Clock.Now()
	for kind := range quota.Kinds {
		if m.mutedUntil[kind] <= now {
			continue
		}
		m.resolve(m.principal, m.clientID)
		var debt time.Duration
		if l := m.limitOf(kind); l != nil {
			debt = m.debt(l)
		}
		m.mutedUntil[kind] = min(m.mutedUntil[kind], now+debt)
		longest = max(longest, m.mutedUntil[kind]-now)
	}
	return longest
}

func (m *meter) debt(l *limit) time.Duration {
	return m.manager.bucketOf(l).debt(&m.manager.windows, m.manager.env.Clock.Now())
}

func (m *meter) charge(l *limit, amount float64) {
	w, ceiling := &m.manager.windows, maxDebt
	if l.Kind == quota.Request { // a pause of the process counts as work, and must not be paid for long
		ceiling = min(w.span, maxDebt)
	}
	m.manager.bucketOf(l).charge(w, m.manager.env.Clock.Now(), amount, ceiling)
}

// mute has the connection wait until its bucket is out of debt. As in Kafka, request_percentage
// mutes it for one window at most, so that heartbeats still come in time.
func (m *meter) mute(call *wire.Call, l *limit) {
	l.known = true
	now, debt := m.manager.env.Clock.Now(), m.debt(l)
	if l.Kind == quota.Request {
		debt = min(debt, m.manager.windows.size)
	}
	if longer := now + debt - max(m.mutedUntil[l.Kind], now); longer > 0 {
		m.manager.countThrottle(call, l.Rule, longer, m.mutedBy[l.Kind] == call)
		m.mutedUntil[l.Kind], m.mutedBy[l.Kind] = now+debt, call
	}
}
