package console

import (
	"fmt"
	"slices"

	"quipu/core/meta"
	"quipu/core/vitals"
	"quipu/node/internal/survey"
)

// maxTroubled is how many topics in trouble the overview names.
const maxTroubled = 12

type overviewPage struct {
	Verdict verdict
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
	Verdict verdict
	// Status is nil if it is not known.
	Status *vitals.Status
}

func (v *visit) overview() {
	page := &overviewPage{}
	v.Title, v.Page = "Cluster", page
	v.askNodes()
	var overall worst
	for i := range v.Topics {
		if topic := &v.Topics[i]; v.seesTopic(topic.Name) {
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
	page.Verdict = v.judge(overall)
	for _, node := range v.Nodes {
		row := v.newNodeRow(node)
		page.Nodes = append(page.Nodes, row)
		// Partitions that are short of replicas say more than the node that they miss.
		if overall.trouble < underReplicated && row.Verdict.worseThan(page.Verdict) {
			page.Verdict = verdict{row.Verdict.Level, fmt.Sprintf("node %d: %s", node.ID, row.Verdict.Words)}
		}
	}
	if v.LostController() {
		page.Verdict = verdict{"bad", "no controller"}
	}
	if v.SeesCluster() {
		page.Charts = v.trafficCharts()
	}
}

func (v *visit) trafficCharts() []chart {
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

func (v *visit) newNodeRow(node *meta.Node) nodeRow {
	row, answer := nodeRow{Node: node, Verdict: verdict{"good", "up"}}, v.statuses[node.ID]
	if answer.Failure == "" && v.SeesCluster() {
		row.Status = &answer.Status
	}
	switch {
	case node.Fenced && node.ID == v.Self:
		row.Verdict = verdict{"bad", "fenced"}
	case node.Fenced:
		row.Verdict = verdict{"bad", "down"}
	case node.Stopping:
		row.Verdict = verdict{"warn", "stopping"}
	case answer.Failure != "":
		row.Verdict = verdict{"bad", "not answering"}
	case answer.Status.Disk.Full:
		row.Verdict = verdict{"bad", "disk full"}
	case answer.Status.Failed > 0:
		row.Verdict = verdict{"bad", plural(answer.Status.Failed, "failed replica")}
	}
	return row
}
