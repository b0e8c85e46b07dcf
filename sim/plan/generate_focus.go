package plan

import (
	"strings"
	"time"

	"quipu/sim/workload"
)

// focus is what a seed is mostly about. A rare interleaving needs several things
// at once: a certain client, an extreme setting, and faults of a certain kind.
// Drawn independently they would seldom meet, so a focus draws them together.
// It only shifts the odds, and knows nothing of safeguards.
type focus struct {
	// clients are the kinds at work, each with its chance in a hundred. With none, any may be.
	clients []weighted[string]
	// narrow puts all of their work on one topic, and mostly on one partition, so
	// that every fault is about that.
	narrow bool
	// paceMs, unless 0, is about how many milliseconds pass between two producers' bursts.
	paceMs int
	// cachingShare is the share of its replicated topics that set write.caching. On them a power cut takes records.
	cachingShare float64
	// kinds are much likelier than others to be in the swarm of faults.
	kinds []Kind
	// markPrefixes begin the names of the marks that faults wait for.
	markPrefixes []string
	episodes     []episode
	// drawNodeSettings and drawTopicSettings draw the focus's own, ahead of those that any seed may have.
	drawNodeSettings, drawTopicSettings func(settingsDrawer)
}

var focuses = []weighted[*focus]{
	{&focus{cachingShare: 0.2, episodes: []episode{randomFaults, randomFaults, randomFaults, repeatedFailover, faultsDuringISRChange, reorderedLinks, absentReplica, fileCorruption, staleFollower, lateMessages, clusterPowerLoss, outageWithDamage}}, 18},
	{&replicationFocus, 30}, {&recoveryFocus, 16}, {&compactionFocus, 9}, {&storageFocus, 8}, {&retryFocus, 6}, {&transactionFocus, 9}, {&groupFocus, 8},
}

var replicationFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"watcher", 60}, {"consumer", 25}, {"inspector", 20}},
	narrow:  true, paceMs: 70, cachingShare: 0.5,
	markPrefixes: []string{"replica: ", "meta: "},
	episodes:     []episode{repeatedFailover, repeatedFailover, repeatedFailover, faultsDuringISRChange, faultsDuringISRChange, faultsDuringISRChange, faultsDuringISRChange, staleFollower, staleFollower, randomFaults, reorderedLinks},
	drawNodeSettings: func(d settingsDrawer) {
		d.set("leader.imbalance.check.interval.seconds", "", "1")
	},
	drawTopicSettings: func(d settingsDrawer) {
		d.set("segment.bytes", "", "10000", "1000000", "1000000")
	},
}

var recoveryFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"watcher", 30}, {"consumer", 25}, {"teller", 15}, {"keeper", 15}, {"admin", 10}, {"inspector", 20}},
	narrow:  true, paceMs: 120, cachingShare: 0.35,
	kinds:        append([]Kind{PowerLoss, Crash}, dataDirFaults...),
	markPrefixes: []string{"meta: ", "log: "},
	episodes:     []episode{clusterPowerLoss, clusterPowerLoss, outageWithDamage, outageWithDamage, outageWithDamage, restoredCluster, oldBackup, oldBackup, lostLastFsync, lostLastFsync, writeAheadSteps, divergedTail, randomFaults},
	drawTopicSettings: func(d settingsDrawer) {
		d.set("min.insync.replicas", "", "", "", "1")
	},
}

var compactionFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"consumer", 30}, {"teller", 40}, {"inspector", 25}},
	narrow:  true, paceMs: 150, cachingShare: 0.2,
	kinds:        []Kind{Crash, PowerLoss},
	markPrefixes: []string{"log: "},
	episodes:     []episode{absentReplica, absentReplica, absentReplica, randomFaults, randomFaults, repeatedFailover, fileCorruption, writeAheadSteps},
	drawNodeSettings: func(d settingsDrawer) {
		d.set("log.cleaner.backoff.ms", "100", "300")
	},
	drawTopicSettings: func(d settingsDrawer) {
		d.set("cleanup.policy", "compact", "compact", "compact", "compact,delete")
		d.set("segment.bytes", "300", "1000", "2000")
		d.set("min.cleanable.dirty.ratio", "0.01")
		d.set("delete.retention.ms", "0", "0", "300", "60000")
		d.set("min.compaction.lag.ms", "", "", "", "700")
	},
}

var storageFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"consumer", 50}, {"keeper", 15}, {"inspector", 30}},
	narrow:  true, paceMs: 120, cachingShare: 0.3,
	kinds:        []Kind{PowerLoss, Crash, SyncError, Flip, Spoil, Wipe, DiskError, FullDisk},
	markPrefixes: []string{"log: "},
	episodes:     []episode{randomFaults, randomFaults, fileCorruption, fileCorruption, lostLastFsync, writeAheadSteps, writeAheadSteps},
	drawNodeSettings: func(d settingsDrawer) {
		d.set("log.scrub.interval.ms", "1000", "5000")
	},
}

var retryFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"consumer", 60}, {"admin", 30}, {"inspector", 30}},
	narrow:  true, paceMs: 100,
	kinds:        []Kind{Stall, OneWay, Break, Delay, Crash},
	markPrefixes: []string{"producers: ", markBecomesLeader},
	episodes:     []episode{reorderedLinks, lostReplies, lostReplies, repeatedFailover, repeatedFailover, faultsDuringISRChange},
	drawNodeSettings: func(d settingsDrawer) {
		d.set("log.retention.check.interval.ms", "100", "200")
		d.set("producer.id.expiration.ms", "", "", "", "", "", "500")
	},
	drawTopicSettings: func(d settingsDrawer) {
		d.set("retention.ms", "", "50", "300")
		d.set("min.insync.replicas", "", "3")
	},
}

var transactionFocus = focus{
	clients:      []weighted[string]{{"teller", 60}, {"processor", 45}, {"admin", 20}, {"producer", 50}, {"inspector", 20}, {"handler", 20}},
	kinds:        []Kind{HoldTransactions, HoldReplication, Crash, Isolate},
	markPrefixes: []string{"txn: ", markTxnDecided, "coordinator: "},
	episodes:     []episode{randomFaults, randomFaults, repeatedFailover, repeatedFailover, reorderedLinks, lateMessages, lateMessages, clusterPowerLoss},
}

var groupFocus = focus{
	clients:      []weighted[string]{{"producer", 100}, {"member", 70}, {"keeper", 40}, {"admin", 25}, {"inspector", 30}},
	kinds:        []Kind{Isolate, Stall, Break},
	markPrefixes: []string{"group: ", "coordinator: "},
	episodes:     []episode{randomFaults, randomFaults, repeatedFailover, reorderedLinks, lostReplies, lateMessages},
}

// drawShape gives the numbers of nodes and of voters.
func (f *focus) drawShape(d rng) (nodes, voters int) {
	shapes := []weighted[[2]int]{{[2]int{3, 3}, 10}, {[2]int{4, 3}, 3}, {[2]int{5, 3}, 1}, {[2]int{5, 5}, 1}, {[2]int{3, 1}, 1}}
	if f == &recoveryFocus {
		shapes = append(shapes, weighted[[2]int]{[2]int{5, 5}, 2})
	}
	if f != &replicationFocus {
		shapes = append(shapes, weighted[[2]int]{[2]int{1, 1}, 2}, weighted[[2]int]{[2]int{2, 1}, 1})
	}
	shape := byWeight(d, shapes)
	return shape[0], shape[1]
}

// drawWorkload favours few clients. Such a run costs a fraction of one with
// every kind at once, and its trace can be read.
func (f *focus) drawWorkload(d rng, nodes int) workload.Plan {
	if f.clients == nil {
		for most := oneOf(d, 4, 4, 5, 5, 6, 6, 7, 8, 10, 100); ; {
			if plan := workload.Generate(d.Rand, nodes); len(plan.Clients) <= most {
				return plan
			}
		}
	}
	wish := workload.Mix{Narrow: f.narrow, PaceMs: f.paceMs}
	// One of the first two kinds is always there.
	for len(wish.Kinds) == 0 || wish.Kinds[0] != f.clients[0].value && wish.Kinds[0] != f.clients[1].value {
		wish.Kinds = someOf(d, f.clients)
	}
	return wish.Generate(d.Rand, nodes)
}

func (f *focus) drawDuration(d rng) Duration {
	if f.narrow {
		return d.duration(4*time.Second, 7*time.Second)
	}
	return d.duration(5*time.Second, 11*time.Second)
}

func (f *focus) targetsMark(mark string) bool {
	for _, prefix := range f.markPrefixes {
		if strings.HasPrefix(mark, prefix) {
			return true
		}
	}
	return f.markPrefixes == nil
}
