package watch

import (
	"slices"
	"strconv"
	"time"

	"quipu/core/base/feature"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/invariants"
	"quipu/invariants/elections"
)

// checkTimeouts compares the times that the nodes start with against the terms. Few runs last
// long enough for a default to pass, so a wrong one would not show in what a node does.
func (w *Watcher) checkTimeouts(s *settings.Node) {
	for _, timeout := range []struct {
		name  string
		value time.Duration
	}{
		{"broker.heartbeat.interval.ms", s.BrokerHeartbeatInterval}, {"broker.session.timeout.ms", s.BrokerSessionTimeout},
		{"controller.quorum.election.timeout.ms", s.ElectionTimeout}, {"leader.imbalance.check.interval.seconds", s.LeaderImbalanceCheckInterval},
		{"offsets.retention.minutes", s.OffsetsRetention}, {"producer.id.expiration.ms", s.ProducerIDExpiration},
		{"replica.lag.time.max.ms", s.ReplicaLagTimeMax}, {"replica.stale.time.ms", s.ReplicaStaleTime},
	} {
		if want := w.Terms.Duration(timeout.name); timeout.value != want {
			w.noteBrokenRule(invariants.Broken(elections.PromiseSettings, "%s should be %v, but a node takes it to be %v", timeout.name, want, timeout.value))
		}
	}
}

// checkTopicSettings does the same for a topic, as a node resolves its settings when it first hears of it.
func (w *Watcher) checkTopicSettings(node *settings.Node, image *meta.Image, topic *meta.Topic) {
	s := node.Topic(image.Defaults, topic.Settings)
	wrong := func(name string, value any) {
		w.noteBrokenRule(invariants.Broken(elections.PromiseSettings, "%s of %s should be one of %q, but a node takes it to be %v", name, topic.Name, w.Terms.Topic(topic.Name, name), value))
	}
	for _, number := range []struct {
		name  string
		value int64
	}{
		{"delete.retention.ms", s.DeleteRetentionMs}, {"flush.messages", s.FlushMessages}, {"min.compaction.lag.ms", s.MinCompactionLagMs},
		{"retention.bytes", s.RetentionBytes}, {"retention.ms", s.RetentionMs},
	} {
		if !slices.Contains(w.Terms.Numbers(topic.Name, number.name), number.value) {
			wrong(number.name, number.value)
		}
	}
	if unclean := image.AllowsUncleanElection(topic.ID); !w.Terms.MayBe(topic.Name, "unclean.leader.election.enable", strconv.FormatBool(unclean)) {
		wrong("unclean.leader.election.enable", unclean)
	}
	// The first feature level has no write.caching, and the controller publishes the nodes' default only after the upgrade.
	if caching := topic.WriteCaching(); (caching || image.Level() > feature.Initial && !w.Checker.HadInitialLevel()) && !w.Terms.MayBe(topic.Name, "write.caching", strconv.FormatBool(caching)) {
		wrong("write.caching", caching)
	}
}
