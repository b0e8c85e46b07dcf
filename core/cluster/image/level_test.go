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

// atInitialLevel is a fixture whose nodes support every level, and have not raised it.
func atInitialLevel(t *testing.T, count ids.Node) *fixture {
	f := newFixture(t, 0)
	f.Image = New("cluster", []ids.Node{1}, feature.Initial)
	for id := range count {
		f.registerWithMaxLevel(id+1, feature.Highest)
	}
	return f
}

// registerWithMaxLevel reports whether a node that supports up to that level could register.
func (f *fixture) registerWithMaxLevel(node ids.Node, level feature.Level) bool {
	before := f.BrokerEpoch(node)
	f.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: node}, PreviousEpoch: before, CleanShutdownEpoch: before, MaxLevel: level}})
	return f.BrokerEpoch(node) != before
}

// raiseLevelRecord is the record that the controller would propose now.
func (f *fixture) raiseLevelRecord(level feature.Level) Record {
	raise := &RaiseFeatureLevel{Level: level}
	for _, node := range f.Nodes() {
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
	f := atInitialLevel(t, 0)
	for i, logged := range log {
		record, err := Decode(logged.Record)
		if err != nil {
			t.Fatalf("record %d: %v", i, err)
		}
		f.Apply(f.guard, record)
		snapshot := f.Snapshot()
		if crc32.ChecksumIEEE(snapshot) != logged.Snapshot {
			t.Fatalf("after record %d, %T%+[2]v, the snapshot is not the release's", i, record.command())
		}
		if i%7 == 0 {
			if f.Image, err = Restore(snapshot); err != nil {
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
		"a node goes back to an old release": {func(f *fixture) { f.registerWithMaxLevel(2, 0) }, feature.Initial},
		"a node of an old release joins":     {func(f *fixture) { f.registerWithMaxLevel(4, 0) }, feature.Initial},
		"one takes the place of another": {func(f *fixture) {
			f.fence(3)
			f.expectError(f.submit(1, Record{UnregisterBroker: &UnregisterBroker{Node: 3}}).Err(), nil)
			f.registerWithMaxLevel(4, 0)
		}, feature.Initial},
	} {
		f := atInitialLevel(t, 3)
		raise := f.raiseLevelRecord(feature.Durability)
		test.meanwhile(f)
		if change := f.apply(raise); f.Level() != test.want || change.Level != (test.want > feature.Initial) {
			t.Errorf("%s: the level is %d, and the change %+v", name, f.Level(), change)
		}
	}
}

func TestTheLevelNeverFalls(t *testing.T) {
	f := atInitialLevel(t, 3)
	f.apply(f.raiseLevelRecord(feature.Durability))
	for _, level := range []feature.Level{feature.Initial, feature.Durability} {
		if change := f.apply(f.raiseLevelRecord(level)); !change.Empty() || f.Level() != feature.Durability {
			t.Errorf("a raise to %d gave level %d and the change %+v", level, f.Level(), change)
		}
	}
}

func TestANodeBelowTheLevelCannotRegister(t *testing.T) {
	f := atInitialLevel(t, 3)
	f.apply(f.raiseLevelRecord(feature.Durability))
	for _, node := range []ids.Node{2, 4} { // one that the cluster knows, and a new one
		if f.registerWithMaxLevel(node, 0) || f.registerWithMaxLevel(node, feature.Initial) {
			t.Errorf("node %d got in with the initial level", node)
		}
		if !f.registerWithMaxLevel(node, feature.Durability) {
			t.Errorf("node %d was kept out with the cluster's level", node)
		}
	}
}

func TestASettingIsRefusedUntilItsLevel(t *testing.T) {
	f := atInitialLevel(t, 1)
	f.create(CreateTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	tryAll := func(want error) {
		t.Helper()
		f.expectError(f.tryCreate(CreateTopic{Name: "cached", Partitions: 1, ReplicationFactor: 1, Settings: map[string]string{cachingSetting: "true"}}), want)
		f.expectError(f.configure(Resource{Kind: TopicResource, Name: "orders"}, Edit{Name: cachingSetting, Value: "true"}), want)
		f.expectError(f.configure(Resource{Kind: ClusterResource}, Edit{Name: cachingDefault, Value: "true"}), want)
		if got := f.Topic("orders").WriteCaching(); got != (want == nil) {
			t.Errorf("at level %d, write caching is %t", f.Level(), got)
		}
	}
	tryAll(kerr.UnsupportedVersion)
	f.apply(f.raiseLevelRecord(feature.Durability))
	tryAll(nil)
}

func TestAReleaseCannotReadTheSnapshotOfALevelThatItDoesNotKnow(t *testing.T) {
	f := atInitialLevel(t, 3)
	f.apply(f.raiseLevelRecord(feature.Highest))
	if restored, err := Restore(f.Snapshot()); err != nil || restored.Level() != feature.Highest || len(restored.Nodes()) != 3 {
		t.Fatalf("this release restores %+v: %v", restored, err)
	}
	if codec.Unmarshal(f.Snapshot(), new(State)) == nil {
		t.Error("the first release, which decodes a snapshot as a State, would take it")
	}
	f.FeatureLevel++
	if _, err := Restore(f.Snapshot()); err == nil || !strings.Contains(err.Error(), "run a later one") {
		t.Errorf("a later level's snapshot gives %v", err)
	}
}
