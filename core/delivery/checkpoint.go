package delivery

import (
	"fmt"
	"strings"
)

// Checkpoint is what a commit stores for one partition. All but the offset
// travels in the commit's metadata, which any Kafka-protocol broker keeps.
type Checkpoint struct {
	// Offset is the next record to process, or -1 if nothing was ever committed.
	Offset int64
	// Lease is the offset below which records may have been started.
	Lease int64
	// IsolateBelow is the offset below which a record may have killed an earlier worker, and so runs
	// in isolation.
	IsolateBelow int64

	// Attempts counts those that were started on the record at Offset, and Deaths
	// the latest of them that are known to have ended their process.
	Attempts, Deaths int
	// Running says that the last of those attempts is running now, and nothing else is.
	Running bool
	// Owner is the process that wrote the checkpoint.
	Owner uint64
}

// MetadataPrefix starts the metadata of every commit that a worker makes.
const MetadataPrefix = "quipu-worker/"

const metadataFormat = MetadataPrefix + "1 at=%d lease=%d careful=%d attempts=%d deaths=%d running=%t owner=%x"

// Metadata is the text to commit with Offset.
func (c Checkpoint) Metadata() string {
	return fmt.Sprintf(metadataFormat, c.Offset, c.Lease, c.IsolateBelow, c.Attempts, c.Deaths, c.Running, c.Owner)
}

// IsClaim reports whether an offset commit with that metadata was made in AtMostOnce, whose
// checkpoints have no owner. The last records below its offset may not have run yet.
func IsClaim(metadata string) bool {
	return strings.HasPrefix(metadata, MetadataPrefix) && strings.HasSuffix(metadata, " owner=0")
}

// Restore decodes a committed offset and its metadata. Metadata from another program, or about
// another offset, counts as a clean stop: someone has reset the group.
func Restore(offset int64, metadata string) Checkpoint {
	var c Checkpoint
	_, err := fmt.Sscanf(metadata, metadataFormat, &c.Offset, &c.Lease, &c.IsolateBelow, &c.Attempts, &c.Deaths, &c.Running, &c.Owner)
	if err != nil || c.Offset != offset || c.Attempts < 0 || c.Deaths < 0 {
		return Checkpoint{Offset: offset, Lease: offset}
	}
	return c
}
