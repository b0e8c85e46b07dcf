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
	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
)

const (
	// responseBytes is the most that a fetch asks for. Only a single batch that is larger makes a larger response.
	responseBytes = 4 << 20
	// maxResponses is how many responses are being fetched or handled at a time, for all brokers together.
	maxResponses = 8
	// partitionsAtOnce bounds one request. A broker's other partitions take turns.
	partitionsAtOnce = 4000
	// maxFetchWait is how long a broker may hold a fetch that finds nothing.
	maxFetchWait = 250 * time.Millisecond
	// passTime is how long partitions are read before their leaders are looked up again, unless one has moved.
	passTime = 5 * time.Second
	// minRetryPause is the first wait of a partition that could not be read. Each is as long as the trouble has lasted.
	minRetryPause = 100 * time.Millisecond

	readCommitted = 1
)

// The ways in which a source stops being the one that was copied. A reader never goes on by itself after either.
var (
	ErrTopicReplaced = errors.New("the topic was deleted and made again")
	ErrLogRewritten  = errors.New("the source has lost or rewritten records that were already copied, as after an unclean leader election")
)

// Source is a cluster that is copied.
type Source struct{ Cluster }

// Chunk is a partition's next committed records. Its batches are the handler's to keep or change.
type Chunk struct {
	Partition
	imports.Chunk
	// SourceEnd is the source's high watermark when it was read.
	SourceEnd ids.Offset
	// Skipped says that the source had deleted these offsets before they were read. For a
	// copy that starts from [imports.Beginning], that only says where the source begins.
	Skipped bool
}

// Handler takes the chunks of one fetch response, at most one for each partition. It is called for several
// responses at once, but a partition's chunk comes only after the call with the one before has returned nil.
type Handler func(context.Context, []Chunk) error

// Cursor is a reader's place in one partition. It belongs to the reader during a call. If that
// call fails it may be ahead of what was handled, and is of no more use.
type Cursor struct {
	Partition
	// TopicID is [Topic.ID]. A topic of that name with another id gives [ErrTopicReplaced].
	TopicID  string
	Position imports.Position
	// Until is the offset at which to stop, or [imports.NoLimit].
	Until ids.Offset
	// Trouble is why the partition could not be read at the last attempt, and has not been since TroubleSince.
	Trouble      error
	TroubleSince time.Time

	topic ids.Topic
	// leaderEpoch is the one under which Position was found to be in the source's log, if checked is set.
	leaderEpoch int32
	checked     bool
	// logStart is that of the last chunk, if fetched is set.
	logStart ids.Offset
	fetched  bool
	servedAt time.Time
	// handled is closed when the handler is done with the last chunk.
	handled chan struct{}
}

// Done reports that the cursor has reached Until. Even one that began there is checked against the source, and gives a chunk with its start.
func (c *Cursor) Done() bool { return c.fetched && c.Position.Offset >= c.Until }

func (c *Cursor) noteTrouble(err error) {
	if c.Trouble == nil {
		c.TroubleSince = time.Now()
	}
	c.Trouble = fmt.Errorf("reading %s at offset %d: %w", c.Partition, c.Position.Offset, err)
}

// Read gives handle all the committed records from each cursor's position to its Until. It gives
// up if a partition cannot be read for the length of the timeout.
func (s *Source) Read(ctx context.Context, cursors []*Cursor, handle Handler) error {
	for {
		if cursors = slices.DeleteFunc(slices.Clone(cursors), (*Cursor).Done); len(cursors) == 0 {
			return nil
		}
		if err := s.ReadFor(ctx, passTime, cursors, handle); err != nil {
			return err
		}
		for _, c := range cursors {
			if c.Trouble != nil && time.Since(c.TroubleSince) > s.Timeout {
				return c.Trouble
			}
		}
	}
}

