package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/coordinator/group/pattern"
	"quipu/core/env"
	"quipu/core/protocol/auth"
)

func matching(text string) func(*beat) {
	return func(q *beat) { q.SubscribedTopicNames, q.SubscribedTopicRegex = nil, &text }
}

func inGroup(id string) func(*beat) { return func(q *beat) { q.Group = id } }

// addTopics puts topics of one partition in the catalog.
func (r *rig) addTopics(format string, count int) {
	r.wait(moment)
	for i := range count {
		r.topics.Put(catalog.Topic{ID: ids.Topic{0, format[0], byte(i), byte(i >> 8), byte(i >> 16)}, Name: fmt.Sprintf(format, i), Partitions: 1})
	}
	r.machine.Do(r.patterns.OnTopicsCreated)
}

// slowJobs makes each job take a tenth of a second.
type slowJobs struct{ clock env.Clock }

func (s slowJobs) Run(job func(env.FS), done func()) {
	s.clock.After(100*time.Millisecond, func() { job(nil); done() })
}

func (r *rig) slowDownPatterns() {
	e := r.env
	e.Disk = slowJobs{e.Clock}
	r.patterns = pattern.NewMatcher(e, r.topics, r.memory)
	r.failOver()
}

// costly matches the names that end in 7, at some twenty for each job.
var costly = strings.Repeat("(.*){1000}", 4) + "7"

func TestACostlyPatternDelaysOnlyItsOwnGroupAndSurvivesAFailoverWithoutARebalance(t *testing.T) {
	r := newRig(t)
	r.slowDownPatterns()
	r.addTopics("company.department.service.events.topic-%d", 60)
	slow, quick := r.consumerMember("slow", matching(costly)), r.consumerMember("quick", matching(".*-1.?"), inGroup("other"))
	r.code("the costly join", slow.beat(), nil)
	r.code("the ordinary join", quick.beat(), nil)
	r.equal("partitions at once", []int{len(slow.partitions()), len(quick.partitions())}, []int{0, 11})
	r.groupsAre("g consumer Assigning", "other consumer Stable")
	r.wait(time.Second)
	r.settle([]*consumerMember{slow}, 6)

	before := slow.epoch
	r.failOver()
	for range 8 {
		r.code("heartbeat", slow.beat(), nil)
		r.equal("epoch and partitions", []any{slow.epoch, len(slow.partitions())}, []any{before, 6})
		r.wait(100 * time.Millisecond)
	}
}

func TestAPatternMatchesOnlyWhatTheMembersACLsShowAndFollowsThem(t *testing.T) {
	r := newRig(t)
	policy := &auth.Policy{ACLs: func() auth.ACLs { return r.image.Access.ACLs }}
	r.UsePolicy(policy)
	r.setTopic("t-secret", 2, 6)
	rule := func(user, topic, host string, permission kmsg.ACLPermissionType) auth.ACL {
		return auth.ACL{
			Kind: kmsg.ACLResourceTypeTopic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Name: topic,
			Principal: user, Host: host, Operation: auth.Describe, Permission: permission,
		}
	}
	allow := func(user, topic string) auth.ACL {
		return rule(user, topic, auth.Wildcard, kmsg.ACLPermissionTypeAllow)
	}
	add := func(acls ...auth.ACL) { r.image.Access.ACLs = r.image.Access.ACLs.With(acls...) }
	as := func(user string) func(*beat) { return func(*beat) { r.caller = policy.Caller(user, "host") } }
	add(allow("User:ann", "t"), allow("User:bob", "t"))
	ann, bob := r.consumerMember("ann", matching("t.*"), as("User:ann")), r.consumerMember("bob", matching("t.*"), as("User:bob"))
	group := []*consumerMember{ann, bob}
	r.settle(group, 2, 2)

	add(allow("User:bob", "t-secret"))
	r.settle(group, 4, 6)
	before := ann.epoch
	r.compactAndFailOver()
	r.settle(group, 4, 6)
	add(allow("User:eve", "t-secret"), rule("User:bob", "t-secret", "10.0.0.1", kmsg.ACLPermissionTypeDeny))
	r.settle(group, 4, 6)
	r.equal("epoch after a failover, and ACLs for others", ann.epoch, before)

	add(rule("User:bob", "t-secret", "host", kmsg.ACLPermissionTypeDeny))
	r.settle(group, 2, 2)
	r.code("leave", ann.beat(epoch(-1)), nil)
	r.code("leave", bob.beat(epoch(-1)), nil)
	r.code("delete", r.deleteGroup(), nil)
	r.equal("memory", r.memory.Used(), int64(0))
}

func TestAGroupWhosePatternsMatchTooMuchTogetherRefusesTheNext(t *testing.T) {
	r := newRig(t)
	r.addTopics("topic-%d", 2000)
	// Most of them share one subscription, which costs the assignor as much as many would.
	code := int16(0)
	for i := 0; code == 0 && i < 1100; i++ {
		code = r.consumerMember(fmt.Sprint("member-", i), matching(fmt.Sprint("topic-.*|", min(i, 20)))).beat()
	}
	r.code("the last join", code, kerr.GroupMaxSizeReached)
}
