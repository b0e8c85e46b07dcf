package coordinators

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A client gives up on a request that is never answered, and goes on. So only the node's own end shows that one was forgotten.

// resignTime is how long a node may run, after it has ceased to lead, until it has failed the requests that were waiting.
const resignTime = 100 * time.Millisecond

// isWaiting reports whether a call has been given to its coordinator, and is not answered.
func (call *Call) isWaiting() bool {
	return call.Immediate && !call.Restricted && call.Response == nil && !call.closed && len(call.subjects) == 1
}

// checkNoneForgotten looks for a request that waits at a node which does not coordinate its group.
func (c *Checker) checkNoneForgotten(n *node) {
	for _, call := range n.open {
		if !call.isWaiting() || confirmsLeadership(call.Request) || n.ranFor < call.ranFor+patternTime {
			continue
		}
		s := call.subjects[0]
		if l := s.shard.latest[n.id]; l == nil || l.ended() && n.ranFor > l.endedRanFor+resignTime || l.first > call.turn+1 && call.ranFor+resignTime < l.beganRanFor && n.ranFor > l.beganRanFor+patternTime {
			c.broken(PromiseAnswered, "node %d has not answered a %s for group %q that arrived at %v, and does not lead %s in the epoch that it did then",
				n.id, kmsg.NameForKey(call.Request.Key()), s.name, call.arrived, s.shard.name)
		}
	}
}

// whatIsHeldInVain names a JoinGroup or a SyncGroup that arrived before a time by which all was committed, and that has nothing to wait for.
func (s *shard) whatIsHeldInVain(l *leadership, by time.Duration) string {
	type request struct {
		key           int16
		group, member string
	}
	held := map[request]bool{}
	for _, call := range l.node.open {
		if !call.isWaiting() || call.subjects[0].shard != s || call.turn < l.loadedTurn || call.arrived >= by || s.groups[call.subjects[0].name].foreign {
			continue
		}
		name := call.subjects[0].name
		g, at, waits := s.groups[name].states.latest(), request{key: call.Request.Key(), group: name}, true
		switch r := call.Request.(type) {
		case *kmsg.JoinGroupRequest:
			at.member, waits = r.MemberID, g.State == statePreparing && (r.MemberID == "" || g.members[r.MemberID] != nil)
		case *kmsg.SyncGroupRequest:
			at.member, waits = r.MemberID, g.State == stateCompleting && r.Generation == g.Epoch && r.MemberID != g.Leader && g.members[r.MemberID] != nil
		}
		if !waits || at.member != "" && held[at] {
			return fmt.Sprintf("it holds a %s of member %q of group %q that arrived at %v. The group is %s in generation %d, and that it holds another is %t",
				kmsg.NameForKey(at.key), at.member, name, call.arrived, g.State, g.Epoch, held[at])
		}
		held[at] = true
	}
	return ""
}