// ReadFor is Read for about so long at most. What may pass by itself is no error: it is left in the cursors' Trouble, for the next call to try again.
func (s *Source) ReadFor(ctx context.Context, limit time.Duration, cursors []*Cursor, handle Handler) error {
	group, ctx := errgroup.WithContext(ctx)
	p := &pass{Source: s, group: group, handle: handle, responses: make(chan struct{}, maxResponses), end: time.Now().Add(limit)}
	group.Go(func() error {
		byLeader, err := p.findLeaders(ctx, slices.DeleteFunc(slices.Clone(cursors), (*Cursor).Done))
		for leader, led := range byLeader {
			group.Go(func() error { return p.readBroker(ctx, s.Client.Broker(int(leader)), led) })
		}
		return err
	})
	err := group.Wait()
	if err == nil && p.troubled {
		time.Sleep(minRetryPause)
	}
	return err
}

// pass is one call of ReadFor. It has a goroutine for each broker, and one for each response that is being handled.
type pass struct {
	*Source
	group     *errgroup.Group
	handle    Handler
	responses chan struct{}

	mutex    sync.Mutex
	end      time.Time
	troubled bool
}

func (p *pass) over() bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return time.Now().After(p.end)
}

// postpone leaves cursors to the next pass, and brings that closer. It gives the error back if a retry would not help.
func (p *pass) postpone(err error, cursors ...*Cursor) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, c := range cursors {
		if c.noteTrouble(err); !kerr.IsRetriable(err) {
			return c.Trouble
		}
		if retry := time.Now().Add(max(time.Since(c.TroubleSince), minRetryPause)); retry.Before(p.end) {
			p.end = retry
		}
		p.troubled = true
	}
	return nil
}

func (p *pass) findLeaders(ctx context.Context, cursors []*Cursor) (map[int32][]*Cursor, error) {
	unknown, names := make(map[Partition]*Cursor, len(cursors)), map[string]bool{}
	for _, c := range cursors {
		unknown[c.Partition], names[c.Topic] = c, true
	}
	if len(cursors) == 0 {
		return nil, nil
	}
	limited, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	response, err := p.metadata(limited, sortedKeys(names))
	if err != nil {
		return nil, cmp.Or(ctx.Err(), p.postpone(err, cursors...))
	}
	byLeader, topicErrors := map[int32][]*Cursor{}, map[string]error{}
	for _, topic := range response.Topics {
		topicErrors[*topic.Topic] = client.ErrorForCode(topic.ErrorCode, nil)
		id := client.TopicID(topic.TopicID)
		for _, partition := range topic.Partitions {
			c := unknown[Partition{*topic.Topic, partition.Partition}]
			switch {
			case c == nil:
			case id != c.TopicID:
				return nil, fmt.Errorf("topic %q has the id %s, and had %s: %w", c.Topic, id, c.TopicID, ErrTopicReplaced)
			case partition.Leader >= 0:
				c.checked = c.checked && c.leaderEpoch == partition.LeaderEpoch
				c.topic, c.leaderEpoch, c.handled = topic.TopicID, partition.LeaderEpoch, nil
				byLeader[partition.Leader] = append(byLeader[partition.Leader], c)
				delete(unknown, c.Partition)
			}
		}
	}
	for _, c := range unknown {
		if err := p.postpone(cmp.Or(topicErrors[c.Topic], errNoLeader), c); err != nil {
			return nil, err
		}
	}
	return byLeader, nil
}

