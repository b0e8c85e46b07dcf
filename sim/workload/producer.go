package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"quipu/core/record"
	"quipu/invariants"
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
	// knobRestarts has the producer start afresh, as a stranger to every
	// partition, whenever all that it has sent is acknowledged.
	knobRestarts = "restarts"
)

// maxQueued stands for a real producer's buffer: when it is full, the application waits.
const maxQueued = 8

func init() { register(kind{name: "producer", draw: drawProducers, work: produce}) }

func drawProducers(r *rand.Rand, plan *Plan) {
	count := oneOf(r, 1, 2, 2, 3)
	for i := range count {
		knobs := map[string]int{
			knobAcks: -1, knobInFlight: oneOf(r, 1, 2, 5, 5, 5), knobKeys: oneOf(r, 0, 3, 20),
			knobValueBytes: oneOf(r, 0, 0, 100, 600), knobDeliveryMs: oneOf(r, 500, 5000, 30000, 30000),
		}
		switch {
		case r.IntN(3) > 0:
			knobs[knobIdempotent], knobs[knobRestarts] = 1, oneOf(r, 0, 0, 1)
		case i > 0: // the first always asks for promises
			knobs[knobAcks] = oneOf(r, -1, 1, 1, 0)
		}
		if chance(r, 8) {
			knobs[knobCodec] = 1 + r.IntN(int(record.Zstd))
		}
		plan.add(r, Client{Kind: "producer", Topics: plan.shared(), PaceMs: count * oneOf(r, 100, 200, 300), Knobs: knobs})
	}
}

// produce writes in bursts, since a fault does most harm to batches in flight.
func produce(a *actor) {
	knobs := a.plan.Knobs
	options := client.ProducerOptions{
		Acks: int16(knobs[knobAcks]), Idempotent: knobs[knobIdempotent] != 0, InFlight: max(knobs[knobInFlight], 1),
		Codec: record.Codec(knobs[knobCodec]), DeliveryTimeout: milliseconds(max(knobs[knobDeliveryMs], a.plan.TimeoutMs)),
	}
	if options.Idempotent {
		options.Acks = -1
	}
	producer, made := client.NewProducer(a.Client, options), 0
	var sent []*client.Batch
	for a.working() {
		if knobs[knobRestarts] != 0 && !slices.ContainsFunc(sent, func(b *client.Batch) bool { return !b.Settled || b.Err != nil }) {
			producer, sent = client.NewProducer(a.Client, options), nil
		}
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		p := oneOf(a.Rand(), partitions...)
		for range oneOf(a.Rand(), 1, 1, 2, 3, 7) {
			if chance(a.Rand(), 3) {
				p = oneOf(a.Rand(), partitions...)
			}
			if producer.Queued(p) < maxQueued {
				messages := a.messages(p, &made)
				batch := producer.Add(p, a.records(messages))
				a.enter(batch, invariants.Write{Producer: a.Name(), Messages: messages, Idempotent: options.Idempotent}, options.Acks == -1)
				sent = append(sent, batch)
			}
			if chance(a.Rand(), 2) {
				producer.Run(around(a.Rand(), time.Millisecond))
			}
		}
		producer.Run(a.pace())
	}
	a.doing = "flushing"
	producer.Flush()
}

// messages makes up a batch, counting its records in made.
func (a *actor) messages(p client.Partition, made *int) []invariants.Message {
	keys, compacted := a.plan.Knobs[knobKeys], a.run.plan.topic(p.Topic).compacted()
	if compacted {
		keys = max(keys, 5)
	}
	messages := make([]invariants.Message, oneOf(a.Rand(), 1, 1, 2, 3, 6))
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
