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

// sessionCache holds the fetch sessions that outlive a request (KIP-227).
type sessionCache struct {
	env               env.Env
	guard             *guard.Guard
	maxSessions       int
	sessions          map[int32]*session
	lru               list.List // of *session, least recently used first
	partitions        int
	evictionScheduled bool
}

// open gives the session for a request, brought up to date with it.
func (c *sessionCache) open(request *kmsg.FetchRequest, owner string) (*session, *kerr.Error) {
	s := c.sessions[request.SessionID]
	if s != nil && s.owner != owner {
		s = nil
	}
	if request.SessionEpoch == initialEpoch || request.SessionEpoch == finalEpoch {
		c.remove(s)
		return c.create(request, owner), nil
	}
	s, err := c.resume(s, request)
	if err != nil {
		c.guard.Cover(markSessionLost)
	}
	return s, err
}

// create starts a session with a full fetch. If it is not wanted or does not fit, it keeps id 0 and ends with its request.
func (c *sessionCache) create(request *kmsg.FetchRequest, owner string) *session {
	s := &session{owner: owner, epoch: 1, usesTopicIDs: request.Version >= firstTopicIDVersion, partitions: map[partitionKey]*sessionPartition{}}
	s.applyRequest(request)
	fits := len(c.sessions) < c.maxSessions && c.partitions+len(s.partitions) <= maxCachedPartitions && !s.hasOverlongName
	if request.SessionEpoch == finalEpoch || len(s.partitions) == 0 || !fits {
		return s
	}
	for s.id == 0 || c.sessions[s.id] != nil {
		s.id = c.env.Rand.Int32()
	}
	c.sessions[s.id], s.lruElement, s.lastUsed = s, c.lru.PushBack(s), c.env.Clock.Now()
	c.partitions += len(s.partitions)
	c.scheduleEviction()
	return s
}

// resume applies an incremental fetch to its session. After an error the client starts again with a full fetch.
func (c *sessionCache) resume(s *session, request *kmsg.FetchRequest) (*session, *kerr.Error) {
	switch {
	case s == nil:
		return nil, kerr.FetchSessionIDNotFound
	case s.epoch != request.SessionEpoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.usesTopicIDs != (request.Version >= firstTopicIDVersion):
		return nil, kerr.FetchSessionTopicIDError
	case s.fetch != nil: // the client has given up on a reply, so it may have missed a change
		c.remove(s)
		return nil, kerr.FetchSessionIDNotFound
	}
	c.partitions -= len(s.partitions)
	s.applyRequest(request)
	if c.partitions += len(s.partitions); c.partitions > maxCachedPartitions || s.hasOverlongName {
		c.remove(s)
		return nil, kerr.FetchSessionIDNotFound
	}
	if len(s.partitions) == 0 {
		c.remove(s)
		s.id = 0
		return s, nil
	}
	s.epoch, s.lastUsed = s.epoch%math.MaxInt32+1, c.env.Clock.Now()
	c.lru.MoveToBack(s.lruElement)
	return s, nil
}

// remove forgets a session, which may be nil. If a fetch is using it, that closes it when it completes.
func (c *sessionCache) remove(s *session) {
	if s == nil {
		return
	}
	delete(c.sessions, s.id)
	c.lru.Remove(s.lruElement)
	c.partitions -= len(s.partitions)
	if s.fetch == nil {
		s.close()
	}
}

func (c *sessionCache) contains(s *session) bool { return c.sessions[s.id] == s }

func (c *sessionCache) scheduleEviction() {
	if c.evictionScheduled || len(c.sessions) == 0 {
		return
	}
	c.evictionScheduled = true
	c.env.Clock.After(sessionIdleTime, func() {
		for c.lru.Len() > 0 {
			oldest := c.lru.Front().Value.(*session)
			if c.env.Clock.Now()-oldest.lastUsed < sessionIdleTime {
				break
			}
			c.remove(oldest)
		}
		c.evictionScheduled = false
		c.scheduleEviction()
	})
}
