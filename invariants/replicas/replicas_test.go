package replicas_test

import (
	"slices"
	"strings"
	"testing"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

// fakeDisk holds one segment of one partition.
type fakeDisk struct {
	segment disklog.Segment
	aside   []disklog.Segment
	changes uint64
}

func (d *fakeDisk) Changes(ids.Partition) uint64 { return d.changes }

func (d *fakeDisk) Segments(ids.Partition) []disklog.Segment {
	return []disklog.Segment{d.segment}
}

func (d *fakeDisk) SetAside(ids.Partition) []disklog.Segment { return d.aside }

// cluster is three nodes that hold a committed log of two batches, until a test says otherwise.
type cluster struct {
	*replicas.Checker
	disks    map[ids.Node]*fakeDisk
	metadata replicas.Metadata
	state    replicas.PartitionState
	// first is the first violation.
	first *invariants.Violation
}

// entry is a batch of one record, written as "key=value", or as "key" for a tombstone.
func entry(offset ids.Offset, epoch ids.LeaderEpoch, text string) []byte {
	return entryOf(record.PlainHeader(), offset, epoch, text)
}

func entryOf(header record.Header, offset ids.Offset, epoch ids.LeaderEpoch, text string) []byte {
	r := record.Record{Timestamp: 1000}
	key, value, hasValue := strings.Cut(text, "=")
	if r.Key = []byte(key); hasValue {
		r.Value = []byte(value)
	}
	batch := record.Build(header, []record.Record{r})
	batch.Assign(offset, epoch)
	return batch.Bytes
}

var older, newer = entry(0, 0, "k=old"), entry(1, 0, "k=new")

func newCluster(config replicas.TopicConfig) *cluster {
	c := &cluster{disks: map[ids.Node]*fakeDisk{1: {}, 2: {}, 3: {}}}
	c.Checker = replicas.NewChecker(map[ids.Node]disklog.Storage{1: c.disks[1], 2: c.disks[2], 3: c.disks[3]})
	c.state = replicas.PartitionState{
		Name: "t-0", Replicas: []ids.Node{1, 2, 3}, ISR: []ids.Node{1, 2, 3}, Leader: 1, LossEpoch: ids.NoEpoch, TopicConfig: config,
	}
	c.apply()
	c.storeOnAll(older, newer)
	c.leads(1, 2)
	return c
}

var plain = replicas.TopicConfig{MinISR: 2, RetentionMs: -1, RetentionBytes: -1}

func (c *cluster) keepFirst(v *invariants.Violation) {
	if c.first == nil {
		c.first = v
	}
}

func (c *cluster) apply() {
	c.metadata.Applied++
	c.metadata.Partitions = []replicas.PartitionState{c.state}
	c.keepFirst(c.MetadataApplied(1, c.metadata))
}

func (c *cluster) setISR(isr ...ids.Node) {
	c.state.ISR = isr
	c.apply()
}

func (c *cluster) store(node ids.Node, batches ...[]byte) {
	d := c.disks[node]
	d.changes++
	d.segment.Bytes, d.segment.Edition = slices.Concat(batches...), d.changes
}

func (c *cluster) storeOnAll(batches ...[]byte) {
	for node := range c.disks {
		c.store(node, batches...)
	}
}

func (c *cluster) observe(node ids.Node, wall int64, s replicas.ReplicaState) {
	s.Ready, s.LeaderEpoch, s.LogEndOffset = !s.Closed, c.state.LeaderEpoch, s.HighWatermark
	if s.LastStableOffset == 0 {
		s.LastStableOffset = s.HighWatermark
	}
	c.keepFirst(c.ObserveReplicas(node, wall, []replicas.ReplicaState{s}))
}

func (c *cluster) leads(node ids.Node, highWatermark ids.Offset) {
	c.observe(node, 0, replicas.ReplicaState{Leading: true, HighWatermark: highWatermark, WaitsFor: c.state.ISR})
}

func (c *cluster) follows(node ids.Node, highWatermark ids.Offset) {
	c.observe(node, 0, replicas.ReplicaState{HighWatermark: highWatermark})
}

// losePower has a node lose its second batch, and register again.
func (c *cluster) losePower(node ids.Node) {
	c.NodeStopped(node)
	c.store(node, older)
	c.Damaged(node, replicas.PowerCut)
	c.apply()
}

// electAfterLoss has node 3 lead with only the first batch, and write over the second.
func (c *cluster) electAfterLoss(reported bool) {
	c.state.Leader, c.state.LeaderEpoch = 3, 1
	if reported {
		c.state.LossEpoch = 1
	}
	c.setISR(3)
	c.NodeRegistered(3)
	c.leads(3, 1)
	c.storeOnAll(older, entry(1, 1, "k=other"))
	c.setISR(1, 2, 3)
	c.leads(3, 2)
}

type scenario struct {
	name   string
	breaks string
	run    func(*cluster)
}

func runScenarios(t *testing.T, config replicas.TopicConfig, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			c := newCluster(config)
			s.run(c)
			if (c.first == nil) != (s.breaks == "") || c.first != nil && c.first.Promise != s.breaks {
				t.Errorf("want %q broken, got %v", s.breaks, c.first)
			}
		})
	}
}

