package produce

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// IDManager hands out producer ids that no node has handed out before. It gets them
// from the controller a block at a time; what is left of one at a stop is lost.
type IDManager struct {
	Cluster *meta.Member
	// Transactional serves the requests that name a transactional id.
	Transactional func(*wire.Call, *kmsg.InitProducerIDRequest)

	next    ids.Producer
	left    int
	waiting []func(ids.Producer, error)
}

// Next gives a new id, now or later. An error is a retriable refusal.
func (a *IDManager) Next(done func(ids.Producer, error)) {
	if a.left > 0 {
		a.next, a.left = a.next+1, a.left-1
		done(a.next-1, nil)
		return
	}
	if a.waiting = append(a.waiting, done); len(a.waiting) == 1 {
		a.Cluster.AllocateProducerIDs(a.refilled)
	}
}

// ApplyMetadata drops the rest of the block when a topic is deleted. Ids from before a
// deletion may begin at any sequence in the next topic of that name, and new
// producers should not have that leeway.
func (a *IDManager) ApplyMetadata(change meta.Delta) {
	if len(change.Deleted) > 0 {
		a.left = 0
	}
}

func (a *IDManager) refilled(first ids.Producer, count int, err error) {
	waiting := a.waiting
	a.waiting = nil
	if err == nil {
		a.next, a.left = first, count
	}
	for _, done := range waiting {
		if err != nil {
			done(ids.NoProducer, kerr.CoordinatorLoadInProgress)
		} else {
			a.Next(done)
		}
	}
}

// InitProducerID passes a transactional producer on to its coordinator. Any other
// always gets a new id: it is the client that raises such a producer's epoch.
func (a *IDManager) InitProducerID(call *wire.Call, request *kmsg.InitProducerIDRequest) {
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
		a.Transactional(call, request)
	default:
		a.Next(reply)
	}
}
