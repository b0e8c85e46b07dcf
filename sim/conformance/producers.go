package conformance

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// rememberedBatches is how many of a producer's latest batches a partition knows again (KIP-98).
const rememberedBatches = 5

// producer is the model of one producer id.
type producer struct {
	id    int64
	epoch int16
	// transactionalID is nil unless it writes in transactions.
	transactionalID *string
	// written has its accepted writes, by partition.
	written map[*partition][]write
}

func (l *logTest) newProducer(c *conn, transactionalID *string) *producer {
	request := &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: transactionalID, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1}
	got := c.mustSucceed(request).(*kmsg.InitProducerIDResponse)
	if slices.ContainsFunc(slices.Concat(l.producers, l.transactions), func(other *producer) bool { return other.id == got.ProducerID }) {
		c.wrong(request, "producer id %d is handed out twice", got.ProducerID)
	}
	return &producer{id: got.ProducerID, epoch: got.ProducerEpoch, transactionalID: transactionalID, written: map[*partition][]write{}}
}

// nextBatch draws the batch that follows the producer's last one in a partition.
func (l *logTest) nextBatch(from *producer, p *partition) *batch {
	b := l.newBatch()
	b.producer, b.producerEpoch, b.sequence = from.id, from.epoch, 0
	if all := from.written[p]; len(all) > 0 && all[len(all)-1].batch.producerEpoch == from.epoch {
		last := all[len(all)-1].batch
		b.sequence = last.sequence + int32(last.next-last.base)
	}
	return b
}

// produceIdempotent writes some batches in order, and then one that is a retry or out of order.
func (l *logTest) produceIdempotent() {
	if len(l.producers) == 0 || l.chance(8) {
		l.producers = append(l.producers, l.newProducer(l.anyConn(), nil))
	}
	from, p := oneOf(l.tester, l.producers...), l.anyPartition()
	send := func(w write) { l.sendWrites(produceRequest(l.version(kmsg.Produce), -1, []write{w}), []write{w}) }
	if l.chance(10) {
		from.epoch++
	}
	for range oneOf(l.tester, 0, 0, 1, 3) {
		w := l.newWrite(p, l.nextBatch(from, p))
		send(w)
		from.written[p] = append(from.written[p], w)
	}
	b, earlier := l.nextBatch(from, p), from.written[p]
	if len(earlier) == 0 || l.chance(4) {
		b.sequence++
		w := l.newWrite(p, b)
		if w.refusal = kerr.OutOfOrderSequenceNumber; len(earlier) == 0 {
			w.refusal = kerr.UnknownProducerID
		}
		if len(earlier) > 0 || !from.mayHaveBeenRefusedAtZero() {
			send(w)
		}
		return
	}
	age := min(oneOf(l.tester, 1, 2, rememberedBatches, rememberedBatches+1), len(earlier))
	retry := earlier[len(earlier)-age]
	switch retry.node = p.leader; {
	case retry.batch.producerEpoch < earlier[len(earlier)-1].batch.producerEpoch:
		retry.refusal = kerr.InvalidProducerEpoch
	case age > rememberedBatches:
		retry.refusal = kerr.OutOfOrderSequenceNumber
	default:
		retry.original = retry.batch
	}
	send(retry)
}

// mayHaveBeenRefusedAtZero reports whether a node may have refused a retry of the producer's first batch, in
// any partition. It then takes a gap for the consequence of that, and gives another error.
func (from *producer) mayHaveBeenRefusedAtZero() bool {
	for _, writes := range from.written {
		if len(writes) > rememberedBatches {
			return true
		}
	}
	return false
}

// transact has one of two transactional producers write a batch, or end its transaction.
func (l *logTest) transact() {
	if len(l.transactions) == 0 || len(l.transactions) == 1 && l.chance(2) {
		l.transactions = append(l.transactions, l.newProducer(l.coordinatorOfTransactions(), new(fmt.Sprint("transaction-", len(l.transactions)))))
	}
	from := oneOf(l.tester, l.transactions...)
	if slices.ContainsFunc(l.partitions, from.isOpenIn) && l.chance(2) {
		l.endTransaction(from)
		return
	}
	l.coordinatorOfTransactions()
	p := l.anyPartition()
	b := l.nextBatch(from, p)
	b.attributes |= transactionalBit
	w := l.newWrite(p, b)
	request := produceRequest(l.versionFrom(kmsg.Produce, 12), -1, []write{w})
	if request.TransactionID = from.transactionalID; !from.isOpenIn(p) {
		p.open[from.id] = p.end
	}
	l.sendWrites(request, []write{w})
	from.written[p] = append(from.written[p], w)
}

func (from *producer) isOpenIn(p *partition) bool {
	_, open := p.open[from.id]
	return open
}

func (l *logTest) coordinatorOfTransactions() *conn {
	if l.transactionCoordinator == nil || l.conns[l.transactionCoordinator.to] != l.transactionCoordinator {
		l.transactionCoordinator = l.coordinator(1)
	}
	return l.transactionCoordinator
}

// endTransaction commits or aborts, and reads each marker, which is due at once.
func (l *logTest) endTransaction(from *producer) {
	c, commit := l.coordinatorOfTransactions(), l.chance(2)
	since := l.Wall()
	c.expect(&kmsg.EndTxnRequest{Version: 5, TransactionalID: *from.transactionalID, ProducerID: from.id, ProducerEpoch: from.epoch, Commit: commit},
		&kmsg.EndTxnResponse{ProducerID: from.id, ProducerEpoch: from.epoch + 1})
	from.epoch++
	for _, p := range l.partitions {
		if !from.isOpenIn(p) {
			continue
		}
		marker := &batch{records: []record{{timestamp: unknownTime, key: "\x00\x00\x00\x01"}}}
		marker.batchHeader = batchHeader{attributes: controlBit | transactionalBit, producer: from.id, producerEpoch: from.epoch, sequence: -1}
		if p.append(marker); !commit {
			marker.records[0].key = "\x00\x00\x00\x00"
			p.aborted = append(p.aborted, abortedTransaction{from.id, p.open[from.id], marker.base})
			for _, b := range p.from(p.open[from.id]) {
				b.aborted = b.aborted || b.producer == from.id
			}
		}
		delete(p.open, from.id)
		l.readUnknown(p, since)
	}
	l.Sleep(Prompt / 2) // for the coordinator to record that the markers are written
}
