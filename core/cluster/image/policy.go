package image

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// The settings that elections depend on. A leader that took the minimum ISR to
// be 1 where Apply takes it to be 2 would commit records past a replica that is
// still called eligible. So both are resolved from the image alone.
const (
	minISRSetting  = "min.insync.replicas"
	uncleanSetting = "unclean.leader.election.enable"
	// All replicas must agree on this one too. It has another name as a node's setting.
	cachingSetting, cachingDefault = "write.caching", "log.write.caching"
)

// electionPolicy is those settings for one topic.
type electionPolicy struct {
	configuredMinISR int // 0 for a majority
	unclean          bool
	caching          bool
}

func (p electionPolicy) minISR(replicas int) int {
	if p.configuredMinISR == 0 {
		return replicas/2 + 1
	}
	return min(p.configuredMinISR, replicas)
}

func (im *Image) policyFor(own map[string]string) electionPolicy {
	value := func(name, nodeName string) string {
		return strings.TrimSpace(cmp.Or(own[name], im.Defaults[nodeName], im.StaticSettings[nodeName]))
	}
	minimum, _ := strconv.Atoi(value(minISRSetting, minISRSetting)) // checked when it was stored; 0 if unset
	return electionPolicy{
		configuredMinISR: minimum,
		unclean:          strings.EqualFold(value(uncleanSetting, uncleanSetting), "true"),
		caching:          strings.EqualFold(value(cachingSetting, cachingDefault), "true"),
	}
}

// WriteCaching reports whether the topic's records may be committed before they are synced.
func (t *Topic) WriteCaching() bool { return t.policy.caching }

// refreshPolicy acts on a topic's settings. A lower minimum may set the high
// watermark moving, and so must end eligibility in the same step. Allowing
// unclean elections may give a partition a leader.
func (t *transition) refreshPolicy(topic *Topic) {
	if policy := t.image.policyFor(topic.Settings); policy != topic.policy {
		topic.policy = policy
		for i := range topic.Partitions {
			t.changePartition(ids.Partition{Topic: topic.ID, Index: int32(i)}, func(d *partitionChange) { d.setISR(d.ISR) })
		}
	}
}

func (t *transition) refreshAllPolicies() {
	t.delta.All = true
	for _, topic := range t.image.TopicList {
		t.refreshPolicy(topic)
	}
}

// PublishStaticSettings makes a controller's start-up values the cluster's, for the settings
// on which all nodes must agree.
type PublishStaticSettings struct {
	Settings map[string]string `cbor:"1,keyasint,omitempty"`
}

// StaticSettingsOf picks those settings from what a node was started with, as far as the cluster's level has them.
func (im *Image) StaticSettingsOf(node *settings.Node) map[string]string {
	shared := map[string]string{}
	for _, name := range []string{minISRSetting, uncleanSetting, cachingDefault} {
		if value, ok := node.Started().Values[name]; ok && settings.Nodes.Level(name, value) <= im.Level() {
			shared[name] = value
		}
	}
	return shared
}

func (r *PublishStaticSettings) apply(t *transition) error {
	if !maps.Equal(r.Settings, t.image.StaticSettings) {
		t.image.StaticSettings = r.Settings
		t.refreshAllPolicies()
	}
	return nil
}
