package journal

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/admin"
	"quipu/core/ids"
	"quipu/core/meta"
	"quipu/core/refusal"
	"quipu/core/wire"
)

// topicOfKind is the internal topic for each kind of coordinator, numbered as on the wire.
var topicOfKind = map[int8]string{0: admin.OffsetsTopic, 1: admin.TransactionsTopic}

// maxKeys bounds a reply, which takes far more for each key than the request does.
const maxKeys = 100_000

// Finder serves FindCoordinator.
type Finder struct {
	Cluster *meta.Member
	Admin   *admin.Admin
}

// FindCoordinator names the node that leads each key's partition. An internal
// topic is made when it is first needed.
func (f *Finder) FindCoordinator(call *wire.Call, request *kmsg.FindCoordinatorRequest) {
	if len(request.CoordinatorKeys) > maxKeys {
		call.HangUp()
		return
	}
	reply := func(error) {
		const firstBatchedVersion = 4
		response := kmsg.NewPtrFindCoordinatorResponse()
		if request.Version < firstBatchedVersion {
			only := f.answer(call, request.CoordinatorType, request.CoordinatorKey)
			response.ErrorCode, response.ErrorMessage = only.ErrorCode, only.ErrorMessage
			response.NodeID, response.Host, response.Port = only.NodeID, only.Host, only.Port
		}
		for _, key := range request.CoordinatorKeys {
			response.Coordinators = append(response.Coordinators, f.answer(call, request.CoordinatorType, key))
		}
		call.Reply(response)
	}
	if topic, known := topicOfKind[request.CoordinatorType]; known {
		f.Admin.EnsureTopic(topic, reply)
	} else {
		reply(nil)
	}
}

func (f *Finder) answer(call *wire.Call, kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	answer := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: int32(ids.NoNode), Port: -1}
	if topic, known := topicOfKind[kind]; !known {
		err := refusal.New(kerr.InvalidRequest, "there are no coordinators of kind %d", kind)
		answer.ErrorCode, answer.ErrorMessage = refusal.Code(err), refusal.Message(err)
	} else if node := Coordinator(f.Cluster.Image(), topic, key); node == nil {
		answer.ErrorCode = kerr.CoordinatorNotAvailable.Code
	} else {
		answer.NodeID = int32(node.ID)
		answer.Host, answer.Port = admin.Endpoint(call, node)
	}
	return answer
}

// Coordinator is the node that leads a key's partition of an internal topic, or nil.
func Coordinator(image *meta.Image, topicName, key string) *meta.Node {
	topic := image.Topic(topicName)
	if topic == nil {
		return nil
	}
	return image.Node(topic.Partitions[PartitionFor(key, topic)].Leader)
}
