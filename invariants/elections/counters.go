package elections

import "quipu/invariants"

// PromiseCounters is broken by a record that touches what it is not about.
const PromiseCounters = "a record of the metadata changes only the counters that it is about"

// Counter is something that the metadata counts for the whole cluster.
type Counter string

// The counters. The first four never fall.
const (
	ProducerIDs   Counter = "the next producer id"
	BrokerEpochs  Counter = "the last broker epoch"
	Deletions     Counter = "the count of deleted topics"
	FeatureLevel  Counter = "the feature level"
	Topics        Counter = "the count of topics"
	Nodes         Counter = "the count of nodes"
	Defaults      Counter = "the count of the cluster's settings"
	GroupSettings Counter = "the count of groups with settings"
	Users         Counter = "the count of users"
	ACLs          Counter = "the count of ACLs"
)

// AllCounters is in the order of [Counters.Values].
var AllCounters = [...]Counter{ProducerIDs, BrokerEpochs, Deletions, FeatureLevel, Topics, Nodes, Defaults, GroupSettings, Users, ACLs}

// Counters is what one node had, at a Raft index.
type Counters struct {
	Applied uint64
	Values  [len(AllCounters)]int64
}

// Step is the least and the most by which a record may move a counter.
type Step struct{ Least, Most int64 }

// CheckCounters requires that a record has moved each counter within its step, and those without one not at all.
func CheckCounters(before, after *Counters, steps map[Counter]Step) *invariants.Violation {
	for i, counter := range AllCounters {
		if moved, step := after.Values[i]-before.Values[i], steps[counter]; moved < step.Least || moved > step.Most {
			return invariants.Broken(PromiseCounters, "Raft entry %d takes %s from %d to %d, and may move it by %d to %d",
				after.Applied, counter, before.Values[i], after.Values[i], step.Least, step.Most)
		}
	}
	return nil
}
