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

// UpgradeError is the API error for a member that joins a classic group which cannot be upgraded.
func UpgradeError(why string) error {
	return apierr.New(kerr.GroupIDNotFound, "the group has members of the classic protocol, and can change protocol only once they have all left: %s", why)
}

// stockAssignors are the client-side assignors whose members can do without an assignment's user
// data. Some clients, such as librdkafka, keep in it only what makes the next assignment sticky.
var stockAssignors = []string{"range", "roundrobin", "sticky", "cooperative-sticky"}

var errTooLargeToUpgrade = UpgradeError("its members and their assignments are too large to be stored at once")

// Upgrade makes a consumer group of a classic group's members, and adds the first member of the
// consumer protocol. After an error nothing has been written. Otherwise all members' records are
// replaced atomically, so that no prefix of the log has records of both protocols.
func Upgrade(host *membership.Host, old *classic.Group, client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*Group, error) {
	if old.Metadata().ProtocolType != membership.ConsumerProtocol {
		return nil, UpgradeError("they are not consumers")
	}
	g := New(host, req.Group, old.Metadata().Epoch)
	g.metadata.Rebalance = old.Metadata().Rebalance
	records, err := g.importClassicMembers(old.MigratingMembers(), old.Metadata().Protocol)
	var m *member
	if err == nil {
		g.skipChecksIfInconsistent()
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

// importClassicMembers adds classic members with the partitions that they may be working on, and
// gives the records to write.
func (g *Group) importClassicMembers(migrating []classic.MigratingMember, assignor string) ([]record.Record, error) {
	size := 0
	for _, imported := range migrating {
		size += imported.Size() + len(imported.Assignment)
	}
	if size > grouprecord.MaxWriteBytes {
		return nil, errTooLargeToUpgrade
	}
	claims := make([]ownedPartitions, len(migrating))
	for i, imported := range migrating {
		m := g.newMember(imported.ID)
		var assignment kmsg.ConsumerMemberAssignment
		var readable bool
		m.memberMetadata, claims[i], readable = g.parseClassicSubscription(&imported.MemberMetadata)
		switch {
		case !readable || len(imported.Assignment) > 0 && !readEmbedded(imported.Assignment, &assignment):
			return nil, UpgradeError("a subscription or an assignment is not in the consumers' format")
		case len(assignment.UserData) > 0 && !slices.Contains(stockAssignors, assignor):
			return nil, UpgradeError("their assignor sends them data of its own, which the coordinator could not")
		}
		m.epoch, m.previousEpoch, m.subscription = imported.Epoch, imported.Epoch, g.subscriptions.acquire(&m.memberMetadata)
		g.indexMember(m)
		for _, named := range assignment.Topics {
			topic, _ := g.host.Topics.ByName(named.Topic)
			g.claimUnowned(m, m.assigned, topic.ID, named.Partitions)
		}
	}
	records := []record.Record{g.metadata.Record(g.id)}
	for i, imported := range migrating {
		// A cooperative member still owns the partitions that the last generation took from it and gave
		// to nobody, until it rejoins without them (KIP-429).
		m := g.members[imported.ID]
		for _, claim := range claims[i] {
			g.claimUnowned(m, m.pendingRevocation, claim.TopicID, claim.Partitions)
		}
		m.target = m.assigned.sorted()
		g.startTimers(m)
		metadataKey, assignmentKey := membership.MemberKeys(g.id, m.id)
		records = append(records, metadataKey.Record(m.memberMetadata), assignmentKey.Record(m.currentAssignment()))
	}
	if grouprecord.Size(records) > grouprecord.MaxWriteBytes {
		return nil, errTooLargeToUpgrade
	}
	return records, nil
}

// claimUnowned makes m the owner of partitions. It skips those that do not exist or have an owner,
// since a classic leader may assign anything.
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

// maybeScheduleDowngrade asks the shard to downgrade the group if only classic members are left.
// That runs from a timer, so that the change in progress ends first.
func (g *Group) maybeScheduleDowngrade() {
	if g.OnlyClassic() {
		g.downgradeTimer.Set(0)
	}
}
