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
	"quipu/core/replication/throttle"
	"quipu/core/storage/log"
)

var (
	markStrayLog              = guard.NewMark("replica: the metadata does not account for a log")
	markReassignedWithoutCopy = guard.NewMark("replica: a log that was never copied is set aside after a reassignment")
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

// Config is what a Manager is made from.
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

// Manager is Kafka's ReplicaManager: it holds a node's replicas, and gives each its role from the metadata.
type Manager struct {
	Config
	// TrafficOf, unless it is nil, gives the counters to which followers add what consumers read.
	TrafficOf func(ids.Topic) *Traffic

	replicas       map[ids.Partition]*Replica
	sorted         []*Replica                 // by partition, or nil until it is next needed
	fetchers       map[ids.Node]*fetcher      // by the leader's node
	followerLinks  map[ids.Node]*followerLink // by the follower's node
	onBecomeLeader []func(*Leader)
	// The throttles slow what this node sends to, and fetches for, replicas that are far behind.
	leaderThrottle, followerThrottle throttle.Throttle
	// reserveTopics names the topics that may use some of the disk's reserve.
	reserveTopics []string
	// steppedDown has the partitions that this node has given up in their present leader
	// epochs, and tells whether it has asked for an election.
	steppedDown map[ids.Partition]bool
	// stalled is a replica whose durable end offset has stood at stalledAt for too long.
	stalled   *Replica
	stalledAt ids.Offset

	// lossyTruncations counts the times that a replica truncated records which may have been committed.
	lossyTruncations int64
	followerBytesOut int64

	// opening counts the logs that are still in their first recovery.
	opening int
	opened  func()
	stopped bool
}

// NewManager makes a manager that holds nothing yet. The node's registration must have
// been applied: before that, the metadata may trust it with what it has lost.
func NewManager(config Config) *Manager {
	return &Manager{
		Config:        config,
		replicas:      map[ids.Partition]*Replica{},
		fetchers:      map[ids.Node]*fetcher{},
		followerLinks: map[ids.Node]*followerLink{},

		steppedDown: map[ids.Partition]bool{},
	}
}

// OnBecomeLeader calls f whenever a replica starts to lead, before its first append.
func (m *Manager) OnBecomeLeader(f func(*Leader)) { m.onBecomeLeader = append(m.onBecomeLeader, f) }

// AllowDiskReserve lets a topic grow a little further than others on a full disk.
func (m *Manager) AllowDiskReserve(topic string) { m.reserveTopics = append(m.reserveTopics, topic) }

// Start opens every replica that the metadata puts on this node. Of the other logs on
// disk it deletes those that a deletion or a reassignment has given up, and sets the rest aside.
// It calls opened when every log has been recovered, or has failed to be.
func (m *Manager) Start(found []log.StoredLog, opened func()) {
	m.Logs.SetRegistered(m.BrokerEpoch)
	if m.DataDirIsNewer {
		m.lossyTruncations++
		m.Env.Log.Warn("the cluster was restored from older copies than this node's logs, which are set aside: acknowledged records may have been lost")
	}
	m.updateAll()
	for _, stored := range found {
		switch p := stored.Partition; {
		case m.replicas[p] != nil:
		case m.Cluster.Image().Released(m.Self, p, stored.Topic):
			m.removeLog(p, stored.Topic)
		default:
			m.Guard.Cover(markStrayLog)
			m.Env.Log.Warn("the cluster's metadata does not account for a log on this node", "topic", stored.Topic, "partition", p.Index, "id", p.Topic)
			m.Logs.Remove(p, log.SetAside)
		}
	}
	m.opened = opened
	m.maybeReportOpened()
}

func (m *Manager) maybeReportOpened() {
	if opened := m.opened; opened != nil && m.opening == 0 {
		m.opened = nil
		opened()
	}
}

// Apply brings the replicas in line with a change to the metadata.
func (m *Manager) Apply(delta meta.Delta) {
	if m.stopped {
		return
	}
	if delta.Nodes || delta.All {
		m.updateFetchers()
	}
	if delta.All {
		m.updateAll()
		return
	}
	for _, topic := range delta.Deleted {
		for index := range topic.Partitions {
			m.removeReplica(ids.Partition{Topic: topic.ID, Index: int32(index)})
		}
	}
	for _, id := range delta.Reconfigured {
		if topic := m.Cluster.Image().TopicByID(id); topic != nil {
			m.updateTopic(topic)
		}
	}
	m.updatePartitions(delta.Partitions)
	if delta.Nodes {
		m.ReevaluateLeaders()
	}
}

// ReevaluateLeaders lets the leaders, and the followers that consumers may read from, act on a change
// among the nodes, or in this node's contact with the controller.
func (m *Manager) ReevaluateLeaders() {
	for _, r := range m.sortedReplicas() {
		if r.leader != nil {
			r.leader.reevaluate()
		} else if r.steppedDown() {
			r.maybeAskForElection()
		} else if r.follower != nil && m.servesFromFollowers() {
			r.follower.maybeFetch()
		}
	}
}

func (m *Manager) updateAll() {
	image := m.Cluster.Image()
	live := m.Settings.Live(image.DefaultsFor(m.Self))
	m.Logs.Configure(live)
	m.leaderThrottle.SetRate(m.Env.Clock, live.LeaderThrottle)
	m.followerThrottle.SetRate(m.Env.Clock, live.FollowerThrottle)
	for _, r := range m.sortedReplicas() {
		if image.Partition(r.id) == nil {
			m.removeReplica(r.id)
		}
	}
	for _, topic := range image.Topics() {
		m.updateTopic(topic)
	}
}

func (m *Manager) updateTopic(topic *meta.Topic) {
	resolved := m.topicSettings(topic)
	for index := range topic.Partitions {
		m.updateReplica(topic, int32(index), resolved)
	}
}

func (m *Manager) updatePartitions(partitions []ids.Partition) {
	resolved := map[ids.Topic]*settings.Topic{}
	for _, p := range partitions {
		topic := m.Cluster.Image().TopicByID(p.Topic)
		if topic == nil {
			continue
		}
		if resolved[p.Topic] == nil {
			resolved[p.Topic] = m.topicSettings(topic)
		}
		m.updateReplica(topic, p.Index, resolved[p.Topic])
	}
}

func (m *Manager) topicSettings(topic *meta.Topic) *settings.Topic {
	resolved := m.Settings.Topic(m.Cluster.Image().DefaultsFor(m.Self), topic.Settings)
	resolved.WriteCaching = topic.WriteCaching()
	return resolved
}

func (m *Manager) updateReplica(topic *meta.Topic, index int32, resolved *settings.Topic) {
	p, state := ids.Partition{Topic: topic.ID, Index: index}, topic.Partitions[index]
	if !slices.Contains(state.Replicas, m.Self) {
		m.removeReplica(p)
		return
	}
	r := m.replicas[p]
	if r == nil {
		r = openReplica(m, p, topic, resolved)
		m.replicas[p], m.sorted = r, nil
	}
	r.applyMetadata(state, resolved, m.Cluster.Image().MinISR(p))
}

func (m *Manager) removeReplica(p ids.Partition) {
	if r := m.replicas[p]; r != nil {
		delete(m.replicas, p)
		m.sorted = nil
		r.close()
		m.removeLog(p, r.topic)
	}
}

// removeLog is for a log whose topic was deleted, or whose partition was reassigned to other nodes.
func (m *Manager) removeLog(p ids.Partition, topic string) {
	state := m.Cluster.Image().Partition(p)
	unaccounted := state != nil && slices.Contains(state.Unaccounted, m.Self)
	if unaccounted {
		m.Guard.Cover(markReassignedWithoutCopy)
		m.Env.Log.Warn("a partition has moved away without this node's log being copied", "topic", topic, "partition", p.Index)
	}
	m.Logs.Remove(p, log.Disposal(unaccounted))
}

func (m *Manager) sortedReplicas() []*Replica {
	if m.sorted == nil {
		m.sorted = slices.SortedFunc(maps.Values(m.replicas), func(a, b *Replica) int { return a.id.Compare(b.id) })
	}
	return m.sorted
}

// Stop ends all leading and following, and leaves the logs to be closed. It
// reports whether the metadata knows of every loss that this process has seen.
func (m *Manager) Stop() (allReported bool) {
	m.stopped, m.opened, allReported = true, nil, true
	for _, r := range m.sortedReplicas() {
		allReported = allReported && r.health != reportingFailure
		r.close()
	}
	for _, node := range slices.Sorted(maps.Keys(m.fetchers)) {
		m.fetchers[node].link.Close()
	}
	for _, node := range slices.Sorted(maps.Keys(m.followerLinks)) {
		m.followerLinks[node].close()
	}
	return allReported
}

// Leader finds the leader that a client wants to write to. The epoch is the one that the
// client believes in (KIP-320), or ids.NoEpoch. It fails with an API error.
func (m *Manager) Leader(p ids.Partition, epoch ids.LeaderEpoch) (*Leader, error) {
	r := m.replicas[p]
	if r == nil {
		if m.Cluster.Image().Partition(p) == nil {
			return nil, kerr.UnknownTopicOrPartition
		}
		return nil, kerr.NotLeaderForPartition
	}
	if epoch != ids.NoEpoch && m.Guard.Enabled(fetchFencing) {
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

// Reader is [Manager.Leader] for a caller that only reads. With an error it is nil.
func (m *Manager) Reader(p ids.Partition, epoch ids.LeaderEpoch) (Reader, error) {
	leader, err := m.Leader(p, epoch)
	if err != nil {
		return nil, err
	}
	return leader, nil
}

// LeaderHint gives the node and the leader epoch that a response may name to a client that asked
// in the wrong place (KIP-951). The node is nil if there is no leader that is worth naming.
func (m *Manager) LeaderHint(p ids.Partition) (*meta.Node, ids.LeaderEpoch) {
	image := m.Cluster.Image()
	state := image.Partition(p)
	if state == nil || state.Leader == ids.NoNode || m.SteppedDown(p) {
		return nil, ids.NoEpoch
	}
	return image.Node(state.Leader), state.LeaderEpoch
}

// IsLeaderChange reports whether an API error means that the client should look for the
// partition's leader elsewhere.
func IsLeaderChange(err error) bool {
	return errors.Is(err, kerr.NotLeaderForPartition) || errors.Is(err, kerr.FencedLeaderEpoch)
}

// LossyTruncations counts the times that a replica here has truncated records which may have been acknowledged.
func (m *Manager) LossyTruncations() int64 { return m.lossyTruncations }
