package worker

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// maxDedupeIDs bounds the ids within the window. Each takes about 100 bytes.
const maxDedupeIDs = 10_000_000

// scopedValue is the value of each record that stores an id. The first release wrote an empty value,
// and a digest without the scope.
const scopedValue = "scoped"

// dedupeStore is a session's copy of the dedupe topic, which it keeps reading. Each record there stands
// for a processed id: its key is the digest of the id and its scope, and its timestamp is when the id
// was processed.
type dedupeStore struct {
	*runner
	topic string
	// followed is topic, and any other in which the group has kept ids.
	followed []string
	reader   *kgo.Client

	mutex   sync.Mutex
	changed *sync.Cond
	stored  window
	// claims are the ids that an attempt is processing, or whose transaction is still to commit.
	claims map[digest]claim
	// read is how far each partition has been followed.
	read map[delivery.Partition]int64
}

// A claim keeps two attempts from processing one id at once. Once it is processed, it makes the id a
// repeat for as long as ctx, its partition's context, lasts.
type claim struct {
	ctx       context.Context
	processed bool
}

func (r *runner) openDedupeStore(caller context.Context) (*dedupeStore, error) {
	dedupe := r.config.Dedupe
	config, err := r.topics.ensure(caller, dedupe.Topic)
	if err != nil {
		return nil, err
	}
	topic, length, followed := config.name, dedupe.Window, []string{config.name}
	// A group that takes a scope moves to that scope's topic, and its unscoped ids must still count.
	if own := deadletter.Name("dedupe", r.config.Group); own != dedupe.Topic && dedupe.Topic == deadletter.Name("dedupe", dedupe.Scope) {
		if err := retry(caller, func() error {
			exists, err := r.topics.exists(caller, own)
			if exists {
				followed = append(followed, own)
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	if config.retentionMs >= 0 && config.retentionMs < length.Milliseconds() {
		return nil, fmt.Errorf("topic %q forgets ids sooner than the window of %v: raise its retention.ms from %d to %d",
			topic, length, config.retentionMs, length.Milliseconds())
	}
	reader, err := r.config.newClient(kgo.ConsumeTopics(followed...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return nil, err
	}
	d := &dedupeStore{
		runner: r, topic: topic, followed: followed, reader: reader,
		stored: window{length: length, latest: map[digest]int64{}}, claims: map[digest]claim{}, read: map[delivery.Partition]int64{},
	}
	d.changed = sync.NewCond(&d.mutex)
	r.tasks.Go(d.followTopics)
	return d, nil
}

func partitionOf(r *kgo.Record) delivery.Partition {
	return delivery.Partition{Topic: r.Topic, Index: r.Partition}
}

func (d *dedupeStore) followTopics() {
	defer d.reader.Close()
	for {
		fetches := d.reader.PollFetches(d.ctx)
		if d.ctx.Err() != nil {
			return
		}
		fetches.EachError(d.readFailed)
		written := fetches.Records()
		d.addWritten(written)
		d.mutex.Lock()
		for _, r := range written {
			d.read[partitionOf(r)] = r.Offset + 1
		}
		d.mutex.Unlock()
		d.wake()
	}
}

// addWritten adds the ids among records that have been written durably.
func (d *dedupeStore) addWritten(records []*kgo.Record) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	now := time.Now().UnixMilli()
	for _, r := range records {
		if !slices.Contains(d.followed, r.Topic) {
			continue
		}
		if key, err := hex.AppendDecode(nil, r.Key); err == nil && len(key) == len(digest{}) {
			d.stored.add(digest(key), r.Timestamp.UnixMilli(), now)
			if len(r.Value) == 0 && d.stored.covers(r.Timestamp.UnixMilli(), now) {
				warnOfUnscopedIDs(d.warnOnce, "their topic")
			}
			if d.claims[digest(key)].processed {
				delete(d.claims, digest(key))
			}
		}
	}
}

// await waits, with the mutex, until the condition holds or ctx ends.
func (d *dedupeStore) await(ctx context.Context, condition func() bool) error {
	if condition() {
		return nil
	}
	defer context.AfterFunc(ctx, d.wake)()
	for !condition() && ctx.Err() == nil {
		d.changed.Wait()
	}
	return ctx.Err()
}

func (d *dedupeStore) wake() {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.changed.Broadcast()
}

// catchUp waits until the topics have been read to their present end. It writes a record to each
// partition and waits to read that, since a log may end in offsets that no consumer sees.
func (d *dedupeStore) catchUp(ctx context.Context) error {
	return retry(ctx, func() error {
		details, err := d.topics.admin.ListTopics(ctx, d.followed...)
		if err = cmp.Or(err, details.Error()); err != nil {
			return err
		}
		var written []*kgo.Record
		details.EachPartition(func(p kadm.PartitionDetail) {
			written = append(written, &kgo.Record{Topic: p.Topic, Partition: p.Partition, Key: []byte("caught up"), Value: []byte{}})
		})
		if err := d.reader.ProduceSync(ctx, written...).FirstErr(); err != nil {
			return err
		}
		d.mutex.Lock()
		defer d.mutex.Unlock()
		return d.await(ctx, func() bool {
			return !slices.ContainsFunc(written, func(r *kgo.Record) bool { return d.read[partitionOf(r)] <= r.Offset })
		})
	})
}

// attempt handles a message unless it is a repeat, and stores its id as the mode needs.
func (d *dedupeStore) attempt(ctx context.Context, m *Message) ([]*kgo.Record, error) {
	var id string
	identify := Handler(func(_ context.Context, m *Message) error { id = d.config.Dedupe.ID(m.Record); return nil })
	if err := identify.call(ctx, m); err != nil {
		return nil, err
	}
	if d.idSearch.observe(id); id == "" {
		return d.callHandler(ctx, m)
	}
	key := digestOf(scoped(id, d.config.Dedupe.Scope, d.config.Group, m.Topic))
	if d.config.Queue { // any other member may have processed this id a moment ago
		limited, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		if err := d.catchUp(limited); err != nil {
			return nil, workerError{restartUnlessPermanent(fmt.Errorf("reading topic %q to its end: %w", d.topic, err))}
		}
	}
	if repeat, err := d.claimID(ctx, key, digestOf(id)); repeat || err != nil {
		m.state.duplicate = repeat
		return nil, err
	}
	awaitsCommit := false
	defer func() { d.releaseID(ctx, key, awaitsCommit) }()
	outputs, err := d.callHandler(ctx, m)
	if err != nil {
		return nil, err
	}
	r := &kgo.Record{Topic: d.topic, Key: hex.AppendEncode(nil, key[:]), Value: []byte(scopedValue), Timestamp: time.Now()}
	if awaitsCommit = d.config.Mode == ExactlyOnce; awaitsCommit {
		return append(outputs, r), nil
	}
	// Once the id is stored the record will never run again, so its outputs go first.
	for _, records := range [][]*kgo.Record{outputs, {r}} {
		if err := d.writer.produce(d.ctx, records); err != nil {
			return nil, workerError{err}
		}
	}
	d.addWritten([]*kgo.Record{r})
	return nil, nil
}

// claimID claims an id for an attempt, unless it is a repeat. It first waits for any other attempt that
// has the id.
func (d *dedupeStore) claimID(ctx context.Context, key, unscoped digest) (repeat bool, err error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if err := d.await(ctx, func() bool { c, taken := d.claims[key]; return !taken || c.processed }); err != nil {
		return false, err
	}
	now := time.Now().UnixMilli()
	// A record whose partition was lost before its commit must run again.
	if c, taken := d.claims[key]; d.stored.has(key, now) || d.stored.has(unscoped, now) || taken && c.ctx.Err() == nil {
		return true, nil
	}
	if d.stored.expire(now); len(d.stored.latest) >= maxDedupeIDs {
		return false, Halt(fmt.Errorf("the deduplication window of %v holds %d ids, which is the limit: shorten it", d.stored.length, maxDedupeIDs))
	}
	d.claims[key] = claim{ctx: ctx}
	return false, nil
}

// releaseID ends an attempt's claim on an id, or keeps it as processed until its transaction commits.
func (d *dedupeStore) releaseID(ctx context.Context, key digest, awaitsCommit bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if delete(d.claims, key); awaitsCommit {
		d.claims[key] = claim{ctx: ctx, processed: true}
	}
	d.changed.Broadcast()
}
