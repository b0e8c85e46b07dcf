package conformance

import (
	"slices"
	"time"

	"quipu/sim/cluster"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// learner is the node without a vote, in a cluster of four. It is the one that is stopped.
const learner = 4

// drawPartition names a partition, and gives nil if there is no such one.
func (m *topicsTest) drawPartition() (name string, index int32, p *assignment) {
	if name = m.existingName(); m.topics[name] == nil {
		return name, 0, nil
	}
	all := m.topics[name].partitions
	if m.chance(10) {
		return name, int32(len(all)), nil
	}
	index = m.Rand().Int32N(int32(len(all)))
	return name, index, all[index]
}

func (m *topicsTest) expectReassignment(c *conn, name string, index int32, replicas []int32, keepFactor bool, err *kerr.Error) {
	request := &kmsg.AlterPartitionAssignmentsRequest{Version: m.version(kmsg.AlterPartitionAssignments), AllowReplicationFactorChange: !keepFactor, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: index, Replicas: replicas}},
	}}}
	if keepFactor {
		request.Version = 1
	}
	c.expect(request, &kmsg.AlterPartitionAssignmentsResponse{AllowReplicationFactorChange: !keepFactor, Topics: []kmsg.AlterPartitionAssignmentsResponseTopic{{
		Topic: name, Partitions: []kmsg.AlterPartitionAssignmentsResponseTopicPartition{{Partition: index, ErrorCode: code(err)}},
	}}})
}

// reassign asks for a reassignment (KIP-455). One that adds the stopped node cannot end, so it is listed and then cancelled.
func (m *topicsTest) reassign() {
	name, index, p := m.drawPartition()
	to, keepFactor := m.drawReplicas(m.drawFactor()), m.chance(4)
	switch {
	case p == nil:
		m.expectReassignment(m.anyConn(), name, index, to, false, kerr.UnknownTopicOrPartition)
	case m.chance(6):
		m.expectReassignment(m.anyConn(), name, index, nil, false, kerr.NoReassignmentInProgress)
	case m.chance(6):
		m.expectReassignment(m.anyConn(), name, index, m.invalidReplicas(), false, kerr.InvalidReplicaAssignment)
	case keepFactor && len(to) != len(p.replicas):
		m.expectReassignment(m.anyConn(), name, index, to, true, kerr.InvalidReplicationFactor)
	case !m.isRunning(learner) && slices.Contains(p.replicas, learner):
		// Whether this one can end depends on min.insync.replicas. The checkers of replicas judge that, under faults.
	case !m.isRunning(learner) && slices.Contains(m.nodes, learner):
		m.reassignToStoppedNode(name, index, p)
	default:
		m.expectReassignment(m.anyConn(), name, index, to, keepFactor, nil)
		m.settle()
		// A leader that is taken away hands over to whichever new replica the controller picks.
		if now := int32(m.image().Topic(name).Partitions[index].Leader); !slices.Contains(to, p.leader) && slices.Contains(to, now) {
			p.leader = now
		}
		p.replicas = to
		m.settleAndCheck()
		m.anyConn().expect(&kmsg.ListPartitionReassignmentsRequest{}, &kmsg.ListPartitionReassignmentsResponse{})
	}
}

func (m *topicsTest) reassignToStoppedNode(name string, index int32, p *assignment) {
	dropped := m.Rand().IntN(len(p.replicas))
	to := append(slices.Clone(p.replicas[dropped:]), learner)
	lagging := m.whileOneLags(func(c *conn) { m.expectReassignment(c, name, index, to, false, nil) })
	request := &kmsg.ListPartitionReassignmentsRequest{}
	if m.chance(2) {
		request.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: name, Partitions: []int32{index, index + 1}}, {Topic: "never", Partitions: []int32{0}}}
	}
	m.conn(lagging).expect(request, &kmsg.ListPartitionReassignmentsResponse{Topics: []kmsg.ListPartitionReassignmentsResponseTopic{{
		Topic: name, Partitions: []kmsg.ListPartitionReassignmentsResponseTopicPartition{{
			Partition: index, Replicas: slices.Concat(to, p.replicas[:dropped]), AddingReplicas: []int32{learner}, RemovingReplicas: p.replicas[:dropped],
		}},
	}}})
	m.expectReassignment(m.anyConn(), name, index, nil, false, nil)
	m.settleAndCheck()
}

