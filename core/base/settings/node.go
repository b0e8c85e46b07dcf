package settings

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Node is a node's settings, resolved. The table in nodetable.go says what each does.
type Node struct {
	Rack, ReplicaSelector string
	// Security has the values without a listener's prefix. For what holds at a listener, see its own.
	Security
	// Listeners has at least one, in the order of the setting listeners.
	Listeners []*Listener
	Shares
	Quotas

	NumPartitions int
	// DefaultReplicationFactor, like the internal topics' factors, is 0 for the
	// lesser of 3 and the number of voters.
	DefaultReplicationFactor       int
	AutoCreateTopics, DeleteTopics bool

	ElectionTimeout                               time.Duration
	BrokerSessionTimeout, BrokerHeartbeatInterval time.Duration
	SnapshotEntries                               int
	MaxFeatureLevel                               int

	ReplicaLagTimeMax, ReplicaStaleTime time.Duration
	ReplicaFetchMaxBytes                int

	AutoLeaderRebalance          bool
	LeaderImbalanceCheckInterval time.Duration
	// LeaderThrottle and FollowerThrottle are in bytes a second, or Never.
	LeaderThrottle, FollowerThrottle int64

	MaxConnections, MaxConnectionsPerIP, QueuedRequestBytes int
	ConnectionsMaxIdle                                      time.Duration
	FetchMaxBytes, MaxFetchSessions                         int
	ProducerIDExpiration                                    time.Duration

	RetentionCheckInterval, CleanerBackoff, ScrubInterval time.Duration
	InitialTaskDelay                                      time.Duration
	CleanerMapBytes, ScrubBytesPerSecond, WriteAheadBytes int64

	OffsetsTopicPartitions, OffsetsTopicReplicationFactor, OffsetsTopicSegmentBytes int
	OffsetsRetention, OffsetsRetentionCheckInterval                                 time.Duration
	OffsetMetadataMaxBytes                                                          int

	GroupInitialRebalanceDelay, GroupMinSessionTimeout, GroupMaxSessionTimeout time.Duration
	GroupMigrationPolicy                                                       string
	GroupCoordinatorMaxBytes                                                   int64
	GroupMaxSize, ConsumerMaxSize                                              int
	ConsumerMinSessionTimeout, ConsumerMaxSessionTimeout                       time.Duration
	ConsumerMinHeartbeatInterval, ConsumerMaxHeartbeatInterval                 time.Duration

	TransactionTopicPartitions, TransactionTopicReplicationFactor, TransactionTopicSegmentBytes int
	// TransactionTopicMinISR is 0 for the same as other topics.
	TransactionTopicMinISR                           int
	TransactionMaxTimeout, TransactionalIDExpiration time.Duration
	TransactionCoordinatorBytes                      int64

	AuditFile      string
	AuditFileBytes int64
	AuditFiles     int

	// started is what the node was started with.
	started map[string]string
}

// NewNode checks and resolves the settings that a node is started with. Its error is
// [Problems], among which a name that is in no table is an [*UnknownError].
func NewNode(values map[string]string) (*Node, error) {
	if problems := append(checkEach(values, CheckAtStart), ConflictsAtStart(values)...); len(problems) > 0 {
		return nil, problems
	}
	n, _ := resolveAtStart(maps.Clone(values))
	return n, nil
}

// resolveAtStart gives a node with its listeners, and what is wrong with those.
func resolveAtStart(values map[string]string) (n *Node, problems Problems) {
	n = (&Node{started: values}).Live(nil)
	n.Listeners, problems = n.resolveListeners()
	return n, problems
}

// CheckAtStart says why a node cannot be started with the value, if it cannot.
func CheckAtStart(name, value string) error {
	if name == Cordon {
		return errCordonScope
	}
	return Nodes.Check(name, value)
}

