package groupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/base/codec"
	"quipu/core/coordinator/share"
)

// shareProtocol is a share group's protocol, and its kind.
const shareProtocol = "share"

// Unsettled counts a share group's records by their state. Only Quipu tells it.
type Unsettled struct {
	InFlight int `json:"in_flight"`
	// Waiting is the sum of the four that follow.
	Waiting    int `json:"waiting"`
	Delayed    int `json:"delayed"`
	BackingOff int `json:"backing_off"`
	BehindKey  int `json:"behind_key"`
	Letters    int `json:"dead_letters_waiting"`
	// Problems say why a dead letter waits, or why a partition is read no further.
	Problems []string `json:"problems"`
}

func (u *Unsettled) add(s *share.Status) {
	u.InFlight, u.Waiting, u.Delayed = u.InFlight+s.InFlight, u.Waiting+s.Waiting(), u.Delayed+s.Delayed
	u.BackingOff, u.BehindKey, u.Letters = u.BackingOff+s.BackingOff, u.BehindKey+s.BehindKey, u.Letters+s.Letters
	for _, problem := range []string{s.LetterProblem, s.Paused} {
		if problem != "" && !slices.Contains(u.Problems, problem) {
			u.Problems = append(u.Problems, problem)
		}
	}
}

func (d *description) isShare() bool { return d != nil && d.Protocol == shareProtocol }

func (d *description) describeShareGroup(ctx context.Context, connection *kgo.Client) error {
	g, err := client.ShareGroup(ctx, connection, d.Group)
	if g == nil {
		return cmp.Or(client.RetriableIfUnanswered(client.APIError(err, "")), error(kerr.GroupIDNotFound))
	}
	d.State, d.Protocol, d.Kind, d.Assignor = g.GroupState, shareProtocol, shareProtocol, g.Assignor
	for _, m := range g.Members {
		assigned := map[string][]int32{}
		m.Assignment.EachPartitions(func(topic string, partitions []int32) { addOwned(assigned, topic, partitions) })
		d.Members = append(d.Members, member{ID: m.MemberID, Client: m.ClientID, Host: m.ClientHost, Partitions: assigned, Protocol: shareProtocol})
	}
	return nil
}

// addShareProgress fills in a share group's partitions and settings. It may fail after it has filled in some.
func (d *description) addShareProgress(ctx context.Context, options *client.Options, connection *kgo.Client) error {
	// A partition without a leader must leave time for the others.
	limited, cancel := context.WithTimeout(ctx, options.Timeout/2)
	defer cancel()
	var topics []kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	err := client.Retry(limited, func() (err error) {
		topics, err = describeShareOffsets(limited, connection, d.Group)
		return err
	})
	if err != nil {
		return fmt.Errorf("fetching the offsets of group %q: %w", d.Group, err)
	}
	if _, own, err := client.GroupSettings(limited, connection, d.Group); err == nil { // a user may lack the right to see them
		d.Settings = own
	}
	all, backlogs := progress{}, map[*partition]int64{}
	for _, topic := range topics {
		for _, answer := range topic.Partitions {
			if failure := client.ErrorForCode(answer.ErrorCode, answer.ErrorMessage); failure != nil {
				err = cmp.Or(err, fmt.Errorf("partition %d of topic %q: %w", answer.Partition, topic.Topic, failure))
			}
			if answer.StartOffset >= 0 {
				p := &partition{Topic: topic.Topic, Partition: answer.Partition, Committed: &answer.StartOffset}
				put(all, p.Topic, p.Partition, p)
				backlogs[p] = answer.Lag
				d.readStatus(p, &answer.UnknownTags)
			}
		}
	}
	err = errors.Join(err, all.fetchLag(limited, connection))
	for p, backlog := range backlogs {
		if p.Lag != nil && backlog >= 0 { // records past the start offset may have been settled
			if p.Missed, *p.Lag = max(backlog-*p.Lag, 0), min(*p.Lag, backlog); *p.Lag == 0 {
				p.LagSeconds = new(0.0)
			}
		}
		p.Backlog, p.Missed = p.Lag, p.Missed+p.removed
		d.Lag += *cmp.Or(p.Lag, new(int64))
	}
	err = errors.Join(err, all.fetchLagSeconds(ctx, options))
	d.Partitions = all.sorted()
	return err
}

