package deadletter

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
)

// DefaultTopicPrefix starts the name of a dead-letter topic, unless its worker was given another.
const DefaultTopicPrefix = "dlq."

// MaxTopicName is the length of the longest name that a topic can have.
const MaxTopicName = 249

// IllegalInTopic finds a character that a topic's name cannot have.
var IllegalInTopic = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// Name names one of a group's own topics or transactional ids, such as dlq.GROUP. A group's name may
// hold any character. If it has to be changed to fit, it gets a checksum, so that two groups never
// share a name.
func Name(kind, group string) string { return name(kind, group, MaxTopicName) }

// FallbackName is for a topic that cannot have its [Name], because another topic's name differs from
// that only in dots and underscores, which a broker treats as the same character.
func FallbackName(kind, group string) string { return withChecksum(kind, group, MaxTopicName) }

func name(kind, group string, limit int) string {
	if plain := kind + "." + group; len(plain) <= limit && !IllegalInTopic.MatchString(plain) {
		return plain
	}
	return withChecksum(kind, group, limit)
}

func withChecksum(kind, group string, limit int) string {
	checksum := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(group)))
	return shorten(kind+"."+group, limit-len(checksum)) + checksum
}

func shorten(name string, limit int) string {
	name = IllegalInTopic.ReplaceAllString(name, "-")
	return name[:min(len(name), limit)]
}

// ReplayPrefix starts the names of all of a group's replay topics, so that one ACL covers them.
func ReplayPrefix(group string) string { return name("replay", group, MaxTopicName/2) + "." }

// ReplayTopic names the topic in which a group's replays of one topic's records wait. It
// ends in a hash, or group a.b with topic c would share it with group a and topic b.c.
func ReplayTopic(group, topic string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", group, topic))
	hash := fmt.Sprintf(".%x", sum[:6])
	return shorten(ReplayPrefix(group)+topic, MaxTopicName-len(hash)) + hash
}

var replayHash = regexp.MustCompile(`\.[0-9a-f]{12}$`)

// IsReplayTopic reports whether a name is that of one of the group's replay topics.
func IsReplayTopic(group, name string) bool {
	return strings.HasPrefix(name, ReplayPrefix(group)) && replayHash.MatchString(name)
}