// electLeaders calls a preferred or an unclean election, of one partition or of all that need it (KIP-460).
func (m *topicsTest) electLeaders() {
	request, want := &kmsg.ElectLeadersRequest{Version: m.version(kmsg.ElectLeaders)}, &kmsg.ElectLeadersResponse{}
	if request.Version > 0 {
		request.ElectionType = oneOf[int8](m.tester, 0, 0, 0, 1, 2)
	}
	elect := func(index int32, p *assignment) (result kmsg.ElectLeadersResponseTopicPartition) {
		switch result.Partition = index; {
		case p == nil:
			result.ErrorCode = kerr.UnknownTopicOrPartition.Code
		case p.leader == p.replicas[0] || request.ElectionType == 1 && p.leader >= 0:
			result.ErrorCode = kerr.ElectionNotNeeded.Code
		case request.ElectionType == 1:
			result.ErrorCode = kerr.EligibleLeadersNotAvailable.Code
		case !m.isRunning(p.replicas[0]):
			result.ErrorCode = kerr.PreferredLeaderNotAvailable.Code
		default:
			p.leader = p.replicas[0]
		}
		return result
	}
	switch name, index, p := m.drawPartition(); {
	case request.ElectionType == 2:
		want.ErrorCode = kerr.InvalidRequest.Code
	case m.chance(2):
		request.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: name, Partitions: []int32{index}}}
		want.Topics = []kmsg.ElectLeadersResponseTopic{{Topic: name, Partitions: []kmsg.ElectLeadersResponseTopicPartition{elect(index, p)}}}
	default:
		for _, name := range sortedKeys(m.topics) {
			results := kmsg.ElectLeadersResponseTopic{Topic: name}
			for i, p := range m.topics[name].partitions {
				if result := elect(int32(i), p); result.ErrorCode != kerr.ElectionNotNeeded.Code {
					results.Partitions = append(results.Partitions, result)
				}
			}
			if results.Partitions != nil {
				want.Topics = append(want.Topics, results)
			}
		}
	}
	m.anyConn().expect(request, want)
	m.settleAndCheck()
}

// unregister succeeds only for a learner that has stopped and has no replicas.
func (m *topicsTest) unregister() {
	node, err := oneOf[int32](m.tester, 1, learner, learner, 99), kerr.InvalidRequest
	holds := func(name string) bool {
		return slices.ContainsFunc(m.topics[name].partitions, func(p *assignment) bool { return slices.Contains(p.replicas, node) })
	}
	for node == learner && !m.isRunning(node) && slices.ContainsFunc(sortedKeys(m.topics), holds) && !m.chance(8) {
		m.delete()
	}
	if !slices.Contains(m.nodes, node) {
		err = kerr.BrokerIDNotRegistered
	} else if !m.isRunning(node) && !slices.ContainsFunc(sortedKeys(m.topics), holds) {
		m.nodes, err = m.running(), nil
	}
	m.anyConn().expect(&kmsg.UnregisterBrokerRequest{BrokerID: node}, &kmsg.UnregisterBrokerResponse{ErrorCode: code(err)})
	m.settle()
	m.describeCluster()
}

// askNodeThatIsCutOff requires a node that cannot reach the controller to describe what it knows, and to give up on the rest in time.
func (m *topicsTest) askNodeThatIsCutOff() {
	const catchUpWait = 250 * time.Millisecond
	if !m.isRunning(learner) {
		return
	}
	c, timeout, timedOut := m.conn(learner), int32(shortWait.Milliseconds()), kerr.RequestTimedOut.Code
	m.whileHolding(learner, cluster.ControlMessages, func() {
		switch m.Rand().IntN(4) {
		case 0:
			c.expectTimeout(&kmsg.CreatePartitionsRequest{TimeoutMillis: timeout, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a", Count: 9}}}, shortWait,
				&kmsg.CreatePartitionsResponse{Topics: []kmsg.CreatePartitionsResponseTopic{{Topic: "a", ErrorCode: timedOut}}})
		case 1:
			c.expectTimeout(&kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: timeout}, shortWait, &kmsg.ListPartitionReassignmentsResponse{ErrorCode: timedOut})
		case 2:
			c.expectTimeout(&kmsg.ElectLeadersRequest{Version: 2, TimeoutMillis: timeout}, shortWait, &kmsg.ElectLeadersResponse{ErrorCode: timedOut})
		case 3:
			c.expectTimeout(&kmsg.DescribeTopicPartitionsRequest{Topics: []kmsg.DescribeTopicPartitionsRequestTopic{{Topic: "never"}}}, catchUpWait,
				&kmsg.DescribeTopicPartitionsResponse{Topics: []kmsg.DescribeTopicPartitionsResponseTopic{pagedTopic("never", kerr.UnknownTopicOrPartition.Code)}})
		}
	})
	m.settleAndCheck()
}

// cutOffUntilFenced keeps the controller from the learner for over a session. Both must say so. The learner must not
// pass for ready, and must send away a client that keeps asking it for metadata.
func (m *topicsTest) cutOffUntilFenced() {
	const stallTimeout, session, patience = 2667 * time.Millisecond, 4 * time.Second, 500 * time.Millisecond
	broker, c, request := m.node(learner).Broker(), m.dial(learner), &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
	expectReady := func(want bool) {
		if layout := broker.Monitor().Layout(); (broker.Readiness() == nil) != want || layout.LostController() == want || layout.Age < stallTimeout != want {
			m.fail(PromiseTold, "node %d has the controller: %t. Its readiness is %v, and its console shows controller %d with metadata %v old", learner, want, broker.Readiness(), layout.Controller, layout.Age)
		}
	}
	expectReady(true)
	m.whileHolding(learner, cluster.ControlMessages, func() {
		m.Sleep(session + patience)
		expectReady(false)
		for _, pause := range []time.Duration{0, patience / 2, patience/2 + Prompt} {
			m.Sleep(pause)
			c.send(request)
			c.receive(request, patience)
		}
		c.expectClosed("half a second of Metadata requests to a node that is cut off")
	})
	expectReady(true)
	for _, phrase := range []string{"this node is cut off", "fallen silent", "asking to come back", "a fenced node is back", "has the controller's metadata again"} {
		m.expectLogged(0, phrase)
	}
}
