package sharemember

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// tick is how often the loop looks for locks to renew. It is also the pause after an error.
	tick = 50 * time.Millisecond
	// A fetch waits for idleWait if nothing else waits for it. It waits only for busyWait if acknowledgements may
	// queue behind it, or other sessions for its room.
	idleWait, busyWait = 250 * time.Millisecond, 50 * time.Millisecond
	// reservationTime is how long a fetch keeps room from other sessions, so that a node that hangs does not stop them.
	reservationTime = time.Second
	// closeTimeout bounds each of the requests with which a member leaves.
	closeTimeout = 3 * time.Second
)

// Config says what a member reads, and for whom.
type Config struct {
	Group Group
	// Topics gives the subscription, which may change.
	Topics func() []string
	// Capacity is how many records the caller can process at once. A few more arrive only if a node answers very late.
	Capacity int
	// Deliver gets each acquired record, and must not block.
	Deliver func(*Delivery)
	// Failed hears of errors, with the topic if they concern only one. The member goes on trying. It must not block.
	Failed func(topic string, err error)
}

// A Member is one membership of a share group, with a share session on each node that leads some of its partitions.
type Member struct {
	Config
	client *kgo.Client
	id     string
	// ctx ends at Close. No record is asked for once acquiring has ended.
	ctx, acquiring context.Context
	cancel         context.CancelCauseFunc
	events         chan func()
	tasks          sync.WaitGroup
	// These wake the goroutines of group.go before their time.
	lookUpNow, heartbeatNow chan struct{}

	// The rest belongs to the loop.
	assigned map[partition]bool
	leaders  map[partition]int32
	names    map[[16]byte]string
	// sessions is in the order in which they get room: whichever has fetched goes to the end.
	sessions []*session
	// active counts the deliveries that take up room.
	active, parkedBytes int
	// drained, unless nil, is closed once no fetch is in flight.
	drained chan struct{}
}

// Join starts a member, which acquires records until acquiring ends, and keeps their locks until Close.
// It needs a client of its own, since its sessions close with that client's connections.
func Join(acquiring context.Context, client *kgo.Client, config Config) *Member {
	m := &Member{
		Config: config, client: client, id: rand.Text(), acquiring: acquiring, events: make(chan func()), names: map[[16]byte]string{},
		lookUpNow: make(chan struct{}, 1), heartbeatNow: make(chan struct{}, 1),
	}
	m.ctx, m.cancel = context.WithCancelCause(context.WithoutCancel(acquiring))
	m.tasks.Go(m.loop)
	m.tasks.Go(m.followLeaders)
	m.tasks.Go(m.sendHeartbeats)
	return m
}

// Drained gives a channel that is closed when the last record has been delivered. Call it once, after acquiring has ended.
func (m *Member) Drained() <-chan struct{} {
	drained := make(chan struct{})
	m.post(func() { m.drained = drained })
	return drained
}

// Close releases whatever the member still holds, and leaves the group.
func (m *Member) Close() {
	m.cancel(errClosed)
	m.tasks.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	// Without these requests, the sessions close with their connections and the membership times out.
	for _, s := range m.sessions {
		m.tasks.Go(func() { s.close(ctx) })
	}
	_, _ = m.heartbeatRequest(leaveEpoch).RequestWith(ctx, m.client)
	m.tasks.Wait()
}

// post has the loop run f, unless the member is closed.
func (m *Member) post(f func()) {
	select {
	case m.events <- f:
	case <-m.ctx.Done():
	}
}

func (m *Member) loop() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case event := <-m.events:
			event()
			m.runWaitingEvents()
		case <-ticker.C:
			for _, s := range m.sessions {
				s.dropExpired()
			}
		case <-m.ctx.Done():
			return
		}
		m.startRequests()
		if m.drained != nil && !slices.ContainsFunc(m.sessions, func(s *session) bool { return s.asked > 0 }) {
			close(m.drained)
			m.drained = nil
		}
	}
}

// runWaitingEvents lets the acknowledgements of records that finish together share a request.
func (m *Member) runWaitingEvents() {
	for range m.Capacity {
		select {
		case event := <-m.events:
			event()
		default:
			return
		}
	}
}

// placePartitions gives each assigned partition to the session with its leader.
func (m *Member) placePartitions() {
	for _, s := range m.sessions {
		s.partitions = map[partition]bool{}
	}
	for p := range m.assigned {
		leader, known := m.leaders[p]
		if !known || leader < 0 {
			continue
		}
		i := slices.IndexFunc(m.sessions, func(s *session) bool { return s.node == leader })
		if i < 0 {
			i, m.sessions = len(m.sessions), append(m.sessions, newSession(m, leader))
		}
		m.sessions[i].partitions[p] = true
	}
}

// startRequests shares out the room among the sessions, and sends what each that is free has to say.
//
// A fetch reserves its room, or a member would hold records that it cannot start while other members are idle. So while
// some session finds records, the others only look now and then, and do not wait.
func (m *Member) startRequests() {
	now, room := time.Now(), m.Capacity-m.active
	var fetching, productive int
	for _, s := range m.sessions {
		if s.asked > 0 && now.Sub(s.sentAt) < reservationTime {
			room -= s.asked
		}
		if len(s.partitions) > 0 {
			if fetching++; s.productive {
				productive++
			}
		}
	}
	if m.acquiring.Err() != nil {
		room = 0
	}
	for _, s := range slices.Clone(m.sessions) {
		if s.busy || now.Before(s.retryAt) {
			continue
		}
		acks, renewing := s.dueAcknowledgements(now)
		count, wait := min(room, max(m.Capacity/max(fetching, 1), 1)), busyWait
		switch {
		case renewing || len(s.partitions) == 0: // a ShareFetch that renews cannot acquire
			count = 0
		case s.productive:
			count = min(room, (m.Capacity+productive-1)/productive)
		case productive > 0 && len(acks) == 0 && now.Sub(s.sentAt) < busyWait:
			count = 0
		case productive > 0:
			wait = 0
		case len(s.held) == 0 && m.Capacity-m.active >= fetching:
			wait = idleWait
		}
		if count > 0 {
			room -= count
			m.sessions = append(slices.DeleteFunc(m.sessions, func(other *session) bool { return other == s }), s)
			s.fetch(acks, count, wait)
		} else if len(acks) > 0 {
			s.acknowledge(acks, renewing)
		}
	}
}
