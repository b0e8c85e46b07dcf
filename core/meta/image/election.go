package image

import (
	"reflect"
	"slices"

	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
)

// EligibleLeaders is the rule that the high watermark stops under the minimum
// ISR, and that a replica which restarted uncleanly is not trusted. Without it,
// the last member of an ISR stays there whatever happens to it. It loses power
// and with that its unsynced tail, comes back, is elected, and the other
// replicas cut their good copies to match.
var EligibleLeaders = guard.NewRule(9, "eligible-leaders", "KIP-966")

var (
	emptyISR        = guard.NewMark("meta: an ISR becomes empty")
	electedEligible = guard.NewMark("meta: an eligible replica is elected")
	electedUnclean  = guard.NewMark("meta: a leader is elected uncleanly")
)

// draft is a partition's next state. Its lists are shared with the last state,
// so they are replaced and never changed in place.
type draft struct {
	Partition
	*transition
	topic   ids.Topic
	minISR  int
	unclean bool

	// These ask for a higher epoch even if all else ends up as it was.
	newLeaderEpoch, newEpoch bool
	// doubtful says that the new leader may lack committed records.
	doubtful bool
	// unheard says that it was chosen without hearing every eligible replica.
	unheard bool
}

func (t *transition) newDraft(topic *Topic, p Partition) *draft {
	return &draft{Partition: p, transition: t, topic: topic.ID, minISR: topic.policy.minISR(p.Factor()), unclean: topic.policy.unclean}
}

// edit lets a function change a partition that exists. It then holds an
// election if there is no leader, takes a move as far as it can go, and raises
// the epochs as the changes require.
func (t *transition) edit(id ids.Partition, edit func(*draft)) {
	topic := t.image.byID[id.Topic]
	old := topic.Partitions[id.Index]
	d := t.newDraft(topic, *old)
	edit(d)
	if d.Leader == ids.NoNode {
		d.elect()
	}
	if d.Move != nil {
		d.advanceMove(topic.policy)
	}
	if d.newLeaderEpoch || d.Leader != old.Leader {
		d.LeaderEpoch++
	}
	if d.doubtful {
		d.LossEpoch = d.LeaderEpoch
		d.markUnaccounted(without(old.Replicas, d.ISR...)...)
	}
	if d.unheard {
		d.UnheardEpoch = d.LeaderEpoch
	}
	if d.newEpoch || d.LeaderEpoch != old.LeaderEpoch || !sameLists(&d.Partition, old) {
		d.Epoch++
		t.change.Partitions = append(t.change.Partitions, id)
	} else if reflect.DeepEqual(d.Reports, old.Reports) && slices.Equal(d.Departures, old.Departures) {
		return
	}
	topic.Partitions[id.Index] = new(d.Partition)
	if !slices.Equal(old.Target(), d.Target()) {
		t.image.load.add(old.Target(), -1)
		t.image.load.add(d.Target(), 1)
	}
}

func sameLists(a, b *Partition) bool {
	return slices.Equal(a.ISR, b.ISR) && slices.Equal(a.Eligible, b.Eligible) &&
		slices.Equal(a.LastKnown, b.LastKnown) && slices.Equal(a.Stale, b.Stale) && slices.Equal(a.Unaccounted, b.Unaccounted) &&
		slices.Equal(a.Restarted, b.Restarted)
}

// setISR makes the ISR exactly these nodes. Under the minimum the high watermark
// stands still, so those who leave miss nothing that is committed, and stay
// eligible. At the minimum it moves again, and leaves all outsiders behind.
func (d *draft) setISR(isr []ids.Node) {
	defer d.noteDepartures(d.complete())
	if len(isr) >= d.minISR || !d.guard.Holds(EligibleLeaders) {
		d.Eligible, d.LastKnown = nil, nil
	} else {
		d.Eligible = without(d.union(d.Eligible, d.ISR...), isr...)
		d.LastKnown = without(d.LastKnown, isr...)
	}
	d.ISR, d.Stale, d.Unaccounted = d.union(isr), without(d.Stale, isr...), without(d.Unaccounted, isr...)
}

// complete lists the replicas that are known to hold all that is committed.
func (p *Partition) complete() []ids.Node { return slices.Concat(p.ISR, p.Eligible) }

