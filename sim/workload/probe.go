package workload

import (
	"slices"
	"strings"
	"time"

	"quipu/invariants/history"
	"quipu/sim/client"
)

// StartProbe starts the client by which liveness is checked. It writes to each partition of the permanent
// shared topics, with acks=all, until it has had one acknowledgement from each. It behaves as librdkafka
// does, and asks the given broker for metadata first.
func (r *Run) StartProbe(first string) {
	r.probed, r.paused = map[string]bool{}, map[string]bool{}
	if topics := r.plan.permanentTopics(); len(topics) > 0 {
		r.startClient(Client{Name: "probe", Kind: kindProducer, Topics: topics, PaceMs: 50, TimeoutMs: builtInTimeout}, func(proc *process) {
			proc.StickTo(first)
			runProbe(proc)
		})
	}
}

// AwaitsProbe reports whether the partition of that name has yet to acknowledge the probe's write.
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

func runProbe(proc *process) {
	producer := client.NewProducer(proc.Client, client.ProducerOptions{Acks: -1, InFlight: 1, DeliveryTimeout: time.Hour})
	sent, made := map[client.Partition]*client.Batch{}, 0
	for proc.working() {
		for _, p := range proc.partitions() {
			switch batch := sent[p]; {
			case batch == nil || batch.Err != nil:
				messages := proc.generateMessages(p, &made)
				sent[p] = producer.Add(p, proc.toRecords(messages))
				proc.recordWrite(sent[p], history.Write{Producer: proc.Name(), Messages: messages}, true)
			case batch.Completed:
				proc.run.probed[p.String()] = true
			}
		}
		producer.Run(proc.randomPause())
	}
	producer.Flush()
}
