package admin

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
)

// kafkaMetadataTopic is the name under which Kafka keeps its Raft log. Tools take
// a topic of that name for that log, so Kafka lets nobody make one.
const kafkaMetadataTopic = "__cluster_metadata"

// pinnedSettings are the settings that an internal topic always has, whatever the
// cluster's defaults. Under the delete policy, retention would take the offsets
// of a quiet group, or a transaction's state.
var pinnedSettings = map[string]string{"cleanup.policy": "compact", "compression.type": "producer", "message.timestamp.type": "CreateTime"}

// AutoCreateSpec gives the partitions, replicas and settings of an auto-created or internal topic.
func AutoCreateSpec(name string, node *settings.Node) meta.TopicSpec {
	internal := func(partitions, factor, segmentBytes int) meta.TopicSpec {
		values := maps.Clone(pinnedSettings)
		values["segment.bytes"] = strconv.Itoa(segmentBytes)
		// Even where unclean elections are the cluster's default, they could lose offsets and
		// transactions here, so an operator must ask for them on this topic itself.
		values["unclean.leader.election.enable"] = "false"
		return meta.TopicSpec{Name: name, Partitions: int32(partitions), ReplicationFactor: int32(cmp.Or(factor, meta.Default)), Settings: values}
	}
	switch name {
	case meta.OffsetsTopic:
		return internal(node.OffsetsTopicPartitions, node.OffsetsTopicReplicationFactor, node.OffsetsTopicSegmentBytes)
	case meta.TransactionsTopic:
		spec := internal(node.TransactionTopicPartitions, node.TransactionTopicReplicationFactor, node.TransactionTopicSegmentBytes)
		if node.TransactionTopicMinISR > 0 {
			spec.Settings["min.insync.replicas"] = strconv.Itoa(node.TransactionTopicMinISR)
		}
		return spec
	}
	return meta.TopicSpec{Name: name, Partitions: meta.Default, ReplicationFactor: meta.Default}
}

// checkNewName says why no topic can be made with the name, if none can. Names
// that differ only in '.' and '_' exclude each other, so "__consumer.offsets"
// would keep the cluster from ever having groups.
func checkNewName(name string) error {
	alike := strings.ReplaceAll(name, ".", "_")
	if name == kafkaMetadataTopic || (name != alike && meta.IsInternal(alike)) {
		return apierr.New(kerr.InvalidTopicException, "the name %s is kept for an internal topic", name)
	}
	return meta.CheckTopicName(name)
}

func errInternal(name, done string) error {
	return apierr.New(kerr.InvalidRequest, "%s is an internal topic, and cannot be %s by a client", name, done)
}

// keepPinned refuses edits that would change an internal topic's pinned settings,
// and adds them to a request that replaces all the others.
func keepPinned(c *meta.ConfigChange) error {
	for _, edit := range c.Edits {
		if value, ok := pinnedSettings[edit.Name]; ok && (edit.Op != meta.Set || edit.Value != value) {
			return apierr.New(kerr.InvalidConfig, "%s is an internal topic, and its %s is always %s", c.Resource.Name, edit.Name, value)
		}
	}
	if c.Replace {
		for _, name := range slices.Sorted(maps.Keys(pinnedSettings)) {
			c.Edits = append(c.Edits, meta.Edit{Op: meta.Set, Name: name, Value: pinnedSettings[name]})
		}
	}
	return nil
}
