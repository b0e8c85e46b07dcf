package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

const (
	quipuName = "quipu"
	// cachingName is Quipu with log.write.caching, which like Kafka answers before it syncs.
	cachingName = "caching"
	kafkaName   = "kafka"

	// Kafka's script puts the controllers this far above the client ports, and
	// Quipu's peers go there too. Quipu's ports come after all of Kafka's.
	peerGap    = 100
	quipuGap   = 200
	cachingGap = 210

	startLimit = 3 * time.Minute
	// stopLimit is how long a node has to stop cleanly, with 10,000 partitions to sync.
	stopLimit = 2 * time.Minute
	// shownBytes is how much of each node's log a failed run shows.
	shownBytes = 2000
	removers   = 64
)

var allSystems = []string{quipuName, cachingName, kafkaName}

// cluster is one system's processes.
type cluster struct {
	system, data string
	brokers      []string
	nodes        []*node
}

// node is a broker, which may be started many times.
type node struct {
	args []string
	log  string
	// These are of its last process.
	cmd    *exec.Cmd
	exited chan struct{}
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// newCluster lays out a cluster, and starts nothing.
func (o *options) newCluster(ctx context.Context, system, folder string, nodes int) (*cluster, error) {
	if _, err := os.Stat("/proc/self/stat"); err != nil {
		return nil, fmt.Errorf("the brokers' processor time cannot be read here: %w", err)
	}
	c := &cluster{system: system, data: filepath.Join(folder, system)}
	first, args := o.port+quipuGap, o.quipuNode
	switch system {
	case cachingName:
		first, args = o.port+cachingGap, o.cachingNode
	case kafkaName:
		first, args = o.port, o.kafkaNode
		fetch := exec.CommandContext(ctx, o.kafka, "classpath") // once, and not by three nodes at a time
		fetch.Stderr = os.Stderr
		if err := fetch.Run(); err != nil {
			return nil, fmt.Errorf("fetching its jars, which needs Java and Maven: %w", err)
		}
	}
	for id := 1; id <= nodes; id++ {
		// If the port were another's, the load would go there.
		c.brokers = append(c.brokers, loopback(first+id-1))
		listener, err := net.Listen("tcp", c.brokers[id-1])
		if err != nil {
			return nil, fmt.Errorf("%w; choose other ports with --port", err)
		}
		_ = listener.Close()
		c.nodes = append(c.nodes, &node{args: args(c.data, nodes, first, id), log: fmt.Sprintf("%s-%d.log", c.data, id)})
	}
	return c, nil
}

func (o *options) quipuNode(folder string, nodes, first, id int) []string {
	args := []string{o.quipu, "serve", "--data", filepath.Join(folder, strconv.Itoa(id)), "--listen", loopback(first + id - 1)}
	if nodes > 1 {
		var voters []string
		for i := range nodes {
			voters = append(voters, fmt.Sprintf("%d@%s", i+1, loopback(first+peerGap+i)))
		}
		args = append(args, "--id", strconv.Itoa(id), "--peer-listen", loopback(first+peerGap+id-1), "--voters", strings.Join(voters, ","))
	}
	if o.profiles != "" {
		args = append(args, "--cpu-profile", filepath.Join(o.profiles, fmt.Sprintf("%s-%d-of-%d.prof", filepath.Base(folder), id, nodes)))
	}
	return args
}

func (o *options) cachingNode(folder string, nodes, first, id int) []string {
	return append(o.quipuNode(folder, nodes, first, id), "--set", "log.write.caching=true")
}

func (o *options) kafkaNode(folder string, nodes, first, id int) []string {
	// By default Kafka keeps a deleted topic's files for a minute: many rounds' worth.
	return []string{o.kafka, "node", folder, strconv.Itoa(nodes), strconv.Itoa(first), strconv.Itoa(id),
		"log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100"}
}

func (c *cluster) client() []kgo.Opt { return []kgo.Opt{kgo.SeedBrokers(c.brokers...)} }

func (n *node) launch() error {
	log, err := os.OpenFile(n.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has a descriptor of its own
	cmd, exited := exec.Command(n.args[0], n.args[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	n.cmd, n.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	return nil
}

func (n *node) running() bool {
	select {
	case <-n.exited:
		return false
	default:
		return n.cmd != nil
	}
}

// signalAndWait returns when the process has gone. One that outstays the signal is killed, and it then reports false.
func (n *node) signalAndWait(signal syscall.Signal) (inTime bool) {
	if !n.running() {
		return true
	}
	_ = n.cmd.Process.Signal(signal) // it may just have ended
	select {
	case <-n.exited:
		return true
	case <-time.After(stopLimit):
		n.signalAndWait(syscall.SIGKILL)
		return false
	}
}

// startStoppedNodes launches the nodes that are not running, and waits until every node knows of all the others.
func (c *cluster) startStoppedNodes(ctx context.Context) error {
	for _, node := range c.nodes {
		if node.running() {
			continue
		}
		if err := node.launch(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for i, node := range c.nodes {
		for countBrokers(ctx, c.brokers[i]) < len(c.nodes) {
			select {
			case <-ctx.Done():
				return fmt.Errorf("waiting for node %d: %w", i+1, ctx.Err())
			case <-node.exited:
				return fmt.Errorf("node %d ended (%v)", i+1, node.cmd.ProcessState)
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
	return nil
}

func countBrokers(ctx context.Context, address string) int {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(address), kgo.RequestRetries(0), kgo.DisableClientMetrics())
	if err != nil {
		return 0
	}
	defer admin.Close()
	metadata, _ := admin.BrokerMetadata(ctx) // empty until the node answers
	return len(metadata.Brokers)
}

// stop ends the nodes, and after a failure shows what they last said.
func (c *cluster) stop(failed bool) {
	for _, node := range c.nodes {
		if text, _ := os.ReadFile(node.log); failed && len(text) > 0 {
			fmt.Fprintf(os.Stderr, "--- the end of %s\n%s\n", filepath.Base(node.log), text[max(len(text)-shownBytes, 0):])
		}
	}
	var stopping sync.WaitGroup
	for _, node := range c.nodes {
		signal := syscall.SIGKILL
		if slices.Contains(node.args, "--cpu-profile") {
			signal = syscall.SIGTERM // it has a profile to write
		}
		stopping.Go(func() { node.signalAndWait(signal) })
	}
	stopping.Wait()
}

// wipe ends the nodes and removes their data.
func (c *cluster) wipe() error {
	c.stop(false)
	// Freeing a file's blocks may wait for the disk, so one at a time can take minutes.
	partitions, _ := filepath.Glob(filepath.Join(c.data, "*", "logs", "*")) // the patterns are sound
	if c.system == kafkaName {
		partitions, _ = filepath.Glob(filepath.Join(c.data, "*", "*"))
	}
	var removing errgroup.Group
	removing.SetLimit(removers)
	for _, folder := range partitions {
		removing.Go(func() error { return os.RemoveAll(folder) })
	}
	return errors.Join(removing.Wait(), os.RemoveAll(c.data))
}
