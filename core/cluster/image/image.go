package image

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// Image is the cluster's state. Only Apply changes it. What its methods return
// is shared: read it, and do not hold a list across a turn of the loop.
type Image struct {
	State

	// The rest follows from State.
	byName         map[string]*Topic // by collisionKey
	byID           map[ids.Topic]*Topic
	load           load
	partitionCount int
}

// State is the part of an image that a snapshot holds.
type State struct {
	ClusterID string `cbor:"1,keyasint"`
	// Voters are the nodes that founded the cluster, in order.
	Voters []ids.Node `cbor:"2,keyasint"`
	// NodeList is sorted by id, and TopicList by name.
	NodeList  []*Node  `cbor:"3,keyasint,omitempty"`
	TopicList []*Topic `cbor:"4,keyasint,omitempty"`

	// Defaults are the live settings for all nodes, NodeSettings those for one,
	// and Groups those of consumer groups. A map of settings is replaced, never
	// changed in place.
	Defaults      map[string]string              `cbor:"5,keyasint,omitempty"`
	NodeSettings  map[ids.Node]map[string]string `cbor:"6,keyasint"`
	GroupSettings map[string]map[string]string   `cbor:"7,keyasint"`
	// StaticSettings is what the controller was started with, of the settings on which
	// all nodes must agree.
	StaticSettings map[string]string `cbor:"8,keyasint,omitempty"`

	LastBrokerEpoch ids.BrokerEpoch `cbor:"9,keyasint"`
	NextProducerID  ids.Producer    `cbor:"10,keyasint"`
	// ResultCaches hold the results of each node's recent requests.
	ResultCaches map[ids.Node]*ResultCache `cbor:"11,keyasint"`
	// DeletedTopics are of the topics deleted last, by name. Deletions numbers them.
	DeletedTopics map[string]DeletedTopic `cbor:"12,keyasint,omitempty"`
	DeletionCount uint64                  `cbor:"13,keyasint,omitempty"`
	// FeatureLevel is 0 at the initial level, whose snapshots are the first release's.
	FeatureLevel feature.Level `cbor:"14,keyasint,omitempty"`

	// DeletedTopicIDs are the ids of the topics deleted last, from feature.Durability on. The latest comes last.
	DeletedTopicIDs []ids.Topic `cbor:"15,keyasint,omitempty"`

	// UnregisteredEpochs has the last epoch of each node that was unregistered, so that a late
	// copy of its first registration does not bring it back.
	UnregisteredEpochs map[ids.Node]ids.BrokerEpoch `cbor:"20,keyasint,omitempty"`

	Access Access `cbor:"30,keyasint,omitempty"`
}

// Node is a node's latest registration. It is replaced, never changed in place.
type Node struct {
	ID    ids.Node        `cbor:"1,keyasint"`
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// IncarnationID is a random number that tells the registered process from any other.
	IncarnationID uint64 `cbor:"3,keyasint"`
	// Fenced says that the controller has lost touch with the node.
	Fenced bool `cbor:"4,keyasint,omitempty"`
	// InControlledShutdown says that the node is shutting down, and has handed over its work.
	InControlledShutdown bool   `cbor:"5,keyasint,omitempty"`
	ClientAddress        string `cbor:"6,keyasint,omitempty"`
	PeerAddress          string `cbor:"7,keyasint,omitempty"`
	Rack                 string `cbor:"8,keyasint,omitempty"`
}

// Available reports whether the node may lead and be in an ISR. A nil one may not.
func (n *Node) Available() bool { return n != nil && !n.Fenced && !n.InControlledShutdown }

// Topic is a topic and its partitions.
type Topic struct {
	Name       string            `cbor:"1,keyasint"`
	ID         ids.Topic         `cbor:"2,keyasint"`
	Partitions []*Partition      `cbor:"3,keyasint"`
	Settings   map[string]string `cbor:"4,keyasint,omitempty"`
	// InheritedProducersBelow says that a producer with a lower id may have written to a
	// deleted topic of this name, and so may arrive in the middle of its sequence.
	InheritedProducersBelow ids.Producer `cbor:"5,keyasint,omitempty"`

	policy electionPolicy
}