func TestEachReplicaPromiseCanBeSeenBroken(t *testing.T) {
	runScenarios(t, plain, []scenario{
		{"a follower outside the ISR may lag", "", func(c *cluster) {
			c.setISR(1, 2)
			c.store(3)
			c.follows(3, 0)
		}},
		{"a member of the ISR cuts a committed batch", replicas.PromiseElectable, func(c *cluster) {
			c.store(2, older)
			c.follows(2, 1)
		}},
		{"an eligible replica lacks a committed batch", replicas.PromiseElectable, func(c *cluster) {
			c.store(3, older)
			c.state.Eligible = []ids.Node{3}
			c.setISR(1)
		}},
		{"a commit passes a member of the ISR", replicas.PromiseElectable, func(c *cluster) {
			c.store(1, older, newer, entry(2, 0, "k=more"))
			c.leads(1, 3)
		}},
		{"a follower has another epoch below its high watermark", replicas.PromiseAgreement, func(c *cluster) {
			c.store(2, older, entry(1, 5, "k=new"))
			c.follows(2, 2)
		}},
		{"a follower has other bytes below its high watermark", replicas.PromiseAgreement, func(c *cluster) {
			c.store(2, older, entry(1, 0, "k=odd"))
			c.follows(2, 2)
		}},
		{"a torn batch is below a high watermark", replicas.PromiseAgreement, func(c *cluster) {
			c.store(2, older, newer[:len(newer)-1], []byte{0xff})
			c.follows(2, 2)
		}},
		{"two nodes lead one epoch", replicas.PromiseOneLeader, func(c *cluster) { c.leads(2, 2) }},
		{"a restarted node leads its old epoch", replicas.PromiseOneLeader, func(c *cluster) {
			c.NodeStopped(1)
			c.leads(1, 2)
		}},
		{"a leader overlooks a member", replicas.PromiseLeaderWaits, func(c *cluster) {
			c.observe(1, 0, replicas.ReplicaState{Leading: true, HighWatermark: 2, WaitsFor: []ids.Node{2}})
		}},
		{"a leader commits alone", replicas.PromiseEnoughCopies, func(c *cluster) {
			c.setISR(1)
			c.store(1, older, newer, entry(2, 0, "k=more"))
			c.leads(1, 3)
		}},
		{"two nodes differ at one index", replicas.PromiseSameMetadata, func(c *cluster) {
			c.metadata.Applied--
			c.setISR(1, 2)
		}},
		{"a fenced node joins", replicas.PromiseFencedStayOut, func(c *cluster) {
			c.metadata.Nodes = []replicas.NodeState{{ID: 3, Fenced: true}}
			c.setISR(1, 2)
			c.setISR(1, 2, 3)
		}},
	})
}

func TestCompactionAndRetentionMayRemoveOnlyWhatNobodyNeeds(t *testing.T) {
	config := replicas.TopicConfig{MinISR: 2, Compacted: true, RetentionMs: 500, RetentionBytes: -1}
	commitThenClean := func(tail [][]byte, left ...[]byte) func(*cluster) {
		return func(c *cluster) {
			c.storeOnAll(slices.Concat([][]byte{older, newer}, tail)...)
			c.leads(1, ids.Offset(2+len(tail)))
			c.store(2, left...)
			c.apply()
		}
	}
	expireAt := func(wall int64) func(*cluster) {
		return func(c *cluster) { c.observe(2, wall, replicas.ReplicaState{LogStartOffset: 1, HighWatermark: 2}) }
	}
	inTransaction := record.Header{Attributes: record.Transactional, Producer: 7, BaseSequence: record.NoSequence}
	marker := record.BuildMarker(7, 0, record.Marker{}, 1000)
	marker.Assign(3, 0)
	tombstone, aborted, last := entry(2, 0, "k"), entryOf(inTransaction, 2, 0, "k=aborted"), entry(4, 0, "z=1")
	deletion, abort := [][]byte{tombstone, entry(3, 0, "z=0"), last}, [][]byte{aborted, marker.Bytes, last}
	runScenarios(t, config, []scenario{
		{"an old value goes", "", commitThenClean(nil, newer)},
		{"a deleted key goes", "", commitThenClean(deletion, last)},
		{"a deleted key returns", replicas.PromiseValuesSurvive, commitThenClean(deletion, newer, last)},
		{"an aborted transaction goes", "", commitThenClean(abort, newer, last)},
		{"the latest value goes", replicas.PromiseValuesSurvive, commitThenClean(abort, older, last)},
		{"a marker goes before its records", replicas.PromiseValuesSurvive, commitThenClean(abort, newer, aborted, last)},
		{"a producer's last batch goes", replicas.PromiseLastBatch, commitThenClean([][]byte{numbered(2, 0, 0), entry(3, 0, "n=2")}, newer, entry(3, 0, "n=2"))},
		{"a batch expires", "", expireAt(1500)},
		{"a batch expires early", replicas.PromiseRetention, expireAt(1499)},
	})
	deleteAt := func(wall int64) func(*cluster) {
		return func(c *cluster) {
			commitThenClean(deletion, slices.Concat([][]byte{older, newer}, deletion)...)(c)
			c.store(2, last)
			c.observe(2, wall, replicas.ReplicaState{HighWatermark: 5})
		}
	}
	config.DeleteRetentionMs = 100
	runScenarios(t, config, []scenario{
		{"a tombstone goes", "", deleteAt(100)},
		{"a tombstone goes early", replicas.PromiseTombstonesStay, deleteAt(99)},
	})
}

