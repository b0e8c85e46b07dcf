package classic

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
	"quipu/core/storage/record"
)

// MigratingMember is a classic member as it passes between a classic and a consumer group.
type MigratingMember struct {
	ID string
	MemberMetadata
	// Epoch is the generation or member epoch that it was last given.
	Epoch int32
	// Assignment is the partitions that it may own, encoded as a leader sends them.
	Assignment []byte
}

// MigratingMembers lists the members, for a consumer group to take over.
func (g *Group) MigratingMembers() (all []MigratingMember) {
	for _, m := range g.members.sorted() {
		all = append(all, MigratingMember{m.id, m.MemberMetadata, g.generationOf(m), m.assignment})
	}
	return all
}

// CloseAfterUpgrade closes a group whose members a consumer group has taken over. Those that wait
// for an answer are told to rejoin.
func (g *Group) CloseAfterUpgrade() {
	for _, m := range g.members.sorted() {
		// librdkafka would show REBALANCE_IN_PROGRESS from JoinGroup to the application.
		g.members.failJoin(m, kerr.CoordinatorLoadInProgress)
		m.failSync(kerr.RebalanceInProgress)
	}
	g.Close()
}

// Downgrade makes a classic group of a consumer group's members, and starts the rebalance that
// elects its leader. It writes all records atomically, so that no prefix of the log has records of
// both protocols. It gives nil if the group is too large for that.
func Downgrade(host *membership.Host, id string, epoch int32, migrating []MigratingMember) *Group {
	g := New(host, id, epoch)
	g.metadata.ProtocolType, g.metadata.State, g.metadata.Downgraded = membership.ConsumerProtocol, statePreparingRebalance, true
	g.metadata.Rebalance = membership.Rebalance{Time: host.Env.Clock.Wall(), Reason: "the last member of the consumer protocol is gone"}
	records := []record.Record{g.metadata.Record(id)}
	for _, imported := range migrating {
		m := g.newMember(imported.ID, imported.MemberMetadata)
		m.MemberEpoch, m.assignment = imported.Epoch, imported.Assignment
		g.members.add(m)
		m.resetSession()
		metadataKey, assignmentKey := membership.MemberKeys(id, m.id)
		records = append(records, metadataKey.Record(m.MemberMetadata), assignmentKey.Record(m.assignment))
	}
	if len(migrating) > host.Settings.GroupMaxSize || grouprecord.Size(records) > grouprecord.MaxWriteBytes {
		g.Close()
		return nil
	}
	host.Writer.Write(records...)
	g.rebalanceTimer.Set(g.members.rebalanceTimeout())
	g.updateAccount()
	return g
}

// generationOf is the generation that a member must name. After a downgrade each keeps its member
// epoch until the join phase ends. Otherwise the offset commit with which it revokes its partitions
// would be rejected, and their records processed again.
func (g *Group) generationOf(m *member) int32 {
	if g.metadata.Downgraded && m.MemberEpoch > 0 {
		return m.MemberEpoch
	}
	return g.metadata.Epoch
}
