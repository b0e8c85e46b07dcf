package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/assert"
	"quipu/core/base/settings"
	"quipu/sim/cluster"
)

// Listeners is the subject in which nodes are restarted with other listeners, one at a time, so that
// they seldom agree. [DrawSubject] never gives it.
const Listeners = "listeners"

const (
	listenersTopic = "reached"
	// The listener named secure asks for a login, and unnamed is that of a node without the setting listeners.
	secure, unnamed = "SECURE", ""
	// listenersLevel is the feature level from which a cluster keeps named listeners.
	listenersLevel = 3
)

var listenerPorts = map[string]int32{unnamed: 9092, "INSIDE": 9092, "OUTSIDE": 9094, secure: 9095}

// listenersTest is the model: what each node was last started with.
type listenersTest struct {
	*tester
	nodes   map[int32]*listeningNode
	admin   credential
	topicID [16]byte
	// heldBack says that the feature level is below listenersLevel.
	heldBack bool
}

type listeningNode struct {
	// names are in the order of the setting listeners. byDefault is the one that pairs with unnamed ones.
	names     []string
	byDefault string
	// anonymousIsSuper matters if the node has the secure listener: then it has ACLs, and none for User:ANONYMOUS.
	anonymousIsSuper bool
}

// advertised gives each listener of each node an address that no other has.
func advertised(node int32, name string) (host string, port int32) {
	if listenerPorts[name] == listenerPorts[unnamed] {
		return cluster.HostName(node), listenerPorts[name]
	}
	return fmt.Sprintf("%s-%d.example", strings.ToLower(name), node), 10_000*node + listenerPorts[name]
}

func testListeners(t *tester) {
	m := &listenersTest{tester: t, nodes: map[int32]*listeningNode{}, admin: credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}}
	own := map[string]string{}
	if t.chance(4) {
		own["max.feature.level"], m.heldBack = fmt.Sprint(listenersLevel-1), true
	}
	t.user = m.admin // to be made by the first node that authenticates
	t.startCluster(3, false, own)
	t.user, t.settings["sasl.enabled.mechanisms"] = credential{}, mechanisms[m.admin.mechanism]

	topic := kmsg.CreateTopicsRequestTopic{Topic: listenersTopic, NumPartitions: 3, ReplicationFactor: 3}
	t.anyConn().mustSucceed(&kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{topic}})
	t.coordinator(0)
	m.topicID = t.image().Topic(listenersTopic).ID
	for _, node := range t.running() {
		m.nodes[node] = &listeningNode{names: []string{unnamed}}
	}
	for _, node := range append(shuffled(t, t.running()), oneOf(t, t.running()...)) {
		m.restartWithOthers(node)
		t.takeSteps(8, step{3, m.metadata}, step{1, m.describeCluster}, step{1, m.describeTopicPartitions}, step{1, m.findCoordinator},
			step{1, m.produceElsewhere}, step{1, m.fetchElsewhere}, step{1, m.shareFetchElsewhere}, step{1, m.withoutLogin})
	}
}

// restartWithOthers gives a node any listeners, in any order. It also lifts the node's max.feature.level,
// so that the level rises under nodes which have named their listeners already.
func (m *listenersTest) restartWithOthers(id int32) {
	n, last := m.node(id), m.nodes[id]
	m.stopNode(n)
	if m.settle(); m.chance(2) {
		m.metadata()
	}
	next, values := &listeningNode{names: []string{unnamed}, anonymousIsSuper: !m.chance(3)}, maps.Clone(commonSettings)
	if !m.chance(6) {
		next.names = someOf(m.tester, "INSIDE", "OUTSIDE", secure)
		var listens, advertises []string
		for _, name := range next.names {
			host, port := advertised(id, name)
			listens, advertises = append(listens, fmt.Sprintf("%s://:%d", name, listenerPorts[name])), append(advertises, fmt.Sprintf("%s://%s:%d", name, host, port))
		}
		values["listeners"], values["advertised.listeners"] = strings.Join(listens, ","), strings.Join(shuffled(m.tester, advertises), ",")
		values["listener.security.protocol.map"] = "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,SECURE:SASL_PLAINTEXT"
	}
	if slices.Contains(next.names, secure) {
		values[oneOf(m.tester, "", "listener.name.secure.")+"sasl.enabled.mechanisms"] = m.settings["sasl.enabled.mechanisms"]
		if next.anonymousIsSuper {
			values["super.users"] = "User:ANONYMOUS"
		}
	}
	kept := slices.IndexFunc(next.names, func(name string) bool { return listenerPorts[name] == listenerPorts[last.byDefault] })
	next.byDefault, m.nodes[id] = next.names[max(kept, 0)], next

	resolved, err := settings.NewNode(values)
	if err != nil {
		assert.Failf("a node's listeners are valid: %v", err)
	}
	m.World().Tracef("checker", "node %d starts with the listeners %q", id, next.names)
	n.Settings = *resolved
	m.startNode(n)
	if m.settle(); m.heldBack && !slices.ContainsFunc(m.cluster.Nodes, func(n *cluster.Node) bool { return n.Settings.MaxFeatureLevel < listenersLevel }) {
		m.heldBack = false
		m.await("the feature level has not risen", settleTime, func() bool { return m.image().Level() >= listenersLevel })
		m.settle()
		m.Sleep(Prompt) // for the nodes to act on it
		m.settle()
	}
}

