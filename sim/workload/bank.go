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
		plan.addClient(r, Client{Kind: kindBank, Topics: topics, PaceMs: count * oneOf(r, 50, 150), Knobs: generateTransactionKnobs(r)})
	}
	plan.addClient(r, Client{Kind: kindConsumer, Topics: []string{accountsTopic}, PaceMs: oneOf(r, 1, 100, 500), Knobs: map[string]int{
		knobSessions: oneOf(r, 0, 1), knobMaxBytes: oneOf(r, 1, 500, 1<<20), knobReadCommitted: 1,
	}})
}

// runBankClient is Jepsen's bank workload. Each transaction moves money between the partitions of the
// client's first topic, so the total stays zero only if transactions are atomic. It also writes a receipt
// to one of the other topics, where transactional records then mix with other clients' and meet retention.
func runBankClient(proc *process) {
	proc.runIncarnations(false, func(int) string { return proc.Name() }, func(inc *incarnation) {
		for inc.working() && inc.resetTransaction() {
			if len(inc.partitions()) > 0 && inc.transfer() != nil {
				inc.count("transactions_failed")
			}
		}
		inc.ended = inc.ended && inc.working()
	})
}

// transfer runs one transaction. It pauses between the debit and the credit, where a fault is most likely to split them.
func (inc *incarnation) transfer() error {
	r, accounts := inc.Rand(), inc.Metadata.Partitions(inc.plan.Topics[0])
	if len(accounts) == 0 {
		return client.ErrNoLeader
	}
	inc.beginTransaction()
	amount := 1 + r.Int64N(99)
	for _, change := range []int64{-amount, amount} {
		// Compaction must keep the entry, whose key is unique. The filler gives it something to remove.
		entry := transactions.Record{Amount: change, Message: history.Message{Key: fmt.Sprint(inc.name, ":", inc.recordCount), Value: fmt.Sprintf("%+d", change)}}
		filler := transactions.Record{Removable: true, Message: history.Message{Key: "last", Tombstone: chance(r, 10)}}
		abortEarly := chance(r, 12)
		if abortEarly && inc.plan.Knobs[knobFaultEvery] > 0 && inc.working() {
			inc.DelayNextRequest(kmsg.Produce, randomDuration(r, oneOf(r, 20*time.Millisecond, maxRequestDelay/4)))
		}
		if err := inc.writeInTransaction(oneOf(r, accounts...), entry, filler); err != nil {
			return err
		}
		if abortEarly {
			// Abort with the write still in flight, which is how a transaction comes to hang (KIP-890).
			inc.txnProducer.Run(randomDuration(r, time.Millisecond))
			return errAborted
		}
		if change < 0 {
			inc.txnProducer.Run(inc.randomPause())
		}
	}
	if p := oneOf(r, inc.partitions()...); p.Topic != inc.plan.Topics[0] {
		if err := inc.writeInTransaction(p, transactions.Record{Removable: true, Message: history.Message{Key: fmt.Sprint("key-", r.IntN(5)), Value: "receipt"}}); err != nil {
			return err
		}
	}
	return inc.commitTransaction()
}

var errAborted = errors.New("aborted")
