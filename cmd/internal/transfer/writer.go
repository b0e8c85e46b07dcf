package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
)

// importTimeout is how long a leader may wait for its followers, before the import is sent again.
const importTimeout = 10 * time.Second

// ErrNotImporting says that a topic is not in the state that a write expected: a cutover has begun, or has opened it.
var ErrNotImporting = errors.New("the topic's import has been ended by someone else")

// Target is a Quipu cluster that is copied into. It writes only to topics that [Target.Prepare] has been given.
type Target struct {
	Cluster

	mutex sync.Mutex
	// topics has the ids of the prepared topics, so that nothing is written to another of the same name.
	topics  map[string]ids.Topic
	leaders map[Partition]int32
}

// Positions gives where each copy ends, which is where to go on. All before that is committed.
func (t *Target) Positions(ctx context.Context, partitions []Partition) (map[Partition]imports.Position, error) {
	positions := make(map[Partition]imports.Position, len(partitions))
	for some := range slices.Chunk(partitions, partitionsAtOnce) {
		queries := make([]Chunk, len(some))
		for i, p := range some {
			queries[i] = Chunk{Partition: p, Chunk: imports.Query}
		}
		err := t.importAll(ctx, queries, func(c *Chunk, position imports.Position) (bool, error) {
			positions[c.Partition] = position
			return false, nil
		})
		if err != nil {
			return nil, err
		}
	}
	return positions, nil
}

// Write imports chunks, at most one for each partition and some megabytes in all, and returns when they are committed. It is
// a [Handler]. What a copy already has of a chunk is skipped. If a copy ends before its chunk begins, the error is [imports.ErrConflict].
func (t *Target) Write(ctx context.Context, chunks []Chunk) error {
	return t.importAll(ctx, slices.Clone(chunks), func(c *Chunk, position imports.Position) (more bool, err error) {
		c.Chunk, more, err = c.After(position)
		return more, err
	})
}

// importAll sends each chunk to its leader until reached, which is told where the copy then ends and may change the chunk, wants no more.
func (t *Target) importAll(ctx context.Context, chunks []Chunk, reached func(*Chunk, imports.Position) (more bool, _ error)) error {
	slices.SortFunc(chunks, func(a, b Chunk) int { return a.Compare(b.Partition) })
	return t.retry(ctx, func(ctx context.Context) (failure error) {
		for len(chunks) > 0 && failure == nil {
			answers, left := t.importOnce(ctx, chunks), chunks[:0]
			for i, c := range chunks {
				more, err := true, answers[i].err
				if err == nil {
					more, err = reached(&c, answers[i].position)
				}
				if err != nil {
					if err = fmt.Errorf("importing into %s: %w", c.Partition, err); !kerr.IsRetriable(err) {
						return err
					}
					failure = cmp.Or(failure, err)
					t.forgetLeader(c.Partition)
				}
				if more {
					left = append(left, c)
				}
			}
			chunks = left
		}
		return failure
	})
}

// importAnswer is what became of one chunk.
type importAnswer struct {
	position imports.Position
	err      error
}

// importOnce sends one request to each leader, and gives an answer for each chunk.
func (t *Target) importOnce(ctx context.Context, chunks []Chunk) []importAnswer {
	answers, unanswered := make([]importAnswer, len(chunks)), cmp.Or(t.findLeaders(ctx, chunks), errNoLeader)
	requests, places := map[int32]*kmsg.ProduceRequest{}, make(map[ids.Partition]int, len(chunks))
	t.mutex.Lock()
	for i, c := range chunks {
		answers[i].err = unanswered
		if leader, known := t.leaders[c.Partition]; known {
			if requests[leader] == nil {
				requests[leader] = imports.NewRequest(int32(importTimeout.Milliseconds()))
			}
			p := ids.Partition{Topic: t.topics[c.Topic], Index: c.Index}
			places[p] = i
			imports.AddChunk(requests[leader], c.Topic, p, c.Chunk)
		}
	}
	t.mutex.Unlock()
	var leaders sync.WaitGroup
	for leader, request := range requests {
		leaders.Go(func() {
			t.send(ctx, leader, request, func(p ids.Partition, answer importAnswer) {
				if i, asked := places[p]; asked {
					answers[i] = answer
				}
			})
		})
	}
	leaders.Wait()
	return answers
}

// send makes one request, and reports what became of each of its partitions.
func (t *Target) send(ctx context.Context, leader int32, request *kmsg.ProduceRequest, report func(ids.Partition, importAnswer)) {
	response, err := request.RequestWith(ctx, t.Client.Broker(int(leader)))
	if err != nil {
		for _, topic := range request.Topics {
			for _, p := range topic.Partitions {
				report(ids.Partition{Topic: topic.TopicID, Index: p.Partition}, importAnswer{err: requestError(err)})
			}
		}
		return
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			report(ids.Partition{Topic: topic.TopicID, Index: p.Partition}, readImportAnswer(&p))
		}
	}
}

func readImportAnswer(p *kmsg.ProduceResponseTopicPartition) importAnswer {
	position, ok := imports.PositionOf(p)
	switch err := client.ErrorForCode(p.ErrorCode, p.ErrorMessage); {
	case errors.Is(err, kerr.FencedStateEpoch):
		return importAnswer{err: ErrNotImporting}
	case errors.Is(err, kerr.CorruptMessage): // retriable by Kafka's table, but these bytes will not get better
		return importAnswer{err: errors.New(err.Error())}
	case err == nil && !ok:
		return importAnswer{err: errors.New("its leader does not know imports")}
	default:
		return importAnswer{position, err}
	}
}

// findLeaders looks up the leaders that are not known, if there are any.
func (t *Target) findLeaders(ctx context.Context, chunks []Chunk) error {
	names := map[string]bool{}
	t.mutex.Lock()
	for _, c := range chunks {
		if _, known := t.leaders[c.Partition]; !known {
			names[c.Topic] = true
		}
	}
	t.mutex.Unlock()
	if len(names) == 0 {
		return nil
	}
	response, err := t.metadata(ctx, sortedKeys(names))
	if err != nil {
		return err
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.leaders == nil {
		t.leaders = map[Partition]int32{}
	}
	for _, topic := range response.Topics {
		if topic.TopicID != t.topics[*topic.Topic] {
			err = cmp.Or(err, client.APIError(kerr.UnknownTopicID, fmt.Sprintf("topic %q has been deleted from the target", *topic.Topic)))
			continue
		}
		for _, p := range topic.Partitions {
			if p.Leader >= 0 {
				t.leaders[Partition{*topic.Topic, p.Partition}] = p.Leader
			}
		}
	}
	return err
}

func (t *Target) forgetLeader(p Partition) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	delete(t.leaders, p)
}
