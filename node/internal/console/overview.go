package console

import (
	"fmt"
	"slices"

	"quipu/core/api/monitor"
	"quipu/core/cluster/meta"
	"quipu/node/internal/survey"
)

// maxTroubled is how many topics in trouble the overview names.
const maxTroubled = 12

type overviewPage struct {
	Verdict badge
	survey.Health
	Topics int
	// Troubled has the worst topics, and MoreTroubled counts the rest.
	Troubled     []topicRow
	MoreTroubled int
	Nodes        []nodeRow
	// Charts is empty, and so are the nodes' statuses, unless the caller may describe the cluster.
	Charts []chart
}

type nodeRow struct {
	*meta.Node
	Verdict badge
	// Status is nil if it is not known.
	Status *monitor.Status
}

func (v *pageRequest) buildOverviewPage() {
	page := &overviewPage{}
	v.Title, v.Page = "Cluster", page
	v.askNodeStatuses()
	var overall worstProblem
	for i := range v.Topics {
		if topic := &v.Topics[i]; v.mayDescribeTopic(topic.Name) {
			page.Count(topic)
			page.Topics++
			if row := v.newTopicRow(topic); row.Troubled() {
				overall.add(row.worst)
				page.Troubled = append(page.Troubled, row)
			}
		}
	}
	slices.SortStableFunc(page.Troubled, compareTopics)
	page.Troubled, page.MoreTroubled = page.Troubled[:min(len(page.Troubled), maxTroubled)], max(len(page.Troubled)-maxTroubled, 0)
	page.Verdict = v.summarizeProblem(overall)
	for _, node := range v.Nodes {
		row := v.newNodeRow(node)
		page.Nodes = append(page.Nodes, row)
		// Partitions that are short of replicas say more than the node that they miss.
		if overall.problem < underReplicated && row.Verdict.worseThan(page.Verdict) {
			page.Verdict = badge{row.Verdict.Level, fmt.Sprintf("node %d: %s", node.ID, row.Verdict.Words)}
		}
	}
	if v.LostController() {
		page.Verdict = badge{"bad", "no controller"}
	}
	if v.SeesCluster() {
		page.Charts = v.trafficCharts()
	}
}

func (v *pageRequest) trafficCharts() []chart {
	rates := v.history.Rates()
	charts := []chart{
		v.newChart("Records in", rates.RecordsIn, perSecond(short)),
		v.newChart("Bytes in", rates.BytesIn, perSecond(size)),
		v.newChart("Bytes out", rates.BytesOut, perSecond(size)),
	}
	if slices.ContainsFunc(v.Nodes, func(node *meta.Node) bool { return !node.Fenced && v.Unreachable(node.ID) }) {
		for i := range charts {
			charts[i].Title += ", at the nodes that answer"
		}
	}
	return charts
}

func (v *pageRequest) newNodeRow(node *meta.Node) nodeRow {
	row, answer := nodeRow{Node: node, Verdict: badge{"good", "up"}}, v.statuses[node.ID]
	if answer.Failure == "" && v.SeesCluster() {
		row.Status = &answer.Status
	}
	switch {
	case node.Fenced && node.ID == v.Self:
		row.Verdict = badge{"bad", "fenced"}
	case node.Fenced:
		row.Verdict = badge{"bad", "down"}
	case node.InControlledShutdown:
		row.Verdict = badge{"warn", "stopping"}
	case answer.Failure != "":
		row.Verdict = badge{"bad", "not answering"}
	case answer.Status.Disk.Full:
		row.Verdict = badge{"bad", "disk full"}
	case answer.Status.Failed > 0:
		row.Verdict = badge{"bad", plural(answer.Status.Failed, "failed replica")}
	}
	return row
}
