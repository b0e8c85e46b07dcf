package image

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
)

var orders = Resource{Kind: TopicResource, Name: "orders"}

func TestTheFirstOfTheISRInAssignmentOrderLeads(t *testing.T) {
	b := newFixture(t, 3)
	b.partitionID.Topic = b.create(CreateTopic{Name: "orders", Assignment: []nodes{{2, 3, 1}}}).ID
	b.fence(2)
	b.expect(Partition{Leader: 3, ISR: nodes{3, 1}})
}

func TestOnlyThoseWhoLeaveUnderTheMinimumStayEligible(t *testing.T) {
	b := scenario(t, 3, nil)
	b.fence(3, 2, 1)
	b.expect(Partition{Leader: ids.NoNode, ELR: nodes{1, 2}})
	b.unfence(3)
	b.expect(Partition{Leader: ids.NoNode, ELR: nodes{1, 2}})
	b.restart(2, true)
	b.expect(Partition{Leader: 2, ISR: nodes{2}, ELR: nodes{1}})
	b.expectError(b.propose(2, b.proposal(2, 3)), nil)
	b.expect(Partition{Leader: 2, ISR: nodes{2, 3}})
}

func TestTheLastReplicaStandingIsNotTrustedAfterAnUncleanRestart(t *testing.T) {
	play := func(without ...string) *fixture {
		b := scenario(t, 3, nil, without...)
		b.fence(3, 2, 1)
		b.restart(1, false)
		return b
	}
	play().expect(Partition{Leader: ids.NoNode, ELR: nodes{2}, LastKnownELR: nodes{1}})
	play("eligible-leaders").expect(Partition{Leader: 1, ISR: nodes{1}})
}

func TestACleanShutdownOfAnEarlierIncarnationDoesNotCount(t *testing.T) {
	b := scenario(t, 2, nil)
	earlier := b.BrokerEpoch(1)
	b.restart(1, true)
	b.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: 1}, PreviousEpoch: b.BrokerEpoch(1), CleanShutdownEpoch: earlier}})
	b.expect(Partition{Leader: 2, ISR: nodes{2}, LastKnownELR: nodes{1}})
}

func TestALaterEpochBeatsALongerLogAndARestartVoidsAReport(t *testing.T) {
	b := scenario(t, 2, nil)
	b.restart(1, false)
	b.restart(2, false)
	b.report(1, 5, 10)
	b.restart(1, false)
	b.report(2, 3, 100)
	b.expect(Partition{Leader: ids.NoNode, LastKnownELR: nodes{1, 2}})
	b.report(1, 4, 8)
	b.expect(Partition{Leader: 1, ISR: nodes{1}, LastKnownELR: nodes{2}})
}

func TestASoleReplicaIsElectedByItsRegistration(t *testing.T) {
	b := scenario(t, 1, nil)
	b.restart(1, true)
	clean := *b.partition()
	b.restart(1, false)
	b.expect(Partition{Leader: 1, ISR: nodes{1}})
	if p := b.partition(); clean.LeaderEpoch != 1 || clean.PossibleLossEpoch != ids.NoEpoch || p.LeaderEpoch != 2 || p.PossibleLossEpoch != 2 {
		t.Errorf("after a clean restart %+v, after an unclean one %+v", clean, p)
	}
}

func TestAnOutOfSyncReplicaLeadsOnlyByAnUncleanElection(t *testing.T) {
	for _, allow := range []func(*fixture){
		func(b *fixture) { _ = b.configure(orders, Edit{Name: uncleanSetting, Value: " TRUE"}) },
		func(b *fixture) {
			_ = b.configure(Resource{Kind: ClusterResource}, Edit{Name: uncleanSetting, Value: "true"})
		},
		func(b *fixture) {
			b.apply(Record{PublishStaticSettings: &PublishStaticSettings{Settings: map[string]string{uncleanSetting: "true"}}})
		},
		func(b *fixture) {
			b.ask(3, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{b.partitionID}, Unclean: true}})
		},
	} {
		b := scenario(t, 3, nil)
		b.fence(3, 2, 1)
		b.unfence(3)
		allow(b)
		b.expect(Partition{Leader: 3, ISR: nodes{3}})
		if p := b.partition(); p.PossibleLossEpoch != p.LeaderEpoch {
			t.Errorf("the loss is not reported: %+v", p)
		}
	}
}

