package aging

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants/expiry"
	"quipu/sim/client"
)

func (o *oldAge) offsetsRetention() time.Duration {
	return time.Duration(min(o.setting("offsets.retention.minutes", 7*24*60), 1000*24*60)) * time.Minute
}

// watchOffset watches a committed offset, whose times the caller sets.
func (o *oldAge) watchOffset(group string, p client.Partition, rule string, keptUntil, due func() time.Duration) *watchedItem {
	return o.watch(&watchedItem{
		Item: expiry.Item{
			Name: fmt.Sprintf("the offset of group %s in %v", group, p), KeptUntil: keptUntil, Due: due,
			Rule: fmt.Sprintf("offsets are retained for %v %s", o.offsetsRetention(), rule),
		},
		count: "expired_offsets",
		look:  func() expiry.Sighting { return expiry.Found(o.fetchOffsets(group, p)[0].Offset >= 0) },
	})
}

// watchGroup watches a group, which lasts as long as its members and its offsets do.
func (o *oldAge) watchGroup(group string, kind groupKind, offsets ...*watchedItem) {
	latest := func(of func(*watchedItem) time.Duration) func() time.Duration {
		return func() (last time.Duration) {
			for _, offset := range offsets {
				last = max(last, of(offset))
			}
			return last
		}
	}
	o.watch(&watchedItem{
		Item: expiry.Item{
			Name: "group " + group, Rule: "an empty group goes with its last offset",
			KeptUntil: latest(func(i *watchedItem) time.Duration { return i.KeptUntil() }), Due: latest(func(i *watchedItem) time.Duration { return i.Due() }),
		},
		count: "expired_groups",
		look:  func() expiry.Sighting { return expiry.Found(o.groupExists(group, kind)) },
	})
}

// leaveGroups leaves a group that never had members, and some with one. All have offsets in two topics.
func (o *oldAge) leaveGroups(subscribed client.Partition) {
	other := o.createTopic("other", 1, nil)
	o.leaveSimpleGroup(subscribed, other)
	o.leaveDeletedTopic()
	if min(o.duration("group.max.session.timeout.ms", 30*time.Minute), o.duration("group.consumer.max.session.timeout.ms", 30*time.Minute)) < memberSession {
		return
	}
	for _, kind := range []groupKind{oneOf(o.session, classicConsumer, classicConsumer, connectWorker), oneOf(o.session, namedConsumer, patternConsumer)} {
		o.leaveLiveGroup(kind, subscribed, other)
	}
}

// leaveSimpleGroup commits two offsets without joining, and one of them again later.
func (o *oldAge) leaveSimpleGroup(partitions ...client.Partition) {
	const group = prefix + "simple"
	var offsets []*watchedItem
	for i, p := range partitions {
		commit := func() { o.commit(group, client.NoMembership, client.CommittedOffset{Partition: p, Offset: 1}) }
		last := o.timed(commit)
		offset := o.watchOffset(group, p, "from their commit",
			func() time.Duration { return last.sent + o.offsetsRetention() }, func() time.Duration { return last.answered + o.offsetsRetention() })
		if offsets = append(offsets, offset); i == 0 {
			o.sometime(o.span/2, func() {
				if !offset.Gone() {
					last = o.timed(commit)
				}
			})
		}
	}
	o.watchGroup(group, classicConsumer, offsets...)
}

// leaveLiveGroup has a member commit once, and stay for some time that may be longer than offsets are retained.
func (o *oldAge) leaveLiveGroup(kind groupKind, subscribed, other client.Partition) {
	group, retention := prefix+string(kind), o.offsetsRetention()
	m := o.join(group, kind, subscribed.Topic, memberSession)
	o.members = append(o.members, m)
	committed := o.timed(func() {
		o.commit(group, m.Membership, client.CommittedOffset{Partition: subscribed, Offset: 1}, client.CommittedOffset{Partition: other, Offset: 2})
	})
	left := interval{expiry.Never, expiry.Never}
	keptAfterLeaving, dueAfterLeaving := func() time.Duration { return left.sent + retention }, func() time.Duration { return left.answered + retention }
	const rule = "from when the last member left"
	offsets := []*watchedItem{o.watchOffset(group, subscribed, rule, keptAfterLeaving, dueAfterLeaving)}
	if kind == connectWorker {
		offsets = append(offsets, o.watchOffset(group, other, rule, keptAfterLeaving, dueAfterLeaving))
	} else {
		offsets = append(offsets, o.watchOffset(group, other, "from their commit where no member subscribes, or "+rule,
			func() time.Duration {
				if left.answered < committed.sent+retention-skew { // It was surely still there.
					return keptAfterLeaving()
				}
				return committed.sent + retention
			},
			func() time.Duration {
				if left.answered < expiry.Never {
					return dueAfterLeaving()
				}
				return committed.answered + retention
			}))
	}
	o.watchGroup(group, kind, offsets...)
	leave := func() {
		o.members = slices.DeleteFunc(o.members, func(live *member) bool { return live == m })
		left = o.timed(func() { o.leave(m) })
	}
	if o.chance(3) {
		o.sometime(retention, leave)
	} else {
		o.actions = append(o.actions, action{committed.answered + retention + o.grace(), leave})
	}
}

// leaveDeletedTopic deletes a topic some time after it was used. Its files and its offsets must go with it.
func (o *oldAge) leaveDeletedTopic() {
	const group = prefix + "of-deleted"
	p := o.createTopic("deleted", 1, map[string]string{"retention.ms": "-1"})
	o.write(o.newProducer(), p, keyed("key", "value"))
	committed := o.timed(func() { o.commit(group, client.NoMembership, client.CommittedOffset{Partition: p, Offset: 1}) })
	state, deleted := o.state(p), interval{expiry.Never, expiry.Never}
	o.sometime(o.span/2, func() { deleted = o.timed(func() { o.deleteTopic(p.Topic) }) })
	o.watchGroup(group, classicConsumer, &watchedItem{Item: expiry.Item{
		KeptUntil: func() time.Duration { return min(deleted.sent, committed.sent+o.offsetsRetention()) },
		Due:       func() time.Duration { return min(deleted.answered, committed.answered+o.offsetsRetention()) },
	}})
	o.watch(&watchedItem{
		Item: expiry.Item{
			Name: "the log of " + p.String(), Rule: "it goes when its topic is deleted",
			KeptUntil: func() time.Duration { return deleted.sent }, Due: func() time.Duration { return o.whenAllAreUp(deleted.answered) },
		},
		count: "expired_topics",
		look: func() expiry.Sighting {
			return expiry.Found(slices.ContainsFunc(state.Replicas, func(n ids.Node) bool { return len(o.Cluster.Node(n).Storage.Segments(state.ID)) > 0 }))
		},
	})
}
