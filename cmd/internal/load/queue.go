package load

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

const (
	queueMembers = 8
	// The backlog repeats queueBatches batches of about 16 KB, in which each record has a key of its own.
	queueBatches, queueBatchRecords = 80, 128
	queueKeys                       = queueBatches * queueBatchRecords
	// maxBacklog is in records. A run shorter than a second gets its part of that.
	maxBacklog = 2_000_000
	// spareRecords are left at the backlog's end, so that no member's last fetch waits for records that never come.
	spareRecords = 2 * queueMembers * maxPollRecords
)

// ErrUnsupported is in the error of a workload that needs what the cluster does not serve.
var ErrUnsupported = errors.New("the cluster does not serve share groups")

// runQueue has two share groups work through one backlog. Only Quipu gives the second figure, since only it knows share.ordering.
func runQueue(ctx context.Context, r *round) (err error) {
	if err := r.topic.requireShareGroups(ctx); err != nil {
		return err
	}
	plain := &shareGroup{topic: r.topic, name: r.topic.name + "-any-order"}
	ordered := &shareGroup{topic: r.topic, name: r.topic.name + "-by-key", byKey: true}
	// The settings come first, so that every node has them by the first fetch.
	if err := plain.configure(ctx, kmsg.IncrementalAlterConfigOpSet); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plain.remove(ctx)) }()
	unordered := ordered.configure(ctx, kmsg.IncrementalAlterConfigOpSet)
	if unordered == nil {
		defer func() { err = errors.Join(err, ordered.remove(ctx)) }()
	} else if !errors.Is(unordered, kerr.InvalidConfig) {
		return unordered
	}
	written, err := r.writeBacklog(ctx)
	if err != nil {
		return err
	}
	if err := r.drain(ctx, queue, plain, written); err != nil || unordered != nil {
		return err
	}
	return r.drain(ctx, queueByKey, ordered, written)
}

// backlog is what was acknowledged from first to before end. The records before first only primed the topic.
type backlog struct {
	batches    [][]byte
	first, end int64
}

func (r *round) writeBacklog(ctx context.Context) (backlog, error) {
	connection, err := r.topic.dial(ctx, r.topic.leaders[0])
	if err != nil {
		return backlog{}, err
	}
	batches, now := make([][]byte, queueBatches), time.Now().UnixMilli()
	for i := range batches {
		records := make([]record.Record, queueBatchRecords)
		for j := range records {
			key := fmt.Appendf(nil, "key-%05d", i*queueBatchRecords+j)
			records[j] = record.Record{Offset: ids.Offset(j), Timestamp: now, Key: key, Value: randomBytes(smallValue)}
		}
		batches[i] = record.Build(record.PlainHeader(), records).Bytes
	}
	wanted := min(int64(maxBacklog*min(r.Duration.Seconds(), 1)), r.allowance(len(batches[0])/queueBatchRecords))
	left := max(wanted, 2*spareRecords) / queueBatchRecords
	// The writing is not timed, so only the last batch waits for the replicas, and thereby for all before it.
	p := producerWithAcks(connection, r.topic.name, 1, batches, 0)
	p.inFlight = bulkShape.inFlight
	count, err := p.run(newHistogram(), func(time.Time) bool { left--; return left > 0 })
	if err != nil {
		return backlog{}, err
	}
	last := producerOf(connection, r.topic.name, [][]byte{batches[count%queueBatches]}, 0)
	if err := last.produceOne(); err != nil {
		return backlog{}, fmt.Errorf("writing the backlog's last batch: %w", err)
	}
	return backlog{batches, int64(p.offsets[0]), int64(last.offsets[0]) + queueBatchRecords}, nil
}