func TestThePreferredReplicaTakesOverOnlyFromInsideTheISR(t *testing.T) {
	b := scenario(t, 3, nil)
	elect := func() error {
		return kerr.ErrorForCode(b.ask(2, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{b.partitionID}}}).Codes[0])
	}
	b.expectError(elect(), kerr.ElectionNotNeeded)
	b.restart(1, true)
	b.expectError(elect(), kerr.PreferredLeaderNotAvailable)
	b.expectError(b.propose(2, b.proposal(1, 2, 3)), nil)
	b.expectError(elect(), nil)
	b.expect(Partition{Leader: 1, ISR: nodes{1, 2, 3}})
}

func TestLoweringTheMinimumEndsEligibility(t *testing.T) {
	b := scenario(t, 2, nil)
	b.fence(2)
	b.expectError(b.configure(orders, Edit{Name: minISRSetting, Value: "1"}), nil)
	b.expect(Partition{Leader: 1, ISR: nodes{1}})
}

func TestAFencedOrStoppingNodeCannotJoinAnISR(t *testing.T) {
	for _, leave := range []func(*fixture){func(b *fixture) { b.fence(3) }, func(b *fixture) { b.ask(3, Record{ControlledShutdown: &ControlledShutdown{}}) }} {
		kept, dropped := scenario(t, 3, nil), scenario(t, 3, nil, "fenced-stay-out")
		leave(kept)
		leave(dropped)
		kept.expectError(kept.propose(1, kept.proposal(1, 2, 3)), kerr.IneligibleReplica)
		dropped.expectError(dropped.propose(1, dropped.proposal(1, 2, 3)), nil)
	}
}

func TestADelayedProposalCannotAdmitAReplicaThatHasRestarted(t *testing.T) {
	play := func(want error, without ...string) {
		b := scenario(t, 3, nil, without...)
		b.restart(3, true)
		delayed := b.proposal(1, 2, 3)
		b.restart(3, false)
		b.expectError(b.propose(1, delayed), want)
	}
	play(kerr.IneligibleReplica)
	play(nil, "broker-epoch")
}

func TestAProposalThatChangesNothingStillVoidsEarlierOnes(t *testing.T) {
	b := scenario(t, 3, nil)
	delayed := b.proposal(1, 2)
	b.expectError(b.propose(1, b.proposal(1, 2, 3)), nil)
	b.expectError(b.propose(1, delayed), kerr.InvalidUpdateVersion)
	b.expectError(b.propose(2, b.proposal(1, 2)), kerr.InvalidUpdateVersion)
	b.expectError(b.propose(1, b.proposal(2, 3)), kerr.InvalidRequest)
}

func TestADamagedReplicaBecomesStaleUnlessItIsTheLast(t *testing.T) {
	b := scenario(t, 2, nil)
	b.failReplica(1, true)
	b.expect(Partition{Leader: 2, ISR: nodes{2}, Stale: nodes{1}})
	b.failReplica(2, true)
	b.expectError(b.configure(orders, Edit{Name: uncleanSetting, Value: "true"}), nil)
	b.expect(Partition{Leader: ids.NoNode, LastKnownELR: nodes{2}, Stale: nodes{1}})
}

func TestNoReplicaIsMarkedStaleWhileTheISRIsUnderItsMinimum(t *testing.T) {
	b := scenario(t, 3, nil)
	mark := func() {
		b.apply(Record{MarkStale: &MarkStale{Partitions: []StaleReplicas{{Partition: b.partitionID, PartitionEpoch: b.partition().PartitionEpoch, Nodes: nodes{2, 3}}}}})
	}
	b.fence(3, 2)
	mark()
	b.expect(Partition{Leader: 1, ISR: nodes{1}, ELR: nodes{2}})
	b.unfence(2)
	b.expectError(b.propose(1, b.proposal(1, 2)), nil)
	mark()
	b.expect(Partition{Leader: 1, ISR: nodes{1, 2}, Stale: nodes{3}})
}
