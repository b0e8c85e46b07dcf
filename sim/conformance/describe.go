package conformance

import (
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/env"
)

// notAsked is the authorized operations of an answer whose request did not ask for them.
const notAsked = math.MinInt32

// operationBits has a bit for each operation on a kind of resource that may allows, or for all if that is nil (KIP-430).
func operationBits(kind kmsg.ACLResourceType, may func(kmsg.ACLOperation) bool) (bits int32) {
	for _, operation := range operationsOn[kind] {
		if may == nil || may(operation) {
			bits |= 1 << operation
		}
	}
	return bits
}

func (m *topicsTest) rack(node int32) *string {
	if !m.racks {
		return nil
	}
	return new("rack-" + strconv.Itoa(int(node)))
}

// sameClusterID returns the id that every answer must give: the first that was seen.
func (t *tester) sameClusterID(given string) string {
	if t.clusterID == "" {
		t.clusterID = given
	}
	if t.clusterID == "" {
		return "an id"
	}
	return t.clusterID
}

func (c *conn) controller() int32 { return int32(c.node(c.to).View().Controller) }

// describePartition gives a partition as the model has it. The epoch and the eligible replicas are those of the node's own metadata.
func (m *topicsTest) describePartition(node int32, name string, index int) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	p := m.topics[name].partitions[index]
	out := kmsg.DescribeTopicPartitionsResponseTopicPartition{Partition: int32(index), LeaderID: p.leader, Replicas: p.replicas}
	out.ISR = slices.DeleteFunc(slices.Clone(p.replicas), func(n int32) bool { return !m.isRunning(n) })
	out.OfflineReplicas = slices.DeleteFunc(slices.Clone(p.replicas), m.isRunning)
	if own := m.node(node).View().Image.Partition(ids.Partition{Topic: m.topics[name].id, Index: int32(index)}); own != nil {
		out.LeaderEpoch, out.EligibleLeaderReplicas, out.LastKnownELR = int32(own.LeaderEpoch), numbers(own.ELR), numbers(own.LastKnownELR)
	}
	return out
}

// metadata asks about all topics, none, or some: by name or id, whether or not they exist.
func (m *topicsTest) metadata() {
	request := &kmsg.MetadataRequest{Version: m.version(kmsg.Metadata), AllowAutoTopicCreation: m.chance(3), IncludeClusterAuthorizedOperations: m.chance(2), IncludeTopicAuthorizedOperations: m.chance(2)}
	if !m.chance(5) {
		request.Topics = []kmsg.MetadataRequestTopic{}
		for range oneOf(m.tester, 0, 1, 1, 2, 3) {
			name := oneOf(m.tester, m.existingName(), m.existingName(), m.anyName(), oneOf(m.tester, invalidNames...))
			asked := kmsg.MetadataRequestTopic{Topic: &name}
			if request.Version >= 12 && m.chance(2) {
				if asked = (kmsg.MetadataRequestTopic{TopicID: [16]byte{1}}); m.topics[name] != nil {
					asked.TopicID = m.topics[name].id
				}
			}
			request.Topics = append(request.Topics, asked)
		}
	}
	m.expectMetadata(m.anyConn(), request)
	m.settle()
}

func (m *topicsTest) expectMetadata(c *conn, request *kmsg.MetadataRequest) {
	got, want := c.ask(request).(*kmsg.MetadataResponse), kmsg.NewPtrMetadataResponse()
	if want.ControllerID = c.controller(); got.ClusterID != nil {
		m.sameClusterID(*got.ClusterID)
	}
	want.ClusterID = new(m.sameClusterID(""))
	for _, node := range m.running() {
		host, port := m.endpoint(node, env.ClientPort)
		want.Brokers = append(want.Brokers, kmsg.MetadataResponseBroker{NodeID: node, Host: host, Port: port, Rack: m.rack(node)})
	}
	var names []string
	if request.Topics == nil || len(request.Topics) == 0 && request.Version == 0 {
		names = sortedKeys(m.topics)
	}
	for _, asked := range request.Topics {
		name := "" // for an unknown id
		if asked.Topic != nil {
			name = *asked.Topic
		}
		for known, t := range m.topics {
			if t.id == asked.TopicID {
				name = known
			}
		}
		names = append(names, name)
	}
	creates := m.settings["auto.create.topics.enable"] == "true" && (request.AllowAutoTopicCreation || request.Version < 4)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if creates && name != "" && m.topics[name] == nil && !slices.Contains(invalidNames, name) {
			m.addPartitions(c.to, name, defaultPartitions, m.defaultFactor(), nil)
		}
		out := m.describeTopic(c.to, name, request.Version)
		if request.IncludeTopicAuthorizedOperations {
			out.AuthorizedOperations = operationBits(kmsg.ACLResourceTypeTopic, nil)
		}
		want.Topics = append(want.Topics, out)
	}
	if request.IncludeClusterAuthorizedOperations {
		want.AuthorizedOperations = operationBits(kmsg.ACLResourceTypeCluster, nil)
	}
	c.compare(request, got, want)
}

