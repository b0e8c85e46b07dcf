package image

import (
	"cmp"
	"maps"
	"strconv"
	"strings"

	"quipu/core/ids"
	"quipu/core/settings"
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

// policy is those settings for one topic.
type policy struct {
	minimum int // 0 for a majority
	unclean bool
	caching bool
}

func (p policy) minISR(replicas int) int {
	if p.minimum == 0 {
		return replicas/2 + 1
	}
	return min(p.minimum, replicas)
}

func (im *Image) policyFor(own map[string]string) policy {
	value := func(name, nodeName string) string {
		return strings.TrimSpace(cmp.Or(own[name], im.Defaults[nodeName], im.Started[nodeName]))
	}
	minimum, _ := strconv.Atoi(value(minISRSetting, minISRSetting)) // checked when it was stored; 0 if unset
	return policy{
		minimum: minimum,
		unclean: strings.EqualFold(value(uncleanSetting, uncleanSetting), "true"),
		caching: strings.EqualFold(value(cachingSetting, cachingDefault), "true"),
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
			t.edit(ids.Partition{Topic: topic.ID, Index: int32(i)}, func(d *draft) { d.setISR(d.ISR) })
		}
	}
}

func (t *transition) refreshAllPolicies() {
	t.change.All = true
	for _, topic := range t.image.TopicList {
		t.refreshPolicy(topic)
	}
}

// Publish makes a controller's start-up values the cluster's, for the settings
// on which all nodes must agree.
type Publish struct {
	Started map[string]string `cbor:"1,keyasint,omitempty"`
}

// Shared picks those settings from what a node was started with, as far as the cluster's level has them.
func (im *Image) Shared(node *settings.Node) map[string]string {
	shared := map[string]string{}
	for _, name := range []string{minISRSetting, uncleanSetting, cachingDefault} {
		if value, ok := node.Started().Values[name]; ok && settings.Nodes.Level(name, value) <= im.Level() {
			shared[name] = value
		}
	}
	return shared
}

func (r *Publish) apply(t *transition) error {
	if !maps.Equal(r.Started, t.image.Started) {
		t.image.Started = r.Started
		t.refreshAllPolicies()
	}
	return nil
}