// numbered is a batch of an idempotent producer.
func numbered(offset ids.Offset, epoch ids.ProducerEpoch, sequence int32) []byte {
	return entryOf(record.Header{Producer: 7, ProducerEpoch: epoch, BaseSequence: sequence}, offset, 0, "n=1")
}

func TestAProducersBatchesAreCommittedInSequence(t *testing.T) {
	commit := func(first, second []byte) func(*cluster) {
		return func(c *cluster) {
			c.storeOnAll(older, newer, first, second)
			c.leads(1, 4)
		}
	}
	runScenarios(t, plain, []scenario{
		{"one after another", "", commit(numbered(2, 0, 0), numbered(3, 0, 1))},
		{"a new epoch starts over", "", commit(numbered(2, 0, 0), numbered(3, 1, 0))},
		{"twice", replicas.PromiseSequence, commit(numbered(2, 0, 0), numbered(3, 0, 0))},
		{"with a gap", replicas.PromiseSequence, commit(numbered(2, 0, 0), numbered(3, 0, 2))},
		{"without the first", replicas.PromiseSequence, commit(numbered(2, 0, 1), numbered(3, 0, 2))},
		{"from an epoch that is over", replicas.PromiseSequence, commit(numbered(2, 1, 0), numbered(3, 0, 0))},
	})
	recreated := plain
	recreated.Recreated = true
	runScenarios(t, recreated, []scenario{{"from a deleted topic", "", commit(numbered(2, 0, 8), numbered(3, 0, 9))}})
}

func TestConvergenceNeedsAFullISRAndEqualReplicas(t *testing.T) {
	c := newCluster(plain)
	c.follows(2, 2)
	c.follows(3, 1)
	lagging := c.WhyNotConverged()
	c.follows(3, 2)
	converged := c.WhyNotConverged()
	c.setISR(1, 2)
	if lagging == "" || converged != "" || c.WhyNotConverged() == "" {
		t.Errorf("lagging: %q; converged: %q; short of a member: %q", lagging, converged, c.WhyNotConverged())
	}
}

func TestWhatALeaderCommitsAndDeletesUnseenIsStillChecked(t *testing.T) {
	config := plain
	config.RetentionMs = 500
	third, fourth := entry(2, 0, "a=1"), entry(3, 0, "b=1")
	trimAt := func(wall int64, onNode3 ...[]byte) func(*cluster) {
		return func(c *cluster) {
			c.store(1, fourth)
			c.disks[1].segment.BaseOffset = 3
			c.store(2, older, newer, third, fourth)
			c.store(3, onNode3...)
			c.observe(1, wall, replicas.ReplicaState{Leading: true, LogStartOffset: 3, HighWatermark: 4, WaitsFor: c.state.ISR})
		}
	}
	runScenarios(t, config, []scenario{
		{"all is well", "", trimAt(1500, older, newer, third, fourth)},
		{"it is deleted early", replicas.PromiseRetention, trimAt(1499, older, newer, third, fourth)},
		{"a follower has another batch", replicas.PromiseElectable, trimAt(1500, older, newer, entry(2, 0, "a=2"), fourth)},
		{"a follower lacks it", replicas.PromiseElectable, trimAt(1500, older, newer)},
	})
}

func TestWhatAReplicaExpiresAsItIsClosedIsChecked(t *testing.T) {
	config := plain
	config.RetentionMs = 500
	closeAt := func(wall int64) func(*cluster) {
		return func(c *cluster) {
			c.observe(1, wall, replicas.ReplicaState{Closed: true, LogStartOffset: 2, HighWatermark: 2})
		}
	}
	runScenarios(t, config, []scenario{
		{"all is well", "", closeAt(1500)},
		{"it is expired early", replicas.PromiseRetention, closeAt(1499)},
	})
}
