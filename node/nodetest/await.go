package nodetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/node/internal/handle"
)

const (
	// awaitTimeout turns a hang into a failure that says what was awaited.
	awaitTimeout = time.Minute
	pollInterval = time.Millisecond
)

// CreateTopic makes a topic with the default number of replicas, and returns when
// each of its partitions takes writes.
func (c *Cluster) CreateTopic(name string, partitions int32) {
	c.t.Helper()
	address := c.requireMajority("make a topic")[0].config.Listen
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DisableClientMetrics())
	if err == nil {
		defer client.Close()
		ctx, cancel := context.WithTimeout(context.Background(), awaitTimeout)
		defer cancel()
		err = createTopic(ctx, client.SeedBrokers()[0], name, partitions)
	}
	if err != nil {
		c.t.Fatalf("nodetest: making topic %q: %v", name, err)
	}
	c.await("topic "+name, func(self ids.Node, view core.View) error {
		if view.Image.Topic(name) == nil {
			return errors.New("it does not know the topic")
		}
		return c.checkSettled(self, view)
	})
}

// createTopic asks the one node, since a client left to itself might pick one that is isolated.
func createTopic(ctx context.Context, node *kgo.Broker, name string, partitions int32) error {
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}}
	response, err := request.RequestWith(ctx, node)
	if err != nil {
		return err
	}
	result := response.Topics[0]
	if err = kerr.ErrorForCode(result.ErrorCode); err != nil && result.ErrorMessage != nil {
		return errors.New(*result.ErrorMessage)
	}
	return err
}

// Leader returns the id of the node that leads a partition. After a Kill or an
// Isolate it waits until the others have elected one of their own.
func (c *Cluster) Leader(topic string, partition int32) int32 {
	c.t.Helper()
	first, leader := ids.Node(c.requireMajority("elect a leader")[0].config.ID), ids.NoNode
	c.await(fmt.Sprintf("a leader of %s-%d", topic, partition), func(self ids.Node, view core.View) error {
		known := view.Image.Topic(topic)
		if known == nil || partition < 0 || int(partition) >= len(known.Partitions) {
			return errors.New("it knows no such partition")
		}
		state := known.Partitions[partition]
		if self == first {
			leader = state.Leader
		}
		if state.Leader != leader || !c.isReachable(leader) {
			return fmt.Errorf("it has %d as the leader", state.Leader)
		}
		return nil
	})
	return int32(leader)
}

// Settle waits until the cluster has dealt with all that was done to it: nodes
// that are down or isolated have been replaced, and the others are in sync. Call
// it between the steps of a rolling restart.
func (c *Cluster) Settle() {
	c.t.Helper()
	c.requireMajority("settle")
	c.await("the cluster to settle", c.checkSettled)
}

func (c *Cluster) checkSettled(self ids.Node, view core.View) error {
	for id, state := range view.Image.Partitions {
		if state.Leader != ids.NoNode && !c.inSync(state) || state.Leader == ids.NoNode && c.canLead(state) {
			return fmt.Errorf("%s-%d has leader %d and ISR %v", view.Image.TopicByID(id.Topic).Name, id.Index, state.Leader, state.ISR)
		}
	}
	for _, replica := range view.Replicas {
		if view.Image.Partition(replica.Partition).Leader == self && !replica.Leading {
			return errors.New("it has yet to open a log")
		}
	}
	return nil
}

// inSync reports whether the ISR is just those replicas that can be reached.
func (c *Cluster) inSync(state *meta.Partition) bool {
	return !slices.ContainsFunc(state.Replicas, func(id ids.Node) bool { return c.isReachable(id) != slices.Contains(state.ISR, id) })
}

// canLead reports whether an election is sure to come.
func (c *Cluster) canLead(state *meta.Partition) bool {
	return !slices.ContainsFunc(state.Replicas, func(id ids.Node) bool { return !c.isReachable(id) })
}

// awaitMembers waits until the nodes that can serve do, and know each other's present runs.
func (c *Cluster) awaitMembers() {
	c.t.Helper()
	if !c.hasMajority() {
		return
	}
	epochs := map[ids.Node]ids.BrokerEpoch{}
	c.await("the nodes to serve", func(self ids.Node, view core.View) error {
		epochs[self] = view.BrokerEpoch
		return nil
	})
	c.await("the nodes to know each other", func(_ ids.Node, view core.View) error {
		for id, epoch := range epochs {
			if known := view.Image.Node(id); !known.Available() || known.Epoch != epoch {
				return fmt.Errorf("it does not have node %d as up", id)
			}
		}
		if !c.isReachable(view.Controller) {
			return errors.New("it knows no controller")
		}
		return nil
	})
}

// await polls until every node that can be reached serves, and passes the check.
// That runs on the node's loop, while this goroutine waits.
func (c *Cluster) await(what string, check func(ids.Node, core.View) error) {
	c.t.Helper()
	for start := time.Now(); ; time.Sleep(min(pollInterval+time.Since(start)/20, 50*pollInterval)) {
		err := c.poll(check)
		if err == nil {
			return
		}
		if time.Since(start) > awaitTimeout {
			c.t.Fatalf("nodetest: waited %v for %s: %v", awaitTimeout, what, err)
		}
	}
}

func (c *Cluster) poll(check func(ids.Node, core.View) error) error {
	c.t.Helper()
	for _, m := range c.reachable() {
		id := m.config.ID
		unmet, err := handle.Read(context.Background(), m.run.broker, func(broker *core.Broker) error {
			if !m.run.serving.Load() {
				return errors.New("it does not serve yet")
			}
			return check(ids.Node(id), broker.View())
		})
		if err != nil {
			c.failOnError(id, errors.Join(err, m.kill()))
		}
		if unmet != nil {
			return fmt.Errorf("node %d: %w", id, unmet)
		}
	}
	return nil
}

// isReachable reports whether a node is running and not isolated.
func (c *Cluster) isReachable(id ids.Node) bool {
	if id < 1 || int(id) > len(c.members) {
		return false
	}
	m := c.members[id-1]
	return m.run != nil && (len(c.members) == 1 || !c.isolated.contains(m.config.PeerListen))
}

func (c *Cluster) reachable() []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !c.isReachable(ids.Node(m.config.ID)) })
}

func (c *Cluster) hasMajority() bool {
	reachable, majority := c.reachable(), c.voters/2+1
	return len(reachable) >= majority && int(reachable[majority-1].config.ID) <= c.voters
}

func (c *Cluster) requireMajority(job string) []*member {
	c.t.Helper()
	if !c.hasMajority() {
		c.t.Fatalf("nodetest: the cluster cannot %s while most of its %d voters are down or isolated", job, c.voters)
	}
	return c.reachable()
}
