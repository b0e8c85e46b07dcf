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
	// afresh as a stranger to every partition. With 0 it never does.
	knobRestarts = "restarts"
	// knobAgeMs is how old its records' timestamps are, as when old events are loaded.
	knobAgeMs = "age_ms"
)

// usualPaceMs is about the time between two bursts of all producers together.
const usualPaceMs = 200

// maxQueued stands for a real producer's buffer: when it is full, the application waits.
const maxQueued = 8

func init() { register(kind{name: "producer", generate: generateProducers, run: runProducer}) }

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
		case i > 0: // the first always asks for promises
			knobs[knobAcks] = oneOf(r, -1, 1, 1, 0)
		}
		if chance(r, 5) {
			knobs[knobAgeMs] = oneOf(r, 2000, 3_600_000)
		}
		if chance(r, 8) {
			knobs[knobCodec] = 1 + r.IntN(int(record.Zstd))
		}
		plan.addClient(r, Client{Kind: "producer", Topics: plan.sharedTopics(), PaceMs: count * usualPaceMs * oneOf(r, 2, 3, 4) / 3, Knobs: knobs})
	}
}

// runProducer writes in bursts, since a fault does most harm to batches in flight.
func runProducer(a *process) {
	knobs := a.plan.Knobs
	options := client.ProducerOptions{
		Acks: int16(knobs[knobAcks]), Idempotent: knobs[knobIdempotent] != 0, InFlight: max(knobs[knobInFlight], 1),
		Codec: record.Codec(knobs[knobCodec]), DeliveryTimeout: milliseconds(max(knobs[knobDeliveryMs], a.plan.TimeoutMs)),
	}
	if options.Idempotent {
		options.Acks = -1
	}
	producer, made := client.NewProducer(a.Client, options), 0
	name := a.Name()
	for a.working() {
		if knobs[knobRestarts] > 0 && chance(a.Rand(), knobs[knobRestarts]) {
			producer, name = client.NewProducer(a.Client, options), fmt.Sprintf("%s (restarted at %v)", a.Name(), a.Now())
		}
		if chance(a.Rand(), 8) {
			// Metadata grows old, so a new leader can be found while batches are on
			// their way to the last. If nobody answers, the old metadata will do.
			_ = a.Metadata.Refresh(a.plan.Topics...)
		}
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		if len(a.run.paused) > 0 && slices.ContainsFunc(partitions, func(p client.Partition) bool { return a.run.paused[p.String()] }) {
			a.pause()
			continue
		}
		p := oneOf(a.Rand(), partitions...)
		for range oneOf(a.Rand(), 1, 1, 2, 3, 7) {
			if chance(a.Rand(), 3) {
				p = oneOf(a.Rand(), partitions...)
			}
			if producer.Queued(p) < maxQueued {
				messages := a.generateMessages(p, &made)
				a.recordWrite(producer.Add(p, a.toRecords(messages)), history.Write{Producer: name, Messages: messages, Idempotent: options.Idempotent && !a.run.ProducersExpire}, options.Acks == -1)
			}
			if chance(a.Rand(), 2) {
				producer.Run(randomDuration(a.Rand(), milliseconds(oneOf(a.Rand(), 1, 1, 10))))
			}
		}
		producer.Run(a.randomPause())
	}
	a.activity = "flushing"
	producer.Flush()
}

// generateMessages makes up a batch, counting its records in made.
func (a *process) generateMessages(p client.Partition, made *int) []history.Message {
	keys, compacted := a.plan.Knobs[knobKeys], a.run.plan.topic(p.Topic).compacted()
	if compacted {
		keys = max(keys, 5)
	}
	messages := make([]history.Message, oneOf(a.Rand(), 1, 1, 2, 4, 9))
	for i := range messages {
		*made++
		m := &messages[i]
		m.Value = padded(fmt.Sprintf("%s:%d", a.Name(), *made), a.plan.Knobs[knobValueBytes])
		if keys > 0 {
			m.Key, m.Tombstone = fmt.Sprint("key-", a.Rand().IntN(keys)), chance(a.Rand(), 8)
		}
	}
	return messages
}
