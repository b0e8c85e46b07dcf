package process

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// serveByVariables runs `quipu serve` without a flag.
func serveByVariables(t *testing.T, variables ...string) *harness.Process {
	t.Helper()
	command := harness.Command(t, "serve")
	command.Env = append(command.Env, variables...)
	return harness.Run(t, "", command)
}

func TestALoneNodeMayBeNodeZeroAndAMemberMustSaySo(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	node, peers := cluster.Node(1), harness.Address(harness.Ports(t, 1))
	lone := []string{"QUIPU_DATA=" + node.Data, "QUIPU_LISTEN=" + node.Address}
	member := append(slices.Clone(lone), "QUIPU_PEER_LISTEN="+peers, "QUIPU_VOTERS=0@"+peers)
	p := serveByVariables(t, append(lone, "QUIPU_ID=0")...)
	p.AwaitOutput("Node 0 is serving at " + node.Address)
	cluster.Quipu("kept\n", "produce", "t").OK()
	p.Kill()

	serveByVariables(t, lone...).Fails(1, "belongs to node 0, not to node 1")
	serveByVariables(t, member...).Fails(1, "needs an --id")
	serveByVariables(t, append(member, "QUIPU_ID=0")...).AwaitOutput("Node 0 is serving")
	same(t, "the records", "kept\n", cluster.Quipu("", "consume", "t", "--exit-at-end").OK())
}

// In the simulator and in fuzz/deploy, node 0 is a voter.
func TestNodeZeroJoinsAsALearnerLeadsAndIsRemoved(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("t", 4)
	port, flags := harness.Ports(t, 3), cluster.Node(1).Flags
	zero := serveByVariables(t, "QUIPU_ID=0", "QUIPU_DATA="+filepath.Join(t.TempDir(), "0"), "QUIPU_VOTERS="+flags[slices.Index(flags, "--voters")+1],
		"QUIPU_LISTEN="+harness.Address(port), "QUIPU_PEER_LISTEN="+harness.Address(port+1), "QUIPU_HTTP="+harness.Address(port+2))
	zero.AwaitOutput("Node 0 is serving")
	awaitCommand(t, cluster, "node list", "0 "+harness.Address(port))
	cluster.Quipu("", "rebalance").OK()
	site := harness.NewSite(t, "http://"+harness.Address(port+2))
	site.Await("/topics/t", http.StatusOK, "seen from node 0", "node 0 <em>leader</em>")
	site.Await("/metrics", http.StatusOK, `node="0"`, "quipu_controller 0", "quipu_leading_replicas 1")
	cluster.Write("t", &kgo.Record{Partition: 0}, &kgo.Record{Partition: 1}, &kgo.Record{Partition: 2}, &kgo.Record{Partition: 3})
	same(t, "what the command says", "ready\n", harness.Run(t, "", harness.Command(t, "node", "ready", harness.Address(port+2))).OK())

	cluster.Quipu("", "node", "drain", "0").OK()
	zero.Kill()
	harness.Run(t, "", harness.Command(t, "node", "ready", harness.Address(port+2))).Fails(1, "refused")
	awaitCommand(t, cluster, "node list", " down ")
	cluster.Quipu("", "node", "remove", "0").OK()
	same(t, "the records", 4, strings.Count(cluster.Quipu("", "consume", "t", "--exit-at-end").OK(), "\n"))
}
