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
	Badge    badge
	Internal bool
	// Offsets and Bytes are of the leaders' logs, once addLogSizes has added them up.
	Offsets, Bytes total
}

// newTopicRow needs askNodeStatuses to have been called.
func (req *pageRequest) newTopicRow(topic *monitor.Topic) topicRow {
	worst := req.worstProblemOf(topic)
	return topicRow{Topic: topic, worst: worst, Badge: req.summarizeProblem(worst), Internal: meta.IsInternal(topic.Name)}
}

// Unhealthy reports that something is known to be wrong with one of its partitions.
func (r topicRow) Unhealthy() bool { return r.worst.problem != noProblem }

// compareTopics puts the worst problem first and, among equals, internal topics last.
func compareTopics(a, b topicRow) int {
	return cmp.Or(cmp.Compare(b.worst.problem, a.worst.problem), trueFirst(!a.Internal, !b.Internal), cmp.Compare(b.worst.partitions, a.worst.partitions))
}

func (r *topicRow) addLogSizes(states survey.ReplicaStates) {
	for i := range r.Partitions {
		leader := states.Leader(r.Partition(i))
		r.Offsets.add(int64(leader.Bounds.HighWatermark-leader.Bounds.LogStartOffset), leader.Ready)
		r.Bytes.add(leader.Bytes, leader.Ready)
	}
}

type topicsPage struct {
	Head []heading
	Rows []topicRow
	// Unhealthy counts those on all pages.
	Unhealthy int
	Pager     pager
}

func (req *pageRequest) buildTopicsPage() (err error) {
	page := &topicsPage{}
	req.Title, req.Page = "Topics", page
	req.askNodeStatuses()
	for i := range req.Topics {
		if topic := &req.Topics[i]; req.matchesSearch(topic.Name) && req.mayDescribeTopic(topic.Name) {
			row := req.newTopicRow(topic)
			if page.Rows = append(page.Rows, row); row.Unhealthy() {
				page.Unhealthy++
			}
		}
	}
	slices.SortStableFunc(page.Rows, compareTopics)
	bySize := req.sortsBy("offsets", "size") // otherwise only one page's topics need measuring
	if bySize {
		req.measureTopics(page.Rows)
	}
	if page.Head, err = sortRows(req, "sort", page.Rows, req.topicColumns()); err != nil {
		return err
	}
	if page.Rows, page.Pager, err = paginate(req, page.Rows); err == nil && !bySize {
		req.measureTopics(page.Rows)
	}
	return err
}

func (req *pageRequest) measureTopics(rows []topicRow) {
	var listed []*monitor.Topic
	for _, row := range rows {
		listed = append(listed, row.Topic)
	}
	states := req.ReplicaStates(listed...)
	for i := range rows {
		rows[i].addLogSizes(states)
	}
}

// findTopic checks the ACLs first, so that a denied request does not learn whether the topic exists.
func (req *pageRequest) findTopic(name string, operation auth.Operation) (*monitor.Topic, error) {
	for _, needed := range []auth.Operation{auth.Describe, operation} {
		if err := req.caller.Require(needed, auth.Topic(name)); err != nil {
			return nil, err
		}
	}
	topic := req.Topic(name)
	if topic == nil {
		return nil, notFound("there is no topic %.300q", name)
	}
	req.Title = name
	return topic, nil
}
