package segment

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"quipu/core/base/ids"
)

// A segment's files are named by its base offset and one of these suffixes.
const (
	LogSuffix      = ".log"
	IndexSuffix    = ".index"
	SnapshotSuffix = ".snapshot"
	// cleaningSuffix is a [Replacement] that is still being written.
	cleaningSuffix = ".cleaning"
	// swapSuffix is a finished one, named by its base offset and its end offset.
	swapSuffix = ".swap"
)

const (
	offsetDigits = 20
	// maxTopicInDirName leaves room for the partition and the topic id in a name of 255 bytes.
	maxTopicInDirName = 200
)

// DirName names a partition's folder. The topic's name is there for people, and may
// be cut short. The topic id is what tells a topic from an earlier one of that name.
func DirName(p ids.Partition, topic string) string {
	return fmt.Sprintf("%.*s-%d-%s", maxTopicInDirName, topic, p.Index, p.Topic)
}

// ParseDirName undoes DirName, or reports that the name is not a partition's.
func ParseDirName(name string) (p ids.Partition, topic string, ok bool) {
	parts := strings.Split(name, "-")
	n := len(parts)
	if n < 3 {
		return p, "", false
	}
	id, _ := hex.DecodeString(parts[n-1])
	index, _ := strconv.ParseInt(parts[n-2], 10, 32)
	copy(p.Topic[:], id)
	p.Index, topic = int32(index), strings.Join(parts[:n-2], "-")
	return p, topic, DirName(p, topic) == name
}

// FileName names one of a segment's files.
func FileName(base ids.Offset, suffix string) string {
	digits := strconv.FormatInt(int64(base), 10)
	return "00000000000000000000"[:offsetDigits-len(digits)] + digits + suffix
}

// parseFileName splits a name into the offset that begins it and the rest.
func parseFileName(name string) (base ids.Offset, rest string, ok bool) {
	if len(name) < offsetDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return ids.Offset(n), name[offsetDigits:], err == nil
}
