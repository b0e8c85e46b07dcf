package voters

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/invariants"
	"quipu/sim/client"
	"quipu/sim/world"
)

const (
	topic, group = "events", "readers"
	partitions   = 2
)

// acknowledged is a record that was, with acks=all.
type acknowledged struct {
	partition client.Partition
	offset    int64
	value     string
}

func partition(index int) client.Partition {
	return client.Partition{Topic: topic, Index: int32(index)}
}

func (s *stage) createTopic(replicas int) {
	s.retry("creating a topic", func() error {
		return ignoring(s.Admin.CreateTopic(topic, partitions, replicas, nil), kerr.TopicAlreadyExists)
	})
}

func ignoring(err, accepted error) error {
	if errors.Is(err, accepted) {
		return nil
	}
	return err
}

func newProducer(c *client.Client, timeout time.Duration) *client.Producer {
	return client.NewProducer(c, client.ProducerOptions{Acks: -1, Idempotent: true, InFlight: 1, DeliveryTimeout: timeout})
}

// write sends one record to each partition, and gives the first error.
func (s *stage) write(producer *client.Producer) (err error) {
	var batches [partitions]*client.Batch
	var values [partitions]string
	for i := range batches {
		s.written++
		values[i] = strconv.Itoa(s.written)
		batches[i] = producer.Add(partition(i), []record.Record{{Value: []byte(values[i]), Timestamp: s.Wall()}})
	}
	producer.Flush()
	for i, b := range batches {
		if err = cmp.Or(err, b.Err); b.Err == nil {
			s.acknowledged = append(s.acknowledged, acknowledged{b.Partition, b.Offset, values[i]})
		}
	}
	return err
}

func (s *stage) requireWrite(what string) {
	err := s.write(newProducer(s.Client, patience))
	s.require(err == nil, PromiseGoesOn, "%s: %v", what, err)
}

// commit raises the group's offset.
func (s *stage) commit(c *client.Client) error {
	next := int64(s.written)
	err := cmp.Or(c.Offsets.Commit(group, client.NoMembership, []client.CommittedOffset{{Partition: partition(0), Offset: next}})...)
	if err == nil {
		s.committed = next
	}
	return err
}

// underLoad does some work while an application writes and commits. None of its records may fail.
func (s *stage) underLoad(work func()) {
	working := true
	application := s.World().Go("application", func(task *world.Task) {
		c := s.newClient(task, s.cluster.BootstrapServers())
		defer c.Close()
		for producer := newProducer(c, 2*patience); working; task.Sleep(s.upTo(300 * time.Millisecond)) {
			if err := s.write(producer); err != nil {
				s.report(invariants.Broken(PromiseGoesOn, "a write fails: %v", err))
			}
			_ = s.commit(c) // The next one makes up for it.
		}
	})
	work()
	working = false
	s.retry("the application has not finished", func() error {
		if !application.Done() {
			return errors.New("it still waits for a write")
		}
		return nil
	})
}

// requireRecords reads the topic. It must have each acknowledged record for which mustKeep is true, and none twice.
func (s *stage) requireRecords(mustKeep func(acknowledged) bool) {
	found := map[string]acknowledged{}
	for i := range partitions {
		p, end := partition(i), int64(0)
		s.retry("asking for the end of "+p.String(), func() (err error) {
			end, err = s.Offsets.List(p, client.Latest)
			return err
		})
		consumer := client.NewConsumer(s.Client, client.ConsumerOptions{MaxWait: pollInterval, MinBytes: 1, MaxBytes: 1 << 20})
		consumer.Assign(p, 0)
		s.retry("reading "+p.String(), func() error {
			for _, fetched := range consumer.Poll(pollInterval) {
				for _, r := range fetched.Records {
					earlier, twice := found[string(r.Value)]
					s.require(!twice, PromiseKeepsRecords, "record %s is at %+v, and again at offset %d of %v", r.Value, earlier, r.Offset, p)
					found[string(r.Value)] = acknowledged{p, int64(r.Offset), string(r.Value)}
				}
			}
			if position, _ := consumer.Position(p); position < end {
				return fmt.Errorf("the consumer is at offset %d of %d", position, end)
			}
			return nil
		})
	}
	for _, a := range s.acknowledged {
		s.require(found[a.value] == a || !mustKeep(a), PromiseKeepsRecords, "record %s was acknowledged at offset %d of %v, and is at %+v", a.value, a.offset, a.partition, found[a.value])
	}
}

func (s *stage) requireCommittedOffset() {
	var offsets []client.CommittedOffset
	s.retry("fetching the group's offset", func() (err error) {
		offsets, err = s.Offsets.Fetch(group, []client.Partition{partition(0)}, false)
		return err
	})
	s.require(offsets[0].Offset >= s.committed, PromiseKeepsRecords, "the group has committed offset %d, and is given %d", s.committed, offsets[0].Offset)
}

func (s *stage) promote(node ids.Node) {
	s.tracef("promotes node %d", node)
	s.retry(fmt.Sprint("promoting node ", node), func() error { return ignoring(s.Admin.AddRaftVoter(int32(node)), kerr.DuplicateVoter) })
}

func (s *stage) demote(node ids.Node) {
	s.tracef("demotes node %d", node)
	s.retry(fmt.Sprint("demoting node ", node), func() error { return ignoring(s.Admin.RemoveRaftVoter(int32(node)), kerr.VoterNotFound) })
}