// noteDepartures compares the complete replicas with those that were so before.
func (d *draft) noteDepartures(before []ids.Node) {
	if d.image.Level() < feature.Durability {
		return
	}
	now := d.complete()
	d.Restarted = filter(d.Restarted, func(n ids.Node) bool { return slices.Contains(d.Eligible, n) })
	d.forgetDepartures(slices.Concat(before, now)...)
	for _, node := range without(before, now...) {
		d.Departures = append(d.Departures, Departure{node, d.LeaderEpoch})
	}
}

func (d *draft) forgetDepartures(nodes ...ids.Node) {
	d.Departures = slices.DeleteFunc(slices.Clone(d.Departures), func(left Departure) bool { return slices.Contains(nodes, left.Node) })
}

// withdraw takes a node that has gone out of the leadership and the ISR.
func (d *draft) withdraw(node ids.Node) {
	if d.Leader == node {
		// What a restarted replica said while it followed is out of date.
		d.Leader, d.Reports, d.newLeaderEpoch = ids.NoNode, nil, true
	}
	if !slices.Contains(d.ISR, node) {
		return
	}
	if len(d.ISR) == 1 {
		if !d.guard.Holds(EligibleLeaders) {
			return
		}
		d.guard.Reach(emptyISR)
	}
	d.setISR(without(d.ISR, node))
}

// distrust notes that a withdrawn node may have lost records.
func (d *draft) distrust(node ids.Node) {
	defer d.noteDepartures(d.complete())
	if slices.Contains(d.Eligible, node) {
		d.Eligible, d.LastKnown = without(d.Eligible, node), d.union(d.LastKnown, node)
	}
	d.forgetReport(node)
}

// restart notes that a withdrawn node has had to recover its log, but had synced all that it acknowledged.
func (d *draft) restart(node ids.Node) {
	if slices.Contains(d.Eligible, node) && d.guard.Holds(compareAfterRestart) {
		d.Restarted = d.union(d.Restarted, node)
	}
	d.forgetReport(node)
}

func (d *draft) forgetReport(node ids.Node) {
	d.Reports = slices.DeleteFunc(slices.Clone(d.Reports), func(r LogEnd) bool { return r.Node == node })
}

// elect finds a leader if the rules allow one.
func (d *draft) elect() {
	if len(d.ISR) > 0 && d.guard.Holds(EligibleLeaders) {
		// Whoever is fenced leaves every ISR and cannot come back, so any member will do.
		d.lead(d.ISR[0])
	} else if node, ok := d.firstAvailable(d.ISR); ok {
		d.lead(node)
	} else if node, ok := d.firstAvailable(without(d.Eligible, d.Restarted...)); ok {
		d.guard.Reach(electedEligible)
		d.lead(node)
	} else if d.image.Level() < feature.Durability {
		d.electAtInitialLevel()
	} else {
		d.electByLogs()
	}
}

// leadUncleanly makes a replica's log the truth, so what the others hold no longer makes them electable.
func (d *draft) leadUncleanly(node ids.Node) {
	d.guard.Reach(electedUnclean)
	before := d.complete()
	d.ISR, d.Eligible, d.LastKnown, d.doubtful = nil, nil, nil, true
	d.noteDepartures(before)
	d.lead(node)
}

func (d *draft) lead(node ids.Node) {
	d.Leader, d.Reports = node, nil
	if !slices.Contains(d.ISR, node) {
		d.setISR([]ids.Node{node})
	}
}

func (d *draft) firstAvailable(nodes []ids.Node) (ids.Node, bool) {
	for _, node := range nodes {
		if d.image.Node(node).Available() {
			return node, true
		}
	}
	return ids.NoNode, false
}

// union gives the replicas that are in the list or among more, in assignment order.
func (d *draft) union(list []ids.Node, more ...ids.Node) []ids.Node {
	return filter(d.Replicas, func(n ids.Node) bool { return slices.Contains(list, n) || slices.Contains(more, n) })
}

func without(list []ids.Node, unwanted ...ids.Node) []ids.Node {
	return filter(list, func(n ids.Node) bool { return !slices.Contains(unwanted, n) })
}

func filter(list []ids.Node, keep func(ids.Node) bool) []ids.Node {
	var kept []ids.Node
	for _, node := range list {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}
