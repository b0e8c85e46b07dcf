package admin

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// The versions of Metadata at which its meaning changed.
const (
	firstWithNullForAll = 1  // before it, an empty list asks for all topics, and offline replicas are an error
	firstWithCreateFlag = 4  // before it, every request allows auto-creation
	firstWithIDLookup   = 12 // versions 10 and 11 have the field, but cannot say that an id is unknown
)

// topicRef is how a request points at a topic: by id if it has one, else by name.
type topicRef struct {
	name string
	id   ids.Topic
}

func (r topicRef) byID() bool { return r.id != ids.Topic{} }

func (r topicRef) find(image *meta.Image) *meta.Topic {
	if r.byID() {
		return image.TopicByID(r.id)
	}
	return image.Topic(r.name)
}

// Metadata tells a client the nodes, and who leads the partitions that it asks
// about. A topic that it auto-creates is in the same reply, so the client
// need not back off and ask again.
func (a *Admin) Metadata(call *wire.Call, req *kmsg.MetadataRequest) {
	asked := askedTopics(req)
	if req.Version < firstWithIDLookup && slices.ContainsFunc(asked, topicRef.byID) {
		call.Reply(refuseIDs(req))
		return
	}
	create := a.settings.AutoCreateTopics && (req.AllowAutoTopicCreation || req.Version < firstWithCreateFlag)
	var missing bool
	var toCreate []string
	for _, ref := range asked {
		if ref.find(a.cluster.Image()) == nil {
			missing = true
			if create && !ref.byID() && checkNewName(ref.name) == nil {
				toCreate = append(toCreate, ref.name)
			}
		}
	}
	failures := map[string]error{}
	reply := func() { call.Reply(a.buildMetadataResponse(call, req, asked, failures)) }
	switch {
	case len(toCreate) > 0:
		countdown.Each(len(toCreate), func(i int, done func()) {
			a.EnsureTopic(toCreate[i], func(err error) {
				failures[toCreate[i]] = err
				a.Audit.AutoCreated(call, toCreate[i], err)
				done()
			})
		}, reply)
	case missing:
		a.tryCatchUp(reply) // it may have just been made through another node
	default:
		reply()
	}
}

func askedTopics(req *kmsg.MetadataRequest) []topicRef {
	refs := make([]topicRef, len(req.Topics))
	for i, topic := range req.Topics {
		if topic.TopicID != (ids.Topic{}) {
			refs[i].id = topic.TopicID
		} else if topic.Topic != nil {
			refs[i].name = *topic.Topic
		}
	}
	refs, _ = distinct(refs, func(ref topicRef) topicRef { return ref })
	return refs
}

func refuseIDs(req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	for _, topic := range req.Topics {
		out := kmsg.NewMetadataResponseTopic()
		out.Topic, out.TopicID, out.ErrorCode = cmp.Or(topic.Topic, new("")), topic.TopicID, kerr.InvalidRequest.Code
		resp.Topics = append(resp.Topics, out)
	}
	return resp
}

func (a *Admin) buildMetadataResponse(call *wire.Call, req *kmsg.MetadataRequest, asked []topicRef, failures map[string]error) *kmsg.MetadataResponse {
	image := a.cluster.Image()
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = new(image.ClusterID), a.controllerID(call)
	for _, node := range image.Nodes() {
		if host, port, reachable := call.Endpoint(node); reachable && isListed(node) {
			resp.Brokers = append(resp.Brokers, kmsg.MetadataResponseBroker{NodeID: int32(node.ID), Host: host, Port: port, Rack: textOrNil(node.Rack)})
		}
	}

	if req.Topics == nil || (len(req.Topics) == 0 && req.Version < firstWithNullForAll) {
		resp.Topics = make([]kmsg.MetadataResponseTopic, len(image.Topics()))
		for i, topic := range image.Topics() {
			resp.Topics[i] = a.describeTopic(call, image, topic, req.Version)
		}
	}
	described := map[*meta.Topic]bool{} // one may be asked for by name and by id
	for _, ref := range asked {
		if topic := ref.find(image); topic == nil {
			resp.Topics = append(resp.Topics, describeMissing(ref, failures[ref.name]))
		} else if !described[topic] {
			described[topic] = true
			resp.Topics = append(resp.Topics, a.describeTopic(call, image, topic, req.Version))
		}
	}

	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	if req.IncludeTopicAuthorizedOperations {
		for i := range resp.Topics {
			resp.Topics[i].AuthorizedOperations = topicOperations
		}
	}
	return resp
}

// describeMissing says why there is no such topic. failure is the error of
// auto-creating it, if that was tried.
func describeMissing(ref topicRef, failure error) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	if ref.byID() {
		out.TopicID, out.ErrorCode = ref.id, kerr.UnknownTopicID.Code
		return out
	}
	out.Topic, out.IsInternal = &ref.name, meta.IsInternal(ref.name)
	switch {
	case checkNewName(ref.name) != nil || errors.Is(failure, kerr.InvalidTopicException):
		out.ErrorCode = kerr.InvalidTopicException.Code
	case failure != nil && kerr.IsRetriable(kerr.ErrorForCode(apierr.Code(failure))):
		out.ErrorCode = kerr.LeaderNotAvailable.Code // it may yet be made, and every client waits on this code
	default:
		out.ErrorCode = kerr.UnknownTopicOrPartition.Code
	}
	return out
}

func (a *Admin) describeTopic(call *wire.Call, image *meta.Image, topic *meta.Topic, version int16) kmsg.MetadataResponseTopic {
	out := kmsg.NewMetadataResponseTopic()
	out.Topic, out.TopicID, out.IsInternal = &topic.Name, topic.ID, meta.IsInternal(topic.Name)
	out.Partitions = make([]kmsg.MetadataResponseTopicPartition, len(topic.Partitions))

	// All of the topic's lists of nodes share one allocation.
	numbers := make([]int32, 0, 2*len(topic.Partitions)*len(topic.Partitions[0].Replicas))
	list := func(nodes []ids.Node) []int32 {
		start := len(numbers)
		for _, node := range nodes {
			numbers = append(numbers, int32(node))
		}
		return slices.Clip(numbers[start:])
	}
	offline := func(node int32) bool { return !isListedFor(call, image.Node(ids.Node(node))) }

	for i, partition := range topic.Partitions {
		p := &out.Partitions[i]
		p.Partition, p.Leader, p.LeaderEpoch = int32(i), int32(partition.Leader), int32(partition.LeaderEpoch)
		p.Replicas, p.ISR = list(partition.Replicas), list(partition.ISR)
		for _, node := range p.Replicas {
			if offline(node) {
				p.OfflineReplicas = append(p.OfflineReplicas, node)
			}
		}
		if version < firstWithNullForAll && len(p.OfflineReplicas) > 0 {
			p.Replicas, p.ISR = slices.DeleteFunc(p.Replicas, offline), slices.DeleteFunc(p.ISR, offline)
			p.ErrorCode = kerr.ReplicaNotAvailable.Code
		}
		if partition.Leader == ids.NoNode || partition.Leader == a.node && a.Replicas.SteppedDown(ids.Partition{Topic: topic.ID, Index: int32(i)}) {
			p.Leader, p.ErrorCode = int32(ids.NoNode), kerr.LeaderNotAvailable.Code
		} else if !call.CanReach(image.Node(partition.Leader)) {
			p.Leader, p.ErrorCode = int32(ids.NoNode), missingListenerCode(version)
		}
	}
	return out
}
