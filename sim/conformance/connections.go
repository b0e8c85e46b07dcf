package conformance

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// testConnections is about all that comes before a handler: versions, frames, the order of answers, and logging in.
func testConnections(t *tester) {
	steps := []step{{5, t.apiVersions}, {5, t.sendUnreadable}, {2, t.pipeline}, {1, t.readSlowly}, {1, t.describeClientQuotas}, {1, t.fetchAsReplica}}
	if t.chance(3) {
		t.startCluster(1, false, map[string]string{"controller.quorum.election.timeout.ms": "5000", "broker.session.timeout.ms": "20000", "broker.heartbeat.interval.ms": "5000"})
		t.takeSteps(20, append(steps, step{3, t.useSecurityThatIsOff})...)
		oneOf(t, t.leaveSessionIdle, t.produceLargeRequest)()
		return
	}
	t.user = credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}
	t.startCluster(oneOf(t, 1, 1, 1, 3), false, map[string]string{
		"sasl.enabled.mechanisms": oneOf(t, "PLAIN,", "PLAIN,", "") + "SCRAM-SHA-256,SCRAM-SHA-512", "sasl.login.timeout.ms": strconv.Itoa(int(loginTimeout.Milliseconds())),
	})
	users := &usersTest{tester: t, credentials: []credential{t.user}}
	t.takeSteps(30, append(steps, users.steps()...)...)
	if len(t.running()) == 1 {
		users.alter()
		t.restart()
		t.takeSteps(4, step{1, users.describe}, step{1, users.logInBySCRAM})
	}
}

// apiVersions needs no login. A version that is too new is answered in version 0, so that its client can fall back (KIP-511).
func (t *tester) apiVersions() {
	c, request := t.dial(oneOf(t, t.running()...)), kmsg.NewPtrApiVersionsRequest()
	defer c.socket.Close()
	request.Version, request.ClientSoftwareName, request.ClientSoftwareVersion = t.version(kmsg.ApiVersions), "quipu-sim", "1.0"
	refused, own := kmsg.NewPtrApiVersionsResponse(), served[kmsg.ApiVersions]
	switch t.Rand().IntN(8) {
	case 0:
		request.Version = own[1] + 1
		c.send(request)
		request.Version, refused.ErrorCode = 0, kerr.UnsupportedVersion.Code
		refused.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MinVersion: own[0], MaxVersion: own[1]}}
		c.compare(request, c.receive(request, 0), refused)
		return
	case 1:
		*oneOf(t, &request.ClientSoftwareName, &request.ClientSoftwareVersion) = oneOf(t, "", "a b", "-a")
		request.Version, refused.ErrorCode = t.versionFrom(kmsg.ApiVersions, 3), kerr.InvalidRequest.Code
	case 2, 3: // The client says which node it meant to reach (KIP-1242).
		id := t.anyConn().mustSucceed(&kmsg.DescribeClusterRequest{}).(*kmsg.DescribeClusterResponse).ClusterID
		request.Version, request.ClusterID, request.NodeID = 5, oneOf(t, &id, &id, new("another"), nil), oneOf(t, c.to, c.to, 99, -1)
		if (request.ClusterID == nil) != (request.NodeID == -1) {
			refused.ErrorCode = kerr.InvalidRequest.Code
		} else if request.ClusterID != nil && (*request.ClusterID != id || request.NodeID != c.to) {
			refused.ErrorCode = kerr.RebootstrapRequired.Code
		}
	}
	if refused.ErrorCode != 0 {
		c.expect(request, refused)
		return
	}
	got := c.ask(request).(*kmsg.ApiVersionsResponse)
	got.ApiKeys = slices.DeleteFunc(got.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { _, known := served[kmsg.Key(api.ApiKey)]; return !known })
	want := *got
	want.ErrorCode, want.ApiKeys = 0, nil
	for _, api := range slices.Sorted(maps.Keys(served)) {
		listed := kmsg.ApiVersionsResponseApiKey{ApiKey: api.Int16(), MinVersion: served[api][0], MaxVersion: served[api][1]}
		if api == kmsg.Produce {
			listed.MinVersion = 0 // or librdkafka would not compress
		}
		want.ApiKeys = append(want.ApiKeys, listed)
	}
	c.compare(request, got, &want)
	if request.Version >= 3 && !slices.ContainsFunc(got.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel == 2 && got.FinalizedFeaturesEpoch >= 0
	}) {
		c.wrong(request, "the features of epoch %d are %+v, and should have transaction.version 2", got.FinalizedFeaturesEpoch, got.FinalizedFeatures)
	}
}

