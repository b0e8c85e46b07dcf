package console

import (
	"fmt"
	"slices"

	"quipu/core/api/monitor"
	"quipu/core/cluster/meta"
	"quipu/node/internal/survey"
)

// maxUnhealthy is how many topics in trouble the overview names.
const maxUnhealthy = 12

type overviewPage struct {
	Badge badge
	survey.Health
	Topics int
	// Unhealthy has the worst topics, and MoreUnhealthy counts the rest.
	Unhealthy     []topicRow
	MoreUnhealthy int
	Nodes         []nodeRow
	Head          []heading
	// Charts is empty, and so are the nodes' statuses, unless the caller may describe the cluster.
	Charts []chart
}

type nodeRow struct {
	*meta.Node
	Badge badge
	// Status is nil if it is not known.
	Status *monitor.Status
}

func (req *pageRequest) buildOverviewPage() (err error) {
	page := &overviewPage{}
	req.Title, req.Page = "Cluster", page
	req.askNodeStatuses()
	var overall worstProblem
	for i := range req.Topics {
		if topic := &req.Topics[i]; req.mayDescribeTopic(topic.Name) {
			page.Count(topic)
			page.Topics++
			if row := req.newTopicRow(topic); row.Unhealthy() {
				overall.add(row.worst)
				page.Unhealthy = append(page.Unhealthy, row)
			}
		}
	}
	slices.SortStableFunc(page.Unhealthy, compareTopics)
	page.Unhealthy, page.MoreUnhealthy = page.Unhealthy[:min(len(page.Unhealthy), maxUnhealthy)], max(len(page.Unhealthy)-maxUnhealthy, 0)
	page.Badge = req.summarizeProblem(overall)
	for _, node := range req.Nodes {
		row := req.newNodeRow(node)
		page.Nodes = append(page.Nodes, row)
		// Partitions that are short of replicas say more than the node that they miss.
		if overall.problem < underReplicated && row.Badge.worseThan(page.Badge) {
			page.Badge = badge{row.Badge.Level, fmt.Sprintf("node %d: %s", node.ID, row.Badge.Text)}
		}
	}
	if req.LostController() {
		page.Badge = badge{"bad", "no controller"}
	}
	if req.SeesCluster() {
		page.Charts = req.trafficCharts()
	}
	page.Head, err = sortRows(req, "sort", page.Nodes, req.nodeColumns())
	return err
}

func (req *pageRequest) trafficCharts() []chart {
	rates := req.history.Rates()
	charts := []chart{
		req.newChart("Records in", rates.RecordsIn, perSecond(short)),
		req.newChart("Bytes in", rates.BytesIn, perSecond(size)),
		req.newChart("Bytes out", rates.BytesOut, perSecond(size)),
	}
	if slices.ContainsFunc(req.Nodes, func(node *meta.Node) bool { return !node.Fenced && req.Unreachable(node.ID) }) {
		for i := range charts {
			charts[i].Title += ", at the nodes that answer"
		}
	}
	return charts
}

func (req *pageRequest) newNodeRow(node *meta.Node) nodeRow {
	row, answer := nodeRow{Node: node, Badge: badge{"good", "up"}}, req.statuses[node.ID]
	if answer.Failure == "" && req.SeesCluster() {
		row.Status = &answer.Status
	}
	switch {
	case node.Fenced && node.ID == req.Self:
		row.Badge = badge{"bad", "fenced"}
	case node.Fenced:
		row.Badge = badge{"bad", "down"}
	case node.InControlledShutdown:
		row.Badge = badge{"warn", "stopping"}
	case answer.Failure != "":
		row.Badge = badge{"bad", "not answering"}
	case answer.Status.Disk.Full:
		row.Badge = badge{"bad", "disk full"}
	case answer.Status.Failed > 0:
		row.Badge = badge{"bad", plural(answer.Status.Failed, "failed replica")}
	}
	return row
}
