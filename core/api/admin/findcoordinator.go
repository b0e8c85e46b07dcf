package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/runtime"
	"quipu/core/protocol/wire"
)

// topicOfKind is the internal topic for each kind of coordinator, numbered as on the wire.
var topicOfKind = map[int8]string{0: meta.OffsetsTopic, 1: meta.TransactionsTopic}

// maxCoordinatorKeys bounds a reply, which takes far more for each key than the request does.
const maxCoordinatorKeys = 100_000

// FindCoordinator names the node that leads each key's partition. An internal
// topic is made when it is first needed.
func (a *Admin) FindCoordinator(call *wire.Call, request *kmsg.FindCoordinatorRequest) {
	if len(request.CoordinatorKeys) > maxCoordinatorKeys {
		call.CloseConnection()
		return
	}
	reply := func(error) {
		const firstBatchedVersion = 4
		response := kmsg.NewPtrFindCoordinatorResponse()
		if request.Version < firstBatchedVersion {
			only := a.findCoordinator(call, request.CoordinatorType, request.CoordinatorKey)
			response.ErrorCode, response.ErrorMessage = only.ErrorCode, only.ErrorMessage
			response.NodeID, response.Host, response.Port = only.NodeID, only.Host, only.Port
		}
		for _, key := range request.CoordinatorKeys {
			response.Coordinators = append(response.Coordinators, a.findCoordinator(call, request.CoordinatorType, key))
		}
		call.Reply(response)
	}
	if topic, known := topicOfKind[request.CoordinatorType]; known {
		a.EnsureTopic(topic, reply)
	} else {
		reply(nil)
	}
}

func (a *Admin) findCoordinator(call *wire.Call, kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	answer := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: int32(ids.NoNode), Port: -1}
	if topic, known := topicOfKind[kind]; !known {
		err := apierr.New(kerr.InvalidRequest, "there are no coordinators of kind %d", kind)
		answer.ErrorCode, answer.ErrorMessage = apierr.Code(err), apierr.Message(err)
	} else if node := runtime.FindCoordinator(a.cluster.Image(), topic, key); node == nil || !call.CanReach(node) || a.steppedDownFor(topic, key) {
		err := apierr.New(kerr.CoordinatorNotAvailable, "the key's partition of %s has no leader that this client can reach just now", topic)
		answer.ErrorCode, answer.ErrorMessage = apierr.Code(err), apierr.Message(err)
	} else {
		answer.NodeID = int32(node.ID)
		answer.Host, answer.Port, _ = call.Endpoint(node)
	}
	return answer
}

func (a *Admin) steppedDownFor(name, key string) bool {
	topic := a.cluster.Image().Topic(name)
	return a.Replicas.SteppedDown(ids.Partition{Topic: topic.ID, Index: runtime.PartitionFor(key, topic)})
}
