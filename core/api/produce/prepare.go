package produce

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/importer"
	"quipu/core/base/apierr"
	"quipu/core/protocol/wire"
	"quipu/core/storage/record"
)

const (
	// MaxRequestBytes is the largest Produce frame, as in Kafka.
	MaxRequestBytes = 100 << 20
	// maxElements is the most topics, partitions and tagged fields in one request.
	maxElements = 200_000

	firstStorageErrorVersion  = 4
	firstZstdVersion          = 7
	firstRecordErrorsVersion  = 8
	firstFlexibleVersion      = 9
	firstLeaderHintVersion    = 10
	firstAbortableVersion     = 11
	firstTransactionV2Version = 12 // a write adds its partition to the transaction (KIP-890)
	firstTopicIDVersion       = 13
)

// CheckElementCount rejects a large request that is made of countless empty parts, which
// would take many times its size to decode.
func CheckElementCount(version int16, body []byte) error {
	if len(body) <= maxElements {
		return nil
	}
	s := scanRequest(version, body)
	if !s.Ok() {
		return errors.New("the request is cut off")
	}
	if s.elements > maxElements {
		return fmt.Errorf("the request has %d parts, and the limit is %d", s.elements, maxElements)
	}
	return nil
}

// EstimateMemory is about the bytes that a request takes once it is prepared, apart from its records.
func EstimateMemory(version int16, body []byte) int {
	const elementBytes = 400
	return elementBytes * min(scanRequest(version, body).elements, len(body), maxElements)
}

func scanRequest(version int16, body []byte) scanner {
	s := scanner{Reader: kbin.Reader{Src: body}, flexible: version >= firstFlexibleVersion}
	s.skipString() // transactional id
	s.Span(2 + 4)  // acks, timeout
	for topics := s.countElements(); topics > 0 && s.Ok(); topics-- {
		if version >= firstTopicIDVersion {
			s.Uuid()
		} else {
			s.skipString()
		}
		for partitions := s.countElements(); partitions > 0 && s.Ok(); partitions-- {
			s.Int32()
			s.Span(s.length()) // records
			s.skipTags()
		}
		s.skipTags()
	}
	s.skipTags()
	return s
}

// scanner walks a request without keeping anything.
type scanner struct {
	kbin.Reader
	flexible bool
	elements int
}

// length reads the length of an array or of bytes, taking null as empty.
func (s *scanner) length() int {
	if s.flexible {
		return max(int(s.Uvarint())-1, 0)
	}
	return max(int(s.Int32()), 0)
}

func (s *scanner) countElements() int {
	n := s.length()
	s.elements += n
	return n
}

func (s *scanner) skipString() {
	if s.flexible {
		s.Span(s.length())
	} else {
		s.Span(max(int(s.Int16()), 0))
	}
}

func (s *scanner) skipTags() {
	if s.flexible {
		s.elements += wire.SkipTags(&s.Reader)
	}
}

// Prepare does all the work on a request that needs no state: it validates each
// batch as far as it can without decompressing it, and lays out the response.
func Prepare(r kmsg.Request) any {
	request := r.(*kmsg.ProduceRequest)
	if op := importer.Prepare(request); op != nil {
		return op
	}
	op := &operation{request: request}
	op.response.Topics = make([]kmsg.ProduceResponseTopic, len(request.Topics))
	for t := range request.Topics {
		asked, answer := &request.Topics[t], &op.response.Topics[t]
		answer.Topic, answer.TopicID = asked.Topic, asked.TopicID
		answer.Partitions = make([]kmsg.ProduceResponseTopicPartition, len(asked.Partitions))
		for i := range asked.Partitions {
			w := write{operation: op, topic: asked, result: &answer.Partitions[i]}
			w.result.Default()
			w.result.Partition, w.result.BaseOffset = asked.Partitions[i].Partition, -1
			w.batch, w.batchErr = validateBatch(request.Version, asked.Partitions[i].Records)
			w.unvalidated = w.batchErr == nil && w.batch.Codec() != record.None
			op.writes = append(op.writes, w)
		}
	}
	return op
}

func validateBatch(version int16, records []byte) (record.Batch, error) {
	batch, err := record.ValidateUnlessCompressed(records)
	if err == nil && batch.Codec() == record.Zstd && version < firstZstdVersion {
		err = apierr.New(kerr.UnsupportedCompressionType, "zstd needs Produce version %d or later", firstZstdVersion)
	}
	return batch, err
}
