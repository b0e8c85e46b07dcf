package survey

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"quipu/core"
	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/node/internal/handle"
)

// Surveyor starts a node's surveys, and holds the caches that they share of what was read from logs.
type Surveyor struct {
	broker         *handle.Broker
	firstRecords   *cache[placeInEpoch, monitor.FirstRecord]
	oldestIsLetter *cache[monitor.Position, bool]
}

// NewSurveyor makes one for a broker.
func NewSurveyor(broker *handle.Broker) *Surveyor {
	return &Surveyor{broker, newCache[placeInEpoch, monitor.FirstRecord](firstRecordTTL), newCache[monitor.Position, bool](oldestIsLetterTTL)}
}

// Survey is one request's view of the cluster: a copy of the metadata, and the means to query the
// nodes. Their answers are a moment newer than the metadata.
type Survey struct {
	monitor.Layout
	// Began is when the metadata was copied.
	Began time.Time

	surveyor *Surveyor
	ctx      context.Context
	byID     map[ids.Topic]*monitor.Topic
	// unreachable has the failed *monitor.Answer of each ids.Node that has not answered.
	unreachable sync.Map
}

// Read runs read on the loop. It fails while the node is starting or stopping.
func Read[T any](ctx context.Context, surveyor *Surveyor, read func(*monitor.Monitor) T) (T, error) {
	var none T
	value, err := handle.Read(ctx, surveyor.broker, func(b *core.Broker) *T {
		if v := b.Monitor(); v != nil {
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
func Begin(ctx context.Context, surveyor *Surveyor) (*Survey, error) {
	layout, err := Read(ctx, surveyor, (*monitor.Monitor).Layout)
	s := &Survey{Layout: layout, Began: time.Now(), surveyor: surveyor, ctx: ctx, byID: make(map[ids.Topic]*monitor.Topic, len(layout.Topics))}
	for i := range s.Topics {
		s.byID[s.Topics[i].ID] = &s.Topics[i]
	}
	return s, err
}

// Readiness is the error that /readyz would give, or nil.
func (s *Survey) Readiness() error {
	notReady, err := handle.Read(s.ctx, s.surveyor.broker, (*core.Broker).Readiness)
	return errors.Join(notReady, err)
}

// Topic finds a topic by name, or gives nil.
func (s *Survey) Topic(name string) *monitor.Topic {
	i, found := slices.BinarySearchFunc(s.Topics, name, func(t monitor.Topic, name string) int { return strings.Compare(t.Name, name) })
	if !found {
		return nil
	}
	return &s.Topics[i]
}

// TopicByID finds a topic by id, or gives nil.
func (s *Survey) TopicByID(id ids.Topic) *monitor.Topic { return s.byID[id] }

// SlowdownFactor is 1 for a small cluster, and grows with the load that a survey puts on the nodes. The
// console's refreshes and the history's samples are spaced out by this factor.
func (s *Survey) SlowdownFactor() int {
	partitions := 0
	for _, topic := range s.Topics {
		partitions += len(topic.Partitions)
	}
	return 1 + partitions/5000 + len(s.Nodes)/10
}

// Ask puts a question to one node. The answer may be a failure, but is never nil.
// A survey waits only once for a node that does not answer.
func (s *Survey) Ask(node ids.Node, q monitor.Query) *monitor.Result {
	if earlier, failed := s.unreachable.Load(node); failed {
		return earlier.(*monitor.Result)
	}
	answer, err := handle.Await(s.ctx, s.surveyor.broker, func(b *core.Broker, done func(*monitor.Result)) {
		if v := b.Monitor(); v != nil {
			v.Query(node, q, done)
		} else {
			done(&monitor.Result{Failure: core.ErrNotServing.Error()})
		}
	})
	if err != nil {
		return &monitor.Result{Failure: err.Error()}
	}
	if answer.Unreachable {
		s.unreachable.Store(node, answer)
	}
	return answer
}

// Unreachable reports that a node has been asked something in this survey, and has not answered.
func (s *Survey) Unreachable(node ids.Node) bool {
	_, failed := s.unreachable.Load(node)
	return failed
}

// NodesUp counts those that are neither fenced nor stopping, nor have been found unreachable.
func (s *Survey) NodesUp() (up int) {
	for _, node := range s.Nodes {
		if node.Available() && !s.Unreachable(node.ID) {
			up++
		}
	}
	return up
}

// Answers has one for each node that was asked.
type Answers map[ids.Node]*monitor.Result

// AskAll puts a question to every node at once.
func (s *Survey) AskAll(q monitor.Query) Answers {
	questions := map[ids.Node]monitor.Query{}
	for _, node := range s.Nodes {
		questions[node.ID] = q
	}
	return s.askEach(questions)
}

// askEach sends each node its question concurrently, and waits for all the answers.
func (s *Survey) askEach(questions map[ids.Node]monitor.Query) Answers {
	var asking sync.WaitGroup
	var mu sync.Mutex
	answers := Answers{}
	for node, q := range questions {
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
