package settings

import "time"

// Group is the settings of a group, resolved. In the classic protocol each member brings its own.
type Group struct {
	// These two are for the consumer protocol (KIP-848).
	SessionTimeout, HeartbeatInterval time.Duration

	Share Share
}

// Groups has the settings that a group can have of its own.
var Groups = newTable("group", append([]row[Group]{
	honoured("consumer.session.timeout.ms", ints(1), "45000", func(g *Group) any { return &g.SessionTimeout },
		"A member of the consumer protocol that is silent for this long is removed.").from("group.consumer.session.timeout.ms"),
	honoured("consumer.heartbeat.interval.ms", ints(1), "5000", func(g *Group) any { return &g.HeartbeatInterval },
		"How often a member of the consumer protocol is told to send a heartbeat.").from("group.consumer.heartbeat.interval.ms"),
	noEffect[Group]("consumer.assignment.interval.ms", ints(0), "1000", assignsAtOnce).from("group.consumer.assignment.interval.ms").within(PerNode),
}, shareRows...))

const assignsAtOnce = "A new assignment is worked out as soon as it is needed."

// Group resolves a group's settings from its own, which may be nil.
func (n *Node) Group(overrides map[string]string) *Group {
	g := Groups.resolve(Layers{{FromGroup, overrides}, n.Started()})
	g.Share.applyUnsetDefaults(overrides)
	return g
}

// CheckGroupSettings checks all of a group's own settings: each alone, together,
// and against the node's bounds.
func (n *Node) CheckGroupSettings(overrides map[string]string) error {
	return append(checkEach(overrides, Groups.Check), Groups.keepRealConflicts(overrides, n.groupConflicts(n.Group(overrides), ""))...).Err()
}

// groupConflicts holds a group's settings to the node's bounds. As a node's settings, their names have a prefix.
func (n *Node) groupConflicts(g *Group, prefix string) (problems Problems) {
	session, heartbeat := namedDuration{prefix + "consumer.session.timeout.ms", g.SessionTimeout}, namedDuration{prefix + "consumer.heartbeat.interval.ms", g.HeartbeatInterval}
	problems.requireAtMost(namedDuration{"group.consumer.min.session.timeout.ms", n.ConsumerMinSessionTimeout}, session)
	problems.requireAtMost(session, namedDuration{"group.consumer.max.session.timeout.ms", n.ConsumerMaxSessionTimeout})
	problems.requireAtMost(namedDuration{"group.consumer.min.heartbeat.interval.ms", n.ConsumerMinHeartbeatInterval}, heartbeat)
	problems.requireAtMost(heartbeat, namedDuration{"group.consumer.max.heartbeat.interval.ms", n.ConsumerMaxHeartbeatInterval})
	problems.requireBelow(heartbeat, session)
	return append(problems, n.shareConflicts(&g.Share, prefix)...)
}
