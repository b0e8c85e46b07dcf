package workload

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/delivery"
	"quipu/invariants/history"
	"quipu/invariants/transactions"
	"quipu/invariants/workers"
	"quipu/sim/client"
)

// runHandler runs the first few of a run's records.
func (h *worker) runHandler(run *delivery.Run[*workers.Job]) {
	var result delivery.Result[output]
	killer, poison := int64(h.plan.Knobs[knobCrashOffset]), int64(cmp.Or(h.plan.Knobs[knobPoisonEvery], poisonEvery))
	for _, job := range run.Records[:1+h.Rand().IntN(len(run.Records))] {
		if job.Runs++; job.Runs == 1 {
			h.run.lastProgressAt = h.Now()
		}
		h.Sleep(h.randomPause())
		offset := job.Input.Offset
		if killer > 0 && offset == killer && run.Partition.Index == 0 {
			h.count("handlers_killed_by_a_record")
			h.ended = true
			return
		}
		if offset%poison == poison-1 || offset%flakyEvery == 1 && job.Runs == 1 {
			job.Failures++
			result.Failure = &delivery.Failure{}
			break
		}
		result.Done, result.Outputs = result.Done+1, append(result.Outputs, output{h.plan.Topics[resultsTopic], job.OutputKey})
	}
	h.machine.Finished(run, result, h.Now())
}

// executeCommit carries out a commit. If the life cannot know what has become of it, the life ends.
func (h *worker) executeCommit(commit *delivery.Commit[output]) {
	var outputs []output
	var offsets []client.CommittedOffset
	for _, e := range commit.Entries {
		outputs = append(outputs, e.Outputs...)
		offsets = append(offsets, client.CommittedOffset{Partition: client.Partition(e.Partition), Offset: e.Checkpoint.Offset, Metadata: e.Checkpoint.Metadata()})
		if e.Checkpoint.Running {
			h.checker.job(e.Partition, e.Checkpoint.Offset).RunningCheckpoints++
		}
	}
	var outcome delivery.Outcome
	var err error
	if h.checker.policy.Mode == delivery.ExactlyOnce && len(outputs) > 0 {
		err = h.commitInTransaction(outputs, offsets)
		outcome.Written = err == nil
	} else if err = h.writeOutputs(outputs); err == nil {
		outcome.Written, err = true, h.commitOffsets(offsets)
	}
	if outcome.Stored = err == nil; client.FencesMember(err) {
		// The member hears of it after the machine, which its loss of partitions calls.
		defer h.member.HandleError(err)
	}
	h.machine.Committed(outcome, h.Now())
}

// eachTopic calls write with the outputs of each topic in turn.
func (h *worker) eachTopic(outputs []output, write func(client.Partition, []history.Message) error) error {
	for _, topic := range h.checker.outputs {
		var messages []history.Message
		for _, o := range outputs {
			if o.topic == topic {
				h.recordCount++
				messages = append(messages, history.Message{Key: o.key, Value: fmt.Sprint(h.name, ":", h.recordCount)})
			}
		}
		if len(messages) == 0 {
			continue
		}
		if err := write(client.Partition{Topic: topic}, messages); err != nil {
			return err
		}
	}
	return nil
}

func (h *worker) writeOutputs(outputs []output) error {
	var batches []*client.Batch
	err := h.eachTopic(outputs, func(p client.Partition, messages []history.Message) error {
		batches = append(batches, h.producer.Add(p, h.toRecords(messages)))
		h.recordWrite(batches[len(batches)-1], history.Write{Producer: h.name, Messages: messages, Idempotent: true}, true)
		return h.maybeInjectFault(kmsg.Produce)
	})
	if err == nil {
		h.producer.Flush()
	}
	for _, batch := range batches {
		err = cmp.Or(err, batch.Err)
	}
	h.ended = h.ended || err != nil // some of them may have been written
	return err
}

func (h *worker) commitOffsets(offsets []client.CommittedOffset) error {
	if err := h.maybeInjectFault(kmsg.OffsetCommit); err != nil {
		return err
	}
	errs := h.Offsets.Commit(workersGroup, h.member.Membership(), offsets)
	// A commit with no answer may land after a later one, and take the offset back.
	// Where records may not repeat, this member must then never commit again.
	if h.checker.policy.Mode != delivery.AtLeastOnce && slices.ContainsFunc(errs, client.Unanswered) {
		h.ended = true
	}
	return cmp.Or(errs...)
}

func (h *worker) commitInTransaction(outputs []output, offsets []client.CommittedOffset) error {
	if !h.resetTransaction() {
		h.ended = true
		return errCrashed
	}
	h.beginTransaction()
	err := h.eachTopic(outputs, func(p client.Partition, messages []history.Message) error {
		parts := make([]transactions.Record, len(messages))
		for i, message := range messages {
			parts[i].Message = message
		}
		return h.writeInTransaction(p, parts...)
	})
	if err == nil {
		err = h.txnProducer.SendOffsets(workersGroup, h.member.Membership(), offsets)
	}
	if err == nil {
		err = h.commitTransaction()
	}
	// An open transaction would hold up whoever gets these partitions next.
	if err != nil && (h.current.Outcome == transactions.Unknown || !h.resetTransaction()) {
		h.ended = true
	}
	return err
}
