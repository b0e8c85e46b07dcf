package watch

import (
	"slices"

	"quipu/core/cluster/meta"
	"quipu/invariants/replicas"
)

// topicTerms is what a topic has been promised, as of one version of the terms.
type topicTerms struct {
	version int
	config  replicas.TopicConfig
	// minISRs has the values that min.insync.replicas may have, by replication factor.
	minISRs map[int][]int
}

// topicConfig gives the weakest promises that a topic's settings may have made to a partition
// with that replication factor. Of the broker's topic it reads only the name and the id.
func (w *Watcher) topicConfig(topic *meta.Topic, factor int) replicas.TopicConfig {
	known := w.topics[topic.ID]
	if known == nil {
		known = &topicTerms{version: -1, config: replicas.TopicConfig{Recreated: w.Terms.MayHaveBeenDeleted(topic.Name)}}
		w.topics[topic.ID] = known
	}
	if known.version != w.Terms.Version() {
		*known = topicTerms{version: w.Terms.Version(), config: w.weakestPromises(topic.Name, known.config.Recreated), minISRs: map[int][]int{}}
	}
	if known.minISRs[factor] == nil {
		known.minISRs[factor] = w.Terms.MinISRs(topic.Name, factor)
	}
	config, minISRs := known.config, known.minISRs[factor]
	if len(minISRs) > 0 {
		config.MinISR, config.GreatestMinISR = minISRs[0], minISRs[len(minISRs)-1]
	}
	return config
}

func (w *Watcher) weakestPromises(topic string, recreated bool) replicas.TopicConfig {
	t := w.Terms
	// least gives the least value that is not negative, or else -1.
	least := func(name string) int64 {
		numbers := t.Numbers(topic, name)
		if i := slices.IndexFunc(numbers, func(n int64) bool { return n >= 0 }); i >= 0 {
			return numbers[i]
		}
		return -1
	}
	config := replicas.TopicConfig{
		Durable: !t.MayBe(topic, "write.caching", "true") || slices.Equal(t.Numbers(topic, "flush.messages"), []int64{1}),
		Unclean: t.MayBe(topic, "unclean.leader.election.enable", "true"), Compacted: t.MayBe(topic, "cleanup.policy", "compact"),
		RetentionMs: -1, RetentionBytes: -1, DeleteRetentionMs: least("delete.retention.ms"), MinCompactionLagMs: least("min.compaction.lag.ms"),
		Imported:  !slices.Equal(t.Topic(topic, "quipu.import.source"), []string{""}),
		Recreated: recreated, ProducersExpire: w.ProducersExpire(),
	}
	if t.MayBe(topic, "cleanup.policy", "delete") {
		config.RetentionMs, config.RetentionBytes = least("retention.ms"), least("retention.bytes")
	}
	return config
}

// ProducersExpire reports whether a run, with its clock jumps, can outlast producer.id.expiration.ms.
func (w *Watcher) ProducersExpire() bool { return w.Terms.ProducersExpire() }
