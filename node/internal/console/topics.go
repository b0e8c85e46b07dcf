package console

import (
	"cmp"
	"slices"

	"quipu/core/api/monitor"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/auth"
	"quipu/node/internal/survey"
)

type topicRow struct {
	*monitor.Topic
	worst    worstProblem
	Verdict  badge
	Internal bool
	// Offsets and Bytes are of the leaders' logs, once weigh has added them up.
	Offsets, Bytes total
}

// newTopicRow is for after askNodeStatuses.
func (v *pageRequest) newTopicRow(topic *monitor.Topic) topicRow {
	worst := v.worstProblemOf(topic)
	return topicRow{Topic: topic, worst: worst, Verdict: v.summarizeProblem(worst), Internal: meta.IsInternal(topic.Name)}
}

// Troubled reports that something is known to be wrong with one of its partitions.
func (r topicRow) Troubled() bool { return r.worst.problem != noProblem }

// compareTopics puts the worst trouble first and, among equals, internal topics last.
func compareTopics(a, b topicRow) int {
	return cmp.Or(cmp.Compare(b.worst.problem, a.worst.problem), trueFirst(!a.Internal, !b.Internal), cmp.Compare(b.worst.partitions, a.worst.partitions))
}

func (r *topicRow) addLogSizes(positions survey.ReplicaStates) {
	for i := range r.Partitions {
		leader := positions.Leader(r.Partition(i))
		r.Offsets.add(int64(leader.Bounds.HighWatermark-leader.Bounds.LogStartOffset), leader.Ready)
		r.Bytes.add(leader.Bytes, leader.Ready)
	}
}

type topicsPage struct {
	Rows []topicRow
	// Troubled counts those on all pages.
	Troubled int
	Pager    pager
}

func (v *pageRequest) buildTopicsPage() (err error) {
	page := &topicsPage{}
	v.Title, v.Page = "Topics", page
	v.askNodeStatuses()
	for i := range v.Topics {
		if topic := &v.Topics[i]; v.matchesSearch(topic.Name) && v.mayDescribeTopic(topic.Name) {
			row := v.newTopicRow(topic)
			if page.Rows = append(page.Rows, row); row.Troubled() {
				page.Troubled++
			}
		}
	}
	slices.SortStableFunc(page.Rows, compareTopics)
	if page.Rows, page.Pager, err = paginate(v, page.Rows); err != nil {
		return err
	}
	var listed []*monitor.Topic
	for _, row := range page.Rows {
		listed = append(listed, row.Topic)
	}
	positions := v.ReplicaStates(listed...)
	for i := range page.Rows {
		page.Rows[i].addLogSizes(positions)
	}
	return nil
}

// findTopic checks the ACLs first, so that a refusal does not tell whether the topic exists.
func (v *pageRequest) findTopic(name string, operation auth.Operation) (*monitor.Topic, error) {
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
