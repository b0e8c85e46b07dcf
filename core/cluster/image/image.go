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
	"quipu/core/protocol/quota"
)

// Image is the cluster's metadata at one index of the Raft log, as MetadataImage is in KRaft. Only Apply
// changes it.
//
// What its methods return is shared with the image: do not change it, and do not keep a slice beyond the
// present turn of the event loop.
type Image struct {
	State

	// The rest are indexes, rebuilt from State.
	byName         map[string]*Topic // by collisionKey
	byID           map[ids.Topic]*Topic
	load           load
	partitionCount int
}

// State is the part of an image that a snapshot holds.
//
// Invariants, checked as each record is applied (invariants.go):
//   - FeatureLevel never falls.
//   - A node's broker epoch never falls, and is at most LastBrokerEpoch.
type State struct {
	ClusterID string `cbor:"1,keyasint"`
	// Voters are the nodes that are meant to vote, sorted by id. The list is replaced, never changed in place.
	Voters []ids.Node `cbor:"2,keyasint"`
	// NodeList is sorted by id, and TopicList by name.
	NodeList  []*Node  `cbor:"3,keyasint,omitempty"`
	TopicList []*Topic `cbor:"4,keyasint,omitempty"`

	// Defaults are the dynamic settings of all nodes (KIP-226), NodeSettings those of one node, and
	// GroupSettings those of consumer groups. A map of settings is replaced, never changed in place.
	Defaults      map[string]string              `cbor:"5,keyasint,omitempty"`
	NodeSettings  map[ids.Node]map[string]string `cbor:"6,keyasint"`
	GroupSettings map[string]map[string]string   `cbor:"7,keyasint"`
	// StaticSettings are the controller's start-up values of the settings on which all nodes must agree. See
	// [PublishStaticSettings].
	StaticSettings map[string]string `cbor:"8,keyasint,omitempty"`

	LastBrokerEpoch ids.BrokerEpoch `cbor:"9,keyasint"`
	NextProducerID  ids.Producer    `cbor:"10,keyasint"`
	// ResultCaches hold the results of each node's recent requests.
	ResultCaches map[ids.Node]*ResultCache `cbor:"11,keyasint"`
	// DeletedTopics are the most recently deleted topics, by name. DeletionCount counts all deletions ever.
	DeletedTopics map[string]DeletedTopic `cbor:"12,keyasint,omitempty"`
	DeletionCount uint64                  `cbor:"13,keyasint,omitempty"`
	// FeatureLevel is Kafka's metadata.version. It is 0 at feature.Initial, so that snapshots are then the
	// first release's byte for byte. Read it with [Image.Level].
	FeatureLevel feature.Level `cbor:"14,keyasint,omitempty"`

	// DeletedTopicIDs are the ids of the most recently deleted topics, oldest first. They are kept from
	// feature.Durability on.
	DeletedTopicIDs []ids.Topic `cbor:"15,keyasint,omitempty"`

	// UnregisteredEpochs has the last broker epoch of each unregistered node, so that a delayed copy of its
	// first registration does not bring it back.
	UnregisteredEpochs map[ids.Node]ids.BrokerEpoch `cbor:"20,keyasint,omitempty"`

	// VotersEpoch is 0 while the voters are those that founded the cluster, and rises with each change.
	// VoterChange is the last of those, until Raft's members have followed it.
	VotersEpoch int64        `cbor:"40,keyasint,omitempty"`
	VoterChange *ChangeVoter `cbor:"41,keyasint,omitempty"`
	// FirstLeaderEpoch is where a new partition starts, and FirstProducerID the first id since the last [Recover].
	// Both are 0 in a cluster that has had none.
	FirstLeaderEpoch ids.LeaderEpoch `cbor:"42,keyasint,omitempty"`
	FirstProducerID  ids.Producer    `cbor:"43,keyasint,omitempty"`

	Access Access `cbor:"30,keyasint,omitempty"`

	Quotas quota.Table `cbor:"55,keyasint,omitempty"`
}

