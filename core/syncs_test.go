package core_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
	"quipu/sim/rig"
	"quipu/sim/world"
)

// slowSync is that of a disk without a battery-backed cache. A fast one would hide how many a write waits for.
const slowSync = 5 * time.Millisecond

// slowDisks is three nodes whose fsyncs take slowSync, with a topic on all of them.
type slowDisks struct {
	*rig.Cluster
	t *testing.T
}

func newSlowDisks(t *testing.T, partitions int) slowDisks {
	c := slowDisks{rig.Start(t, 3), t}
	c.Dial(1).Create(rig.Topic("knots", int32(partitions), 3))
	c.World.RunFor(time.Second)
	for id := range ids.Node(3) {
		c.Machine(id + 1).SyncTime = slowSync
	}
	return c
}

// load has each producer write for a second, one request at a time, to its share of the partitions
// in turn. It gives the median time to an acknowledgement, and the most fsyncs that a node made.
func (c slowDisks) load(producers int) (median time.Duration, syncs int) {
	partitions := c.Broker(1).View().Image.Topic("knots").Partitions
	until, running := c.World.Now()+time.Second, producers
	var took []time.Duration
	var before [3]int
	for i := range before {
		before[i] = c.Machine(ids.Node(i + 1)).Disk().Syncs()
	}
	for producer := range producers {
		c.World.Go("client", func(task *world.Task) {
			defer func() { running-- }()
			conns := map[ids.Node]*world.Conn{}
			for p := producer % len(partitions); c.World.Now() < until; p = (p + producers) % len(partitions) {
				leader := partitions[p].Leader
				if conns[leader] == nil {
					conns[leader], _ = task.DialWithin(c.Machine(leader).Address(env.ClientPort), time.Second)
				}
				began := c.World.Now()
				if err := produceOne(task, conns[leader], p); err != nil {
					c.t.Error(err)
					return
				}
				took = append(took, c.World.Now()-began)
			}
		})
	}
	c.Await("the producers", func() bool { return running == 0 })
	for i := range before {
		syncs = max(syncs, c.Machine(ids.Node(i+1)).Disk().Syncs()-before[i])
	}
	slices.Sort(took)
	c.t.Logf("%d producers, %d partitions: %d writes, median %v, %d fsyncs", producers, len(partitions), len(took), took[len(took)/2], syncs)
	return took[len(took)/2], syncs
}

func produceOne(task *world.Task, conn *world.Conn, partition int) error {
	batch := record.Build(record.PlainHeader(), []record.Record{{Timestamp: task.Wall(), Value: make([]byte, 100)}})
	request := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "knots", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: int32(partition), Records: batch.Bytes}},
	}}}
	conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, request, 0))
	frame, err := conn.Read(time.Second)
	if err != nil {
		return err
	}
	_, response, err := rig.Decode(request, frame)
	if err == nil && response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode != 0 {
		err = fmt.Errorf("the answer is %+v", response)
	}
	return err
}

// The rest of a write is four packets of 0.2 ms, and file writes of 0.1 ms.
func TestAWriteOnThreeNodesWaitsForOneSyncAndTheNetwork(t *testing.T) {
	// With 200 partitions, each write is its partition's first, and makes a folder and a file as well.
	for partitions, rest := range map[int]time.Duration{1: 2 * time.Millisecond, 200: 3 * time.Millisecond} {
		if median, _ := newSlowDisks(t, partitions).load(1); median < slowSync || median > slowSync+rest {
			t.Errorf("with %d partitions, a write takes %v", partitions, median)
		}
	}
}

func TestSyncsDoNotGrowWithPartitionsOrProducers(t *testing.T) {
	// One fsync follows another, and the recovery points take ten more a second.
	const most = int(time.Second/slowSync) + 15
	for _, c := range []struct{ producers, partitions int }{{6, 6}, {60, 6}, {6, 300}, {60, 300}} {
		// A write may now find an fsync under way, and on a follower one of its own partition before that.
		if median, syncs := newSlowDisks(t, c.partitions).load(c.producers); syncs > most || median > slowSync*7/2 {
			t.Errorf("%+v: a node makes %d fsyncs in a second, and a write takes %v", c, syncs, median)
		}
	}
}
