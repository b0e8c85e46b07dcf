package workload

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
	"quipu/invariants"
	"quipu/invariants/copies"
	"quipu/sim/client"
)

// knobCutoverMs is the time at which an importer cuts over, while the source moves on. With 0 that waits for the end of the run.
const knobCutoverMs = "cutover_ms"

const (
	copyTopic, copyGroup = "copy", "copied"
	importState          = "quipu.import.state"
	// finalMetadata is that of the cutover's commit.
	finalMetadata = "final"
)

// AddMirror adds a copy of one of the plan's topics, importers that race each other to fill it, and a producer that tries to write to it.
// The source is in the same cluster, so the same faults strike it.
func (p *Plan) AddMirror(r *rand.Rand) {
	for isBank := func(c Client) bool { return c.Kind == kindBank }; chance(r, 2) && !slices.ContainsFunc(p.Clients, isBank); {
		generateBankClients(r, p) // for markers and aborted records
	}
	source := p.topic(p.permanentTopics()[0])
	if accounts := p.topic(accountsTopic); accounts.Name != "" && !chance(r, 3) {
		source = accounts
	}
	settings := map[string]string{importState: "importing", "quipu.import.source": source.Name}
	maps.Copy(settings, oneOf(r, map[string]string{}, map[string]string{"segment.bytes": "300"}, map[string]string{"segment.bytes": "2000", "index.interval.bytes": "0"}))
	if source.compacted() && chance(r, 2) {
		settings["cleanup.policy"], settings["min.cleanable.dirty.ratio"] = "compact", "0.01"
	}
	cutoverMs := oneOf(r, 0, 0, 1500, 4000)
	if cutoverMs == 0 {
		settings["retention.ms"] = "1"
	}
	p.Topics = append(p.Topics, Topic{Name: copyTopic, Partitions: source.Partitions, Replicas: source.Replicas, Settings: settings})
	first := len(p.Clients)
	for i := range oneOf(r, 1, 2, 2) {
		p.addClient(r, Client{Kind: kindImporter, Topics: []string{source.Name, copyTopic}, PaceMs: oneOf(r, 30, 100, 400), Knobs: map[string]int{
			knobMaxBytes: oneOf(r, 1, 1, 500, 1<<20), knobFaultEvery: oneOf(r, 0, 8, 20), knobCutoverMs: cutoverMs * (1 - i),
		}})
	}
	p.addClient(r, Client{Kind: kindEarlyProducer, Topics: []string{source.Name, copyTopic}, PaceMs: 500})
	for i := range p.Clients[first:] {
		p.Clients[first+i].OldVersions = false
	}
}

// mirrorChecker holds what all importers have seen.
type mirrorChecker struct {
	source     string
	partitions []*copies.Partition
	// cuttingOver says that a cutover has begun, finalCommitted that it has committed, and opening that it has asked to open the topic.
	cuttingOver, finalCommitted, opening bool
	// violation is the first that a client found by itself. It does not count if loss was allowed.
	violation *invariants.Violation
	read      bool
}

// mirrorChecker is nil if the client's topics are not a source and its copy, as in a plan that has been shrunk.
func (proc *process) mirrorChecker() *mirrorChecker {
	topics, target := proc.plan.Topics, proc.run.plan.topic(copyTopic)
	if len(topics) != 2 || topics[1] != copyTopic || target.Settings[importState] == "" || target.Settings["quipu.import.source"] == "" {
		return nil
	}
	return sharedChecker(proc.run, copyTopic, func() *mirrorChecker {
		c := &mirrorChecker{source: topics[0]}
		for i := range min(target.Partitions, proc.run.plan.topic(c.source).Partitions) {
			c.partitions = append(c.partitions, &copies.Partition{Name: fmt.Sprint(copyTopic, "-", i), Offered: map[int64][]string{}})
		}
		return c
	})
}

func (c *mirrorChecker) recordViolation(promise, format string, args ...any) {
	c.violation = cmp.Or(c.violation, invariants.Broken(promise, format, args...))
}

// importer copies one partition, as quipu mirror does and with the same rules from package imports.
type importer struct {
	*process
	checker      *mirrorChecker
	seen         *copies.Partition
	source, copy client.Partition
	maxBytes     int
	// position is where to go on, if known is set. It was found in the log of the source's leader of checkedEpoch.
	position     imports.Position
	known        bool
	checkedEpoch int32
}

