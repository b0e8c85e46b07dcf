package assign

import (
	"bytes"
	"encoding/binary"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/catalog"
)

// Subscription is a set of topics. Members that subscribe alike share one.
type Subscription struct {
	Topics []catalog.Topic
}

// Member is the assignor's input for one member.
type Member struct {
	Subscription *Subscription
	// Previous is the member's last target assignment.
	Previous []ids.Partition
}

// Assignor gives each member its partitions, sorted. Every partition of a
// subscribed topic goes to exactly one of its subscribers.
type Assignor func(members []Member) [][]ids.Partition

// pool is the topics that share one set of subscribers.
type pool struct {
	topics []catalog.Topic
	// members are indexes into the assignor's input, in order.
	members []int
}

// pools divides the subscribed topics into pools. The result's order follows from the input's.
func pools(members []Member) []*pool {
	var subscriptions []*Subscription
	subscribers := map[*Subscription][]int{}
	for i, member := range members {
		if subscribers[member.Subscription] == nil {
			subscriptions = append(subscriptions, member.Subscription)
		}
		subscribers[member.Subscription] = append(subscribers[member.Subscription], i)
	}

	// A topic's signature lists the subscriptions that hold it.
	var topics []catalog.Topic
	signatures := map[ids.Topic][]byte{}
	for i, subscription := range subscriptions {
		for _, topic := range subscription.Topics {
			if signatures[topic.ID] == nil {
				topics = append(topics, topic)
			}
			signatures[topic.ID] = binary.BigEndian.AppendUint32(signatures[topic.ID], uint32(i))
		}
	}
	slices.SortFunc(topics, func(a, b catalog.Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) })

	var all []*pool
	bySignature := map[string]*pool{}
	for _, topic := range topics {
		signature := signatures[topic.ID]
		p := bySignature[string(signature)]
		if p == nil {
			p = &pool{}
			for number := range slices.Chunk(signature, 4) {
				p.members = append(p.members, subscribers[subscriptions[binary.BigEndian.Uint32(number)]]...)
			}
			slices.Sort(p.members)
			all, bySignature[string(signature)] = append(all, p), p
		}
		p.topics = append(p.topics, topic)
	}
	return all
}

func sortEach(targets [][]ids.Partition) [][]ids.Partition {
	for _, target := range targets {
		slices.SortFunc(target, ids.Partition.Compare)
	}
	return targets
}