// sendUnreadable sends what can get no answer. The node must close the connection.
func (t *tester) sendUnreadable() {
	c := t.anyConn()
	api := oneOf(t, slices.Sorted(maps.Keys(served))...)
	if api == kmsg.ApiVersions {
		api = kmsg.Produce
	}
	request := api.Request()
	request.SetVersion(t.version(api))
	frame, cause := formatter.AppendRequest(nil, request, 1), api.Name()
	const atKey, atVersion = 4, 6
	switch t.Rand().IntN(6) {
	case 0, 1:
		binary.BigEndian.PutUint16(frame[atVersion:], uint16(oneOf(t, served[api][0]-1, served[api][1]+1)))
		cause += " of a version that is not served"
	case 2:
		binary.BigEndian.PutUint16(frame[atKey:], oneOf(t, uint16(kmsg.LeaderAndISR), 30_000))
		cause = "a request of an API that is not served"
	case 3:
		frame, cause = frame[:t.between(atVersion, atVersion+10)], cause+" with half a header"
	case 4:
		fetch := kmsg.NewPtrFetchRequest()
		fetch.Version, fetch.ReplicaID, fetch.IsolationLevel = 12, -1, 2
		frame = formatter.AppendRequest(nil, oneOf[kmsg.Request](t, fetch, &kmsg.ListOffsetsRequest{Version: 2, IsolationLevel: 2}), 1)
		cause = "a request with an unknown isolation level"
	case 5:
		frame, cause = formatter.AppendRequest(nil, &kmsg.DescribeClusterRequest{}, 1), "a DescribeCluster of over 64 KiB"
		frame = append(frame, make([]byte, 64<<10)...)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-atKey))
	c.socket.Write(frame)
	c.expectClosed(cause)
	if t.audit.causes[unreadable] = true; !strings.Contains(cause, "isolation level") {
		t.expectLogged(c.to, "closed a connection")
	}
}

// pipeline sends a request that has to wait, with others behind it. The answers must come in order.
func (t *tester) pipeline() {
	c := t.anyConn()
	requests := shuffled(t, []kmsg.Request{
		&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: ofBroker}}},
		&kmsg.ApiVersionsRequest{}, &kmsg.ProduceRequest{Version: 3, Acks: 1}, &kmsg.DescribeClusterRequest{}, &kmsg.ListPartitionReassignmentsRequest{},
	})
	for _, request := range requests {
		c.send(request)
	}
	for _, request := range requests {
		c.receive(request, 0)
	}
}

func (t *tester) describeClientQuotas() {
	t.anyConn().expect(&kmsg.DescribeClientQuotasRequest{Version: t.version(kmsg.DescribeClientQuotas)}, &kmsg.DescribeClientQuotasResponse{})
}

// fetchAsReplica claims to be a follower, which would be shown records that are not committed.
func (t *tester) fetchAsReplica() {
	request := kmsg.NewPtrFetchRequest()
	if request.Version, request.ReplicaID = t.versionFrom(kmsg.Fetch, 7), oneOf[int32](t, 0, 2); request.Version >= 15 {
		request.ReplicaState.ID = request.ReplicaID
	}
	t.anyConn().expect(request, &kmsg.FetchResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code})
}

// useSecurityThatIsOff asks a node that does not authenticate for a login or for ACLs, which would protect nothing.
func (t *tester) useSecurityThatIsOff() {
	c, disabled := t.anyConn(), kerr.SecurityDisabled.Code
	c.expect(&kmsg.SASLHandshakeRequest{Version: t.version(kmsg.SASLHandshake), Mechanism: mechanisms[0]}, &kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
	c.expect(&kmsg.SASLAuthenticateRequest{}, &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.IllegalSaslState.Code})
	c.expect(&kmsg.DescribeACLsRequest{Version: 1}, &kmsg.DescribeACLsResponse{ErrorCode: disabled})
	c.expect(&kmsg.CreateACLsRequest{Version: 1, Creations: []kmsg.CreateACLsRequestCreation{{}}}, &kmsg.CreateACLsResponse{Results: []kmsg.CreateACLsResponseResult{{ErrorCode: disabled}}})
	c.expect(&kmsg.DeleteACLsRequest{Version: 1, Filters: []kmsg.DeleteACLsRequestFilter{{}}}, &kmsg.DeleteACLsResponse{Results: []kmsg.DeleteACLsResponseResult{{ErrorCode: disabled}}})
}

// produceLargeRequest sends one that is large for its records, which is answered, and one with more parts than the limit.
func (t *tester) produceLargeRequest() {
	const maxParts = 200_000
	w := write{target: target{topic: "absent", id: [16]byte{1}}, encoded: make([]byte, maxParts)}
	for _, version := range []int16{3, 9, 13} {
		request := produceRequest(version, 1, []write{w, w})
		request.TransactionID = oneOf(t, nil, new("id"))
		t.anyConn().ask(request)
	}
	// The topic's list of partitions, which ends this version's request, becomes maxParts without records.
	c, request := t.anyConn(), produceRequest(8, 1, []write{w})
	request.Topics[0].Partitions = nil
	frame := formatter.AppendRequest(nil, request, 1)
	frame = append(binary.BigEndian.AppendUint32(frame[:len(frame)-4], maxParts), make([]byte, 8*maxParts)...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	c.socket.Write(frame)
	c.expectClosed("a Produce with more than 200,000 parts")
	t.audit.causes[unreadable] = true
}

// readSlowly sends many requests before it reads an answer, on a narrow network. One of them is large. All must be answered, in order.
func (t *tester) readSlowly() {
	network := t.World().Network()
	window := network.Window
	defer func() { network.Window = window }()
	network.Window = 500
	c := t.dial(oneOf(t, t.running()...))
	defer c.socket.Close()
	if t.user.name != "" {
		c.logIn(t.user, true)
	}
	requests := slices.Repeat([]kmsg.Request{&kmsg.DescribeClusterRequest{}}, 30)
	requests[t.Rand().IntN(len(requests))] = &kmsg.ListPartitionReassignmentsRequest{Topics: []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: "absent", Partitions: make([]int32, 2100)}}}
	c.socket.Pause(true)
	for _, request := range requests {
		c.send(request)
	}
	t.Sleep(Prompt)
	c.socket.Pause(false)
	for _, request := range requests {
		c.receive(request, 0)
	}
}
