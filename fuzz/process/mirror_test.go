package process

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

var eagerCleaning = []string{"log.cleaner.backoff.ms=50", "log.retention.check.interval.ms=50"}

func mirror(source, target *harness.Cluster, args ...string) *harness.Process {
	return target.Quipu("", append([]string{"mirror", "--from", source.Brokers()}, args...)...)
}

func cutOver(source, target *harness.Cluster, args ...string) *harness.Process {
	return mirror(source, target, append([]string{"--cutover", "--quiet-period", "100ms"}, args...)...)
}

// mirrorOnce runs a mirror until it has caught up, and kills it.
func mirrorOnce(t *testing.T, source, target *harness.Cluster, topic string) *harness.Process {
	t.Helper()
	running := mirror(source, target, "--topics", topic)
	scenario.AwaitSameContents(t, source, target, topic)
	running.Kill()
	return running
}

func TestAMirrorFollowsItsSourceUntilTheCutover(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1, eagerCleaning...), harness.Start(t, 3, append(eagerCleaning, "log.retention.ms=1")...)
	scenario.FillSource(t, source)
	if listing := mirror(source, target, "--dry-run").OK(); !strings.Contains(listing, "payments") || !strings.Contains(listing, "2 groups: audit, billing") {
		t.Errorf("the dry run lists:\n%s", listing)
	}
	same(t, "the topics after a dry run", "", target.Quipu("", "topic", "list", "--json").OK())

	running := mirror(source, target)
	scenario.AwaitSameContents(t, source, target, scenario.SourceTopics...)
	target.Quipu("early\n", "produce", "codecs").Fails(1, "is being filled by quipu mirror")

	source.Quipu("", "topic", "alter", "codecs", "--partitions", "3", "--set", "max.message.bytes=5000000").OK()
	source.Write("codecs", &kgo.Record{Partition: 2, Value: []byte("in a new partition")})
	source.Quipu("in a new topic\n", "produce", "later").OK()
	source.Quipu("", "group", "delete", "audit").OK()
	all := append([]string{"later"}, scenario.SourceTopics...)
	scenario.AwaitSameContents(t, source, target, all...)
	running.AwaitOutput("lag 0")

	open := source.Client(kgo.TransactionalID("open"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := errors.Join(open.BeginTransaction(), open.ProduceSync(t.Context(), &kgo.Record{Topic: "payments", Partition: 1}).FirstErr()); err != nil {
		t.Fatal(err)
	}
	cutOver(source, target).Fails(1, "open transaction in payments-1", "--force")
	if err := open.EndTransaction(t.Context(), kgo.TryAbort); err != nil {
		t.Fatal(err)
	}
	refused := mirror(source, target, "--cutover", "--quiet-period", "1m")
	for refused.Running() {
		source.Write("stamped", &kgo.Record{})
		time.Sleep(100 * time.Millisecond)
	}
	refused.Fails(1, "still takes writes", "stamped-0")

	cutOver(source, target).OK()
	running.OK()
	same(t, "the contents", scenario.Contents(t, source, all...), scenario.Contents(t, target, all...))
	if described := target.Quipu("", "topic", "describe", "codecs").OK(); !strings.Contains(described, "5000000") {
		t.Errorf("the copy lacks a setting:\n%s", described)
	}
	read := target.Quipu("", "consume", "payments", "--exit-at-end").OK() // though no record is at its end
	same(t, "the records that consume prints", len(source.Read("payments", kgo.FetchIsolationLevel(kgo.ReadCommitted()))), strings.Count(read, "\n"))
	next := &kgo.Record{Partition: 1, Value: []byte("after")}
	target.Write("payments", next)
	same(t, "the next offset", source.Ends("payments")[1], next.Offset)
	cutOver(source, target).OK()
	mirror(source, target).Fails(1, "been cut over")

	// Recovery and the offline tools take the gaps for what they are.
	before := scenario.Contents(t, target, all...)
	target.AwaitSameBatches("payments")
	target.KillAll()
	target.StartAll()
	same(t, "the contents after a crash", before, scenario.Contents(t, target, all...))
	target.Nodes[0].Stop()
	harness.Run(t, "", harness.Command(t, "log", "verify", target.Nodes[0].Data)).OK()
}

func TestAShareGroupGoesOnInACopyAndTakesNoGapForALoss(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1), harness.Start(t, 1)
	source.CreateTopic("jobs", 2)
	scenario.Transact(t, source, "jobs", 8)
	source.Quipu("", "group", "alter", "workers", "--set", "share.record.lock.duration.ms=20000").OK()
	starts := kadm.Offsets{"jobs": {0: {Topic: "jobs", At: 30}, 1: {Topic: "jobs", Partition: 1}}}
	harness.Eventually(t, "the share group's offsets", func() error {
		altered, err := source.Admin().AlterShareGroupOffsets(t.Context(), "workers", starts)
		return errors.Join(err, altered.Error())
	})
	cutOver(source, target).OK()
	want := map[string]bool{}
	for _, r := range source.Read("jobs", kgo.FetchIsolationLevel(kgo.ReadCommitted())) {
		if r.Offset >= starts["jobs"][r.Partition].At {
			want[fmt.Sprint(r.Partition, r.Offset, string(r.Value))] = true
		}
	}
	member, got := target.Client(kgo.ShareGroup("workers"), kgo.ConsumeTopics("jobs")), map[string]bool{}
	for ctx := harness.Context(t); len(got) < len(want) && ctx.Err() == nil; {
		for r := range member.PollFetches(ctx).RecordsAll() {
			got[fmt.Sprint(r.Partition, r.Offset, string(r.Value))] = true
		}
	}
	same(t, "the deliveries", want, got)
	if described := target.Quipu("", "group", "describe", "workers").OK(); !strings.Contains(described, "20000") {
		t.Errorf("the group lacks its setting:\n%s", described)
	}
	if log := target.Nodes[0].Process().Stderr(); strings.Contains(log, "removed records") {
		t.Errorf("the node reports a loss:\n%s", log)
	}
}

