package importer

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

const (
	// MaxBatches bounds one request, since each batch takes memory and a moment of the loop. Eight MiB of the smallest are fewer.
	MaxBatches = 1 << 17
	// maxOffset leaves a log room to grow without overflow.
	maxOffset = 1 << 62

	// A job is given compressed batches of about jobInputBytes, and ends early once they have come to jobOutputBytes.
	jobInputBytes, jobOutputBytes = 512 << 10, 4 << 20

	firstTopicIDVersion = 13
)

// Prepare does all the work on an import that needs no state. It gives nil for any other Produce request.
func Prepare(request *kmsg.ProduceRequest) *Operation {
	if _, isImport := imports.Tagged(&request.UnknownTags); !isImport {
		return nil
	}
	op, room := &Operation{request: request}, MaxBatches
	op.response.Topics = make([]kmsg.ProduceResponseTopic, len(request.Topics))
	for t := range request.Topics {
		asked, answer := &request.Topics[t], &op.response.Topics[t]
		answer.Topic, answer.TopicID = asked.Topic, asked.TopicID
		answer.Partitions = make([]kmsg.ProduceResponseTopicPartition, len(asked.Partitions))
		for i := range asked.Partitions {
			p := part{operation: op, partition: ids.Partition{Topic: asked.TopicID, Index: asked.Partitions[i].Partition}, result: &answer.Partitions[i]}
			p.result.Default()
			p.result.Partition, p.result.BaseOffset = p.partition.Index, -1
			p.err = p.read(&asked.Partitions[i], room)
			op.parts, room = append(op.parts, p), room-len(p.batches)
		}
	}
	return op
}

// read takes a chunk apart, into at most room batches.
func (p *part) read(asked *kmsg.ProduceRequestTopicPartition, room int) error {
	c, ok := imports.ChunkOf(asked)
	switch request := p.operation.request; {
	case !ok || request.Version < firstTopicIDVersion || request.Acks != -1 || request.TransactionID != nil:
		return apierr.New(kerr.InvalidRequest, "an import needs Produce version %d with acks=all, no transactional id, and positions for each partition", firstTopicIDVersion)
	case c.From.Offset < 0 || c.To.Offset < c.From.Offset || c.To.Offset > maxOffset || c.To.Epoch < ids.NoEpoch:
		return apierr.New(kerr.InvalidRequest, "an import cannot go from offset %d to offset %d of leader epoch %d", c.From.Offset, c.To.Offset, c.To.Epoch)
	}
	p.from, p.to, p.logStart = c.From, c.To, c.LogStart
	for next, rest := c.From.Offset, c.Batches; len(rest) > 0; {
		batch, err := record.ValidateImported(rest)
		switch {
		case err != nil:
			return err
		case len(p.batches) == room:
			return apierr.New(kerr.RecordListTooLarge, "an import has at most %d batches in a request", MaxBatches)
		case batch.BaseOffset < next || batch.NextOffset() > c.To.Offset:
			return apierr.New(kerr.InvalidRecord, "a batch has the offsets %d to %d, and must lie from %d to %d", batch.BaseOffset, batch.LastOffset(), next, c.To.Offset-1)
		}
		p.batches, next, rest = append(p.batches, batch), batch.NextOffset(), rest[batch.Size:]
	}
	return nil
}

// validateCompressed has jobs check the records of a part's compressed batches, side by side.
func (h *Handler) validateCompressed(p *part, all *countdown.Latch) {
	var group []*record.Batch
	for i, bytes := 0, 0; i < len(p.batches); i++ {
		if b := &p.batches[i]; b.Codec() != record.None {
			group, bytes = append(group, b), bytes+int(b.Size)
		}
		if bytes >= jobInputBytes || bytes > 0 && i == len(p.batches)-1 {
			all.Add(1)
			h.validateInJobs(p, group, all.Done)
			group, bytes = nil, 0
		}
	}
}

func (h *Handler) validateInJobs(p *part, batches []*record.Batch, done func()) {
	h.Decompressors.ForWrite(func(d *record.Decompressor, end func(error)) {
		var err error
		h.Env.Disk.Run(func(env.FS) {
			for before := d.DecompressedBytes(); err == nil && len(batches) > 0 && d.DecompressedBytes()-before < jobOutputBytes; {
				if err = d.ValidateRecords(batches[0]); err == nil {
					batches = batches[1:]
				}
			}
		}, func() { end(err) })
	}, func(err error) {
		switch {
		case err != nil:
			p.err = err
		case p.operation.call.Abandoned():
			p.err = kerr.RequestTimedOut
		case p.err == nil && len(batches) > 0:
			h.validateInJobs(p, batches, done)
			return
		}
		done()
	})
}
