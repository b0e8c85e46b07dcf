package queues

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/invariants"
	"quipu/invariants/history"
)

// The promises of a share group.
const (
	PromiseOneLock      = "no record of a share group has two live locks"
	PromiseSettledStays = "a record whose accept or reject was acknowledged is never delivered again"
	PromiseEveryEnds    = "each record of a share group ends accepted, or as a dead letter, or is reported as removed"
	PromiseKeyOrder     = "under order by key, a key's records are delivered one at a time and in order"
	PromiseNotEarly     = "no record is delivered before its time, or before its backoff has passed"
	PromiseCounts       = "a record's delivery count rises up to its limit, and its last delivery is alone"
	PromiseLetters      = "a dead letter is of a record that was given up, and has its contents"
	PromiseOnlyRecords  = "a share group is given only what the log holds, and under read_committed only what is committed"
)

// AckType is a type of acknowledgement, numbered as on the wire.
type AckType int8

// The types.
const (
	Gap AckType = iota
	Accept
	Release
	Reject
	Renew
)

func (t AckType) String() string {
	return [...]string{"gap", "accept", "release", "reject", "renew"}[t]
}

// Contents is what a record says.
type Contents struct {
	// Key is empty for a record that has none.
	Key, Value string
	// DeliverAt is its header quipu.deliver.at, or 0.
	DeliverAt int64
}

// Delivery is one acquired offset in one reply.
type Delivery struct {
	history.Span
	history.Position
	Contents
	// Session is different for each member, and after each of its requests that got no answer.
	Session string
	Count   int
	// Wall is the true time of day of the reply, and Others counts the other offsets that it acquired.
	Wall   int64
	Others int
	// Missing says that the reply had no record at the offset.
	Missing bool
	Acks    []*Ack
}

func (d *Delivery) String() string {
	return fmt.Sprintf("delivery %d of offset %d to %s (asked at %v, answered at %v)", d.Count, d.Offset, d.Session, d.Call, d.Return)
}

// Ack is the acknowledgement of a delivery. One that the broker refused outright is left out.
type Ack struct {
	history.Span
	Type AckType
	// OK is false for an unknown outcome.
	OK bool
}

func (a *Ack) String() string {
	return fmt.Sprintf("its %v (sent at %v, answered at %v)", a.Type, a.Call, a.Return)
}

// Letter is a dead letter, with what its headers say.
type Letter struct {
	history.Position
	Contents
	Group string
	Count int
}

// Record is one in the log at the end.
type Record struct {
	Offset int64
	Contents
	Aborted bool
}

// Partition is what is known of a partition at the end.
type Partition struct {
	Records []Record
	// Settled is the start offset that the group has reported, and Removed the count of offsets that it reports as removed.
	Settled, Removed int64
	// MayLoseRecords says that retention, compaction or a deletion may have removed some.
	MayLoseRecords bool
}

// History is all that happened in one share group, and the terms that it was set up with.
type History struct {
	Group                  string
	Ordered, ReadCommitted bool
	Limit                  int
	Backoff, MaxBackoff    time.Duration
	// ClockSkew is how far a node's clock may be from the true time of day.
	ClockSkew time.Duration

	Deliveries []*Delivery
	Letters    []Letter
	Partitions map[string]*Partition
	// LossAllowed says that the log or the group's state may have lost committed records.
	LossAllowed bool
}

// life is all that is known of one offset.
type life struct {
	history.Position
	Contents
	known, aborted bool
	deliveries     []*Delivery
	letters        []Letter
}

// Check returns the first violation, or nil.
func (h *History) Check() *invariants.Violation {
	for _, d := range h.Deliveries {
		if d.DeliverAt > d.Wall+h.ClockSkew.Milliseconds() {
			return invariants.Broken(PromiseNotEarly, "%s: %v came %d ms before its quipu.deliver.at", d.Partition, d, d.DeliverAt-d.Wall).About(h.Group)
		}
	}
	if h.LossAllowed {
		return nil
	}
	byPartition := h.lives()
	for _, name := range slices.Sorted(maps.Keys(byPartition)) {
		lives := slices.SortedFunc(maps.Values(byPartition[name]), func(a, b *life) int { return cmp.Compare(a.Offset, b.Offset) })
		if v := h.checkPartition(cmp.Or(h.Partitions[name], &Partition{MayLoseRecords: true}), lives); v != nil {
			return v.About(h.Group + " in " + name)
		}
	}
	return nil
}

