package process

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// runbookBlocks gives the code blocks of a section of docs/operations.md.
func runbookBlocks(t *testing.T, heading string) (blocks []string) {
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "operations.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?ms)^```\\w+\n(.*?)^```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func withoutFlag(flags []string, name string) []string {
	i := slices.Index(flags, name)
	return slices.Delete(flags, i, i+2)
}

// The settings and commands are read from the runbook. Only its addresses and paths are changed.
func TestAnOpenClusterIsSecuredByRollingRestartsUnderLoad(t *testing.T) {
	t.Parallel()
	blocks := runbookBlocks(t, "Securing a running cluster")
	if len(blocks) != 4 {
		t.Fatalf("the runbook has %d blocks of code, and this test follows 4", len(blocks))
	}
	cluster := harness.Start(t, 3, "offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3")
	keys, port := &harness.Keys{Authority: harness.NewAuthority(t, "authority")}, harness.Ports(t, 3)
	open, secured := strings.Split(cluster.Brokers(), ","), []string{harness.Address(port), harness.Address(port + 1), harness.Address(port + 2)}
	password, certificate, secret := harness.File(t, harness.AdminPassword), keys.Authority.Issue("node"), harness.File(t, harness.PeerSecret)
	for _, node := range cluster.Nodes {
		node.Flags = append(withoutFlag(node.Flags, "--listen"), "--allow-anonymous", "--config", "")
	}
	roll := func(properties string, progress func()) {
		t.Helper()
		for i, node := range cluster.Nodes {
			node.Flags[slices.Index(node.Flags, "--config")+1] = harness.File(t, strings.NewReplacer(
				"0.0.0.0:9092", open[i], "q1:9092", open[i], "0.0.0.0:9094", secured[i], "q1:9094", secured[i],
				"/etc/quipu/node.pem", certificate, "/etc/quipu/admin.password", password, "/etc/quipu/peer.secret", secret).Replace(properties))
			node.Stop()
			node.Start()
			cluster.AwaitWhole()
			progress()
		}
	}

	cluster.CreateTopic("orders", 3)
	old := scenario.StartTrickle(t, cluster, "orders")
	roll(blocks[0], func() { old.AwaitProgress(3) })

	commands := exec.Command("sh", "-ec", strings.NewReplacer(
		"q1:9094,q2:9094,q3:9094", strings.Join(secured, ","), "ca.pem", keys.Authority.File, "admin.password", password,
		"quipu ", harness.Binary(t)+" ").Replace(blocks[1]))
	commands.Dir, commands.Env = t.TempDir(), harness.Command(t).Env
	harness.Run(t, "", commands).OK()
	cluster.MoveTo(keys, secured)
	load := scenario.StartLoad(t, cluster)
	roll(blocks[0]+blocks[2], func() { old.AwaitProgress(3); load.AwaitProgress() })
	outcomes := old.Finish()

	for _, node := range cluster.Nodes {
		node.Flags = slices.DeleteFunc(node.Flags, func(flag string) bool { return flag == "--allow-anonymous" })
	}
	roll(blocks[3], load.AwaitProgress)
	load.Audit()
	if err := scenario.Audit(outcomes, cluster.Read("orders")); err != nil {
		t.Error(err)
	}

	asShop := []string{"--user", "shop", "--password-file", filepath.Join(commands.Dir, "shop.password")}
	cluster.Quipu("x\n", append([]string{"produce", "orders"}, asShop...)...).OK()
	cluster.Quipu("x\n", append([]string{"produce", scenario.LoadTopic}, asShop...)...).Fails(1)
	for i, node := range cluster.Nodes {
		if conn, err := net.Dial("tcp", open[i]); err == nil {
			t.Errorf("node %d still has its open listener: %v", node.ID, conn.Close())
		}
	}
	flags := cluster.Node(1).Flags
	voters, port := flags[slices.Index(flags, "--voters")+1], harness.Ports(t, 2)
	launch(t, "serve", "--data", t.TempDir(), "--id", "4", "--voters", voters, "--listen", harness.Address(port), "--peer-listen", harness.Address(port+1))
	for _, node := range cluster.Nodes {
		node.Process().Await(fmt.Sprintf("node %d to refuse a node without the secret", node.ID), func() error {
			if !strings.Contains(node.Process().Stderr(), "refused a connection in its TLS handshake") {
				return os.ErrNotExist
			}
			return nil
		})
	}
}
