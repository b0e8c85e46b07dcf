package fetch

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/storage/log"
)

// lastFilledVersion is the newest Fetch that is spared emptied batches. It is
// the one that kafka-go sends, whose Reader panics on two of them in a row.
const lastFilledVersion = 10

var unknownBounds = replica.Bounds{LogStartOffset: ids.NoOffset, LastStableOffset: ids.NoOffset, HighWatermark: ids.NoOffset}

// delayedFetch is one request in progress. It alternates between rounds, in which it
// looks at every partition that has news, and waiting.
type delayedFetch struct {
	handler            *Handler
	call               *wire.Call
	session            *session
	version            int16
	isolation          replica.Isolation
	minBytes, maxBytes int
	maxWait            time.Duration

	// waiting is its share of the handler's.
	waiting int
	timer   env.Timer
	expired bool
	busy    bool // a round is in progress, or about to be
	stirred bool // something has moved since that round began

	// The round so far: one finding for each of the first entries of session.news.
	findings []finding
	bytes    int
	urgent   bool // something was found that is not worth waiting on
	// reading is set while a read is out, and looping while the round is on the
	// stack. Most reads finish at once, and the round then just goes on.
	reading, looping bool
}

// finding is what a round has learned of one partition.
type finding struct {
	err      error
	bounds   replica.Bounds
	slice    log.Slice
	diverged *divergence
}

// divergence says that the client has read records that this leader does not have.
type divergence struct {
	epoch ids.LeaderEpoch
	end   ids.Offset
}

func (p *delayedFetch) start() {
	p.expired = p.maxWait <= 0 || len(p.session.entries) == 0 || p.call.Abandoned()
	p.call.OnAbandon(p.expire)
	p.tryComplete()
}

func (p *delayedFetch) expire() {
	p.expired = true
	p.wake()
}

// wake starts a round, once the loop has taken in whatever else has happened.
func (p *delayedFetch) wake() {
	p.stirred = true
	if !p.busy {
		p.busy = true
		p.handler.env.Clock.Soon(p.tryComplete)
	}
}

func (p *delayedFetch) tryComplete() {
	p.busy, p.stirred = true, false
	p.findings, p.bytes, p.urgent = slices.Grow(p.findings[:0], len(p.session.news)), 0, false
	p.lookOn()
}

// lookOn reads one partition after another, since what each may give depends on
// how much the ones before it gave.
func (p *delayedFetch) lookOn() {
	p.looping = true
	for !p.reading && len(p.findings) < len(p.session.news) {
		p.look(p.session.news[len(p.findings)])
	}
	p.looping = false
	if p.reading {
		return
	}
	if p.expired || p.urgent || p.bytes >= min(p.minBytes, p.maxBytes) || p.timer == nil && !p.reserveWait() {
		p.finish()
		return
	}
	for _, f := range p.findings {
		f.slice.Discard()
	}
	if p.timer == nil {
		p.timer = p.handler.env.Clock.After(p.maxWait, p.expire)
	}
	if p.busy = false; p.stirred {
		p.wake()
	}
}

// reserveWait reports whether there is memory for the fetch to wait in.
func (p *delayedFetch) reserveWait() bool {
	h, partitions := p.handler, len(p.session.entries)
	if partitions <= fewPartitions || h.cache.holds(p.session) {
		return true
	}
	if h.waiting+partitions > maxWaitingPartitions {
		return false
	}
	h.waiting, p.waiting = h.waiting+partitions, partitions
	return true
}

func (p *delayedFetch) look(e *entry) {
	if e.dropped {
		p.found(finding{})
		return
	}
	leader, err := p.findLeader(e)
	e.watchLeader(leader)
	if err != nil {
		p.found(finding{err: err})
		return
	}
	f := locate(leader, ids.Offset(e.asked.FetchOffset), ids.LeaderEpoch(e.asked.LastFetchedEpoch))
	from, limit := ids.Offset(e.asked.FetchOffset), f.bounds.ReadLimit(p.isolation)
	// The reply's first batch may pass the limits, or a large one would block its reader for ever.
	room, first := min(int(e.asked.PartitionMaxBytes), p.maxBytes-p.bytes), p.bytes == 0
	if f.err != nil || f.diverged != nil || from >= limit || room <= 0 && !first {
		p.found(f)
		return
	}
	read := (*replica.Leader).Read
	if p.version <= lastFilledVersion {
		read = (*replica.Leader).ReadFilled
	}
	p.reading = true
	read(leader, from, limit, max(room, 0), first, func(slice log.Slice, err error) {
		f.slice, f.err, p.reading = slice, err, false
		// If there is more than this read could give, waiting will not help.
		p.urgent = p.urgent || slice.Section.Length > 0 && slice.NextOffset < limit
		if p.found(f); !p.looping {
			p.lookOn()
		}
	})
}

func (p *delayedFetch) found(f finding) {
	p.findings = append(p.findings, f)
	p.bytes += f.slice.Section.Length
	p.urgent = p.urgent || f.err != nil || f.diverged != nil
}

func (p *delayedFetch) findTopic(e *entry) (*meta.Topic, error) {
	image := p.handler.cluster.Image()
	topic, missing := image.Topic(e.name), kerr.UnknownTopicOrPartition
	if p.session.byID {
		topic, missing = image.TopicByID(e.id), kerr.UnknownTopicID
	}
	if caller := p.call.Caller; caller != nil && (topic != nil || !p.session.byID) {
		name := e.name
		if topic != nil {
			name = topic.Name
		}
		if err := caller.Require(auth.Read, auth.Topic(name)); err != nil {
			return nil, err
		}
	}
	if topic == nil {
		return nil, missing
	}
	return topic, nil
}

func (p *delayedFetch) findLeader(e *entry) (*replica.Leader, error) {
	topic, err := p.findTopic(e)
	if err != nil {
		return nil, err
	}
	return p.handler.replicas.Leader(ids.Partition{Topic: topic.ID, Index: e.index}, ids.LeaderEpoch(e.asked.CurrentLeaderEpoch))
}

// locate checks that the client's position is in the leader's log. Between the
// watermark and the end is in range: a new leader's watermark has yet to catch up.
func locate(leader *replica.Leader, offset ids.Offset, lastEpoch ids.LeaderEpoch) finding {
	f := finding{bounds: leader.Bounds()}
	if lastEpoch >= 0 && offset >= f.bounds.LogStartOffset {
		epoch, end := leader.EndOffsetForEpoch(lastEpoch)
		if end == ids.NoOffset {
			return finding{err: kerr.OffsetOutOfRange}
		}
		if epoch < lastEpoch || end < offset {
			f.diverged = &divergence{epoch: epoch, end: end}
			return f
		}
	}
	if offset < f.bounds.LogStartOffset || offset > f.bounds.LogEndOffset {
		return finding{err: kerr.OffsetOutOfRange}
	}
	return f
}
