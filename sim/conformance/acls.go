package conformance

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	onTopic, onGroup, onCluster, onTransaction = kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeCluster, kmsg.ACLResourceTypeTransactionalId

	opAll, opRead, opWrite, opCreate    = kmsg.ACLOperationAll, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate
	opDelete, opAlter, opDescribe       = kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe
	opDescribeConfigs, opAlterConfigs   = kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs
	opClusterAction, opIdempotentWrite  = kmsg.ACLOperationClusterAction, kmsg.ACLOperationIdempotentWrite
	literal, prefixed, allow, deny      = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed, kmsg.ACLPermissionTypeAllow, kmsg.ACLPermissionTypeDeny
	clusterName, guestName, absentTopic = "kafka-cluster", "guest", "t-absent"
)

// operationsOn lists what can be done to each kind of resource.
var operationsOn = map[kmsg.ACLResourceType][]kmsg.ACLOperation{
	onTopic:       {opRead, opWrite, opCreate, opDelete, opAlter, opDescribe, opDescribeConfigs, opAlterConfigs},
	onGroup:       {opRead, opDelete, opDescribe, opDescribeConfigs, opAlterConfigs},
	onCluster:     {opCreate, opAlter, opDescribe, opClusterAction, opDescribeConfigs, opAlterConfigs, opIdempotentWrite},
	onTransaction: {opWrite, opDescribe},
}

// resourceNames are those of the two topics, the two groups and the two transactional ids.
var resourceNames = []string{"t-a", "t-b"}

// ownHosts take in the client, and otherHosts do not.
var ownHosts, otherHosts = []string{"*", clientHost, "127.0.0.0/30"}, []string{"127.0.0.2", "127.0.1.0/24", "::1"}

type acl struct {
	kind                  kmsg.ACLResourceType
	pattern               kmsg.ACLResourcePatternType
	name, principal, host string
	operation             kmsg.ACLOperation
	permission            kmsg.ACLPermissionType
}

func (a acl) covers(kind kmsg.ACLResourceType, name string) bool {
	return a.kind == kind && (a.pattern == literal && (a.name == name || a.name == "*") || a.pattern == prefixed && strings.HasPrefix(name, a.name))
}

// aclTest is the model of the ACLs, which a super user changes and a guest is held to.
type aclTest struct {
	*tester
	acls     []acl
	guest    *conn
	topicIDs map[string][16]byte
}

func testACLs(t *tester) {
	t.user = credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}
	t.startCluster(1, false, map[string]string{
		"sasl.enabled.mechanisms": mechanisms[1], "super.users": "User:admin", "allow.everyone.if.no.acl.found": strconv.FormatBool(t.chance(5)),
	})
	m := &aclTest{tester: t, topicIDs: map[string][16]byte{}}
	for _, name := range resourceNames {
		m.topicIDs[name] = t.createTopic(name, 1, []int32{1}, nil)
	}
	guest := credential{name: guestName, password: "guest", mechanism: 1, iterations: minIterations}
	t.anyConn().mustSucceed(&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{guest.upsertion()}})
	for round := range 6 {
		m.create(int(t.between(4, 24)))
		if round == 3 && t.chance(2) {
			t.restart()
			m.guest = nil
		}
		if m.guest == nil {
			t.coordinator(0)
			t.coordinator(1)
			m.guest = t.dial(1)
			m.guest.logIn(guest, true)
		}
		m.describe()
		for _, try := range shuffled(t, m.attempts())[:30] {
			try()
		}
		oneOf(t, m.listTopics, m.listTopics, m.listGroups, m.listTransactions, m.describeConsumerGroup, m.describeShareGroup, m.validateTopic, m.takeOverSession)()
		m.delete()
	}
}

// may is Kafka's rule for the guest: some ACL allows the operation, or one that implies it, and none denies it.
func (m *aclTest) may(operation kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) bool {
	implying := map[kmsg.ACLOperation][]kmsg.ACLOperation{opDescribe: {opRead, opWrite, opDelete, opAlter}, opDescribeConfigs: {opAlterConfigs}}[operation]
	var covered, allowed bool
	for _, a := range m.acls {
		if !a.covers(kind, name) {
			continue
		}
		if covered = true; a.principal != "User:"+guestName && a.principal != "User:*" || !slices.Contains(ownHosts, a.host) {
			continue
		}
		named := a.operation == operation || a.operation == opAll
		if named && a.permission == deny {
			return false
		}
		allowed = allowed || a.permission == allow && (named || slices.Contains(implying, a.operation))
	}
	return allowed || !covered && m.settings["allow.everyone.if.no.acl.found"] == "true"
}

func (m *aclTest) drawACL() acl {
	a := acl{kind: oneOf(m.tester, onTopic, onTopic, onTopic, onGroup, onGroup, onCluster, onCluster, onTransaction), pattern: literal, name: clusterName, host: "*"}
	a.principal, a.permission = "User:"+oneOf(m.tester, guestName, guestName, guestName, guestName, "*", "guest2"), oneOf(m.tester, allow, allow, allow, allow, allow, deny)
	if a.operation = oneOf(m.tester, operationsOn[a.kind]...); m.chance(20) {
		a.operation = opAll
	}
	if a.kind != onCluster {
		if a.name = oneOf(m.tester, "t-a", "t-a", "t-b", "t-", "*", absentTopic); m.chance(3) {
			a.pattern, a.name = prefixed, oneOf(m.tester, "t", "t-", "t-a", "t-b", "t-aa", "s")
		}
	}
	if m.chance(4) {
		a.host = oneOf(m.tester, slices.Concat(ownHosts, otherHosts)...)
	}
	return a
}

