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

// readAllPartitions is the final read, of each partition that any client has used.
func (proc *process) readAllPartitions() {
	for _, p := range proc.run.history.sortedPartitions() {
		for {
			err := proc.readPartition(p)
			if err == nil || errors.Is(err, errGone) {
				proc.ResetBackoff()
				break
			}
			proc.activity = fmt.Sprintf("reading %v: %v", p, err)
			proc.Backoff()
		}
	}
}

var (
	errGone    = errors.New("the partition is gone")
	errChanged = errors.New("the log changed during the read")
	errStalled = errors.New("nothing comes")
)

// readPartition reads a partition from its log start offset to its latest offset, and records that as its final read.
func (proc *process) readPartition(p client.Partition) error {
	recreated := proc.run.plan.topic(p.Topic).Recreated
	if err := proc.Metadata.Refresh(p.Topic); recreated && (errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && int(p.Index) >= len(proc.Metadata.Partitions(p.Topic))) {
		return errGone
	}
	leader := proc.Metadata.Leader(p)
	if leader.Address == "" {
		return client.ErrNoLeader
	}
	start, err := proc.Offsets.ListAt(leader, p, client.Earliest)
	if err != nil {
		return err
	}
	asked := proc.Now()
	end, err := proc.Offsets.ListAt(leader, p, client.Latest)
	if err != nil {
		return err
	}
	latest := history.LatestOffset{Span: history.Span{Call: asked, Return: proc.Now()}, Reader: proc.Name(), Offset: end}
	// ListOffsets names no topic id. Ask the same broker whether the topic has been recreated meanwhile.
	if err := proc.Metadata.RefreshFrom(leader.Address, p.Topic); err != nil {
		return err
	}
	if proc.Metadata.TopicID(p.Topic) != leader.TopicID {
		return errChanged
	}
	whole, err := proc.readRange(p, leader.TopicID, start, end)
	if err != nil {
		return err
	}
	if proc.run.plan.topic(p.Topic).compacted() {
		// An abandoned write may have been appended meanwhile, and let compaction remove a record of this range.
		if now, err := proc.Offsets.ListAt(leader, p, client.Latest); err != nil || now > whole.Next {
			return cmp.Or(err, errChanged)
		}
	}
	log := proc.run.logHistory(p, leader.TopicID)
	log.latestOffsets, log.final = append(log.latestOffsets, latest), whole
	return nil
}

func (proc *process) readRange(p client.Partition, topic client.TopicID, start, end int64) (*history.Read, error) {
	consumer := client.NewConsumer(proc.Client, client.ConsumerOptions{MaxWait: 100 * time.Millisecond, MinBytes: 1, MaxBytes: 1 << 20})
	consumer.Assign(p, start)
	whole := &history.Read{Span: history.Span{Call: proc.Now()}, Reader: proc.Name(), From: start, Next: start}
	for whole.Next < end {
		fetched := consumer.Poll(2 * proc.Timeout())
		if len(fetched) == 0 {
			return nil, fmt.Errorf("%w after offset %d, though the latest is %d", errStalled, whole.Next, end)
		}
		for _, f := range fetched {
			if f.From != whole.Next || f.TopicID != topic || f.Diverged {
				return nil, errChanged
			}
			whole.Entries, whole.Next = append(whole.Entries, proc.toRead(f, false).Entries...), f.Next
		}
	}
	whole.Return = proc.Now()
	return whole, nil
}
