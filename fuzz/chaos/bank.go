package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/history"
	"quipu/invariants/transactions"
)

// transactionTime is short enough for some faults to outlast a transaction.
const transactionTime = 3 * time.Second

// startBankClients moves money between partitions, in transactions, while auditors read what is committed.
func (r *round) startBankClients() {
	for _, id := range []string{"bank producer 1", "bank producer 2"} {
		r.writers.running.Go(func() {
			life := 0
			r.writers.repeat(func() { life++; r.runTransfers(id, fmt.Sprint(id, ".", life)) })
		})
	}
	r.atEachNode(&r.readers, "auditor", r.auditor)
}

// runTransfers is one life of a transactional id. At any error it ends, and leaves its transaction to the next.
func (r *round) runTransfers(id, name string) {
	client := r.client(append(slices.Clone(producing), kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTime))...)
	defer client.Close()
	for n := 1; r.writers.ctx.Err() == nil && r.transfer(client, name, n) == nil; n++ {
		time.Sleep(2 * pace)
	}
}

func (r *round) transfer(client *kgo.Client, producer string, n int) error {
	defer time.AfterFunc(2*transactionTime, client.Close).Stop() // nothing else takes back a record that has been sent
	if err := client.BeginTransaction(); err != nil {
		return err
	}
	tx := &transactions.Transaction{Name: fmt.Sprintf("transaction %d of %s", n, producer)}
	amount, accounts, written := 1+rand.Int64N(100), rand.Perm(partitions), make(chan error, 2)
	r.note(func(e *evidence) {
		for i, amount := range []int64{-amount, amount} {
			message := history.Message{Key: tx.Name, Value: fmt.Sprintf("%+d in %s", amount, tx.Name)}
			tx.Records = append(tx.Records, transactions.Record{Partition: e.histories[accountsTopic][accounts[i]].Name, Message: message, Amount: amount})
		}
		e.transactions = append(e.transactions, tx)
	})
	for i, part := range tx.Records {
		w := &history.Write{Producer: producer, Messages: []history.Message{part.Message}, Transactional: true}
		r.write(client, accountsTopic, int32(accounts[i]), w, func(err error) { written <- err })
	}
	if err := errors.Join(<-written, <-written); err != nil {
		return err
	}
	if rand.IntN(4) == 0 {
		return client.EndTransaction(r.t.Context(), kgo.TryAbort)
	}
	r.note(func(*evidence) { tx.Outcome, tx.CommitRequested = transactions.Unknown, r.now() })
	err := client.EndTransaction(r.t.Context(), kgo.TryCommit)
	if err == nil {
		r.note(func(e *evidence) { tx.Outcome, e.committed = transactions.Committed, e.committed+1 })
	}
	return err
}

// auditor reads committed records. It fetches for itself, since a consumer does not
// say which offsets it was told to skip.
func (r *round) auditor(name string, node *kgo.Broker) func(context.Context) {
	positions := make([]int64, partitions)
	return func(ctx context.Context) {
		asked := kmsg.FetchRequestTopic{Topic: accountsTopic, TopicID: r.topicIDs[accountsTopic]}
		for partition, position := range positions {
			p := kmsg.NewFetchRequestTopicPartition()
			p.Partition, p.FetchOffset, p.PartitionMaxBytes = int32(partition), position, 4<<10
			asked.Partitions = append(asked.Partitions, p)
		}
		request := kmsg.NewPtrFetchRequest()
		request.IsolationLevel, request.Topics = 1, []kmsg.FetchRequestTopic{asked}
		call := r.now()
		response, err := request.RequestWith(ctx, node)
		if err != nil || len(response.Topics) == 0 {
			return
		}
		span := r.since(call)
		for _, answer := range response.Topics[0].Partitions {
			position := &positions[answer.Partition]
			decode := func(isolation kgo.IsolationLevel) []*kgo.Record {
				options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: *position, IsolationLevel: isolation, Partition: answer.Partition}
				fetched, _ := kgo.ProcessFetchPartition(options, &answer, kgo.DefaultDecompressor(), nil)
				return fetched.Records
			}
			all, shown := decode(kgo.ReadUncommitted()), decode(kgo.ReadCommitted())
			read := history.Read{Span: span, Reader: name, ReadCommitted: true}
			for _, record := range all {
				if !slices.ContainsFunc(shown, func(s *kgo.Record) bool { return s.Offset == record.Offset }) {
					read.Aborted = append(read.Aborted, record.Offset)
				}
			}
			r.noteRead(accountsTopic, all, position, read)
		}
	}
}
