package console

import (
	"cmp"
	"slices"
	"strings"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/auth"
	"quipu/core/replication/replica"
)

type topicPage struct {
	topicRow
	Readable, SeesSettings bool
	Rows                   []partitionRow
	Pager                  pager
}

type partitionRow struct {
	Index int
	monitor.Partition
	problem partitionProblem
	Lead    replica.Status
	Copies  []replicaCell
}

type replicaCell struct {
	replica.Status
	Node    ids.Node
	Verdict badge
	Behind  ids.Offset
	// Share is how much of the leader's log it has, in percent.
	Share float64
}

func (v *pageRequest) buildTopicPage(name string) error {
	topic, err := v.findTopic(name, auth.Describe)
	if err != nil {
		return err
	}
	v.askNodeStatuses()
	page := &topicPage{topicRow: v.newTopicRow(topic), Readable: v.mayReadTopic(name), SeesSettings: v.caller.May(auth.DescribeConfigs, auth.Topic(name))}
	for i, partition := range topic.Partitions {
		page.Rows = append(page.Rows, partitionRow{Index: i, Partition: partition, problem: v.problemOf(partition)})
	}
	slices.SortStableFunc(page.Rows, func(a, b partitionRow) int { return cmp.Compare(b.problem, a.problem) })
	if page.Rows, page.Pager, err = paginate(v, page.Rows); err != nil {
		return err
	}
	positions := v.ReplicaStates(topic)
	page.addLogSizes(positions)
	for i := range page.Rows {
		row := &page.Rows[i]
		id := topic.Partition(row.Index)
		row.Lead = positions.Leader(id)
		for _, node := range slices.Sorted(slices.Values(row.Replicas)) {
			row.Copies = append(row.Copies, v.newReplicaCell(row, node, positions.Replica(id, node)))
		}
	}
	v.Page = page
	return nil
}

// Verdict is empty where the replicas' own states say enough.
func (p partitionRow) Verdict() badge {
	if p.problem < tooFewReachable {
		return badge{}
	}
	v := p.problem.badge()
	v.Words = strings.TrimPrefix(strings.TrimPrefix(v.Words, "with "), "the ")
	return v
}

func (v *pageRequest) newReplicaCell(p *partitionRow, node ids.Node, standing replica.Status) replicaCell {
	c := replicaCell{Status: standing, Node: node}
	if lead := p.Lead.Bounds; standing.Ready && p.Lead.Ready {
		c.Behind = max(lead.LogEndOffset-standing.Bounds.LogEndOffset, 0)
		c.Share = 100 - percent(int64(c.Behind), int64(lead.LogEndOffset-lead.LogStartOffset))
	}
	switch {
	case slices.ContainsFunc(v.Nodes, func(n *meta.Node) bool { return n.ID == node && n.Fenced }):
		c.Verdict = badge{"bad", "down"}
	case v.Unreachable(node) && node == p.Leader:
		c.Verdict = badge{"bad", "leader, not answering"}
	case v.Unreachable(node):
		c.Verdict = badge{"bad", "not answering"}
	case standing.Failed:
		c.Verdict = badge{"bad", "failed"}
	case node == p.Leader:
		c.Verdict = badge{"lead", "leader"}
	case slices.Contains(p.RemovingReplicas(), node):
		c.Verdict = badge{"busy", "leaving"}
	case slices.Contains(p.ISR, node):
		c.Verdict = badge{"good", "in sync"}
	case slices.Contains(p.AddingReplicas(), node):
		c.Verdict = badge{"busy", "joining"}
	case slices.Contains(p.Stale, node):
		c.Verdict = badge{"bad", "stale"}
	case slices.Contains(p.ELR, node):
		c.Verdict = badge{"warn", "eligible"}
	default:
		c.Verdict = badge{"warn", "out of sync"}
	}
	if v.LostController() && c.Verdict.Level != "bad" { // others may have given it another role since
		c.Verdict = badge{"idle", "was " + c.Verdict.Words}
	}
	return c
}