// visit is a connection by one listener.
type visit struct {
	*conn
	m        *listenersTest
	listener string
}

// visitAny connects to one of the nodes, by any listener whose clients may use the topic.
func (m *listenersTest) visitAny(nodes ...int32) visit {
	id := oneOf(m.tester, nodes...)
	n := m.nodes[id]
	name := oneOf(m.tester, n.names...)
	if slices.Contains(n.names, secure) && !n.anonymousIsSuper {
		name = secure
	}
	v := m.visit(id, name)
	if name == secure {
		v.logIn(m.admin, true)
	}
	return v
}

func (m *listenersTest) visit(node int32, listener string) visit {
	return visit{m.dialAt(node, fmt.Sprintf("%s:%d", cluster.HostName(node), listenerPorts[listener])), m, listener}
}

// finds gives the one address of a node that this client may be told, if there is any.
func (v visit) finds(id int32) (host string, port int32, ok bool) {
	here, there := v.m.nodes[v.to], v.m.nodes[id]
	name := v.listener
	if v.m.heldBack || name == unnamed || there.byDefault == unnamed {
		name, ok = there.byDefault, v.listener == here.byDefault
	} else {
		ok = slices.Contains(there.names, name)
	}
	host, port = advertised(id, name)
	return host, port, ok
}

// isOffline reports whether a node is down, or as good as down for this client.
func (v visit) isOffline(id int32) bool {
	_, _, ok := v.finds(id)
	return !ok || !v.node(id).Up()
}

// wantController checks a controller's id, which may be that of any node that the client can reach.
func (v visit) wantController(given int32) int32 {
	reachable := slices.DeleteFunc(v.running(), v.isOffline)
	switch {
	case slices.Contains(reachable, v.controller()):
		return v.controller()
	case slices.Contains(reachable, given):
		return given
	}
	return append(reachable, -1)[0]
}

// partitions gives the topic as the cluster has it, with the nodes that this client cannot reach as offline.
func (v visit) partitions() (all []kmsg.DescribeTopicPartitionsResponseTopicPartition) {
	for i, p := range v.image().Topic(listenersTopic).Partitions {
		out := kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: int32(i), LeaderID: int32(p.Leader), LeaderEpoch: int32(p.LeaderEpoch), Replicas: numbers(p.Replicas), ISR: numbers(p.ISR),
			EligibleLeaderReplicas: numbers(p.ELR), LastKnownELR: numbers(p.LastKnownELR),
		}
		out.OfflineReplicas = slices.DeleteFunc(numbers(p.Replicas), func(id int32) bool { return !v.isOffline(id) })
		if v.isOffline(out.LeaderID) {
			out.LeaderID = -1
		}
		all = append(all, out)
	}
	return all
}

