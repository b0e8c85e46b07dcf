package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxBytes is the size of the largest dead letter. A record that fitted its own topic
// compressed must fit in it plain, with its new headers.
const MaxBytes = 96 << 20

// noRetention are the settings under which a record goes only when someone deletes it.
var noRetention = map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}

// Settings are those of a new topic of dead letters, or of replays.
func Settings(maxBytes int) map[string]*string {
	settings := map[string]*string{"max.message.bytes": new(strconv.Itoa(maxBytes))}
	for name, value := range noRetention {
		settings[name] = &value
	}
	return settings
}

// DisableRetention makes sure that the letters in an existing topic do not expire, and reports whether
// it changed a setting. It overrides only the cluster's defaults. A value that was set on the topic
// itself is an operator's choice: it stays, and the error names it.
func DisableRetention(ctx context.Context, admin *kadm.Client, topic string) (changed bool, err error) {
	described, err := admin.DescribeTopicConfigs(ctx, topic)
	settings, missing := described.On(topic, nil)
	if err = cmp.Or(err, missing, settings.Err); err != nil {
		return false, fmt.Errorf("the settings of topic %q cannot be read (DescribeConfigs), so its dead letters may expire unless retention.ms is -1: %w", topic, err)
	}
	var edits []kadm.AlterConfig
	var chosen, advice []string
	for _, setting := range settings.Configs {
		want, matters := noRetention[setting.Key]
		switch {
		case !matters || setting.MaybeValue() == want || setting.MaybeValue() == "":
			continue
		case setting.Source == kmsg.ConfigSourceDynamicTopicConfig:
			chosen = append(chosen, setting.Key+"="+setting.MaybeValue())
		default:
			edits = append(edits, kadm.AlterConfig{Op: kadm.SetConfig, Name: setting.Key, Value: &want})
		}
		advice = append(advice, "--set "+setting.Key+"="+want)
	}
	if len(edits) > 0 {
		altered, failed := admin.AlterTopicConfigs(ctx, edits, topic)
		answer, missing := altered.On(topic, nil)
		if err = cmp.Or(failed, missing, answer.Err); err != nil {
			err = fmt.Errorf("its settings cannot be changed (AlterConfigs): %w", err)
		}
	}
	if changed = len(edits) > 0 && err == nil; err == nil && len(chosen) > 0 {
		err = errors.New("it is set to " + strings.Join(chosen, " and "))
	}
	if err != nil {
		err = fmt.Errorf("waiting letters in topic %q will expire, unless `quipu topic alter %[1]s %s` is run: %w", topic, strings.Join(advice, " "), err)
	}
	return changed, err
}

// ErrReplaysDenied says that the caller may not read a group's replays.
var ErrReplaysDenied = fmt.Errorf("no ACL allows reading the group's replays: %w", kerr.TopicAuthorizationFailed)

// FindReplays looks up a group's replay topics for some source topics. One that does not exist yet has an Err.
func FindReplays(ctx context.Context, admin *kadm.Client, group string, sources ...string) (kadm.TopicDetails, error) {
	var names []string
	for _, source := range sources {
		names = append(names, ReplayTopic(group, source))
	}
	metadata, err := admin.Metadata(kadm.WithAuthorizedOps(ctx), names...)
	for _, topic := range metadata.Topics {
		if rights := topic.AuthorizedOperations; topic.Err == nil && len(rights) > 0 && !slices.Contains(rights, kadm.OpRead) {
			return nil, ErrReplaysDenied
		}
	}
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, ErrReplaysDenied
	}
	return metadata.Topics, err
}

// GrantCommand is the command that gives a group's workers the rights to their replays.
func GrantCommand(group string) string {
	return fmt.Sprintf("quipu acl allow USER read,delete --topic '%s*'", ReplayPrefix(group))
}
