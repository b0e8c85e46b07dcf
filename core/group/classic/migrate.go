package classic

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/group/ledger"
	"quipu/core/group/membership"
	"quipu/core/record"
)

// Migrant is a classic member on its way between a classic and a consumer group.
type Migrant struct {
	ID string
	Profile
	// Epoch is the generation or member epoch that it was last given.
	Epoch int32
	// Assignment is what it may hold, in the form that a leader sends.
	Assignment []byte
}

// Migrants lists the members, for a consumer group to take over.
func (g *Group) Migrants() (all []Migrant) {
	for _, m := range g.roster.sorted() {
		all = append(all, Migrant{m.id, m.Profile, g.generationOf(m), m.assignment})
	}
	return all
}

// HandOver closes a group whose members a consumer group has taken. Those that
// wait for an answer are told to join again.
func (g *Group) HandOver() {
	for _, m := range g.roster.sorted() {
		// librdkafka would show REBALANCE_IN_PROGRESS from JoinGroup to the application.
		g.roster.refuseJoin(m, kerr.CoordinatorLoadInProgress)
		m.refuseSync(kerr.RebalanceInProgress)
	}
	g.Close()
}

// Downgrade makes a classic group of a consumer group's members, and starts the
// rebalance that gives it a leader. It writes all of it at once, so that no prefix
// of the log has records of both kinds, and gives nil if that would be too much.
func Downgrade(host *membership.Host, id string, epoch int32, migrants []Migrant) *Group {
	g := New(host, id, epoch)
	g.header.ProtocolType, g.header.Phase, g.header.Downgraded = membership.ConsumerProtocol, preparing, true
	g.header.Rebalance = membership.Rebalance{Time: host.Env.Clock.Wall(), Reason: "the last member of the consumer protocol is gone"}
	records := []record.Record{g.header.Record(id)}
	for _, migrant := range migrants {
		m := g.newMember(migrant.ID, migrant.Profile)
		m.MemberEpoch, m.assignment = migrant.Epoch, migrant.Assignment
		g.roster.add(m)
		m.alive()
		profileKey, assignmentKey := membership.Keys(id, m.id)
		records = append(records, profileKey.Put(m.Profile), assignmentKey.Put(m.assignment))
	}
	if len(migrants) > host.Settings.GroupMaxSize || ledger.Size(records) > ledger.MaxWriteBytes {
		g.Close()
		return nil
	}
	host.Ledger.Write(records...)
	g.deadline.Set(g.roster.rebalanceTimeout())
	g.charge()
	return g
}

// generationOf is the generation that a member must name. After a downgrade each
// keeps its member epoch until the first rebalance ends. Otherwise the commit with
// which it gives up its partitions would be refused, and their records repeated.
func (g *Group) generationOf(m *member) int32 {
	if g.header.Downgraded && m.MemberEpoch > 0 {
		return m.MemberEpoch
	}
	return g.header.Epoch
}
