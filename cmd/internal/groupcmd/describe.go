package groupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

func newDescribe(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "describe GROUP",
		Short: "Show a group's members, each partition's owner and lag, and why it last rebalanced",
		Long: `Show a group's members, each partition's owner and lag, and why it last rebalanced.

LAG counts the offsets from the group's commit to the end of the partition,
without those that have been deleted. SECONDS is the age of the first record
among them. A partition without a commit has neither, and all that it holds is
reported as its backlog. Replays of dead letters count from their start.
A commit past the end has a lag of 0, and gets a remark. While a group of the
consumer protocol has classic members, PROTOCOL says which they are.

A share group shows its own settings, and why a dead letter waits. Its BACKLOG
counts the offsets that are not settled, and OLDEST is the age of the first, at
START. Members hold those IN-FLIGHT. Those WAITING are delayed, in a backoff,
behind their key, or not yet written as dead letters. A leader reads ahead only
as far as members need, so more of the backlog may turn out to wait.`,
		Example: "  quipu group describe billing\n  quipu group describe billing --json | jq .lag",
		Args:    client.One("group"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				d, err := describe(ctx, options, connection, args[0])
				if d == nil {
					return err
				}
				if options.JSON {
					return cmp.Or(client.PrintJSON(cmd.OutOrStdout(), d), err)
				}
				return cmp.Or(d.print(cmd, options), err)
			})
		},
	}
}

// describe may return an error beside a description in which some lag is unknown.
func describe(ctx context.Context, options *client.Options, connection *kgo.Client, name string) (*description, error) {
	d, err := describeMembers(ctx, connection, name)
	if d == nil {
		return nil, cmp.Or(err, errNoGroup(name))
	}
	if d.isShare() {
		return d, d.addShareProgress(ctx, options, connection)
	}
	offsets, workerTopics, err := fetchCommittedOffsets(ctx, connection, name, false)
	if err != nil {
		return nil, err
	}
	all := newProgress(d.Members, offsets)
	// A partition without a leader must leave time for the others.
	limited, cancel := context.WithTimeout(ctx, options.Timeout/2)
	defer cancel()
	err = errors.Join(all.addReplays(limited, connection, name, workerTopics), all.fetchLag(limited, connection), all.fetchLagSeconds(ctx, options))
	d.Partitions = all.sorted()
	for _, p := range d.Partitions {
		d.Lag += *cmp.Or(p.Lag, new(int64))
	}
	return d, err
}

func (d *description) print(cmd *cobra.Command, options *client.Options) error {
	out := cmd.OutOrStdout()
	headlines, printPartitions := d.headlines, d.printPartitions
	if d.isShare() {
		headlines, printPartitions = d.shareHeadlines, d.printSharePartitions
	}
	for _, line := range headlines() {
		if _, err := fmt.Fprintln(out, client.Safe(line)); err != nil {
			return err
		}
	}
	if len(d.Partitions) > 0 {
		if err := printPartitions(cmd, options); err != nil {
			return err
		}
	}
	if len(d.Members) == 0 {
		return nil
	}
	_, err := fmt.Fprintln(out)
	headings := []any{"MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"}
	if slices.ContainsFunc(d.Members, func(m member) bool { return m.Protocol != d.Protocol }) {
		headings = append(headings, "PROTOCOL")
	}
	return cmp.Or(err, client.PrintRows(cmd, options, d.Members, headings, func(m member) []any {
		count := 0
		for _, partitions := range m.Partitions {
			count += len(partitions)
		}
		work := map[bool]any{true: "idle", false: count}[m.Idle]
		return []any{m.ID, client.Optional(m.Instance), m.Client, strings.TrimPrefix(m.Host, "/"), work, m.Protocol}[:len(headings)]
	}))
}

func (d *description) printPartitions(cmd *cobra.Command, options *client.Options) error {
	names := map[string]string{}
	for _, m := range d.Members {
		names[m.ID] = m.name()
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout())
	headings := []any{"TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "SECONDS", "OWNER"}
	return cmp.Or(err, client.PrintRows(cmd, options, d.Partitions, headings, func(p partition) []any {
		seconds := ""
		if p.LagSeconds != nil {
			seconds = fmt.Sprintf("%.1f", *p.LagSeconds)
		}
		return []any{p.Topic, p.Partition, client.Optional(p.Committed), client.Optional(p.End), client.Optional(p.Lag), seconds, names[*cmp.Or(p.Owner, new(""))]}
	}))
}

func (d *description) headlines() []string {
	var idle, unknown, uncommitted, beyond int
	var missed, backlog int64
	for _, m := range d.Members {
		if m.Idle {
			idle++
		}
	}
	for _, p := range d.Partitions {
		if missed += p.Missed; p.Lag == nil {
			unknown++
		}
		if p.Committed != nil && p.End != nil && *p.Committed > *p.End {
			beyond++
		}
		if p.Backlog != nil {
			uncommitted, backlog = uncommitted+1, backlog+*p.Backlog
		}
	}
	members := client.Count(len(d.Members), "member")
	if idle > 0 {
		members += fmt.Sprintf(" (%d idle)", idle)
	}
	lag := fmt.Sprint("lag ", d.Lag)
	if unknown > 0 {
		lag += fmt.Sprintf(" (unknown in %s)", client.Count(unknown, "partition"))
	}
	protocol := d.Protocol + " protocol"
	if d.Assignor != "" {
		protocol += ", assignor " + d.Assignor
	}
	lines := []string{
		fmt.Sprintf("group %s: %s, %s, %s", d.Group, d.State, members, lag),
		fmt.Sprintf("%s, coordinator %d", protocol, d.Coordinator),
	}
	if d.Rebalance != nil {
		ago := max(time.Since(d.Rebalance.Time), 0).Round(time.Second)
		lines = append(lines, fmt.Sprintf("last rebalance %v ago: %s", ago, d.Rebalance.Reason))
	}
	if missed > 0 {
		lines = append(lines, fmt.Sprintf("retention or a deletion removed %s that the group had not reached", client.Count(missed, "record")))
	}
	if beyond > 0 {
		lines = append(lines, fmt.Sprintf("the commit is past the end in %s, so the group may skip records: `quipu group reset` moves it", client.Count(beyond, "partition")))
	}
	if backlog > 0 {
		lines = append(lines, fmt.Sprintf("a backlog of %s in %s without a commit", client.Count(backlog, "record"), client.Count(uncommitted, "partition")))
	}
	return lines
}
