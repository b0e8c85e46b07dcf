package deadletter

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"quipu/core/delivery"
)

// DefaultTopicPrefix starts the name of a dead-letter topic, unless its worker was given another.
const DefaultTopicPrefix = "dlq."

// MaxTopicName is the length of the longest name that a topic can have.
const MaxTopicName = delivery.MaxTopicName

// IllegalInTopic finds a character that a topic's name cannot have.
var IllegalInTopic = delivery.IllegalInTopic

// Name names one of a group's own topics or transactional ids, such as dlq.GROUP. A group's name may
// hold any character. If it has to be changed to fit, it gets a checksum, so that two groups never
// share a name.
func Name(kind, group string) string { return delivery.TopicName(kind, group, MaxTopicName) }

// FallbackName is for a topic that cannot have its [Name], because another topic's name differs from
// that only in dots and underscores, which a broker treats as the same character.
func FallbackName(kind, group string) string { return delivery.FallbackTopicName(kind, group) }

// ReplayPrefix starts the names of all of a group's replay topics, so that one ACL covers them.
func ReplayPrefix(group string) string { return delivery.ReplayPrefix(group) }

// ReplayTopic names the topic in which a group's replays of one topic's records wait. It
// ends in a hash, or group a.b with topic c would share it with group a and topic b.c.
func ReplayTopic(group, topic string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", group, topic))
	hash := fmt.Sprintf(".%x", sum[:6])
	return delivery.FitTopicName(ReplayPrefix(group)+topic, MaxTopicName-len(hash)) + hash
}

var replayHash = regexp.MustCompile(`\.[0-9a-f]{12}$`)

// IsReplayTopic reports whether a name is that of one of the group's replay topics.
func IsReplayTopic(group, name string) bool {
	return strings.HasPrefix(name, ReplayPrefix(group)) && replayHash.MatchString(name)
}