// Node is a broker's latest registration (KIP-631). It is replaced, never changed in place.
type Node struct {
	ID ids.Node `cbor:"1,keyasint"`
	// Epoch is the broker epoch. Each registration gets one that is higher than any before it in the cluster.
	Epoch ids.BrokerEpoch `cbor:"2,keyasint"`
	// IncarnationID is a random number that identifies the process. An incarnation is one run of a node, from
	// its start to its exit.
	IncarnationID uint64 `cbor:"3,keyasint"`
	// Fenced says that the node's session with the controller has expired, or that its process has gone.
	Fenced bool `cbor:"4,keyasint,omitempty"`
	// InControlledShutdown says that the node has given up its leaderships and left every ISR, in order to
	// stop.
	InControlledShutdown bool   `cbor:"5,keyasint,omitempty"`
	ClientAddress        string `cbor:"6,keyasint,omitempty"`
	PeerAddress          string `cbor:"7,keyasint,omitempty"`
	Rack                 string `cbor:"8,keyasint,omitempty"`
	// Endpoints has the node's named listeners, from feature.Listeners on. See [Node.AddressFor].
	Endpoints []Endpoint `cbor:"9,keyasint,omitempty"`
}

// Available reports whether the node may lead and be in an ISR: it is neither fenced nor in controlled shutdown
// (KIP-841). A nil node is not available.
func (n *Node) Available() bool { return n != nil && !n.Fenced && !n.InControlledShutdown }

// Topic is a topic and its partitions.
type Topic struct {
	Name       string            `cbor:"1,keyasint"`
	ID         ids.Topic         `cbor:"2,keyasint"`
	Partitions []*Partition      `cbor:"3,keyasint"`
	Settings   map[string]string `cbor:"4,keyasint,omitempty"`
	// InheritedProducersBelow is 0 unless a deleted topic had this name. A producer with a lower id may have
	// written to that one, so its first batch here may have any sequence number.
	InheritedProducersBelow ids.Producer `cbor:"5,keyasint,omitempty"`

	policy electionPolicy
}

