package topiccmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

// An election is what became of one partition.
type election struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Result    string `json:"result"` // elected, or elected-uncleanly
	Leader    int32  `json:"leader"` // -1 if it has gone again
}

type elect struct {
	*client.Options
	all, unclean bool
	partitions   []int32
}

func newElect(options *client.Options) *cobra.Command {
	e := &elect{Options: options}
	cmd := &cobra.Command{
		Use:   "elect TOPIC...",
		Short: "Return partitions to their preferred leaders, or force a leader on those that have none",
		Long: `Return partitions to their preferred leaders: each one's first replica, if that is in sync. This loses nothing.

A partition without a leader waits for the nodes that may hold records which the others lack. --unclean gives up on
those nodes, and makes the best running replica the leader. ACKNOWLEDGED RECORDS MAY BE LOST, and do not return to the
partition when the nodes do. Start the nodes instead if you can. --unclean leaves alone any partition that has a leader.

It prints each partition that got a new leader, and fails if one that needs an election cannot have it.`,
		Example: `  quipu topic elect --all
  quipu topic elect orders --partition 3 --unclean`,
		Args: e.checkArguments,
		RunE: e.run,
	}
	flags := cmd.Flags()
	flags.BoolVar(&e.all, "all", false, "every topic, the internal ones too")
	flags.Int32SliceVarP(&e.partitions, "partition", "p", nil, "only these partitions, as `N`,...")
	flags.BoolVar(&e.unclean, "unclean", false, "give a partition without a leader to a replica that may lack acknowledged records")
	return cmd
}

func (e *elect) checkArguments(cmd *cobra.Command, topics []string) error {
	switch {
	case e.all && len(topics) > 0:
		return exit.Usage(fmt.Errorf("give --all or topics such as %q, not both", topics[0]))
	case e.all && len(e.partitions) > 0:
		return exit.Usage(errors.New("--partition needs a topic, not --all"))
	case e.all:
		return nil
	case len(topics) == 0:
		return exit.Usage(errors.New("name a topic, or give --all"))
	}
	return client.Some("topic")(cmd, topics)
}

func (e *elect) run(cmd *cobra.Command, topics []string) error {
	return e.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
		request, failures := e.request(ctx, e.Administer(connection), distinct(topics))
		if !e.all && len(request.Topics) == 0 { // a request without topics is about them all
			return errors.Join(failures...)
		}
		response, err := request.RequestWith(ctx, connection)
		if err == nil {
			err = kerr.ErrorForCode(response.ErrorCode)
		}
		if err != nil {
			return fmt.Errorf("electing leaders: %w", client.APIError(err, ""))
		}
		elected, apiErrors := readElections(response)
		if len(elected)+len(apiErrors) == 0 {
			cmd.PrintErrln(e.nothingToDo())
		}
		return errors.Join(slices.Concat(failures, apiErrors, []error{e.report(ctx, cmd, connection, elected)})...)
	})
}

// request names the chosen partitions, and tells what is wrong with any that it leaves out.
func (e *elect) request(ctx context.Context, admin *kadm.Client, topics []string) (request *kmsg.ElectLeadersRequest, failures []error) {
	request = &kmsg.ElectLeadersRequest{TimeoutMillis: e.BrokerTimeoutMillis()}
	if e.unclean {
		request.ElectionType = int8(kadm.ElectLiveReplica)
	}
	for _, topic := range topics {
		if chosen, err := e.choose(ctx, admin, topic); err != nil {
			failures = append(failures, err)
		} else {
			request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: chosen})
		}
	}
	return request, failures
}

func (e *elect) choose(ctx context.Context, admin *kadm.Client, topic string) ([]int32, error) {
	detail, err := client.Topic(ctx, admin, topic)
	if err != nil || len(e.partitions) == 0 {
		return detail.Partitions.Numbers(), err
	}
	for _, partition := range e.partitions {
		if _, exists := detail.Partitions[partition]; !exists {
			return nil, client.NoPartition(topic, partition, len(detail.Partitions))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(e.partitions))), nil
}