// create adds ACLs, among which a few are not valid.
func (m *aclTest) create(count int) {
	request, want := &kmsg.CreateACLsRequest{Version: m.version(kmsg.CreateACLs)}, &kmsg.CreateACLsResponse{}
	for range count {
		a, result := m.drawACL(), kmsg.CreateACLsResponseResult{}
		if m.chance(10) {
			oneOf(m.tester, func() { a.kind = kmsg.ACLResourceTypeAny }, func() { a.pattern = kmsg.ACLResourcePatternTypeMatch }, func() { a.name = "" },
				func() { a.operation = kmsg.ACLOperationAny }, func() { a.permission = kmsg.ACLPermissionTypeAny }, func() { a.principal = oneOf(m.tester, guestName, "User:") },
				func() { a.host = "localhost" }, func() { a.kind, a.name = onCluster, "t-a" })()
			result.ErrorCode = kerr.InvalidRequest.Code
		} else if !slices.Contains(m.acls, a) {
			m.acls = append(m.acls, a)
		}
		want.Results = append(want.Results, result)
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: a.name, Principal: a.principal, Host: a.host, Operation: a.operation, PermissionType: a.permission,
		})
	}
	m.anyConn().expect(request, want)
}

// drawFilter draws a filter that fixes some of an ACL's fields, and gives the ACLs that it selects.
func (m *aclTest) drawFilter() (f kmsg.DeleteACLsRequestFilter, selected []acl) {
	like := oneOf(m.tester, append(m.acls, m.drawACL())...)
	f = kmsg.DeleteACLsRequestFilter{
		ResourceType: oneOf(m.tester, kmsg.ACLResourceTypeAny, like.kind), ResourceName: oneOf(m.tester, nil, &like.name),
		ResourcePatternType: oneOf(m.tester, kmsg.ACLResourcePatternTypeAny, kmsg.ACLResourcePatternTypeMatch, like.pattern),
		Principal:           oneOf(m.tester, nil, nil, &like.principal), Host: oneOf(m.tester, nil, nil, &like.host),
		Operation: oneOf(m.tester, kmsg.ACLOperationAny, kmsg.ACLOperationAny, like.operation), PermissionType: oneOf(m.tester, kmsg.ACLPermissionTypeAny, like.permission),
	}
	for _, a := range m.acls {
		named := (f.ResourceName == nil || a.name == like.name) && (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || a.pattern == like.pattern)
		if f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch {
			named = f.ResourceName == nil || a.covers(a.kind, like.name)
		}
		if named && (f.ResourceType != like.kind || a.kind == like.kind) && (f.Principal == nil || a.principal == like.principal) && (f.Host == nil || a.host == like.host) &&
			(f.Operation != like.operation || a.operation == like.operation) && (f.PermissionType != like.permission || a.permission == like.permission) {
			selected = append(selected, a)
		}
	}
	return f, selected
}

func (m *aclTest) describe() {
	f, selected := m.drawFilter()
	want := &kmsg.DescribeACLsResponse{}
	for _, a := range selected {
		i := slices.IndexFunc(want.Resources, func(r kmsg.DescribeACLsResponseResource) bool {
			return r.ResourceType == a.kind && r.ResourcePatternType == a.pattern && r.ResourceName == a.name
		})
		if i < 0 {
			i, want.Resources = len(want.Resources), append(want.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: a.name})
		}
		want.Resources[i].ACLs = append(want.Resources[i].ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: a.principal, Host: a.host, Operation: a.operation, PermissionType: a.permission})
	}
	m.anyConn().expect(&kmsg.DescribeACLsRequest{
		Version: m.version(kmsg.DescribeACLs), ResourceType: f.ResourceType, ResourcePatternType: f.ResourcePatternType, ResourceName: f.ResourceName,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}, want)
}

// delete sends several filters, which may overlap. One may be invalid.
func (m *aclTest) delete() {
	request, want := &kmsg.DeleteACLsRequest{Version: m.version(kmsg.DeleteACLs)}, &kmsg.DeleteACLsResponse{}
	var gone []acl
	for range 3 {
		f, selected := m.drawFilter()
		result := kmsg.DeleteACLsResponseResult{}
		if m.chance(10) {
			f.Operation, selected, result.ErrorCode = kmsg.ACLOperationUnknown, nil, kerr.InvalidRequest.Code
		}
		for _, a := range selected {
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: a.name, Principal: a.principal, Host: a.host, Operation: a.operation, PermissionType: a.permission,
			})
		}
		request.Filters, want.Results, gone = append(request.Filters, f), append(want.Results, result), append(gone, selected...)
	}
	m.acls = slices.DeleteFunc(m.acls, func(a acl) bool { return slices.Contains(gone, a) })
	m.anyConn().expect(request, want)
}
