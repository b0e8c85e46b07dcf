package aging

import (
	"fmt"
	"time"

	"quipu/invariants/expiry"
	"quipu/sim/client"
)

func (s *stage) producerExpiration() time.Duration {
	return s.duration("producer.id.expiration.ms", day)
}

// shortTimeout is that of a transaction which ends at once.
func (s *stage) shortTimeout() time.Duration {
	return min(s.duration("transaction.max.timeout.ms", 15*time.Minute), 15*time.Minute)
}

// watchID watches a transactional id that was last used at some time.
func (o *oldAge) watchID(id string, used func() interval) *watchedItem {
	expiration := o.duration("transactional.id.expiration.ms", 7*day)
	return o.watch(&watchedItem{
		Item: expiry.Item{
			Name: "transactional id " + id, Rule: fmt.Sprintf("an id is kept for %v after its last use", expiration),
			KeptUntil: func() time.Duration { return used().sent + expiration }, Due: func() time.Duration { return used().answered + expiration },
		},
		count: "expired_transactional_ids",
		look:  func() expiry.Sighting { return expiry.Found(o.describeTransaction(id).ErrorCode == 0) },
	})
}

// watchProducer watches a partition's state of a producer that last wrote at some time.
func (o *oldAge) watchProducer(p client.Partition, id int64, wrote func() interval) *watchedItem {
	expiration := o.producerExpiration()
	return o.watch(&watchedItem{
		Item: expiry.Item{
			Name: fmt.Sprintf("the state of producer %d in %v", id, p), Rule: fmt.Sprintf("it is kept for %v after the last batch or marker", expiration),
			KeptUntil: func() time.Duration { return wrote().sent + expiration }, Due: func() time.Duration { return max(wrote().answered, o.rebuiltAt) + expiration },
		},
		count: "expired_producers", mayReturn: true,
		look: func() expiry.Sighting { return expiry.Found(o.describeProducer(p, id) != nil) },
	})
}

// leaveTransactions leaves an id that is used once more, one with an open transaction, and an idempotent producer.
func (o *oldAge) leaveTransactions(kept client.Partition) {
	p := client.Partition{Topic: kept.Topic, Index: 1}
	o.leaveIdleID(p)
	o.leaveOpenTransaction(p)
	if o.producerExpiration() > time.Hour {
		o.leaveProducer(p)
	}
}

func (o *oldAge) leaveIdleID(p client.Partition) {
	const id = prefix + "idle"
	var w *producer
	used := o.timed(func() { w = o.initTransactions(id, o.shortTimeout()) })
	item := o.watchID(id, func() interval { return used })
	o.sometime(o.span/2, func() {
		if o.Now()+patience < item.KeptUntil()-skew {
			used = o.timed(func() {
				o.write(w, p, keyed("key", "of the idle id"))
				o.endTransaction(w, o.chance(2))
				o.awaitMarkers(id)
			})
		}
	})
}

// leaveOpenTransaction leaves a transaction to time out. Until then it keeps its id, its producer and
// the offset that it would replace, however old they are.
func (o *oldAge) leaveOpenTransaction(p client.Partition) {
	const id, group = prefix + "open", prefix + "in-transaction"
	timeout := min(oneOf(o.session, o.span, day+day/4), o.duration("transaction.max.timeout.ms", 15*time.Minute))
	committed := o.timed(func() { o.commit(group, client.NoMembership, client.CommittedOffset{Partition: p, Offset: 1}) })
	w := o.initTransactions(id, timeout)
	began := o.timed(func() { o.write(w, p, keyed("key", "never committed")) })
	o.commitInTransaction(w, group, p, 2)
	open := o.watch(&watchedItem{
		Item: expiry.Item{
			Name: "the open transaction of " + id, Rule: fmt.Sprintf("its timeout is %v", timeout),
			KeptUntil: func() time.Duration { return began.sent + timeout }, Due: func() time.Duration { return began.answered + timeout },
		},
		count: "expired_transactions",
		look: func() expiry.Sighting {
			state := o.describeTransaction(id).State
			return expiry.Sighting{Present: state == "Ongoing" || state == "PrepareAbort", Missing: state != "Ongoing"}
		},
	})
	aborted := func() interval { return interval{open.KeptUntil(), open.GoneAt()} }
	o.watchID(id, aborted)
	o.watchProducer(p, w.ID, aborted)
	o.watchOffset(group, p, "from their commit, and while a transaction may replace them",
		func() time.Duration { return max(committed.sent+o.offsetsRetention(), aborted().sent) },
		func() time.Duration { return max(committed.answered+o.offsetsRetention(), aborted().answered) })
}

// leaveProducer has a producer write twice, with a retry in between. Once forgotten, it carries on (KIP-360).
func (o *oldAge) leaveProducer(p client.Partition) {
	w := o.newProducer()
	request, offset := o.produceRequest(w, p, keyed("key", "first")), int64(0)
	wrote := o.timed(func() { offset, _ = o.send(p, request) })
	item := o.watchProducer(p, w.ID, func() interval { return wrote })
	o.sometime(o.producerExpiration()/2, func() {
		if o.Now()+patience < item.KeptUntil()-skew {
			again, _ := o.send(p, request)
			o.require(again == offset, "a batch has offset %d in %v, and its retry after %v gets offset %d", offset, p, o.Now()-wrote.sent, again)
			wrote = o.timed(func() { o.write(w, p, keyed("key", "second")) })
		}
	})
	var carryOn func()
	carryOn = func() {
		if item.Gone() {
			o.write(w, p, keyed("key", "after its expiry"))
		} else {
			o.sometime(time.Second, carryOn)
		}
	}
	o.sometime(time.Second, carryOn)
}
