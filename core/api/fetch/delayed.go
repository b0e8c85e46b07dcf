package fetch

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/core/replication/divergence"
	"quipu/core/replication/replica"
	"quipu/core/storage/log"
)

// A batch can be larger than all that a quota lets its consumer save up. If it were sent
// only when it fits, that consumer would be answered without records for ever.
var quotaAllowsProgress = guard.NewRule(76, "quota-allows-progress", "apache/kafka#8290")

// lastNonEmptyVersion is the newest Fetch that is spared the batches which compaction has
// emptied. It is the one that kafka-go sends, whose Reader panics on two of them in a row.
const lastNonEmptyVersion = 10

// A fetch without a cached session keeps its partitions in memory while it waits. Past
// maxWaitingPartitions in all, one with more than fewPartitions is answered at once.
const maxWaitingPartitions, fewPartitions = 500_000, 32

// delayedFetch is one request in progress. It goes through this file from the top:
//
//	start ─▶ tryComplete ─▶ readPartition, for each ─▶ completeOrWait ─▶ complete
//	              ▲                                          │
//	              └── wake: a partition changes, or time is up ◀┘
type delayedFetch struct {
	handler            *Handler
	call               *wire.Call
	session            *session
	version            int16
	isolation          replica.Isolation
	minBytes, maxBytes int
	maxWait            time.Duration
	rack               string
	// strictLimit says that not even the first batch may pass maxBytes.
	strictLimit bool

	timer   env.Timer
	expired bool
	// waitingPartitions is the fetch's share of the handler's.
	waitingPartitions int
	trying            bool // a try is in progress, or scheduled
	wokenDuringTry    bool // so its results may be out of date

	// The try so far: one result for each of the first partitions of session.changed.
	results []partitionResult
	bytes   int
	// mustComplete says that some result is not worth waiting on.
	mustComplete bool
	// reading is set while a read is out, and looping while readPartitions is on the
	// stack. Most reads finish at once, and the loop then goes on without recursion.
	reading, looping bool
}

// partitionResult is what one try has found in one partition.
type partitionResult struct {
	err    error
	bounds replica.Bounds
	slice  log.Slice
	// divergingEpoch is set if the client has read records that this leader does not have.
	divergingEpoch *divergence.EpochEnd
	// preferredReplica is set if the client should read from that follower.
	preferredReplica *ids.Node
}

// needsClientAction reports that the client cannot go on as it is.
func (r *partitionResult) needsClientAction() bool {
	return r.err != nil || r.divergingEpoch != nil || r.preferredReplica != nil
}

// applyQuota cuts the fetch down to what its client's quota allows: see [wire.Call.LimitRecords].
func (f *delayedFetch) applyQuota(allowed int) {
	f.maxBytes = min(f.maxBytes, allowed)
	f.strictLimit = allowed == 0 || f.handler.guard.DisabledBySimulator(quotaAllowsProgress)
}

func (f *delayedFetch) start() {
	f.expired = f.maxWait <= 0 || len(f.session.partitions) == 0 || f.call.Abandoned()
	f.call.OnAbandon(f.expire)
	f.tryComplete()
}

// tryComplete reads every partition that has changed, and responds if that is enough.
func (f *delayedFetch) tryComplete() {
	f.trying, f.wokenDuringTry = true, false
	f.results, f.bytes, f.mustComplete = slices.Grow(f.results[:0], len(f.session.changed)), 0, false
	f.readPartitions()
}

// readPartitions reads one partition after another, since what each may give depends on how
// much the ones before it gave. A read that has to wait for the disk calls it again.
func (f *delayedFetch) readPartitions() {
	f.looping = true
	for !f.reading && len(f.results) < len(f.session.changed) {
		f.readPartition(f.session.changed[len(f.results)])
	}
	f.looping = false
	if !f.reading {
		f.completeOrWait()
	}
}

// readPartition adds one partition's result, now or when its read ends. It reads from the fetch
// offset up to the high watermark or, for read_committed, the last stable offset.
func (f *delayedFetch) readPartition(p *sessionPartition) {
	if p.removed {
		f.addResult(partitionResult{})
		return
	}
	source, err := f.findReplica(p)
	p.watchReplica(source)
	if err != nil {
		f.addResult(partitionResult{err: err})
		return
	}
	from := ids.Offset(p.request.FetchOffset)
	result := f.checkReplica(p, source)
	limit := result.bounds.ReadLimit(f.isolation)
	// The response's first batch may pass the limits, or a large one would block its consumer for ever (KIP-74).
	maxBytes, isFirst := min(int(p.request.PartitionMaxBytes), f.maxBytes-f.bytes), f.bytes == 0 && !f.strictLimit
	if result.needsClientAction() || from >= limit || maxBytes <= 0 && !isFirst {
		f.addResult(result)
		return
	}
	read := replica.ConsumerReader.Read
	if f.version <= lastNonEmptyVersion {
		read = replica.ConsumerReader.ReadNonEmpty
	}
	f.reading = true
	read(source, from, limit, max(maxBytes, 0), isFirst, func(slice log.Slice, err error) {
		if _, leads := source.(*replica.Leader); err != nil && !leads {
			err = kerr.NotLeaderForPartition
		}
		result.slice, result.err, f.reading = slice, err, false
		// If there is more than this read could give, waiting will not help.
		f.mustComplete = f.mustComplete || slice.Section.Length > 0 && slice.NextOffset < limit
		if f.addResult(result); !f.looping {
			f.readPartitions()
		}
	})
}

