package nodecmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
)

func newPromote(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "promote ID",
		Short: "Give a running node a vote",
		Long: `Give a running node a vote, while the cluster runs. The internal topics gain a replica
for each voter, up to three, and the command waits until those are in sync.

Promote one node after another, up to an odd number: two voters can spare none, and four no
more than three. It refuses a node that is down. No node needs new flags or a restart.`,
		Example: "  quipu node promote 2\n  quipu node promote 3",
		Args:    client.One("node"),
		RunE:    func(cmd *cobra.Command, args []string) error { return changeVoter(cmd, options, args[0], true) },
	}
}

func newDemote(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "demote ID",
		Short: "Take a node's vote away",
		Long: `Take a node's vote away, whether it runs or not. It keeps its replicas, as a learner.

It refuses if the voters that are left would have no running majority.`,
		Example: "  quipu node demote 1",
		Args:    client.One("node"),
		RunE:    func(cmd *cobra.Command, args []string) error { return changeVoter(cmd, options, args[0], false) },
	}
}

func changeVoter(cmd *cobra.Command, options *client.Options, text string, promote bool) error {
	id, err := parseID(text)
	if err != nil {
		return err
	}
	return mover.Run(cmd, options, new(mover.Flags), func(s *mover.Session) error {
		if promote {
			awaitStart(cmd.Context(), s.Kafka, id)
		}
		err := s.Step(func(ctx context.Context) error {
			return askForChange(ctx, s.Kafka, id, promote, options.BrokerTimeoutMillis())
		})
		already := errors.Is(err, kerr.DuplicateVoter) || errors.Is(err, kerr.VoterNotFound)
		if err != nil && !already {
			return explainTimeout(cmd.Context(), s.Kafka, err)
		}
		cluster, err := s.Describe()
		if err != nil {
			return err
		}
		if _, err := cluster.Node(id); err != nil && already && !promote {
			return err
		}
		state := "learner"
		if promote {
			state = "voter"
			if err := s.AwaitInternalTopics(); err != nil {
				return err
			}
		}
		sentence := fmt.Sprintf("node %d is now a %s", id, state)
		if already {
			sentence = fmt.Sprintf("node %d is a %s already", id, state)
		}
		if err := report(cmd, options, id, state, sentence); err != nil {
			return err
		}
		return s.Step(func(ctx context.Context) error {
			for _, remark := range remarksOnVoters(askQuorumStatus(ctx, s.Kafka).voters, cluster) {
				cmd.PrintErrln(remark)
			}
			return nil
		})
	})
}

// startGrace lets a script start a node, and promote it on the next line.
const startGrace = 5 * time.Second

// awaitStart waits a little for a node to be listed as running. If it is not, the controller's refusal says why.
func awaitStart(ctx context.Context, kafka kmsg.Requestor, id int32) {
	ctx, cancel := context.WithTimeout(ctx, startGrace)
	defer cancel()
	_ = client.Retry(ctx, func() error {
		response, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}).RequestWith(ctx, kafka)
		if err == nil && !slices.ContainsFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id }) {
			return kerr.BrokerNotAvailable
		}
		return err
	})
}

// explainTimeout names the usual cause of a change that gets no answer.
func explainTimeout(ctx context.Context, kafka kmsg.Requestor, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		if _, unanswered := client.DescribeQuorum(ctx, kafka); unanswered != nil {
			return fmt.Errorf("%w: %s. Start them, or if they are gone for good, see `quipu recover --help`", err, client.NoController)
		}
	}
	return err
}

// askForChange names no directory id, which stands for the folder that the node has.
func askForChange(ctx context.Context, kafka kmsg.Requestor, id int32, promote bool, timeoutMillis int32) error {
	if promote {
		response, err := (&kmsg.AddRaftVoterRequest{VoterID: id, TimeoutMillis: timeoutMillis, AckWhenCommitted: true}).RequestWith(ctx, kafka)
		if err != nil {
			return err
		}
		return client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
	}
	response, err := (&kmsg.RemoveRaftVoterRequest{VoterID: id}).RequestWith(ctx, kafka)
	if err != nil {
		return err
	}
	return client.ErrorForCode(response.ErrorCode, response.ErrorMessage)
}

// remarksOnVoters says how many voters can now fail, and what would still be lost with one node.
func remarksOnVoters(voters []int32, cluster *mover.Cluster) (remarks []string) {
	if len(voters) == 0 {
		return nil
	}
	spare := (len(voters) - 1) / 2
	remark := fmt.Sprintf("the voters are %v, and the cluster works while all of them run", voters)
	if spare > 0 {
		remark = fmt.Sprintf("the voters are %v, and the cluster can spare %d of them", voters, spare)
	}
	if len(voters)%2 == 0 {
		remark += ": promote or demote one more, since an even number is no safer than one fewer"
	}
	remarks = append(remarks, remark)
	var topics []string
	for _, p := range cluster.Partitions {
		if len(p.Target) < 3 && spare > 0 && !strings.HasPrefix(p.Topic, "__") {
			topics = append(topics, p.Topic)
		}
	}
	if topics = slices.Compact(topics); len(topics) > 0 {
		remarks = append(remarks, fmt.Sprintf("%s with fewer than 3 replicas can spare no node: see `quipu topic alter %s --replication-factor 3`",
			client.Count(len(topics), "topic"), client.Safe(topics[0])))
	}
	return remarks
}
