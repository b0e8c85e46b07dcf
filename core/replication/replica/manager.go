package replica

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/env"
	"quipu/core/storage/log"
)

var (
	markStrayLog         = guard.NewMark("replica: the metadata does not account for a log")
	markMovedWithoutCopy = guard.NewMark("replica: a log that was never copied is set aside after a move")
)

// Cluster is what replicas need of the metadata and the controller.
type Cluster interface {
	Image() *meta.Image
	AlterPartition(proposal meta.ISRProposal, done func(meta.ISROutcome))
	ReportReplicaFailure(failure meta.ReplicaFailure, done func())
	ReadBarrier(done func(error))
	DescribeQuorum(done func(*meta.QuorumStatus, error))
	CutOff() bool
	PausingFor() time.Duration
}

// Config is what a Set is made from.
type Config struct {
	Env         env.Env
	Guard       *guard.Guard
	Settings    *settings.Node
	Self        ids.Node
	BrokerEpoch ids.BrokerEpoch
	Cluster     Cluster
	Logs        *log.Manager
	Hub         *peer.Hub
	// LogsMissing says that the node started without the logs that it last had, or with none.
	LogsMissing bool
	// DataDirIsNewer says that its logs are from after the copies that the cluster was restored from.
	DataDirIsNewer bool
}

// Manager is all the replicas on one node.
type Manager struct {
	Config
	replicas map[ids.Partition]*Replica
	inOrder  []*Replica // of those, or nil until it is next needed
	sources  map[ids.Node]*source
	feeds    map[ids.Node]*feed
	onLead   []func(*Leader)
	// sending and receiving slow down the copying of replicas that are far behind.
	sending, receiving throttle
	// bookkeeping names the topics that may use some of the disk's reserve.
	bookkeeping []string
	// steppedDown has the partitions that this node has given up in their present leader
	// epochs, and tells whether it has asked for an election.
	steppedDown map[ids.Partition]bool
	// stalled is a replica whose log has stood at stalledAt for too long.
	stalled   *Replica
	stalledAt ids.Offset

	// doubtfulCuts counts the times that a replica gave up records which may have been committed.
	doubtfulCuts int64

	// opening counts the logs that are still in their first recovery.
	opening int
	opened  func()
	stopped bool
}

// NewManager makes a set that holds nothing yet. The node's registration must have
// been applied: before that, the metadata may trust it with what it has lost.
func NewManager(config Config) *Manager {
	return &Manager{
		Config:   config,
		replicas: map[ids.Partition]*Replica{},
		sources:  map[ids.Node]*source{},
		feeds:    map[ids.Node]*feed{},

		steppedDown: map[ids.Partition]bool{},
	}
}

// OnBecomeLeader calls f whenever a replica starts to lead, before its first append.
func (s *Manager) OnBecomeLeader(f func(*Leader)) { s.onLead = append(s.onLead, f) }

// AllowDiskReserve lets a topic grow a little further than others on a full disk.
func (s *Manager) AllowDiskReserve(topic string) { s.bookkeeping = append(s.bookkeeping, topic) }

// Start opens every replica that the metadata puts on this node. Of the other logs on
// disk it deletes those that a deletion or a move has given up, and sets the rest aside.
// It calls opened when every log has been recovered, or has failed to be.
func (s *Manager) Start(found []log.StoredLog, opened func()) {
	s.Logs.SetRegistered(s.BrokerEpoch)
	if s.DataDirIsNewer {
		s.doubtfulCuts++
		s.Env.Log.Warn("the cluster was restored from older copies than this node's logs, which are set aside: acknowledged records may have been lost")
	}
	s.updateAll()
	for _, stored := range found {
		switch p := stored.Partition; {
		case s.replicas[p] != nil:
		case s.Cluster.Image().Released(s.Self, p, stored.Topic):
			s.removeLog(p, stored.Topic)
		default:
			s.Guard.Reach(markStrayLog)
			s.Env.Log.Warn("the cluster's metadata does not account for a log on this node", "topic", stored.Topic, "partition", p.Index, "id", p.Topic)
			s.Logs.Remove(p, log.SetAside)
		}
	}
	s.opened = opened
	s.reportOpened()
}

func (s *Manager) reportOpened() {
	if opened := s.opened; opened != nil && s.opening == 0 {
		s.opened = nil
		opened()
	}
}

// Apply brings the replicas in line with a change to the metadata.
func (s *Manager) Apply(change meta.Delta) {
	if s.stopped {
		return
	}
	if change.Nodes || change.All {
		s.redirectSources()
	}
	if change.All {
		s.updateAll()
		return
	}
	for _, topic := range change.Deleted {
		for index := range topic.Partitions {
			s.remove(ids.Partition{Topic: topic.ID, Index: int32(index)})
		}
	}
	for _, id := range change.Reconfigured {
		if topic := s.Cluster.Image().TopicByID(id); topic != nil {
			s.updateTopic(topic)
		}
	}
	s.updatePartitions(change.Partitions)
	if change.Nodes {
		s.ReevaluateLeaders()
	}
}