// Partition says who holds a partition and who may lead it. It is replaced,
// never changed in place. Its lists of nodes are all in the order of Replicas.
type Partition struct {
	Replicas []ids.Node `cbor:"1,keyasint"`
	// ISR, Eligible and LastKnownELR share no node. The last two are empty unless
	// the ISR is under its minimum.
	ISR          []ids.Node `cbor:"2,keyasint,omitempty"`
	ELR          []ids.Node `cbor:"3,keyasint,omitempty"`
	LastKnownELR []ids.Node `cbor:"4,keyasint,omitempty"`
	// Stale replicas were away too long, are damaged, or are older copies. Only an election
	// of last resort can choose one. Each must discard its log before it fetches, and stays
	// stale until it is in the ISR again. One may be last known too, but is in no other list.
	Stale []ids.Node `cbor:"5,keyasint,omitempty"`

	// Leader is in the ISR, or is ids.NoNode.
	Leader         ids.Node           `cbor:"6,keyasint"`
	LeaderEpoch    ids.LeaderEpoch    `cbor:"7,keyasint"`
	PartitionEpoch ids.PartitionEpoch `cbor:"8,keyasint"`
	// PossibleLossEpoch is the leader epoch of the last election that may have lost
	// committed records, or ids.NoEpoch.
	PossibleLossEpoch ids.LeaderEpoch `cbor:"9,keyasint"`
	// LogInfos are what replicas have said of their logs since the last election.
	// A new one does not raise Epoch.
	LogInfos []LogInfo `cbor:"10,keyasint,omitempty"`

	// Reassignment is nil unless the assignment is changing. Replicas then has the new
	// assignment first, and after it the replicas that are to go.
	Reassignment *Reassignment `cbor:"11,keyasint,omitempty"`
	// FormerReplicas are the nodes that moves have taken the partition from, in no order.
	FormerReplicas []ids.Node `cbor:"12,keyasint,omitempty"`

	// The rest is from feature.Durability on.

	// RestartedELR are the eligible replicas whose logs have been recovered since they were
	// in the ISR. Each must compare its log with the running replicas before it leads.
	RestartedELR []ids.Node `cbor:"13,keyasint,omitempty"`
	// Departures are of the replicas that were once known to hold all that was
	// committed, and no longer are. The latest comes last.
	Departures []Departure `cbor:"14,keyasint,omitempty"`
	// PartialElectionEpoch is the leader epoch of the last election that chose among restarted
	// replicas without hearing every eligible one, or 0.
	PartialElectionEpoch ids.LeaderEpoch `cbor:"15,keyasint,omitempty"`
	// LogStartOffset is the highest log start offset that the last comparison of logs heard
	// of. Its winner may not have known that the records below were deleted.
	LogStartOffset ids.Offset `cbor:"16,keyasint,omitempty"`
	// Unaccounted are the nodes, in no order, whose logs may have records that the leader never
	// had: an election in doubt passed them over, or they are from a run that the cluster cannot
	// place. Until its node is in the ISR again, such a log is not deleted, even after a move.
	Unaccounted []ids.Node `cbor:"17,keyasint,omitempty"`
}

// Departure says that a replica held all that was committed until some time in a leader epoch.
type Departure struct {
	Node        ids.Node        `cbor:"1,keyasint"`
	LeaderEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
}

// New makes the image of a cluster that has just been founded.
func New(clusterID string, voters []ids.Node, level feature.Level) *Image {
	if level == feature.Initial {
		level = 0
	}
	return fromState(State{
		FeatureLevel:  level,
		ClusterID:     clusterID,
		Voters:        voters,
		NodeSettings:  map[ids.Node]map[string]string{},
		GroupSettings: map[string]map[string]string{},
		ResultCaches:  map[ids.Node]*ResultCache{},
	})
}

// leveledSnapshot is the form of a snapshot above the initial level. It is an array
// where the first release expects a map, so that release fails on it. It would
// otherwise skip the fields that it does not know, and go on by its own rules.
type leveledSnapshot struct {
	_     struct{} `cbor:",toarray"`
	Level feature.Level
	State []byte
}

// Snapshot encodes the image. Equal images give equal bytes.
func (im *Image) Snapshot() []byte {
	state := codec.Marshal(&im.State)
	if im.Level() == feature.Initial {
		return state
	}
	return codec.Marshal(leveledSnapshot{Level: im.Level(), State: state})
}

