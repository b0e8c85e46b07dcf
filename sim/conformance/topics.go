package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// defaultPartitions is the nodes' num.partitions.
const defaultPartitions = 2

// topicsTest is the model of a cluster's topics and nodes.
type topicsTest struct {
	*tester
	topics map[string]*topic
	// nodes are those that are registered, running or not.
	nodes []int32
	racks bool
}

type topic struct {
	id         [16]byte
	partitions []*assignment
}

// assignment is where one partition is.
type assignment struct {
	replicas []int32
	leader   int32
}

func testTopics(t *tester) {
	m := &topicsTest{tester: t, topics: map[string]*topic{}, racks: t.chance(2)}
	t.startCluster(oneOf(t, 1, 4, 4), m.racks, map[string]string{
		"num.partitions": strconv.Itoa(defaultPartitions), "auto.create.topics.enable": strconv.FormatBool(!t.chance(3)), "delete.topic.enable": strconv.FormatBool(!t.chance(8)),
	})
	m.nodes = t.running()
	steps := []step{
		{4, m.create}, {6, m.createInvalid}, {3, m.delete}, {4, m.createPartitions}, {8, m.metadata}, {4, m.describeTopicPartitions},
		{3, m.describeCluster}, {2, m.describeQuorum}, {2, m.describeLogDirs}, {4, m.reassign}, {3, m.electLeaders}, {2, m.unregister}, {1, m.askNodeThatIsCutOff},
	}
	t.takeSteps(2, step{1, m.create})
	t.takeSteps(22, steps...)
	if len(m.nodes) > 1 {
		if t.chance(3) {
			m.cutOffUntilFenced()
		}
		t.stopNode(t.node(learner))
		m.settleAndCheck()
		t.expectLogged(0, "a node is stopping")
		t.expectLogged(0, "a node has started")
	} else {
		oneOf(t, m.create, m.delete, m.createPartitions)()
		t.restart()
		m.settleAndCheck()
	}
	t.takeSteps(18, steps...)
}

// anyName draws from a few names, so that some exist and some are made again.
func (m *topicsTest) anyName() string {
	return oneOf(m.tester, "a", "b.c", "d-1", "E", strings.Repeat("f", 249))
}

// existingName draws the name of a topic if there is any.
func (m *topicsTest) existingName() string {
	if len(m.topics) == 0 || m.chance(8) {
		return m.anyName()
	}
	return oneOf(m.tester, sortedKeys(m.topics)...)
}

func (m *topicsTest) isRunning(node int32) bool { return slices.Contains(m.running(), node) }

// drawReplicas draws that many nodes, of which one at least is running.
func (m *topicsTest) drawReplicas(count int) []int32 {
	for {
		if replicas := shuffled(m.tester, m.nodes)[:count]; slices.ContainsFunc(replicas, m.isRunning) {
			return replicas
		}
	}
}

func (m *topicsTest) drawFactor() int { return 1 + m.Rand().IntN(min(len(m.nodes), 3)) }

func (m *topicsTest) defaultFactor() int { return min(len(m.cluster.Nodes), 3) }

// addPartitions adds to the model the partitions that a node has just confirmed. Where none were chosen by hand, it learns the replicas.
func (m *topicsTest) addPartitions(confirmedBy int32, name string, count, factor int, chosen [][]int32) {
	made := m.node(confirmedBy).View().Image.Topic(name)
	if made == nil || len(made.Partitions) != count {
		m.fail(PromiseExact, "node %d has confirmed that topic %s has %d partitions, and its own metadata has %+v", confirmedBy, name, count, made)
	}
	if m.topics[name] == nil {
		m.topics[name] = &topic{id: made.ID}
	}
	for i, p := range made.Partitions[len(m.topics[name].partitions):] {
		replicas := numbers(p.Replicas)
		if chosen != nil {
			replicas = chosen[i]
		}
		if len(slices.Compact(slices.Sorted(slices.Values(replicas)))) != factor || len(replicas) != factor {
			m.fail(PromiseExact, "a partition of topic %s is placed on %v, and should have %d replicas", name, replicas, factor)
		}
		m.topics[name].partitions = append(m.topics[name].partitions, &assignment{replicas: replicas, leader: -1})
	}
	m.electWhereNeeded()
}

func numbers(nodes []ids.Node) []int32 {
	converted := []int32{}
	for _, n := range nodes {
		converted = append(converted, int32(n))
	}
	return converted
}

// electWhereNeeded gives each partition without a running leader its first replica that runs.
func (m *topicsTest) electWhereNeeded() {
	for _, t := range m.topics {
		for _, p := range t.partitions {
			if m.isRunning(p.leader) && slices.Contains(p.replicas, p.leader) {
				continue
			}
			if p.leader = -1; slices.ContainsFunc(p.replicas, m.isRunning) {
				p.leader = p.replicas[slices.IndexFunc(p.replicas, m.isRunning)]
			}
		}
	}
}

