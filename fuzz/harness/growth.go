package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Listed is a line of `quipu node list --json`.
type Listed struct {
	Node            int32
	Role, State     string
	Replicas, Leads int
}

// AwaitNodes waits until `quipu node list` shows that many nodes, and each is as wanted.
func (c *Cluster) AwaitNodes(count int, what string, wanted func(Listed) bool) {
	c.t.Helper()
	Eventually(c.t, what, func() error {
		list := c.Quipu("", "node", "list", "--json")
		output := list.OK()
		ok := len(list.Lines()) == count
		for _, line := range list.Lines() {
			var row Listed
			ok = ok && json.Unmarshal([]byte(line), &row) == nil && wanted(row)
		}
		if !ok {
			return fmt.Errorf("the nodes are:\n%s", output)
		}
		return nil
	})
}

// AwaitWhole waits as an operator does before stopping or wiping the next node.
func (c *Cluster) AwaitWhole() {
	c.t.Helper()
	c.Quipu("", "node", "list", "--wait", "--timeout", Patience.String()).OK()
}

// Grow starts one more node, which is not among the voters. Each setting is key=value.
func (c *Cluster) Grow(settings ...string) *Node {
	c.t.Helper()
	id, port := len(c.Nodes)+1, Ports(c.t, 2)
	node := &Node{ID: int32(id), Address: Address(port), Data: filepath.Join(c.t.TempDir(), "data"), Flags: slices.Clone(c.Nodes[0].Flags), t: c.t, keys: c.Keys}
	node.setFlag("--id", strconv.Itoa(id))
	node.setFlag("--listen", node.Address)
	node.setFlag("--peer-listen", Address(port+1))
	for _, setting := range settings {
		node.Flags = append(node.Flags, "--set", setting)
	}
	c.Nodes = append(c.Nodes, node)
	c.StartAll()
	return node
}

// Replace gives a node that is down an empty folder and new ports, as a new machine
// would have. Only its own --voters lists its new address.
func (n *Node) Replace() {
	n.t.Helper()
	if err := os.RemoveAll(n.Data); err != nil {
		n.t.Fatal(err)
	}
	port := Ports(n.t, 2)
	n.Address = Address(port)
	n.setFlag("--listen", n.Address)
	old := n.setFlag("--peer-listen", Address(port+1))
	voters := slices.Index(n.Flags, "--voters") + 1
	n.Flags[voters] = strings.Replace(n.Flags[voters], old, Address(port+1), 1)
}

func (n *Node) setFlag(name, value string) (old string) {
	i := slices.Index(n.Flags, name) + 1
	old, n.Flags[i] = n.Flags[i], value
	return old
}

// Relocate gives all nodes new ports, as other machines would have. They must be down.
func (c *Cluster) Relocate() {
	port := Ports(c.t, 2*len(c.Nodes))
	var voters []string
	for i, n := range c.Nodes {
		n.Address = Address(port + 2*i)
		n.setFlag("--listen", n.Address)
		n.setFlag("--peer-listen", Address(port+2*i+1))
		voters = append(voters, fmt.Sprintf("%d@%s", n.ID, Address(port+2*i+1)))
	}
	for _, n := range c.Nodes {
		n.setFlag("--voters", strings.Join(voters, ","))
	}
}
