package load

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 6
	maxCopies  = 3
	// retryPause is the wait between looks at a topic that is not ready.
	retryPause = 50 * time.Millisecond
)

// topic is a round's own topic, ready for writes.
type topic struct {
	admin   *kadm.Client
	name    string
	copies  int
	leaders [partitions]string // addresses
}

func newTopic(ctx context.Context, brokers []string) (*topic, error) {
	// The client must not answer from its cache while we wait for leaders.
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(brokers...), kgo.MetadataMinAge(retryPause), kgo.DisableClientMetrics())
	if err != nil {
		return nil, err
	}
	t := &topic{admin: admin, name: "load-" + rand.Text()[:8]}
	if err := t.create(ctx); err != nil {
		admin.Close()
		return nil, err
	}
	for start := time.Now(); ; time.Sleep(retryPause) {
		if err = t.prime(ctx); err == nil {
			return t, nil
		} else if ctx.Err() != nil || time.Since(start) > requestTimeout {
			return nil, errors.Join(err, t.remove(ctx))
		}
	}
}

func (t *topic) create(ctx context.Context) error {
	cluster, err := t.admin.BrokerMetadata(ctx)
	if err != nil {
		return err
	}
	t.copies = min(len(cluster.Brokers), maxCopies)
	settings := map[string]*string{"min.insync.replicas": new(strconv.Itoa(t.copies/2 + 1))}
	_, err = t.admin.CreateTopic(ctx, partitions, int16(t.copies), settings, t.name)
	return err
}

// prime finds the leaders and has each acknowledge one record, so that the logs
// are open and the followers following before a clock starts.
func (t *topic) prime(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	cluster, err := t.admin.Metadata(ctx, t.name)
	if err != nil {
		return err
	}
	addresses := map[int32]string{}
	for _, broker := range cluster.Brokers {
		addresses[broker.NodeID] = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	_, err = sum(partitions, func(i int) (int, error) {
		partition := cluster.Topics[t.name].Partitions[int32(i)]
		if t.leaders[i] = addresses[partition.Leader]; t.leaders[i] == "" || len(partition.ISR) < t.copies {
			return 0, fmt.Errorf("partition %d of %s has leader %d and ISR %v", i, t.name, partition.Leader, partition.ISR)
		}
		p, err := newProducer(ctx, t, int32(i), smallShape)
		if err != nil {
			return 0, err
		}
		return p.run(func() bool { return len(p.offsets) == 0 })
	})
	return err
}

// remove deletes the topic, also when the round was interrupted.
func (t *topic) remove(ctx context.Context) error {
	defer t.admin.Close()
	patience := requestTimeout
	if ctx.Err() != nil {
		patience = time.Second // the brokers may have been interrupted too
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if _, err := t.admin.DeleteTopic(ctx, t.name); err != nil {
		return fmt.Errorf("deleting topic %s: %w", t.name, err)
	}
	return nil
}