// settleAndCheck requires that a settled cluster describes all topics as the model has them.
func (m *topicsTest) settleAndCheck() {
	m.settle()
	m.electWhereNeeded()
	m.expectMetadata(m.anyConn(), &kmsg.MetadataRequest{Version: m.version(kmsg.Metadata)})
}

func (m *topicsTest) create() {
	asked := kmsg.CreateTopicsRequestTopic{Topic: m.anyName(), NumPartitions: -1, ReplicationFactor: -1}
	count, factor := defaultPartitions, m.defaultFactor()
	var chosen [][]int32
	switch m.Rand().IntN(4) {
	case 0:
	case 1:
		count, factor = 1+m.Rand().IntN(2), m.drawFactor()
		for i := range count {
			chosen = append(chosen, m.drawReplicas(factor))
			asked.ReplicaAssignment = append(asked.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: chosen[i]})
		}
		asked.ReplicaAssignment = shuffled(m.tester, asked.ReplicaAssignment)
	default:
		count, factor = 1+m.Rand().IntN(3), m.drawFactor()
		asked.NumPartitions, asked.ReplicationFactor = int32(count), int16(factor)
	}
	if m.topics[asked.Topic] != nil {
		m.expectCreateError(kerr.TopicAlreadyExists, asked)
		return
	}
	retention := kmsg.CreateTopicsResponseTopicConfig{Name: "retention.ms", Value: new(fmt.Sprint(m.between(hour, 2*hour))), Source: int8(kmsg.ConfigSourceDynamicTopicConfig)}
	asked.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: retention.Name, Value: retention.Value}}
	request := &kmsg.CreateTopicsRequest{Version: m.version(kmsg.CreateTopics), Topics: []kmsg.CreateTopicsRequestTopic{asked}, ValidateOnly: m.chance(5)}
	lagging := m.whileOneLags(func(c *conn) {
		got := c.mustSucceed(request).(*kmsg.CreateTopicsResponse)
		want := kmsg.CreateTopicsResponseTopic{Topic: asked.Topic, NumPartitions: int32(count), ReplicationFactor: int16(factor), Configs: []kmsg.CreateTopicsResponseTopicConfig{retention}}
		if !request.ValidateOnly {
			m.addPartitions(c.to, asked.Topic, count, factor, chosen)
			want.TopicID = m.topics[asked.Topic].id
		}
		for i := range got.Topics { // The subject "configs" judges the inherited configs.
			if request.ValidateOnly {
				want.TopicID = got.Topics[i].TopicID
			}
			got.Topics[i].Configs = slices.DeleteFunc(got.Topics[i].Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool { return c.Name != retention.Name })
		}
		c.compare(request, got, &kmsg.CreateTopicsResponse{Topics: []kmsg.CreateTopicsResponseTopic{want}})
	})
	// A topic that one node has confirmed exists at every other.
	if m.chance(2) {
		m.expectPage(m.conn(lagging), &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 100, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: asked.Topic}}})
	} else {
		m.expectMetadata(m.conn(lagging), &kmsg.MetadataRequest{Version: m.versionFrom(kmsg.Metadata, 4), Topics: []kmsg.MetadataRequestTopic{{Topic: &asked.Topic}}})
	}
	m.settle()
}

func (m *topicsTest) expectCreateError(err *kerr.Error, asked ...kmsg.CreateTopicsRequestTopic) {
	want := kmsg.NewCreateTopicsResponseTopic()
	want.Topic, want.ErrorCode = asked[0].Topic, err.Code
	m.anyConn().expect(&kmsg.CreateTopicsRequest{Version: m.version(kmsg.CreateTopics), Topics: asked, ValidateOnly: m.chance(4)},
		&kmsg.CreateTopicsResponse{Topics: []kmsg.CreateTopicsResponseTopic{want}})
}

var invalidNames = []string{".", "..", "a b", "é", strings.Repeat("f", 250)}