func missingTopicCode(name string) int16 {
	if slices.Contains(invalidNames, name) {
		return kerr.InvalidTopicException.Code
	}
	return kerr.UnknownTopicOrPartition.Code
}

func (m *topicsTest) describeTopic(node int32, name string, version int16) kmsg.MetadataResponseTopic {
	out := kmsg.MetadataResponseTopic{Topic: &name, AuthorizedOperations: notAsked}
	switch {
	case name == "":
		out.Topic, out.TopicID, out.ErrorCode = nil, [16]byte{1}, kerr.UnknownTopicID.Code
		return out
	case m.topics[name] == nil:
		out.ErrorCode = missingTopicCode(name)
		return out
	}
	out.TopicID = m.topics[name].id
	for i := range m.topics[name].partitions {
		p := m.describePartition(node, name, i)
		described := kmsg.MetadataResponseTopicPartition{Partition: p.Partition, Leader: p.LeaderID, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: p.OfflineReplicas}
		if version == 0 && len(p.OfflineReplicas) > 0 {
			described.Replicas, described.ErrorCode = p.ISR, kerr.ReplicaNotAvailable.Code
		}
		if p.LeaderID < 0 {
			described.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		out.Partitions = append(out.Partitions, described)
	}
	return out
}

// describeTopicPartitions goes through some topics or all, page by page (KIP-966).
func (m *topicsTest) describeTopicPartitions() {
	request := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: oneOf[int32](m.tester, 1, 2, 3, 2000)}
	for range oneOf(m.tester, 0, 0, 1, 3) {
		request.Topics = append(request.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: m.existingName()})
	}
	if len(request.Topics) > 0 && m.chance(5) {
		request.Topics = request.Topics[:1]
		request.Cursor = oneOf(m.tester, &kmsg.DescribeTopicPartitionsRequestCursor{Topic: "unnamed"}, &kmsg.DescribeTopicPartitionsRequestCursor{Topic: request.Topics[0].Topic, Partition: -1})
		m.anyConn().expect(request, &kmsg.DescribeTopicPartitionsResponse{Topics: []kmsg.DescribeTopicPartitionsResponseTopic{pagedTopic(request.Topics[0].Topic, kerr.InvalidRequest.Code)}})
		return
	}
	for range 4 {
		next := m.expectPage(m.anyConn(), request)
		if next == nil {
			return
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: next.Topic, Partition: next.Partition}
	}
}

func pagedTopic(name string, errorCode int16) kmsg.DescribeTopicPartitionsResponseTopic {
	return kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, ErrorCode: errorCode, AuthorizedOperations: operationBits(kmsg.ACLResourceTypeTopic, nil)}
}

func (m *topicsTest) expectPage(c *conn, request *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponseNextCursor {
	got, want := c.ask(request), &kmsg.DescribeTopicPartitionsResponse{}
	var names []string
	for _, asked := range request.Topics {
		names = append(names, asked.Topic)
	}
	if names == nil {
		names = sortedKeys(m.topics)
	}
	room, cursor := request.ResponsePartitionLimit, request.Cursor
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if want.NextCursor != nil || cursor != nil && name < cursor.Topic {
			continue
		} else if m.topics[name] == nil {
			want.Topics = append(want.Topics, pagedTopic(name, missingTopicCode(name)))
			continue
		}
		out := pagedTopic(name, 0)
		for i := range m.topics[name].partitions {
			if cursor != nil && name == cursor.Topic && int32(i) < cursor.Partition {
				continue
			} else if room--; room < 0 {
				want.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(i)}
				break
			}
			out.Partitions = append(out.Partitions, m.describePartition(c.to, name, i))
		}
		if out.TopicID = m.topics[name].id; len(out.Partitions) > 0 {
			want.Topics = append(want.Topics, out)
		}
	}
	c.compare(request, got, want)
	return want.NextCursor
}

func (m *topicsTest) describeCluster() {
	request := &kmsg.DescribeClusterRequest{Version: m.version(kmsg.DescribeCluster), EndpointType: oneOf[int8](m.tester, 1, 1, 1, 1, 2, 3), IncludeClusterAuthorizedOperations: m.chance(2), IncludeFencedBrokers: m.chance(2)}
	c, want := m.anyConn(), kmsg.NewPtrDescribeClusterResponse()
	got := c.ask(request).(*kmsg.DescribeClusterResponse)
	if request.Version > 0 && request.EndpointType != 1 {
		want.ErrorCode = map[int8]int16{2: kerr.MismatchedEndpointType.Code, 3: kerr.UnsupportedEndpointType.Code}[request.EndpointType]
		c.compare(request, got, want)
		return
	}
	if want.ClusterID, want.ControllerID = m.sameClusterID(got.ClusterID), c.controller(); request.IncludeClusterAuthorizedOperations {
		want.ClusterAuthorizedOperations = operationBits(kmsg.ACLResourceTypeCluster, nil)
	}
	for _, node := range m.nodes {
		if host, port := m.endpoint(node, env.ClientPort); m.isRunning(node) || request.Version >= 2 && request.IncludeFencedBrokers {
			want.Brokers = append(want.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: node, Host: host, Port: port, Rack: m.rack(node), IsFenced: !m.isRunning(node)})
		}
	}
	c.compare(request, got, want)
}

