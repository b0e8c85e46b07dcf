// Package survey gathers what /metrics and the console show. It puts questions to
// this node and to the others, and joins their answers, all off the loop.
//
// Nothing here checks who wants to know.
package survey

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"quipu/core"
	"quipu/core/ids"
	"quipu/core/replica"
	"quipu/core/vitals"
	"quipu/node/internal/handle"
)

// Survey is a look at the cluster, from the metadata as it was when it began.
// Other nodes answer a moment later.
type Survey struct {
	vitals.Layout
	ctx    context.Context
	broker *handle.Broker
	byID   map[ids.Topic]*vitals.Topic
}

// Read runs read on the loop. It fails while the node is starting or stopping.
func Read[T any](ctx context.Context, broker *handle.Broker, read func(*vitals.Vitals) T) (T, error) {
	var none T
	value, err := handle.Read(ctx, broker, func(b *core.Broker) *T {
		if v := b.Vitals(); v != nil {
			return new(read(v))
		}
		return nil
	})
	if err != nil {
		return none, err
	} else if value == nil {
		return none, core.ErrNotServing
	}
	return *value, nil
}

// Begin copies the metadata. The survey's questions end with the context.
func Begin(ctx context.Context, broker *handle.Broker) (*Survey, error) {
	layout, err := Read(ctx, broker, (*vitals.Vitals).Layout)
	s := &Survey{Layout: layout, ctx: ctx, broker: broker, byID: make(map[ids.Topic]*vitals.Topic, len(layout.Topics))}
	for i := range s.Topics {
		s.byID[s.Topics[i].ID] = &s.Topics[i]
	}
	return s, err
}

// Topic finds a topic by name, or gives nil.
func (s *Survey) Topic(name string) *vitals.Topic {
	i, found := slices.BinarySearchFunc(s.Topics, name, func(t vitals.Topic, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return nil
	}
	return &s.Topics[i]
}

// TopicByID finds a topic by id, or gives nil.
func (s *Survey) TopicByID(id ids.Topic) *vitals.Topic { return s.byID[id] }

// Cost is 1 for a small cluster, and grows with the work that a survey makes for
// the nodes. Whatever surveys again and again slows down by that factor.
func (s *Survey) Cost() int {
	partitions := 0
	for _, topic := range s.Topics {
		partitions += len(topic.Partitions)
	}
	return 1 + partitions/5000 + len(s.Nodes)/10
}

// Ask puts a question to one node. The answer may be a failure, but is never nil.
func (s *Survey) Ask(node ids.Node, q vitals.Question) *vitals.Answer {
	answer, err := handle.Await(s.ctx, s.broker, func(b *core.Broker, done func(*vitals.Answer)) {
		if v := b.Vitals(); v != nil {
			v.Ask(node, q, done)
		} else {
			done(&vitals.Answer{Failure: core.ErrNotServing.Error()})
		}
	})
	if err != nil {
		return &vitals.Answer{Failure: err.Error()}
	}
	return answer
}

// Answers has one for each node that was asked.
type Answers map[ids.Node]*vitals.Answer

// AskAll puts a question to every node at once.
func (s *Survey) AskAll(q vitals.Question) Answers {
	nodes := make([]ids.Node, len(s.Nodes))
	for i, node := range s.Nodes {
		nodes[i] = node.ID
	}
	return s.askEach(nodes, q)
}

func (s *Survey) askEach(nodes []ids.Node, q vitals.Question) Answers {
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := Answers{}
	for _, node := range nodes {
		asking.Go(func() {
			answer := s.Ask(node, q)
			mu.Lock()
			defer mu.Unlock()
			answers[node] = answer
		})
	}
	asking.Wait()
	return answers
}

// Positions says how far some topics' replicas have got, as far as their nodes have told.
type Positions struct {
	survey  *Survey
	answers Answers
}

// Positions asks the nodes that hold the topics.
func (s *Survey) Positions(topics ...*vitals.Topic) Positions {
	var q vitals.Question
	holders := map[ids.Node]bool{}
	for _, topic := range topics {
		q.Standings = append(q.Standings, topic.ID)
		for _, partition := range topic.Partitions {
			for _, node := range partition.Replicas {
				holders[node] = true
			}
		}
	}
	return Positions{s, s.askEach(slices.Collect(maps.Keys(holders)), q)}
}

// Replica is one node's standing in a partition. If that is unknown, it is not Ready.
func (p Positions) Replica(partition ids.Partition, node ids.Node) replica.Standing {
	if answer := p.answers[node]; answer != nil {
		i, found := slices.BinarySearchFunc(answer.Standings, partition, func(s replica.Standing, p ids.Partition) int { return s.Partition.Compare(p) })
		if found {
			return answer.Standings[i]
		}
	}
	return replica.Standing{}
}

// Leader is the standing of a partition's leader. If that is unknown, it is not Ready.
func (p Positions) Leader(partition ids.Partition) replica.Standing {
	return p.Replica(partition, p.survey.leader(partition))
}

func (s *Survey) leader(partition ids.Partition) ids.Node {
	topic := s.byID[partition.Topic]
	if topic == nil || int(partition.Index) >= len(topic.Partitions) {
		return ids.NoNode
	}
	return topic.Partitions[partition.Index].Leader
}

// Page reads some batches from a partition's leader.
func (s *Survey) Page(from vitals.Place) (vitals.Page, error) {
	leader := s.leader(from.Partition)
	if leader == ids.NoNode {
		return vitals.Page{}, errors.New("the partition has no leader")
	}
	answer := s.Ask(leader, vitals.Question{Page: &from})
	if answer.Failure != "" {
		return vitals.Page{}, errors.New(answer.Failure)
	}
	return answer.Page, nil
}

// Health counts partitions, and those of them that are in each kind of trouble.
type Health struct{ Partitions, Offline, UnderMinISR, UnderReplicated, Moving int }

// Count adds a topic's partitions.
func (h *Health) Count(topic *vitals.Topic) {
	count := func(counter *int, holds bool) {
		if holds {
			*counter++
		}
	}
	h.Partitions += len(topic.Partitions)
	for _, p := range topic.Partitions {
		count(&h.Offline, p.Offline())
		count(&h.UnderMinISR, p.UnderMinISR())
		count(&h.UnderReplicated, p.UnderReplicated())
		count(&h.Moving, p.Move != nil)
	}
}

// Health counts all the cluster's partitions.
func (s *Survey) Health() (h Health) {
	for i := range s.Topics {
		h.Count(&s.Topics[i])
	}
	return h
}
