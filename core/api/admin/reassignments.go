package admin

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// The kinds of election that a client can call for.
const (
	preferredElection = 0
	uncleanElection   = 1
)

// partitionName is a partition as these requests name it.
type partitionName struct {
	topic string
	index int32
}

func (n partitionName) self() partitionName { return n }

func (n partitionName) find(image *meta.Image) (ids.Partition, *meta.Partition, error) {
	topic := image.Topic(n.topic)
	if topic == nil {
		return ids.Partition{}, nil, apierr.New(kerr.UnknownTopicOrPartition, "the topic does not exist")
	}
	id := ids.Partition{Topic: topic.ID, Index: n.index}
	if p := image.Partition(id); p != nil {
		return id, p, nil
	}
	return id, nil, apierr.New(kerr.UnknownTopicOrPartition, "the topic has no partition %d", n.index)
}

// namedPartitions lists each partition of a request once.
func namedPartitions[T any](topics []T, parts func(T) (string, []int32)) (names []partitionName) {
	for _, topic := range topics {
		name, indexes := parts(topic)
		for _, index := range indexes {
			names = append(names, partitionName{name, index})
		}
	}
	names, _ = distinct(names, partitionName.self)
	return names
}

func partitionsWhere(image *meta.Image, wanted func(*meta.Partition) bool) (names []partitionName) {
	for _, topic := range image.Topics() {
		for i, p := range topic.Partitions {
			if wanted(p) {
				names = append(names, partitionName{topic.Name, int32(i)})
			}
		}
	}
	return names
}

// byTopic gathers the answers about partitions under their topics.
type byTopic[P any] struct {
	order   []string
	answers map[string][]P
}

func (b *byTopic[P]) add(topic string, answer P) {
	if b.answers == nil {
		b.answers = map[string][]P{}
	}
	if b.answers[topic] == nil {
		b.order = append(b.order, topic)
	}
	b.answers[topic] = append(b.answers[topic], answer)
}

func (b *byTopic[P]) all(yield func(string, []P) bool) {
	for _, topic := range b.order {
		if !yield(topic, b.answers[topic]) {
			return
		}
	}
}

// nodeIDs never gives nil, which the wire would take for "unknown".
func nodeIDs(nodes []ids.Node) []int32 {
	numbers := make([]int32, len(nodes))
	for i, node := range nodes {
		numbers[i] = int32(node)
	}
	return numbers
}

// AlterPartitionReassignments starts reassignments (KIP-455), and cancels those whose replicas are null.
func (a *Admin) AlterPartitionReassignments(call *wire.Call, req *kmsg.AlterPartitionAssignmentsRequest) {
	call.DoneReading()
	type item struct {
		partitionName
		replicas []int32
	}
	var items []item
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			items = append(items, item{partitionName{topic.Topic, p.Partition}, p.Replicas})
		}
	}
	items, repeated := distinct(items, item.self)
	a.changeAll(req.TimeoutMillis, len(items), func(i int, timeout time.Duration, done func(error)) {
		it, image := items[i], a.cluster.Image()
		id, _, err := it.find(image)
		r := meta.ReassignPartition{Partition: id, Replicas: nodesFrom(it.replicas), Cancel: it.replicas == nil, KeepReplicationFactor: !req.AllowReplicationFactorChange}
		if repeated[it.partitionName] {
			err = errRepeated("partition")
		} else if err == nil {
			err = r.Check(image)
		}
		if err != nil {
			done(err)
			return
		}
		a.cluster.ReassignPartition(r, timeout, done)
	}, func(outcomes []error) {
		var answers byTopic[kmsg.AlterPartitionAssignmentsResponseTopicPartition]
		taken := 0
		for i, err := range outcomes {
			answers.add(items[i].topic, kmsg.AlterPartitionAssignmentsResponseTopicPartition{
				Partition: items[i].index, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
			})
			if err == nil {
				taken++
			}
		}
		if taken > 0 {
			a.env.Log.Info("reassigned partitions", "partitions", taken)
		}
		resp := &kmsg.AlterPartitionAssignmentsResponse{AllowReplicationFactorChange: req.AllowReplicationFactorChange}
		for topic, partitions := range answers.all {
			resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: topic, Partitions: partitions})
		}
		call.Reply(resp)
	})
}