func (c *mirrorChecker) importers(proc *process, maxBytes int) (all []*importer) {
	for i, seen := range c.partitions {
		all = append(all, &importer{
			process: proc, checker: c, seen: seen, maxBytes: maxBytes, source: client.Partition{Topic: c.source, Index: int32(i)}, copy: client.Partition{Topic: copyTopic, Index: int32(i)},
		})
	}
	return all
}

var errRewritten = errors.New("the source is no longer the log that was copied")

func runImporter(proc *process) {
	c := proc.mirrorChecker()
	if c == nil {
		return
	}
	all, cutoverAt := c.importers(proc, max(proc.plan.Knobs[knobMaxBytes], 1)), milliseconds(proc.plan.Knobs[knobCutoverMs])
	for proc.working() {
		m := oneOf(proc.Rand(), all...)
		for range oneOf(proc.Rand(), 1, 3, 10) {
			if before := m.position; m.step() != nil || m.position == before {
				break
			}
		}
		if chance(proc.Rand(), 4) {
			// Like a mirror that has not heard of the cutover, it goes on with this to the end.
			_ = m.commit("importing", "")
		}
		if cutoverAt > 0 && proc.Now() > cutoverAt {
			cutoverAt = 0
			c.cutOver(m)
		}
		proc.pause()
	}
}

// hasFault decides whether the importer misbehaves at this step.
func (m *importer) hasFault() bool {
	every := m.plan.Knobs[knobFaultEvery]
	return every > 0 && m.working() && chance(m.Rand(), every)
}

// step copies one chunk. After an error it starts again where the copy ends.
func (m *importer) step() (err error) {
	defer func() {
		if err != nil {
			m.known = false
			_ = m.Metadata.Refresh(m.source.Topic, copyTopic) // the next step finds out if this has failed
		}
	}()
	if !m.known {
		if m.position, err = m.send(imports.Query); err != nil {
			return err
		}
		m.known, m.checkedEpoch = true, -1
	}
	chunk, producer, err := m.fetchChunk()
	switch {
	case err != nil || chunk.To == chunk.From && int64(chunk.LogStart) <= m.seen.Started:
		return err
	case m.hasFault(): // it does not wait for this chunk, which the next may overtake
		m.DelayNextRequest(kmsg.Produce, randomDuration(m.Rand(), oneOf(m.Rand(), 10*time.Millisecond, maxRequestDelay/2)))
		_, _ = m.send(chunk)
		m.position = chunk.To
		return nil
	case producer >= 0 && len(chunk.Batches) > 0 && m.hasFault():
		chunk.Batches = withProducer(chunk.Batches, producer)
	}
	for more := true; more; {
		var reached imports.Position
		if reached, err = m.send(chunk); err != nil {
			return err
		}
		to := chunk.To
		if chunk, more, err = chunk.After(reached); err != nil {
			m.count("imports_in_conflict")
			return err
		}
		m.position = to
	}
	m.count("chunks_imported")
	return nil
}

// withProducer gives the first batch a producer id, as an importer would that forgot to take it off.
func withProducer(batches []byte, producer ids.Producer) []byte {
	first, _ := record.Parse(batches) // the importer has just made it
	var records []record.Record
	for r := range first.Records() {
		records = append(records, r)
	}
	header := first.Header
	header.Producer, header.ProducerEpoch = producer, 0
	return append(record.BuildAtOffsets(header, records, first.NextOffset()).Bytes, batches[first.Size:]...)
}

// fetchChunk also gives the producer of the source's first batch.
func (m *importer) fetchChunk() (_ imports.Chunk, _ ids.Producer, err error) {
	leader := m.Metadata.Leader(m.source)
	if err := m.checkPosition(leader); err != nil {
		return imports.Chunk{}, ids.NoProducer, err
	}
	answer, err := m.fetchCommitted(leader, m.source, int64(m.position.Offset), m.maxBytes)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		start, err := m.Offsets.ListAt(leader, m.source, client.Earliest)
		if err != nil || start <= int64(m.position.Offset) {
			return imports.Chunk{}, ids.NoProducer, cmp.Or(err, errRewritten)
		}
		m.seen.Offer(nil, start, start)
		m.count("imports_overtaken")
		return imports.Chunk{From: m.position, To: imports.Position{Offset: ids.Offset(start), Epoch: ids.NoEpoch}, LogStart: ids.Offset(start)}, ids.NoProducer, nil
	} else if err != nil {
		return imports.Chunk{}, ids.NoProducer, err
	}
	records, _, _ := copies.Decode(answer, int64(m.position.Offset)) // the chunk ends at a damaged batch too
	m.seen.Offer(records, answer.LogStartOffset, answer.LastStableOffset)
	producer := ids.NoProducer
	if first, err := record.ParseHeader(answer.RecordBatches); err == nil {
		producer = first.Producer
	}
	chunk, err := imports.Committed(answer, m.position, imports.NoLimit)
	return chunk, producer, err
}

