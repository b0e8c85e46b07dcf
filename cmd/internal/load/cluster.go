package load

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	maxCopies = 3
	// retryPause is the wait between looks at something that is not ready.
	retryPause = 20 * time.Millisecond
)

// cluster is the brokers under load, and the ways to reach them.
type cluster struct {
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	// copies is the replication factor of the topics that are made here.
	copies int
}

func connect(ctx context.Context, options []kgo.Opt) (*cluster, error) {
	c := &cluster{options: options}
	var err error
	// The client must not answer from its cache while we wait for leaders.
	if c.client, err = c.newClient(kgo.MetadataMinAge(retryPause)); err != nil {
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	metadata, err := c.admin.BrokerMetadata(ctx)
	if err != nil {
		c.client.Close()
		return nil, err
	}
	c.copies = min(len(metadata.Brokers), maxCopies)
	return c, nil
}

// newClient gives a client that sends each record at once, as it is, to the
// partition that it names, unless the extra options say otherwise.
func (c *cluster) newClient(extra ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.options, []kgo.Opt{
		kgo.ClientID(clientID), kgo.DisableClientMetrics(), kgo.MetadataMinAge(5 * retryPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return retryPause }),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.UnknownTopicRetries(-1), // a broker may not have heard of a new topic yet
	}, extra)...)
}

// createTopic makes a topic with a name of its own.
func (c *cluster) createTopic(ctx context.Context, partitions int, settings map[string]string) (string, error) {
	name := "quipu-bench-" + rand.Text()[:8]
	all := map[string]*string{"min.insync.replicas": new(strconv.Itoa(c.copies/2 + 1))}
	for key, value := range settings {
		all[key] = &value
	}
	_, err := c.admin.CreateTopic(ctx, int32(partitions), int16(c.copies), all, name)
	return name, err
}

// deleteTopics deletes them, also when the work was interrupted.
func (c *cluster) deleteTopics(ctx context.Context, names ...string) error {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	deleted, err := c.admin.DeleteTopics(ctx, names...)
	if err == nil {
		err = deleted.Error()
	}
	if err != nil {
		return fmt.Errorf("deleting topics %v: %w", names, err)
	}
	return nil
}

// cleanupContext gives a context that outlives an interruption, but not by much.
func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := requestTimeout
	if ctx.Err() != nil {
		timeout = time.Second // the brokers may have been interrupted too
	}
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

// retry repeats try until it succeeds or the timeout has passed, and then gives the last error.
func retry(ctx context.Context, timeout time.Duration, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		waited := time.Since(start)
		if err == nil || ctx.Err() != nil || waited > timeout {
			return err
		}
		// This measures the wait to within 2%, without flooding a slow broker.
		time.Sleep(max(waited/50, time.Millisecond))
	}
}