// describeQuorum requires that every running node has been heard from lately, and has all of the log that the node asked has applied.
func (m *topicsTest) describeQuorum() {
	const quorumTopic, lately = "__cluster_metadata", 2000
	asked := kmsg.DescribeQuorumRequestTopic{Topic: quorumTopic, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{}}}
	c, request := m.anyConn(), &kmsg.DescribeQuorumRequest{Version: m.version(kmsg.DescribeQuorum), Topics: []kmsg.DescribeQuorumRequestTopic{asked}}
	if m.chance(5) {
		asked.Partitions[0].Partition = 1
		c.expect(request, &kmsg.DescribeQuorumResponse{ErrorCode: kerr.UnknownTopicOrPartition.Code})
		return
	}
	m.Sleep(Prompt / 2) // for the last acknowledgements to reach the controller
	got := c.mustSucceed(request).(*kmsg.DescribeQuorumResponse)
	if len(got.Topics) != 1 || len(got.Topics[0].Partitions) != 1 {
		c.wrong(request, "the quorum is described as %+v, and is one partition", got.Topics)
	}
	given, want := got.Topics[0].Partitions[0], &kmsg.DescribeQuorumResponse{}
	quorum := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: c.controller(), LeaderEpoch: max(given.LeaderEpoch, 1), HighWatermark: int64(m.node(c.to).View().Applied) + 1}
	for _, state := range slices.Concat(given.CurrentVoters, given.Observers) {
		if m.isRunning(state.ReplicaID) {
			state.LogEndOffset, state.LastFetchTimestamp = quorum.HighWatermark, min(max(state.LastFetchTimestamp, m.Wall()-lately), m.Wall())
			state.LastCaughtUpTimestamp = state.LastFetchTimestamp
		}
		if state.ReplicaID == learner {
			quorum.Observers = append(quorum.Observers, state)
		} else {
			quorum.CurrentVoters = append(quorum.CurrentVoters, state)
		}
	}
	if len(quorum.CurrentVoters) != m.defaultFactor() || m.isRunning(learner) && len(quorum.Observers) != 1 {
		c.wrong(request, "the quorum of nodes %v is given as the voters %+v and the observers %+v", m.running(), given.CurrentVoters, given.Observers)
	}
	for _, node := range m.nodes[:m.defaultFactor()] {
		voter := kmsg.DescribeQuorumResponseNode{NodeID: node}
		if host, port := m.endpoint(node, env.PeerPort); len(m.cluster.Nodes) > 1 {
			voter.Listeners = []kmsg.DescribeQuorumResponseNodeListener{{Name: "PEER", Host: host, Port: uint16(port)}}
		}
		want.Nodes = append(want.Nodes, voter)
	}
	want.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: quorumTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{quorum}}}
	c.compare(request, got, want)
}

// describeLogDirs requires a node to list just the replicas that it has, all of them empty.
func (m *topicsTest) describeLogDirs() {
	c, request := m.anyConn(), &kmsg.DescribeLogDirsRequest{Version: m.version(kmsg.DescribeLogDirs)}
	if m.chance(2) {
		request.Topics = []kmsg.DescribeLogDirsRequestTopic{{Topic: m.existingName(), Partitions: []int32{0, 0, 99}}}
	}
	var want []kmsg.DescribeLogDirsResponseDirTopic
	for _, name := range sortedKeys(m.topics) {
		held := kmsg.DescribeLogDirsResponseDirTopic{Topic: name}
		for i, p := range m.topics[name].partitions {
			if slices.Contains(p.replicas, c.to) && (request.Topics == nil || request.Topics[0].Topic == name && i == 0) {
				held.Partitions = append(held.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: int32(i)})
			}
		}
		if held.Partitions != nil {
			want = append(want, held)
		}
	}
	c.expectLogDirs(request, want)
}

func (c *conn) expectLogDirs(request *kmsg.DescribeLogDirsRequest, topics []kmsg.DescribeLogDirsResponseDirTopic) {
	got, want := c.ask(request).(*kmsg.DescribeLogDirsResponse), kmsg.DescribeLogDirsResponseDir{Dir: "logs", Topics: topics}
	for _, dir := range got.Dirs {
		want.TotalBytes, want.UsableBytes = max(dir.TotalBytes, 1), min(max(dir.UsableBytes, 1), dir.TotalBytes)
	}
	c.compare(request, got, &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{want}})
}
