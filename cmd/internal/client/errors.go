package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/exit"
)

// APIError turns an error code and the broker's own message, which may be empty, into one error. The
// message names the cause, so it replaces the code's stock description. It returns nil if err is nil.
func APIError(err error, message string) error {
	var code *kerr.Error
	if !errors.As(err, &code) {
		return err
	}
	if known, ok := errors.AsType[apiError](err); ok && message == "" && code == kerr.SaslAuthenticationFailed {
		return known
	} else if message == "" && code == kerr.SaslAuthenticationFailed {
		_, message, _ = strings.Cut(err.Error(), code.Error()+": ") // franz-go puts the node's words after the code's
	}
	if message == "" {
		message = cmp.Or(authorizationMessages[code], code.Description)
	}
	return apiError{code, strings.TrimSuffix(Safe(message), ".")}
}

// ErrorForCode is [APIError] for the code and the nullable message of a raw reply.
func ErrorForCode(code int16, message *string) error {
	return APIError(kerr.ErrorForCode(code), *cmp.Or(message, new("")))
}

// GroupAPIError is [APIError] for a commit or a join, whose replies have no room for a message.
func GroupAPIError(err error) error {
	if errors.Is(err, kerr.PolicyViolation) {
		return APIError(err, "the coordinator has no room for this, most likely by group.coordinator.max.bytes: delete unused groups, or raise it")
	}
	return APIError(err, "")
}

// authorizationMessages has plainer words than the stock ones.
var authorizationMessages = map[*kerr.Error]string{
	kerr.TopicAuthorizationFailed:           "no ACL allows this on the topic",
	kerr.GroupAuthorizationFailed:           "no ACL allows this on the group",
	kerr.TransactionalIDAuthorizationFailed: "no ACL allows this on the transactional id",
	kerr.ClusterAuthorizationFailed:         "no ACL allows this on the cluster",
}

type apiError struct {
	code    *kerr.Error
	message string
}

func (e apiError) Error() string { return fmt.Sprintf("%s (%s)", e.message, e.code.Message) }
func (e apiError) Unwrap() error { return e.code }

// RetriableIfUnanswered makes a request's error retriable if the node gave no reply at all. The
// controller will soon fence that node, and another will take over its work.
func RetriableIfUnanswered(err error) error {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok && len(shards.Errs) > 0 {
		err = shards.Errs[0].Err
	}
	if _, answered := errors.AsType[*kerr.Error](err); err == nil || answered || isAuthFailure(err) {
		return err
	}
	return APIError(kerr.BrokerNotAvailable, err.Error())
}

// Retry calls attempt until it returns anything but an error code that Kafka
// calls retriable. When ctx ends first, it returns the last such code.
func Retry(ctx context.Context, attempt func() error) error {
	var last error
	for ctx.Err() == nil || last == nil {
		err := attempt()
		if err != nil && last != nil && ctx.Err() != nil {
			break
		}
		if !kerr.IsRetriable(err) {
			return err
		}
		last = err
		time.Sleep(2 * retryPause)
	}
	return last
}

// One accepts exactly one argument. What it stands for goes into the error.
func One(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 1 {
			return exit.Usage(fmt.Errorf("%s takes one %s, but %q follows %q", cmd.CommandPath(), what, args[1], args[0]))
		}
		return Some(what)(cmd, args)
	}
}

// Some accepts one argument or more. What they stand for goes into the error.
func Some(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return exit.Usage(fmt.Errorf("name a %s: %s", what, cmd.UseLine()))
		}
		for _, arg := range args {
			if arg == "" {
				return exit.Usage(fmt.Errorf("the name of a %s cannot be empty", what))
			}
		}
		return nil
	}
}
