package simtest

import (
	"cmp"
	"fmt"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/net/simnet"
	"quipu/sim/report"
	"quipu/sim/world"
)

// programHost is the host of all the program's clients.
const programHost = "program"

// traffic carries the program's requests and replies, and shows each to the faults.
type traffic struct {
	world   *world.World
	stack   *simnet.Stack
	faults  *faults
	history *history
	open    []*conn
}

// exchange is a request of the program's, and later its reply.
type exchange struct {
	conn        *conn
	correlation int32
	request     kmsg.Request
	response    kmsg.Response
	// member sent the request, if that names one.
	member member
	// record puts the outcome on the timeline.
	record func(kmsg.Response, error)
}

func newTraffic(w *world.World, f *faults, h *history) *traffic {
	t := &traffic{world: w, faults: f, history: h}
	t.stack = w.Network().Host(programHost).Attach(t)
	return t
}

// Post implements [simnet.Loop].
func (t *traffic) Post(f func()) { t.world.After(0, f) }

// AfterTurn implements [simnet.Loop].
func (t *traffic) AfterTurn(f func()) { t.world.After(0, f) }

func (t *traffic) connect(c *conn) {
	t.faults.begin()
	t.open = append(t.open, c)
	c.link = t.stack.Connect(c.node.Address(env.ClientPort), receiver{c}, receiver{c}, func() {
		c.established = true
		c.loop.afterStep(c.changed.Broadcast)
	})
}

// forget drops a connection that has ended.
func (t *traffic) forget(c *conn) {
	t.open = slices.DeleteFunc(t.open, func(other *conn) bool { return other == c })
	for _, e := range c.pending {
		e.record(nil, cmp.Or(c.err, net.ErrClosed))
	}
	c.pending = nil
}

// send passes a request on to its node, unless a fault loses it.
func (t *traffic) send(c *conn, frame []byte) {
	if c.err != nil {
		return
	}
	if request, correlation, client := decodeRequest(frame); request != nil {
		e := &exchange{conn: c, correlation: correlation, request: request, member: memberOf(request)}
		e.record = t.history.recordRequest(client, c.node, request)
		if produce, ok := request.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
			c.pending = append(c.pending, e)
		}
		if !c.silent {
			t.faults.onRequest(e)
		}
	}
	if !c.silent && c.err == nil {
		c.link.Write(frame)
	}
}

// receive reports whether a reply reaches the program.
func (t *traffic) receive(c *conn, reply []byte) bool {
	if c.silent || len(c.pending) == 0 || c.pending[0].correlation != correlationOf(reply) {
		return !c.silent
	}
	e := c.pending[0]
	response, err := decodeResponse(e.request, reply)
	if e.response = response; err == nil && report.ErrorCode(response) == 0 {
		t.faults.onSuccess(e)
	}
	if c.silent || c.err != nil {
		return false
	}
	c.pending = c.pending[1:]
	e.record(response, err)
	return true
}

// isCommit reports whether a request makes a consumer's or a transaction's work count.
func isCommit(request kmsg.Request) bool {
	switch r := request.(type) {
	case *kmsg.OffsetCommitRequest, *kmsg.TxnOffsetCommitRequest, *kmsg.EndTxnRequest, *kmsg.ShareAcknowledgeRequest:
		return true
	case *kmsg.ShareFetchRequest:
		for _, topic := range r.Topics {
			for _, partition := range topic.Partitions {
				if len(partition.AcknowledgementBatches) > 0 {
					return true
				}
			}
		}
	}
	return false
}

// hasRecords reports whether a reply gives a consumer something to process.
func hasRecords(response kmsg.Response) (found bool) {
	switch r := response.(type) {
	case *kmsg.FetchResponse:
		for _, topic := range r.Topics {
			for _, partition := range topic.Partitions {
				found = found || len(partition.RecordBatches) > 0
			}
		}
	case *kmsg.ShareFetchResponse:
		for _, topic := range r.Topics {
			for _, partition := range topic.Partitions {
				found = found || len(partition.AcquiredRecords) > 0
			}
		}
	}
	return found
}

func (e *exchange) api() string { return kmsg.NameForKey(e.request.Key()) }

// outcome says what the node has done for a request that succeeded.
func (e *exchange) outcome() string {
	switch r := e.request.(type) {
	case *kmsg.ProduceRequest:
		if topics := e.response.(*kmsg.ProduceResponse).Topics; len(topics) > 0 && len(topics[0].Partitions) > 0 {
			first := topics[0].Partitions[0]
			return fmt.Sprintf("written %s-%d at offset %d", e.topicName(topics[0].Topic, topics[0].TopicID), first.Partition, first.BaseOffset)
		}
	case *kmsg.OffsetCommitRequest:
		if len(r.Topics) > 0 && len(r.Topics[0].Partitions) > 0 {
			first := r.Topics[0].Partitions[0]
			return fmt.Sprintf("committed offset %d of %s-%d for group %q", first.Offset, e.topicName(r.Topics[0].Topic, r.Topics[0].TopicID), first.Partition, r.Group)
		}
	case *kmsg.EndTxnRequest:
		if r.Commit {
			return fmt.Sprintf("committed the transaction of %q", r.TransactionalID)
		}
		return fmt.Sprintf("aborted the transaction of %q", r.TransactionalID)
	}
	return "carried it out"
}

// topicName names a topic that newer versions of a request give only by id.
func (e *exchange) topicName(name string, id [16]byte) string {
	if image := e.conn.node.View().Image; name == "" && image != nil && image.TopicByID(id) != nil {
		return image.TopicByID(id).Name
	}
	return name
}
