package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/sim/client"
)

// accountsTopic has one account in each partition.
const accountsTopic = "accounts"

func init() { register(kind{name: "teller", generate: generateBankClients, run: runBankClient}) }

func generateBankClients(r *rand.Rand, plan *Plan) {
	count := oneOf(r, 0, 0, 0, 1, 2, 3)
	if count == 0 {
		return
	}
	accounts := Topic{Name: accountsTopic, Partitions: oneOf(r, 2, 3), Replicas: plan.Topics[0].Replicas}
	if chance(r, 3) {
		accounts.Settings = map[string]string{
			"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": oneOf(r, "0", "1000"), "segment.bytes": oneOf(r, "300", "2000"),
		}
	}
	topics := []string{accountsTopic}
	if chance(r, 2) {
		topics = append(topics, plan.sharedTopics()...)
	}
	plan.Topics = append(plan.Topics, accounts)
	for range count {
		plan.addClient(r, Client{Kind: "teller", Topics: topics, PaceMs: count * oneOf(r, 50, 150), Knobs: generateTransactionKnobs(r)})
	}
	plan.addClient(r, Client{Kind: "consumer", Topics: []string{accountsTopic}, PaceMs: oneOf(r, 1, 100, 500), Knobs: map[string]int{
		knobSessions: oneOf(r, 0, 1), knobMaxBytes: oneOf(r, 1, 500, 1<<20), knobReadCommitted: 1,
	}})
}

// runBankClient moves money between the accounts of its first topic. It leaves receipts in
// the others, among other clients' records and at the mercy of retention.
func runBankClient(a *process) {
	a.runIncarnations(false, func(int) string { return a.Name() }, func(l *incarnation) {
		for l.working() && l.resetTransaction() {
			if len(l.partitions()) > 0 && l.transfer() != nil {
				l.count("transactions_failed")
			}
		}
		l.ended = l.ended && l.working()
	})
}

// transfer takes its pause between the two sides, where a fault does most harm.
func (l *incarnation) transfer() error {
	r, accounts := l.Rand(), l.Metadata.Partitions(l.plan.Topics[0])
	if len(accounts) == 0 {
		return client.ErrNoLeader
	}
	l.beginTransaction()
	amount := 1 + r.Int64N(99)
	for _, change := range []int64{-amount, amount} {
		// Compaction has no claim on the entry, whose key is new, but has on the note.
		entry := transactions.Record{Amount: change, Message: history.Message{Key: fmt.Sprint(l.name, ":", l.recordCount), Value: fmt.Sprintf("%+d", change)}}
		note := transactions.Record{Removable: true, Message: history.Message{Key: "last", Tombstone: chance(r, 10)}}
		rash := chance(r, 12)
		if rash && l.plan.Knobs[knobFaultEvery] > 0 && l.working() {
			l.DelayNextRequest(kmsg.Produce, randomDuration(r, oneOf(r, 20*time.Millisecond, maxRequestDelay/4)))
		}
		if err := l.writeInTransaction(oneOf(r, accounts...), entry, note); err != nil {
			return err
		}
		if rash {
			// The application changes its mind, with the write on its way.
			l.txnProducer.Run(randomDuration(r, time.Millisecond))
			return errAborted
		}
		if change < 0 {
			l.txnProducer.Run(l.randomPause())
		}
	}
	if p := oneOf(r, l.partitions()...); p.Topic != l.plan.Topics[0] {
		if err := l.writeInTransaction(p, transactions.Record{Removable: true, Message: history.Message{Key: fmt.Sprint("key-", r.IntN(5)), Value: "receipt"}}); err != nil {
			return err
		}
	}
	return l.commitTransaction()
}

var errAborted = errors.New("aborted")
