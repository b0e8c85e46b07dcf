package consumer

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/classic"
	"quipu/core/group/ledger"
	"quipu/core/group/membership"
	"quipu/core/ids"
	"quipu/core/record"
	"quipu/core/refusal"
)

// NotUpgraded is the refusal of a member that finds its group classic, and in use.
func NotUpgraded(why string) error {
	return refusal.New(kerr.GroupIDNotFound, "the group has members of the classic protocol, and can change protocol only once they have all left: %s", why)
}

// stockAssignors are those whose members can do without an assignment's user data.
// Some clients, such as librdkafka, keep in it only what makes the next one sticky.
var stockAssignors = []string{"range", "roundrobin", "sticky", "cooperative-sticky"}

var errTooLargeToUpgrade = NotUpgraded("its members and their assignments are too large to be stored at once")

// Upgrade makes a consumer group of a classic group's members, and lets in the
// first member of the consumer protocol. After a refusal nothing has been written.
// Otherwise all members' records are replaced in one write, so that no prefix of
// the log has records of both kinds.
func Upgrade(host *membership.Host, old *classic.Group, client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*Group, error) {
	if old.Header().ProtocolType != membership.ConsumerProtocol {
		return nil, NotUpgraded("they are not consumers")
	}
	g := New(host, req.Group, old.Header().Epoch)
	g.header.Rebalance = old.Header().Rebalance
	records, err := g.adopt(old.Migrants(), old.Header().Protocol)
	var m *member
	if err == nil {
		g.charge()
		g.subscriptions.refresh(g.checkNewTopics)
		m, err = g.identify(client, req)
	}
	if err == nil {
		err = g.update(m, req.MemberID, m.updated(client, req), records...)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// adopt enrolls classic members with the partitions that they may be working on, and gives their records.
func (g *Group) adopt(migrants []classic.Migrant, assignor string) ([]record.Record, error) {
	size := 0
	for _, migrant := range migrants {
		size += migrant.Size() + len(migrant.Assignment)
	}
	if size > ledger.MaxWriteBytes {
		return nil, errTooLargeToUpgrade
	}
	claims := make([]report, len(migrants))
	for i, migrant := range migrants {
		m := g.newMember(migrant.ID)
		var assignment kmsg.ConsumerMemberAssignment
		var readable bool
		m.profile, claims[i], readable = g.classicProfile(&migrant.Profile)
		switch {
		case !readable || len(migrant.Assignment) > 0 && !readEmbedded(migrant.Assignment, &assignment):
			return nil, NotUpgraded("a subscription or an assignment is not in the consumers' format")
		case len(assignment.UserData) > 0 && !slices.Contains(stockAssignors, assignor):
			return nil, NotUpgraded("their assignor sends them data of its own, which the coordinator could not")
		}
		m.epoch, m.previousEpoch, m.subscription = migrant.Epoch, migrant.Epoch, g.subscriptions.acquire(&m.profile)
		g.enroll(m)
		for _, named := range assignment.Topics {
			topic, _ := g.host.Topics.ByName(named.Topic)
			g.holdIfFree(m, m.assigned, topic.ID, named.Partitions)
		}
	}
	records := []record.Record{g.header.Record(g.id)}
	for i, migrant := range migrants {
		// A cooperative member still has the partitions that the last generation took
		// from it, and gave to nobody, until it joins without them.
		m := g.members[migrant.ID]
		for _, claim := range claims[i] {
			g.holdIfFree(m, m.revoking, claim.TopicID, claim.Partitions)
		}
		m.target = m.assigned.sorted()
		g.resume(m)
		profileKey, holdingsKey := membership.Keys(g.id, m.id)
		records = append(records, profileKey.Put(m.profile), holdingsKey.Put(m.holdings()))
	}
	if ledger.Size(records) > ledger.MaxWriteBytes {
		return nil, errTooLargeToUpgrade
	}
	return records, nil
}

// holdIfFree passes over what a leader made up, or gave to two members.
func (g *Group) holdIfFree(m *member, into grants, id ids.Topic, indexes []int32) {
	topic, _ := g.host.Topics.ByID(id)
	for _, index := range indexes {
		p := ids.Partition{Topic: id, Index: index}
		if _, taken := g.held[p]; !taken && topic.Has(index) {
			g.held[p], into[p] = struct{}{}, max(m.epoch, 1)
		}
	}
}

// OnlyClassic reports whether the group has members, and all are classic.
func (g *Group) OnlyClassic() bool { return !g.Empty() && g.classic.Members() == len(g.members) }

// Migrants lists the members of a group that is OnlyClassic, for a classic group to take over.
func (g *Group) Migrants() (all []classic.Migrant) {
	for _, m := range g.sorted() {
		held := slices.AppendSeq(slices.Collect(maps.Keys(m.assigned)), maps.Keys(m.revoking))
		slices.SortFunc(held, ids.Partition.Compare)
		all = append(all, classic.Migrant{ID: m.id, Profile: *m.Classic, Epoch: m.epoch, Assignment: g.encodeAssignment(m, held)})
	}
	return all
}

// offerDowngrade tells the shard, once the present change is over, that only classic members are left.
func (g *Group) offerDowngrade() {
	if g.OnlyClassic() {
		g.downgrade.Set(0)
	}
}
