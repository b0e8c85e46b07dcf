package learn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/sim/client"
)

// group is a consumer group of the protocol in which the coordinator assigns the partitions.
type group struct {
	*play
	name, topic string
	members     []*member
	// orphans are the partitions of which it was last told that nobody reads them.
	orphans []int32
}

// member reads its partitions and commits, in the background, for as long as it lives.
type member struct {
	*actor
	group      *group
	membership *client.Member
	consumer   *client.Consumer
	alive      bool
	got        []reading
	// What has been told of it.
	toldShare string
	toldGot   int
}

func parseGroup(w *words) action {
	name, topic := w.declare(aGroup), w.name(aTopic)
	return func(p *play) { p.enter(name, &group{play: p, name: name, topic: topic}) }
}

func parseJoin(w *words) action {
	groupName, name := w.name(aGroup), w.declare(aMember)
	return func(p *play) {
		g := p.cast[groupName].(*group)
		m := &member{actor: p.newActor(name), group: g, alive: true}
		m.consumer = client.NewConsumer(m.client, client.ConsumerOptions{MaxWait: rest / 5, MinBytes: 1, MaxBytes: 1 << 20})
		m.membership = client.NewMember(m.client, client.MemberOptions{
			Group: g.name, Topics: []string{g.topic}, Protocol: client.ServerSide, RebalanceTimeout: time.Minute,
			Dropping: func(partitions []client.Partition, _ bool) {
				for _, partition := range partitions {
					m.consumer.Unassign(partition)
				}
			},
		})
		m.background, g.members = m.work, append(g.members, m)
		m.wake.Notify()
		p.enter(name, m)
		p.tell("%s joins %s.", name, g.name)
		g.rebalance()
	}
}

// rebalance lets enough heartbeats pass for one member to give a partition up, and another to get it.
func (g *group) rebalance() { g.pass(2*g.settings.Group(nil).HeartbeatInterval + 4*rest) }

func (m *member) work() bool {
	if !m.alive {
		return false
	}
	m.membership.Poll()
	for _, partition := range m.membership.Owned() {
		if _, reading := m.consumer.Position(partition); !reading {
			if found, err := m.client.Offsets.Fetch(m.group.name, []client.Partition{partition}, false); err == nil {
				m.consumer.Assign(partition, max(found[0].Offset, 0))
			}
		}
	}
	for _, f := range m.consumer.Poll(rest / 5) {
		m.got = append(m.got, readings(f.Partition, slices.DeleteFunc(f.Records, func(r client.Record) bool { return !r.Visible() }))...)
		if err := m.client.Offsets.Commit(m.group.name, m.membership.Membership(), []client.Committed{{Partition: f.Partition, Offset: f.Next}})[0]; err != nil {
			m.membership.Refused(err)
		}
	}
	return true
}

func parseLeave(w *words) action {
	name := w.name(aMember)
	return func(p *play) {
		m := p.endMember(name, true)
		p.tell("%s leaves %s.", name, m.group.name)
		m.group.rebalance()
	}
}

func parseKill(w *words) action {
	name := w.name(aMember)
	return func(p *play) {
		p.endMember(name, false)
		p.recordFault(name, "dies")
		p.tell("%s dies without a word.", name)
		p.pass(rest)
	}
}

func (p *play) endMember(name string, orderly bool) *member {
	m := p.cast[name].(*member)
	if !m.alive {
		p.fail("%s has gone already", name)
	}
	m.do(func() {
		if m.alive = false; orderly {
			m.membership.Leave()
		}
		m.client.Close()
	})
	return m
}

func (m *member) share() (indexes []int32) {
	for _, partition := range m.membership.Owned() {
		if m.alive {
			indexes = append(indexes, partition.Index)
		}
	}
	return indexes
}

func namePartitions(indexes []int32) string {
	switch len(indexes) {
	case 0:
		return "no partition"
	case 1:
		return fmt.Sprint("partition ", indexes[0])
	}
	return "partitions " + list(indexes, "and")
}

func (g *group) owner(partition client.Partition) string {
	for _, m := range g.members {
		if slices.Contains(m.share(), partition.Index) {
			return m.name
		}
	}
	return ""
}

func (g *group) news() {
	for _, m := range g.members {
		if share := namePartitions(m.share()); m.alive && share != m.toldShare {
			g.establish(moved)
			g.facts[idle] = g.facts[idle] || len(m.share()) == 0
			g.tell("%s now has %s.", m.name, share)
			m.toldShare = share
		}
	}
	var orphans []int32
	for _, partition := range g.partitions(g.topic) {
		if len(g.members) > 0 && g.owner(partition) == "" {
			g.establish(unowned)
			orphans = append(orphans, partition.Index)
		}
	}
	if len(orphans) > 0 && !slices.Equal(orphans, g.orphans) {
		g.tell("Nobody reads %s.", namePartitions(orphans))
	}
	g.orphans = orphans
}

func (m *member) news() {
	if fresh := m.got[m.toldGot:]; len(fresh) > 0 {
		slices.SortStableFunc(fresh, func(a, b reading) int { return a.partition.Compare(b.partition) })
		m.establish(gotRecords)
		m.tell("%s reads %s.", m.name, spaced(texts(fresh)))
	}
	m.toldGot = len(m.got)
}

func (g *group) places(topic string) map[client.Partition]row {
	if topic != g.topic {
		return nil
	}
	places := g.committedPlaces("", g.name, topic)
	for partition, r := range places {
		r.label = cmp.Or(g.owner(partition), "(nobody)")
		places[partition] = r
	}
	return places
}

func (g *group) outcome() string {
	var shares, twice, unread []string
	seen := map[reading]bool{}
	for _, m := range g.members {
		shares = append(shares, m.name+" read "+spaced(texts(m.got))+".")
		for _, r := range m.got {
			if seen[r] {
				twice = append(twice, r.text)
			}
			seen[r] = true
		}
	}
	for _, partition := range g.partitions(g.topic) {
		for _, e := range g.logs[partition].best().entries {
			if !e.batch.Control() && !seen[reading{partition, int64(e.offset), e.text}] {
				unread = append(unread, e.text)
			}
		}
	}
	return cmp.Or(strings.Join(shares, " "), "Nobody has joined.") + " " + labelled("Unread", unread) + g.finding(doubled, "Read twice", twice)
}