// Partition says which nodes hold a partition and which may lead it, as PartitionRegistration does in KRaft. It
// is replaced, never changed in place. Lists of nodes are in the order of Replicas unless noted.
//
// Invariants, checked whenever one is made or replaced (invariants.go):
//   - Leader is ids.NoNode or in the ISR.
//   - ISR, ELR and LastKnownELR are disjoint subsets of Replicas.
//   - LeaderEpoch and PartitionEpoch never fall.
//   - A new leader has a higher LeaderEpoch, and a new LeaderEpoch, ISR or ELR a higher PartitionEpoch.
type Partition struct {
	// Replicas is the assignment. The first is the preferred leader.
	Replicas []ids.Node `cbor:"1,keyasint"`
	// ISR is the in-sync replicas. The high watermark waits for all of them.
	ISR []ids.Node `cbor:"2,keyasint,omitempty"`
	// ELR is the eligible leader replicas (KIP-966): those that left the ISR while it was under its minimum.
	// The high watermark has not advanced since, so they have every record below it.
	ELR []ids.Node `cbor:"3,keyasint,omitempty"`
	// LastKnownELR are the replicas that left the ELR because they may have lost data. Like the ELR, it is
	// empty unless the ISR is under its minimum.
	LastKnownELR []ids.Node `cbor:"4,keyasint,omitempty"`
	// Stale replicas were out of sync for too long, are damaged, or are older copies. Only an election of last
	// resort can choose one. Each must discard its log before it fetches, and stays stale until it is in the
	// ISR again. One may be in LastKnownELR too, but not in the ISR or the ELR.
	Stale []ids.Node `cbor:"5,keyasint,omitempty"`

	// Leader is in the ISR, or is ids.NoNode.
	Leader ids.Node `cbor:"6,keyasint"`
	// LeaderEpoch rises with each new leader (KIP-101), and whenever the leader must forget its followers'
	// progress.
	LeaderEpoch ids.LeaderEpoch `cbor:"7,keyasint"`
	// PartitionEpoch rises with each change that replicas must see. An ISR proposal is accepted only at the
	// epoch for which it was made.
	PartitionEpoch ids.PartitionEpoch `cbor:"8,keyasint"`
	// PossibleLossEpoch is the leader epoch of the last election that may have lost records below the high
	// watermark, or ids.NoEpoch. The metrics count those as doubtful elections.
	PossibleLossEpoch ids.LeaderEpoch `cbor:"9,keyasint"`
	// LogInfos are what replicas have reported of their logs since the last election. A new report does not
	// raise PartitionEpoch.
	LogInfos []LogInfo `cbor:"10,keyasint,omitempty"`

	// Reassignment is nil unless one is in progress. Replicas then has the target replicas first, followed by
	// the removing ones.
	Reassignment *Reassignment `cbor:"11,keyasint,omitempty"`
	// FormerReplicas are the nodes that reassignments have removed, in no order.
	FormerReplicas []ids.Node `cbor:"12,keyasint,omitempty"`

	// The rest is from feature.Durability on.

	// RestartedELR are the members of the ELR whose logs have been through recovery since they left the ISR.
	// Before one leads, its log is compared with those of the running replicas.
	RestartedELR []ids.Node `cbor:"13,keyasint,omitempty"`
	// Departures record when each replica dropped out of both the ISR and the ELR, oldest first. Elections use
	// them to rank logs that have diverged.
	Departures []Departure `cbor:"14,keyasint,omitempty"`
	// PartialElectionEpoch is the leader epoch of the last election that chose among restarted replicas without
	// a report from every member of the ELR, or 0.
	PartialElectionEpoch ids.LeaderEpoch `cbor:"15,keyasint,omitempty"`
	// LogStartOffset is the highest one reported to the last election that compared logs. The winner may have
	// missed a DeleteRecords, and would otherwise serve the deleted records again.
	LogStartOffset ids.Offset `cbor:"16,keyasint,omitempty"`
	// Unaccounted are the nodes, in no order, whose logs may have records that the leader never had: an
	// election with possible loss passed them over, or their data folder is from an incarnation that the
	// cluster cannot place. Until its node is in the ISR again, such a log is not deleted, even after a
	// reassignment.
	Unaccounted []ids.Node `cbor:"17,keyasint,omitempty"`
}

// Departure says that a replica had every record below the high watermark until some time in a leader epoch.
type Departure struct {
	Node        ids.Node        `cbor:"1,keyasint"`
	LeaderEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
}

// New makes the image of a cluster that has just been bootstrapped.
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

// countPartitions adds partitions to the totals that placement uses, or with a step of -1 subtracts them.
func (im *Image) countPartitions(partitions []*Partition, step int) {
	for _, p := range partitions {
		im.partitionCount += step
		im.load.add(p.TargetReplicas(), step)
	}
}

// Nodes lists the registered nodes, sorted by id.
func (im *Image) Nodes() []*Node { return im.NodeList }

// Node returns a node's registration, or nil.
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
	im.assertBrokerEpoch(&node)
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

// findTopic gives the position in TopicList at which the name is, or would be inserted.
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

// MinISR is a partition's effective min.insync.replicas, or 0 if there is no such partition. It is the same on
// every node, whatever each was started with, so use it in place of the node's own setting.
func (im *Image) MinISR(id ids.Partition) int {
	p := im.Partition(id)
	if p == nil {
		return 0
	}
	return im.byID[id.Topic].policy.minISR(p.ReplicationFactor())
}

// AllowsUncleanElection reports whether unclean.leader.election.enable is in force for a topic.
func (im *Image) AllowsUncleanElection(id ids.Topic) bool {
	topic := im.byID[id]
	return topic != nil && topic.policy.unclean
}

// DefaultsFor gives the dynamic settings in force on a node: its own, laid over the cluster's.
func (im *Image) DefaultsFor(node ids.Node) map[string]string {
	if len(im.NodeSettings[node]) == 0 {
		return im.Defaults
	}
	merged := map[string]string{}
	maps.Copy(merged, im.Defaults)
	maps.Copy(merged, im.NodeSettings[node])
	return merged
}
