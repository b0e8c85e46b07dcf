package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
)

// listing is what --dry-run prints.
type listing struct {
	Topics []listedTopic `json:"topics"`
	Groups []string      `json:"groups"`
	ACLs   int           `json:"acls"`
	Quotas int           `json:"quotas"`
	// Users are those whose passwords come along.
	Users     []string `json:"users"`
	NotCopied []string `json:"not_copied"`
	// MissingAPIs are served by the source, and not by the target.
	MissingAPIs []string `json:"missing_apis"`
}

type listedTopic struct {
	Name       string `json:"name"`
	Partitions int32  `json:"partitions"`
	// Offsets counts those that are left to copy. Markers, aborted records and compaction's gaps have some of them.
	Offsets int64 `json:"offsets"`
	// Action is create, fill, resume, skip or refuse.
	Action string `json:"action"`
}

// listOnly changes nothing. It fails, after the listing, if a mirror would.
func (m *mirror) listOnly(ctx context.Context) error {
	s, err := m.takeSample(ctx)
	if err != nil {
		return err
	} else if len(s.Topics) == 0 && m.topics.Given() {
		return m.errNothingSelected()
	} else if len(s.Topics) == 0 {
		m.out.say("%v", m.errNothingSelected())
	}
	targets, refused := m.target.Check(ctx, s.Topics)
	refusal, isRefusal := errors.AsType[*transfer.RefusalError](refused)
	if refused != nil && !isRefusal {
		return refused
	} else if refused == nil {
		refusal = new(transfer.RefusalError)
	}
	l := &listing{Topics: []listedTopic{}, Groups: []string{}, Users: []string{}, MissingAPIs: []string{}, ACLs: len(s.ACLs), NotCopied: append([]string{}, s.NotCopied...)}
	if err := m.listTopics(ctx, l, s, targets, refusal); err != nil {
		return err
	}
	for _, g := range s.Groups {
		l.Groups = append(l.Groups, g.Name)
	}
	if err := m.WithinTimeout(ctx, func(ctx context.Context) error { return m.listRest(ctx, l) }); err != nil {
		return err
	}
	if m.JSON {
		err = client.PrintJSON(m.out.cmd.OutOrStdout(), l)
	} else {
		err = m.printListing(l)
	}
	return errors.Join(err, refused)
}

func (m *mirror) listTopics(ctx context.Context, l *listing, s *sample, targets map[string]*transfer.Copy, refusal *transfer.RefusalError) error {
	var resumed []transfer.Partition
	for _, topic := range s.Topics {
		listed := listedTopic{Name: topic.Name, Partitions: topic.Partitions, Action: "resume"}
		switch c := targets[topic.Name]; {
		case refusal.Refuses(topic.Name):
			listed.Action = "refuse"
		case c == nil:
			listed.Action = "create"
		case c.Finished():
			listed.Action = "skip"
		case c.Origin() == "":
			listed.Action = "fill"
		default:
			resumed = append(resumed, transfer.PartitionsOf(transfer.Topic{Name: topic.Name, Partitions: c.Partitions})...)
		}
		l.Topics = append(l.Topics, listed)
	}
	copied, err := m.target.Spans(ctx, resumed)
	for i, topic := range s.Topics {
		for _, p := range transfer.PartitionsOf(topic) {
			if span := s.spans[p]; l.Topics[i].Action != "skip" {
				l.Topics[i].Offsets += int64(max(span.Stable-max(span.Start, copied[p].End), 0))
			}
		}
	}
	return err
}

func (m *mirror) listRest(ctx context.Context, l *listing) error {
	users, quotas, unread, err := m.readAccounts(ctx)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	l.Quotas, l.NotCopied = len(quotas), append(l.NotCopied, unread...)
	for _, user := range users {
		if len(user.Credentials) > 0 {
			l.Users = append(l.Users, user.Name)
		} else {
			l.NotCopied = append(l.NotCopied, userWithoutPassword(user.Name))
		}
	}
	for _, quota := range quotas {
		if !isServedQuota(quota.Key, slices.Collect(maps.Keys(quota.Entity))) {
			l.Quotas, l.NotCopied = l.Quotas-1, append(l.NotCopied, fmt.Sprintf("quota %v: Quipu has none of this kind", quota))
		}
	}
	l.NotCopied = append(l.NotCopied, "the brokers' own settings, and users that are in the brokers' files or elsewhere outside the cluster",
		"producer ids, open transactions and groups' members: each client starts anew")
	offered, err := m.source.APIs(ctx)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	served, err := m.target.APIs(ctx)
	for _, key := range slices.Sorted(maps.Keys(offered)) {
		if name := kmsg.NameForKey(key.Int16()); !served[key] && name != "Unknown" {
			l.MissingAPIs = append(l.MissingAPIs, name)
		} else if !served[key] {
			l.MissingAPIs = append(l.MissingAPIs, fmt.Sprint("API ", key.Int16()))
		}
	}
	return err
}

func isServedQuota(key string, entityTypes []string) bool {
	return slices.Contains([]string{"producer_byte_rate", "consumer_byte_rate", "request_percentage"}, key) && !slices.Contains(entityTypes, "ip")
}

func (m *mirror) printListing(l *listing) error {
	out := m.out.cmd.OutOrStdout()
	table := client.NewTable(out, "TOPIC", "PARTITIONS", "OFFSETS", "ACTION")
	for _, t := range l.Topics {
		table.Row(t.Name, t.Partitions, t.Offsets, t.Action)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	named := func(noun string, names []string) string {
		return strings.TrimSuffix(client.Count(len(names), noun)+": "+strings.Join(names, ", "), ": ")
	}
	lines := []string{"", "Also copied:", "  the offsets of " + named("group", l.Groups), "  " + named("user", l.Users),
		"  " + client.Count(l.ACLs, "ACL") + ", which the target takes only if its clients log in", "  " + client.Count(l.Quotas, "quota"), "", "Not copied:"}
	for _, line := range l.NotCopied {
		lines = append(lines, "  "+line)
	}
	if len(l.MissingAPIs) > 0 {
		lines = append(lines, "", "APIs that the source serves and Quipu does not:", "  "+strings.Join(l.MissingAPIs, ", "))
	}
	for i := range lines {
		lines[i] = client.Safe(lines[i])
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}
