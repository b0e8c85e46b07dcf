package conformance

import (
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/cluster"
)

// followerTest is a consumer in a follower's rack, of a partition with three replicas.
type followerTest struct {
	*tester
	leader, follower, other int32
	// end is the high watermark. Each batch has one record.
	end int64
}

// testFollowers is about reading from a follower in the client's rack (KIP-392).
func testFollowers(t *tester) {
	t.startCluster(3, true, nil)
	nodes := shuffled(t, t.running())
	t.createTopic(logTopic, 1, nodes, nil)
	f := &followerTest{tester: t, leader: nodes[0], follower: nodes[1], other: nodes[2]}
	f.write()
	f.expectRedirect()
	t.takeSteps(8, step{2, f.expectRedirect}, step{2, f.expectNoRedirect}, step{2, f.read}, step{2, f.waitAtFollower}, step{2, f.askWrongly}, step{1, f.hideUncommitted})
	oneOf(t, f.cutOff, f.cutOff, f.keepComingBack, f.deleteRecords, f.redirectInSession)()
}

func rackOf(node int32) string { return "rack-" + strconv.Itoa(int(node)) }

func (f *followerTest) write() {
	f.conn(f.leader).mustSucceed(f.newProduce(10, -1))
	f.end++
}

// fetchAt draws a request from the follower's rack.
func (f *followerTest) fetchAt(offset int64) *kmsg.FetchRequest {
	request := f.newFetchAt(offset, 11)
	request.Rack, request.IsolationLevel = rackOf(f.follower), oneOf[int8](f.tester, 0, 1)
	request.Topics[0].Partitions[0].CurrentLeaderEpoch = int32(f.image().Topic(logTopic).Partitions[0].LeaderEpoch)
	return request
}

// judge requires an error, a preferred replica or -1, and that many batches.
func (f *followerTest) judge(c *conn, request *kmsg.FetchRequest, response kmsg.Response, err *kerr.Error, preferred int32, batches int64) {
	topics := response.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 {
		c.wrong(request, "the answer leaves the partition out")
	}
	got, count := topics[0].Partitions[0], int64(len(c.decodeFetched(request, response)))
	if got.ErrorCode != code(err) || got.PreferredReadReplica != preferred || count != batches {
		c.wrong(request, "the answer has error %d, the preferred replica %d and %d batches, and should have %d, %d and %d", got.ErrorCode, got.PreferredReadReplica, count, code(err), preferred, batches)
	}
	if err == nil && (got.HighWatermark != f.end || got.LastStableOffset != f.end) {
		c.wrong(request, "the high watermark is %d and the last stable offset %d, and both should be %d", got.HighWatermark, got.LastStableOffset, f.end)
	}
	c.result.Judged[kmsg.Fetch]++
}

func (f *followerTest) expect(node int32, request *kmsg.FetchRequest, err *kerr.Error, preferred int32, batches int64) {
	c := f.conn(node)
	f.judge(c, request, c.ask(request), err, preferred, batches)
}

// expectRedirect requires the leader to name the follower at once, and the follower then to have all that the leader had.
func (f *followerTest) expectRedirect() {
	offset := f.between(0, f.end)
	request := f.fetchAt(offset)
	request.MaxWaitMillis = int32(longWait.Milliseconds())
	f.expect(f.leader, request, nil, f.follower, 0)
	f.Sleep(Prompt / 10)
	f.expect(f.follower, f.fetchAt(offset), nil, -1, f.end-offset)
}

func (f *followerTest) expectNoRedirect() {
	request := f.fetchAt(0)
	request.Rack = oneOf(f.tester, "", "elsewhere", rackOf(f.leader))
	f.expect(f.leader, request, nil, -1, f.end)
}

// read requires a follower that has had a reader to show a record as soon as it is committed.
func (f *followerTest) read() {
	f.write()
	f.Sleep(Prompt / 10)
	f.expect(f.follower, f.fetchAt(0), nil, -1, f.end)
}

// park opens a session at a node, and leaves a fetch waiting in it at the end of the log.
func (f *followerTest) park(node int32) (*conn, *kmsg.FetchRequest) {
	c, request := f.dial(node), f.fetchAt(f.end)
	request.SessionEpoch = 0
	request.SessionID = c.mustSucceed(request).(*kmsg.FetchResponse).SessionID
	request.SessionEpoch, request.Topics, request.MaxWaitMillis = 1, nil, int32(longWait.Milliseconds())
	c.send(request)
	f.Sleep(Prompt / 10)
	return c, request
}

func (f *followerTest) waitAtFollower() {
	c, request := f.park(f.follower)
	defer c.socket.Close()
	f.write()
	committed := f.Now()
	if f.judge(c, request, c.receive(request, 0), nil, -1, 1); f.Now()-committed > followerDelay/5 {
		f.fail(PromisePrompt, "a follower shows a record %v after its producer was answered", f.Now()-committed)
	}
}

