package workload

import (
	"fmt"
	"math/rand/v2"
	"time"

	"quipu/sim/client"
)

// A consumer's knobs.
const (
	knobSessions = "sessions"
	knobMinBytes = "min_bytes"
	// knobMaxBytes may be less than a batch, which must come all the same.
	knobMaxBytes      = "max_bytes"
	knobReadCommitted = "read_committed"
	// knobRack is the number of its rack, or 0. With knobStrays it now and then fetches from a node that nobody named.
	knobRack, knobStrays = "rack", "strays"
)

func generateConsumers(r *rand.Rand, plan *Plan) {
	for range oneOf(r, 0, 1, 1, 1, 2) {
		plan.addClient(r, Client{Kind: kindConsumer, Topics: plan.sharedTopics(), PaceMs: oneOf(r, 1, 50, 500), Knobs: map[string]int{
			knobSessions: oneOf(r, 0, 1, 1), knobMinBytes: oneOf(r, 1, 1, 1, 1000), knobMaxBytes: oneOf(r, 1, 2000, 1<<20, 1<<20), knobReadCommitted: oneOf(r, 0, 0, 1),
		}})
	}
}

// AddRacks adds a consumer of the shared topics, and puts it and the other consumers in racks.
func (p *Plan) AddRacks(r *rand.Rand, racks int) {
	if shared := p.sharedTopics(); len(shared) > 0 {
		p.addClient(r, Client{Kind: kindConsumer, Topics: shared, PaceMs: oneOf(r, 1, 50), Knobs: map[string]int{
			knobSessions: oneOf(r, 0, 1), knobMinBytes: 1, knobMaxBytes: oneOf(r, 1, 1<<20), knobReadCommitted: oneOf(r, 0, 1),
		}})
	}
	for _, c := range p.Clients {
		if c.Kind == kindConsumer {
			c.Knobs[knobRack], c.Knobs[knobStrays] = 1+r.IntN(racks), oneOf(r, 0, 1)
		}
	}
}

// runConsumer follows every partition of its topics. Now and then it goes back to
// an earlier offset, which may be inside a batch or in an old segment.
func runConsumer(proc *process) {
	knobs := proc.plan.Knobs
	options := client.ConsumerOptions{
		MaxWait: 500 * time.Millisecond, MinBytes: int32(max(knobs[knobMinBytes], 1)), MaxBytes: int32(max(knobs[knobMaxBytes], 1)),
		Sessions: knobs[knobSessions] != 0, ReadCommitted: knobs[knobReadCommitted] != 0,
	}
	if rack := knobs[knobRack]; rack != 0 {
		options.Rack = fmt.Sprint("rack-", rack)
	}
	consumer := client.NewConsumer(proc.Client, options)
	for proc.working() {
		for _, p := range proc.partitions() {
			position, assigned := consumer.Position(p)
			switch {
			case !assigned:
				consumer.Assign(p, client.FromEarliest)
			case position > 0 && chance(proc.Rand(), 100):
				consumer.Assign(p, position-1-proc.Rand().Int64N(min(position, 50)))
			case chance(proc.Rand(), 300):
				consumer.Unassign(p)
			case knobs[knobStrays] != 0 && chance(proc.Rand(), 5):
				consumer.Prefer(p, oneOf(proc.Rand(), proc.run.brokers...))
			}
		}
		for _, f := range consumer.Poll(time.Second) {
			proc.recordRead(f, options.ReadCommitted)
		}
		proc.pause()
	}
}
