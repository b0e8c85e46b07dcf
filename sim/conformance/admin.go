package conformance

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxIDBytes is the limit on the id of a group or a member.
const maxIDBytes = 2048

// requireLogins has the cluster that is started next authenticate. The usual connections are a super user's, and it returns another user.
func (t *tester) requireLogins() credential {
	t.user = credential{name: "admin", password: "first", mechanism: 1, iterations: minIterations}
	t.guest = credential{name: guestName, password: "guest", mechanism: 1, iterations: minIterations}
	if t.extraSettings == nil {
		t.extraSettings = map[string]string{}
	}
	t.extraSettings["sasl.enabled.mechanisms"], t.extraSettings["super.users"] = mechanisms[1], "User:admin"
	return t.guest
}

// grant adds an ACL for the guest, and returns what removes it.
func (t *tester) grant(kind kmsg.ACLResourceType, name string, operation kmsg.ACLOperation, permission kmsg.ACLPermissionType) (revoke func()) {
	return t.addACL(acl{kind, literal, name, "User:" + guestName, "*", operation, permission})
}

func (t *tester) addACL(a acl) (remove func()) {
	t.anyConn().mustSucceed(&kmsg.CreateACLsRequest{Version: 1, Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: a.name, Principal: a.principal, Host: a.host, Operation: a.operation, PermissionType: a.permission,
	}}})
	return func() {
		t.anyConn().mustSucceed(&kmsg.DeleteACLsRequest{Version: 1, Filters: []kmsg.DeleteACLsRequestFilter{{
			ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: &a.name, Principal: &a.principal, Host: &a.host, Operation: a.operation, PermissionType: a.permission,
		}}})
	}
}

func alterationOf(r configResource, configs map[string]string) *kmsg.IncrementalAlterConfigsRequest {
	asked := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, name := range sortedKeys(configs) {
		asked.Configs = append(asked.Configs, configEdit{Name: name, Value: new(configs[name])})
	}
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{asked}}
}

// setConfigs sets some, on every node by the time it returns.
func (t *tester) setConfigs(r configResource, configs map[string]string) {
	t.anyConn().mustSucceed(alterationOf(r, configs))
	t.settle()
}

// groupCoordinator is [tester.coordinator] for groups, once that has been called.
func (t *tester) groupCoordinator() *conn {
	return t.conn(int32(t.image().Topic("__consumer_offsets").Partitions[0].Leader))
}

// restartAndLoad kills the nodes, and waits until the groups are loaded again.
func (t *tester) restartAndLoad() {
	t.killAll(!t.chance(4))
	t.settle()
	t.coordinator(0)
}

// steadyHardware is so fast that even the slowest packet or fsync is far within the [margin].
func (t *tester) steadyHardware() {
	t.World().Network().Latency = 10 * time.Microsecond
	for _, n := range t.cluster.Nodes {
		n.DiskTime, n.TurnTime = time.Microsecond, time.Microsecond
	}
}
