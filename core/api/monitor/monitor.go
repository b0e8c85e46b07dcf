package monitor

import (
	"maps"
	"slices"
	"time"

	"quipu/core/api/clientquota"
	"quipu/core/api/fetch"
	"quipu/core/api/produce"
	"quipu/core/api/sharefetch"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/rpc"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/txn"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/share/sharepartition"
	"quipu/core/storage/log"
)

// Config is the parts of a broker that are monitored.
type Config struct {
	Cluster      *meta.Manager
	Replicas     *replica.Manager
	Produce      *produce.Handler
	Groups       *group.Coordinator
	Transactions *txn.Coordinator
	Fetch        *fetch.Handler
	Quotas       *clientquota.Manager

	SharePartitions *sharepartition.Manager
	ShareFetch      *sharefetch.Handler
}

// Monitor watches one run of a node. Its methods belong on the loop, and what they
// return may leave it.
type Monitor struct {
	Config
	// Clients is nil until the client port is open.
	Clients *wire.Server

	// caughtUp says that all of the node's replicas have been in sync at some time in this run.
	caughtUp bool
	started  time.Duration
	traffic  map[ids.Topic]*replica.Traffic
	// deletedTraffic is the traffic of topics that have been deleted.
	deletedTraffic replica.Traffic
	events         eventLog
	offline        offlineLog
	peers          *rpc.Endpoint[Query, Result]
}

// New starts to watch. Call it before the replicas start.
func New(config Config) *Monitor {
	replicas := config.Replicas
	m := &Monitor{Config: config, started: replicas.Env.Clock.Now(), traffic: map[ids.Topic]*replica.Traffic{}}
	m.events = newEventLog(replicas.Env.Log, replicas.Self, config.Cluster)
	m.peers = m.newEndpoint()
	m.offline.Config = config
	m.offline.applyMetadata(meta.Delta{All: true})
	replicas.OnBecomeLeader(func(leader *replica.Leader) { leader.CountTrafficIn(m.trafficOf(leader.Partition().Topic)) })
	replicas.TrafficOf = m.trafficOf
	return m
}

func (m *Monitor) trafficOf(topic ids.Topic) *replica.Traffic {
	if m.traffic[topic] == nil {
		m.traffic[topic] = &replica.Traffic{}
	}
	return m.traffic[topic]
}

// ApplyMetadata counts and logs what a change to the metadata means for an operator.
func (m *Monitor) ApplyMetadata(change meta.Delta) {
	for _, topic := range change.Deleted {
		addTraffic(&m.deletedTraffic, m.traffic[topic.ID])
		delete(m.traffic, topic.ID)
	}
	m.events.applyMetadata(change)
	m.offline.applyMetadata(change)
}

func addTraffic(sum, traffic *replica.Traffic) {
	if traffic != nil {
		sum.RecordsIn += traffic.RecordsIn
		sum.BytesIn += traffic.BytesIn
		sum.BytesOut += traffic.BytesOut
	}
}

// Status is a node's state in a few numbers.
type Status struct {
	Uptime  time.Duration   `cbor:"1,keyasint,omitempty"`
	Voting  bool            `cbor:"2,keyasint,omitempty"`
	Disk    log.DiskUsage   `cbor:"3,keyasint"`
	Traffic replica.Traffic `cbor:"4,keyasint"`
	// These count replicas.
	Replicas int `cbor:"5,keyasint,omitempty"`
	Leading  int `cbor:"6,keyasint,omitempty"`
	Failed   int `cbor:"7,keyasint,omitempty"`
	// Bytes is what their logs take.
	Bytes int64 `cbor:"8,keyasint,omitempty"`
	// Over the partitions that are led here, Ahead is the greatest lag of a follower, and Unstable
	// the greatest distance from the last stable offset to the high watermark.
	Ahead    ids.Offset `cbor:"9,keyasint,omitempty"`
	Unstable ids.Offset `cbor:"10,keyasint,omitempty"`
}

// status sums up the node's replicas, and passes each to visit on the way.
func (m *Monitor) status(visit func(replica.Status)) Status {
	s := Status{Uptime: m.Replicas.Env.Clock.Now() - m.started, Voting: m.Cluster.IsVoter(), Disk: m.Replicas.Logs.DiskUsage(), Traffic: m.deletedTraffic}
	for _, traffic := range m.traffic { // a sum does not depend on the order
		addTraffic(&s.Traffic, traffic)
	}
	for state := range m.Replicas.Statuses {
		visit(state)
		s.Replicas++
		s.Bytes += state.Bytes
		if state.Failed {
			s.Failed++
		}
		if bounds := state.Bounds; state.Leading {
			s.Leading++
			s.Ahead, s.Unstable = max(s.Ahead, state.MaxFollowerLag), max(s.Unstable, bounds.HighWatermark-bounds.LastStableOffset)
		}
	}
	return s
}

