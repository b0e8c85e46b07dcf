package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/api/admin"
	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

// nodeTimeout is how long one node has to answer before it counts as down.
const nodeTimeout = 5 * time.Second

// Cluster is a cluster at one moment.
type Cluster struct {
	// Nodes are in order of id, and Partitions of topic and index.
	Nodes      []*Node
	Partitions []*Partition
	Controller int32
}

// Node is a node that the cluster knows.
type Node struct {
	ID int32
	// Address is empty if the node lacks the listener by which the cluster was asked.
	Address, Rack string
	// Endpoints are its named listeners, if it has any and the user may describe the cluster.
	Endpoints []meta.Endpoint
	// Up says that it has answered. Only then is the rest known.
	Up, Draining bool
	// LacksListener says that it runs, as far as the cluster knows, but could not be asked for want of an Address.
	LacksListener bool
	Sizes         map[Name]int64
}

// Name names a partition.
type Name struct {
	Topic string
	Index int32
}

// Partition is where a partition is.
type Partition struct {
	Name
	Leader        int32
	Replicas, ISR []int32
	// Target is the assignment that it has, or is being reassigned to.
	Target      []int32
	Reassigning bool
}

// Node returns a node, or an error that lists those that there are.
func (c *Cluster) Node(id int32) (*Node, error) {
	var known []int32
	for _, node := range c.Nodes {
		if node.ID == id {
			return node, nil
		}
		known = append(known, node.ID)
	}
	return nil, fmt.Errorf("the cluster has no node %d, only %v", id, known)
}

// size is the bytes of the partition's largest replica.
func (c *Cluster) size(p Name) (bytes int64) {
	for _, node := range c.Nodes {
		bytes = max(bytes, node.Sizes[p])
	}
	return bytes
}

// Describe describes the cluster without its reassignments, and so needs no controller.
func Describe(ctx context.Context, kafka *kgo.Client) (*Cluster, error) {
	return describeCluster(ctx, kafka, func(kmsg.Requestor) (map[Name][]int32, error) { return nil, nil })
}

// DescribeWithReassignments describes the cluster as it is now. That takes a controller.
func DescribeWithReassignments(ctx context.Context, kafka *kgo.Client) (*Cluster, error) {
	return describeCluster(ctx, kafka, func(asked kmsg.Requestor) (map[Name][]int32, error) { return listReassignments(ctx, asked) })
}

// describeCluster tries until it has an answer, or the time is up. Without a controller nobody
// is fenced, so the client may well pick a dead node to ask.
func describeCluster(ctx context.Context, kafka *kgo.Client, reassignments func(kmsg.Requestor) (map[Name][]int32, error)) (*Cluster, error) {
	for ; ; time.Sleep(pollInterval) {
		c, err := findNodes(ctx, kafka)
		if err == nil {
			// Listing the reassignments brings a node up to date. Another might still show
			// one that has ended, whose old and new replicas would look like one assignment.
			asked := kafka.Broker(int(c.nodeToAsk()))
			var targets map[Name][]int32
			if targets, err = reassignments(asked); err == nil {
				if err = c.findPartitions(ctx, asked, targets); err != nil && isRetriable(err) {
					err = fmt.Errorf("%w (node %d was asked%s)", err, c.nodeToAsk(), c.unansweredSuffix())
				}
			}
		}
		if err == nil || ctx.Err() != nil || !isRetriable(err) {
			return c, err
		}
	}
}

// isRetriable reports an error that may go by itself: a broken connection, or a retriable code.
func isRetriable(err error) bool {
	var code *kerr.Error
	return !errors.As(err, &code) || code.Retriable
}

// unansweredSuffix names the nodes that have not answered, as the end of a sentence.
func (c *Cluster) unansweredSuffix() string {
	var down []ids.Node
	for _, node := range c.Nodes {
		if !node.Up {
			down = append(down, ids.Node(node.ID))
		}
	}
	if len(down) == 0 {
		return ""
	}
	return ", and " + ids.FormatNodes(down) + " gave no answer"
}

// nodeToAsk is the controller if that is up, or else any node that is.
func (c *Cluster) nodeToAsk() int32 {
	if controller, err := c.Node(c.Controller); err != nil || !controller.Up {
		if i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Up }); i >= 0 {
			return c.Nodes[i].ID
		}
	}
	return c.Controller
}

