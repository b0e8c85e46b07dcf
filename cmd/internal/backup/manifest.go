package backup

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"quipu/cmd/internal/accounts"
	"quipu/core/base/codec"
	"quipu/core/base/ids"
)

// Format is the version of what this release writes, and the newest that it reads.
const Format = 1

// magic begins a manifest's first line, which goes on with the format and the SHA-256 of all that follows the line.
const magic = "quipu-backup"

// The causes for which a backup is refused.
var (
	ErrDamaged = errors.New("the backup is damaged")
	ErrNewer   = errors.New("the backup is of a newer format")
)

func damaged(format string, values ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, fmt.Errorf(format, values...))
}

// Manifest describes one backup. Its times are Unix milliseconds, by the clock of the machine that took it.
type Manifest struct {
	ID ID `cbor:"1,keyasint"`
	// Parent is the backup whose sections this one has taken over, if there is one.
	Parent  ID     `cbor:"2,keyasint,omitempty"`
	Cluster string `cbor:"3,keyasint"`
	// AsOf is a time just before the groups' offsets, and then the partitions' ends, were asked for.
	AsOf int64 `cbor:"4,keyasint"`

	Topics []Topic          `cbor:"5,keyasint,omitempty"`
	Groups []Group          `cbor:"6,keyasint,omitempty"`
	ACLs   []ACL            `cbor:"7,keyasint,omitempty"`
	Users  []accounts.User  `cbor:"8,keyasint,omitempty"`
	Quotas []accounts.Quota `cbor:"9,keyasint,omitempty"`
	// Settings are those that were set for the whole cluster while it ran.
	Settings map[string]string `cbor:"10,keyasint,omitempty"`

	Index []Page `cbor:"11,keyasint,omitempty"`
	// Added is the bytes of batches that the run has stored.
	Added int64 `cbor:"12,keyasint,omitempty"`
	// Warnings say what the backup lacks.
	Warnings []string `cbor:"13,keyasint,omitempty"`
	// Nodes is how many the cluster had running.
	Nodes int `cbor:"14,keyasint,omitempty"`
}

// Topic is a topic as a backup has it.
type Topic struct {
	Name              string            `cbor:"1,keyasint"`
	ID                ids.Topic         `cbor:"2,keyasint"`
	ReplicationFactor int16             `cbor:"3,keyasint"`
	Settings          map[string]string `cbor:"4,keyasint,omitempty"`
	Partitions        []Partition       `cbor:"5,keyasint"`
}

// Partition says that the backup has every committed record from Start up to End.
type Partition struct {
	Start ids.Offset `cbor:"1,keyasint,omitempty"`
	End   ids.Offset `cbor:"2,keyasint,omitempty"`
	// Epoch is the source's leader epoch just before End.
	Epoch ids.LeaderEpoch `cbor:"3,keyasint,omitempty"`
	// Since is the first object that counts. It changes when the partition is saved anew.
	Since Object `cbor:"4,keyasint"`
	// Last is the last batch that was saved, by which the next run recognizes the log.
	Last *Batch `cbor:"5,keyasint,omitempty"`
	// Contents adds up its sections. The first of those may have records below Start.
	Contents Contents `cbor:"6,keyasint"`
	// Rewritten says why it was last saved anew: the log no longer had what was saved before Since.
	Rewritten bool `cbor:"7,keyasint,omitempty"`
}

// Batch tells a batch from another at the same offset.
type Batch struct {
	Offset ids.Offset `cbor:"1,keyasint"`
	Count  int32      `cbor:"2,keyasint"`
	Newest int64      `cbor:"3,keyasint"`
	// CRC is the CRC-32C of its records as they are stored, without its header.
	CRC uint32 `cbor:"4,keyasint"`
}

// Contents sums up some batches.
type Contents struct {
	Bytes   int64 `cbor:"1,keyasint,omitempty"`
	Records int64 `cbor:"2,keyasint,omitempty"`
	// Oldest and Newest are the least and the greatest of the batches' largest timestamps, by which retention
	// goes. Only those above zero count, so both are zero if there are none.
	Oldest int64 `cbor:"3,keyasint,omitempty"`
	Newest int64 `cbor:"4,keyasint,omitempty"`
}

// Add counts more batches in.
func (c *Contents) Add(more Contents) {
	c.Bytes, c.Records, c.Newest = c.Bytes+more.Bytes, c.Records+more.Records, max(c.Newest, more.Newest)
	if more.Oldest > 0 && (c.Oldest == 0 || more.Oldest < c.Oldest) {
		c.Oldest = more.Oldest
	}
}

// Contents adds up the topic's partitions.
func (t *Topic) Contents() (sum Contents) {
	for i := range t.Partitions {
		sum.Add(t.Partitions[i].Contents)
	}
	return sum
}

// Group is a consumer group's committed offsets, or a share group's start offsets.
type Group struct {
	Name     string            `cbor:"1,keyasint"`
	Share    bool              `cbor:"2,keyasint,omitempty"`
	Offsets  []Offset          `cbor:"3,keyasint,omitempty"`
	Settings map[string]string `cbor:"4,keyasint,omitempty"`
}

// Offset is a group's place in a partition, which is never past that partition's End.
type Offset struct {
	Topic     string     `cbor:"1,keyasint"`
	Partition int32      `cbor:"2,keyasint,omitempty"`
	Offset    ids.Offset `cbor:"3,keyasint,omitempty"`
	Metadata  string     `cbor:"4,keyasint,omitempty"`
}

// ACL has the numbers that Kafka's protocol gives to kinds, patterns, operations and permissions.
type ACL struct {
	Kind       int8   `cbor:"1,keyasint"`
	Pattern    int8   `cbor:"2,keyasint"`
	Name       string `cbor:"3,keyasint"`
	Principal  string `cbor:"4,keyasint"`
	Host       string `cbor:"5,keyasint"`
	Operation  int8   `cbor:"6,keyasint"`
	Permission int8   `cbor:"7,keyasint"`
}

// Partitions gives each of the backup's partitions by its id.
func (m *Manifest) Partitions() map[ids.Partition]*Partition {
	all := map[ids.Partition]*Partition{}
	for _, topic := range m.Topics {
		for i := range topic.Partitions {
			all[ids.Partition{Topic: topic.ID, Index: int32(i)}] = &topic.Partitions[i]
		}
	}
	return all
}

func (m *Manifest) encode() []byte {
	body := codec.Marshal(m)
	return append(fmt.Appendf(nil, "%s %d %x\n", magic, Format, sha256.Sum256(body)), body...)
}

// decodeManifest looks at the format first, since a newer one may have another checksum.
func decodeManifest(stored []byte) (*Manifest, error) {
	line, body, _ := bytes.Cut(stored, []byte("\n"))
	words := append(strings.SplitN(string(line[:min(len(line), 200)]), " ", 3), "", "")
	switch format, err := strconv.Atoi(words[1]); {
	case words[0] != magic || err != nil || format < 1:
		return nil, damaged("its manifest does not begin as one does")
	case format > Format:
		return nil, fmt.Errorf("%w: it has format %d, and this release reads up to %d, so use a later one", ErrNewer, format, Format)
	case words[2] != fmt.Sprintf("%x", sha256.Sum256(body)):
		return nil, damaged("its manifest is cut short, or does not match its checksum")
	}
	m := new(Manifest)
	if err := codec.Unmarshal(body, m); err != nil {
		return nil, damaged("its manifest cannot be decoded: %w", err)
	}
	return m, nil
}