func (m *listenersTest) metadata() {
	v := m.visitAny(m.running()...)
	defer v.socket.Close()
	request := &kmsg.MetadataRequest{Version: m.versionFrom(kmsg.Metadata, 1), Topics: []kmsg.MetadataRequestTopic{{Topic: new(listenersTopic)}}}
	got, want := v.ask(request).(*kmsg.MetadataResponse), kmsg.NewPtrMetadataResponse()
	want.ClusterID, want.ControllerID = got.ClusterID, v.wantController(got.ControllerID)
	for _, id := range m.running() {
		if host, port, ok := v.finds(id); ok {
			want.Brokers = append(want.Brokers, kmsg.MetadataResponseBroker{NodeID: id, Host: host, Port: port})
		}
	}
	topic := kmsg.MetadataResponseTopic{Topic: new(listenersTopic), TopicID: m.topicID, AuthorizedOperations: notAsked}
	for _, p := range v.partitions() {
		out := kmsg.MetadataResponseTopicPartition{Partition: p.Partition, Leader: p.LeaderID, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: p.OfflineReplicas}
		if p.LeaderID < 0 && request.Version >= 6 {
			out.ErrorCode = kerr.ListenerNotFound.Code
		} else if p.LeaderID < 0 {
			out.ErrorCode = kerr.LeaderNotAvailable.Code
		}
		topic.Partitions = append(topic.Partitions, out)
	}
	want.Topics = append(want.Topics, topic)
	v.compare(request, got, want)
}

func (m *listenersTest) describeTopicPartitions() {
	v, topic := m.visitAny(m.running()...), pagedTopic(listenersTopic, 0)
	defer v.socket.Close()
	topic.TopicID, topic.Partitions = m.topicID, v.partitions()
	v.expect(&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10, Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: listenersTopic}}},
		&kmsg.DescribeTopicPartitionsResponse{Topics: []kmsg.DescribeTopicPartitionsResponseTopic{topic}})
}

func (m *listenersTest) describeCluster() {
	v := m.visitAny(m.running()...)
	defer v.socket.Close()
	request := &kmsg.DescribeClusterRequest{Version: m.version(kmsg.DescribeCluster), EndpointType: 1, IncludeFencedBrokers: m.chance(2)}
	got, want := v.ask(request).(*kmsg.DescribeClusterResponse), kmsg.NewPtrDescribeClusterResponse()
	want.ClusterID, want.ControllerID = m.sameClusterID(got.ClusterID), v.wantController(got.ControllerID)
	for _, id := range m.running() {
		if host, port, ok := v.finds(id); ok {
			want.Brokers = append(want.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: id, Host: host, Port: port})
		}
	}
	if v.compare(request, got, want); slices.ContainsFunc(got.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return b.UnknownTags.Len() > 0 }) {
		v.wrong(request, "a client that has not asked for them is told more of the nodes: %+v", got.Brokers)
	}
}

func (m *listenersTest) findCoordinator() {
	v, id := m.visitAny(m.running()...), int32(m.image().Topic("__consumer_offsets").Partitions[0].Leader)
	defer v.socket.Close()
	request := &kmsg.FindCoordinatorRequest{Version: m.version(kmsg.FindCoordinator), CoordinatorKey: "any", CoordinatorKeys: []string{"any"}}
	found := kmsg.FindCoordinatorResponseCoordinator{Key: "any", NodeID: -1, Port: -1, ErrorCode: kerr.CoordinatorNotAvailable.Code}
	if host, port, ok := v.finds(id); ok {
		found.NodeID, found.Host, found.Port, found.ErrorCode = id, host, port, 0
	}
	v.expect(request, &kmsg.FindCoordinatorResponse{
		ErrorCode: found.ErrorCode, NodeID: found.NodeID, Host: found.Host, Port: found.Port, Coordinators: []kmsg.FindCoordinatorResponseCoordinator{found},
	})
}

// leaderHint is what a node says of a partition that another leads (KIP-951).
type leaderHint struct {
	code   int16
	leader int32
	nodes  string
}

// askElsewhere has a request about a partition sent to a node that does not lead it. That must name the
// leader at the client's own listener, or not at all.
func (m *listenersTest) askElsewhere(ask func(c *conn, partition int32) (kmsg.Request, leaderHint)) {
	partition := int32(m.between(0, 2))
	leader := int32(m.image().Topic(listenersTopic).Partitions[partition].Leader)
	v := m.visitAny(slices.DeleteFunc(m.running(), func(id int32) bool { return id == leader })...)
	defer v.socket.Close()
	want := leaderHint{code: kerr.NotLeaderForPartition.Code, leader: -1}
	if host, port, ok := v.finds(leader); ok {
		want.leader, want.nodes = leader, nodeAt(leader, host, port)
	}
	request, got := ask(v.conn, partition)
	if m.result.Judged[kmsg.Key(request.Key())]++; got != want {
		v.wrong(request, "by the listener %s, the answer has %+v, and should have %+v", cmp.Or(v.listener, "of --listen"), got, want)
	}
}