func TestAMirrorInventsNothingAndWritesOverNothing(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1), harness.Start(t, 1)
	for _, topic := range []string{"taken", "remade", "overtaken", "rewritten"} {
		source.Quipu("1\n2\n3\n", "produce", topic).OK()
	}
	mirror(source, source).Fails(1, "the source is the target")
	mirror(source, target, "--force").Fails(2, "--cutover")
	cutOver(source, target, "--topics", "none").Fails(1, `no topic matches "none"`)

	target.Quipu("mine\n", "produce", "taken").OK()
	mirror(source, target).Fails(1, `topic "taken" already holds other records`)
	same(t, "the topics after a refusal", 1, strings.Count(target.Quipu("", "topic", "list", "--json").OK(), "\n"))
	target.Quipu("still mine\n", "produce", "taken").OK()

	target.CreateTopic("remade", 1) // an empty one is filled
	mirrorOnce(t, source, target, "remade")
	source.Quipu("", "topic", "delete", "remade").OK()
	source.Quipu("a\nb\nc\nd\n", "produce", "remade").OK()
	mirror(source, target, "--topics", "remade").Fails(1, `"remade"`, "deleted and made again")
	same(t, "the copy's end", int64(3), target.Ends("remade")[0])

	mirrorOnce(t, source, target, "overtaken")
	source.Quipu("4\n5\n6\n", "produce", "overtaken").OK()
	if _, err := source.Admin().DeleteRecords(t.Context(), kadm.Offsets{"overtaken": {0: {Topic: "overtaken", At: 5}}}); err != nil {
		t.Fatal(err)
	}
	if said := mirrorOnce(t, source, target, "overtaken").Stderr(); !strings.Contains(said, "overtaken-0: the source deleted the offsets 3 to 4") {
		t.Errorf("the mirror says: %s", said)
	}

	// The source goes back to an older log, and writes other records at the same offsets under a later leader epoch.
	node, older := source.Nodes[0], t.TempDir()+"/older"
	node.Stop()
	if err := os.CopyFS(older, os.DirFS(node.Data)); err != nil {
		t.Fatal(err)
	}
	node.Start()
	source.Quipu("4\n5\n", "produce", "rewritten").OK()
	mirrorOnce(t, source, target, "rewritten")
	node.Stop()
	node.Data = older
	node.Start()
	node.Restart()
	source.Quipu("x\ny\nz\n", "produce", "rewritten").OK()
	mirror(source, target, "--topics", "rewritten").Fails(1, "rewritten-0", "unclean leader election")
	cutOver(source, target, "--topics", "rewritten", "--force").Fails(1, "unclean leader election") // --force is no way around that
}

