package harness

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// askTimeout bounds one question to one node, which the harness then asks again.
const askTimeout = 2 * time.Second

// A Node is one member of a [Cluster], through all its restarts.
type Node struct {
	ID      int32
	Address string   // where clients connect
	Data    string   // its data folder
	Flags   []string // of `quipu serve`, other than --data
	Wrapper []string // a command that prepares the ground, and then execs its arguments
	Binary  string   // another build of quipu to run, such as a [Release]; empty for this tree's

	t       testing.TB
	program []string // runs in place of quipu, if it is set
	keys    *Keys
	process *Process
	up      bool // the test has started it, and not yet ended it
	paused  bool
}

// Launch starts the node's process and does not wait for it to serve, which it
// cannot do until a majority runs.
func (n *Node) Launch() {
	n.t.Helper()
	if n.up {
		n.t.Fatalf("node %d is already running", n.ID)
	}
	args := append([]string{"serve", "--data", n.Data}, n.Flags...)
	cmd := CommandOf(n.t, n.Binary, args...)
	if n.program != nil {
		cmd = exec.Command(n.program[0], n.program[1:]...)
	}
	if len(n.Wrapper) > 0 {
		wrapped := exec.Command(n.Wrapper[0], slices.Concat(n.Wrapper[1:], cmd.Args)...)
		wrapped.Env, cmd = cmd.Env, wrapped
	}
	n.process = Spawn(n.t, fmt.Sprintf("node %d", n.ID), cmd)
	n.up, n.paused = true, false
	n.t.Cleanup(n.Kill) // so that an exit that nobody asked for is noticed
}

// Start launches the node and waits until it serves clients.
func (n *Node) Start() {
	n.t.Helper()
	n.Launch()
	n.AwaitServing()
}

// AwaitServing waits until the node answers, and lists itself as a broker.
func (n *Node) AwaitServing() {
	n.t.Helper()
	n.process.Await(fmt.Sprintf("node %d to serve", n.ID), func() error {
		metadata, err := n.Metadata()
		if err != nil {
			return err
		}
		for _, broker := range metadata.Brokers {
			if broker.NodeID == n.ID {
				return nil
			}
		}
		return fmt.Errorf("it lists only %v", metadata.Brokers)
	})
}

// Kill ends the node with SIGKILL, if it is running.
func (n *Node) Kill() {
	n.t.Helper()
	if n.up && !n.process.Running() {
		n.t.Errorf("node %d exited by itself, with status %d", n.ID, n.process.Wait())
	}
	n.process.Kill()
	n.up = false
}

// Refuses waits for a node that has been launched to exit with an error that has the phrases.
func (n *Node) Refuses(phrases ...string) {
	n.t.Helper()
	n.process.Fails(1, phrases...)
	n.up = false
}

// Stop ends the node with SIGTERM, and fails the test unless it exits with 0.
func (n *Node) Stop() {
	n.t.Helper()
	n.up = false
	n.process.Signal(syscall.SIGTERM)
	n.process.OK()
}

// Restart kills the node and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	n.Kill()
	n.Start()
}

// Pause freezes the node with SIGSTOP. Its connections stay open.
func (n *Node) Pause() {
	n.process.Signal(syscall.SIGSTOP)
	n.paused = true
}

// Resume lets a paused node go on.
func (n *Node) Resume() {
	n.process.Signal(syscall.SIGCONT)
	n.paused = false
}

// Process returns the node's latest process.
func (n *Node) Process() *Process { return n.process }

// Ask sends one request to this node and no other, on a new connection.
func (n *Node) Ask(request kmsg.Request) (kmsg.Response, error) {
	client, err := kgo.NewClient(append(n.keys.options(), kgo.SeedBrokers(n.Address), kgo.DisableClientMetrics())...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(n.t.Context(), askTimeout)
	defer cancel()
	return client.SeedBrokers()[0].Request(ctx, request)
}

// Metadata returns what this node believes of the brokers and the named topics.
func (n *Node) Metadata(topics ...string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := n.Ask(request)
	if err != nil {
		return nil, fmt.Errorf("asking node %d: %w", n.ID, err)
	}
	return response.(*kmsg.MetadataResponse), nil
}

func (n *Node) responsive() bool { return n.up && !n.paused }
