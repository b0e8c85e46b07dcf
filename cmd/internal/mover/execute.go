package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

const (
	// The pause between two polls of the reassignments doubles from the first of these to the second.
	pollInterval, maxPollInterval = 50 * time.Millisecond, 2 * time.Second
	// reassignmentsPerRequest is well within a broker's limit on a request's size.
	reassignmentsPerRequest = 1000
)

var throttles = []string{"leader.replication.throttled.rate", "follower.replication.throttled.rate"}

// Flags are those of a command that moves replicas.
type Flags struct {
	DryRun   bool
	throttle rate
}

// Register adds --dry-run and --throttle.
func (f *Flags) Register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.DryRun, "dry-run", false, "print the moves, and make none")
	f.RegisterThrottle(cmd)
}

// RegisterThrottle adds only --throttle.
func (f *Flags) RegisterThrottle(cmd *cobra.Command) {
	cmd.Flags().Var(&f.throttle, "throttle", "limit what each node copies for moves to `RATE` bytes a second, such as 50MB, until it is set to off")
}

// Session is one run of such a command. Each of its steps has the whole --timeout,
// since reassignments can take hours.
type Session struct {
	Kafka   *kgo.Client
	ctx     context.Context
	cmd     *cobra.Command
	options *client.Options
	flags   *Flags
}

// Run connects, and calls work.
func Run(cmd *cobra.Command, options *client.Options, flags *Flags, work func(*Session) error) error {
	ctx, stop := client.Interruptible(cmd.Context())
	defer stop()
	kafka, err := options.Connect(ctx)
	if err != nil {
		return err
	}
	defer kafka.Close()
	if err = work(&Session{Kafka: kafka, ctx: ctx, cmd: cmd, options: options, flags: flags}); err != nil && ctx.Err() != nil {
		cmd.PrintErrln("interrupted; moves that have begun go on. Run this again to watch them, or `quipu rebalance --cancel` to undo them")
		return exit.Silent(client.StatusInterrupted)
	}
	return err
}

// Step runs one exchange with the cluster, and repeats it after a retriable error.
func (s *Session) Step(step func(context.Context) error) error {
	return s.options.WithinTimeout(s.ctx, func(ctx context.Context) error { return client.Retry(ctx, func() error { return step(ctx) }) })
}

// Describe is the cluster as it is now.
func (s *Session) Describe() (c *Cluster, err error) {
	err = s.Step(func(ctx context.Context) error {
		c, err = DescribeWithReassignments(ctx, s.Kafka)
		return err
	})
	if err != nil {
		return nil, err
	}
	// Such a node would pass for one that is down, and be drained without being cordoned, or given nothing.
	if i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.LacksListener }); i >= 0 {
		return nil, fmt.Errorf("node %d lacks the listener that --brokers leads to: ask by one that all nodes have", c.Nodes[i].ID)
	}
	return c, nil
}

// Execute prints the reassignments and, unless this is a dry run, makes them. It returns when no
// partition in the cluster is being reassigned, and the preferred leaders have been elected.
func (s *Session) Execute(reassignments []Reassignment) error {
	if err := s.print(reassignments); err != nil || s.flags.DryRun {
		return err
	}
	if err := s.carryOut(reassignments, false, func(*Cluster, *Partition) bool { return true }); err != nil {
		return err
	}
	return s.Step(func(ctx context.Context) error { return s.electPreferred(ctx, nil) })
}

// Resize gives a topic a replication factor, and returns when each of its partitions has it, and its preferred leader.
func (s *Session) Resize(topic string, factor int) error {
	c, err := s.Describe()
	if err != nil {
		return err
	}
	reassignments, err := Resize(c, topic, factor)
	if err != nil {
		return err
	}
	if err := s.carryOut(reassignments, true, func(_ *Cluster, p *Partition) bool { return p.Topic == topic }); err != nil {
		return err
	}
	all := kmsg.ElectLeadersRequestTopic{Topic: topic}
	for _, p := range c.Partitions {
		if p.Topic == topic {
			all.Partitions = append(all.Partitions, p.Index)
		}
	}
	return s.Step(func(ctx context.Context) error { return s.electPreferred(ctx, []kmsg.ElectLeadersRequestTopic{all}) })
}

// AwaitInternalTopics returns when no internal topic is being reassigned, other than to a node that is down.
func (s *Session) AwaitInternalTopics() error {
	return s.awaitReassignments(0, func(c *Cluster, p *Partition) bool {
		return strings.HasPrefix(p.Topic, "__") && p.Leader >= 0 && !slices.ContainsFunc(without(p.Target, p.ISR), func(id int32) bool {
			node, err := c.Node(id)
			return err != nil || !node.Up
		})
	})
}

// selection picks the partitions whose reassignments a command waits for.
type selection func(*Cluster, *Partition) bool

func (s *Session) carryOut(reassignments []Reassignment, resizes bool, awaited selection) error {
	if err := s.Step(s.throttle); err != nil {
		return fmt.Errorf("throttling the moves: %w", err)
	}
	if err := s.reassign(reassignments, resizes); err != nil {
		return err
	}
	return s.awaitReassignments(len(reassignments), awaited)
}

// Cancel cancels every reassignment that is in progress, and returns how many there were.
func (s *Session) Cancel() (int, error) {
	c, err := s.Describe()
	if err != nil {
		return 0, err
	}
	var reassignments []Reassignment
	for _, p := range c.Partitions {
		if p.Reassigning {
			reassignments = append(reassignments, Reassignment{Topic: p.Topic, Partition: p.Index})
		}
	}
	return len(reassignments), s.reassign(reassignments, false)
}

