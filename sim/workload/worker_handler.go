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

// runHandler stands for the application's handler. It runs the first few of a run's records, some of which fail or crash the worker.
func (w *worker) runHandler(run *delivery.Run[*workers.Job]) {
	var result delivery.Result[output]
	crashOffset, poison := int64(w.plan.Knobs[knobCrashOffset]), int64(cmp.Or(w.plan.Knobs[knobPoisonEvery], poisonEvery))
	for _, job := range run.Records[:1+w.Rand().IntN(len(run.Records))] {
		if job.Runs++; job.Runs == 1 {
			w.run.lastProgressAt = w.Now()
		}
		w.Sleep(w.randomPause())
		offset := job.Input.Offset
		if crashOffset > 0 && offset == crashOffset && run.Partition.Index == 0 {
			w.count("handlers_killed_by_a_record")
			w.ended = true
			return
		}
		if offset%poison == poison-1 || offset%flakyEvery == 1 && job.Runs == 1 {
			job.Failures++
			result.Failure = &delivery.Failure{}
			break
		}
		result.Done, result.Outputs = result.Done+1, append(result.Outputs, output{w.plan.Topics[resultsTopic], job.OutputKey})
	}
	w.machine.Finished(run, result, w.Now())
}

// executeCommit writes a commit's outputs and its offsets. If the outcome is unknown and that matters, the incarnation ends.
func (w *worker) executeCommit(commit *delivery.Commit[output]) {
	var outputs []output
	var offsets []client.CommittedOffset
	for _, e := range commit.Entries {
		outputs = append(outputs, e.Outputs...)
		offsets = append(offsets, client.CommittedOffset{Partition: client.Partition(e.Partition), Offset: e.Checkpoint.Offset, Metadata: e.Checkpoint.Metadata()})
		if e.Checkpoint.Running {
			w.checker.job(e.Partition, e.Checkpoint.Offset).RunningCheckpoints++
		}
	}
	var outcome delivery.Outcome
	var err error
	if w.checker.policy.Mode == delivery.ExactlyOnce && len(outputs) > 0 {
		err = w.commitInTransaction(outputs, offsets)
		outcome.Written = err == nil
	} else if err = w.writeOutputs(outputs); err == nil {
		outcome.Written, err = true, w.commitOffsets(offsets)
	}
	if outcome.Stored = err == nil; client.FencesMember(err) {
		// Tell the machine first. The member's revocation of partitions calls it too, and must not find a commit in flight.
		defer w.member.HandleError(err)
	}
	w.machine.Committed(outcome, w.Now())
}

// eachTopic calls write with the outputs of each topic in turn.
func (w *worker) eachTopic(outputs []output, write func(client.Partition, []history.Message) error) error {
	for _, topic := range w.checker.outputs {
		var messages []history.Message
		for _, o := range outputs {
			if o.topic == topic {
				w.recordCount++
				messages = append(messages, history.Message{Key: o.key, Value: fmt.Sprint(w.name, ":", w.recordCount)})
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

func (w *worker) writeOutputs(outputs []output) error {
	var batches []*client.Batch
	err := w.eachTopic(outputs, func(p client.Partition, messages []history.Message) error {
		batches = append(batches, w.producer.Add(p, w.toRecords(messages)))
		w.recordWrite(batches[len(batches)-1], history.Write{Producer: w.name, Messages: messages, Idempotent: true}, true)
		return w.maybeInjectFault(kmsg.Produce)
	})
	if err == nil {
		w.producer.Flush()
	}
	for _, batch := range batches {
		err = cmp.Or(err, batch.Err)
	}
	w.ended = w.ended || err != nil // some of them may have been written
	return err
}

func (w *worker) commitOffsets(offsets []client.CommittedOffset) error {
	if err := w.maybeInjectFault(kmsg.OffsetCommit); err != nil {
		return err
	}
	errs := w.Offsets.Commit(workersGroup, w.member.Membership(), offsets)
	// An unanswered commit may take effect after a later one, and move the offset back.
	// Where records may not repeat, this member must then never commit again.
	if w.checker.policy.Mode != delivery.AtLeastOnce && slices.ContainsFunc(errs, client.Unanswered) {
		w.ended = true
	}
	return cmp.Or(errs...)
}

func (w *worker) commitInTransaction(outputs []output, offsets []client.CommittedOffset) error {
	if !w.resetTransaction() {
		w.ended = true
		return errCrashed
	}
	w.beginTransaction()
	err := w.eachTopic(outputs, func(p client.Partition, messages []history.Message) error {
		records := make([]transactions.Record, len(messages))
		for i, message := range messages {
			records[i].Message = message
		}
		return w.writeInTransaction(p, records...)
	})
	if err == nil {
		err = w.txnProducer.SendOffsets(workersGroup, w.member.Membership(), offsets)
	}
	if err == nil {
		err = w.commitTransaction()
	}
	// An open transaction would hold up whoever gets these partitions next.
	if err != nil && (w.current.Outcome == transactions.Unknown || !w.resetTransaction()) {
		w.ended = true
	}
	return err
}
