package workload

import (
	"slices"
	"strings"
	"time"

	"quipu/invariants/history"
	"quipu/sim/client"
)

// StartProbe starts a client that writes to each partition of the lasting shared
// topics, with acks=all, until it has had one acknowledgement from each. It behaves
// as librdkafka does, and asks the given broker first.
func (r *Run) StartProbe(first string) {
	r.probed, r.paused = map[string]bool{}, map[string]bool{}
	if topics := r.plan.permanentTopics(); len(topics) > 0 {
		r.startClient(Client{Name: "probe", Kind: "producer", Topics: topics, PaceMs: 50, TimeoutMs: builtInTimeout}, func(a *process) {
			a.StickTo(first)
			runProbe(a)
		})
	}
}

// AwaitsProbe reports whether the probe has yet to get through to the partition of that name.
func (r *Run) AwaitsProbe(partition string) bool {
	return !r.probed[partition] && slices.Contains(r.plan.permanentTopics(), partition[:strings.LastIndex(partition, "-")])
}

// PauseProducers pauses a partition's producers, other than the probe, with their retries.
func (r *Run) PauseProducers(partition string) {
	r.paused[partition] = true
	r.history.counts["partitions_eased"]++
}

// Probed counts the partitions that have acknowledged the probe's write.
func (r *Run) Probed() int { return len(r.probed) }

func runProbe(a *process) {
	producer := client.NewProducer(a.Client, client.ProducerOptions{Acks: -1, InFlight: 1, DeliveryTimeout: time.Hour})
	sent, made := map[client.Partition]*client.Batch{}, 0
	for a.working() {
		for _, p := range a.partitions() {
			switch batch := sent[p]; {
			case batch == nil || batch.Err != nil:
				messages := a.generateMessages(p, &made)
				sent[p] = producer.Add(p, a.toRecords(messages))
				a.recordWrite(sent[p], history.Write{Producer: a.Name(), Messages: messages}, true)
			case batch.Completed:
				a.run.probed[p.String()] = true
			}
		}
		producer.Run(a.randomPause())
	}
	producer.Flush()
}
