package harness

import (
	"path/filepath"
	"slices"
	"strconv"
	"testing"
)

// quickJava leaves out the optimizing compiler, which a short test never pays back.
const quickJava = "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1"

// StartKafka is [Start] for Apache Kafka, which needs Java and Maven. What reads a
// node's files does not work on it.
func StartKafka(t testing.TB, size int, settings ...string) *Cluster {
	t.Helper()
	const quorumPorts = 100 // how far the script puts them above the clients' ports
	c, folder, port := &Cluster{t: t}, t.TempDir(), Ports(t, quorumPorts+size)
	script := filepath.Join(Root(t), "fuzz", "kafka", "apache-kafka")
	for i := range size {
		program := slices.Concat([]string{"env", quickJava, script, "node", folder, strconv.Itoa(size), strconv.Itoa(port), strconv.Itoa(i + 1)}, settings)
		c.Nodes = append(c.Nodes, &Node{ID: int32(i + 1), Address: Address(port + i), program: program, t: t})
	}
	c.StartAll()
	return c
}

// For returns the cluster as a subtest should use it: its clients and commands end
// with the subtest, and their failures are the subtest's. The nodes stay the parent's.
func (c *Cluster) For(t testing.TB) *Cluster {
	return &Cluster{Nodes: c.Nodes, Keys: c.Keys, Binary: c.Binary, t: t}
}
