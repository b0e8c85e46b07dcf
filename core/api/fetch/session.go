package fetch

import (
	"container/list"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/replication/replica"
)

// key is a partition as the client names it: by the topic's name, or by its id.
type key struct {
	name  string
	id    ids.Topic
	index int32
}

// entry is one partition of a session.
type entry struct {
	key
	session *session
	asked   kmsg.FetchRequestTopicPartition
	// told is what the client last heard.
	told replica.Bounds

	leader  *replica.Leader
	watch   *list.Element
	listed  bool // in session.news
	dropped bool
}

// PartitionChanged puts the partition on its session's list of news.
func (e *entry) PartitionChanged() {
	e.session.list(e)
	if e.session.poll != nil {
		e.session.poll.wake()
	}
}

// watchLeader makes sure that the entry hears from this leader, which may be
// nil, and from no other.
func (e *entry) watchLeader(leader *replica.Leader) {
	if e.leader == leader {
		return
	}
	if e.leader != nil {
		e.leader.Unwatch(e.watch)
	}
	if e.leader = leader; leader != nil {
		e.watch = leader.Watch(e)
	}
}

func (e *entry) drop() {
	e.dropped = true
	e.watchLeader(nil)
}

// session is the partitions that a client is fetching, and where it is in each.
type session struct {
	id      int32  // zero if it ends with its request
	epoch   int32  // that the next request must have
	byID    bool   // topics go by id, not by name
	owner   string // the only principal that can use it
	entries map[key]*entry
	// misnamed says that it has a name which is too long for any topic. The cache counts
	// partitions and not bytes, so it keeps no such session.
	misnamed bool
	// news are the entries that the next reply may have to mention. One that has
	// just had records goes last, so that none can starve the others.
	news []*entry
	poll *delayedFetch

	lastUsed time.Duration
	place    *list.Element // in the cache's order of use
}

func (s *session) list(e *entry) {
	if !e.listed {
		e.listed = true
		s.news = append(s.news, e)
	}
}

// update takes in the partitions that a request names, and those that it forgets.
func (s *session) update(request *kmsg.FetchRequest) {
	for _, topic := range request.Topics {
		s.misnamed = s.misnamed || len(topic.Topic) > maxTopicBytes
		for _, asked := range topic.Partitions {
			k := key{name: topic.Topic, id: topic.TopicID, index: asked.Partition}
			e := s.entries[k]
			if e == nil {
				e = &entry{key: k, session: s, told: unknownBounds}
				s.entries[k] = e
			}
			asked.UnknownTags = kmsg.Tags{} // they point into the request's frame
			e.asked = asked
			s.list(e)
		}
	}
	for _, topic := range request.ForgottenTopics {
		for _, index := range topic.Partitions {
			k := key{name: topic.Topic, id: topic.TopicID, index: index}
			if e := s.entries[k]; e != nil {
				delete(s.entries, k)
				e.drop()
			}
		}
	}
}

// end stops all watching. The order in which it does so has no effect.
func (s *session) end() {
	for _, e := range s.entries {
		e.drop()
	}
}
