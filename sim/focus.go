package sim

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
	// pace, unless 0, is about how many milliseconds pass between two producers' bursts.
	pace int
	// caching is the share of its replicated topics that set write.caching. On them a power cut takes records.
	caching float64
	// kinds are much likelier than others to be in the swarm of faults.
	kinds []Kind
	// marks begin the names of those that faults are aimed at.
	marks  []string
	styles []style
	// node and topic draw settings, ahead of those that any seed may have.
	node, topic func(drawn)
}

var foci = []weighted[*focus]{
	{&focus{caching: 0.2, styles: []style{flurry, flurry, flurry, succession, ambush, relay, absence, rot, slumber, exile, blackout, salvage}}, 18},
	{&replicationFocus, 30}, {&recoveryFocus, 16}, {&cleaningFocus, 9}, {&storageFocus, 8}, {&retryFocus, 6}, {&transactionFocus, 9}, {&groupFocus, 4},
}

var replicationFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"watcher", 60}, {"consumer", 25}},
	narrow:  true, pace: 70, caching: 0.5,
	marks:  []string{"replica: ", "meta: "},
	styles: []style{succession, succession, succession, ambush, ambush, ambush, ambush, slumber, slumber, flurry, relay},
	node: func(d drawn) {
		d.set("leader.imbalance.check.interval.seconds", "", "1")
	},
	topic: func(d drawn) {
		d.set("segment.bytes", "", "10000", "1000000", "1000000")
	},
}

var recoveryFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"watcher", 30}, {"consumer", 25}, {"teller", 15}, {"keeper", 15}, {"admin", 10}},
	narrow:  true, pace: 120, caching: 0.35,
	kinds:  append([]Kind{PowerLoss, Crash}, folderHarms...),
	marks:  []string{"meta: ", "log: "},
	styles: []style{blackout, blackout, salvage, salvage, salvage, restore, yesterday, yesterday, lastSync, lastSync, fork, flurry},
	topic: func(d drawn) {
		d.set("min.insync.replicas", "", "", "", "1")
	},
}

var cleaningFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"consumer", 30}, {"teller", 40}, {"inspector", 25}},
	narrow:  true, pace: 150, caching: 0.2,
	kinds:  []Kind{Crash, PowerLoss},
	marks:  []string{"log: "},
	styles: []style{absence, absence, absence, flurry, flurry, succession, rot},
	node: func(d drawn) {
		d.set("log.cleaner.backoff.ms", "100", "300")
	},
	topic: func(d drawn) {
		d.set("cleanup.policy", "compact", "compact", "compact", "compact,delete")
		d.set("segment.bytes", "300", "1000", "2000")
		d.set("min.cleanable.dirty.ratio", "0.01")
		d.set("delete.retention.ms", "0", "0", "300", "60000")
	},
}

var storageFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"consumer", 50}, {"keeper", 15}, {"inspector", 30}},
	narrow:  true, pace: 120, caching: 0.3,
	kinds:  []Kind{PowerLoss, Crash, SyncError, Flip, Spoil, Wipe, DiskError, FullDisk},
	marks:  []string{"log: "},
	styles: []style{flurry, flurry, rot, rot, lastSync},
	node: func(d drawn) {
		d.set("log.scrub.interval.ms", "1000", "5000")
	},
}

var retryFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"consumer", 60}, {"admin", 30}, {"inspector", 30}},
	narrow:  true, pace: 100,
	kinds:  []Kind{Stall, OneWay, Break, Delay, Crash},
	marks:  []string{"producers: ", markLeads},
	styles: []style{relay, silence, silence, succession, succession, ambush},
	node: func(d drawn) {
		d.set("log.retention.check.interval.ms", "100", "200")
		d.set("producer.id.expiration.ms", "", "", "", "", "", "500")
	},
	topic: func(d drawn) {
		d.set("retention.ms", "", "50", "300")
		d.set("min.insync.replicas", "", "3")
	},
}

var transactionFocus = focus{
	clients: []weighted[string]{{"teller", 60}, {"processor", 45}, {"admin", 20}, {"producer", 50}, {"inspector", 20}, {"handler", 20}},
	kinds:   []Kind{HoldTransactions, HoldReplication, Crash, Isolate},
	marks:   []string{"txn: ", markDecided, "journal: "},
	styles:  []style{flurry, flurry, succession, succession, relay, exile, exile, blackout},
}

var groupFocus = focus{
	clients: []weighted[string]{{"producer", 100}, {"member", 70}, {"keeper", 40}, {"admin", 25}, {"inspector", 30}},
	kinds:   []Kind{Isolate, Stall, Break},
	marks:   []string{"group: ", "journal: "},
	styles:  []style{flurry, flurry, succession, relay, silence, exile},
}

// drawShape gives the numbers of nodes and of voters.
func (f *focus) drawShape(d dice) (nodes, voters int) {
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
// every kind at once, and its story can be read.
func (f *focus) drawWorkload(d dice, nodes int) workload.Plan {
	if f.clients == nil {
		for most := oneOf(d, 4, 4, 5, 5, 6, 6, 7, 8, 10, 100); ; {
			if plan := workload.Generate(d.Rand, nodes); len(plan.Clients) <= most {
				return plan
			}
		}
	}
	wish := workload.Wish{Narrow: f.narrow, PaceMs: f.pace}
	// One of the first two kinds is always there.
	for len(wish.Kinds) == 0 || wish.Kinds[0] != f.clients[0].value && wish.Kinds[0] != f.clients[1].value {
		wish.Kinds = someOf(d, f.clients)
	}
	return wish.Generate(d.Rand, nodes)
}

func (f *focus) drawDuration(d dice) Duration {
	if f.narrow {
		return d.between(4*time.Second, 7*time.Second)
	}
	return d.between(5*time.Second, 11*time.Second)
}

func (f *focus) aimsAt(mark string) bool {
	for _, prefix := range f.marks {
		if strings.HasPrefix(mark, prefix) {
			return true
		}
	}
	return f.marks == nil
}
