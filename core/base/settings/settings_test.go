package settings

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type values = map[string]string

func startedWith(t *testing.T, v values) *Node {
	t.Helper()
	n, err := NewNode(v)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestATopicWithNoSettingsHasKafkasDefaults(t *testing.T) {
	const weekMs = 7 * 24 * 3600 * 1000
	want := &Topic{
		MaxMessageBytes: 1048588, MaxDecompressedBytes: 2147483639, Compression: "producer", TimestampBeforeMaxMs: Never, TimestampAfterMaxMs: 3600000,
		FlushMessages: Never, FlushMs: Never, SegmentBytes: 1 << 30, SegmentMs: weekMs, IndexIntervalBytes: 4096,
		Delete: true, RetentionMs: weekMs, RetentionBytes: -1, DeleteRetentionMs: weekMs / 7, MaxCompactionLagMs: Never,
		MinCleanableDirtyRatio: 0.5,
	}
	if diff := cmp.Diff(want, Default().Topic(nil, nil)); diff != "" {
		t.Error(diff)
	}
}

func TestTheNearestLayerWins(t *testing.T) {
	for _, c := range []struct {
		started, cluster, own values
		want                  int64
	}{
		{started: values{"log.retention.hours": "2"}, want: 7200000},
		{started: values{"log.retention.hours": "-1"}, want: -1},
		{started: values{"log.retention.hours": "2", "log.retention.minutes": "3"}, want: 180000},
		{started: values{"log.retention.minutes": "3", "log.retention.ms": " 4 "}, want: 4},
		{started: values{"log.retention.ms": "4"}, cluster: values{"log.retention.ms": "5"}, want: 5},
		{cluster: values{"log.retention.ms": "5"}, own: values{"retention.ms": "+6"}, want: 6},
		{cluster: values{"log.retention.ms": "5"}, own: values{"retention.ms": "from a later release"}, want: 5},
	} {
		if got := startedWith(t, c.started).Topic(c.cluster, c.own).RetentionMs; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestCompoundSettingsResolve(t *testing.T) {
	got := Default().Topic(values{"compression.zstd.level": "7", "compression.gzip.level": "2"}, values{
		"cleanup.policy": "compact , delete", "compression.type": "zstd", "message.timestamp.type": "LogAppendTime",
		"unclean.leader.election.enable": "TRUE", "segment.ms": "100", "segment.bytes": "200",
	})
	want := Default().Topic(nil, nil)
	want.Compact, want.Compression, want.CompressionLevel, want.LogAppendTime = true, "zstd", 7, true
	want.UncleanLeaderElection, want.SegmentMs, want.SegmentBytes = true, 100, 200
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDurationsTakeTheirUnitFromTheNameAndNeverOverflow(t *testing.T) {
	n := startedWith(t, values{"offsets.retention.minutes": "2", "replica.lag.time.max.ms": never, "log.cleaner.backoff.ms": "7"})
	got := []time.Duration{n.OffsetsRetention, n.ReplicaLagTimeMax, n.CleanerBackoff, n.Live(values{"log.cleaner.backoff.ms": "9"}).CleanerBackoff}
	if diff := cmp.Diff([]time.Duration{2 * time.Minute, longestDuration, 7 * time.Millisecond, 9 * time.Millisecond}, got); diff != "" {
		t.Error(diff)
	}
}

func TestASuperUsersSubjectMayHaveASemicolon(t *testing.T) {
	n := startedWith(t, values{"sasl.enabled.mechanisms": "PLAIN", "super.users": `User:CN=a\; b,O=c ;; User:DOMAIN\;User:CN=d\\;User:e\;`})
	if diff := cmp.Diff([]string{`User:CN=a\; b,O=c`, `User:DOMAIN\`, `User:CN=d\\`, `User:e\`}, n.SuperUsers); diff != "" {
		t.Error(diff)
	}
	if err := Nodes.Check("super.users", `User:CN=a\\;b`); err == nil {
		t.Error("b was taken for a principal")
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	start := func(v values) error { _, err := NewNode(v); return err }
	for want, err := range map[string]error{
		`retention.ms must be a whole number from -1 up, not "-2"`:  CheckTopic("retention.ms", "-2"),
		`segment.bytes must be a whole number from 1 to 2147483647`: CheckTopic("segment.bytes", "2147483648"),
		`min.cleanable.dirty.ratio must be a number from 0 to 1`:    CheckTopic("min.cleanable.dirty.ratio", "NaN"),
		`cleanup.policy must be a list of any of compact, delete`:   CheckTopic("cleanup.policy", "compact,"),
		`not "\x1b[2J"`:                                              CheckTopic("compression.type", "\x1b[2J"),
		`has 1025 bytes, and the limit is 1024`:                      CheckTopic("retention.ms", strings.Repeat("0", 1025)),
		`remote.storage.enable can only be its default, "false"`:     CheckTopic("remote.storage.enable", "true"),
		`log.dirs cannot be set: Use --data.`:                        start(values{"log.dirs": "/data"}),
		`log.retention.hours cannot change while a node runs`:        CheckClusterDefault("log.retention.hours", "1"),
		`min.insync.replicas must be the same on all nodes`:          CheckNodeOverride("min.insync.replicas", "1"),
		`min.compaction.lag.ms (2) must not be above max.compaction`: CheckTopicSettings(values{"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}),
		`(2000) must be below broker.session.timeout.ms (2000)`:      start(values{"broker.session.timeout.ms": "2000"}),
		`(6000) must not be above group.consumer.session.timeout.ms`: start(values{"group.consumer.session.timeout.ms": "5999"}),
		`consumer.heartbeat.interval.ms (15001) must not be above`:   Default().CheckGroupSettings(values{"consumer.heartbeat.interval.ms": "15001"}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAnUnknownNameIsAnsweredWithTheNearest(t *testing.T) {
	for want, err := range map[string]error{
		"retention.ms":        CheckTopic("retension.ms", "1"),
		"cleanup.policy":      CheckTopic("CLEANUP_POLICY", "compact"),
		"segment.ms":          CheckTopic("log.roll.hours", "1"),
		"message.max.bytes":   Nodes.Check("max.message.bytes", "1"),
		"log.retention.hours": Nodes.Check("log.retention.hour", "1"),
	} {
		var unknown *UnknownError
		if !errors.As(err, &unknown) || unknown.Nearest != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestEveryDefaultIsAValueThatTheSettingTakes(t *testing.T) {
	for _, s := range slices.Concat(Topics.All(), Nodes.All(), Groups.All()) {
		if len(s.Name) > comparedBytes || !strings.HasSuffix(s.Doc, ".") {
			t.Errorf("%s has too long a name, or no sentence to describe it", s.Name)
		}
		if s.Default == "" {
			continue
		}
		if got, err := s.canonical(s.Default); err != nil || got != s.Default {
			t.Errorf("the default of %s reads as %q, %v", s.Name, got, err)
		}
	}
}
