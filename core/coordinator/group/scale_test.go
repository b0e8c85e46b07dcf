package group

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// heldBytes is the memory that the shard holds, found by loading a new one without its log.
func (r *rig) heldBytes() float64 {
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	r.log.batches = nil
	before := inUse()
	r.failOver()
	return before - inUse()
}

// scale runs a job at two sizes, and reports its time and memory for each item.
func scale(b *testing.B, item string, small int, job func(r *rig, size int)) {
	for _, size := range []int{small, 10 * small} {
		b.Run(fmt.Sprintf("%ss=%d", item, size), func(b *testing.B) {
			var r *rig
			for b.Loop() {
				r = newRig(b)
				job(r, size)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*size), "µs/"+item)
			b.ReportMetric(r.heldBytes()/float64(size), "B/"+item)
		})
	}
}

// settleConsumers has members join over a second, and heartbeat as told until each has five partitions.
func settleConsumers(r *rig, count int) {
	r.setTopic("t", 1, 5*count)
	members := make([]*consumerMember, count)
	for i := range members {
		members[i] = r.consumerMember(fmt.Sprint("member-", i))
		r.code("join", members[i].beat(), nil)
		r.wait(time.Second / time.Duration(count))
	}
	replies := make([]*answer[*kmsg.ConsumerGroupHeartbeatResponse], count)
	for range 5 {
		r.wait(5 * time.Second)
		for i, m := range members {
			replies[i] = m.beginBeat()
		}
		for i, m := range members {
			r.code("heartbeat", m.take(replies[i].get()), nil)
		}
	}
	for _, m := range members {
		if len(m.partitions()) != 5 {
			r.t.Fatalf("%s has %d partitions", m.id, len(m.partitions()))
		}
	}
	r.groupsAre("g consumer Stable")
}

func commitInGroups(r *rig, count int) {
	replies := make([]*answer[*kmsg.OffsetCommitResponse], count)
	for i := range replies {
		req := r.outsider().commitRequest(0, 1)
		req.Group = fmt.Sprint("group-", i)
		replies[i] = r.sendCommit(9, req)
	}
	for _, reply := range replies {
		r.code("commit", commitCode(reply), nil)
	}
}

func TestAThousandMembersSettleOnFiveThousandPartitions(t *testing.T) {
	settleConsumers(newRig(t), 1000)
}

func TestTenThousandGroupsCommitInFewBatches(t *testing.T) {
	r := newRig(t)
	commitInGroups(r, 10_000)
	if len(r.log.batches) > 1000 {
		t.Errorf("10,000 commits took %d batches", len(r.log.batches))
	}
	r.failOver()
	r.equal("groups", len(r.list(&kmsg.ListGroupsRequest{})), 10_000)
}

func BenchmarkConsumerGroupSettles(b *testing.B) { scale(b, "member", 100, settleConsumers) }
func BenchmarkGroupsCommit(b *testing.B)         { scale(b, "group", 1000, commitInGroups) }

func BenchmarkClassicGroupSettles(b *testing.B) {
	scale(b, "member", 100, func(r *rig, count int) { r.classicGroup(count) })
}
