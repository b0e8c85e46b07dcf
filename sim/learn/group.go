package learn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/sim/client"
)

// classicSession is the session timeout of a member under the classic protocol. Its heartbeats are then 3 s apart, as Kafka's are.
const classicSession = 15 * time.Second

// nobody labels the committed offset of a partition that has no owner.
const nobody = "(nobody)"

var protocols = map[string]client.GroupProtocol{"consumer": client.ConsumerProtocol, "classic": client.Eager, "cooperative": client.Cooperative}

// group is a consumer group. All its members use one of the protocols.
type group struct {
	*player
	name, topic, protocol string
	members               []*member
	// narratedUnowned are the partitions that the transcript last reported as having no owner.
	narratedUnowned []int32
}

// member reads its partitions and commits, in the background, for as long as it lives.
type member struct {
	*scriptedClient
	group      *group
	membership *client.Member
	consumer   *client.Consumer
	alive      bool
	received   []readRecord
	// revoked are the partitions that it has given up or lost since the last narration.
	revoked []int32
	// What the transcript has said of it so far.
	narratedAssignment string
	narratedCount      int
}

func parseGroup(w *lineArgs) action {
	name, topic, protocol := w.declare(aGroup), w.name(aTopic), w.choice("protocol", "consumer", "classic", "cooperative")
	return func(p *player) { p.addClient(name, &group{player: p, name: name, topic: topic, protocol: protocol}) }
}

func parseJoin(w *lineArgs) action {
	groupName, name := w.name(aGroup), w.declare(aMember)
	return func(p *player) {
		g := p.clientsByName[groupName].(*group)
		m := &member{scriptedClient: p.newClient(name), group: g, alive: true}
		m.consumer = client.NewConsumer(m.client, client.ConsumerOptions{MaxWait: settleTime / 5, MinBytes: 1, MaxBytes: 1 << 20})
		m.membership = client.NewMember(m.client, client.MemberOptions{
			Group: g.name, Topics: []string{g.topic}, Protocol: protocols[g.protocol], SessionTimeout: classicSession, RebalanceTimeout: time.Minute,
			OnRevoked: func(partitions []client.Partition, _ bool) {
				for _, partition := range partitions {
					m.consumer.Unassign(partition)
					m.revoked = append(m.revoked, partition.Index)
				}
			},
		})
		m.background, g.members = m.pollOnce, append(g.members, m)
		m.wake.Notify()
		p.addClient(name, m)
		p.narrate("%s joins %s.", name, g.name)
		g.awaitRebalance()
	}
}

// awaitRebalance lets enough heartbeats pass for one member to give a partition up, and another to get it.
func (g *group) awaitRebalance() {
	if g.protocol == "consumer" {
		g.passTime(2*g.settings.Group(nil).HeartbeatInterval + 4*settleTime)
	} else {
		g.passTime(classicSession)
	}
}

func (m *member) pollOnce() bool {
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
	for _, f := range m.consumer.Poll(settleTime / 5) {
		m.received = append(m.received, toReadRecords(f.Partition, slices.DeleteFunc(f.Records, func(r client.Record) bool { return !r.Visible() }))...)
		if err := m.client.Offsets.Commit(m.group.name, m.membership.Membership(), []client.CommittedOffset{{Partition: f.Partition, Offset: f.Next}})[0]; err != nil {
			m.membership.HandleError(err)
		}
	}
	return true
}

func parseLeave(w *lineArgs) action {
	name := w.name(aMember)
	return func(p *player) {
		m := p.endMember(name, true)
		p.narrate("%s leaves %s.", name, m.group.name)
		m.group.awaitRebalance()
	}
}

func parseKill(w *lineArgs) action {
	name := w.name(aMember)
	return func(p *player) {
		p.endMember(name, false)
		p.recordFault(name, "dies")
		p.narrate("%s dies without a word.", name)
		p.passTime(settleTime)
	}
}

func (p *player) endMember(name string, orderly bool) *member {
	m := p.clientsByName[name].(*member)
	if !m.alive {
		p.fail("%s has gone already", name)
	}
	m.runOnTask(func() {
		if m.alive = false; orderly {
			m.membership.Leave()
		}
		m.client.Close()
	})
	return m
}

func (m *member) assignment() (indexes []int32) {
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
	return "partitions " + joinList(indexes, "and")
}

func (g *group) owner(partition client.Partition) string {
	for _, m := range g.members {
		if slices.Contains(m.assignment(), partition.Index) {
			return m.name
		}
	}
	return ""
}

func (g *group) narrateChanges() {
	for _, m := range g.members {
		if regained := slices.DeleteFunc(m.assignment(), func(index int32) bool { return !slices.Contains(m.revoked, index) }); len(regained) > 0 {
			g.setFact(interrupted)
			g.narrate("%s had to stop reading %s, only to get the same back.", m.name, namePartitions(regained))
		}
		m.revoked = nil
		if assigned := namePartitions(m.assignment()); m.alive && assigned != m.narratedAssignment {
			g.setFact(moved)
			g.facts[idle] = g.facts[idle] || len(m.assignment()) == 0
			g.narrate("%s now has %s.", m.name, assigned)
			m.narratedAssignment = assigned
		}
	}
	var ownerless []int32
	for _, partition := range g.partitions(g.topic) {
		if len(g.members) > 0 && g.owner(partition) == "" {
			g.setFact(unowned)
			ownerless = append(ownerless, partition.Index)
		}
	}
	if len(ownerless) > 0 && !slices.Equal(ownerless, g.narratedUnowned) {
		g.narrate("Nobody reads %s.", namePartitions(ownerless))
	}
	g.narratedUnowned = ownerless
}

func (m *member) narrateChanges() {
	if fresh := m.received[m.narratedCount:]; len(fresh) > 0 {
		slices.SortStableFunc(fresh, func(a, b readRecord) int { return a.partition.Compare(b.partition) })
		m.setFact(gotRecords)
		m.narrate("%s reads %s.", m.name, formatRecords(texts(fresh)))
	}
	m.narratedCount = len(m.received)
}

func (g *group) positionRows(topic string) map[client.Partition]row {
	if topic != g.topic {
		return nil
	}
	places := g.committedOffsetRows("", g.name, topic)
	for partition, r := range places {
		r.label = cmp.Or(g.owner(partition), nobody)
		places[partition] = r
	}
	return places
}

func (g *group) outcome() string {
	var sentences, twice, unread []string
	seen := map[readRecord]bool{}
	for _, m := range g.members {
		sentences = append(sentences, m.name+" read "+formatRecords(texts(m.received))+".")
		for _, r := range m.received {
			if seen[r] {
				twice = append(twice, r.text)
			}
			seen[r] = true
		}
	}
	for _, partition := range g.partitions(g.topic) {
		for _, e := range g.snapshots[partition].bestLog().entries {
			if !e.batch.Control() && !seen[readRecord{partition, int64(e.offset), e.text}] {
				unread = append(unread, e.text)
			}
		}
	}
	return cmp.Or(strings.Join(sentences, " "), "Nobody has joined.") + " " + labelled("Unread", unread) + g.describeFinding(doubled, "Read twice", twice)
}
