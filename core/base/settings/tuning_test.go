package settings

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quipu/core/base/feature"
)

// otherValue finds a value that the setting takes, and that is not its default.
func otherValue(s *Setting) (string, bool) {
	for _, value := range []string{"true", "false", "0.25", "7", "3", "300", "3000", "20000", "40000", "10000000", "compact", "zstd", "LogAppendTime", "*"} {
		if usual, err := s.canonical(value); err == nil && usual != s.Default {
			return value, true
		}
	}
	return "", false
}

func TestSettingsWithoutEffectAreTakenNamedAndChangeNothing(t *testing.T) {
	pick := func(all []*Setting) (given values, names []string) {
		given = values{}
		for _, s := range all {
			if s.Support == NoEffect {
				given[s.Name], _ = otherValue(s)
				names = append(names, s.Name)
			}
		}
		return given, names
	}
	started, names := pick(Nodes.All())
	own, _ := pick(Topics.All())
	started["num.partitions"], started["log.cleaner.enable"] = "1", "true"
	n := startedWith(t, started)
	if err := CheckTopicSettings(own); err != nil {
		t.Error(err)
	}
	if diff := cmp.Diff(names, n.WithoutEffect()) + cmp.Diff(Default(), n, cmpopts.IgnoreUnexported(Node{})) +
		cmp.Diff(Default().Topic(nil, nil), n.Topic(nil, own)); diff != "" {
		t.Error(diff)
	}
}

func TestWhatWouldLoseDataOrOpenAccessIfIgnoredIsRefused(t *testing.T) {
	for _, line := range []string{
		"log.cleaner.threads=0", "remote.log.storage.system.enable=true", "metadata.log.dir=/safe", "transaction.two.phase.commit.enable=true",
		"ssl.enabled.protocols=TLSv1.3", "ssl.cipher.suites=TLS_AES_256_GCM_SHA384", "max.connections.per.ip.overrides=10.0.0.1:0",
		"principal.builder.class=com.example.Builder", "create.topic.policy.class.name=com.example.Policy", "listener.name.outside.ssl.cipher.suites=TLS_AES_256_GCM_SHA384",
		"sasl.oauthbearer.token.endpoint.url=https://localhost", "group.coordinator.rebalance.protocols=classic,consumer,streams", "group.consumer.assignors=range,uniform",
	} {
		name, value, _ := strings.Cut(line, "=")
		if err := CheckAtStart(name, value); err == nil || !strings.HasPrefix(err.Error(), name+" ") {
			t.Errorf("%s: got %v", line, err)
		}
	}
	startedWith(t, values{"ssl.enabled.protocols": "TLSv1.3, TLSv1.2", "ssl.cipher.suites": "", "group.consumer.migration.policy": "DISABLED"})
}

func TestKafkasWordsForNoLimitAndForSmallSegmentsAreUnderstood(t *testing.T) {
	n := startedWith(t, values{"connections.max.idle.ms": "-1", "queued.max.request.bytes": "-1"})
	if n.ConnectionsMaxIdle != longestDuration || n.QueuedRequestBytes != Default().QueuedRequestBytes {
		t.Errorf("got %v and %d", n.ConnectionsMaxIdle, n.QueuedRequestBytes)
	}
	if got := n.Topic(nil, values{"segment.bytes": "2000000", "internal.segment.bytes": "100"}).SegmentBytes; got != 100 {
		t.Errorf("segments have %d bytes", got)
	}
}

// What the first release stores in the metadata, for a topic, a group or a node. These lists never change.
var (
	firstAtAnyValue = strings.Fields(`cleanup.policy compression.gzip.level compression.lz4.level compression.type compression.zstd.level
		delete.retention.ms flush.messages flush.ms follower.replication.throttled.replicas index.interval.bytes
		leader.replication.throttled.replicas max.compaction.lag.ms max.message.bytes message.timestamp.after.max.ms
		message.timestamp.before.max.ms message.timestamp.type min.cleanable.dirty.ratio min.compaction.lag.ms min.insync.replicas
		retention.bytes retention.ms segment.bytes segment.ms unclean.leader.election.enable
		consumer.heartbeat.interval.ms consumer.session.timeout.ms
		cordoned.log.dirs follower.replication.throttled.rate leader.replication.throttled.rate log.cleaner.backoff.ms log.cleanup.policy
		log.cleaner.delete.retention.ms log.flush.interval.messages log.flush.interval.ms log.index.interval.bytes
		log.cleaner.max.compaction.lag.ms message.max.bytes log.message.timestamp.after.max.ms log.message.timestamp.before.max.ms
		log.message.timestamp.type log.cleaner.min.cleanable.ratio log.cleaner.min.compaction.lag.ms log.retention.bytes log.retention.ms
		log.segment.bytes log.roll.ms`)
	firstAtTheDefault = strings.Fields(`errors.deadletterqueue.group.enable file.delete.delay.ms local.retention.bytes local.retention.ms
		preallocate remote.copy.lag.bytes remote.copy.lag.ms remote.log.copy.disable remote.log.delete.on.disable remote.storage.enable
		segment.index.bytes segment.jitter.ms
		log.segment.delete.delay.ms log.local.retention.bytes log.local.retention.ms log.preallocate log.remote.copy.lag.bytes
		log.remote.copy.lag.ms log.index.size.max.bytes log.roll.jitter.ms`)
)

func TestTheInitialLevelStoresJustWhatTheFirstReleaseDoes(t *testing.T) {
	live := slices.DeleteFunc(slices.Clone(Nodes.All()), func(s *Setting) bool { return s.Scope == AtStart })
	for _, table := range []struct {
		all   []*Setting
		level func(name, value string) feature.Level
	}{{Topics.All(), Topics.Level}, {Groups.All(), Groups.Level}, {live, Nodes.Level}} {
		for _, s := range table.all {
			anyValue := slices.Contains(firstAtAnyValue, s.Name)
			initial := map[string]bool{}
			if s.Default != "" {
				initial[s.Default] = anyValue || slices.Contains(firstAtTheDefault, s.Name)
				initial[" "+s.Default] = initial[s.Default]
			}
			if other, found := otherValue(s); found {
				initial[other] = anyValue
			}
			for value, want := range initial {
				if got := table.level(s.Name, value); (got == feature.Initial) != want {
					t.Errorf("%s=%s needs level %d", s.Name, value, got)
				}
			}
		}
	}
}
