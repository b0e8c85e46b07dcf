package workload

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/storage/record"
	"quipu/invariants"
	"quipu/invariants/copies"
	"quipu/invariants/history"
	"quipu/sim/client"
)

// retry repeats a step until it succeeds, and reports whether it did. Healing gives it until the drain deadline.
func (c *mirrorChecker) retry(proc *process, what string, step func() error) bool {
	defer proc.ResetBackoff()
	for began := proc.Now(); ; {
		err := step()
		if err == nil {
			return true
		}
		// Neither a source that has been rewritten nor a copy that has been repaired gets better by waiting.
		if proc.activity = fmt.Sprintf("%s: %v", what, err); proc.outOfRetries(began, c.violation != nil) || errors.Is(err, errRewritten) || errors.Is(err, kerr.PolicyViolation) {
			c.recordViolation(copies.PromiseFinishes, "at %v, %s", proc.Now(), proc.activity)
			return false
		}
		proc.Backoff()
	}
}

// cutOver takes the steps of a forced cutover: it fences the other importers' commits, commits, and opens the topic.
func (c *mirrorChecker) cutOver(m *importer) {
	c.cuttingOver = true
	if !c.retry(m.process, "beginning the cutover", func() error { return m.Admin.SetTopicConfig(copyTopic, importState, "cutover") }) {
		return
	}
	if c.finalCommitted = c.retry(m.process, "committing the final offset", func() error { return m.commit("cutover", finalMetadata) }); !c.finalCommitted {
		return
	}
	c.opening = true
	c.retry(m.process, "opening the copy", func() error {
		response, err := m.RequestAny(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: copyTopic,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: importState, Op: kmsg.IncrementalAlterConfigOpDelete}},
		}}})
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode)
	})
	m.count("cutovers")
}

// runEarlyProducer is an application that was pointed at the copy too soon. It writes to it, and
// ends transactions that have one of its partitions but no record.
func runEarlyProducer(proc *process) {
	c := proc.mirrorChecker()
	if c == nil {
		return
	}
	transactional := client.NewTxnProducer(proc.Client, client.TxnProducerOptions{ID: proc.Name(), Timeout: time.Second, RetryTimeout: time.Second, BumpEpochIfUnanswered: true})
	for made := 0; proc.working(); proc.pause() {
		p := client.Partition{Topic: copyTopic, Index: int32(proc.Rand().IntN(len(c.partitions)))}
		if proc.Metadata.Refresh(copyTopic) != nil || proc.Metadata.Leader(p).Address == "" {
			continue
		}
		if chance(proc.Rand(), 3) {
			if transactional.Reset() == nil && transactional.AddPartitions(p) == nil && transactional.Commit() == nil {
				proc.count("transactions_on_a_copy")
			}
			continue
		}
		made++
		batch := record.Build(record.PlainHeader(), proc.toRecords([]history.Message{{Key: copies.ProducedKey, Value: fmt.Sprint(proc.Name(), ":", made)}}))
		response, err := proc.Request(proc.Metadata.Leader(p).Address, &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 200, Topics: []kmsg.ProduceRequestTopic{{
			Topic: copyTopic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.Index, Records: batch.Bytes}},
		}}})
		if err != nil {
			continue
		}
		switch answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]; {
		case answer.ErrorCode == kerr.PolicyViolation.Code:
			proc.count("writes_refused_by_an_import")
		case answer.ErrorCode == 0 && !c.opening:
			c.recordViolation(copies.PromiseClosed, "at %v, %v has acknowledged a write at offset %d", proc.Now(), p, answer.BaseOffset)
		case answer.ErrorCode == 0:
			proc.count("writes_after_a_cutover")
		}
	}
}

// finalRequests catches up, unless there has been a cutover, and reads the source and the copy.
func (c *mirrorChecker) finalRequests(proc *process) {
	all := c.importers(proc, 1<<20)
	for _, m := range all {
		m.seen.Opened, m.seen.Compacted = c.opening, c.opening && proc.run.plan.topic(copyTopic).compacted()
		caughtUp := !c.cuttingOver && c.retry(proc, "catching up with "+m.source.String(), m.catchUp)
		m.seen.SourceRewritten = !caughtUp && proc.run.mayHaveLost(m.source)
		c.read = c.retry(proc, "reading "+m.source.String(), func() error { return proc.readCommitted(m.source, &m.seen.Source) }) &&
			c.retry(proc, "reading "+m.copy.String(), func() error { return proc.readCommitted(m.copy, &m.seen.Copy) })
		if !c.read {
			return
		}
	}
	if c.finalCommitted {
		c.retry(proc, "fetching the final offset", func() error {
			found, err := proc.Offsets.Fetch(copyGroup, []client.Partition{{Topic: copyTopic}}, false)
			if err == nil && len(found) > 0 && found[0].Offset >= 0 && found[0].Metadata != finalMetadata {
				c.recordViolation(copies.PromiseFinalOffsets, "the group has offset %d, which an importer committed for the state before the cutover", found[0].Offset)
			}
			return err
		})
	}
}

func (r *Run) mayHaveLost(p client.Partition) bool {
	return r.MayHaveLost != nil && r.MayHaveLost(p.String())
}

// catchUp copies up to the source's last stable offset, and with it its start.
func (m *importer) catchUp() error {
	stable, err := m.Offsets.List(m.source, client.LastStable)
	for err == nil {
		before := m.position
		if err = m.step(); err == nil && int64(m.position.Offset) >= stable {
			return nil
		} else if err == nil && m.position == before {
			return errStalled
		}
	}
	return err
}

// readCommitted reads a partition from its start to its last stable offset.
func (proc *process) readCommitted(p client.Partition, into *copies.Log) error {
	refreshed := proc.Metadata.Refresh(p.Topic)
	leader := proc.Metadata.Leader(p)
	if leader.Address == "" {
		return cmp.Or(refreshed, client.ErrNoLeader)
	}
	var log copies.Log
	var err error
	if log.End, err = proc.Offsets.ListAt(leader, p, client.LastStable); err != nil {
		return err
	}
	if log.Start, err = proc.Offsets.ListAt(leader, p, client.Earliest); err != nil {
		return err
	}
	for from := log.Start; from < log.End; {
		answer, err := proc.fetchCommitted(leader, p, from, 1<<20)
		if err != nil {
			return err
		}
		records, next, err := copies.Decode(answer, from)
		if err != nil || next <= from {
			return cmp.Or(err, errStalled)
		}
		log.Records, from = append(log.Records, records...), next
	}
	*into = log
	return nil
}

func (c *mirrorChecker) check(r *Run, result *Result, lossAllowed bool) *invariants.Violation {
	if !r.done {
		return nil
	}
	for i, p := range c.partitions {
		if c.read && !r.mayHaveLost(client.Partition{Topic: copyTopic, Index: int32(i)}) {
			result.Counts["copies_compared"]++
			result.Counts["copied_records_compared"] += len(p.Copy.Records)
			if v := p.Check(); v != nil {
				return v
			}
		}
	}
	if lossAllowed {
		return nil
	}
	return c.violation
}
