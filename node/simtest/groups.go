package simtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/cluster/meta"
	"quipu/sim/cluster"
	"quipu/sim/report"
	"quipu/sim/world"
)

// askTimeout is how long a coordinator gets to answer a request that need not wait.
const askTimeout = 2 * time.Second

// member names a member of a group. All of a program's clients share one dialer, so a member is known
// only by the requests that name it.
type member struct{ group, id string }

// group is what the program's requests have shown of a group.
type group struct {
	name string
	// join is the last request by which a member joined. Its type tells the group's protocol.
	join kmsg.Request
	// seen has the members' ids in the order of their first requests. The ids themselves may be random.
	seen []string
}

// groups knows the program's groups, and cuts members off. It belongs to the world.
type groups struct {
	nodes   *nodes
	history *history
	all     []*group
	// cutOff has the members that are, each with the connections that it has tried since.
	cutOff map[member][]*conn
}

// memberOf gives the member that a request names, if any.
func memberOf(request kmsg.Request) member {
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		return member{r.Group, r.MemberID}
	case *kmsg.SyncGroupRequest:
		return member{r.Group, r.MemberID}
	case *kmsg.HeartbeatRequest:
		return member{r.Group, r.MemberID}
	case *kmsg.LeaveGroupRequest:
		if len(r.Members) > 0 {
			return member{r.Group, r.Members[0].MemberID}
		}
		return member{r.Group, r.MemberID}
	case *kmsg.OffsetCommitRequest:
		return member{r.Group, r.MemberID}
	case *kmsg.TxnOffsetCommitRequest:
		return member{r.Group, r.MemberID}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return member{r.Group, r.MemberID}
	case *kmsg.ShareGroupHeartbeatRequest:
		return member{r.GroupID, r.MemberID}
	case *kmsg.ShareFetchRequest:
		return member{orEmpty(r.GroupID), orEmpty(r.MemberID)}
	case *kmsg.ShareAcknowledgeRequest:
		return member{orEmpty(r.GroupID), orEmpty(r.MemberID)}
	}
	return member{}
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func isJoin(request kmsg.Request) bool {
	switch r := request.(type) {
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return r.MemberEpoch == 0
	case *kmsg.ShareGroupHeartbeatRequest:
		return r.MemberEpoch == 0
	}
	return request.Key() == kmsg.JoinGroup.Int16()
}

// observe learns of groups and members from a request.
func (gs *groups) observe(e *exchange) {
	g := gs.find(e.member.group)
	if isJoin(e.request) {
		if g == nil {
			g = &group{name: e.member.group}
			gs.all = append(gs.all, g)
		}
		g.join = e.request
	}
	if g != nil && e.member.id != "" && !slices.Contains(g.seen, e.member.id) {
		g.seen = append(g.seen, e.member.id)
	}
}

func (gs *groups) find(name string) *group {
	if i := slices.IndexFunc(gs.all, func(g *group) bool { return g.name == name }); i >= 0 {
		return gs.all[i]
	}
	return nil
}

func (gs *groups) pick(random *rand.Rand) *group {
	if len(gs.all) == 0 {
		return nil
	}
	return gs.all[random.IntN(len(gs.all))]
}

// coordinator is nil while the group has none.
func (gs *groups) coordinator(g *group) *cluster.Node {
	if partition, ok := gs.nodes.coordinatorPartition(meta.OffsetsTopic, g.name); ok {
		return gs.nodes.leader(meta.OffsetsTopic, partition)
	}
	return nil
}

// describe asks the coordinator for the ids of a group's members, and reports whether it has answered.
func (gs *groups) describe(task *world.Task, g *group) (ids []string, answered bool) {
	var request kmsg.Request
	switch g.join.(type) {
	case *kmsg.JoinGroupRequest:
		request = &kmsg.DescribeGroupsRequest{Groups: []string{g.name}}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		request = &kmsg.ConsumerGroupDescribeRequest{Groups: []string{g.name}}
	default:
		request = &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{g.name}}
	}
	response, err := ask[kmsg.Response](task, gs.coordinator(g), 1, request, after(task, askTimeout))
	if err != nil {
		return nil, false
	}
	switch r := response.(type) {
	case *kmsg.DescribeGroupsResponse:
		for _, m := range r.Groups[0].Members {
			ids = append(ids, m.MemberID)
		}
	case *kmsg.ConsumerGroupDescribeResponse:
		for _, m := range r.Groups[0].Members {
			ids = append(ids, m.MemberID)
		}
	case *kmsg.ShareGroupDescribeResponse:
		for _, m := range r.Groups[0].Members {
			ids = append(ids, m.MemberID)
		}
	}
	return ids, !isRetriable(report.ErrorCode(response))
}

// members lists those of the program's that are in a group now and not cut off, the oldest first.
func (gs *groups) members(task *world.Task, g *group) (members []member) {
	present, _ := gs.describe(task, g)
	for _, id := range g.seen {
		if _, cut := gs.cutOff[member{g.name, id}]; !cut && slices.Contains(present, id) {
			members = append(members, member{g.name, id})
		}
	}
	return members
}

// awaitMembers waits for a group to have a member, since a client joins in the background.
func (gs *groups) awaitMembers(task *world.Task, name string) (g *group, members []member, err error) {
	if !waitUntil(task, time.Minute, func() bool {
		if g = gs.find(name); g != nil {
			members = gs.members(task, g)
		}
		return len(members) > 0
	}) {
		err = fmt.Errorf("group %q has had no member for a minute: start a consumer of it first", name)
	}
	return g, members, err
}

// name numbers a group's members in the order in which they joined.
func (gs *groups) name(m member) string {
	return fmt.Sprintf("member %d of group %q", 1+slices.Index(gs.find(m.group).seen, m.id), m.group)
}

func (gs *groups) beginCutOff(m member, when string) {
	gs.history.add(nil, "%s is cut off from its coordinator%s", gs.name(m), when)
	if _, cut := gs.cutOff[m]; !cut {
		gs.cutOff[m] = nil
	}
}

// silenceIfCutOff reports whether a request is from a member that is cut off, and if so silences its connection.
func (gs *groups) silenceIfCutOff(e *exchange) bool {
	tried, cut := gs.cutOff[e.member]
	if cut {
		e.conn.silent, gs.cutOff[e.member] = true, append(tried, e.conn)
	}
	return cut
}

// endCutOff waits until the coordinator has dropped a member, and lets it through again.
func (gs *groups) endCutOff(task *world.Task, m member, healed func() bool) {
	outcome := "reaches its coordinator again"
	for !waitUntil(task, time.Second, healed) {
		if present, answered := gs.describe(task, gs.find(m.group)); answered && !slices.Contains(present, m.id) {
			outcome = "has lost its session, and reaches its coordinator again"
			break
		}
	}
	gs.history.add(nil, "%s %s", gs.name(m), outcome)
	for _, c := range gs.cutOff[m] {
		c.reset()
	}
	delete(gs.cutOff, m)
}