func findNodes(ctx context.Context, kafka *kgo.Client) (*Cluster, error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	request.UnknownTags.Set(admin.ListenersTag, nil)
	described, err := request.RequestWith(ctx, kafka)
	if err == nil {
		err = client.ErrorForCode(described.ErrorCode, described.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("listing the nodes: %w", err)
	}
	c := &Cluster{Controller: described.ControllerID}
	var asked sync.WaitGroup
	errs := make([]error, len(described.Brokers))
	for i, broker := range described.Brokers {
		node := newNode(broker)
		if c.Nodes = append(c.Nodes, node); !broker.IsFenced && node.Address != "" {
			asked.Go(func() { errs[i] = node.describeLogDirs(ctx, kafka) })
		}
	}
	asked.Wait()
	slices.SortFunc(c.Nodes, func(a, b *Node) int { return cmp.Compare(a.ID, b.ID) })
	return c, cmp.Or(errs...)
}

func newNode(broker kmsg.DescribeClusterResponseBroker) *Node {
	node := &Node{ID: broker.NodeID, Rack: *cmp.Or(broker.Rack, new("")), LacksListener: broker.Port < 0 && !broker.IsFenced}
	if broker.Port >= 0 {
		node.Address = net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	}
	broker.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == admin.ListenersTag && codec.Unmarshal(value, &node.Endpoints) != nil {
			node.Endpoints = nil // another kind of broker may mean something else by the tag
		}
	})
	return node
}

// describeLogDirs asks the node for its replicas' sizes. A node that does not answer is no error: it
// counts as down.
func (n *Node) describeLogDirs(ctx context.Context, kafka *kgo.Client) error {
	timeout := nodeTimeout
	if deadline, limited := ctx.Deadline(); limited { // a frozen node must leave time to ask the others
		timeout = min(timeout, max(time.Until(deadline)/3, time.Second))
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	described, _ := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, kafka.Broker(int(n.ID)))
	if described == nil {
		kafka.ForceMetadataRefresh() // it may be back at another address
		return nil
	}
	if err := client.ErrorForCode(described.ErrorCode, nil); err != nil {
		return fmt.Errorf("asking node %d what it holds: %w", n.ID, err)
	}
	n.Up, n.Draining, n.Sizes = true, len(described.Dirs) > 0, map[Name]int64{}
	for _, dir := range described.Dirs {
		n.Draining = n.Draining && dir.IsCordoned
		for _, topic := range dir.Topics {
			for _, p := range topic.Partitions {
				n.Sizes[Name{topic.Topic, p.Partition}] = p.Size
			}
		}
	}
	return nil
}

func (c *Cluster) findPartitions(ctx context.Context, asked kmsg.Requestor, targets map[Name][]int32) error {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, asked)
	if err != nil {
		return fmt.Errorf("listing the partitions: %w", err)
	}
	for _, topic := range metadata.Topics {
		for _, p := range topic.Partitions {
			next := &Partition{Name: Name{*topic.Topic, p.Partition}, Leader: p.Leader, Replicas: p.Replicas, ISR: p.ISR}
			if next.Target, next.Reassigning = targets[next.Name]; !next.Reassigning {
				next.Target = p.Replicas
			}
			c.Partitions = append(c.Partitions, next)
		}
	}
	slices.SortFunc(c.Partitions, func(a, b *Partition) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index)) })
	return c.checkNoneHidden(ctx, asked)
}

// checkNoneHidden asks about the topics that some node holds and the list lacks. One
// may just have been deleted. One that ACLs hide would make a full node look empty.
func (c *Cluster) checkNoneHidden(ctx context.Context, asked kmsg.Requestor) error {
	seen, request := map[string]bool{}, new(kmsg.MetadataRequest)
	for _, p := range c.Partitions {
		seen[p.Topic] = true
	}
	for _, node := range c.Nodes {
		for name := range node.Sizes {
			if !seen[name.Topic] {
				seen[name.Topic], request.Topics = true, append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name.Topic})
			}
		}
	}
	if len(request.Topics) == 0 {
		return nil
	}
	metadata, err := request.RequestWith(ctx, asked)
	if err != nil {
		return fmt.Errorf("listing the partitions: %w", err)
	}
	for _, topic := range metadata.Topics {
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code {
			return client.ErrorForCode(topic.ErrorCode, new("this takes DESCRIBE on every topic, and the user lacks it on "+*topic.Topic))
		}
	}
	return nil
}

// listReassignments gives the target replicas of each partition that is being reassigned.
func listReassignments(ctx context.Context, asked kmsg.Requestor) (map[Name][]int32, error) {
	request := &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: int32(nodeTimeout.Milliseconds())}
	listed, err := request.RequestWith(ctx, asked)
	if err == nil {
		err = client.ErrorForCode(listed.ErrorCode, listed.ErrorMessage)
	}
	if err != nil {
		return nil, fmt.Errorf("listing the moves, which takes a majority of the voters: %w", err)
	}
	targets := map[Name][]int32{}
	for _, topic := range listed.Topics {
		for _, p := range topic.Partitions {
			targets[Name{topic.Topic, p.Partition}] = without(p.Replicas, p.RemovingReplicas)
		}
	}
	return targets, nil
}

func without(nodes, unwanted []int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(node int32) bool { return slices.Contains(unwanted, node) })
}
