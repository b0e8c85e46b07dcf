package load

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const partitions = 6

// topic is a round's own topic, ready for writes.
type topic struct {
	*cluster
	name    string
	leaders [partitions]string // addresses
	epochs  [partitions]int32
}

func newTopic(ctx context.Context, options []kgo.Opt, settings map[string]string) (*topic, error) {
	c, err := connect(ctx, options)
	if err != nil {
		return nil, err
	}
	t := &topic{cluster: c}
	if t.name, err = c.createTopic(ctx, partitions, settings); err != nil {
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
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	metadata, err := t.admin.Metadata(ctx, t.name)
	if err != nil {
		return err
	}
	addresses := map[int32]string{}
	for _, broker := range metadata.Brokers {
		addresses[broker.NodeID] = address(broker.Host, broker.Port)
	}
	_, err = sumInParallel(partitions, func(i int) (int, error) {
		partition := metadata.Topics[t.name].Partitions[int32(i)]
		t.leaders[i], t.epochs[i] = addresses[partition.Leader], partition.LeaderEpoch
		if t.leaders[i] == "" || len(partition.ISR) < t.copies {
			return 0, fmt.Errorf("partition %d of %s has leader %d and ISR %v", i, t.name, partition.Leader, partition.ISR)
		}
		p, err := t.newProducer(ctx, int32(i), smallShape)
		if err != nil {
			return 0, err
		}
		return 0, p.produceOne()
	})
	return err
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
			if p.Partition >= 0 && p.Partition < partitions {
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