// drain measures how fast a group's members accept records, and checks that the cluster has stored as much.
func (r *round) drain(ctx context.Context, figure string, g *shareGroup, written backlog) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	g.deliveries = newDeliveries(written, g.byKey)
	g.members = make([]*shareMember, queueMembers)
	if _, err := sumInParallel(queueMembers, func(i int) (int, error) {
		g.members[i] = g.newMember()
		return 0, g.members[i].start(ctx)
	}); err != nil {
		return err
	}
	err := r.measure(figure, Records, func(deadline time.Time, took *Histogram) (float64, error) {
		return sumInParallel(queueMembers, func(i int) (int, error) { return g.members[i].run(deadline, took) })
	})
	if err != nil {
		return err
	}
	return retry(ctx, requestTimeout/6, func() error { return g.checkLag(ctx, written.end-g.deliveries.count.Load()) })
}

// The states of a record in deliveries.
const (
	undelivered = iota
	held
	accepted
)

// deliveries checks what the members of one group are given. They all use it at once.
type deliveries struct {
	backlog
	byKey  bool
	states []atomic.Uint32
	count  atomic.Int64
}

func newDeliveries(written backlog, byKey bool) *deliveries {
	return &deliveries{backlog: written, byKey: byKey, states: make([]atomic.Uint32, written.end)}
}

func (d *deliveries) nearEnd() bool { return d.count.Load() >= d.end-spareRecords }

// acquire checks that a reply's records are new, in their keys' order if that is promised, and there with the bytes that were written.
func (d *deliveries) acquire(ranges []acquiredRange, data []byte) error {
	var sentBelow int64 // the batches so far reach from a range's next offset to before this one
	for _, r := range ranges {
		if r.FirstOffset < 0 || r.LastOffset < r.FirstOffset || r.LastOffset >= d.end {
			return fmt.Errorf("offsets %d to %d were acquired, and the log ends at %d", r.FirstOffset, r.LastOffset, d.end)
		}
		for offset := r.FirstOffset; offset <= r.LastOffset; offset++ {
			for offset >= sentBelow {
				header, err := record.ParseHeader(data)
				if err != nil || int(header.Size) > len(data) || int64(header.BaseOffset) > offset {
					return fmt.Errorf("offset %d was acquired, and its batch is not in the reply", offset)
				}
				if nth := int64(header.BaseOffset) - d.first; nth >= 0 &&
					!bytes.Equal(data[brokersOwnBytes:header.Size], d.batches[nth/queueBatchRecords%queueBatches][brokersOwnBytes:]) {
					return fmt.Errorf("offset %d does not hold the batch that was acknowledged there", header.BaseOffset)
				}
				sentBelow, data = int64(header.NextOffset()), data[header.Size:]
			}
			if !d.states[offset].CompareAndSwap(undelivered, held) {
				return fmt.Errorf("offset %d was delivered twice", offset)
			}
			if before := offset - queueKeys; d.byKey && before >= d.first && d.states[before].Load() != accepted {
				return fmt.Errorf("offset %d was delivered before offset %d, of the same key, was accepted", offset, before)
			}
		}
		d.count.Add(r.LastOffset - r.FirstOffset + 1)
	}
	return nil
}

// accept notes that the records' acknowledgement is about to be sent, and counts them.
func (d *deliveries) accept(ranges []acquiredRange) (count int) {
	for _, r := range ranges {
		for offset := r.FirstOffset; d.byKey && offset <= r.LastOffset; offset++ {
			d.states[offset].Store(accepted)
		}
		count += int(r.LastOffset - r.FirstOffset + 1)
	}
	return count
}

func (c *cluster) requireShareGroups(ctx context.Context) error {
	served, err := kmsg.NewPtrApiVersionsRequest().RequestWith(ctx, c.client)
	if err != nil {
		return err
	}
	for _, api := range served.ApiKeys {
		if api.ApiKey == kmsg.ShareFetch.Int16() && api.MinVersion <= shareVersion && shareVersion <= api.MaxVersion {
			return nil
		}
	}
	return cmp.Or(kerr.ErrorForCode(served.ErrorCode), ErrUnsupported)
}
