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
	Head                   []heading
	Rows                   []partitionRow
	Pager                  pager
}

type partitionRow struct {
	Index int
	monitor.Partition
	problem      partitionProblem
	LeaderStatus replica.Status
	Copies       []replicaCell
}

type replicaCell struct {
	replica.Status
	Node   ids.Node
	Badge  badge
	Behind ids.Offset
	// Share is how much of the leader's log it has, in percent.
	Share float64
}

// Form is the search form, still empty.
func (p *topicPage) Form() searchForm { return searchForm{Topic: p.Name} }

func (req *pageRequest) buildTopicPage(name string) error {
	topic, err := req.findTopic(name, auth.Describe)
	if err != nil {
		return err
	}
	req.askNodeStatuses()
	page := &topicPage{topicRow: req.newTopicRow(topic), Readable: req.mayReadTopic(name), SeesSettings: req.caller.May(auth.DescribeConfigs, auth.Topic(name))}
	states := req.ReplicaStates(topic)
	page.addLogSizes(states)
	for i, partition := range topic.Partitions {
		page.Rows = append(page.Rows, partitionRow{Index: i, Partition: partition, problem: req.problemOf(partition), LeaderStatus: states.Leader(topic.Partition(i))})
	}
	slices.SortStableFunc(page.Rows, func(a, b partitionRow) int { return cmp.Compare(b.problem, a.problem) })
	if page.Head, err = sortRows(req, "sort", page.Rows, partitionColumns()); err != nil {
		return err
	}
	if page.Rows, page.Pager, err = paginate(req, page.Rows); err != nil {
		return err
	}
	for i := range page.Rows {
		row := &page.Rows[i]
		id := topic.Partition(row.Index)
		for _, node := range slices.Sorted(slices.Values(row.Replicas)) {
			row.Copies = append(row.Copies, req.newReplicaCell(row, node, states.Replica(id, node)))
		}
	}
	req.Page = page
	return nil
}

// Badge is the partition's problem, or empty if the badges of its replicas show that already.
func (p partitionRow) Badge() badge {
	if p.problem < tooFewReachable {
		return badge{}
	}
	b := p.problem.badge()
	b.Text = strings.TrimPrefix(strings.TrimPrefix(b.Text, "with "), "the ")
	return b
}

func (req *pageRequest) newReplicaCell(p *partitionRow, node ids.Node, status replica.Status) replicaCell {
	c := replicaCell{Status: status, Node: node}
	if lead := p.LeaderStatus.Bounds; status.Ready && p.LeaderStatus.Ready {
		c.Behind = max(lead.LogEndOffset-status.Bounds.LogEndOffset, 0)
		c.Share = 100 - percent(int64(c.Behind), int64(lead.LogEndOffset-lead.LogStartOffset))
	}
	switch {
	case slices.ContainsFunc(req.Nodes, func(n *meta.Node) bool { return n.ID == node && n.Fenced }):
		c.Badge = badge{"bad", "down"}
	case req.Unreachable(node) && node == p.Leader:
		c.Badge = badge{"bad", "leader, not answering"}
	case req.Unreachable(node):
		c.Badge = badge{"bad", "not answering"}
	case status.Failed:
		c.Badge = badge{"bad", "failed"}
	case node == p.Leader:
		c.Badge = badge{"lead", "leader"}
	case slices.Contains(p.RemovingReplicas(), node):
		c.Badge = badge{"busy", "leaving"}
	case slices.Contains(p.ISR, node):
		c.Badge = badge{"good", "in sync"}
	case slices.Contains(p.AddingReplicas(), node):
		c.Badge = badge{"busy", "joining"}
	case slices.Contains(p.Stale, node):
		c.Badge = badge{"bad", "stale"}
	case slices.Contains(p.ELR, node):
		c.Badge = badge{"warn", "eligible"}
	default:
		c.Badge = badge{"warn", "out of sync"}
	}
	if req.LostController() && c.Badge.Level != "bad" { // others may have given it another role since
		c.Badge = badge{"idle", "was " + c.Badge.Text}
	}
	return c
}