func (e *elect) nothingToDo() string {
	if e.unclean {
		return "no election is needed: each partition has a leader"
	}
	return "no election is needed: each partition has its preferred leader"
}

// electionErrorMessages replace the stock words of the codes that an election is refused with.
var electionErrorMessages = map[int16]string{
	kerr.PreferredLeaderNotAvailable.Code: "the first replica is down or out of sync, as `quipu topic describe` shows",
	kerr.EligibleLeadersNotAvailable.Code: "no running node has a replica that can lead, and `quipu topic describe` says why",
}

// readElections gives the partitions that got a leader, by topic. Of the errors it gives one
// for each code, since a node that is down causes the same for thousands of partitions.
func readElections(response *kmsg.ElectLeadersResponse) (elected map[string][]int32, apiErrors []error) {
	elected = map[string][]int32{}
	refused, messages := map[int16][]string{}, map[int16]string{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			switch code := p.ErrorCode; code {
			case 0:
				elected[topic.Topic] = append(elected[topic.Topic], p.Partition)
			case kerr.ElectionNotNeeded.Code:
			default:
				refused[code] = append(refused[code], fmt.Sprintf("%s-%d", topic.Topic, p.Partition))
				messages[code] = cmp.Or(electionErrorMessages[code], messages[code], *cmp.Or(p.ErrorMessage, new("")))
			}
		}
	}
	for _, code := range slices.Sorted(maps.Keys(refused)) {
		which := slices.Min(refused[code])
		if others := len(refused[code]) - 1; others > 0 {
			which += " and " + client.Count(others, "other partition")
		}
		apiErrors = append(apiErrors, fmt.Errorf("electing a leader of %s: %w", which, client.APIError(kerr.ErrorForCode(code), messages[code])))
	}
	return elected, apiErrors
}

// report prints the new leaders, once the other nodes show them too.
func (e *elect) report(ctx context.Context, cmd *cobra.Command, connection *kgo.Client, elected map[string][]int32) error {
	if len(elected) == 0 {
		return nil
	}
	result, topics := "elected", slices.Sorted(maps.Keys(elected))
	if e.unclean {
		result = "elected-uncleanly"
		defer cmd.PrintErrln("acknowledged records may be lost: these partitions go on without whatever their new leaders lack")
	}
	for _, partitions := range elected {
		slices.Sort(partitions)
	}
	client.AwaitMetadata(ctx, connection, topics, func(topic kmsg.MetadataResponseTopic) bool {
		return !slices.ContainsFunc(topic.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool {
			_, wanted := slices.BinarySearch(elected[*topic.Topic], p.Partition)
			return wanted && (p.Leader < 0 || !e.unclean && p.Leader != p.Replicas[0])
		})
	})
	leaders, err := leadersOf(ctx, connection, topics)
	if err != nil {
		return fmt.Errorf("looking up the leaders that were elected: %w", err)
	}
	var rows []election
	for _, topic := range topics {
		for _, partition := range elected[topic] {
			leader, known := leaders[topic][partition]
			if !known {
				leader = -1
			}
			rows = append(rows, election{Topic: topic, Partition: partition, Result: result, Leader: leader})
		}
	}
	return client.PrintRows(cmd, e.Options, rows, []any{"TOPIC", "PARTITION", "LEADER", "RESULT"}, func(row election) []any {
		return []any{row.Topic, row.Partition, row.Leader, row.Result}
	})
}

// leadersOf asks a broker, where kadm might answer from a cache that is older than the elections.
func leadersOf(ctx context.Context, connection *kgo.Client, topics []string) (map[string]map[int32]int32, error) {
	response, err := client.Metadata(ctx, connection, topics)
	if err != nil {
		return nil, err
	}
	leaders := map[string]map[int32]int32{}
	for _, topic := range response.Topics {
		leaders[*topic.Topic] = map[int32]int32{}
		for _, p := range topic.Partitions {
			leaders[*topic.Topic][p.Partition] = p.Leader
		}
	}
	return leaders, nil
}
