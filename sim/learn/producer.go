package learn

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/core/ids"
	"quipu/core/record"
	"quipu/sim/client"
)

// producer sends what the script has it write, and retries while the script goes on.
type producer struct {
	*actor
	sender *client.Producer
	topic  string
	// turn deals out the records that have no key.
	turn int
}

// sending is one batch, and what was last told of it.
type sending struct {
	*client.Batch
	by      *producer
	records []string
	// places gives each record's place among all that the scene has written.
	places []int
	told   string
	// storedAt has the offsets at which its first record was in the log while it had no answer.
	storedAt map[int64]bool
}

func (s *sending) findInLog() {
	if s.Settled {
		return
	}
	s.storedAt = map[int64]bool{}
	for _, e := range s.by.logs[s.Partition].best().entries {
		s.storedAt[int64(e.offset)] = e.text == s.records[0]
	}
}

func (s *sending) succeeded() bool { return s.Settled && s.Err == nil }

func parseProducer(w *words) action {
	name, topic, acks := w.declare(aProducer), w.name(aTopic), w.choice("acks", "all", "1", "0")
	options := client.ProducerOptions{
		Acks: map[string]int16{"all": -1, "1": 1, "0": 0}[acks], InFlight: client.MaxInFlight,
		Idempotent:      w.yes("idempotent", map[bool]string{true: "yes", false: "no"}[acks == "all"]),
		DeliveryTimeout: w.time("retry-for", 2*time.Minute, time.Second, 10*time.Minute),
	}
	if options.Idempotent && acks != "all" {
		w.wrong("an idempotent producer needs acks=all")
	}
	return func(p *play) {
		pr := &producer{actor: p.newActor(name), topic: topic}
		pr.sender = client.NewProducer(pr.client, options)
		pr.do(pr.connect)
		pr.background = pr.send
		p.enter(name, pr)
	}
}

// connect does beforehand all that a first write would, so that a fault meets the write itself.
func (pr *producer) connect() {
	_ = pr.retry(func(c *client.Client) error { return c.Cluster.Refresh(pr.topic) }) // A write tries again.
	for _, n := range pr.nodes {
		if n.Up() {
			_, _ = pr.client.Ask(n.Address(env.ClientPort), kmsg.NewPtrMetadataRequest())
		}
	}
	pr.sender.Run(rest / 5)
}

func (pr *producer) busy() bool {
	return slices.ContainsFunc(pr.sent, func(s *sending) bool { return s.by == pr && !s.Settled })
}

func (pr *producer) send() bool {
	busy := pr.busy()
	if busy {
		pr.sender.Run(rest / 10)
	}
	return busy
}

// partitionFor hashes a key as Kafka's Java client does.
func (pr *producer) partitionFor(r record.Record, partitions int) int {
	if r.Key == nil {
		pr.turn++
		return (pr.turn - 1) % partitions
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic(pr.topic).Partition(&kgo.Record{Key: r.Key}, partitions)
}

func parseWrite(w *words) action {
	name, first := w.name(aProducer), w.records
	texts := w.recordList()
	return func(p *play) {
		pr := p.cast[name].(*producer)
		partitions := p.partitions(pr.topic)
		batches, records := make([]sending, len(partitions)), make([][]record.Record, len(partitions))
		for place, text := range texts {
			r := newRecord(text, p.world.Wall())
			i := pr.partitionFor(r, len(partitions))
			records[i], batches[i].records, batches[i].places = append(records[i], r), append(batches[i].records, text), append(batches[i].places, first+place)
		}
		for i := range batches {
			if b := &batches[i]; len(b.records) > 0 {
				b.Batch, b.by = pr.sender.Add(partitions[i], records[i]), pr
				p.sent = append(p.sent, b)
			}
		}
		pr.wake.Notify()
		p.await(func() bool { return !pr.busy() }, 6*rest) // long enough to find a new leader
		p.pass(rest)
	}
}

func (pr *producer) news() {
	for _, s := range pr.sent {
		if s.by != pr {
			continue
		}
		s.findInLog()
		state, f := s.state()
		if state == s.told {
			continue
		}
		if pr.establish(f); s.succeeded() && s.Tries > 1 {
			pr.establish(resent)
			pr.facts[repeated] = pr.facts[repeated] || s.storedAt[s.Offset]
		}
		where := ""
		if len(pr.partitions(pr.topic)) > 1 {
			where = " to " + s.Partition.String()
		}
		if s.told == "" {
			pr.tell("%s writes %s%s: %s.", pr.name, spaced(s.records), where, state)
		} else {
			pr.tell("%s's write of %s%s: %s.", pr.name, spaced(s.records), where, state)
		}
		s.told = state
	}
}

// state is what the producer knows of the batch.
func (s *sending) state() (string, fact) {
	offsets := span(s.Offset, s.Offset+int64(len(s.records))-1)
	switch {
	case s.succeeded() && s.Offset < 0:
		return "sent, and no answer is expected", ""
	case s.succeeded() && s.Tries > 1:
		return "sent again, and acknowledged at " + offsets, acknowledged
	case s.succeeded():
		return "acknowledged at " + offsets, acknowledged
	case s.Settled && errors.Is(s.Err, client.ErrGivenUp):
		return "given up, with no acknowledgement", refused
	case s.Settled:
		return "refused with " + reason(s.Err), refused
	case client.OneOf(s.Setback, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend):
		return "refused with " + reason(s.Setback) + ", and being retried", refused
	}
	return "no acknowledgement yet", waiting
}

// outcome compares what the producer was told with what the leaders' logs hold.
func (pr *producer) outcome() string {
	var acked, missing, twice, open []string
	// spare counts the copies in the logs that no write accounts for.
	spare := map[string]int{}
	for _, name := range pr.partitions(pr.topic) {
		for _, e := range pr.logs[name].best().entries {
			spare[e.text]++
		}
	}
	for _, s := range pr.sent {
		for _, text := range s.records {
			if s.Partition.Topic == pr.topic {
				spare[text]--
			}
		}
	}
	for _, s := range pr.sent {
		for i, text := range s.records {
			switch {
			case s.by != pr:
				continue
			case !s.succeeded():
				open = append(open, text)
			case s.Offset >= 0:
				acked = append(acked, text)
			}
			if s.succeeded() && !s.survives(i) {
				missing = append(missing, text)
			}
			if spare[text] > 0 {
				twice, spare[text] = append(twice, text), 0
			}
		}
	}
	text := labelled("Acknowledged", acked)
	if len(open) > 0 {
		text += " " + labelled("Not acknowledged", open)
	}
	return text + pr.finding(lost, "Lost", missing) + pr.finding(doubled, "Stored twice", twice)
}

// survives reports whether a record is where it was acknowledged, or has gone the
// way that its topic's settings ask for.
func (s *sending) survives(i int) bool {
	log := s.by.logs[s.Partition].best()
	if s.Offset < 0 {
		return log.Start > 0 || slices.ContainsFunc(log.entries, func(e entry) bool { return e.text == s.records[i] })
	}
	offset := ids.Offset(s.Offset + int64(i))
	if e, taken := log.at(offset); taken {
		return e.text == s.records[i]
	}
	return offset < log.HighWatermark
}
