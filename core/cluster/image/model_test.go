package image

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

// model plays the replicas of one partition against the image. It knows of each
// only whether it holds every committed record.
type model struct {
	*fixture
	complete map[ids.Node]bool
	previous Partition
	// failed is the node that has lost data since then, or 0.
	failed ids.Node
}

func (m *model) node(t *rapid.T) ids.Node {
	return rapid.SampledFrom(m.partition().Replicas).Draw(t, "node")
}

func (m *model) Fence(t *rapid.T)   { m.fence(m.node(t)) }
func (m *model) Unfence(t *rapid.T) { m.unfence(m.node(t)) }
func (m *model) Stop(t *rapid.T) {
	m.submit(m.node(t), Record{ControlledShutdown: &ControlledShutdown{}})
}
func (m *model) RestartClean(t *rapid.T) { m.restart(m.node(t), true) }
func (m *model) Report(t *rapid.T) {
	m.report(m.node(t), 0, ids.Offset(rapid.IntRange(0, 2).Draw(t, "end")))
}

func (m *model) LoseData(t *rapid.T) {
	node := m.node(t)
	m.complete[node], m.failed = false, node
	if rapid.Bool().Draw(t, "by a restart") {
		m.restart(node, false)
	} else {
		m.failReplica(node, rapid.Bool().Draw(t, "damaged"))
	}
}

func (m *model) ChangeISR(t *rapid.T) {
	p := m.partition()
	if p.Leader == ids.NoNode {
		return
	}
	isr := filter(p.Replicas, func(n ids.Node) bool { return n == p.Leader || rapid.Bool().Draw(t, "caught up") })
	for _, node := range isr {
		m.complete[node] = true
	}
	_ = m.propose(p.Leader, m.proposal(isr...))
}

func (m *model) ChangeMinimum(t *rapid.T) {
	m.expectError(m.configure(orders, Edit{Name: minISRSetting, Value: fmt.Sprint(rapid.IntRange(1, 4).Draw(t, "minimum"))}), nil)
}

func (m *model) Elect(t *rapid.T) {
	m.submit(1, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{m.partitionID}, Unclean: rapid.Bool().Draw(t, "unclean")}})
}

func (m *model) MarkStale(t *rapid.T) {
	m.apply(Record{MarkStale: &MarkStale{Partitions: []StaleReplicas{{Partition: m.partitionID, PartitionEpoch: m.partition().PartitionEpoch, Nodes: nodes{m.node(t)}}}}})
}

// Reassign starts, redirects or cancels a reassignment.
func (m *model) Reassign(t *rapid.T) {
	all := rapid.Permutation(assignableNodes(m.Image)).Draw(t, "order")
	if factor := rapid.IntRange(0, len(all)).Draw(t, "factor"); factor > 0 {
		m.expectError(m.reassign(all[:factor]...), nil)
	} else if m.partition().Reassignment != nil {
		m.expectError(m.reassign(), nil)
	}
}

// Restore goes on from a snapshot, which must make no difference.
func (m *model) Restore(t *rapid.T) {
	restored, err := Restore(m.Snapshot())
	if err != nil || !bytes.Equal(restored.Snapshot(), m.Snapshot()) || restored.MinISR(m.partitionID) != m.MinISR(m.partitionID) {
		t.Fatalf("the image changed in a snapshot: %v", err)
	}
	m.Image = restored
}

func (m *model) check(t *rapid.T) {
	p, old := m.partition(), m.previous
	if p.PossibleLossEpoch != old.PossibleLossEpoch { // the loss is owned up to, and the new leader's log is the truth
		m.complete = map[ids.Node]bool{p.Leader: true}
	}
	listed := slices.Concat(p.ISR, p.ELR, p.LastKnownELR, p.Stale)
	slices.Sort(listed)
	trusted, wasTrusted := slices.Concat(p.ISR, p.ELR, p.LastKnownELR), without(slices.Concat(old.ISR, old.ELR, old.LastKnownELR), m.failed)
	some := slices.ContainsFunc[nodes]
	for promise, holds := range map[string]bool{
		"whoever may be elected has every committed record": !some(slices.Concat(p.ISR, p.ELR), func(n ids.Node) bool { return !m.complete[n] }),
		"the ISR is alive":                                  !some(p.ISR, func(n ids.Node) bool { return !m.Node(n).Available() }),
		"an ISR has a leader in it":                         slices.Contains(p.ISR, p.Leader) || p.Leader == ids.NoNode && len(p.ISR) == 0,
		"an eligible replica is not kept idle":              p.Leader != ids.NoNode || !some(p.ELR, func(n ids.Node) bool { return m.Node(n).Available() }),
		"somebody can lead again":                           len(trusted) > 0,
		"only replicas are listed":                          len(without(listed, p.Replicas...)) == 0,
		"other replicas mean a new epoch":                   p.LeaderEpoch > old.LeaderEpoch || slices.Equal(slices.Sorted(slices.Values(p.Replicas)), slices.Sorted(slices.Values(old.Replicas))),
		"a trusted replica goes only if enough are in sync": len(without(wasTrusted, p.Replicas...)) == 0 || len(p.ISR) >= m.MinISR(m.partitionID) || p.PossibleLossEpoch != old.PossibleLossEpoch,
		"no node is in two lists":                           len(listed) == len(slices.Compact(listed)),
		"a new leader has a new epoch":                      p.LeaderEpoch > old.LeaderEpoch || p.LeaderEpoch == old.LeaderEpoch && p.Leader == old.Leader,
		"a change has a new epoch":                          p.PartitionEpoch > old.PartitionEpoch || p.LeaderEpoch == old.LeaderEpoch && sameReplicaSets(p, &old),
	} {
		if !holds {
			t.Fatalf("not so that %s: %+v became %+v", promise, old, *p)
		}
	}
	if len(p.ISR) >= m.MinISR(m.partitionID) { // more is committed, and only the ISR has it
		for _, node := range without(p.Replicas, p.ISR...) {
			m.complete[node] = false
		}
	}
	for _, node := range without(assignableNodes(m.Image), p.Replicas...) {
		m.complete[node] = false
	}
	m.previous, m.failed = *p, 0
}

func TestNoElectionOrReassignmentLosesARecordWithoutSayingSo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{fixture: newFixture(t, rapid.IntRange(1, 5).Draw(t, "nodes")), complete: map[ids.Node]bool{}}
		factor := rapid.IntRange(1, len(m.Nodes())).Draw(t, "replicas")
		unclean := map[string]string{uncleanSetting: fmt.Sprint(rapid.Bool().Draw(t, "unclean"))}
		m.partitionID.Topic = m.create(CreateTopic{Name: "orders", Assignment: []nodes{assignableNodes(m.Image)[:factor]}, Settings: unclean}).ID
		m.previous = *m.partition()
		for _, node := range m.previous.Replicas {
			m.complete[node] = true
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "fence": m.Fence, "unfence": m.Unfence, "stop": m.Stop, "restart": m.RestartClean, "report": m.Report,
			"lose data": m.LoseData, "change ISR": m.ChangeISR, "change minimum": m.ChangeMinimum, "elect": m.Elect,
			"mark stale": m.MarkStale, "restore": m.Restore, "reassign": m.Reassign,
		})
	})
}
