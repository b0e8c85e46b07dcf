package image

import (
	"bytes"
	"compress/gzip"
	"hash/crc32"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// atInitialLevel is a bench whose nodes know every level, and have not raised it.
func atInitialLevel(t *testing.T, count ids.Node) *fixture {
	b := newFixture(t, 0)
	b.Image = New("cluster", []ids.Node{1}, feature.Initial)
	for id := range count {
		b.registerWithMaxLevel(id+1, feature.Highest)
	}
	return b
}

// registerWithMaxLevel reports whether a run that knows the level got in.
func (b *fixture) registerWithMaxLevel(node ids.Node, level feature.Level) bool {
	before := b.BrokerEpoch(node)
	b.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: node}, PreviousEpoch: before, CleanShutdownEpoch: before, MaxLevel: level}})
	return b.BrokerEpoch(node) != before
}

// raiseLevelRecord is the record that the controller would propose now.
func (b *fixture) raiseLevelRecord(level feature.Level) Record {
	raise := &RaiseFeatureLevel{Level: level}
	for _, node := range b.Nodes() {
		raise.BrokerEpochs = append(raise.BrokerEpochs, node.Epoch)
	}
	return Record{RaiseFeatureLevel: raise}
}

// A cluster of mixed releases stays one only if all apply its log alike, and can read each other's snapshots.
func TestAtTheInitialLevelTheFirstReleasesLogGivesThatReleasesSnapshots(t *testing.T) {
	packed, err := os.ReadFile("testdata/7ae53cb.cbor.gz")
	if err != nil {
		t.Fatal(err)
	}
	unzipper, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	var log []loggedRecord
	if encoded, err := io.ReadAll(unzipper); err != nil || codec.Unmarshal(encoded, &log) != nil || len(log) == 0 {
		t.Fatalf("found %d records: %v", len(log), err)
	}
	b := atInitialLevel(t, 0)
	for i, logged := range log {
		record, err := Decode(logged.Record)
		if err != nil {
			t.Fatalf("record %d: %v", i, err)
		}
		b.Apply(b.guard, record)
		snapshot := b.Snapshot()
		if crc32.ChecksumIEEE(snapshot) != logged.Snapshot {
			t.Fatalf("after record %d, %T%+[2]v, the snapshot is not the release's", i, record.command())
		}
		if i%7 == 0 {
			if b.Image, err = Restore(snapshot); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestARaiseCountsOnlyForTheBrokerEpochsThatItNames(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*fixture)
		want      feature.Level
	}{
		"nothing happens":                    {func(*fixture) {}, feature.Durability},
		"a node goes back to an old release": {func(b *fixture) { b.registerWithMaxLevel(2, 0) }, feature.Initial},
		"a node of an old release joins":     {func(b *fixture) { b.registerWithMaxLevel(4, 0) }, feature.Initial},
		"one takes the place of another": {func(b *fixture) {
			b.fence(3)
			b.expectError(b.ask(1, Record{UnregisterBroker: &UnregisterBroker{Node: 3}}).Err(), nil)
			b.registerWithMaxLevel(4, 0)
		}, feature.Initial},
	} {
		b := atInitialLevel(t, 3)
		raise := b.raiseLevelRecord(feature.Durability)
		test.meanwhile(b)
		if change := b.apply(raise); b.Level() != test.want || change.Level != (test.want > feature.Initial) {
			t.Errorf("%s: the level is %d, and the change %+v", name, b.Level(), change)
		}
	}
}

func TestTheLevelNeverFalls(t *testing.T) {
	b := atInitialLevel(t, 3)
	b.apply(b.raiseLevelRecord(feature.Durability))
	for _, level := range []feature.Level{feature.Initial, feature.Durability} {
		if change := b.apply(b.raiseLevelRecord(level)); !change.Empty() || b.Level() != feature.Durability {
			t.Errorf("a raise to %d gave level %d and the change %+v", level, b.Level(), change)
		}
	}
}

func TestANodeBelowTheLevelCannotRegister(t *testing.T) {
	b := atInitialLevel(t, 3)
	b.apply(b.raiseLevelRecord(feature.Durability))
	for _, node := range []ids.Node{2, 4} { // one that the cluster knows, and a new one
		if b.registerWithMaxLevel(node, 0) || b.registerWithMaxLevel(node, feature.Initial) {
			t.Errorf("node %d got in with the initial level", node)
		}
		if !b.registerWithMaxLevel(node, feature.Durability) {
			t.Errorf("node %d was kept out with the cluster's level", node)
		}
	}
}

func TestASettingIsRefusedUntilItsLevel(t *testing.T) {
	b := atInitialLevel(t, 1)
	b.create(CreateTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	tryAll := func(want error) {
		t.Helper()
		b.expectError(b.tryCreate(CreateTopic{Name: "cached", Partitions: 1, ReplicationFactor: 1, Settings: map[string]string{cachingSetting: "true"}}), want)
		b.expectError(b.configure(Resource{Kind: TopicResource, Name: "orders"}, Edit{Name: cachingSetting, Value: "true"}), want)
		b.expectError(b.configure(Resource{Kind: ClusterResource}, Edit{Name: cachingDefault, Value: "true"}), want)
		if got := b.Topic("orders").WriteCaching(); got != (want == nil) {
			t.Errorf("at level %d, write caching is %t", b.Level(), got)
		}
	}
	tryAll(kerr.UnsupportedVersion)
	b.apply(b.raiseLevelRecord(feature.Durability))
	tryAll(nil)
}

func TestAReleaseCannotReadTheSnapshotOfALevelThatItDoesNotKnow(t *testing.T) {
	b := atInitialLevel(t, 3)
	b.apply(b.raiseLevelRecord(feature.Highest))
	if restored, err := Restore(b.Snapshot()); err != nil || restored.Level() != feature.Highest || len(restored.Nodes()) != 3 {
		t.Fatalf("this release restores %+v: %v", restored, err)
	}
	if codec.Unmarshal(b.Snapshot(), new(State)) == nil {
		t.Error("the first release, which decodes a snapshot as a State, would take it")
	}
	b.FeatureLevel++
	if _, err := Restore(b.Snapshot()); err == nil || !strings.Contains(err.Error(), "run a later one") {
		t.Errorf("a later level's snapshot gives %v", err)
	}
}
