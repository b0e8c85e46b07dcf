package console

import (
	"fmt"

	"quipu/core/auth"
	"quipu/core/meta"
	"quipu/core/vitals"
	"quipu/node/internal/survey"
)

// maxTroubled is how many topics in trouble the overview names.
const maxTroubled = 12

// A verdict is a few words on how something is. Its Level is a class of the style sheet.
type verdict struct{ Level, Words string }

type overviewPage struct {
	Verdict verdict
	survey.Health
	Topics, Up int
	Troubled   []topicRow
	Nodes      []nodeRow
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
	for i := range v.Topics {
		if topic := &v.Topics[i]; v.seesTopic(topic.Name) {
			page.Count(topic)
			page.Topics++
			if row := newTopicRow(topic); row.Verdict.Level != "good" && len(page.Troubled) < maxTroubled {
				page.Troubled = append(page.Troubled, row)
			}
		}
	}
	var answers survey.Answers
	if v.caller.May(auth.Describe, auth.Cluster) {
		answers = v.AskAll(vitals.Question{Status: true})
		rates := v.history.Rates()
		page.Charts = []chart{
			newChart("Records in", rates.RecordsIn, perSecond(short)),
			newChart("Bytes in", rates.BytesIn, perSecond(size)),
			newChart("Bytes out", rates.BytesOut, perSecond(size)),
		}
	}
	page.Verdict = judge(page.Health)
	for _, node := range v.Nodes {
		row := newNodeRow(node, answers[node.ID])
		if page.Nodes = append(page.Nodes, row); node.Available() {
			page.Up++
		}
		if page.Verdict.Level == "good" && row.Verdict.Level != "good" {
			page.Verdict = verdict{row.Verdict.Level, fmt.Sprintf("node %d: %s", node.ID, row.Verdict.Words)}
		}
	}
	if v.Controller < 0 {
		page.Verdict = verdict{"bad", "this node knows no controller, so what it shows may be out of date"}
	}
}

// newNodeRow takes a nil answer for a node that was not asked.
func newNodeRow(node *meta.Node, answer *vitals.Answer) nodeRow {
	row := nodeRow{Node: node, Verdict: verdict{"good", "up"}}
	if answer != nil && answer.Failure == "" {
		row.Status = &answer.Status
	}
	switch {
	case node.Fenced:
		row.Verdict = verdict{"bad", "down"}
	case node.Stopping:
		row.Verdict = verdict{"warn", "stopping"}
	case answer == nil:
	case answer.Failure != "":
		row.Verdict = verdict{"warn", "not answering"}
	case answer.Status.Disk.Full:
		row.Verdict = verdict{"bad", "disk full"}
	case answer.Status.Failed > 0:
		row.Verdict = verdict{"bad", plural(answer.Status.Failed, "failed replica")}
	}
	return row
}

// judge names the worst trouble among some partitions.
func judge(h survey.Health) verdict {
	switch {
	case h.Offline > 0:
		return verdict{"bad", plural(h.Offline, "partition") + " offline"}
	case h.UnderMinISR > 0:
		return verdict{"bad", plural(h.UnderMinISR, "partition") + " under min ISR"}
	case h.UnderReplicated > 0:
		return verdict{"warn", plural(h.UnderReplicated, "partition") + " under-replicated"}
	case h.Moving > 0:
		return verdict{"busy", plural(h.Moving, "partition") + " moving"}
	}
	return verdict{"good", "healthy"}
}
