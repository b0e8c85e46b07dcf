package image

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
)

var orders = Resource{Kind: TopicResource, Name: "orders"}

func TestTheFirstOfTheISRInAssignmentOrderLeads(t *testing.T) {
	f := newFixture(t, 3)
	f.partitionID.Topic = f.create(CreateTopic{Name: "orders", Assignment: []nodes{{2, 3, 1}}}).ID
	f.fence(2)
	f.expect(Partition{Leader: 3, ISR: nodes{3, 1}})
}

func TestOnlyThoseWhoLeaveUnderTheMinimumStayEligible(t *testing.T) {
	f := scenario(t, 3, nil)
	f.fence(3, 2, 1)
	f.expect(Partition{Leader: ids.NoNode, ELR: nodes{1, 2}})
	f.unfence(3)
	f.expect(Partition{Leader: ids.NoNode, ELR: nodes{1, 2}})
	f.restart(2, true)
	f.expect(Partition{Leader: 2, ISR: nodes{2}, ELR: nodes{1}})
	f.expectError(f.propose(2, f.proposal(2, 3)), nil)
	f.expect(Partition{Leader: 2, ISR: nodes{2, 3}})
}

func TestTheLastReplicaStandingIsNotTrustedAfterAnUncleanRestart(t *testing.T) {
	play := func(without ...string) *fixture {
		f := scenario(t, 3, nil, without...)
		f.fence(3, 2, 1)
		f.restart(1, false)
		return f
	}
	play().expect(Partition{Leader: ids.NoNode, ELR: nodes{2}, LastKnownELR: nodes{1}})
	play("eligible-leaders").expect(Partition{Leader: 1, ISR: nodes{1}})
}

func TestACleanShutdownOfAnEarlierIncarnationDoesNotCount(t *testing.T) {
	f := scenario(t, 2, nil)
	earlier := f.BrokerEpoch(1)
	f.restart(1, true)
	f.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: 1}, PreviousEpoch: f.BrokerEpoch(1), CleanShutdownEpoch: earlier}})
	f.expect(Partition{Leader: 2, ISR: nodes{2}, LastKnownELR: nodes{1}})
}

func TestALaterEpochBeatsALongerLogAndARestartVoidsAReport(t *testing.T) {
	f := scenario(t, 2, nil)
	f.restart(1, false)
	f.restart(2, false)
	f.report(1, 5, 10)
	f.restart(1, false)
	f.report(2, 3, 100)
	f.expect(Partition{Leader: ids.NoNode, LastKnownELR: nodes{1, 2}})
	f.report(1, 4, 8)
	f.expect(Partition{Leader: 1, ISR: nodes{1}, LastKnownELR: nodes{2}})
}

func TestASoleReplicaIsElectedByItsRegistration(t *testing.T) {
	f := scenario(t, 1, nil)
	f.restart(1, true)
	clean := *f.partition()
	f.restart(1, false)
	f.expect(Partition{Leader: 1, ISR: nodes{1}})
	if p := f.partition(); clean.LeaderEpoch != 1 || clean.PossibleLossEpoch != ids.NoEpoch || p.LeaderEpoch != 2 || p.PossibleLossEpoch != 2 {
		t.Errorf("after a clean restart %+v, after an unclean one %+v", clean, p)
	}
}

func TestAnOutOfSyncReplicaLeadsOnlyByAnUncleanElection(t *testing.T) {
	for _, allow := range []func(*fixture){
		func(f *fixture) { _ = f.configure(orders, Edit{Name: uncleanSetting, Value: " TRUE"}) },
		func(f *fixture) {
			_ = f.configure(Resource{Kind: ClusterResource}, Edit{Name: uncleanSetting, Value: "true"})
		},
		func(f *fixture) {
			f.apply(Record{PublishStaticSettings: &PublishStaticSettings{Settings: map[string]string{uncleanSetting: "true"}}})
		},
		func(f *fixture) {
			f.submit(3, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{f.partitionID}, Unclean: true}})
		},
	} {
		f := scenario(t, 3, nil)
		f.fence(3, 2, 1)
		f.unfence(3)
		allow(f)
		f.expect(Partition{Leader: 3, ISR: nodes{3}})
		if p := f.partition(); p.PossibleLossEpoch != p.LeaderEpoch {
			t.Errorf("the loss is not reported: %+v", p)
		}
	}
}

