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

// scopedValue is the value of a mark. One with an empty value has the digest of an id alone.
const scopedValue = "scoped"

// dedupeStore is a session's copy of the dedupe topic, which it follows. A record there
// is a mark: its key is the digest of an id and its scope, and its time is when that was processed.
type dedupeStore struct {
	*session
	topic string
	// followed is topic, and any other in which the group has kept ids.
	followed []string
	reader   *kgo.Client

	mutex   sync.Mutex
	changed *sync.Cond
	stored  window
	// claims are the ids that an attempt has, or whose transaction is still to commit.
	claims map[digest]claim
	// read is how far each partition has been followed.
	read map[delivery.Partition]int64
}

// A claim that is processed counts for as long as its partition's context lasts.
type claim struct {
	ctx       context.Context
	processed bool
}

func (s *session) openDedupeStore(caller context.Context) (*dedupeStore, error) {
	dedupe := s.config.Dedupe
	rules, err := s.topics.ensure(caller, dedupe.Topic)
	if err != nil {
		return nil, err
	}
	topic, length, followed := rules.name, dedupe.Window, []string{rules.name}
	// A group that takes a scope moves to that scope's topic, and its unscoped ids must still count.
	if own := deadletter.Name("dedupe", s.config.Group); own != dedupe.Topic && dedupe.Topic == deadletter.Name("dedupe", dedupe.Scope) {
		if err := retry(caller, func() error {
			exists, err := s.topics.exists(caller, own)
			if exists {
				followed = append(followed, own)
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	if rules.retentionMs >= 0 && rules.retentionMs < length.Milliseconds() {
		return nil, fmt.Errorf("topic %q forgets ids sooner than the window of %v: raise its retention.ms from %d to %d",
			topic, length, rules.retentionMs, length.Milliseconds())
	}
	reader, err := s.config.newClient(kgo.ConsumeTopics(followed...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		return nil, err
	}
	ids := &dedupeStore{
		session: s, topic: topic, followed: followed, reader: reader,
		stored: window{length: length, latest: map[digest]int64{}}, claims: map[digest]claim{}, read: map[delivery.Partition]int64{},
	}
	ids.changed = sync.NewCond(&ids.mutex)
	s.tasks.Go(ids.followTopics)
	return ids, nil
}

func partitionOf(r *kgo.Record) delivery.Partition {
	return delivery.Partition{Topic: r.Topic, Index: r.Partition}
}

func (ids *dedupeStore) followTopics() {
	defer ids.reader.Close()
	for {
		fetches := ids.reader.PollFetches(ids.ctx)
		if ids.ctx.Err() != nil {
			return
		}
		fetches.EachError(ids.handlePollError)
		marks := fetches.Records()
		ids.addWritten(marks)
		ids.mutex.Lock()
		for _, mark := range marks {
			ids.read[partitionOf(mark)] = mark.Offset + 1
		}
		ids.mutex.Unlock()
		ids.wake()
	}
}

// addWritten notes the marks among records that are safely written.
func (ids *dedupeStore) addWritten(records []*kgo.Record) {
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	now := time.Now().UnixMilli()
	for _, r := range records {
		if !slices.Contains(ids.followed, r.Topic) {
			continue
		}
		if key, err := hex.AppendDecode(nil, r.Key); err == nil && len(key) == len(digest{}) {
			ids.stored.add(digest(key), r.Timestamp.UnixMilli(), now)
			if len(r.Value) == 0 && ids.stored.covers(r.Timestamp.UnixMilli(), now) {
				warnOfUnscopedIDs(ids.warnOnce, "their topic")
			}
			if ids.claims[digest(key)].processed {
				delete(ids.claims, digest(key))
			}
		}
	}
}

// await waits, with the mutex, until the condition holds or ctx ends.
func (ids *dedupeStore) await(ctx context.Context, condition func() bool) error {
	if condition() {
		return nil
	}
	defer context.AfterFunc(ctx, ids.wake)()
	for !condition() && ctx.Err() == nil {
		ids.changed.Wait()
	}
	return ctx.Err()
}

func (ids *dedupeStore) wake() {
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	ids.changed.Broadcast()
}

// catchUp waits until all that is in the topics now has been read. It writes a
// record and waits for that, since a log may end in offsets that no reader sees.
func (ids *dedupeStore) catchUp(ctx context.Context) error {
	return retry(ctx, func() error {
		details, err := ids.topics.admin.ListTopics(ctx, ids.followed...)
		if err = cmp.Or(err, details.Error()); err != nil {
			return err
		}
		var marks []*kgo.Record
		details.EachPartition(func(p kadm.PartitionDetail) {
			marks = append(marks, &kgo.Record{Topic: p.Topic, Partition: p.Partition, Key: []byte("caught up"), Value: []byte{}})
		})
		if err := ids.reader.ProduceSync(ctx, marks...).FirstErr(); err != nil {
			return err
		}
		ids.mutex.Lock()
		defer ids.mutex.Unlock()
		return ids.await(ctx, func() bool {
			return !slices.ContainsFunc(marks, func(mark *kgo.Record) bool { return ids.read[partitionOf(mark)] <= mark.Offset })
		})
	})
}

// attempt handles a message unless it is a repeat, and stores its id as the mode needs.
func (ids *dedupeStore) attempt(ctx context.Context, m *Message) ([]*kgo.Record, error) {
	var id string
	identify := Handler(func(_ context.Context, m *Message) error { id = ids.config.Dedupe.ID(m.Record); return nil })
	if err := identify.call(ctx, m); err != nil {
		return nil, err
	}
	if ids.idSearch.observe(id); id == "" {
		return ids.callHandler(ctx, m)
	}
	d := digestOf(scoped(id, ids.config.Dedupe.Scope, ids.config.Group, m.Topic))
	if repeat, err := ids.claimID(ctx, d, digestOf(id)); repeat || err != nil {
		return nil, err
	}
	awaitsCommit := false
	defer func() { ids.releaseID(ctx, d, awaitsCommit) }()
	outputs, err := ids.callHandler(ctx, m)
	if err != nil {
		return nil, err
	}
	mark := &kgo.Record{Topic: ids.topic, Key: hex.AppendEncode(nil, d[:]), Value: []byte(scopedValue), Timestamp: time.Now()}
	if awaitsCommit = ids.config.Mode == ExactlyOnce; awaitsCommit {
		return append(outputs, mark), nil
	}
	// Once the id is stored the record will never run again, so its outputs go first.
	for _, records := range [][]*kgo.Record{outputs, {mark}} {
		if err := ids.writer.produce(ids.ctx, records); err != nil {
			return nil, workerError{err}
		}
	}
	ids.addWritten([]*kgo.Record{mark})
	return nil, nil
}

// claimID claims an id for an attempt, after any other that has it, unless it is a repeat.
func (ids *dedupeStore) claimID(ctx context.Context, d, unscoped digest) (repeat bool, err error) {
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	if err := ids.await(ctx, func() bool { c, taken := ids.claims[d]; return !taken || c.processed }); err != nil {
		return false, err
	}
	now := time.Now().UnixMilli()
	// A record whose partition was lost before its commit must run again.
	if c, taken := ids.claims[d]; ids.stored.has(d, now) || ids.stored.has(unscoped, now) || taken && c.ctx.Err() == nil {
		return true, nil
	}
	if ids.stored.expire(now); len(ids.stored.latest) >= maxDedupeIDs {
		return false, Halt(fmt.Errorf("the deduplication window of %v holds %d ids, which is the limit: shorten it", ids.stored.length, maxDedupeIDs))
	}
	ids.claims[d] = claim{ctx: ctx}
	return false, nil
}

// releaseID ends an attempt's hold on an id.
func (ids *dedupeStore) releaseID(ctx context.Context, d digest, awaitsCommit bool) {
	ids.mutex.Lock()
	defer ids.mutex.Unlock()
	if delete(ids.claims, d); awaitsCommit {
		ids.claims[d] = claim{ctx: ctx, processed: true}
	}
	ids.changed.Broadcast()
}
