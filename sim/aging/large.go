package aging

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

const (
	// watchedPartitions is the most that a topic can have while the checkers look at every replica after every turn.
	watchedPartitions = 500
	// manyRequests is more than a block of producer ids, than a connection has in flight, and than a segment's index keeps in memory.
	manyRequests = 1100
	manyNames    = 20
)

// growLarge makes more of everything than fits one page, block, chunk or message.
func (s *stage) growLarge() {
	if s.Plan.Large > watchedPartitions {
		s.moveManyLeaders(s.Plan.Large)
		return
	}
	checks := []func(){s.useManyProducerIDs(), s.writeManyBatches(), s.useManyNames()}
	wide := s.createTopic("wide", s.Plan.Large, nil)
	partitions := s.Metadata.Partitions(wide.Topic)
	checks = append(checks, s.commitManyOffsets(partitions), s.beginWideTransaction(partitions))
	s.restart(s.Cluster.Nodes...)
	for _, check := range checks {
		check()
	}
	s.Counts["large_clusters"]++
}

// pipeline sends requests on one connection without waiting, and gives the responses, with nil for those that had none.
func (s *session) pipeline(address string, count int, request func(i int) kmsg.Request) []kmsg.Response {
	responses, ended := make([]kmsg.Response, count), 0
	for i := range count {
		s.Send(address, request(i), patience, func(response kmsg.Response, _ error) { responses[i], ended = response, ended+1 })
	}
	for ended < count {
		s.Sleep(pollInterval)
	}
	return responses
}

// useManyProducerIDs takes more than a block from one node. No id may be given twice, also after a restart.
func (s *stage) useManyProducerIDs() (check func()) {
	given := map[int64]bool{}
	note := func(id int64) {
		s.require(id >= 0 && !given[id], "producer id %d is given to two producers", id)
		given[id] = true
	}
	note(s.newProducer().ID)
	for _, answer := range s.pipeline(s.AnyBroker(), manyRequests, func(int) kmsg.Request { return kmsg.NewPtrInitProducerIDRequest() }) {
		if response, ok := answer.(*kmsg.InitProducerIDResponse); ok && response.ErrorCode == 0 {
			note(response.ProducerID)
		}
	}
	return func() { note(s.newProducer().ID) }
}

// writeManyBatches fills one segment with batches that each have an index entry. Each offset must lead to its own.
func (s *stage) writeManyBatches() (check func()) {
	p := s.createTopic("indexed", 1, map[string]string{"index.interval.bytes": "0"})
	s.listOffset(p, client.Latest) // The leader is known after this.
	w, values := &producer{Identity: client.NoIdentity}, map[int64]string{}
	var offsets []int64
	for i, answer := range s.pipeline(s.Metadata.Leader(p).Address, manyRequests, func(i int) kmsg.Request {
		w.sequence = -1
		return s.produceRequest(w, p, keyed("", fmt.Sprint(i)))
	}) {
		if response, ok := answer.(*kmsg.ProduceResponse); ok && response.Topics[0].Partitions[0].ErrorCode == 0 {
			offset := response.Topics[0].Partitions[0].BaseOffset
			s.require(len(offsets) == 0 || offset > offsets[len(offsets)-1], "batch %d of one connection gets offset %d of %v, which is not after the batch before", i, offset, p)
			offsets, values[offset] = append(offsets, offset), fmt.Sprint(i)
		}
	}
	check = func() {
		for range min(len(offsets), 8) {
			offset := oneOf(s.session, offsets...)
			got := s.read(p, offset, offset+1, false)[0]
			s.require(int64(got.Offset) == offset && string(got.Value) == values[offset],
				"%q was acknowledged at offset %d of %v, and a fetch from there begins with %q at %d", values[offset], offset, p, got.Value, got.Offset)
		}
	}
	check()
	return check
}

