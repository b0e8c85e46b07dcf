package process

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// These tests follow "When most voters are lost" in docs/operations.md.

func runRecover(t *testing.T, answer string, args ...string) *harness.Process {
	return harness.Run(t, answer, harness.Command(t, append([]string{"recover"}, args...)...))
}

func TestOneSurvivorBringsTheClusterBackAndKeepsTheOldMembersOut(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "offsets.topic.num.partitions=2")
	survivor, lost := cluster.Node(1), cluster.Nodes[1:]
	topic := newEvents(t, cluster)
	createAssigned(t, cluster, "elsewhere", []int32{2})
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: "events", At: 7, LeaderEpoch: -1})
	must(t, cluster.Admin().CommitAllOffsets(harness.Context(t), "billing", offsets))
	runRecover(t, "", survivor.Data).Fails(1, "stop the node first")
	survivor.Kill()
	held := topic.written
	topic.grow() // The survivor knows nothing of these records, their producer, or the epochs of their leaders.
	last := cluster.Read("events")[0]
	for _, node := range lost {
		node.Kill()
	}

	runRecover(t, "", filepath.Join(survivor.Data, "logs")).Fails(1, "not a node's data folder")
	runRecover(t, "", survivor.Data, lost[0].Data).Fails(1, "needs no recovery")
	runRecover(t, "", survivor.Data, "--survivors", "9").Fails(1, "no node 9")
	declined := runRecover(t, "no\n", survivor.Data)
	declined.Fails(1, "nothing was changed", "gone for good: nodes 2 and 3")
	hasPhrases(t, declined.Stdout(), "elsewhere", "everything", "events", "60")
	runRecover(t, "yes\n", survivor.Data).OK()
	runRecover(t, "", survivor.Data, "--yes").OK()

	survivor.Start()
	topic.expect(held)
	topic.written = held
	topic.grow()
	same(t, "the committed offset", int64(7), committedOffset(t, cluster, "billing", "events"))
	fresh := &kgo.Record{Topic: "fresh"}
	cluster.Quipu("", "topic", "create", fresh.Topic).OK()
	cluster.Write(fresh.Topic, fresh)
	if fresh = cluster.Read(fresh.Topic)[0]; fresh.ProducerID < last.ProducerID+1e12 || fresh.LeaderEpoch < 1e6 {
		t.Errorf("a new record has producer id %d and leader epoch %d", fresh.ProducerID, fresh.LeaderEpoch)
	}

	// The old majority is refused, and once it knows, also while the survivor is down.
	for range 2 {
		for _, node := range lost {
			node.Launch()
		}
		for _, node := range lost {
			node.Refuses("recovered from node 1", `move the folder "meta" out`)
		}
		survivor.Kill()
	}
	again := runRecover(t, "", survivor.Data)
	hasPhrases(t, again.OK()+again.Stderr(), "nothing to recover")
	survivor.Start()

	must(t, os.Rename(lost[0].Data+"/meta", lost[0].Data+"/meta.old"))
	must(t, os.RemoveAll(lost[1].Data))
	cluster.StartAll()
	cluster.Quipu("", "node", "promote", "2").OK()
	cluster.Quipu("", "node", "promote", "3").OK()
	cluster.AwaitWhole()
	hasPhrases(t, dumpSetAside(t, lost[0]), `"119"`)
	survivor.Kill()
	topic.grow()
	topic.expect(topic.written)
}

func TestTwoSurvivorsOfFiveBothGiveTheirLogs(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 5)
	for _, only := range []struct {
		topic string
		node  int32
	}{{"on-4", 4}, {"on-5", 5}} {
		createAssigned(t, cluster, only.topic, []int32{1, 2, only.node})
		cluster.Quipu("kept\n", "produce", only.topic).OK()
	}
	cluster.KillAll()
	fourth, fifth := cluster.Node(4), cluster.Node(5)
	runRecover(t, "", fourth.Data, "--survivors", "5", "--dry-run").OK()
	runRecover(t, "yes\n", fourth.Data, "--survivors", "5").OK()
	fourth.Start()
	fifth.Launch()
	fifth.Refuses("recovered from node 4")
	must(t, os.Rename(fifth.Data+"/meta", fifth.Data+"/meta.old"))
	fifth.Start()
	for _, topic := range []string{"on-4", "on-5"} {
		same(t, topic, "kept\n", cluster.Quipu("", "consume", topic, "--exit-at-end").OK())
	}

	// To go on with fewer nodes, the reassignments back to the lost ones are cancelled.
	cluster.Quipu("", "rebalance", "--cancel").OK()
	for _, id := range []string{"1", "2", "3"} {
		cluster.Quipu("", "node", "remove", id).OK()
	}
	cluster.AwaitWhole()
}
