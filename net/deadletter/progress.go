package deadletter

import (
	"encoding/base64"
	"strconv"
	"strings"

	"quipu/core/delivery"
)

// ProgressTopic holds what has become of the letters of every dead-letter topic. A key
// starts with that topic's name and id, since a new topic of the same name starts afresh.
// Then comes a partition and the key of a [delivery.Note], or else a replay topic, with its group as the value.
const ProgressTopic = "__quipu_dlq_replays"

// ProgressPrefix starts the keys of one dead-letter topic.
func ProgressPrefix(topic string, id [16]byte) string {
	return topic + " " + base64.RawURLEncoding.EncodeToString(id[:])
}

// Progress is one dead-letter topic's part of [ProgressTopic].
type Progress struct {
	Partitions map[int32]*delivery.Progress
	// ReplayTopics are those that its letters have been handed to, each with its group.
	ReplayTopics map[string]string
}

// In gives a partition's progress, which is empty if none of its letters has been settled.
func (p *Progress) In(partition int32) *delivery.Progress {
	if p.Partitions[partition] == nil {
		p.Partitions[partition] = new(delivery.Progress)
	}
	return p.Partitions[partition]
}

// Apply applies a record of [ProgressTopic] whose key has this topic's prefix. Its transaction must
// have committed.
func (p *Progress) Apply(key, value []byte) {
	_, rest := cutPrefix(key)
	subject, noteKey, _ := strings.Cut(rest, " ")
	if partition, err := strconv.ParseInt(subject, 10, 32); err == nil {
		p.In(int32(partition)).Apply(delivery.ProgressRecord{Key: noteKey, Value: string(value)})
	} else {
		p.ReplayTopics[subject] = string(value)
	}
}

// cutPrefix gives nothing for a key that has no [ProgressPrefix].
func cutPrefix(key []byte) (prefix, rest string) {
	if words := strings.SplitN(string(key), " ", 3); len(words) == 3 {
		return words[0] + " " + words[1], words[2]
	}
	return "", ""
}

// AllProgress is the content of [ProgressTopic], by [ProgressPrefix].
type AllProgress map[string]*Progress

// Of gives the progress under a prefix, or a new one if nothing has been noted there.
func (all AllProgress) Of(prefix string) *Progress {
	if known := all[prefix]; known != nil {
		return known
	}
	return &Progress{map[int32]*delivery.Progress{}, map[string]string{}}
}

// Apply applies any record of [ProgressTopic] whose transaction has committed.
func (all AllProgress) Apply(key, value []byte) {
	if prefix, _ := cutPrefix(key); prefix != "" {
		all[prefix] = all.Of(prefix)
		all[prefix].Apply(key, value)
	}
}
