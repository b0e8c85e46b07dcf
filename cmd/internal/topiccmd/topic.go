package topiccmd

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "topic", Aliases: []string{"topics"}, Short: "Create, list, describe, alter and delete topics, and elect their leaders"}
	options.Register(cmd)
	cmd.AddCommand(newCreate(options), newList(options), newDescribe(options), newAlter(options), newElect(options), newDelete(options))
	return cmd
}

// An outcome is what a command did to one topic.
type outcome struct {
	Topic      string `json:"topic"`
	Result     string `json:"result"` // created, exists, altered, deleted or absent
	Partitions int32  `json:"partitions,omitempty"`
	Replicas   int16  `json:"replication_factor,omitempty"`
	sentence   string
}

func (o outcome) print(cmd *cobra.Command, options *client.Options) error {
	if options.JSON {
		return client.PrintJSON(cmd.OutOrStdout(), o)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), client.Safe(o.sentence))
	return err
}

// checkPositive refuses a count that was given and is not above zero.
func checkPositive(cmd *cobra.Command, flag string, value int32) error {
	if cmd.Flags().Changed(flag) && value < 1 {
		return exit.Usage(fmt.Errorf("--%s is %d: it must be at least 1", flag, value))
	}
	return nil
}

// eachResult calls report with the broker's result for each topic, and joins the errors. The verb is for a topic that has none.
func eachResult[R any](topics []string, results map[string]R, verb string, report func(topic string, result R) error) error {
	var failures []error
	for _, topic := range topics {
		if result, answered := results[topic]; answered {
			failures = append(failures, report(topic, result))
		} else {
			failures = append(failures, fmt.Errorf("the broker did not say whether it %s topic %q", verb, topic))
		}
	}
	return errors.Join(failures...)
}

// failure words the broker's answer about one topic. It returns nil if err is nil.
func failure(doing, topic string, err error, message string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return client.NoTopic(topic)
	default:
		return fmt.Errorf("%s topic %q: %w", doing, topic, client.APIError(err, message))
	}
}

// distinct returns the names in their order, each once.
func distinct(names []string) []string {
	var once []string
	seen := make(map[string]bool)
	for _, name := range names {
		if !seen[name] {
			once, seen[name] = append(once, name), true
		}
	}
	return once
}