// Restore decodes a snapshot.
func Restore(snapshot []byte) (*Image, error) {
	if leveled := new(leveledSnapshot); codec.Unmarshal(snapshot, leveled) == nil {
		if leveled.Level > feature.Highest {
			return nil, fmt.Errorf("the cluster has feature level %d, and this release of Quipu knows only %d: run a later one", leveled.Level, feature.Highest)
		}
		snapshot = leveled.State
	}
	var state State
	if err := codec.Unmarshal(snapshot, &state); err != nil {
		return nil, fmt.Errorf("decoding a snapshot of the metadata: %w", err)
	}
	return fromState(state), nil
}

func fromState(state State) *Image {
	im := &Image{State: state, byName: map[string]*Topic{}, byID: map[ids.Topic]*Topic{}, load: newLoad()}
	for _, topic := range im.TopicList {
		im.indexTopic(topic)
	}
	return im
}

func (im *Image) indexTopic(topic *Topic) {
	topic.policy = im.policyFor(topic.Settings)
	im.byName[collisionKey(topic.Name)], im.byID[topic.ID] = topic, topic
	im.countPartitions(topic.Partitions, 1)
}

// countPartitions adds partitions to the totals, or with a step of -1 takes them off.
func (im *Image) countPartitions(partitions []*Partition, step int) {
	for _, p := range partitions {
		im.partitionCount += step
		im.load.add(p.TargetReplicas(), step)
	}
}

// Nodes lists every node that has registered and not been removed, by id.
func (im *Image) Nodes() []*Node { return im.NodeList }

// Node returns a node, or nil if it is not among those.
func (im *Image) Node(id ids.Node) *Node {
	if i, found := im.findNode(id); found {
		return im.NodeList[i]
	}
	return nil
}

func (im *Image) findNode(id ids.Node) (int, bool) {
	return slices.BinarySearchFunc(im.NodeList, id, func(n *Node, id ids.Node) int { return cmp.Compare(n.ID, id) })
}

func (im *Image) putNode(node Node) {
	if i, found := im.findNode(node.ID); found {
		im.NodeList[i] = &node
	} else {
		im.NodeList = slices.Insert(im.NodeList, i, &node)
	}
}

// Topics lists the topics by name.
func (im *Image) Topics() []*Topic { return im.TopicList }

// Topic returns the topic of that name, or nil.
func (im *Image) Topic(name string) *Topic {
	if topic := im.byName[collisionKey(name)]; topic != nil && topic.Name == name {
		return topic
	}
	return nil
}

func (im *Image) findTopic(name string) int {
	i, _ := slices.BinarySearchFunc(im.TopicList, name, func(t *Topic, name string) int { return strings.Compare(t.Name, name) })
	return i
}

// TopicByID returns the topic with that id, or nil.
func (im *Image) TopicByID(id ids.Topic) *Topic { return im.byID[id] }

// Partition returns a partition, or nil if there is no such.
func (im *Image) Partition(id ids.Partition) *Partition {
	topic := im.byID[id.Topic]
	if topic == nil || id.Index < 0 || int(id.Index) >= len(topic.Partitions) {
		return nil
	}
	return topic.Partitions[id.Index]
}

// Partitions yields every partition, in order of topic name and index.
func (im *Image) Partitions(yield func(ids.Partition, *Partition) bool) {
	for _, topic := range im.TopicList {
		for i, p := range topic.Partitions {
			if !yield(ids.Partition{Topic: topic.ID, Index: int32(i)}, p) {
				return
			}
		}
	}
}

// MinISR is how many replicas a partition needs in sync to commit records, or 0
// if there is no such partition. It is the same on every node, whatever each
// was started with, so use it in place of the node's own setting.
func (im *Image) MinISR(id ids.Partition) int {
	p := im.Partition(id)
	if p == nil {
		return 0
	}
	return im.byID[id.Topic].policy.minISR(p.ReplicationFactor())
}

// AllowsUncleanElection reports whether a topic allows unclean elections.
func (im *Image) AllowsUncleanElection(id ids.Topic) bool {
	topic := im.byID[id]
	return topic != nil && topic.policy.unclean
}

// DefaultsFor gives the live settings in force on a node: its own, laid over
// the cluster's.
func (im *Image) DefaultsFor(node ids.Node) map[string]string {
	if len(im.NodeSettings[node]) == 0 {
		return im.Defaults
	}
	merged := map[string]string{}
	maps.Copy(merged, im.Defaults)
	maps.Copy(merged, im.NodeSettings[node])
	return merged
}
