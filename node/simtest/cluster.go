package simtest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/world"
)

// A Cluster is the simulated nodes of one seed, numbered from 1. Any goroutine of the seed's bubble may use it.
// A method that cannot do its job fails the test, and ends the calling goroutine as [testing.T.Fatal] does.
type Cluster struct {
	t    *testing.T
	run  *seedRun
	loop *loop
	// dialed is set once a client has tried to connect, ending once the test and its cleanups have returned,
	// and over once the bubble's clock has stopped.
	dialed, ending, over atomic.Bool

	// These belong to the world, and are used through the loop.
	nodes   *nodes
	faults  *faults
	traffic *traffic
	history *history
}

func newCluster(t *testing.T, r *seedRun) *Cluster {
	c := &Cluster{t: t, run: r, loop: newLoop(r)}
	c.history = newHistory(c.loop)
	c.nodes = newNodes(c.loop, c.history)
	c.faults = newFaults(c.loop, c.nodes, c.history)
	c.traffic = newTraffic(c.loop.world, c.faults, c.history)
	go c.loop.serve()
	return c
}

// end gives the program time to finish, and closes the world. The bubble's clock stops when it returns.
func (c *Cluster) end() {
	c.ending.Store(true)
	c.history.close()
	_ = c.loop.call(func(task *world.Task) error { // It fails only after the end.
		// A client that stops with t.Context() still has offsets to commit and a group to leave.
		c.loop.spawn(func(task *world.Task) { _ = c.faults.heal(task) }) // Nothing depends on it.
		waitUntil(task, graceTime, func() bool { return len(c.traffic.open) == 0 })
		return nil
	})
	c.loop.stop(func() {
		for _, conn := range slices.Clone(c.traffic.open) {
			conn.fail(errEnded)
		}
	})
	time.Sleep(graceTime)
	c.over.Store(true)
}

// do runs a method's work in the world, and fails the test with its error.
func (c *Cluster) do(work func(*world.Task) error) {
	c.t.Helper()
	switch err := c.loop.call(work); {
	case err == nil:
	case outsideBubble() || c.over.Load():
		// The seed's own t is no longer there to fail, or belongs to a bubble that the caller is not in.
		c.run.parent.Helper()
		c.run.parent.Fatal(err)
	default:
		c.t.Fatalf("simtest: %s", strings.TrimPrefix(err.Error(), "simtest: "))
	}
}

func (c *Cluster) await(what string, condition func() bool) {
	c.t.Helper()
	c.do(func(task *world.Task) error { return awaitIn(task, what, condition) })
}

// Seed is the seed of this run. A test can seed its own random choices with it.
func (c *Cluster) Seed() uint64 { return c.run.seed }

// Addrs returns an address for each node, in order of id. They reach the nodes only through [Cluster.Dial].
func (c *Cluster) Addrs() []string { return slices.Clone(c.run.addresses) }

// CreateTopic makes a topic with the default number of replicas, and returns when each of its
// partitions takes writes. Settings have the form "name=value".
func (c *Cluster) CreateTopic(name string, partitions int32, settings ...string) {
	c.t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	c.doWithNodes(func(task *world.Task) error {
		err := c.createTopic(task, topic)
		for i := int32(0); i < max(partitions, 1) && err == nil; i++ {
			_, err = c.nodes.awaitLeader(task, name, i)
		}
		if err != nil {
			return fmt.Errorf("making topic %q: %w", name, err)
		}
		return nil
	})
}

func (c *Cluster) createTopic(task *world.Task, topic kmsg.CreateTopicsRequestTopic) error {
	if err := c.nodes.requireMajority("make a topic"); err != nil {
		return err
	}
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: int32(time.Minute.Milliseconds())}
	response, err := ask[*kmsg.CreateTopicsResponse](task, c.nodes.reachable()[0], 7, request, after(task, awaitTimeout))
	if err != nil {
		return err
	}
	result := response.Topics[0]
	if err := kerr.ErrorForCode(result.ErrorCode); err != nil {
		return errors.New(cmp.Or(orEmpty(result.ErrorMessage), err.Error()))
	}
	return nil
}

// Leader returns the id of the node that leads a partition. After a fault it waits for the election.
func (c *Cluster) Leader(topic string, partition int32) (id int32) {
	c.t.Helper()
	c.do(func(task *world.Task) error {
		// A seed's fault may hold a majority only for a while, if there are fewer than three nodes.
		waitUntil(task, awaitTimeout, func() bool { return c.faults.onNodes == 0 || c.nodes.requireMajority("") == nil })
		leader, err := c.nodes.awaitLeader(task, topic, partition)
		if err == nil {
			id = int32(leader.ID)
		}
		return err
	})
	return id
}

// Heal ends all faults, the seed's and the test's own, and returns when every node serves and every replica
// is in sync. The seed causes no more. Clients may need some seconds to notice, and groups to rebalance.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.do(func(task *world.Task) error {
		if len(c.History()) > 0 {
			c.history.add(nil, "the test calls Heal")
		}
		return c.faults.heal(task)
	})
}

// doWithNodes is do for work that the seed's faults on nodes must not meet.
func (c *Cluster) doWithNodes(work func(*world.Task) error) {
	c.t.Helper()
	c.do(func(task *world.Task) error { return c.faults.hold(task, func() error { return work(task) }) })
}
