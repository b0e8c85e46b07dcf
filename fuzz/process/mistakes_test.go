package process

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"quipu/fuzz/harness"
)

// These tests make an operator's ordinary mistakes in the runbooks of docs/operations.md.

func TestAClusterThatRunsIsNotRecovered(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	topic := newEvents(t, cluster)
	third := cluster.Node(3)
	third.Stop()
	topic.grow()
	runRecover(t, "", third.Data, "--yes").Fails(1, "runs on nodes 1 and 2", "needs no recovery")
	runRecover(t, "", third.Data, "--survivors", "1,2", "--yes").Fails(1, "needs no recovery")
	rehearsal := filepath.Join(t.TempDir(), "copy")
	must(t, os.CopyFS(rehearsal, os.DirFS(third.Data)))
	third.Start()
	cluster.AwaitWhole()
	topic.expect(topic.written)
	rehearsed := runRecover(t, "", rehearsal, "--yes")
	hasPhrases(t, rehearsed.OK()+rehearsed.Stderr(), "is a copy")

	// Without a majority there is no controller, and the command says what is left.
	cluster.Node(1).Kill()
	third.Kill()
	cluster.Quipu("", "node", "demote", "1", "--timeout", "2s").Fails(1, "no controller answers")
	shown := runRecover(t, "", third.Data, "--survivors", "2", "--dry-run")
	hasPhrases(t, shown.OK()+shown.Stderr(), "still running: node 2", "nodes 2 and 3 are a majority of the voters")
}

func TestARecoveryAsksWhereMostVotersMayStillRun(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.AwaitWhole()
	cluster.KillAll()
	for _, node := range cluster.Nodes[1:] { // These hang up, as a secured node does on a client without a login.
		listener, err := new(net.ListenConfig).Listen(harness.Context(t), "tcp", node.Address)
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.Close()
			}
		}()
	}
	runRecover(t, "", cluster.Node(1).Data, "--yes").Fails(1, "perhaps still running: nodes 2 and 3", "leave out --yes")
	runRecover(t, "yes\n", cluster.Node(1).Data).OK()
}

func TestANodeIsPromotedWhileItStarts(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.Quipu("", "node", "demote", "3").OK()
	cluster.Node(3).Stop()
	promotion := harness.Spawn(t, "promote", harness.Command(t, "node", "promote", "3", "--brokers", cluster.Brokers()))
	cluster.Node(3).Launch()
	hasPhrases(t, promotion.OK(), "node 3 is now a voter")
}

func TestRootLeavesAnotherUsersFolderAlone(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a folder away")
	}
	cluster := harness.Start(t, 1)
	cluster.KillAll()
	data := cluster.Node(1).Data
	must(t, os.Chown(filepath.Join(data, "format"), 65534, 65534))
	runRecover(t, "", data, "--yes").Fails(1, "belongs to user 65534")
	harness.Run(t, "", harness.Command(t, "log", "repair", data)).Fails(1, "belongs to user 65534")
	runRecover(t, "", data, "--dry-run").OK()
}
