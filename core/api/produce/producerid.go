package produce

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// IDManager hands out producer ids that no node has handed out before. It gets them from
// the controller a block at a time (KIP-730); what is left of one at a stop is lost.
type IDManager struct {
	Cluster *meta.Manager
	// Transactional serves the requests that name a transactional id.
	Transactional func(*wire.Call, *kmsg.InitProducerIDRequest)

	next      ids.Producer
	remaining int
	waiting   []func(ids.Producer, error)
}

// Next gives a new id, now or later. It fails with a retriable API error.
func (m *IDManager) Next(done func(ids.Producer, error)) {
	if m.remaining > 0 {
		m.next, m.remaining = m.next+1, m.remaining-1
		done(m.next-1, nil)
		return
	}
	if m.waiting = append(m.waiting, done); len(m.waiting) == 1 {
		m.Cluster.AllocateProducerIDs(m.handleNewBlock)
	}
}

// ApplyMetadata drops the rest of the block when a topic is deleted. Ids from before a
// deletion may begin at any sequence in the next topic of that name, and new
// producers should not have that leeway.
func (m *IDManager) ApplyMetadata(delta meta.Delta) {
	if len(delta.Deleted) > 0 {
		m.remaining = 0
	}
}

func (m *IDManager) handleNewBlock(first ids.Producer, count int, err error) {
	waiting := m.waiting
	m.waiting = nil
	if err == nil {
		m.next, m.remaining = first, count
	}
	for _, done := range waiting {
		if err != nil {
			done(ids.NoProducer, kerr.CoordinatorLoadInProgress)
		} else {
			m.Next(done)
		}
	}
}

// InitProducerID passes a transactional producer on to its coordinator. Any other
// always gets a new id: it is the client that raises such a producer's epoch.
func (m *IDManager) InitProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) {
	reply := func(id ids.Producer, err error) {
		response := &kmsg.InitProducerIDResponse{ProducerID: int64(id), ErrorCode: apierr.Code(err)}
		if err != nil {
			response.ProducerEpoch = -1
		}
		call.Reply(response)
	}
	switch {
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1), request.TransactionalID != nil && *request.TransactionalID == "":
		reply(ids.NoProducer, kerr.InvalidRequest)
	case request.TransactionalID != nil:
		m.Transactional(call, request)
	default:
		m.Next(reply)
	}
}