// ReevaluateLeaders lets the leaders act on a change among the nodes, or in this node's contact with the controller.
func (s *Manager) ReevaluateLeaders() {
	for _, r := range s.sorted() {
		if r.leader != nil {
			r.leader.review()
		} else if r.steppedDown() {
			r.askForElection()
		}
	}
}

func (s *Manager) updateAll() {
	image := s.Cluster.Image()
	live := s.Settings.Live(image.DefaultsFor(s.Self))
	s.Logs.Configure(live)
	s.sending.setRate(s.Env.Clock, live.LeaderThrottle)
	s.receiving.setRate(s.Env.Clock, live.FollowerThrottle)
	for _, r := range s.sorted() {
		if image.Partition(r.id) == nil {
			s.remove(r.id)
		}
	}
	for _, topic := range image.Topics() {
		s.updateTopic(topic)
	}
}

func (s *Manager) updateTopic(topic *meta.Topic) {
	resolved := s.resolve(topic)
	for index := range topic.Partitions {
		s.update(topic, int32(index), resolved)
	}
}

func (s *Manager) updatePartitions(partitions []ids.Partition) {
	resolved := map[ids.Topic]*settings.Topic{}
	for _, p := range partitions {
		topic := s.Cluster.Image().TopicByID(p.Topic)
		if topic == nil {
			continue
		}
		if resolved[p.Topic] == nil {
			resolved[p.Topic] = s.resolve(topic)
		}
		s.update(topic, p.Index, resolved[p.Topic])
	}
}

func (s *Manager) resolve(topic *meta.Topic) *settings.Topic {
	resolved := s.Settings.Topic(s.Cluster.Image().DefaultsFor(s.Self), topic.Settings)
	resolved.WriteCaching = topic.WriteCaching()
	return resolved
}

func (s *Manager) update(topic *meta.Topic, index int32, resolved *settings.Topic) {
	p, state := ids.Partition{Topic: topic.ID, Index: index}, topic.Partitions[index]
	if !slices.Contains(state.Replicas, s.Self) {
		s.remove(p)
		return
	}
	r := s.replicas[p]
	if r == nil {
		r = openReplica(s, p, topic, resolved)
		s.replicas[p], s.inOrder = r, nil
	}
	r.update(state, resolved, s.Cluster.Image().MinISR(p))
}

func (s *Manager) remove(p ids.Partition) {
	if r := s.replicas[p]; r != nil {
		delete(s.replicas, p)
		s.inOrder = nil
		r.close()
		s.removeLog(p, r.topic)
	}
}

// removeLog is for a log whose topic was deleted, or whose partition has moved away.
func (s *Manager) removeLog(p ids.Partition, topic string) {
	state := s.Cluster.Image().Partition(p)
	unaccounted := state != nil && slices.Contains(state.Unaccounted, s.Self)
	if unaccounted {
		s.Guard.Reach(markMovedWithoutCopy)
		s.Env.Log.Warn("a partition has moved away without this node's log being copied", "topic", topic, "partition", p.Index)
	}
	s.Logs.Remove(p, log.Disposal(unaccounted))
}

func (s *Manager) sorted() []*Replica {
	if s.inOrder == nil {
		s.inOrder = slices.SortedFunc(maps.Values(s.replicas), func(a, b *Replica) int { return a.id.Compare(b.id) })
	}
	return s.inOrder
}

// Stop ends all leading and following, and leaves the logs to be closed. It
// reports whether the metadata knows of every loss that this run has seen.
func (s *Manager) Stop() (whole bool) {
	s.stopped, s.opened, whole = true, nil, true
	for _, r := range s.sorted() {
		whole = whole && r.health != resigning
		r.close()
	}
	for _, node := range slices.Sorted(maps.Keys(s.sources)) {
		s.sources[node].link.Close()
	}
	for _, node := range slices.Sorted(maps.Keys(s.feeds)) {
		s.feeds[node].close()
	}
	return whole
}

// Leader finds the leader that a client asks for. The epoch is the one that the
// client believes in, or ids.NoEpoch. The error is a refusal.
func (s *Manager) Leader(p ids.Partition, epoch ids.LeaderEpoch) (*Leader, error) {
	r := s.replicas[p]
	if r == nil {
		if s.Cluster.Image().Partition(p) == nil {
			return nil, kerr.UnknownTopicOrPartition
		}
		return nil, kerr.NotLeaderForPartition
	}
	if epoch != ids.NoEpoch && s.Guard.Holds(fetchFencing) {
		if epoch < r.state.LeaderEpoch {
			return nil, kerr.FencedLeaderEpoch
		}
		if epoch > r.state.LeaderEpoch {
			return nil, kerr.UnknownLeaderEpoch
		}
	}
	if r.leader == nil || r.turnsClientsAway() {
		return nil, kerr.NotLeaderForPartition
	}
	return r.leader, nil
}

// IsLeaderChange reports whether a refusal means that the client should look for the
// partition's leader elsewhere.
func IsLeaderChange(err error) bool {
	return errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, kerr.FencedLeaderEpoch)
}

// LossyTruncations counts the times that a replica here has given up records which may have been acknowledged.
func (s *Manager) LossyTruncations() int64 { return s.doubtfulCuts }
