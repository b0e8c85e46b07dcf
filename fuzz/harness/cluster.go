package harness

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Cluster is some `quipu serve` processes that know each other.
type Cluster struct {
	Nodes []*Node // node i has id i+1
	// Keys is nil unless the cluster was made by [NewSecured].
	Keys *Keys
	// Binary is the build of quipu that [Cluster.Quipu] runs. It is empty for this tree's.
	Binary string
	t      testing.TB
}

// Start runs a cluster of size voters and waits until all of them serve. Each
// setting is key=value.
func Start(t testing.TB, size int, settings ...string) *Cluster {
	t.Helper()
	c := New(t, size, settings...)
	c.StartAll()
	return c
}

// New lays out a cluster without starting it, for a test that changes a node's
// folder or flags first.
func New(t testing.TB, size int, settings ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	folder, port := t.TempDir(), Ports(t, 2*size)
	var voters []string
	for i := range size {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, Address(port+size+i)))
	}
	for i := range size {
		id := strconv.Itoa(i + 1)
		node := &Node{ID: int32(i + 1), Address: Address(port + i), Data: filepath.Join(folder, id), t: t}
		node.Flags = []string{"--listen", node.Address}
		if size > 1 {
			node.Flags = append(node.Flags, "--id", id, "--peer-listen", Address(port+size+i), "--voters", strings.Join(voters, ","))
		}
		for _, setting := range settings {
			node.Flags = append(node.Flags, "--set", setting)
		}
		c.Nodes = append(c.Nodes, node)
	}
	return c
}

// StartAll starts every node that is down, and waits until each knows them all.
func (c *Cluster) StartAll() {
	c.t.Helper()
	for _, node := range c.Nodes {
		if !node.up {
			node.Launch()
		}
	}
	for _, node := range c.Nodes {
		node.process.Await(fmt.Sprintf("node %d to know all the brokers", node.ID), func() error {
			metadata, err := node.Metadata()
			if err == nil && len(metadata.Brokers) < len(c.Nodes) {
				err = fmt.Errorf("it lists only %v", metadata.Brokers)
			}
			return err
		})
	}
}

// KillAll kills every node at the same moment.
func (c *Cluster) KillAll() {
	c.t.Helper()
	for _, node := range c.Nodes {
		node.process.Signal(syscall.SIGSTOP) // none lives to see another die
	}
	for _, node := range c.Nodes {
		node.Kill()
	}
}

// Node returns the node with that id.
func (c *Cluster) Node(id int32) *Node { return c.Nodes[id-1] }

// Brokers returns the nodes' client addresses, joined by commas.
func (c *Cluster) Brokers() string {
	var addresses []string
	for _, node := range c.Nodes {
		addresses = append(addresses, node.Address)
	}
	return strings.Join(addresses, ",")
}

// Quipu starts a client command against the cluster, with the given standard input.
func (c *Cluster) Quipu(input string, args ...string) *Process {
	c.t.Helper()
	cmd := CommandOf(c.t, c.Binary, append(args[:len(args):len(args)], "--brokers", c.Brokers())...)
	cmd.Env = append(cmd.Env, c.Keys.variables()...)
	return Run(c.t, input, cmd)
}

// Options are those of a franz-go client of the cluster that is quick to retry, and then the given ones.
func (c *Cluster) Options(options ...kgo.Opt) []kgo.Opt {
	return slices.Concat(c.Keys.options(), []kgo.Opt{
		kgo.SeedBrokers(strings.Split(c.Brokers(), ",")...),
		kgo.WithContext(c.t.Context()),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}, options)
}

// Client returns a client with those options. It closes with the test.
func (c *Cluster) Client(options ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(c.Options(options...)...)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(client.Close)
	return client
}

// Admin returns a client for administrative requests. It closes with the test.
func (c *Cluster) Admin() *kadm.Client {
	c.t.Helper()
	return kadm.NewClient(c.Client())
}

// CreateTopic makes a topic with the default number of replicas, and waits until
// they are in sync. Each setting is key=value.
func (c *Cluster) CreateTopic(topic string, partitions int32, settings ...string) {
	c.t.Helper()
	configs := make(map[string]*string)
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	admin := c.Admin()
	defer admin.Close()
	if response, err := admin.CreateTopic(Context(c.t), partitions, -1, configs, topic); err != nil {
		c.t.Fatalf("creating topic %s: %v: %s", topic, err, response.ErrMessage)
	}
	c.AwaitInSync(topic)
}

// AwaitInSync waits until every responsive node says that each of the topic's
// partitions has a leader and all its replicas in sync.
func (c *Cluster) AwaitInSync(topic string) {
	c.t.Helper()
	c.awaitPartitions(topic, "the replicas of "+topic+" to be in sync", func(p kmsg.MetadataResponseTopicPartition) error {
		if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
			return fmt.Errorf("partition %d has leader %d and ISR %v", p.Partition, p.Leader, p.ISR)
		}
		return nil
	})
}

// Leader waits until every responsive node says that a responsive node leads the
// partition, and returns that leader.
func (c *Cluster) Leader(topic string, partition int32) *Node {
	c.t.Helper()
	var leader *Node
	c.awaitPartitions(topic, fmt.Sprintf("a leader of %s/%d", topic, partition), func(p kmsg.MetadataResponseTopicPartition) error {
		if p.Partition != partition {
			return nil
		}
		if p.Leader < 0 || !c.Node(p.Leader).responsive() {
			return fmt.Errorf("the leader is %d, and the ISR %v", p.Leader, p.ISR)
		}
		leader = c.Node(p.Leader)
		return nil
	})
	if leader == nil {
		c.t.Fatalf("no responsive node knows a partition %d of %s", partition, topic)
	}
	return leader
}

// awaitPartitions waits until every partition passes check, on every responsive node.
func (c *Cluster) awaitPartitions(topic, what string, check func(kmsg.MetadataResponseTopicPartition) error) {
	c.t.Helper()
	for _, node := range c.Nodes {
		if !node.responsive() {
			continue
		}
		node.process.Await(fmt.Sprintf("%s, as node %d sees it", what, node.ID), func() error {
			metadata, err := node.Metadata(topic)
			if err != nil {
				return err
			}
			err = kerr.ErrorForCode(metadata.Topics[0].ErrorCode)
			for _, partition := range metadata.Topics[0].Partitions {
				err = errors.Join(err, check(partition))
			}
			return err
		})
	}
}
