package learn

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/sim/client"
)

// producer sends what the script has it write, and retries while the script goes on.
type producer struct {
	*scriptedClient
	sender      *client.Producer
	topic, acks string
	// roundRobin counts the records without a key, which go to the partitions in turn.
	roundRobin int
}

// sentBatch is one batch, and what the transcript last said of it.
type sentBatch struct {
	*client.Batch
	producer *producer
	records  []string
	// writeOrder gives each record's place among all that the scene has written.
	writeOrder    []int
	narratedState string
	// storedAt has the offsets at which its first record was in the log while it had no answer.
	storedAt map[int64]bool
}

func (s *sentBatch) findInLog() {
	if s.Completed {
		return
	}
	s.storedAt = map[int64]bool{}
	for _, e := range s.producer.snapshots[s.Partition].bestLog().entries {
		s.storedAt[int64(e.offset)] = e.text == s.records[0]
	}
}

func (s *sentBatch) succeeded() bool { return s.Completed && s.Err == nil }

func parseProducer(w *lineArgs) action {
	name, topic, acks := w.declare(aProducer), w.name(aTopic), w.choice("acks", "all", "1", "0")
	options := client.ProducerOptions{
		Acks: map[string]int16{"all": -1, "1": 1, "0": 0}[acks], InFlight: client.MaxInFlight,
		Idempotent:      w.boolOption("idempotent", map[bool]string{true: "yes", false: "no"}[acks == "all"]),
		DeliveryTimeout: w.time("retry-for", 2*time.Minute, time.Second, 10*time.Minute),
	}
	if options.Idempotent && acks != "all" {
		w.failf("an idempotent producer needs acks=all")
	}
	return func(p *player) {
		pr := &producer{scriptedClient: p.newClient(name), topic: topic, acks: acks}
		pr.sender = client.NewProducer(pr.client, options)
		pr.runOnTask(pr.connect)
		pr.background = pr.send
		p.addClient(name, pr)
	}
}

// connect does beforehand all that a first write would, so that a fault meets the write itself.
func (pr *producer) connect() {
	_ = pr.retry(func(c *client.Client) error { return c.Metadata.Refresh(pr.topic) }) // A write tries again.
	for _, n := range pr.nodes {
		if n.Up() && !pr.suffers(n.ID, paused) {
			_, _ = pr.client.Request(n.Address(env.ClientPort), kmsg.NewPtrMetadataRequest())
		}
	}
	pr.sender.Run(settleTime / 5)
}

func (pr *producer) busy() bool {
	return slices.ContainsFunc(pr.sent, func(s *sentBatch) bool { return s.producer == pr && !s.Completed })
}

func (pr *producer) send() bool {
	busy := pr.busy()
	if busy {
		pr.sender.Run(settleTime / 10)
	}
	return busy
}