func (h *History) lives() map[string]map[int64]*life {
	all := map[string]map[int64]*life{}
	at := func(p history.Position) *life {
		if all[p.Partition] == nil {
			all[p.Partition] = map[int64]*life{}
		}
		if all[p.Partition][p.Offset] == nil {
			all[p.Partition][p.Offset] = &life{Position: p}
		}
		return all[p.Partition][p.Offset]
	}
	for name, partition := range h.Partitions {
		for _, r := range partition.Records {
			l := at(history.Position{Partition: name, Offset: r.Offset})
			l.Contents, l.known, l.aborted = r.Contents, true, r.Aborted && h.ReadCommitted
		}
	}
	for _, d := range h.Deliveries {
		l := at(d.Position)
		if l.deliveries = append(l.deliveries, d); !l.known && !d.Missing {
			l.Contents, l.known = d.Contents, true
		}
	}
	for _, letter := range h.Letters {
		at(letter.Position).letters = append(at(letter.Position).letters, letter)
	}
	return all
}

func (h *History) checkPartition(p *Partition, lives []*life) *invariants.Violation {
	for _, l := range lives {
		if v := cmp.Or(h.checkDeliveries(p, l), h.checkAcks(l), h.checkLetters(l)); v != nil {
			return v
		}
	}
	return cmp.Or(h.checkOrder(p, lives), checkEnds(p, lives))
}

func (h *History) checkDeliveries(p *Partition, l *life) *invariants.Violation {
	for _, d := range l.deliveries {
		switch {
		case l.aborted:
			return invariants.Broken(PromiseOnlyRecords, "%v is of an aborted transaction", d)
		case d.Missing && !p.MayLoseRecords:
			return invariants.Broken(PromiseOnlyRecords, "%v came without its record", d)
		case !d.Missing && (d.Key != l.Key || d.Value != l.Value):
			return invariants.Broken(PromiseOnlyRecords, "%v had %.32q, and the offset also held %.32q", d, d.Value, l.Value)
		case d.Count < 1 || d.Count > h.Limit:
			return invariants.Broken(PromiseCounts, "%v is outside the limit of %d", d, h.Limit)
		case d.Count == h.Limit && d.Others > 0:
			return invariants.Broken(PromiseCounts, "%v is the last, and came with %d other records", d, d.Others)
		}
	}
	return nil
}

// checkAcks holds each acknowledgement that succeeded against the record's other deliveries.
func (h *History) checkAcks(l *life) *invariants.Violation {
	for _, held := range l.deliveries {
		for _, ack := range held.Acks {
			for _, other := range l.deliveries {
				if !ack.OK || other == held {
					continue
				}
				if v := h.checkAgainst(held, ack, other); v != nil {
					return v
				}
			}
		}
	}
	return nil
}

func (h *History) checkAgainst(held *Delivery, ack *Ack, other *Delivery) *invariants.Violation {
	settles := func(a *Ack) bool { return a.OK && a.Type != Release && a.Type != Renew }
	backoff := min(h.Backoff<<(held.Count-1), h.MaxBackoff)
	switch {
	case other.Session != held.Session && other.Call > held.Return && other.Return < ack.Call:
		return invariants.Broken(PromiseOneLock, "%v was still held at %v, and in between came %v", held, ack, other)
	case settles(ack) && other.Call > ack.Return:
		return invariants.Broken(PromiseSettledStays, "%v ended with %v, and then came %v", held, ack, other)
	case settles(ack) && slices.ContainsFunc(other.Acks, settles):
		return invariants.Broken(PromiseOneLock, "both %v and %v were told that they had settled the record", held, other)
	case ack.Type == Release && other.Call > ack.Return && other.Count <= held.Count:
		return invariants.Broken(PromiseCounts, "%v ended with %v, and then came %v", held, ack, other)
	case ack.Type == Release && other.Count > held.Count && other.Return < ack.Call+backoff:
		return invariants.Broken(PromiseNotEarly, "%v ended with %v, and within the backoff of %v came %v", held, ack, backoff, other)
	}
	return nil
}

