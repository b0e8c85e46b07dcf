package delivery

import (
	"fmt"
	"hash/crc32"
	"regexp"
)

// MaxTopicName is the length of the longest name that a topic can have.
const MaxTopicName = 249

// IllegalInTopic finds a character that a topic's name cannot have.
var IllegalInTopic = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// TopicName names one of a group's own topics, such as dlq.GROUP, in up to limit bytes. Workers and brokers must agree
// on it. A group's name may hold any character. If it has to be changed to fit, it gets a checksum, so that two groups never share a name.
func TopicName(kind, group string, limit int) string {
	if plain := kind + "." + group; len(plain) <= limit && !IllegalInTopic.MatchString(plain) {
		return plain
	}
	return withChecksum(kind, group, limit)
}

// FallbackTopicName is for a topic that cannot have its [TopicName], because another topic's name differs from
// that only in dots and underscores, which a broker treats as the same character.
func FallbackTopicName(kind, group string) string { return withChecksum(kind, group, MaxTopicName) }

// ReplayPrefix starts the names of the topics in which a group's replayed dead letters wait.
func ReplayPrefix(group string) string { return TopicName("replay", group, MaxTopicName/2) + "." }

func withChecksum(kind, group string, limit int) string {
	checksum := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(group)))
	return FitTopicName(kind+"."+group, limit-len(checksum)) + checksum
}

// FitTopicName makes a text a legal name of up to limit bytes.
func FitTopicName(name string, limit int) string {
	name = IllegalInTopic.ReplaceAllString(name, "-")
	return name[:min(len(name), limit)]
}
