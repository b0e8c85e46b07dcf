package imports

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// Tag is the tagged field of all that an importer sends. On a Produce request it makes that an import. On each of its partitions
// it holds the chunk's numbers, and on each of the response's the copy's position. On a request that sets a group's
// offsets it holds the quipu.import.state that the topics must be in.
const Tag = 0x5180

// Tagged gives the value of [Tag], if it is among the tags.
func Tagged(tags *kmsg.Tags) (value []byte, found bool) {
	if tags.Len() > 0 {
		tags.Each(func(tag uint32, bytes []byte) {
			if tag == Tag {
				value, found = bytes, true
			}
		})
	}
	return value, found
}

// NewRequest makes an import that has no chunks yet.
func NewRequest(timeoutMillis int32) *kmsg.ProduceRequest {
	request := &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: timeoutMillis}
	request.UnknownTags.Set(Tag, nil)
	return request
}

// Query is a chunk that changes no copy, for asking where one ends.
var Query = Chunk{From: Beginning, To: Beginning}

// AddChunk adds a partition's chunk to an import.
func AddChunk(request *kmsg.ProduceRequest, topic string, partition ids.Partition, c Chunk) {
	if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != topic {
		request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: topic, TopicID: partition.Topic})
	}
	part := kmsg.ProduceRequestTopicPartition{Partition: partition.Index, Records: c.Batches}
	part.UnknownTags.Set(Tag, kbin.AppendInt64(c.To.appendTo(c.From.appendTo(nil)), int64(c.LogStart)))
	last := &request.Topics[len(request.Topics)-1]
	last.Partitions = append(last.Partitions, part)
}

// ChunkOf reads what AddChunk wrote.
func ChunkOf(part *kmsg.ProduceRequestTopicPartition) (_ Chunk, ok bool) {
	value, _ := Tagged(&part.UnknownTags)
	reader := kbin.Reader{Src: value}
	c := Chunk{From: readPosition(&reader), To: readPosition(&reader), LogStart: ids.Offset(reader.Int64()), Batches: part.Records}
	return c, reader.Ok()
}

// SetPosition tells an importer where the copy ends.
func SetPosition(answer *kmsg.ProduceResponseTopicPartition, p Position) {
	answer.UnknownTags.Set(Tag, p.appendTo(nil))
}

// PositionOf reads what SetPosition wrote.
func PositionOf(answer *kmsg.ProduceResponseTopicPartition) (_ Position, ok bool) {
	value, _ := Tagged(&answer.UnknownTags)
	reader := kbin.Reader{Src: value}
	p := readPosition(&reader)
	return p, reader.Ok()
}

func (p Position) appendTo(b []byte) []byte {
	return kbin.AppendInt32(kbin.AppendInt64(b, int64(p.Offset)), int32(p.Epoch))
}

func readPosition(reader *kbin.Reader) Position {
	return Position{Offset: ids.Offset(reader.Int64()), Epoch: ids.LeaderEpoch(reader.Int32())}
}
