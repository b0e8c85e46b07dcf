package fetch

import (
	"container/list"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/replication/replica"
)

// session is a fetch session: the partitions that a client is fetching, and where it is in each.
type session struct {
	id           int32  // zero if it ends with its request
	epoch        int32  // that the next request must have
	owner        string // the only principal that can use it
	usesTopicIDs bool
	partitions   map[partitionKey]*sessionPartition
	// hasOverlongName says that it has a name which is too long for any topic. The cache
	// counts partitions and not bytes, so it keeps no such session.
	hasOverlongName bool
	// changed are the partitions that the next response may have to mention. One that
	// has just had records goes last, so that none can starve the others.
	changed []*sessionPartition
	// fetch is the request in progress, if any.
	fetch *delayedFetch

	lastUsed   time.Duration
	lruElement *list.Element
}

// partitionKey is a partition as the client names it: by the topic's name, or by its id.
type partitionKey struct {
	topicName string
	topicID   ids.Topic
	index     int32
}

// sessionPartition is one partition of a session.
type sessionPartition struct {
	partitionKey
	session *session
	// request is what the client last asked of the partition, and lastSent the offsets that it last got.
	request  kmsg.FetchRequestTopicPartition
	lastSent replica.Bounds

	source    replica.ConsumerReader
	watch     *list.Element
	inChanged bool // it is in session.changed
	removed   bool // it has left the session, though it may still be in session.changed
}

// applyRequest takes in the partitions that a request names, and removes those that it forgets.
func (s *session) applyRequest(request *kmsg.FetchRequest) {
	for _, topic := range request.Topics {
		s.hasOverlongName = s.hasOverlongName || len(topic.Topic) > maxTopicBytes
		for _, asked := range topic.Partitions {
			key := partitionKey{topicName: topic.Topic, topicID: topic.TopicID, index: asked.Partition}
			p := s.partitions[key]
			if p == nil {
				p = &sessionPartition{partitionKey: key, session: s, lastSent: unknownBounds}
				s.partitions[key] = p
			}
			asked.UnknownTags = kmsg.Tags{} // they point into the request's frame
			p.request = asked
			s.addChanged(p)
		}
	}
	for _, topic := range request.ForgottenTopics {
		for _, index := range topic.Partitions {
			key := partitionKey{topicName: topic.Topic, topicID: topic.TopicID, index: index}
			if p := s.partitions[key]; p != nil {
				delete(s.partitions, key)
				p.remove()
			}
		}
	}
}

func (s *session) addChanged(p *sessionPartition) {
	if !p.inChanged {
		p.inChanged = true
		s.changed = append(s.changed, p)
	}
}

// close stops all watching. The order in which it does so has no effect.
func (s *session) close() {
	for _, p := range s.partitions {
		p.remove()
	}
}

// PartitionChanged is the replica's call that there may be more to read. It wakes the delayed fetch.
func (p *sessionPartition) PartitionChanged() {
	p.session.addChanged(p)
	if p.session.fetch != nil {
		p.session.fetch.wake()
	}
}

// watchReplica makes sure that the partition hears from this replica, which may be nil, and from no other.
func (p *sessionPartition) watchReplica(source replica.ConsumerReader) {
	if p.source == source {
		return
	}
	if p.source != nil {
		p.source.Unwatch(p.watch)
	}
	if p.source = source; source != nil {
		p.watch = source.Watch(p)
	}
}

func (p *sessionPartition) remove() {
	p.removed = true
	p.watchReplica(nil)
}