func TestThePreferredReplicaTakesOverOnlyFromInsideTheISR(t *testing.T) {
	f := scenario(t, 3, nil)
	elect := func() error {
		return kerr.ErrorForCode(f.submit(2, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{f.partitionID}}}).Codes[0])
	}
	f.expectError(elect(), kerr.ElectionNotNeeded)
	f.restart(1, true)
	f.expectError(elect(), kerr.PreferredLeaderNotAvailable)
	f.expectError(f.propose(2, f.proposal(1, 2, 3)), nil)
	f.expectError(elect(), nil)
	f.expect(Partition{Leader: 1, ISR: nodes{1, 2, 3}})
}

func TestLoweringTheMinimumEndsEligibility(t *testing.T) {
	f := scenario(t, 2, nil)
	f.fence(2)
	f.expectError(f.configure(orders, Edit{Name: minISRSetting, Value: "1"}), nil)
	f.expect(Partition{Leader: 1, ISR: nodes{1}})
}

func TestAFencedOrStoppingNodeCannotJoinAnISR(t *testing.T) {
	for _, leave := range []func(*fixture){func(f *fixture) { f.fence(3) }, func(f *fixture) { f.submit(3, Record{ControlledShutdown: &ControlledShutdown{}}) }} {
		kept, dropped := scenario(t, 3, nil), scenario(t, 3, nil, "fenced-stay-out")
		leave(kept)
		leave(dropped)
		kept.expectError(kept.propose(1, kept.proposal(1, 2, 3)), kerr.IneligibleReplica)
		dropped.expectError(dropped.propose(1, dropped.proposal(1, 2, 3)), nil)
	}
}

func TestADelayedProposalCannotAdmitAReplicaThatHasRestarted(t *testing.T) {
	play := func(want error, without ...string) {
		f := scenario(t, 3, nil, without...)
		f.restart(3, true)
		delayed := f.proposal(1, 2, 3)
		f.restart(3, false)
		f.expectError(f.propose(1, delayed), want)
	}
	play(kerr.IneligibleReplica)
	play(nil, "broker-epoch")
}

func TestAProposalThatChangesNothingStillVoidsEarlierOnes(t *testing.T) {
	f := scenario(t, 3, nil)
	delayed := f.proposal(1, 2)
	f.expectError(f.propose(1, f.proposal(1, 2, 3)), nil)
	f.expectError(f.propose(1, delayed), kerr.InvalidUpdateVersion)
	f.expectError(f.propose(2, f.proposal(1, 2)), kerr.InvalidUpdateVersion)
	f.expectError(f.propose(1, f.proposal(2, 3)), kerr.InvalidRequest)
}

func TestADamagedReplicaBecomesStaleUnlessItIsTheLast(t *testing.T) {
	f := scenario(t, 2, nil)
	f.failReplica(1, true)
	f.expect(Partition{Leader: 2, ISR: nodes{2}, Stale: nodes{1}})
	f.failReplica(2, true)
	f.expectError(f.configure(orders, Edit{Name: uncleanSetting, Value: "true"}), nil)
	f.expect(Partition{Leader: ids.NoNode, LastKnownELR: nodes{2}, Stale: nodes{1}})
}

func TestNoReplicaIsMarkedStaleWhileTheISRIsUnderItsMinimum(t *testing.T) {
	f := scenario(t, 3, nil)
	mark := func() {
		f.apply(Record{MarkStale: &MarkStale{Partitions: []StaleReplicas{{Partition: f.partitionID, PartitionEpoch: f.partition().PartitionEpoch, Nodes: nodes{2, 3}}}}})
	}
	f.fence(3, 2)
	mark()
	f.expect(Partition{Leader: 1, ISR: nodes{1}, ELR: nodes{2}})
	f.unfence(2)
	f.expectError(f.propose(1, f.proposal(1, 2)), nil)
	mark()
	f.expect(Partition{Leader: 1, ISR: nodes{1, 2}, Stale: nodes{3}})
}