func nodeAt(id int32, host string, port int32) string {
	return fmt.Sprintf("%d@%s:%d ", id, host, port)
}

func (m *listenersTest) produceElsewhere() {
	m.askElsewhere(func(c *conn, partition int32) (_ kmsg.Request, hint leaderHint) {
		b := &batch{batchHeader: batchHeader{producer: -1, producerEpoch: -1, sequence: -1}, records: []record{{timestamp: m.Wall(), value: "v"}}}
		request := &kmsg.ProduceRequest{Version: m.versionFrom(kmsg.Produce, 10), Acks: -1, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{{
			Topic: listenersTopic, TopicID: m.topicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: b.encode()}},
		}}}
		got := c.ask(request).(*kmsg.ProduceResponse)
		for _, topic := range got.Topics {
			for _, p := range topic.Partitions {
				hint.code, hint.leader = p.ErrorCode, p.CurrentLeader.LeaderID
			}
		}
		for _, n := range got.Brokers {
			hint.nodes += nodeAt(n.NodeID, n.Host, n.Port)
		}
		return request, hint
	})
}

func (m *listenersTest) fetchElsewhere() {
	m.askElsewhere(func(c *conn, partition int32) (_ kmsg.Request, hint leaderHint) {
		request, asked := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.PartitionMaxBytes = partition, 1000
		request.Version, request.Topics = m.versionFrom(kmsg.Fetch, 16), []kmsg.FetchRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		got := c.ask(request).(*kmsg.FetchResponse)
		for _, topic := range got.Topics {
			for _, p := range topic.Partitions {
				hint.code, hint.leader = p.ErrorCode, p.CurrentLeader.LeaderID
			}
		}
		for _, n := range got.Brokers {
			hint.nodes += nodeAt(n.NodeID, n.Host, n.Port)
		}
		return request, hint
	})
}

func (m *listenersTest) shareFetchElsewhere() {
	if m.heldBack {
		return // there are no share groups yet
	}
	m.askElsewhere(func(c *conn, partition int32) (_ kmsg.Request, hint leaderHint) {
		request := &kmsg.ShareFetchRequest{
			Version: m.version(kmsg.ShareFetch), GroupID: new("queue"), MemberID: new("member"), MaxBytes: 1000, MaxRecords: 1, BatchSize: 1,
			Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: partition}}}},
		}
		got := c.ask(request).(*kmsg.ShareFetchResponse)
		for _, topic := range got.Topics {
			for _, p := range topic.Partitions {
				hint.code, hint.leader = p.ErrorCode, p.CurrentLeader.LeaderID
			}
		}
		for _, n := range got.NodeEndpoints {
			hint.nodes += nodeAt(n.NodeID, n.Host, n.Port)
		}
		return request, hint
	})
}

// withoutLogin requires the secure listener to hang up, and any other to take its client for User:ANONYMOUS.
func (m *listenersTest) withoutLogin() {
	id := oneOf(m.tester, m.running()...)
	n := m.nodes[id]
	v := m.visit(id, oneOf(m.tester, n.names...))
	defer v.socket.Close()
	request := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{{Topic: new(listenersTopic)}}}
	if v.listener == secure {
		v.send(request)
		v.expectClosed("a request without a login")
		return
	}
	v.expect(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanisms[m.admin.mechanism]}, &kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
	want := int16(0)
	if slices.Contains(n.names, secure) && !n.anonymousIsSuper {
		want = kerr.TopicAuthorizationFailed.Code
	}
	if got := v.ask(request).(*kmsg.MetadataResponse); len(got.Topics) != 1 || got.Topics[0].ErrorCode != want {
		v.wrong(request, "by an open listener the topic is %+v, and should have the error %s", got.Topics, codeName(int64(want)))
	}
}