func describeShareOffsets(ctx context.Context, connection *kgo.Client, name string) ([]kmsg.DescribeShareGroupOffsetsResponseGroupTopic, error) {
	found := kadm.NewClient(connection).FindGroupCoordinators(ctx, name)[name]
	if found.Err != nil {
		return nil, client.APIError(retryRefusedDial(found.Err), found.ErrMessage)
	}
	request := &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: name}}}
	request.UnknownTags.Set(share.StatusTag, nil)
	response, err := request.RequestWith(ctx, connection.Broker(int(found.NodeID)))
	if err != nil || len(response.Groups) != 1 {
		return nil, client.APIError(kerr.CoordinatorNotAvailable, fmt.Sprintf("node %d gave no answer: %v", found.NodeID, err))
	}
	return response.Groups[0].Topics, client.ErrorForCode(response.Groups[0].ErrorCode, response.Groups[0].ErrorMessage)
}

func (d *description) readStatus(p *partition, tags *kmsg.Tags) {
	tags.Each(func(tag uint32, value []byte) {
		var status share.Status
		if tag != share.StatusTag || codec.Unmarshal(value, &status) != nil {
			return
		}
		if p.removed = status.Stored.Removed; status.HighWatermark >= 0 {
			p.Unsettled, d.Unsettled = &Unsettled{Problems: []string{}}, cmp.Or(d.Unsettled, &Unsettled{Problems: []string{}})
			p.add(&status)
			d.add(&status)
		}
	})
}

// shareHeadlines is headlines for a share group.
func (d *description) shareHeadlines() []string {
	var missed int64
	unknown := 0
	for _, p := range d.Partitions {
		if missed += p.Missed; p.Lag == nil {
			unknown++
		}
	}
	lines := []string{
		fmt.Sprintf("group %s: %s, %s, backlog %d", d.Group, d.State, client.Count(len(d.Members), "member"), d.Lag),
		fmt.Sprint("share group, coordinator ", d.Coordinator),
	}
	if unknown > 0 {
		lines[0] += fmt.Sprintf(" (unknown in %s)", client.Count(unknown, "partition"))
	}
	for _, name := range slices.Sorted(maps.Keys(d.Settings)) {
		lines = append(lines, fmt.Sprintf("  %s=%s", name, d.Settings[name]))
	}
	if u := d.Unsettled; u != nil {
		lines[0] += fmt.Sprintf(", %d in flight, %d waiting", u.InFlight, u.Waiting)
		var causes []string
		for i, count := range []int{u.Delayed, u.BackingOff, u.BehindKey, u.Letters} {
			if count > 0 {
				causes = append(causes, fmt.Sprint(count, []string{" delayed", " in a retry's backoff", " behind a record of the same key", " for a dead letter to be written"}[i]))
			}
		}
		if len(causes) > 0 {
			lines = append(lines, "waiting: "+strings.Join(causes, ", "))
		}
		lines = append(lines, u.Problems...)
	}
	if missed > 0 {
		lines = append(lines, fmt.Sprintf("retention or compaction removed %s that the group had not settled", client.Count(missed, "record")))
	}
	return lines
}

func (d *description) printSharePartitions(cmd *cobra.Command, options *client.Options) error {
	_, err := fmt.Fprintln(cmd.OutOrStdout())
	headings := []any{"TOPIC", "PARTITION", "START", "END", "BACKLOG", "IN-FLIGHT", "WAITING", "OLDEST"}
	return cmp.Or(err, client.PrintRows(cmd, options, d.Partitions, headings, func(p partition) []any {
		var inFlight, waiting any = "", ""
		if p.Unsettled != nil {
			inFlight, waiting = p.InFlight, p.Waiting
		}
		oldest := ""
		if p.LagSeconds != nil && *p.Lag > 0 {
			oldest = fmt.Sprintf("%.1fs", *p.LagSeconds)
		}
		return []any{p.Topic, p.Partition, client.Optional(p.Committed), client.Optional(p.End), client.Optional(p.Lag), inFlight, waiting, oldest}
	}))
}