// useManyNames makes groups and transactional ids in every partition of the coordinators. The nodes together must list each once.
func (s *stage) useManyNames() (check func()) {
	const common = prefix + "many-"
	var names []string
	for i := range manyNames {
		names = append(names, fmt.Sprintf("%s%02d", common, i))
		s.commit(names[i], client.NoMembership, client.CommittedOffset{Partition: client.Partition{Topic: prefix + "indexed"}})
		s.initTransactions(names[i], s.shortTimeout())
	}
	// A coordinator that moves between two requests is listed twice or not at all.
	requireListed := func(what string, request kmsg.Request, read func(kmsg.Response) ([]string, int16)) {
		s.retry(what, func() error {
			var listed []string
			for _, address := range s.Cluster.BootstrapServers() {
				answer, err := s.Request(address, request)
				if err != nil {
					return err
				}
				own, code := read(answer)
				if code != 0 {
					return kerr.ErrorForCode(code)
				}
				listed = append(listed, slices.DeleteFunc(own, func(name string) bool { return !strings.HasPrefix(name, common) })...)
			}
			if slices.Sort(listed); !slices.Equal(listed, names) {
				return notYet(fmt.Sprintf("%v in place of %v", listed, names))
			}
			return nil
		})
	}
	return func() {
		requireListed("listing the groups", kmsg.NewPtrListGroupsRequest(), func(answer kmsg.Response) (own []string, code int16) {
			for _, g := range answer.(*kmsg.ListGroupsResponse).Groups {
				own = append(own, g.Group)
			}
			return own, answer.(*kmsg.ListGroupsResponse).ErrorCode
		})
		requireListed("listing the transactional ids", kmsg.NewPtrListTransactionsRequest(), func(answer kmsg.Response) (own []string, code int16) {
			for _, t := range answer.(*kmsg.ListTransactionsResponse).TransactionStates {
				own = append(own, t.TransactionalID)
			}
			return own, answer.(*kmsg.ListTransactionsResponse).ErrorCode
		})
	}
}

// commitManyOffsets gives a group more bytes of offsets than a coordinator loads at once.
func (s *stage) commitManyOffsets(partitions []client.Partition) (check func()) {
	const group = prefix + "wide"
	text := strings.Repeat("m", int(min(s.setting("offset.metadata.max.bytes", 4096), 4096)))
	want := make([]client.CommittedOffset, len(partitions))
	for i, p := range partitions {
		want[i] = client.CommittedOffset{Partition: p, Offset: int64(i), Metadata: text}
	}
	s.commit(group, client.NoMembership, want...)
	for some := range slices.Chunk(want, 50) {
		some[0].Offset += 1000
		s.commit(group, client.NoMembership, some[0])
	}
	return func() {
		for i, got := range s.fetchOffsets(group, partitions...) {
			s.require(got == want[i], "group %s committed offset %d with %d bytes of metadata in %v, and is given %d with %d",
				group, want[i].Offset, len(text), got.Partition, got.Offset, len(got.Metadata))
		}
	}
}

// beginWideTransaction adds partitions to a transaction in several steps. Each must get its marker from the next coordinator.
func (s *stage) beginWideTransaction(partitions []client.Partition) (finish func()) {
	id, topic := prefix+"wide", partitions[0].Topic
	w := s.initTransactions(id, s.shortTimeout())
	s.Versions.AtMost(kmsg.AddPartitionsToTxn, 3) // Later versions are for brokers.
	add := func(count int) (added []int32) {
		for _, i := range s.Rand().Perm(len(partitions))[:count] {
			added = append(added, int32(i))
		}
		for some := range slices.Chunk(added, oneOf(s.session, 30, 64, 100)) {
			request := &kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: w.ID, ProducerEpoch: w.Epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: some}}}
			ask(s.session, client.TransactionCoordinator, id, request, func(r *kmsg.AddPartitionsToTxnResponse) (code int16) {
				for _, p := range r.Topics[0].Partitions {
					code = cmp.Or(code, p.ErrorCode)
				}
				return code
			})
		}
		return slices.Sorted(slices.Values(added))
	}
	added := add(len(partitions) - s.Rand().IntN(min(len(partitions), 3)))
	return func() {
		var described []int32
		for _, t := range s.describeTransaction(id).Topics {
			described = append(described, t.Partitions...)
		}
		slices.Sort(described)
		s.require(slices.Equal(described, added), "partitions %v were added to the transaction of %s, and after a restart it has %v", added, id, described)
		s.endTransaction(w, s.chance(2))
		s.awaitMarkers(id)
		s.settle()
		for _, index := range added {
			p := client.Partition{Topic: topic, Index: index}
			s.require(s.Watcher.Checker.HighWatermark(s.state(p).ID) > 0, "the transaction of %s is complete, and %v has no marker", id, p)
		}
	}
}
