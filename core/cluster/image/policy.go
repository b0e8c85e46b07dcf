package image

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// The settings that elections depend on are resolved from the image alone, never from a node's own start-up
// values. A leader that took the minimum ISR to be 1 where Apply takes it to be 2 would advance the high
// watermark past a replica that is still in the ELR.
const (
	minISRSetting  = "min.insync.replicas"
	uncleanSetting = "unclean.leader.election.enable"
	// All replicas must agree on this one too. It has another name as a node's setting.
	cachingSetting, cachingDefault = "write.caching", "log.write.caching"
)

// electionPolicy is the effective values of those settings for one topic.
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

// WriteCaching reports whether the topic's high watermark may pass records that are not yet synced.
func (t *Topic) WriteCaching() bool { return t.policy.caching }

// refreshPolicy follows a change of a topic's settings. Under a lower minimum ISR the high watermark may
// advance again, so the ELR must be emptied by the same record. Allowing unclean elections may give a partition
// a leader.
func (t *transition) refreshPolicy(topic *Topic) {
	if policy := t.image.policyFor(topic.Settings); policy != topic.policy {
		topic.policy = policy
		for i := range topic.Partitions {
			t.changePartition(ids.Partition{Topic: topic.ID, Index: int32(i)}, func(pc *partitionChange) { pc.setISR(pc.ISR) })
		}
	}
}

func (t *transition) refreshAllPolicies() {
	t.delta.All = true
	for _, topic := range t.image.TopicList {
		t.refreshPolicy(topic)
	}
}

// PublishStaticSettings makes the controller's start-up values the cluster's, for the settings on which all
// nodes must agree. Each new controller proposes it.
type PublishStaticSettings struct {
	Settings map[string]string `cbor:"1,keyasint,omitempty"`
}

// StaticSettingsOf picks those settings from a node's start-up values, leaving out any that needs a higher
// feature level.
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