// ListPartitionReassignments tells which reassignments are in progress. Tools take one
// that is not listed for finished, so the answer is never from an old image.
func (a *Admin) ListPartitionReassignments(call *wire.Call, req *kmsg.ListPartitionReassignmentsRequest) {
	call.DoneReading()
	a.catchUp(timeoutFrom(req.TimeoutMillis), func(err error) {
		resp := &kmsg.ListPartitionReassignmentsResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		if err == nil {
			resp.Topics = listReassignments(a.cluster.Image(), req.Topics)
		}
		call.Reply(resp)
	})
}

func listReassignments(image *meta.Image, asked []kmsg.ListPartitionReassignmentsRequestTopic) (topics []kmsg.ListPartitionReassignmentsResponseTopic) {
	names := namedPartitions(asked, func(t kmsg.ListPartitionReassignmentsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	if asked == nil {
		names = partitionsWhere(image, func(p *meta.Partition) bool { return p.Reassignment != nil })
	}
	var answers byTopic[kmsg.ListPartitionReassignmentsResponseTopicPartition]
	for _, name := range names {
		if _, p, err := name.find(image); err == nil && p.Reassignment != nil {
			answers.add(name.topic, kmsg.ListPartitionReassignmentsResponseTopicPartition{
				Partition: name.index, Replicas: nodeIDs(p.Replicas), AddingReplicas: nodeIDs(p.AddingReplicas()), RemovingReplicas: nodeIDs(p.RemovingReplicas()),
			})
		}
	}
	for topic, partitions := range answers.all {
		topics = append(topics, kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic, Partitions: partitions})
	}
	return topics
}

// ElectLeaders runs preferred leader elections, which give partitions to their first replicas, or
// unclean ones, which give offline partitions to the best running replica, whatever it lacks (KIP-460).
func (a *Admin) ElectLeaders(call *wire.Call, req *kmsg.ElectLeadersRequest) {
	call.DoneReading()
	if req.ElectionType != preferredElection && req.ElectionType != uncleanElection {
		call.Reply(&kmsg.ElectLeadersResponse{ErrorCode: kerr.InvalidRequest.Code})
		return
	}
	if req.Topics != nil {
		a.electLeaders(call, req, namedPartitions(req.Topics, func(t kmsg.ElectLeadersRequestTopic) (string, []int32) { return t.Topic, t.Partitions }))
		return
	}
	a.catchUp(timeoutFrom(req.TimeoutMillis), func(err error) {
		if err != nil {
			call.Reply(&kmsg.ElectLeadersResponse{ErrorCode: apierr.Code(err)})
			return
		}
		a.electLeaders(call, req, partitionsWhere(a.cluster.Image(), func(p *meta.Partition) bool { return needsElection(p, req) }))
	})
}

func needsElection(p *meta.Partition, req *kmsg.ElectLeadersRequest) bool {
	return p.Leader == ids.NoNode || req.ElectionType == preferredElection && p.Leader != p.Replicas[0]
}

func (a *Admin) electLeaders(call *wire.Call, req *kmsg.ElectLeadersRequest, names []partitionName) {
	a.changeAll(req.TimeoutMillis, len(names), func(i int, timeout time.Duration, done func(error)) {
		switch id, p, err := names[i].find(a.cluster.Image()); {
		case err != nil:
			done(err)
		case !needsElection(p, req):
			done(kerr.ElectionNotNeeded)
		default:
			a.cluster.ElectLeaders([]ids.Partition{id}, req.ElectionType == uncleanElection, timeout, func(outcomes []error, err error) {
				done(errors.Join(append(outcomes, err)...))
			})
		}
	}, func(outcomes []error) {
		var answers byTopic[kmsg.ElectLeadersResponseTopicPartition]
		for i, err := range outcomes {
			if req.Topics != nil || !errors.Is(err, kerr.ElectionNotNeeded) {
				answers.add(names[i].topic, kmsg.ElectLeadersResponseTopicPartition{
					Partition: names[i].index, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err),
				})
			}
		}
		resp := kmsg.NewPtrElectLeadersResponse()
		for topic, partitions := range answers.all {
			resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: topic, Partitions: partitions})
		}
		call.Reply(resp)
	})
}
