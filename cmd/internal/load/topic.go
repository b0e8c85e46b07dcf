package load

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

const (
	partitions, widePartitions = 6, 600
	// maxConnections bounds those that prime a topic, or read it back, at one time.
	maxConnections = 60
)

// topic is a round's own topic, ready for writes.
type topic struct {
	*cluster
	name    string
	leaders []string // addresses
	epochs  []int32
}

func newTopic(ctx context.Context, options []kgo.Opt, width int, settings map[string]string) (*topic, error) {
	c, err := connect(ctx, options)
	if err != nil {
		return nil, err
	}
	t := &topic{cluster: c, leaders: make([]string, width), epochs: make([]int32, width)}
	if t.name, err = c.createTopic(ctx, width, settings); err != nil {
		c.client.Close()
		return nil, err
	}
	if err := retry(ctx, requestTimeout, func() error { return t.prime(ctx) }); err != nil {
		return nil, errors.Join(err, t.remove(ctx))
	}
	return t, nil
}

// prime finds the leaders and has each acknowledge one record, so that the logs
// are open and the followers following before a clock starts.
func (t *topic) prime(ctx context.Context) error {
	metadata, err := t.admin.Metadata(ctx, t.name)
	if err != nil {
		return err
	}
	addresses := map[int32]string{}
	for _, broker := range metadata.Brokers {
		addresses[broker.NodeID] = address(broker.Host, broker.Port)
	}
	for i := range t.leaders {
		partition := metadata.Topics[t.name].Partitions[int32(i)]
		t.leaders[i], t.epochs[i] = addresses[partition.Leader], partition.LeaderEpoch
		if t.leaders[i] == "" || len(partition.ISR) < t.copies {
			return fmt.Errorf("partition %d of %s has leader %d and ISR %v", i, t.name, partition.Leader, partition.ISR)
		}
	}
	return t.eachPartition(ctx, func(ctx context.Context, partition int32) error {
		p, err := t.newProducer(ctx, smallShape, partition)
		if err != nil {
			return err
		}
		return p.produceOne()
	})
}

// eachPartition does work for several partitions at a time. Each call's context ends with it, and so do its connections.
func (t *topic) eachPartition(ctx context.Context, work func(context.Context, int32) error) error {
	var group errgroup.Group
	group.SetLimit(maxConnections)
	for partition := range int32(len(t.leaders)) {
		group.Go(func() error {
			ctx, hangUp := context.WithCancel(ctx)
			defer hangUp()
			return work(ctx, partition)
		})
	}
	return group.Wait()
}

// shareOut gives each of so many connections its partitions, which all have one leader. If the
// leaders' shares do not divide evenly, there are a few connections more.
func (t *topic) shareOut(connections int) (shares [][]int32) {
	if connections >= len(t.leaders) {
		for i := range connections {
			shares = append(shares, []int32{int32(i % len(t.leaders))})
		}
		return shares
	}
	byLeader := map[string][]int32{}
	for partition, leader := range t.leaders {
		byLeader[leader] = append(byLeader[leader], int32(partition))
	}
	for _, led := range byLeader {
		shares = slices.AppendSeq(shares, slices.Chunk(led, len(t.leaders)/connections))
	}
	return shares
}

func address(host string, port int32) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// leaderChanges counts the leader epochs that have begun since the topic was primed.
func (t *topic) leaderChanges(ctx context.Context) (changes int, _ error) {
	if ctx.Err() != nil {
		return 0, nil
	}
	request := kmsg.NewPtrMetadataRequest() // a bare request passes by the client's cache
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.name}}
	metadata, err := request.RequestWith(ctx, t.client)
	if err != nil {
		return 0, fmt.Errorf("looking at the leaders: %w", err)
	}
	for _, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			if p.Partition >= 0 && int(p.Partition) < len(t.epochs) {
				changes += int(max(p.LeaderEpoch-t.epochs[p.Partition], 0))
			}
		}
	}
	return changes, nil
}

func (t *topic) remove(ctx context.Context) error {
	defer t.client.Close()
	return t.deleteTopics(ctx, t.name)
}
