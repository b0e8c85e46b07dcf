package console

import (
	"cmp"
	"slices"
	"strings"

	"quipu/core/auth"
	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/replica"
	"quipu/core/vitals"
)

type topicPage struct {
	topicRow
	Readable, SeesSettings bool
	Rows                   []partitionRow
	Pager                  pager
}

type partitionRow struct {
	Index int
	vitals.Partition
	trouble trouble
	Lead    replica.Standing
	Copies  []replicaCell
}

type replicaCell struct {
	replica.Standing
	Node    ids.Node
	Verdict verdict
	Behind  ids.Offset
	// Share is how much of the leader's log it has, in percent.
	Share float64
}

func (v *visit) topic(name string) error {
	topic, err := v.findTopic(name, auth.Describe)
	if err != nil {
		return err
	}
	v.askNodes()
	page := &topicPage{topicRow: v.newTopicRow(topic), Readable: v.readsTopic(name), SeesSettings: v.caller.May(auth.DescribeConfigs, auth.Topic(name))}
	for i, partition := range topic.Partitions {
		page.Rows = append(page.Rows, partitionRow{Index: i, Partition: partition, trouble: v.troubleOf(partition)})
	}
	slices.SortStableFunc(page.Rows, func(a, b partitionRow) int { return cmp.Compare(b.trouble, a.trouble) })
	if page.Rows, page.Pager, err = paginate(v, page.Rows); err != nil {
		return err
	}
	positions := v.Positions(topic)
	page.weigh(positions)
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
func (p partitionRow) Verdict() verdict {
	if p.trouble < tooFewReachable {
		return verdict{}
	}
	v := p.trouble.verdict()
	v.Words = strings.TrimPrefix(strings.TrimPrefix(v.Words, "with "), "the ")
	return v
}

func (v *visit) newReplicaCell(p *partitionRow, node ids.Node, standing replica.Standing) replicaCell {
	c := replicaCell{Standing: standing, Node: node}
	if lead := p.Lead.Bounds; standing.Ready && p.Lead.Ready {
		c.Behind = max(lead.End-standing.Bounds.End, 0)
		c.Share = 100 - percent(int64(c.Behind), int64(lead.End-lead.Start))
	}
	switch {
	case slices.ContainsFunc(v.Nodes, func(n *meta.Node) bool { return n.ID == node && n.Fenced }):
		c.Verdict = verdict{"bad", "down"}
	case v.Unreachable(node) && node == p.Leader:
		c.Verdict = verdict{"bad", "leader, not answering"}
	case v.Unreachable(node):
		c.Verdict = verdict{"bad", "not answering"}
	case standing.Failed:
		c.Verdict = verdict{"bad", "failed"}
	case node == p.Leader:
		c.Verdict = verdict{"lead", "leader"}
	case slices.Contains(p.Removing(), node):
		c.Verdict = verdict{"busy", "leaving"}
	case slices.Contains(p.ISR, node):
		c.Verdict = verdict{"good", "in sync"}
	case slices.Contains(p.Adding(), node):
		c.Verdict = verdict{"busy", "joining"}
	case slices.Contains(p.Stale, node):
		c.Verdict = verdict{"bad", "stale"}
	case slices.Contains(p.Eligible, node):
		c.Verdict = verdict{"warn", "eligible"}
	default:
		c.Verdict = verdict{"warn", "out of sync"}
	}
	if v.LostController() && c.Verdict.Level != "bad" { // others may have given it another role since
		c.Verdict = verdict{"idle", "was " + c.Verdict.Words}
	}
	return c
}