func (f *delayedFetch) addResult(result partitionResult) {
	f.results = append(f.results, result)
	f.bytes += result.slice.Section.Length
	f.mustComplete = f.mustComplete || result.needsClientAction()
}

// completeOrWait ends a try. A fetch that waits keeps none of what it has read.
func (f *delayedFetch) completeOrWait() {
	enough := f.expired || f.mustComplete || f.bytes >= min(f.minBytes, f.maxBytes)
	if firstWait := f.timer == nil; enough || firstWait && !f.reserveMemoryToWait() {
		f.complete()
		return
	}
	for _, result := range f.results {
		result.slice.Discard()
	}
	if f.timer == nil {
		f.timer = f.handler.env.Clock.After(f.maxWait, f.expire)
	}
	if f.trying = false; f.wokenDuringTry {
		f.wake()
	}
}

func (f *delayedFetch) reserveMemoryToWait() bool {
	h, partitions := f.handler, len(f.session.partitions)
	if partitions <= fewPartitions || h.sessions.contains(f.session) {
		return true
	}
	if h.waitingPartitions+partitions > maxWaitingPartitions {
		return false
	}
	h.waitingPartitions, f.waitingPartitions = h.waitingPartitions+partitions, partitions
	return true
}

// wake schedules a try for the end of the loop's turn, so that one try sees all the changes of that turn.
func (f *delayedFetch) wake() {
	f.wokenDuringTry = true
	if !f.trying {
		f.trying = true
		f.handler.env.Clock.Soon(f.tryComplete)
	}
}

func (f *delayedFetch) expire() {
	f.expired = true
	f.wake()
}

// checkFetchOffset checks that the client's position is in a replica's log, and has not been
// truncated from it (KIP-320). An offset between the high watermark and the log end offset
// is in range: a new leader's high watermark has yet to catch up.
func checkFetchOffset(source replica.ConsumerReader, offset ids.Offset, lastFetchedEpoch ids.LeaderEpoch) partitionResult {
	bounds := source.Bounds()
	if lastFetchedEpoch >= 0 && offset >= bounds.LogStartOffset {
		epoch, end := source.EndOffsetForEpoch(lastFetchedEpoch)
		if end == ids.NoOffset {
			return partitionResult{err: kerr.OffsetOutOfRange}
		}
		if epoch < lastFetchedEpoch || end < offset {
			return partitionResult{bounds: bounds, divergingEpoch: &divergence.EpochEnd{Epoch: epoch, EndOffset: end}}
		}
	}
	if offset < bounds.LogStartOffset || offset > bounds.LogEndOffset {
		return partitionResult{err: kerr.OffsetOutOfRange}
	}
	return partitionResult{bounds: bounds}
}

func (f *delayedFetch) findReplica(p *sessionPartition) (replica.ConsumerReader, error) {
	topic, err := f.findTopic(p)
	if err != nil {
		return nil, err
	}
	partition, epoch := ids.Partition{Topic: topic.ID, Index: p.index}, ids.LeaderEpoch(p.request.CurrentLeaderEpoch)
	if f.version < firstRackVersion {
		return f.handler.replicas.Reader(partition, epoch)
	}
	return f.handler.replicas.ConsumerReader(partition, epoch)
}

// findTopic authorizes a name even if there is no such topic, so that a client cannot learn which topics exist.
func (f *delayedFetch) findTopic(p *sessionPartition) (*meta.Topic, error) {
	image := f.handler.cluster.Image()
	name, topic := p.topicName, image.Topic(p.topicName)
	if f.session.usesTopicIDs {
		if topic = image.TopicByID(p.topicID); topic == nil {
			return nil, kerr.UnknownTopicID
		}
		name = topic.Name
	}
	if caller := f.call.Caller; caller != nil {
		if err := caller.Require(auth.Read, auth.Topic(name)); err != nil {
			return nil, err
		}
	}
	if topic == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return topic, nil
}