// partitionFor hashes a key as Kafka's Java client does.
func (pr *producer) partitionFor(r record.Record, partitions int) int {
	if r.Key == nil {
		pr.roundRobin++
		return (pr.roundRobin - 1) % partitions
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic(pr.topic).Partition(&kgo.Record{Key: r.Key}, partitions)
}

func parseWrite(w *lineArgs) action {
	name, first := w.name(aProducer), w.records
	texts, delay := w.recordList(), w.time("delay", 0, 0, 24*time.Hour)
	return func(p *player) {
		pr := p.clientsByName[name].(*producer)
		partitions := p.partitions(pr.topic)
		batches, records := make([]sentBatch, len(partitions)), make([][]record.Record, len(partitions))
		for place, text := range texts {
			r := newRecord(text, p.world.Wall())
			if delay > 0 {
				r.Headers = []record.RecordHeader{{Key: record.DeliverAtHeader, Value: fmt.Append(nil, r.Timestamp+delay.Milliseconds())}}
			}
			i := pr.partitionFor(r, len(partitions))
			records[i], batches[i].records, batches[i].writeOrder = append(records[i], r), append(batches[i].records, text), append(batches[i].writeOrder, first+place)
		}
		for i := range batches {
			if b := &batches[i]; len(b.records) > 0 {
				b.Batch, b.producer = pr.sender.Add(partitions[i], records[i]), pr
				p.sent = append(p.sent, b)
			}
		}
		if delay > 0 {
			p.narrate("%s asks for a delay of %s, in the header %s.", name, formatDuration(delay), record.DeliverAtHeader)
		}
		pr.wake.Notify()
		p.await(func() bool { return !pr.busy() }, 6*settleTime) // long enough to find a new leader
		p.passTime(settleTime)
	}
}

func (pr *producer) narrateChanges() {
	for _, s := range pr.sent {
		if s.producer != pr {
			continue
		}
		s.findInLog()
		state, f := s.state()
		if state == s.narratedState {
			continue
		}
		if pr.setFact(f); s.succeeded() && s.PossibleAppends > 1 {
			pr.setFact(resent)
			pr.facts[repeated] = pr.facts[repeated] || s.storedAt[s.Offset]
		}
		where := ""
		if len(pr.partitions(pr.topic)) > 1 {
			where = " to " + s.Partition.String()
		}
		if s.narratedState == "" {
			pr.narrate("%s writes %s%s: %s.", pr.name, formatRecords(s.records), where, state)
		} else {
			pr.narrate("%s's write of %s%s: %s.", pr.name, formatRecords(s.records), where, state)
		}
		s.narratedState = state
	}
}

// state is what the producer knows of the batch.
func (s *sentBatch) state() (string, fact) {
	offsets := formatOffsets(s.Offset, s.Offset+int64(len(s.records))-1)
	switch {
	case s.succeeded() && s.Offset < 0:
		return "sent, and no answer is expected", ""
	case s.succeeded() && s.PossibleAppends > 1:
		return "sent again, and acknowledged at " + offsets, acknowledged
	case s.succeeded():
		return "acknowledged at " + offsets, acknowledged
	case s.Completed && errors.Is(s.Err, client.ErrAbandoned):
		return "given up, with no acknowledgement", refused
	case s.Completed:
		return "refused with " + errorName(s.Err), refused
	case client.OneOf(s.LastError, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend):
		return "refused with " + errorName(s.LastError) + ", and being retried", refused
	}
	return "no acknowledgement yet", waiting
}

// outcome compares what the producer was told with what the leaders' logs hold.
func (pr *producer) outcome() string {
	var acked, missing, twice, open []string
	// extra counts the copies in the logs that no write accounts for.
	extra := map[string]int{}
	for _, name := range pr.partitions(pr.topic) {
		for _, e := range pr.snapshots[name].bestLog().entries {
			extra[e.text]++
		}
	}
	for _, s := range pr.sent {
		for _, text := range s.records {
			if s.Partition.Topic == pr.topic {
				extra[text]--
			}
		}
	}
	for _, s := range pr.sent {
		for i, text := range s.records {
			switch {
			case s.producer != pr:
				continue
			case !s.succeeded():
				open = append(open, text)
			case s.Offset >= 0:
				acked = append(acked, text)
			}
			if s.succeeded() && !s.survives(i) {
				missing = append(missing, text)
			}
			if extra[text] > 0 {
				twice, extra[text] = append(twice, text), 0
			}
		}
	}
	text := labelled("Acknowledged", acked)
	if slices.ContainsFunc(pr.sent, func(s *sentBatch) bool { return s.producer != pr }) {
		text = labelled("Acknowledged to "+pr.name, acked)
	}
	if len(open) > 0 {
		text += " " + labelled("Not acknowledged", open)
	}
	return text + pr.describeFinding(lost, "Lost", missing) + pr.describeFinding(doubled, "Stored twice", twice)
}

// survives reports whether a record is where it was acknowledged, or has gone the way that its
// topic's settings ask for. While nobody leads, any replica that has it may yet be elected.
func (s *sentBatch) survives(i int) bool {
	state := s.producer.snapshots[s.Partition]
	if best := state.bestLog(); best.leading {
		return s.survivesIn(best, i)
	}
	return slices.ContainsFunc(state.Replicas, func(id ids.Node) bool { return s.survivesIn(state.logs[id], i) })
}

func (s *sentBatch) survivesIn(log *replicaLog, i int) bool {
	if s.Offset < 0 {
		return log.LogStartOffset > 0 || slices.ContainsFunc(log.entries, func(e logEntry) bool { return e.text == s.records[i] })
	}
	offset := ids.Offset(s.Offset + int64(i))
	if e, taken := log.entryAt(offset); taken {
		return e.text == s.records[i]
	}
	return offset < log.HighWatermark
}
