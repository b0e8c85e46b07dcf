package fetch

import (
	"container/list"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/env"
)

const (
	// maxCachedPartitions bounds the partitions of all sessions together. Past it,
	// or past the limit on sessions, clients fetch without one.
	maxCachedPartitions = 500_000
	// maxTopicBytes is the longest name that a topic can have.
	maxTopicBytes = 249
	// sessionIdleTime is how long an unused session is kept, at least.
	sessionIdleTime = 2 * time.Minute

	// The session epochs that ask for a full fetch, with a new session and without.
	initialEpoch, finalEpoch = 0, -1

	firstTopicIDVersion = 13
)

var markSessionLost = guard.NewMark("fetch: a client's session is unknown or out of step")

// cache holds the sessions that outlive a request.
type cache struct {
	env        env.Env
	guard      *guard.Guard
	limit      int
	sessions   map[int32]*session
	byUse      list.List // of *session, least recently used first
	partitions int
	sweeping   bool
}

// open gives the session for a request, brought up to date with it.
func (c *cache) open(request *kmsg.FetchRequest, owner string) (*session, *kerr.Error) {
	s := c.sessions[request.SessionID]
	if s != nil && s.owner != owner {
		s = nil
	}
	if request.SessionEpoch == initialEpoch || request.SessionEpoch == finalEpoch {
		c.remove(s)
		return c.create(request, owner), nil
	}
	s, refused := c.resume(s, request)
	if refused != nil {
		c.guard.Reach(markSessionLost)
	}
	return s, refused
}

func (c *cache) create(request *kmsg.FetchRequest, owner string) *session {
	s := &session{owner: owner, epoch: 1, byID: request.Version >= firstTopicIDVersion, entries: map[key]*entry{}}
	s.update(request)
	room := len(c.sessions) < c.limit && c.partitions+len(s.entries) <= maxCachedPartitions && !s.misnamed
	if request.SessionEpoch == finalEpoch || len(s.entries) == 0 || !room {
		return s
	}
	for s.id == 0 || c.sessions[s.id] != nil {
		s.id = c.env.Rand.Int32()
	}
	c.sessions[s.id], s.place, s.lastUsed = s, c.byUse.PushBack(s), c.env.Clock.Now()
	c.partitions += len(s.entries)
	c.sweepLater()
	return s
}

func (c *cache) resume(s *session, request *kmsg.FetchRequest) (*session, *kerr.Error) {
	switch {
	case s == nil:
		return nil, kerr.FetchSessionIDNotFound
	case s.epoch != request.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.byID != (request.Version >= firstTopicIDVersion):
		return nil, kerr.FetchSessionTopicIDError
	case s.poll != nil: // the client has given up on a reply, so it may have missed news
		c.remove(s)
		return nil, kerr.FetchSessionIDNotFound
	}
	c.partitions -= len(s.entries)
	s.update(request)
	if c.partitions += len(s.entries); c.partitions > maxCachedPartitions || s.misnamed {
		c.remove(s)
		return nil, kerr.FetchSessionIDNotFound
	}
	if len(s.entries) == 0 {
		c.remove(s)
		s.id = 0
		return s, nil
	}
	s.epoch, s.lastUsed = s.epoch%math.MaxInt32+1, c.env.Clock.Now()
	c.byUse.MoveToBack(s.place)
	return s, nil
}

// remove forgets a session, which may be nil. A poll in progress still ends it.
func (c *cache) remove(s *session) {
	if s == nil {
		return
	}
	delete(c.sessions, s.id)
	c.byUse.Remove(s.place)
	c.partitions -= len(s.entries)
	if s.poll == nil {
		s.end()
	}
}

func (c *cache) holds(s *session) bool { return c.sessions[s.id] == s }

func (c *cache) sweepLater() {
	if c.sweeping || len(c.sessions) == 0 {
		return
	}
	c.sweeping = true
	c.env.Clock.After(sessionIdleTime, func() {
		for c.byUse.Len() > 0 {
			oldest := c.byUse.Front().Value.(*session)
			if c.env.Clock.Now()-oldest.lastUsed < sessionIdleTime {
				break
			}
			c.remove(oldest)
		}
		c.sweeping = false
		c.sweepLater()
	})
}
