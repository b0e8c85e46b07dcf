package sharepartition

import (
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/share"
	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/core/share/inflight"
	"quipu/core/share/letter"
)

const (
	// MaxPartitions bounds the share-partitions that a node runs at one time.
	MaxPartitions = 100_000
	// maxKnownSettings bounds the groups whose resolved settings are kept.
	maxKnownSettings = 10_000
	// A description that starts share-partitions looks every describeInterval whether they have read their logs, up to describeWait.
	describeInterval, describeWait = 10 * time.Millisecond, 500 * time.Millisecond
)

// key names a share-partition.
type key struct {
	group     string
	partition ids.Partition
}

// Manager holds the share-partitions that a node runs. One is started when a member first fetches from it.
type Manager struct {
	// Letters writes the dead letters of all.
	Letters *letter.Sender

	env        env.Env
	guard      *guard.Guard
	node       *settings.Node
	cluster    *meta.Manager
	replicas   *replica.Manager
	peers      *share.Peers
	partitions map[key]*Partition
	settings   map[string]knownSettings
	// records counts those that all share-partitions have in memory.
	records int
	usage   Usage
	// buffers are those of the scans that have ended.
	buffers []*scanBuffer
}

// NewManager makes a manager, which serves the leader's side of peers.
func NewManager(cluster *meta.Manager, replicas *replica.Manager, peers *share.Peers) *Manager {
	m := &Manager{
		env: replicas.Env, guard: replicas.Guard, node: replicas.Settings, cluster: cluster, replicas: replicas, peers: peers,
		partitions: map[key]*Partition{}, settings: map[string]knownSettings{}, Letters: &letter.Sender{Cluster: cluster, Replicas: replicas, Peers: peers},
	}
	peers.Leader = func(request *share.Request, respond func(*share.Response)) {
		if request.Kind == share.Append {
			m.Letters.Append(request, respond)
		} else {
			m.describe(request, respond)
		}
	}
	return m
}

// Settings gives a group's settings as they are now. Resolving them costs more than a small fetch, so those last asked for are kept.
func (m *Manager) Settings(group string) *settings.Share {
	own := m.cluster.Image().GroupSettings[group]
	if len(own) == 0 {
		group = "" // no group has this id
	}
	known := m.settings[group]
	if known.resolved == nil || !maps.Equal(known.overrides, own) {
		if len(m.settings) >= maxKnownSettings {
			clear(m.settings)
		}
		known = knownSettings{own, &m.node.Group(own).Share}
		m.settings[group] = known
	}
	return known.resolved
}

// knownSettings is a group's settings, with what they were resolved from.
type knownSettings struct {
	overrides map[string]string
	resolved  *settings.Share
}

// Open gives a group's share-partition, which may have yet to load. It fails with an API error.
func (m *Manager) Open(group string, id ids.Partition) (*Partition, error) {
	leader, err := m.replicas.Leader(id, ids.NoEpoch)
	if err != nil {
		return nil, err
	}
	k := key{group, id}
	switch p := m.partitions[k]; {
	case p != nil && p.Err() == nil:
		return p, nil
	case p == nil && len(m.partitions) >= MaxPartitions:
		return nil, apierr.New(kerr.KafkaStorageError, "this node runs %d share-partitions, which is the limit", MaxPartitions)
	}
	m.partitions[k] = start(m, k, leader)
	return m.partitions[k], nil
}

// describe tells a group's coordinator of some of its share-partitions. One whose token the
// coordinator no longer has is made to find that out, since its offsets may have been reset.
func (m *Manager) describe(request *share.Request, respond func(*share.Response)) {
	for _, asked := range request.Described {
		if p := m.partitions[key{request.Group, asked.Partition}]; p != nil && p.store.token != asked.Token {
			p.Confirm(p.Ticket())
		}
	}
	deadline := m.env.Clock.Now() + describeWait
	var try func()
	try = func() {
		response, busy := &share.Response{}, false
		for _, asked := range request.Described {
			status, p := share.Status{Partition: asked.Partition, HighWatermark: ids.NoOffset}, m.partitions[key{request.Group, asked.Partition}]
			if leader, err := m.replicas.Leader(asked.Partition, ids.NoEpoch); err == nil {
				status.HighWatermark, status.LeaderEpoch = leader.HighWatermark(), leader.Epoch()
			}
			if request.Start {
				p, _ = m.Open(request.Group, asked.Partition) // without it there is less to tell
			}
			if p != nil && p.Err() == nil {
				p.describe(&status)
				busy = busy || p.Busy()
			}
			response.Statuses = append(response.Statuses, status)
		}
		if request.Start && busy && m.env.Clock.Now() < deadline {
			m.env.Clock.After(describeInterval, try)
		} else {
			respond(response)
		}
	}
	try()
}

// Usage is what a node's share-partitions have done, and hold now.
type Usage struct {
	inflight.Counts
	// DeadLetters counts those written, Dropped the records that were archived without one, and Removed
	// the offsets that retention or compaction took before they were settled.
	DeadLetters, Dropped, Removed int64

	Partitions, Paused                int
	InFlight, Waiting, WaitingLetters int
}

// Usage looks at every share-partition.
func (m *Manager) Usage() Usage {
	u := m.usage
	for _, p := range m.partitions { // a sum does not depend on the order
		var status share.Status
		p.describe(&status)
		u.Partitions, u.InFlight, u.Waiting, u.WaitingLetters = u.Partitions+1, u.InFlight+status.InFlight, u.Waiting+status.Waiting(), u.WaitingLetters+status.Letters
		if status.Paused != "" {
			u.Paused++
		}
	}
	return u
}