func (m *topicsTest) createInvalid() {
	type partition = kmsg.CreateTopicsRequestTopicReplicaAssignment
	asked, err := kmsg.CreateTopicsRequestTopic{Topic: "never", NumPartitions: -1, ReplicationFactor: -1}, kerr.InvalidReplicaAssignment
	switch m.Rand().IntN(10) {
	case 0:
		asked.Topic, err = oneOf(m.tester, append([]string{"", "__consumer.offsets"}, invalidNames...)...), kerr.InvalidTopicException
	case 1:
		if asked.Topic, err = oneOf(m.tester, "__consumer_offsets", "__transaction_state", "__cluster_metadata"), kerr.InvalidRequest; m.topics["b.c"] != nil {
			asked.Topic, err = "b_c", kerr.InvalidTopicException
		}
	case 2:
		asked.NumPartitions, err = oneOf[int32](m.tester, 0, -2), kerr.InvalidPartitions
	case 3:
		asked.ReplicationFactor, err = oneOf(m.tester, 0, -2, int16(len(m.nodes)+1)), kerr.InvalidReplicationFactor
	case 4:
		err, asked.Configs = kerr.InvalidConfig, []kmsg.CreateTopicsRequestTopicConfig{oneOf(m.tester, []kmsg.CreateTopicsRequestTopicConfig{
			{Name: "retention.ms"}, {Name: "retention.ms", Value: new("soon")}, {Name: "no.such.config", Value: new("1")},
		}...)}
	case 5:
		m.expectCreateError(kerr.InvalidRequest, asked, asked)
		return
	case 6:
		if asked.ReplicaAssignment, err = []partition{{Replicas: []int32{1}}}, kerr.InvalidRequest; m.chance(2) {
			asked.NumPartitions = 1
		} else {
			asked.ReplicationFactor = 1
		}
	case 7:
		asked.ReplicaAssignment = []partition{{Replicas: []int32{1}}, {Partition: oneOf[int32](m.tester, -1, 0, 2), Replicas: []int32{1}}}
	case 8:
		asked.ReplicaAssignment = []partition{{Replicas: m.invalidReplicas()}}
	case 9:
		asked.ReplicaAssignment = []partition{{Replicas: []int32{1}}, {Partition: 1, Replicas: []int32{1, 2}}}
	}
	m.expectCreateError(err, asked)
}

func (m *topicsTest) invalidReplicas() []int32 {
	return oneOf(m.tester, []int32{}, []int32{1, 1}, []int32{1, 99}, []int32{-1})
}

func (m *topicsTest) delete() {
	name, request := m.existingName(), &kmsg.DeleteTopicsRequest{Version: m.version(kmsg.DeleteTopics)}
	found, repeated := m.topics[name], m.chance(8)
	asked, err := kmsg.DeleteTopicsRequestTopic{Topic: &name}, kerr.UnknownTopicOrPartition
	if request.Version >= 6 && m.chance(2) {
		asked, err = kmsg.DeleteTopicsRequestTopic{TopicID: cmp.Or(found, &topic{id: [16]byte{1}}).id}, kerr.UnknownTopicID
	}
	request.TopicNames, request.Topics = []string{name}, []kmsg.DeleteTopicsRequestTopic{asked}
	if repeated {
		request.TopicNames, request.Topics = append(request.TopicNames, name), append(request.Topics, asked)
	}
	want := kmsg.DeleteTopicsResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
	switch enabled := m.settings["delete.topic.enable"] == "true"; {
	case !enabled && request.Version >= 3:
		want.ErrorCode = kerr.TopicDeletionDisabled.Code
	case !enabled || repeated:
		want.ErrorCode = kerr.InvalidRequest.Code
	case found == nil:
		want.ErrorCode = err.Code
	default:
		want.Topic, want.TopicID = &name, found.id
		delete(m.topics, name)
	}
	m.anyConn().expect(request, &kmsg.DeleteTopicsResponse{Topics: []kmsg.DeleteTopicsResponseTopic{want}})
	if want.ErrorCode == 0 {
		m.settleAndCheck()
	}
}

func (m *topicsTest) createPartitions() {
	asked := kmsg.CreatePartitionsRequestTopic{Topic: m.existingName(), Count: 1}
	found, err := m.topics[asked.Topic], kerr.UnknownTopicOrPartition
	var chosen [][]int32
	var factor int
	if found != nil {
		added := oneOf(m.tester, -1, 0, 1, 1, 1, 2)
		asked.Count, factor, err = int32(len(found.partitions)+added), len(found.partitions[0].replicas), nil
		if added <= 0 {
			err = kerr.InvalidPartitions
		} else if m.chance(2) {
			for range added {
				chosen = append(chosen, m.drawReplicas(factor))
			}
			if m.chance(3) {
				chosen, err = oneOf(m.tester, append(chosen, chosen[0]), slices.Repeat([][]int32{m.invalidReplicas()}, added)), kerr.InvalidReplicaAssignment
			}
		}
	}
	for _, replicas := range chosen {
		asked.Assignment = append(asked.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	c, request := m.anyConn(), &kmsg.CreatePartitionsRequest{Version: m.version(kmsg.CreatePartitions), Topics: []kmsg.CreatePartitionsRequestTopic{asked}, ValidateOnly: m.chance(4)}
	if m.chance(10) {
		request.Topics, err = append(request.Topics, asked), kerr.InvalidRequest
	}
	c.expect(request, &kmsg.CreatePartitionsResponse{Topics: []kmsg.CreatePartitionsResponseTopic{{Topic: asked.Topic, ErrorCode: code(err)}}})
	if err == nil && !request.ValidateOnly {
		m.addPartitions(c.to, asked.Topic, int(asked.Count), factor, chosen)
	}
	m.settleAndCheck()
}