// checkPosition asks a new leader of the source whether it has the log that was copied.
func (m *importer) checkPosition(leader client.Leader) error {
	switch {
	case leader.Address == "" || leader.Epoch < int32(m.position.Epoch):
		return client.ErrNoLeader
	case leader.Epoch == m.checkedEpoch || m.position.Epoch == ids.NoEpoch:
		m.checkedEpoch = leader.Epoch
		return nil
	}
	response, err := m.Request(leader.Address, &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: m.source.Topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: m.source.Index, CurrentLeaderEpoch: leader.Epoch, LeaderEpoch: int32(m.position.Epoch)}},
	}}})
	if err != nil {
		return err
	}
	answer := response.(*kmsg.OffsetForLeaderEpochResponse).Topics[0].Partitions[0]
	if answer.ErrorCode != 0 {
		return kerr.ErrorForCode(answer.ErrorCode)
	} else if !imports.SameHistory(m.position, ids.LeaderEpoch(answer.LeaderEpoch), ids.Offset(answer.EndOffset)) {
		m.count("imports_of_a_rewritten_source")
		return errRewritten
	}
	m.checkedEpoch = leader.Epoch
	return nil
}

// fetchCommitted sends one read_committed fetch, which does not wait.
func (proc *process) fetchCommitted(leader client.Leader, p client.Partition, from int64, maxBytes int) (*kmsg.FetchResponseTopicPartition, error) {
	request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.CurrentLeaderEpoch, asked.FetchOffset, asked.PartitionMaxBytes = p.Index, leader.Epoch, from, int32(maxBytes)
	request.IsolationLevel, request.Topics = 1, []kmsg.FetchRequestTopic{{Topic: p.Topic, TopicID: leader.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	response, err := proc.Request(leader.Address, request)
	if err != nil {
		return nil, err
	}
	topics := response.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 {
		return nil, errStalled
	}
	return &topics[0].Partitions[0], kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
}

// send imports a chunk, and gives where the copy then ends.
func (m *importer) send(chunk imports.Chunk) (imports.Position, error) {
	leader := m.Metadata.Leader(m.copy)
	if leader.Address == "" {
		return imports.Position{}, client.ErrNoLeader
	}
	if m.run.OnDeleteRecords != nil {
		m.run.OnDeleteRecords(m.copy.String(), int64(chunk.LogStart))
	}
	request := imports.NewRequest(int32(m.Timeout().Milliseconds() * 3 / 4))
	imports.AddChunk(request, copyTopic, ids.Partition{Topic: leader.TopicID, Index: m.copy.Index}, chunk)
	response, err := m.Request(leader.Address, request)
	if err != nil {
		return imports.Position{}, err
	}
	answer := &response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	position, ok := imports.PositionOf(answer)
	if answer.ErrorCode != 0 {
		return position, fmt.Errorf("%w: %s", kerr.ErrorForCode(answer.ErrorCode), *cmp.Or(answer.ErrorMessage, new("")))
	} else if !ok {
		m.ReportBadResponse("an import into %v was answered without a position", m.copy)
	}
	m.seen.Through, m.seen.Started = max(m.seen.Through, int64(position.Offset)), max(m.seen.Started, int64(min(chunk.LogStart, position.Offset)))
	return position, nil
}

// commit gives the copy's group an offset in the first partition, if the topic is in the state.
func (m *importer) commit(state, metadata string) error {
	id := m.Metadata.TopicID(copyTopic)
	if id == (client.TopicID{}) {
		return cmp.Or(m.Metadata.Refresh(copyTopic), client.ErrNoLeader)
	}
	request := &kmsg.OffsetCommitRequest{Group: copyGroup, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: copyTopic, TopicID: id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: m.checker.partitions[0].Through, LeaderEpoch: -1, Metadata: &metadata}},
	}}}
	request.UnknownTags.Set(imports.Tag, []byte(state))
	_, err := askCoordinator(m.process, copyGroup, request, func(r *kmsg.OffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	return err
}
