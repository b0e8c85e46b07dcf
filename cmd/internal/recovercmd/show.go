package recovercmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/recovery"
)

type row struct {
	Topic     string        `json:"topic"`
	Partition int32         `json:"partition"`
	State     recovery.Fate `json:"state"`
	On        []int32       `json:"surviving_copies"`
	// EndOffset is null unless one of those copies is in the folders that were given.
	EndOffset *ids.Offset `json:"end_offset"`
}

// meanings has a table's cell for each fate, and the sentence that sums up its partitions.
var meanings = []struct {
	fate           recovery.Fate
	cell, sentence string
}{
	{recovery.InSync, "records written later, if any", "a survivor was in sync, as far as this metadata goes. If the others ran on without it, what they took is lost"},
	{recovery.Behind, "its last records", "the survivors' copies were out of sync, so acknowledged records are probably lost"},
	{recovery.Unknown, "this log, which is set aside", "a survivor has a log that this metadata does not give it, and sets that aside; quipu log dump can still read it"},
	{recovery.Gone, "everything", "no survivor has a copy, so all records are lost. Such a partition comes back empty once its nodes are replaced"},
}

// show prints the partitions on standard output, and the rest on standard error.
func show(cmd *cobra.Command, plan *recovery.Plan, json bool, remarks []string) error {
	cmd.PrintErrf("cluster %s, whose voters are %v\n", plan.Image.ClusterID, plan.Image.Voters)
	for _, f := range plan.Folders {
		if m := f.Metadata; m != nil {
			cmd.PrintErrf("%s is node %d's, and its metadata ends at term %d, index %d\n", f.Name, f.Node, m.LastTerm, m.LastIndex)
		} else {
			cmd.PrintErrf("%s is node %d's, and only its logs count: %v\n", f.Name, f.Node, f.NoMetadata)
		}
		if m := f.Metadata; m != nil && m.SupersededBy.Count > m.Recovery.Count {
			cmd.PrintErrf("the cluster was already %v, without node %d: go on only if all of that cluster is gone too\n", m.SupersededBy, f.Node)
		}
	}
	outcomes := plan.Outcomes()
	if err := printOutcomes(cmd, outcomes, json); err != nil {
		return err
	}
	for _, meaning := range meanings {
		if count := len(slices.DeleteFunc(slices.Clone(outcomes), func(o recovery.Outcome) bool { return o.Fate != meaning.fate })); count > 0 {
			cmd.PrintErrf("%s: %s\n", client.Count(count, "partition"), meaning.sentence)
		}
	}
	if slices.ContainsFunc(outcomes, func(o recovery.Outcome) bool { return meta.IsInternal(o.Topic) && o.Fate != recovery.InSync }) {
		cmd.PrintErrln("internal topics are among them, so committed offsets may go back or be lost, and transactions may be left open")
	}
	cmd.PrintErrln("changes to topics, settings, users and ACLs that this metadata lacks are lost")
	if len(plan.Lost) > 0 {
		cmd.PrintErrf("gone for good: %s. If one still has its data folder, give that too, or name it with --survivors\n", ids.FormatNodes(plan.Lost))
		cmd.PrintErrln("until they are replaced, a partition that sets no min.insync.replicas takes acks=all writes on the copies that are left")
	}
	if level := plan.Image.Level(); level < feature.VoterChanges {
		cmd.PrintErrf("the feature level rises from %d to %d, so an older release will refuse these folders\n", level, feature.VoterChanges)
	}
	for _, remark := range append(remarkOnMajority(plan), remarks...) {
		cmd.PrintErrln(remark)
	}
	return nil
}

// remarkOnMajority is no refusal, since a folder that is on another machine may have lost its metadata.
func remarkOnMajority(plan *recovery.Plan) []string {
	voters := votersAmong(plan, plan.Survivors)
	if len(plan.Survivors) == len(plan.Folders) || len(voters) < 2 || 2*len(voters) <= len(plan.Image.Voters) {
		return nil
	}
	return []string{fmt.Sprintf("%s are a majority of the voters: if each has its own metadata, start them instead, which loses nothing", ids.FormatNodes(voters))}
}

// printOutcomes leaves the internal topics' many partitions out of the table, unless they are at risk.
func printOutcomes(cmd *cobra.Command, outcomes []recovery.Outcome, json bool) error {
	var rows []row
	for _, o := range outcomes {
		r := row{Topic: o.Topic, Partition: o.Index, State: o.Fate, On: []int32{}}
		for _, node := range o.On {
			r.On = append(r.On, int32(node))
		}
		if o.EndOffset != ids.NoOffset {
			r.EndOffset = &o.EndOffset
		}
		if json || !meta.IsInternal(o.Topic) || o.Fate != recovery.InSync {
			rows = append(rows, r)
		}
	}
	if len(rows) == 0 {
		return nil
	}
	cells := map[recovery.Fate]string{}
	for _, meaning := range meanings {
		cells[meaning.fate] = meaning.cell
	}
	return client.PrintRows(cmd, &client.Options{JSON: json}, rows, []any{"TOPIC", "PARTITION", "COPY ON", "END OFFSET", "LOSES"}, func(r row) []any {
		return []any{r.Topic, r.Partition, r.On, client.Optional(r.EndOffset), cells[r.State]}
	})
}

// nextSteps is the rest of the runbook, for these nodes.
func nextSteps(plan *recovery.Plan) string {
	var text strings.Builder
	voter := plan.Folders[0].Node
	fmt.Fprintf(&text, "node %d is the only voter from its next start. Now:\n- start it, with the flags that it had\n", voter)
	for _, node := range plan.Survivors {
		if !slices.ContainsFunc(plan.Folders, func(f *recovery.Folder) bool { return f.Node == node }) {
			fmt.Fprintf(&text, "- on node %d, move \"meta\" out of the data folder, and start it\n", node)
		} else if node != voter {
			fmt.Fprintf(&text, "- start node %d\n", node)
		}
	}
	if len(plan.Lost) > 0 {
		fmt.Fprintf(&text, "- once it runs, start %s with an empty data folder, and with node %d in --voters\n", ids.FormatNodes(plan.Lost), voter)
	}
	text.WriteString("- run `quipu node promote ID` for each node that is to vote, and restart the clients\n")
	return text.String()
}