// firstAck gives the earliest acknowledgement of a type that may have taken effect, or nil.
func (l *life) firstAck(t AckType, mustBeOK bool) (first *Ack) {
	for _, d := range l.deliveries {
		for _, ack := range d.Acks {
			if ack.Type == t && (ack.OK || !mustBeOK) && (first == nil || ack.Call < first.Call) {
				first = ack
			}
		}
	}
	return first
}

func (h *History) checkLetters(l *life) *invariants.Violation {
	for _, letter := range l.letters {
		switch accept := l.firstAck(Accept, true); {
		case letter.Group != h.Group || l.known && (letter.Key != l.Key || letter.Value != l.Value):
			return invariants.Broken(PromiseLetters, "offset %d held %.32q, and its letter is %+.32v", l.Offset, l.Value, letter)
		case accept != nil:
			return invariants.Broken(PromiseLetters, "offset %d has a letter, though it ended with %v", l.Offset, accept)
		case letter.Count < 1 || letter.Count > h.Limit || letter.Count < h.Limit && l.firstAck(Reject, false) == nil:
			return invariants.Broken(PromiseLetters, "offset %d has a letter after %d deliveries of %d, and nobody rejected it", l.Offset, letter.Count, h.Limit)
		}
	}
	return nil
}

// checkOrder holds each record against the earlier ones of its key, from its own first delivery.
func (h *History) checkOrder(p *Partition, lives []*life) *invariants.Violation {
	earlier := map[string][]*life{}
	for _, l := range lives {
		if !h.Ordered || l.Key == "" || l.aborted {
			continue
		}
		if len(l.deliveries) > 0 {
			first := slices.MinFunc(l.deliveries, func(a, b *Delivery) int { return cmp.Compare(a.Return, b.Return) })
			for _, before := range earlier[l.Key] {
				if i := slices.IndexFunc(before.deliveries, func(d *Delivery) bool { return d.Call > first.Return }); i >= 0 {
					return invariants.Broken(PromiseKeyOrder, "%q: after %v came %v", l.Key, first, before.deliveries[i])
				}
				if p.Settled > l.Offset && !before.maySettleBy(first.Return, p) {
					return invariants.Broken(PromiseKeyOrder, "%q: %v came while offset %d was not settled", l.Key, first, before.Offset)
				}
			}
		}
		earlier[l.Key] = append(earlier[l.Key], l)
	}
	return nil
}

// maySettleBy reports whether the record can have been settled at a time. Neither a letter nor a removal says when it was.
func (l *life) maySettleBy(moment time.Duration, p *Partition) bool {
	if accept := l.firstAck(Accept, false); accept != nil && accept.Call <= moment {
		return true
	}
	return len(l.letters) > 0 || p.MayLoseRecords && l.firstAck(Accept, true) == nil
}

func checkEnds(p *Partition, lives []*life) *invariants.Violation {
	var lost []int64
	for _, l := range lives {
		if l.Offset < p.Settled && !l.aborted && len(l.letters) == 0 && l.firstAck(Accept, false) == nil {
			lost = append(lost, l.Offset)
		}
	}
	switch {
	case !p.MayLoseRecords && p.Removed > 0:
		return invariants.Broken(PromiseEveryEnds, "%d offsets are reported as removed, and nothing removes records there", p.Removed)
	case int64(len(lost)) > p.Removed:
		return invariants.Broken(PromiseEveryEnds, "the group is at offset %d and reports %d as removed, but %d were not accepted and have no letter: %v", p.Settled, p.Removed, len(lost), lost[:min(len(lost), 10)])
	}
	return nil
}
