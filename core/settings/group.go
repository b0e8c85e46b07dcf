package settings

import (
	"cmp"
	"time"
)

// Group is the settings of a group that uses the consumer protocol (KIP-848),
// resolved. In the classic protocol each member brings its own.
type Group struct {
	SessionTimeout, HeartbeatInterval time.Duration
}

// Groups has the settings that a group can have of its own.
var Groups = newTable("group", []row[Group]{
	honoured("consumer.session.timeout.ms", ints(1), "45000", func(g *Group) any { return &g.SessionTimeout },
		"A member of the consumer protocol that is silent for this long is removed.").from("group.consumer.session.timeout.ms"),
	honoured("consumer.heartbeat.interval.ms", ints(1), "5000", func(g *Group) any { return &g.HeartbeatInterval },
		"How often a member of the consumer protocol is told to send a heartbeat.").from("group.consumer.heartbeat.interval.ms"),
	refused[Group]("consumer.assignment.interval.ms", "A new assignment is worked out as soon as it is needed.").from("group.consumer.assignment.interval.ms"),
})

// Group resolves a group's settings from its own, which may be nil.
func (n *Node) Group(overrides map[string]string) *Group {
	return Groups.resolve(Layers{{FromGroup, overrides}, n.Started()})
}

// CheckGroupSettings checks all of a group's own settings: each alone, together,
// and against the node's bounds.
func (n *Node) CheckGroupSettings(overrides map[string]string) error {
	if err := Groups.checkAll(overrides); err != nil {
		return err
	}
	g := n.Group(overrides)
	session, heartbeat := span{"consumer.session.timeout.ms", g.SessionTimeout}, span{"consumer.heartbeat.interval.ms", g.HeartbeatInterval}
	if overrides == nil {
		session.name, heartbeat.name = "group."+session.name, "group."+heartbeat.name
	}
	return cmp.Or(
		span{"group.consumer.min.session.timeout.ms", n.ConsumerMinSessionTimeout}.atMost(session),
		session.atMost(span{"group.consumer.max.session.timeout.ms", n.ConsumerMaxSessionTimeout}),
		span{"group.consumer.min.heartbeat.interval.ms", n.ConsumerMinHeartbeatInterval}.atMost(heartbeat),
		heartbeat.atMost(span{"group.consumer.max.heartbeat.interval.ms", n.ConsumerMaxHeartbeatInterval}),
		heartbeat.below(session),
	)
}