func TestACompactedCopyThatMissedATombstoneIsMadeAnew(t *testing.T) {
	t.Parallel()
	source, target := harness.Start(t, 1, eagerCleaning...), harness.Start(t, 1)
	source.CreateTopic("table", 1, "cleanup.policy=compact", "segment.ms=50", "min.cleanable.dirty.ratio=0.01", "delete.retention.ms=1")
	compactTo := func(count int) {
		harness.Eventually(t, "compaction", func() error {
			if kept := len(scenario.Contents(t, source, "table")) - 1; kept != count {
				return fmt.Errorf("%d records are there", kept)
			}
			return nil
		})
	}
	source.Write("table", &kgo.Record{Key: []byte("deleted"), Value: []byte("1")}, &kgo.Record{Key: []byte("updated"), Value: []byte("1")})
	mirrorOnce(t, source, target, "table")

	source.Write("table", &kgo.Record{Key: []byte("updated"), Value: []byte("2")}, &kgo.Record{Key: []byte("updated"), Value: []byte("3")})
	compactTo(2)
	running := mirror(source, target)
	running.AwaitOutput("lag 0")
	time.Sleep(500 * time.Millisecond) // the comparison follows the pass that caught up
	if running.Kill(); strings.Contains(running.Stderr(), "anew") {
		t.Errorf("a copy that has missed no deletion is made anew: %s", running.Stderr())
	}

	source.Write("table", &kgo.Record{Key: []byte("deleted")}, &kgo.Record{Key: []byte("last"), Value: []byte("1")})
	compactTo(2)
	cutover := cutOver(source, target)
	if cutover.OK(); !strings.Contains(cutover.Stderr(), "topic table is copied anew") {
		t.Errorf("the cutover says: %s", cutover.Stderr())
	}
	same(t, "the contents", scenario.Contents(t, source, "table"), scenario.Contents(t, target, "table"))
}

func TestAMirrorLogsInToEachClusterByItsOwnFlagsAndAnImportNeedsItsRights(t *testing.T) {
	t.Parallel()
	source, target := harness.StartSecured(t, 1), harness.StartSecured(t, 1)
	source.Quipu("secret\n", "produce", "orders").OK()
	source.Quipu("her-password\n", "user", "create", "ann").OK()
	source.Quipu("", "acl", "allow", "ann", "read,write", "--topic", "orders").OK()
	flags := []string{"--from-tls-ca", source.Keys.Authority.File, "--from-user", harness.Admin}
	mirror(source, target, flags...).Fails(2, "--from-password-file", "QUIPU_FROM_PASSWORD") // and not the target's
	flags = append(flags, "--from-password-file", harness.File(t, harness.AdminPassword))
	running := mirror(source, target, flags...)
	scenario.AwaitSameContents(t, source, target, "orders")

	ann := target.ClientAs(scram.Auth{User: "ann", Pass: "her-password"}.AsSha512Mechanism())

	harness.Eventually(t, "a writer's import to be refused", func() error {
		topics, err := kadm.NewClient(ann).ListTopics(t.Context(), "orders")
		if err = errors.Join(err, topics.Error()); err != nil {
			return err
		}
		request := imports.NewRequest(1000)
		imports.AddChunk(request, "orders", ids.Partition{Topic: ids.Topic(topics["orders"].ID)}, imports.Query)
		response, err := request.RequestWith(t.Context(), ann)
		if err == nil && response.Topics[0].Partitions[0].ErrorCode != kerr.TopicAuthorizationFailed.Code {
			t.Fatalf("got %+v", response.Topics[0].Partitions[0])
		}
		return err
	})
	source.Quipu("", "acl", "remove", "ann", "--topic", "orders").OK()
	harness.Eventually(t, "the ACL to be revoked", func() error {
		if listed := target.Quipu("", "acl", "list").OK(); strings.Contains(listed, "ann") {
			return errors.New(listed)
		}
		return nil
	})

	// A tool that replaces all of a topic's settings does not open it.
	replaced, err := target.Admin().AlterTopicConfigsState(t.Context(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "orders")
	if err = errors.Join(err, replaced[0].Err); err != nil {
		t.Fatal(err)
	}
	target.Quipu("early\n", "produce", "orders").Fails(1, "is being filled")
	cutOver(source, target, flags...).OK()
	running.OK()
	same(t, "the contents", scenario.Contents(t, source, "orders"), scenario.Contents(t, target, "orders"))
}

func TestMirrorsAndTheTargetsNodesAreKilledAtRandom(t *testing.T) {
	t.Parallel()
	scenario.MirrorUnderKills(t, harness.Start(t, 1), harness.Start(t, 3), "events", harness.Size(4, 40))
}