// askWrongly sends a follower what only the leader can answer.
func (f *followerTest) askWrongly() {
	notLeader := kerr.NotLeaderForPartition
	switch request := f.fetchAt(f.end + f.between(1, 100)); f.Rand().IntN(5) {
	case 0:
		f.expect(f.follower, request, notLeader, f.leader, 0)
		f.expect(f.leader, request, kerr.OffsetOutOfRange, -1, 0)
	case 1:
		request.Version, request.Topics[0].Partitions[0].FetchOffset = 10, 0
		f.expect(f.follower, request, notLeader, -1, 0)
	case 2:
		request.Topics[0].Partitions[0].CurrentLeaderEpoch++
		f.expect(f.follower, request, kerr.UnknownLeaderEpoch, -1, 0)
	case 3:
		f.conn(f.follower).expect(&kmsg.ListOffsetsRequest{Version: f.version(kmsg.ListOffsets), ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
			Topic: logTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: earliest}},
		}}}, &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{
			Topic: logTopic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{ErrorCode: notLeader.Code, Timestamp: -1, Offset: -1, LeaderEpoch: -1}},
		}}})
	case 4:
		f.conn(f.follower).expect(&kmsg.OffsetForLeaderEpochRequest{Version: f.version(kmsg.OffsetForLeaderEpoch), ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: logTopic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1}},
		}}}, &kmsg.OffsetForLeaderEpochResponse{Topics: []kmsg.OffsetForLeaderEpochResponseTopic{{
			Topic: logTopic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{ErrorCode: notLeader.Code, LeaderEpoch: -1, EndOffset: -1}},
		}}})
	}
}

// hideUncommitted has the follower copy a record that the third replica lacks. An offset after it is not out of range.
func (f *followerTest) hideUncommitted() {
	f.whileHolding(f.other, cluster.ReplicationMessages, func() {
		f.conn(f.leader).mustSucceed(f.newProduce(10, 1))
		f.Sleep(2 * followerDelay)
		f.expect(f.follower, f.fetchAt(0), nil, -1, f.end)
		f.expect(f.follower, f.fetchAt(f.end+1), nil, -1, 0)
	})
	f.end++
}

// cutOff parts the follower from its leader or from the controller. It must send back even a reader that is waiting,
// the leader must then keep that reader, and name the follower again once it is back.
func (f *followerTest) cutOff() {
	const noticeTime = 8 * time.Second
	kinds := cluster.ReplicationMessages
	if int32(f.node(f.leader).View().Controller) != f.follower && f.chance(2) {
		kinds = cluster.ControlMessages
	}
	c, request := f.park(f.follower)
	f.whileHolding(f.follower, kinds, func() {
		if kinds == cluster.ReplicationMessages { // The link is blocked from its first message on.
			f.conn(f.leader).mustSucceed(f.newProduce(10, 1))
			f.end++
		}
		f.judge(c, request, c.receive(request, noticeTime), kerr.NotLeaderForPartition, f.leader, 0)
		f.Sleep(noticeTime)
		f.expect(f.leader, f.fetchAt(0), nil, -1, f.end)
	})
	f.await("the leader does not name the follower again", settleTime, func() bool {
		return f.conn(f.leader).ask(f.fetchAt(0)).(*kmsg.FetchResponse).Topics[0].Partitions[0].PreferredReadReplica == f.follower
	})
}

// keepComingBack behaves as a consumer that cannot reach the follower. The leader must serve it in the end, for a while.
func (f *followerTest) keepComingBack() {
	f.closeConns()
	for range 5 {
		f.expect(f.leader, f.fetchAt(0), nil, f.follower, 0)
		f.Sleep(time.Second)
	}
	f.expect(f.leader, f.fetchAt(0), nil, -1, f.end)
	f.expect(f.leader, f.fetchAt(f.end), nil, -1, 0)
	f.Sleep(20 * time.Second)
	f.expect(f.leader, f.fetchAt(f.end), nil, f.follower, 0)
}

// deleteRecords requires that a follower shows nothing whose deletion was confirmed, and leaves it to the leader to say so.
func (f *followerTest) deleteRecords() {
	request := &kmsg.DeleteRecordsRequest{TimeoutMillis: 10_000, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: logTopic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: f.end}}}}}
	f.conn(f.leader).send(request)
	f.conn(f.leader).receive(request, 2*followerDelay)
	f.expect(f.follower, f.fetchAt(f.end-1), kerr.NotLeaderForPartition, f.leader, 0)
	f.expect(f.leader, f.fetchAt(f.end-1), kerr.OffsetOutOfRange, -1, 0)
}

// redirectInSession requires the leader to name the follower in an incremental answer, whose offsets have not changed.
func (f *followerTest) redirectInSession() {
	c, request := f.dial(f.leader), f.fetchAt(f.end)
	request.SessionEpoch = 0
	response := c.ask(request)
	f.judge(c, request, response, nil, f.follower, 0)
	request.SessionID, request.SessionEpoch = response.(*kmsg.FetchResponse).SessionID, 1
	request.Topics = slices.Clone(request.Topics[:f.Rand().IntN(2)])
	f.judge(c, request, c.ask(request), nil, f.follower, 0)
}
