package consumer

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/storage/record"
)

// UpgradeError is the refusal of a member that finds its group classic, and in use.
func UpgradeError(why string) error {
	return apierr.New(kerr.GroupIDNotFound, "the group has members of the classic protocol, and can change protocol only once they have all left: %s", why)
}

// stockAssignors are those whose members can do without an assignment's user data.
// Some clients, such as librdkafka, keep in it only what makes the next one sticky.
var stockAssignors = []string{"range", "roundrobin", "sticky", "cooperative-sticky"}

var errTooLargeToUpgrade = UpgradeError("its members and their assignments are too large to be stored at once")

// Upgrade makes a consumer group of a classic group's members, and lets in the
// first member of the consumer protocol. After a refusal nothing has been written.
// Otherwise all members' records are replaced in one write, so that no prefix of
// the log has records of both kinds.
func Upgrade(host *membership.Host, old *classic.Group, client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*Group, error) {
	if old.Metadata().ProtocolType != membership.ConsumerProtocol {
		return nil, UpgradeError("they are not consumers")
	}
	g := New(host, req.Group, old.Metadata().Epoch)
	g.metadata.Rebalance = old.Metadata().Rebalance
	records, err := g.importClassicMembers(old.MigratingMembers(), old.Metadata().Protocol)
	var m *member
	if err == nil {
		g.updateAccount()
		g.subscriptions.refresh(g.checkNewTopics)
		m, err = g.memberForHeartbeat(client, req)
	}
	if err == nil {
		err = g.updateMember(m, req.MemberID, m.updated(client, req), records...)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// importClassicMembers enrolls classic members with the partitions that they may be working on, and gives their records.
func (g *Group) importClassicMembers(migrants []classic.MigratingMember, assignor string) ([]record.Record, error) {
	size := 0
	for _, migrant := range migrants {
		size += migrant.Size() + len(migrant.Assignment)
	}
	if size > grouprecord.MaxWriteBytes {
		return nil, errTooLargeToUpgrade
	}
	claims := make([]ownedPartitions, len(migrants))
	for i, migrant := range migrants {
		m := g.newMember(migrant.ID)
		var assignment kmsg.ConsumerMemberAssignment
		var readable bool
		m.memberMetadata, claims[i], readable = g.parseClassicSubscription(&migrant.MemberMetadata)
		switch {
		case !readable || len(migrant.Assignment) > 0 && !readEmbedded(migrant.Assignment, &assignment):
			return nil, UpgradeError("a subscription or an assignment is not in the consumers' format")
		case len(assignment.UserData) > 0 && !slices.Contains(stockAssignors, assignor):
			return nil, UpgradeError("their assignor sends them data of its own, which the coordinator could not")
		}
		m.epoch, m.previousEpoch, m.subscription = migrant.Epoch, migrant.Epoch, g.subscriptions.acquire(&m.memberMetadata)
		g.indexMember(m)
		for _, named := range assignment.Topics {
			topic, _ := g.host.Topics.ByName(named.Topic)
			g.claimUnowned(m, m.assigned, topic.ID, named.Partitions)
		}
	}
	records := []record.Record{g.metadata.Record(g.id)}
	for i, migrant := range migrants {
		// A cooperative member still has the partitions that the last generation took
		// from it, and gave to nobody, until it joins without them.
		m := g.members[migrant.ID]
		for _, claim := range claims[i] {
			g.claimUnowned(m, m.pendingRevocation, claim.TopicID, claim.Partitions)
		}
		m.target = m.assigned.sorted()
		g.startTimers(m)
		profileKey, holdingsKey := membership.MemberKeys(g.id, m.id)
		records = append(records, profileKey.Record(m.memberMetadata), holdingsKey.Record(m.currentAssignment()))
	}
	if grouprecord.Size(records) > grouprecord.MaxWriteBytes {
		return nil, errTooLargeToUpgrade
	}
	return records, nil
}

// claimUnowned passes over what a leader made up, or gave to two members.
func (g *Group) claimUnowned(m *member, into partitionEpochs, id ids.Topic, indexes []int32) {
	topic, _ := g.host.Topics.ByID(id)
	for _, index := range indexes {
		p := ids.Partition{Topic: id, Index: index}
		if _, taken := g.owned[p]; !taken && topic.Has(index) {
			g.owned[p], into[p] = struct{}{}, max(m.epoch, 1)
		}
	}
}

// OnlyClassic reports whether the group has members, and all are classic.
func (g *Group) OnlyClassic() bool {
	return !g.Empty() && g.classicProtocols.Members() == len(g.members)
}

// MigratingMembers lists the members of a group that is OnlyClassic, for a classic group to take over.
func (g *Group) MigratingMembers() (all []classic.MigratingMember) {
	for _, m := range g.sortedMembers() {
		held := slices.AppendSeq(slices.Collect(maps.Keys(m.assigned)), maps.Keys(m.pendingRevocation))
		slices.SortFunc(held, ids.Partition.Compare)
		all = append(all, classic.MigratingMember{ID: m.id, MemberMetadata: *m.Classic, Epoch: m.epoch, Assignment: g.encodeAssignment(m, held)})
	}
	return all
}

// maybeScheduleDowngrade tells the shard, once the present change is over, that only classic members are left.
func (g *Group) maybeScheduleDowngrade() {
	if g.OnlyClassic() {
		g.downgradeTimer.Set(0)
	}
}
