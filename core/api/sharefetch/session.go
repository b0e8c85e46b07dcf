package sharefetch

import (
	"container/list"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/membership"
	"quipu/core/protocol/wire"
	"quipu/core/share/sharepartition"
)

const (
	// MaxSessionPartitions bounds the partitions of all of a node's share sessions together.
	MaxSessionPartitions = 500_000
	// The session epochs that open a session, and close one.
	initialEpoch, finalEpoch = 0, -1
)

var markDisconnected = guard.NewMark("share: a session closed with its connection")

type sessionKey struct{ group, member string }

// session is one member's share session.
type session struct {
	handler *Handler
	sessionKey
	// epoch is what the next request must have.
	epoch int32
	// entries has the partitions that the member fetches, and those in which it may still hold records.
	entries []*entry
	byID    map[ids.Partition]*entry
	// rotation is where in entries the next fetch begins, so that no partition starves the others.
	rotation int
	// fetch is the one in progress, if any.
	fetch *fetch
	// unbind stops the session from closing with the connection of its last fetch.
	unbind func()
	closed bool
}

// entry is one partition of a session.
type entry struct {
	session  *session
	id       ids.Partition
	fetching bool
	// partition is nil until it is opened, and watch is the entry's place among its watchers.
	partition *sharepartition.Partition
	watch     *list.Element
	// ticket is that of the fetch in progress.
	ticket sharepartition.Ticket
}

func keyOf(group, member *string) (sessionKey, error) {
	for _, id := range []*string{group, member} {
		if id == nil || *id == "" || len(*id) > membership.MaxIDBytes {
			return sessionKey{}, apierr.New(kerr.InvalidRequest, "the group id and the member id must each have 1 to %d bytes", membership.MaxIDBytes)
		}
	}
	return sessionKey{*group, *member}, nil
}

// open starts a session. If the member has one, that forgets what it fetched, and the member keeps its locks.
func (h *Handler) open(key sessionKey) (*session, error) {
	s := h.sessions[key]
	if s == nil {
		if len(h.sessions) >= h.settings.ShareMaxSessions {
			return nil, apierr.New(kerr.ShareSessionLimitReached, "this node has %d share sessions, the limit that group.share.max.share.sessions sets", len(h.sessions))
		}
		s = &session{handler: h, sessionKey: key, byID: map[ids.Partition]*entry{}, unbind: func() {}}
		h.sessions[key] = s
	}
	s.endFetch()
	for _, e := range s.entries {
		e.fetching = false
	}
	s.epoch = initialEpoch + 1
	return s, nil
}

// resume gives the session of a request that does not open one, and moves its epoch on.
func (h *Handler) resume(key sessionKey, epoch int32) (*session, error) {
	switch s := h.sessions[key]; {
	case s == nil:
		return nil, kerr.ShareSessionNotFound
	case epoch != s.epoch && epoch != finalEpoch:
		return nil, kerr.InvalidShareSessionEpoch
	default:
		s.epoch = s.epoch%math.MaxInt32 + 1
		return s, nil
	}
}

// bind has the session close with a call's connection.
func (s *session) bind(call *wire.Call) {
	s.unbind()
	s.unbind = call.OnDisconnect(func() {
		s.handler.guard.Cover(markDisconnected)
		s.close()
	})
}

// endFetch has the fetch in progress answered with what it has, since its client has gone on without it.
func (s *session) endFetch() {
	if f := s.fetch; f != nil {
		s.fetch = nil
		f.abandon()
	}
}

// close releases all that the member holds. Each record's delivery counts.
func (s *session) close() {
	if s.closed {
		return
	}
	s.closed = true
	s.endFetch()
	s.unbind()
	for _, e := range s.entries {
		if e.partition != nil {
			e.partition.ReleaseAll(s.member)
		}
		e.unwatch()
	}
	s.handler.entries -= len(s.entries)
	s.entries, s.byID = nil, nil
	delete(s.handler.sessions, s.sessionKey)
}

// add has the session fetch a partition.
func (s *session) add(id ids.Partition) error {
	if s.byID[id] == nil {
		if s.handler.entries >= MaxSessionPartitions {
			return apierr.New(kerr.ShareSessionLimitReached, "this node's share sessions have %d partitions, which is the limit", MaxSessionPartitions)
		}
		s.byID[id] = &entry{session: s, id: id}
		s.entries = append(s.entries, s.byID[id])
		s.handler.entries++
	}
	s.byID[id].fetching = true
	return nil
}

// dropUnused removes the partitions that the member neither fetches nor holds records of.
func (s *session) dropUnused() {
	s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool {
		if e.fetching || e.partition != nil && e.partition.Holding(s.member).Records > 0 {
			return false
		}
		e.unwatch()
		delete(s.byID, e.id)
		s.handler.entries--
		return true
	})
}

// open makes sure that the entry has a share-partition that runs. It reports once the error with which the last one
// ended, unless that was only fenced. A new one must be confirmed, in case the group's offsets were reset while it was idle.
func (e *entry) open() (err error) {
	if e.partition != nil {
		if err = e.partition.Err(); err == nil {
			return nil
		}
		if e.unwatch(); !errors.Is(err, sharepartition.ErrFenced) {
			return err
		}
	}
	if e.partition, err = e.session.handler.partitions.Open(e.session.group, e.id); err == nil {
		e.watch, e.ticket = e.partition.Watch(e), e.partition.Ticket()
		e.partition.Confirm(e.ticket)
	}
	return err
}

func (e *entry) unwatch() {
	if e.partition != nil {
		e.partition.Unwatch(e.watch)
		e.partition = nil
	}
}

// PartitionChanged is the share-partition's call that there may be more to acquire.
func (e *entry) PartitionChanged() {
	if e.session.fetch != nil {
		e.session.fetch.wake()
	}
}
