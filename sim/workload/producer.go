package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"quipu/core/storage/record"
	"quipu/invariants/history"
	"quipu/sim/client"
)

// A producer's knobs.
const (
	// knobAcks is 0, 1, or -1 for all. An idempotent producer always asks for all.
	knobAcks       = "acks"
	knobIdempotent = "idempotent"
	knobInFlight   = "in_flight"
	knobCodec      = "codec"
	// knobKeys is how many different keys there are. With 0, keys are null.
	knobKeys       = "keys"
	knobValueBytes = "value_bytes"
	// knobDeliveryMs is how long a batch is retried.
	knobDeliveryMs = "delivery_ms"
	// knobRestarts has the producer crash after one burst in that many, and start
	// again with a new producer id. With 0 it never does.
	knobRestarts = "restarts"
	// knobAgeMs is how old its records' timestamps are, as when old events are loaded.
	knobAgeMs = "age_ms"
)

// usualPaceMs is about the time between two bursts of all producers together.
const usualPaceMs = 200

// maxQueued stands for a real producer's buffer: when it is full, the application waits.
const maxQueued = 8

func generateProducers(r *rand.Rand, plan *Plan) {
	count := oneOf(r, 1, 2, 2, 3)
	for i := range count {
		knobs := map[string]int{
			knobAcks: -1, knobInFlight: oneOf(r, 1, 2, 5, 5, 5), knobKeys: oneOf(r, 0, 3, 20),
			knobValueBytes: oneOf(r, 0, 0, 100, 600), knobDeliveryMs: oneOf(r, 500, 5000, 30000, 30000),
		}
		switch {
		case r.IntN(3) > 0:
			knobs[knobIdempotent], knobs[knobRestarts] = 1, oneOf(r, 0, 2, 8)
		case i > 0: // The first always uses acks=all, or the checkers would have no promise to check.
			knobs[knobAcks] = oneOf(r, -1, 1, 1, 0)
		}
		if chance(r, 5) {
			knobs[knobAgeMs] = oneOf(r, 2000, 3_600_000)
		}
		if chance(r, 8) {
			knobs[knobCodec] = 1 + r.IntN(int(record.Zstd))
		}
		plan.addClient(r, Client{Kind: kindProducer, Topics: plan.sharedTopics(), PaceMs: count * usualPaceMs * oneOf(r, 2, 3, 4) / 3, Knobs: knobs})
	}
}

// runProducer writes in bursts, since a fault does most harm to batches in flight.
func runProducer(proc *process) {
	knobs := proc.plan.Knobs
	options := client.ProducerOptions{
		Acks: int16(knobs[knobAcks]), Idempotent: knobs[knobIdempotent] != 0, InFlight: max(knobs[knobInFlight], 1),
		Codec: record.Codec(knobs[knobCodec]), DeliveryTimeout: milliseconds(max(knobs[knobDeliveryMs], proc.plan.TimeoutMs)),
	}
	if options.Idempotent {
		options.Acks = -1
	}
	producer, made := client.NewProducer(proc.Client, options), 0
	name := proc.Name()
	for proc.working() {
		if knobs[knobRestarts] > 0 && chance(proc.Rand(), knobs[knobRestarts]) {
			producer, name = client.NewProducer(proc.Client, options), fmt.Sprintf("%s (restarted at %v)", proc.Name(), proc.Now())
		}
		if chance(proc.Rand(), 8) {
			// As with metadata.max.age.ms, the producer may find a new leader while batches are
			// in flight to the old one. If the refresh fails, the old metadata will do.
			_ = proc.Metadata.Refresh(proc.plan.Topics...)
		}
		partitions := proc.partitions()
		if len(partitions) == 0 {
			continue
		}
		if len(proc.run.paused) > 0 && slices.ContainsFunc(partitions, func(p client.Partition) bool { return proc.run.paused[p.String()] }) {
			proc.pause()
			continue
		}
		p := oneOf(proc.Rand(), partitions...)
		for range oneOf(proc.Rand(), 1, 1, 2, 3, 7) {
			if chance(proc.Rand(), 3) {
				p = oneOf(proc.Rand(), partitions...)
			}
			if producer.Queued(p) < maxQueued {
				messages := proc.generateMessages(p, &made)
				proc.recordWrite(producer.Add(p, proc.toRecords(messages)), history.Write{Producer: name, Messages: messages, Idempotent: options.Idempotent && !proc.run.ProducersExpire}, options.Acks == -1)
			}
			if chance(proc.Rand(), 2) {
				producer.Run(randomDuration(proc.Rand(), milliseconds(oneOf(proc.Rand(), 1, 1, 10))))
			}
		}
		producer.Run(proc.randomPause())
	}
	proc.activity = "flushing"
	producer.Flush()
}

// generateMessages returns the unique messages of one batch. made counts all that the client has generated.
func (proc *process) generateMessages(p client.Partition, made *int) []history.Message {
	keys, compacted := proc.plan.Knobs[knobKeys], proc.run.plan.topic(p.Topic).compacted()
	if compacted {
		keys = max(keys, 5)
	}
	messages := make([]history.Message, oneOf(proc.Rand(), 1, 1, 2, 4, 9))
	for i := range messages {
		*made++
		m := &messages[i]
		m.Value = padded(fmt.Sprintf("%s:%d", proc.Name(), *made), proc.plan.Knobs[knobValueBytes])
		if keys > 0 {
			m.Key, m.Tombstone = fmt.Sprint("key-", proc.Rand().IntN(keys)), chance(proc.Rand(), 8)
		}
	}
	return messages
}
