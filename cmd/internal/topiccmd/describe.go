package topiccmd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/api/admin"
)

// offsetsTimeout bounds the wait for offsets. People describe a topic when it is
// in trouble, and would rather see the rest than wait for a leader.
const offsetsTimeout = 5 * time.Second

type description struct {
	summary
	Details  []partition       `json:"partition_details"`
	Settings map[string]string `json:"settings"`
	sources  map[string]string
}

type partition struct {
	Partition   int32   `json:"partition"`
	Leader      int32   `json:"leader"` // -1 if there is none
	LeaderEpoch int32   `json:"leader_epoch"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
	Start       *int64  `json:"start_offset"` // nil if the leader did not say
	End         *int64  `json:"end_offset"`
	// Waits says why there is no leader, if the node tells.
	Waits string `json:"waits,omitempty"`
}

type describe struct {
	*client.Options
	all bool
}

func newDescribe(options *client.Options) *cobra.Command {
	d := &describe{Options: options}
	cmd := &cobra.Command{
		Use:   "describe TOPIC...",
		Short: "Show topics' partitions, replicas, offsets and settings",
		Long: `Show each partition's leader, replicas and offsets, and the settings that the topic has of its own.

START is the oldest offset kept, and END is the one after the newest committed record.
They are ? if the leader does not answer. Without a controller, a remark says that the rest may be old.`,
		Example: "  quipu topic describe orders --all",
		Args:    client.Some("topic"),
		RunE:    d.run,
	}
	cmd.Flags().BoolVar(&d.all, "all", false, "show every setting, and where its value comes from")
	return cmd
}

func (d *describe) run(cmd *cobra.Command, topics []string) error {
	return d.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
		quorum := make(chan error, 1)
		go func() {
			_, err := client.DescribeQuorum(ctx, connection)
			quorum <- err
		}()
		var failures []error
		gap := ""
		for _, topic := range distinct(topics) {
			found, err := d.gather(ctx, connection, topic)
			if err == nil && d.JSON {
				err = client.PrintJSON(cmd.OutOrStdout(), found)
			} else if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), gap+found.text())
				gap = "\n"
			}
			failures = append(failures, err)
		}
		if slices.Contains(failures, nil) && <-quorum != nil {
			cmd.PrintErrln(client.NoController + ", so the leaders and in-sync replicas shown may be old")
		}
		return errors.Join(failures...)
	})
}

func (d *describe) gather(ctx context.Context, connection *kgo.Client, topic string) (*description, error) {
	admin := d.Administer(connection)
	detail, err := client.Topic(ctx, admin, topic)
	if err != nil {
		return nil, err
	}
	settings, err := client.SettingsIfAllowed(ctx, admin, topic)
	if err != nil {
		return nil, err
	}
	found := &description{
		summary: summarize(detail), Details: partitions(ctx, connection, detail),
		Settings: make(map[string]string), sources: make(map[string]string),
	}
	found.addUnansweredToHealth(client.HealthProblems(detail))
	for name, setting := range settings {
		if d.all || setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			found.Settings[name], found.sources[name] = setting.MaybeValue(), cmp.Or(sourceNames[setting.Source], "default")
		}
	}
	return found, nil
}

// addUnansweredToHealth adds to the topic's health the partitions that have a leader, but whose offsets
// it did not give.
func (d *description) addUnansweredToHealth(problems string) {
	silent := 0
	for _, p := range d.Details {
		if p.Leader >= 0 && p.End == nil {
			silent++
		}
	}
	if silent > 0 {
		d.Health = strings.TrimPrefix(problems+", "+client.Count(silent, "partition")+" whose leader gave no offsets", ", ")
	}
}

var sourceNames = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicTopicConfig:         "topic",
	kmsg.ConfigSourceDynamicDefaultBrokerConfig: "cluster",
	kmsg.ConfigSourceDynamicBrokerConfig:        "node",
	kmsg.ConfigSourceStaticBrokerConfig:         "node",
}

func partitions(ctx context.Context, connection *kgo.Client, topic kadm.TopicDetail) []partition {
	led := slices.DeleteFunc(topic.Partitions.Numbers(), func(number int32) bool { return topic.Partitions[number].Leader < 0 })
	ctx, cancel := context.WithTimeout(ctx, offsetsTimeout)
	defer cancel()

	var waits map[int32]string
	if len(led) < len(topic.Partitions) {
		waits = reasonsToWait(ctx, connection, topic.Topic)
	}
	spans, _ := client.Spans(ctx, connection, topic.Topic, led, false) // a missing span shows as unknown
	var rows []partition
	for _, p := range topic.Partitions.Sorted() {
		row := partition{Partition: p.Partition, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: append([]int32{}, p.ISR...)}
		if p.Leader < 0 {
			row.Waits = waits[p.Partition]
		}
		if span, known := spans[p.Partition]; known {
			row.Start, row.End = &span.Start, &span.End
		}
		rows = append(rows, row)
	}
	return rows
}

// reasonsToWait asks why partitions have no leader. Without an answer, the rest is still worth showing.
func reasonsToWait(ctx context.Context, connection *kgo.Client, topic string) map[int32]string {
	reasons := map[int32]string{}
	request := kmsg.NewPtrDescribeTopicPartitionsRequest()
	request.Topics = []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: topic}}
	for {
		response, err := request.RequestWith(ctx, connection)
		if err != nil {
			return reasons
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				p.UnknownTags.Each(func(tag uint32, text []byte) {
					if tag == admin.WaitTag {
						reasons[p.Partition] = string(text)
					}
				})
			}
		}
		if response.NextCursor == nil {
			return reasons
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: topic, Partition: response.NextCursor.Partition}
	}
}

// explainWaits gives each reason for having no leader once, with its partitions.
func (d *description) explainWaits(out io.Writer) {
	waiting := map[string][]string{}
	for _, p := range d.Details {
		if p.Waits != "" {
			waiting[p.Waits] = append(waiting[p.Waits], strconv.Itoa(int(p.Partition)))
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(waiting)) {
		_, _ = fmt.Fprintf(out, "\nno leader for partition %s: %s\n", strings.Join(waiting[reason], ", "), client.Safe(reason))
	}
}

func (d *description) text() string {
	var out bytes.Buffer
	fmt.Fprintf(&out, "topic %s (id %s): %s, replication factor %d, %s\n\n",
		client.Safe(d.Topic), d.ID, client.Count(d.Partitions, "partition"), d.Replicas, d.Health)
	table := client.NewTable(&out, "PARTITION", "LEADER", "EPOCH", "REPLICAS", "IN-SYNC", "START", "END")
	for _, p := range d.Details {
		var leader, start, end any = p.Leader, "?", "?"
		if p.Leader < 0 {
			leader = "none"
		}
		if p.End != nil {
			start, end = *p.Start, *p.End
		}
		table.Row(p.Partition, leader, p.LeaderEpoch, p.Replicas, p.ISR, start, end)
	}
	_ = table.Flush() // a buffer takes every write
	d.explainWaits(&out)
	if len(d.Settings) > 0 {
		out.WriteByte('\n')
		table = client.NewTable(&out, "SETTING", "VALUE", "FROM")
		for _, name := range slices.Sorted(maps.Keys(d.Settings)) {
			table.Row(name, d.Settings[name], d.sources[name])
		}
		_ = table.Flush()
	}
	return out.String()
}