func (s *Session) print(reassignments []Reassignment) error {
	if len(reassignments) == 0 {
		return nil
	}
	err := client.PrintRows(s.cmd, s.options, reassignments, []any{"TOPIC", "PARTITION", "FROM", "TO", "COPIES"}, func(m Reassignment) []any {
		return []any{m.Topic, m.Partition, m.From, m.To, Bytes(m.Bytes)}
	})
	var bytes int64
	for _, m := range reassignments {
		bytes += m.Bytes
	}
	if s.flags.DryRun {
		s.cmd.PrintErrf("this would move %s and copy %s; nothing was changed\n", client.Count(len(reassignments), "partition"), Bytes(bytes))
	}
	return err
}

// throttle sets the rate if one was given, and says what is in force.
func (s *Session) throttle(ctx context.Context) error {
	admin, wanted := s.options.Administer(s.Kafka), s.flags.throttle
	if wanted.given {
		var edits []kadm.AlterConfig
		for _, name := range throttles {
			edit := kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name}
			if wanted.bytes > 0 {
				edit.Op, edit.Value = kadm.SetConfig, new(strconv.FormatInt(wanted.bytes, 10))
			}
			edits = append(edits, edit)
		}
		if err := AlterConfigsError(admin.AlterBrokerConfigs(ctx, edits)); err != nil {
			return err
		}
		if wanted.bytes == 0 {
			s.cmd.PrintErrln("the throttle is off")
			return nil
		}
	}
	described, _ := admin.DescribeBrokerConfigs(ctx) // only for a remark
	for _, resource := range described {
		if i := slices.IndexFunc(resource.Configs, func(c kadm.Config) bool { return slices.Contains(throttles, c.Key) }); i >= 0 {
			bytes, _ := strconv.ParseInt(resource.Configs[i].MaybeValue(), 10, 64)
			s.cmd.PrintErrf("moves are throttled to %s a second on each node, until --throttle off\n", Bytes(bytes))
		}
	}
	return nil
}

// AlterConfigsError is the error of a change to settings, whether of the request or of a resource.
func AlterConfigsError(responses kadm.AlterConfigsResponses, err error) error {
	for _, response := range responses {
		err = errors.Join(err, client.APIError(response.Err, response.ErrMessage))
	}
	return err
}

// reassign sends AlterPartitionReassignments. A reassignment with no target is a cancellation.
func (s *Session) reassign(reassignments []Reassignment, resizes bool) error {
	for batch := range slices.Chunk(reassignments, reassignmentsPerRequest) {
		// Unless the plan resizes, a request that would change a replication factor was planned from outdated metadata.
		request := &kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: int32(nodeTimeout.Milliseconds()), AllowReplicationFactorChange: resizes}
		for i, m := range batch {
			if i == 0 || m.Topic != batch[i-1].Topic {
				request.Topics = append(request.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{Topic: m.Topic})
			}
			topic := &request.Topics[len(request.Topics)-1]
			topic.Partitions = append(topic.Partitions, kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: m.Partition, Replicas: m.To})
		}
		if err := s.Step(func(ctx context.Context) error { return reassignmentError(request.RequestWith(ctx, s.Kafka)) }); err != nil {
			return err
		}
	}
	return nil
}

// reassignmentError gives a reply's first error. It ignores a topic that has been deleted, and a
// reassignment that ended before it was cancelled.
func reassignmentError(response *kmsg.AlterPartitionAssignmentsResponse, err error) error {
	if err == nil {
		err = client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
	}
	if err != nil {
		return fmt.Errorf("asking for the moves: %w", err)
	}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := client.ErrorForCode(p.ErrorCode, p.ErrorMessage); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) && !errors.Is(err, kerr.NoReassignmentInProgress) {
				return fmt.Errorf("moving partition %d of %s: %w", p.Partition, topic.Topic, err)
			}
		}
	}
	return nil
}

// awaitReassignments shows the progress of those reassignments, at least total of them, until they have ended.
func (s *Session) awaitReassignments(total int, awaited selection) error {
	display := newProgress(s.cmd.ErrOrStderr())
	defer display.end()
	for pause := pollInterval; ; pause = min(2*pause, maxPollInterval) {
		c, err := s.Describe()
		if err != nil {
			return fmt.Errorf("watching the moves, which go on: %w", err)
		}
		left := c.remaining(awaited)
		if total = max(total, left.partitions); total > 0 {
			display.show(total, left)
		}
		if left.partitions == 0 {
			return nil
		}
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case <-time.After(pause):
		}
	}
}

// electPreferred asks for a preferred leader election in those topics, or with nil in all, rather than wait
// for the controller's own. A replica that cannot lead yet is left to that.
func (s *Session) electPreferred(ctx context.Context, topics []kmsg.ElectLeadersRequestTopic) error {
	response, err := (&kmsg.ElectLeadersRequest{Topics: topics, TimeoutMillis: int32(nodeTimeout.Milliseconds())}).RequestWith(ctx, s.Kafka)
	if err == nil {
		err = client.ErrorForCode(response.ErrorCode, nil)
	}
	if err != nil {
		return fmt.Errorf("electing the preferred leaders: %w", err)
	}
	return nil
}