// ConflictsAtStart finds the settings of a node that are each valid but do not go together.
func ConflictsAtStart(values map[string]string) Problems {
	n, ofListeners := resolveAtStart(values)
	problems := slices.Concat(n.groupConflicts(n.Group(nil), "group."), ofListeners, n.nodeSecurityConflicts(), n.Topic(nil, nil).conflicts("log.cleaner."))
	problems.requireBelow(namedDuration{"broker.heartbeat.interval.ms", n.BrokerHeartbeatInterval}, namedDuration{"broker.session.timeout.ms", n.BrokerSessionTimeout})
	problems.requireAtMost(namedDuration{"group.min.session.timeout.ms", n.GroupMinSessionTimeout}, namedDuration{"group.max.session.timeout.ms", n.GroupMaxSessionTimeout})
	return Nodes.keepRealConflicts(values, problems)
}

// WithoutEffect names the [NoEffect] settings that the node was started with, in order.
func (n *Node) WithoutEffect() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(n.started)), func(name string) bool { return nodeSetting(name).Support != NoEffect })
}

// FirstRetentionCheck is the wait before the first check, where later ones come at the interval.
func (n *Node) FirstRetentionCheck(interval time.Duration) time.Duration {
	if _, set := n.started[initialTaskDelay]; set {
		return n.InitialTaskDelay
	}
	return min(n.InitialTaskDelay, interval)
}

// Default returns the settings of a node that is started with none.
func Default() *Node {
	n, _ := resolveAtStart(nil)
	return n
}

// nodeSetting finds a node setting whose name has been checked.
func nodeSetting(name string) *Setting {
	s, _ := Nodes.Find(name)
	return s
}

// Live returns the node's settings with the cluster's live defaults laid over them.
func (n *Node) Live(clusterDefaults map[string]string) *Node {
	live := Nodes.resolve(Layers{{FromCluster, clusterDefaults}, n.Started()})
	live.started, live.Listeners = n.started, n.Listeners
	return live
}

// Started returns what the node was started with. The caller must not change it.
func (n *Node) Started() Layer { return Layer{FromStart, n.started} }

// StartedIn is Started for a member of a cluster. For the [ClusterWide] settings,
// only what the controller was started with counts.
func (n *Node) StartedIn(controllerStarted map[string]string) Layer {
	values := map[string]string{}
	for name, value := range n.started {
		if nodeSetting(name).Scope != ClusterWide {
			values[name] = value
		}
	}
	maps.Copy(values, controllerStarted)
	return Layer{FromStart, values}
}

// CheckClusterDefault says why a node setting cannot be given the value on all
// running nodes, if it cannot.
func CheckClusterDefault(name, value string) error {
	if name == Cordon {
		return errCordonScope
	}
	return checkLive(name, value)
}

func checkLive(name, value string) error {
	if err := Nodes.Check(name, value); err != nil {
		return err
	}
	if nodeSetting(name).Scope == AtStart {
		return fmt.Errorf("%s cannot change while a node runs: start the nodes with it", name)
	}
	return nil
}

// CheckNodeOverride says why a node setting cannot be given the value on one
// running node, if it cannot.
func CheckNodeOverride(name, value string) error {
	if err := checkLive(name, value); err != nil {
		return err
	}
	if Nodes.byName[name].Scope == ClusterWide {
		return fmt.Errorf("%s must be the same on all nodes: set it as the cluster's default", name)
	}
	return nil
}

// namedDuration is a setting's length of time, with its name for error messages.
type namedDuration struct {
	name   string
	length time.Duration
}

func (s namedDuration) String() string {
	return fmt.Sprintf("%s (%d)", s.name, s.length.Milliseconds())
}

func (p *Problems) requireAtMost(s, limit namedDuration) {
	if s.length > limit.length {
		p.Add(fmt.Errorf("%v must not be above %v", s, limit), s.name, limit.name)
	}
}

func (p *Problems) requireBelow(s, limit namedDuration) {
	if s.length >= limit.length {
		p.Add(fmt.Errorf("%v must be below %v", s, limit), s.name, limit.name)
	}
}

// StallTimeout is how long a node may hold up a partition, or go without the controller's
// metadata, before that is acted on. It ends before a session does, and outlasts an election.
func (n *Node) StallTimeout() time.Duration {
	return max(n.BrokerSessionTimeout*2/3, 3*n.ElectionTimeout)
}
