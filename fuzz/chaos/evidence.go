package chaos

import (
	"cmp"
	"fmt"
	"strings"

	"quipu/invariants"
	"quipu/invariants/groups"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/invariants/workers"
	"quipu/node/worker"
)

// evidence is all that a round's clients asked and were told, as the judges take it.
type evidence struct {
	histories    map[string][]*history.Partition // by topic, then partition
	transactions []*transactions.Transaction
	offsets      groups.History
	mode         worker.Mode
	// jobs has each input that a worker has run, by its key.
	jobs map[string]workers.Job

	acknowledged, read, committed, stored int
}

func newEvidence(mode worker.Mode) *evidence {
	e := &evidence{histories: map[string][]*history.Partition{}, offsets: groups.History{Name: keptGroup}, mode: mode, jobs: map[string]workers.Job{}}
	for _, topic := range topics {
		for partition := range partitions {
			e.histories[topic] = append(e.histories[topic], &history.Partition{Name: fmt.Sprintf("%s/%d", topic, partition)})
		}
	}
	return e
}

// A count is how often one kind of operation has succeeded.
type count struct {
	what string
	n    int
}

func (e *evidence) counts() []count {
	ends := 0
	for _, h := range e.histories[logTopic] {
		ends += len(h.LatestOffsets)
	}
	return []count{
		{"acknowledged records", e.acknowledged}, {"records read", e.read}, {"latest offsets", ends}, {"committed transactions", e.committed},
		{"offset commits", e.stored}, {"offset fetches", len(e.offsets.Fetches)}, {"records processed", len(e.jobs)},
	}
}

func (e *evidence) String() string {
	var parts []string
	for _, c := range e.counts() {
		parts = append(parts, fmt.Sprintf("%d %s", c.n, c.what))
	}
	return strings.Join(parts, ", ")
}

// judge gives the first broken promise. Undecided counts the histories for which the
// search for a linearization gave up, which is no violation and no pass either.
func (e *evidence) judge() (violation *invariants.Violation, undecided int) {
	checks := []func() (*invariants.Violation, bool){}
	for _, topic := range checkedTopics {
		for _, h := range e.histories[topic] {
			checks = append(checks, h.Check)
		}
	}
	for _, check := range append(checks, e.offsets.Check) {
		violation, gaveUp := check()
		if violation != nil {
			return violation, undecided
		}
		if gaveUp {
			undecided++
		}
	}
	transactions := transactions.History{Transactions: e.transactions, Partitions: e.histories[accountsTopic]}
	return cmp.Or(transactions.Check(), e.deliveries().Check()), undecided
}
