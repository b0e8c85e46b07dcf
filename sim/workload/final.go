package workload

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/invariants/history"
	"quipu/sim/client"
)

// readAllPartitions reads each partition that any client has touched.
func (a *process) readAllPartitions() {
	for _, p := range a.run.history.sortedPartitions() {
		for {
			err := a.readPartition(p)
			if err == nil || errors.Is(err, errGone) {
				a.ResetBackoff()
				break
			}
			a.activity = fmt.Sprintf("reading %v: %v", p, err)
			a.Backoff()
		}
	}
}

var (
	errGone    = errors.New("the partition is gone")
	errChanged = errors.New("the log changed during the read")
	errStalled = errors.New("nothing comes")
)

// readPartition reads a partition from its start to its latest offset.
func (a *process) readPartition(p client.Partition) error {
	churned := a.run.plan.topic(p.Topic).Recreated
	if err := a.Metadata.Refresh(p.Topic); churned && (errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && int(p.Index) >= len(a.Metadata.Partitions(p.Topic))) {
		return errGone
	}
	leader := a.Metadata.Leader(p)
	if leader.Address == "" {
		return client.ErrNoLeader
	}
	start, err := a.Offsets.ListAt(leader, p, client.Earliest)
	if err != nil {
		return err
	}
	asked := a.Now()
	end, err := a.Offsets.ListAt(leader, p, client.Latest)
	if err != nil {
		return err
	}
	latest := history.LatestOffset{Span: history.Span{Call: asked, Return: a.Now()}, Reader: a.Name(), Offset: end}
	// Offsets are asked for by name. Whoever answered knows whose they were.
	if err := a.Metadata.RefreshFrom(leader.Address, p.Topic); err != nil {
		return err
	}
	if a.Metadata.TopicID(p.Topic) != leader.TopicID {
		return errChanged
	}
	whole, err := a.readRange(p, leader.TopicID, start, end)
	if err != nil {
		return err
	}
	if a.run.plan.topic(p.Topic).compacted() {
		// A write that was given up on may have landed meanwhile, and displaced a record of this range.
		if now, err := a.Offsets.ListAt(leader, p, client.Latest); err != nil || now > whole.Next {
			return cmp.Or(err, errChanged)
		}
	}
	log := a.run.logHistory(p, leader.TopicID)
	log.latestOffsets, log.final = append(log.latestOffsets, latest), whole
	return nil
}

func (a *process) readRange(p client.Partition, topic client.TopicID, start, end int64) (*history.Read, error) {
	consumer := client.NewConsumer(a.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1 << 20})
	consumer.Assign(p, start)
	whole := &history.Read{Span: history.Span{Call: a.Now()}, Reader: a.Name(), From: start, Next: start}
	for whole.Next < end {
		fetched := consumer.Poll(2 * a.Timeout())
		if len(fetched) == 0 {
			return nil, fmt.Errorf("%w after offset %d, though the latest is %d", errStalled, whole.Next, end)
		}
		for _, f := range fetched {
			if f.From != whole.Next || f.TopicID != topic || f.Diverged {
				return nil, errChanged
			}
			whole.Entries, whole.Next = append(whole.Entries, a.toRead(f, false).Entries...), f.Next
		}
	}
	whole.Return = a.Now()
	return whole, nil
}
