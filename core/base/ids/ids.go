// Package ids names the numbers that all of core passes around. Each has a
// type of its own, so that an epoch in an offset's place does not compile.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package ids

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"
)

// Node is the number that an operator gives a node. 0 is one like any other: see [NoNode].
type Node int32

// NoNode stands where a partition has no leader, or a cluster no controller.
const NoNode Node = -1

// Offset is a record's place in its partition.
type Offset int64

// NoOffset stands for an offset that is unknown or does not exist.
const NoOffset Offset = -1

// LeaderEpoch counts a partition's elections. Every batch carries the epoch of
// the leader that appended it.
type LeaderEpoch int32

// NoEpoch is the last epoch of an empty log, and what a client sends when it
// does not know the leader's.
const NoEpoch LeaderEpoch = -1

// PartitionEpoch counts every change to a partition's leader or ISR.
type PartitionEpoch int32

// BrokerEpoch names one run of a node: each registration gets a higher one.
type BrokerEpoch int64

// NoBrokerEpoch stands for a node that has not registered.
const NoBrokerEpoch BrokerEpoch = -1

// Producer is the id of an idempotent or transactional producer.
type Producer int64

// NoProducer is the producer of a batch that is written without sequence numbers.
const NoProducer Producer = -1

// ProducerEpoch rises when a producer starts over, and fences what it sent before.
type ProducerEpoch int16

// Topic identifies a topic for life. A topic that is deleted and made again
// has the same name and another id.
type Topic [16]byte

// AllTopics stands for every topic in a list of them. No topic has this id.
var AllTopics Topic

func (t Topic) String() string { return hex.EncodeToString(t[:]) }

// Partition identifies one log of a topic.
type Partition struct {
	Topic Topic `cbor:"1,keyasint"`
	Index int32 `cbor:"2,keyasint"`
}

func (p Partition) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Index) }

// Compare orders partitions, for walking a map in the same order every time.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(bytes.Compare(p.Topic[:], other.Topic[:]), cmp.Compare(p.Index, other.Index))
}

// FormatNodes names nodes in a message: "node 1", "nodes 1 and 2", "nodes 1, 2 and 3".
func FormatNodes(nodes []Node) string {
	var text strings.Builder
	if len(nodes) == 1 {
		text.WriteString("node ")
	} else {
		text.WriteString("nodes ")
	}
	for i, node := range nodes {
		if i > 0 && i == len(nodes)-1 {
			text.WriteString(" and ")
		} else if i > 0 {
			text.WriteString(", ")
		}
		fmt.Fprint(&text, node)
	}
	return text.String()
}