// Report is all that a node knows by itself, for its metrics.
type Report struct {
	Status
	Changes
	Clients wire.Usage
	// Topics has those with a replica here, or that have had a leader here.
	Topics map[ids.Topic]TopicReport
	// ProduceErrors counts produced batches that got an error, by its code.
	ProduceErrors     map[int16]int64
	OpenTransactions  int
	OldestTransaction time.Duration
	// GroupBytes is how much of GroupBytesLimit the groups take.
	GroupBytes, GroupBytesLimit int64

	Shares        sharepartition.Usage
	ShareSessions int

	Quotas clientquota.Usage
	// Redirects counts the consumers that were sent to followers, and FollowerBytesOut what was read from those here.
	Redirects, FollowerBytesOut int64
}

// TopicReport is one node's share of a topic.
type TopicReport struct {
	replica.Traffic
	Bytes int64
}

// Report reads every counter, and looks at every replica.
func (m *Monitor) Report() Report {
	r := Report{Changes: m.events.Changes, Clients: m.Clients.Usage(), ProduceErrors: m.Produce.ErrorCounts(), Topics: map[ids.Topic]TopicReport{}}
	r.DoubtfulElections += m.Replicas.LossyTruncations()
	for topic, traffic := range m.traffic {
		r.Topics[topic] = TopicReport{Traffic: *traffic}
	}
	r.Status = m.status(func(state replica.Status) {
		topic := r.Topics[state.Partition.Topic]
		topic.Bytes += state.Bytes
		r.Topics[state.Partition.Topic] = topic
	})
	r.OpenTransactions, r.OldestTransaction = m.Transactions.OpenTransactions()
	r.GroupBytes, r.GroupBytesLimit = m.Groups.Memory()
	r.Shares, r.ShareSessions = m.SharePartitions.Usage(), m.ShareFetch.Sessions()
	r.Quotas, r.Redirects, r.FollowerBytesOut = m.Quotas.Usage(), m.Fetch.Redirects(), m.Replicas.FollowerBytesOut()
	return r
}

// Layout is a copy of what the metadata says of nodes and topics.
type Layout struct {
	Cluster          string
	Self, Controller ids.Node
	// Age is how long ago the node's metadata was last known to be current.
	Age   time.Duration
	Nodes []*meta.Node
	// Topics is sorted by name.
	Topics []Topic
}

// LostController reports that the node knows no controller. Nothing then tells it of
// nodes that fail or leaders that change, so the layout is only how things last were.
func (l *Layout) LostController() bool { return l.Controller == ids.NoNode }

// Topic is a topic in a [Layout].
type Topic struct {
	Name       string
	ID         ids.Topic
	Settings   map[string]string
	Partitions []Partition
}

// Partition names one of the topic's partitions.
func (t *Topic) Partition(index int) ids.Partition {
	return ids.Partition{Topic: t.ID, Index: int32(index)}
}

// Partition is a partition in a [Layout].
type Partition struct {
	*meta.Partition
	MinISR int
	// Waits says what an offline partition is waiting for.
	Waits string
}

// Offline reports that the partition can be neither written nor read.
func (p Partition) Offline() bool { return p.Leader == ids.NoNode }

// UnderReplicated reports that it has a leader, and fewer replicas in sync than it
// should. Those that a reassignment is adding do not count.
func (p Partition) UnderReplicated() bool { return !p.Offline() && len(p.ISR) < p.ReplicationFactor() }

// UnderMinISR reports that it has a leader, and refuses writes with acks=all.
func (p Partition) UnderMinISR() bool { return !p.Offline() && len(p.ISR) < p.MinISR }

// Layout copies the metadata. Nodes and partitions are never changed in place, so
// it is enough to copy the pointers to them.
func (m *Monitor) Layout() Layout {
	image := m.Cluster.Image()
	l := Layout{Cluster: image.ClusterID, Self: m.Replicas.Self, Controller: m.Cluster.Controller(), Age: m.Cluster.ImageAge(), Nodes: slices.Clone(image.Nodes())}
	if m.Cluster.CutOff() { // it may hear a controller, but learns nothing from it
		l.Controller = ids.NoNode
	}
	for _, topic := range image.Topics() {
		partitions := make([]Partition, len(topic.Partitions))
		for i, state := range topic.Partitions {
			partitions[i] = Partition{Partition: state, MinISR: image.MinISR(ids.Partition{Topic: topic.ID, Index: int32(i)})}
			if state.Leader == ids.NoNode {
				partitions[i].Waits = image.WhyLeaderless(state).Explain(topic.Name)
			}
		}
		l.Topics = append(l.Topics, Topic{topic.Name, topic.ID, maps.Clone(topic.Settings), partitions})
	}
	return l
}
