package conformance

import (
	"encoding/binary"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/errorcodes"
)

// firstCredit is what a client that has just come may use at once, as a time at its quota.
const firstCredit = 500 * time.Millisecond

// dialAs connects to the leader of [logTopic] with a client id.
func (t *tester) dialAs(clientID string) *conn {
	c := t.dial(int32(t.image().Topic(logTopic).Partitions[0].Leader))
	if t.user.name != "" {
		c.logIn(t.user, true)
	}
	c.formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))
	return c
}

// newProduce draws a request that writes one record of that many bytes to [logTopic].
func (t *tester) newProduce(bytes int, acks int16) *kmsg.ProduceRequest {
	b := batch{batchHeader: batchHeader{producer: -1}, records: []record{{timestamp: t.Wall(), value: strings.Repeat("v", bytes)}}}
	return &kmsg.ProduceRequest{Version: t.version(kmsg.Produce), Acks: acks, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: logTopic, TopicID: t.image().Topic(logTopic).ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.encode()}},
	}}}
}

// newFetchAt draws a request for all of [logTopic] from an offset on, which does not wait.
func (t *tester) newFetchAt(offset int64, oldestVersion int16) *kmsg.FetchRequest {
	request, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	request.Version, request.ReplicaID, request.SessionEpoch, request.MinBytes, request.MaxBytes = t.versionFrom(kmsg.Fetch, oldestVersion), -1, -1, 1, 50<<20
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	request.Topics = []kmsg.FetchRequestTopic{{Topic: logTopic, TopicID: t.image().Topic(logTopic).ID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}

func (c *conn) sizeOf(request kmsg.Request) int {
	return len(c.formatter.AppendRequest(nil, request, 0)) - 4
}

func timeAt(rate float64, bytes int) time.Duration {
	return time.Duration(float64(bytes) / rate * float64(time.Second))
}

func throttleTime(response kmsg.Response) time.Duration {
	millis, _ := response.(kmsg.ThrottleResponse).Throttle()
	return time.Duration(millis) * time.Millisecond
}

// expectThrottle sends a client's first request, which must be answered at once, with the time that it takes at the rate.
func (c *conn) expectThrottle(request kmsg.Request, rate float64) time.Duration {
	got, want := throttleTime(c.mustSucceed(request)), max(timeAt(rate, c.sizeOf(request))-firstCredit, 0)
	if got > want+time.Millisecond || got < want-Prompt {
		c.wrong(request, "at %v bytes a second the throttle time is %v, and should be %v", rate, got, want)
	}
	return got
}

// limit gives the client id "limited" a quota, by one of the entities that can stand for it and not for other client ids.
func (q *quotaTest) limit(key string, value float64) entity {
	e := entity{oneOf(q.tester, q.userName, byDefault, absent), "limited"}
	q.set(q.anyConn(), e, map[string]float64{key: value})
	q.settle()
	return e
}

// expectPace requires that so many bytes have taken their time at the rate, apart from the first credit and the last request.
func (q *quotaTest) expectPace(what string, since time.Duration, rate float64, bytes, last int) {
	if took, due := q.Now()-since, timeAt(rate, bytes-last)-firstCredit; took < due-Prompt/10 || took > max(due, 0)+2*Prompt {
		q.fail(PromiseQuota, "%s: %d bytes at %v a second took %v, and should take %v", what, bytes, rate, took, due)
	}
}

// flood writes as fast as it can and ignores throttle times, in each of the ways that might get past a quota.
func (q *quotaTest) flood() {
	const rate, count = 20_000, 12
	e, acks, connections := q.limit(produceRate, rate), oneOf[int16](q.tester, -1, 1, 0), oneOf(q.tester, 1, 1, 3, count)
	hangsUp := acks == 0 && q.chance(2)
	conns, requests, bytes, last := make([]*conn, connections), make([]kmsg.Request, count), 0, 0
	for i := range conns {
		conns[i] = q.dialAs("limited")
	}
	request, start := q.newProduce(int(q.between(2000, 8000)), acks), q.Now()
	for i := range requests {
		c := conns[i%connections]
		requests[i], last = request, c.sizeOf(request)
		bytes += last
		c.send(request)
	}
	for _, c := range conns {
		if hangsUp {
			c.socket.Close()
		}
	}
	q.dialAs("other").expectThrottle(q.newProduce(2*rate, -1), 1e18) // It is replicated promptly, too.

	reader, end := q.dialAs("other"), int64(0)
	for end <= count {
		fetch := q.newFetchAt(end, 0)
		fetch.MaxWaitMillis, fetch.MaxBytes = 10_000, 1
		reader.send(fetch)
		got := reader.receive(fetch, 10*time.Second).(*kmsg.FetchResponse).Topics[0].Partitions[0].HighWatermark
		if got <= end {
			q.fail(PromiseQuota, "of %d requests under a quota, only %d were written", count, end-1)
		}
		end = got
	}
	q.expectPace("a producer that ignores its throttle time", start, rate, bytes, last)

	// A quota that is far too low is removed, and the request that it holds up goes ahead.
	q.set(q.anyConn(), e, map[string]float64{produceRate: 1})
	q.settle()
	c, request := q.dialAs("limited"), q.newProduce(1000, 1)
	c.send(request)
	c.send(request)
	c.receive(request, 15*time.Second)
	q.removeAll()
	if got := throttleTime(c.receive(request, time.Second)); got != 0 {
		c.wrong(request, "the throttle time is %v after the quota was removed", got)
	}
}

// consume reads a log as fast as it can. Some batches are larger than all that the quota lets a client save up.
func (q *quotaTest) consume() {
	const rate, count = 2000, 8
	writer, reconnects := q.dialAs("other"), q.chance(3)
	for range count {
		writer.mustSucceed(q.newProduce(oneOf(q.tester, 100, 100, 3000, 11*rate), -1))
	}
	q.limit(fetchRate, rate)
	c := q.dialAs("limited")
	start, bytes, empty := q.Now(), 0, 0
	for offset := int64(0); offset < count; {
		request := q.newFetchAt(offset, 0)
		c.send(request)
		response := c.receive(request, 15*time.Second).(*kmsg.FetchResponse)
		batches := c.decodeFetched(request, response)
		switch {
		case len(batches) > 0:
			last := len(response.AppendTo(nil))
			bytes, empty, offset = bytes+last, 0, batches[len(batches)-1].next
			q.expectPace("a consumer that ignores its throttle time", start, rate, bytes, last)
		case empty > 0 || !reconnects:
			q.fail(PromiseQuota, "a consumer that has waited out its throttle time is given no records at offset %d of %d", offset, count)
		default:
			empty++
		}
		if got, want := throttleTime(response), max(start+timeAt(rate, bytes)-firstCredit-q.Now(), 0); (got - want).Abs() > Prompt {
			c.wrong(request, "the throttle time is %v, and should be %v", got, want)
		}
		if reconnects && empty == 0 {
			c.socket.Close()
			c = q.dialAs("limited")
		}
	}
	if request := q.newFetchAt(0, 0); len(writer.decodeFetched(request, writer.mustSucceed(request))) != count {
		writer.wrong(request, "a client without a quota is not given the whole log at once")
	}
}

// decodeFetched gives the batches in an answer about one partition.
func (c *conn) decodeFetched(request kmsg.Request, response kmsg.Response) (batches []*batch) {
	for rest := response.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches; len(rest) > 0; {
		size := len(rest)
		if size > atLeaderEpoch {
			size = min(size, atLeaderEpoch+int(binary.BigEndian.Uint32(rest[atLength:])))
		}
		b, err := decodeBatch(rest[:size])
		if err != nil {
			c.wrong(request, "the records cannot be read: %v", err)
		}
		batches, rest = append(batches, b), rest[size:]
	}
	return batches
}

// floodRequests sends requests that carry no records. Each counts for 20 µs at least, and none is throttled for over a window.
func (q *quotaTest) floodRequests() {
	const count, least = 10, 20 * time.Microsecond
	percentage := oneOf(q.tester, 0.01, 0.0001)
	q.limit(requestRate, percentage)
	c, start, longest := q.dialAs("limited"), q.Now(), time.Duration(0)
	for range count {
		request := &kmsg.MetadataRequest{Version: q.versionFrom(kmsg.Metadata, 3)}
		c.send(request)
		longest = max(longest, throttleTime(c.receive(request, time.Second)))
		q.dialAs("other").mustSucceed(request)
	}
	due := min(time.Duration(float64((count-1)*least)*100/percentage)-firstCredit, (count-1)*time.Second)
	if took := q.Now() - start; took < due || longest == 0 || longest > time.Second {
		q.fail(PromiseQuota, "%d requests at %v%% took %v, and should take %v at least. The longest throttle time was %v", count, percentage, took, due, longest)
	}
}

// fillMemory has more requests wait than may. Each takes an eighth of queued.max.request.bytes, and a second of the quota.
func (q *quotaTest) fillMemory() {
	const rate = 100_000
	q.limit(produceRate, rate)
	known := []*conn{q.dialAs("limited"), q.dialAs("limited"), q.dialAs("limited")}
	for _, c := range known {
		c.mustSucceed(q.newProduce(1, 1))
	}
	request := q.newProduce(rate, 1)
	send := func(c *conn) *conn {
		c.send(request)
		q.Sleep(Prompt / 5)
		return c
	}
	send(known[0]).receive(request, 0)
	waiting := []*conn{send(known[1])}
	// A second would make a quarter. It runs early, and pays with its throttle time.
	if got := throttleTime(send(known[2]).receive(request, 0)); got < 2*time.Second {
		known[2].wrong(request, "a request that ran early has a throttle time of %v", got)
	}
	for range 3 {
		waiting = append(waiting, send(q.dialAs("limited")))
	}
	send(q.dialAs("limited")).expectClosed("half of the memory for requests has gone to throttled ones")
	q.dialAs("other").mustSucceed(request)
	for _, c := range waiting {
		if codes := errorcodes.All(c.receive(request, 3*time.Second)); len(codes) > 0 {
			c.wrong(request, "a request that waited fails with %v", codes)
		}
	}
}