// readBroker fetches from one leader until the pass is over. It does not wait for the handler, so the next fetch overlaps the last write.
func (p *pass) readBroker(ctx context.Context, broker kmsg.Requestor, cursors []*Cursor) (err error) {
	if cursors, err = p.checkPositions(ctx, broker, cursors); err != nil {
		return err
	}
	slices.SortStableFunc(cursors, func(a, b *Cursor) int { return a.servedAt.Compare(b.servedAt) }) // or a backlog in the first would starve the last
	for first := true; len(cursors) > 0 && (first || !p.over()); first = false {
		select {
		case p.responses <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
		asked := min(len(cursors), partitionsAtOnce)
		wait := maxFetchWait * time.Duration(asked) / time.Duration(len(cursors))
		if slices.ContainsFunc(cursors[:asked], func(c *Cursor) bool { return !c.fetched }) {
			wait = 0
		}
		result, err := p.fetch(ctx, broker, cursors[:asked], wait)
		if err != nil {
			return err
		}
		p.handOver(ctx, result)
		// A response fills up in the order of the request, so those that were served go last.
		cursors = slices.DeleteFunc(slices.Concat(cursors[asked:], result.unserved, result.served), (*Cursor).Done)
	}
	return nil
}

// handOver has a response's chunks handled, after those that they follow, and then frees its place.
func (p *pass) handOver(ctx context.Context, result fetchResult) {
	handled := make(chan struct{})
	var earlier []chan struct{}
	for _, c := range result.served {
		if c.handled != nil && !slices.Contains(earlier, c.handled) {
			earlier = append(earlier, c.handled)
		}
		c.handled = handled
	}
	p.group.Go(func() error {
		defer func() { <-p.responses }()
		for _, done := range earlier {
			select {
			case <-done:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if len(result.chunks) > 0 {
			if err := p.handle(ctx, result.chunks); err != nil {
				return err
			}
		}
		close(handled)
		return nil
	})
}

// checkPositions gives the cursors whose positions are in the log of the present leader (KIP-320). A fetch names that
// leader's epoch, so it fails once there is another, and the position is then checked again.
func (p *pass) checkPositions(ctx context.Context, broker kmsg.Requestor, cursors []*Cursor) ([]*Cursor, error) {
	request, asked := kmsg.NewPtrOffsetForLeaderEpochRequest(), map[Partition]*Cursor{}
	request.ReplicaID = -1
	for _, c := range cursors {
		if c.checked = c.checked || c.Position.Epoch == ids.NoEpoch || c.leaderEpoch < 0; c.checked {
			continue
		}
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != c.Topic {
			request.Topics = append(request.Topics, kmsg.OffsetForLeaderEpochRequestTopic{Topic: c.Topic})
		}
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, kmsg.OffsetForLeaderEpochRequestTopicPartition{Partition: c.Index, CurrentLeaderEpoch: c.leaderEpoch, LeaderEpoch: int32(c.Position.Epoch)})
		asked[c.Partition] = c
	}
	if len(asked) == 0 {
		return cursors, nil
	}
	response, unanswered := request.RequestWith(ctx, broker)
	if unanswered != nil {
		response = new(kmsg.OffsetForLeaderEpochResponse)
	}
	failures := map[*Cursor]error{}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			switch c := asked[Partition{topic.Topic, answer.Partition}]; {
			case c == nil:
			case answer.ErrorCode != 0:
				failures[c] = partitionError(answer.ErrorCode)
			case int32(c.Position.Epoch) > c.leaderEpoch:
				failures[c] = client.APIError(kerr.LeaderNotAvailable, fmt.Sprintf("its leader has epoch %d, and records of epoch %d were copied", c.leaderEpoch, c.Position.Epoch))
			case !imports.SameHistory(c.Position, ids.LeaderEpoch(answer.LeaderEpoch), ids.Offset(answer.EndOffset)):
				return nil, fmt.Errorf("%s was copied up to offset %d of leader epoch %d, and the source's epoch %d ends at offset %d: %w",
					c.Partition, c.Position.Offset, c.Position.Epoch, answer.LeaderEpoch, answer.EndOffset, ErrLogRewritten)
			default:
				c.checked = true
			}
		}
	}
	for _, c := range asked {
		if !c.checked {
			if err := cmp.Or(ctx.Err(), p.postpone(cmp.Or(requestError(unanswered), failures[c], errNoLeader), c)); err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(cursors, func(c *Cursor) bool { return !c.checked }), nil
}

// partitionError is the error of a code, and is retriable if fresh metadata would help.
func partitionError(code int16) error {
	if code == kerr.FencedLeaderEpoch.Code || code == kerr.UnknownTopicID.Code || code == kerr.InconsistentTopicID.Code {
		code = kerr.NotLeaderForPartition.Code
	}
	return client.ErrorForCode(code, nil)
}
