package image

import (
	"fmt"
	"math"
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// How far a recovery moves each counter. The lost metadata may have counted on from where this copy ends, and
// nobody can say how far: each step is far more than a cluster uses in years.
const (
	// EpochStep is for leader epochs, and so for coordinators' epochs, and for partition, broker and voters' epochs.
	EpochStep = 1_000_000
	// producerIDStep is a billion blocks.
	producerIDStep = 1_000_000_000 * ProducerIDBlockSize
)

// skipUsedNumbers: a recovery moves producer ids and epochs past any that the lost metadata
// may have given out. A producer with a reused id has its first batches dropped as retries. Clients ignore
// a leader whose epoch is below one that they have seen, and a replica cannot tell two histories of one epoch apart.
var skipUsedNumbers = guard.NewRule(73, "recover-skips-used-numbers", "redpanda-data/redpanda#15054")

// recoveryComparesLogs: a recovery trusts no ISR. The lost metadata may have dropped a replica from it, and that
// one would be elected at once, and have another survivor truncate the records that only it has.
var recoveryComparesLogs = guard.NewRule(74, "recover-compares-logs", "KIP-966")

var markRecovered = guard.NewMark("meta: the cluster is recovered from a minority")

// Recover is what `quipu recover` appends to one survivor's copy of the log. The copy may lack any number of
// later records, so this one takes nothing in it for current.
type Recover struct {
	// Voter is the node with that copy, which becomes the only voter.
	Voter ids.Node `cbor:"1,keyasint"`
	// Survivors are the nodes whose logs the elections wait for. The others are taken to be gone.
	Survivors []ids.Node `cbor:"2,keyasint"`
	// Steps is how many recoveries the counters skip: this one, and any that the copy is known to have missed.
	Steps int `cbor:"3,keyasint"`
	// TimeMs is the time of day. It keeps two recoveries of one copy from giving out the same producer ids.
	TimeMs int64 `cbor:"4,keyasint"`
	// Level is the feature level that the cluster rises to, since no older release would keep the old members out.
	Level feature.Level `cbor:"5,keyasint"`
}

// Check says why the record cannot be applied to the image, if it cannot.
func (r *Recover) Check(im *Image) error {
	highest := im.FirstLeaderEpoch
	for _, p := range im.Partitions {
		highest = max(highest, p.LeaderEpoch, ids.LeaderEpoch(p.PartitionEpoch))
	}
	if int64(highest)+int64(r.Steps+1)*EpochStep > math.MaxInt32 {
		return fmt.Errorf("the epochs have reached %d, which leaves no room to skip those that were lost", highest)
	}
	return nil
}

func (r *Recover) apply(t *transition) error {
	t.guard.Cover(markRecovered)
	im, step := t.image, r.Steps*EpochStep
	if t.guard.Enabled(skipUsedNumbers) {
		im.NextProducerID = max(im.NextProducerID+ids.Producer(r.Steps)*producerIDStep, ids.Producer(r.TimeMs)*ProducerIDBlockSize)
		im.FirstProducerID = im.NextProducerID
	} else {
		step = 0
	}
	im.LastBrokerEpoch += ids.BrokerEpoch(step)
	im.FirstLeaderEpoch += ids.LeaderEpoch(step)
	im.Voters, im.VoterChange, im.VotersEpoch = []ids.Node{r.Voter}, nil, im.VotersEpoch+int64(r.Steps)*EpochStep
	t.delta.Nodes, t.delta.All, t.delta.Level = true, true, r.Level > im.Level()
	im.FeatureLevel = max(im.FeatureLevel, r.Level)
	for _, old := range im.NodeList {
		node := *old
		node.Fenced = true
		im.putNode(node)
	}
	for id := range im.Partitions {
		t.changePartition(id, func(pc *partitionChange) {
			pc.distrustReplicas()
			pc.giveUpOn(without(pc.Replicas, r.Survivors...), im.byID[id.Topic].policy)
			pc.LeaderEpoch, pc.PartitionEpoch = pc.LeaderEpoch+ids.LeaderEpoch(step), pc.PartitionEpoch+ids.PartitionEpoch(step)
		})
	}
	return nil
}

// distrustReplicas leaves the partition to an election of last resort, which compares the logs.
func (pc *partitionChange) distrustReplicas() {
	before := pc.isrAndELR()
	pc.Leader, pc.ISR, pc.ELR, pc.LogInfos, pc.bumpLeaderEpoch = ids.NoNode, nil, nil, nil, true
	if pc.guard.Enabled(recoveryComparesLogs) {
		pc.LastKnownELR = pc.inReplicaOrder(pc.LastKnownELR, before...)
	} else {
		pc.ELR = pc.inReplicaOrder(before)
	}
	pc.recordDepartures(before)
	// The lost metadata may have given a former replica the partition back, so no log is deleted on this copy's word.
	pc.addUnaccounted(slices.Concat(pc.Replicas, pc.FormerReplicas)...)
}

// giveUpOn keeps the partition from waiting for the replicas that are gone, unless it has no other.
//
// Survivors that are too few for the default min.insync.replicas would refuse every write with acks=all. So the
// partition shrinks to them, and is at once reassigned back: it serves meanwhile, and has its replication factor
// again when the nodes have been replaced. A minimum that somebody has set is kept, and the writes wait.
func (pc *partitionChange) giveUpOn(lost []ids.Node, policy electionPolicy) {
	kept := without(pc.Replicas, lost...)
	if len(kept) == 0 {
		return
	}
	pc.Stale, pc.LastKnownELR, pc.ELR = pc.inReplicaOrder(pc.Stale, lost...), without(pc.LastKnownELR, lost...), without(pc.ELR, lost...)
	if len(kept) < pc.minISR && policy.configuredMinISR == 0 {
		pc.Reassignment = &Reassignment{From: kept, To: pc.TargetReplicas()}
	}
}
