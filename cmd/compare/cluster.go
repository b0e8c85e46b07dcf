package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	quipuName = "quipu"
	kafkaName = "kafka"

	// Kafka's script puts the controllers this far above the client ports, and
	// Quipu's peers go there too. Quipu's ports come after all of Kafka's.
	peerGap  = 100
	quipuGap = 200

	// startLimit allows for fetching Kafka's jars on the first run.
	startLimit = 10 * time.Minute
	// stopLimit is how long a node has to write its profile and go.
	stopLimit = 15 * time.Second
	// clockTick is the unit of processor time in /proc.
	clockTick = 10 * time.Millisecond
	// shownBytes is how much of each node's log a failed run shows.
	shownBytes = 2000
)

// cluster is one system's processes.
type cluster struct {
	system  string
	brokers []string
	nodes   []*process
}

type process struct {
	*exec.Cmd
	log    string
	exited chan struct{}
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func (c *cluster) start(ctx context.Context, o *options, folder string, nodes int) error {
	if _, err := os.Stat("/proc/self/stat"); err != nil {
		return fmt.Errorf("the brokers' processor time cannot be read here: %w", err)
	}
	first, command := o.port+quipuGap, o.quipuNode
	if c.system == kafkaName {
		first, command = o.port, o.kafkaNode
		fetch := exec.CommandContext(ctx, o.kafka, "classpath") // once, and not by three nodes at a time
		fetch.Stderr = os.Stderr
		if err := fetch.Run(); err != nil {
			return fmt.Errorf("fetching its jars, which needs Java and Maven: %w", err)
		}
	}
	for id := 1; id <= nodes; id++ {
		// If the port were another's, the load would go there.
		c.brokers = append(c.brokers, loopback(first+id-1))
		listener, err := net.Listen("tcp", c.brokers[id-1])
		if err != nil {
			return fmt.Errorf("%w; choose other ports with --port", err)
		}
		_ = listener.Close()
	}
	for id := 1; id <= nodes; id++ {
		log := filepath.Join(folder, fmt.Sprintf("%s-%d.log", c.system, id))
		if err := c.launch(command(filepath.Join(folder, c.system), nodes, first, id), log); err != nil {
			return err
		}
	}
	return c.awaitBrokers(ctx)
}

func (o *options) quipuNode(folder string, nodes, first, id int) *exec.Cmd {
	args := []string{"serve", "--data", filepath.Join(folder, strconv.Itoa(id)), "--listen", loopback(first + id - 1)}
	if nodes > 1 {
		var voters []string
		for i := range nodes {
			voters = append(voters, fmt.Sprintf("%d@%s", i+1, loopback(first+peerGap+i)))
		}
		args = append(args, "--id", strconv.Itoa(id), "--peer-listen", loopback(first+peerGap+id-1), "--voters", strings.Join(voters, ","))
	}
	if o.profiles != "" {
		args = append(args, "--cpu-profile", filepath.Join(o.profiles, fmt.Sprintf("node-%d-of-%d.prof", id, nodes)))
	}
	return exec.Command(o.quipu, args...)
}

func (o *options) kafkaNode(folder string, nodes, first, id int) *exec.Cmd {
	// By default Kafka keeps a deleted topic's files for a minute: many rounds' worth.
	return exec.Command(o.kafka, "node", folder, strconv.Itoa(nodes), strconv.Itoa(first), strconv.Itoa(id),
		"log.segment.delete.delay.ms=100", "log.initial.task.delay.ms=100")
}

func (c *cluster) launch(command *exec.Cmd, logPath string) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has a descriptor of its own
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		return err
	}
	p := &process{command, logPath, make(chan struct{})}
	c.nodes = append(c.nodes, p)
	go func() { _ = p.Wait(); close(p.exited) }()
	return nil
}

// awaitBrokers waits until every node knows of all the others.
func (c *cluster) awaitBrokers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for i, node := range c.nodes {
		for countBrokers(ctx, c.brokers[i]) < len(c.nodes) {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-node.exited:
				return fmt.Errorf("node %d ended (%v)", i+1, node.ProcessState)
			case <-time.After(200 * time.Millisecond):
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
		signal := syscall.SIGKILL
		if c.system == quipuName {
			signal = syscall.SIGTERM // it may have a profile to write
		}
		_ = node.Process.Signal(signal)
	}
	for _, node := range c.nodes {
		select {
		case <-node.exited:
		case <-time.After(stopLimit):
			_ = node.Process.Kill()
			<-node.exited
		}
	}
}

// processorTime is what the nodes have used, in user and kernel mode together.
func (c *cluster) processorTime() (total time.Duration) {
	for _, node := range c.nodes {
		// A node that has died shows as the failure of its round.
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", node.Process.Pid))
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 12 {
			for _, field := range fields[11:13] { // utime and stime
				ticks, _ := strconv.Atoi(string(field))
				total += time.Duration(ticks) * clockTick
			}
		}
	}
	return total
}

// settle keeps one round's leftovers out of the next: it waits, within reason,
// for the brokers to fall quiet, and has the kernel write out what is dirty.
func settle(clusters []*cluster) {
	const look, quiet, looks = 200 * time.Millisecond, 3 * clockTick, 15
	used := func() (total time.Duration) {
		for _, c := range clusters {
			total += c.processorTime()
		}
		return total
	}
	for range looks {
		before := used()
		if time.Sleep(look); used()-before <= quiet {
			break
		}
	}
	syscall.Sync()
}
