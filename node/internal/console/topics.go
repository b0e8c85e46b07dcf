package console

import (
	"slices"

	"quipu/core/auth"
	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/replica"
	"quipu/core/vitals"
	"quipu/node/internal/survey"
)

type topicRow struct {
	*vitals.Topic
	Verdict  verdict
	Internal bool
	// Offsets and Bytes are of the leaders' logs. Without Whole, some leader is missing from them.
	Offsets ids.Offset
	Bytes   int64
	Whole   bool
}

func newTopicRow(topic *vitals.Topic) topicRow {
	var health survey.Health
	health.Count(topic)
	return topicRow{Topic: topic, Verdict: judge(health), Internal: meta.IsInternal(topic.Name)}
}

func partitionOf(topic *vitals.Topic, index int) ids.Partition {
	return ids.Partition{Topic: topic.ID, Index: int32(index)}
}

// weigh makes a topic's row, with how much it holds.
func weigh(topic *vitals.Topic, positions survey.Positions) topicRow {
	row := newTopicRow(topic)
	row.Whole = true
	for i := range topic.Partitions {
		leader := positions.Leader(partitionOf(topic, i))
		row.Offsets += leader.Bounds.HighWatermark - leader.Bounds.Start
		row.Bytes, row.Whole = row.Bytes+leader.Bytes, row.Whole && leader.Ready
	}
	return row
}

// SeesSizes reports whether the caller may know what logs take, by the rule of DescribeLogDirs.
func (v *visit) SeesSizes() bool { return v.caller.May(auth.Describe, auth.Cluster) }

type topicsPage struct {
	Rows  []topicRow
	Pager pager
}

func (v *visit) topics() (err error) {
	page := &topicsPage{}
	v.Title, v.Page = "Topics", page
	var listed, internal []*vitals.Topic
	for i := range v.Topics {
		switch topic := &v.Topics[i]; {
		case !v.matches(topic.Name) || !v.seesTopic(topic.Name):
		case meta.IsInternal(topic.Name):
			internal = append(internal, topic)
		default:
			listed = append(listed, topic)
		}
	}
	if listed, page.Pager, err = paginate(v, append(listed, internal...)); err != nil {
		return err
	}
	positions := v.Positions(listed...)
	for _, topic := range listed {
		page.Rows = append(page.Rows, weigh(topic, positions))
	}
	return nil
}

// findTopic checks the ACLs first, so that a refusal does not tell whether the topic exists.
func (v *visit) findTopic(name string, operation auth.Operation) (*vitals.Topic, error) {
	for _, needed := range []auth.Operation{auth.Describe, operation} {
		if err := v.caller.Require(needed, auth.Topic(name)); err != nil {
			return nil, err
		}
	}
	topic := v.Topic(name)
	if topic == nil {
		return nil, notFound("there is no topic %.300q", name)
	}
	v.Title = name
	return topic, nil
}

type topicPage struct {
	topicRow
	Readable, SeesSettings bool
	Rows                   []partitionRow
	Pager                  pager
}

type partitionRow struct {
	Index int
	vitals.Partition
	Lead   replica.Standing
	Copies []replicaCell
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
	partitions, pager, err := paginate(v, topic.Partitions)
	if err != nil {
		return err
	}
	positions := v.Positions(topic)
	page := &topicPage{
		topicRow: weigh(topic, positions), Pager: pager,
		Readable: v.caller.May(auth.Read, auth.Topic(name)), SeesSettings: v.caller.May(auth.DescribeConfigs, auth.Topic(name)),
	}
	for i, partition := range partitions {
		row := partitionRow{Index: pager.First - 1 + i, Partition: partition}
		id := partitionOf(topic, row.Index)
		row.Lead = positions.Leader(id)
		for _, node := range slices.Sorted(slices.Values(partition.Replicas)) {
			down := slices.ContainsFunc(v.Nodes, func(n *meta.Node) bool { return n.ID == node && n.Fenced })
			row.Copies = append(row.Copies, row.cell(node, down, positions.Replica(id, node)))
		}
		page.Rows = append(page.Rows, row)
	}
	v.Page = page
	return nil
}

func (p *partitionRow) cell(node ids.Node, down bool, standing replica.Standing) replicaCell {
	c := replicaCell{Standing: standing, Node: node}
	if lead := p.Lead.Bounds; standing.Ready && p.Lead.Ready {
		c.Behind = max(lead.End-standing.Bounds.End, 0)
		c.Share = 100 - percent(int64(c.Behind), int64(lead.End-lead.Start))
	}
	switch {
	case down:
		c.Verdict = verdict{"bad", "down"}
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
		c.Verdict = verdict{"warn", "electable"}
	default:
		c.Verdict = verdict{"warn", "out of sync"}
	}
	return c
}
