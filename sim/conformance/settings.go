package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
)

// settingCase is some settings that go together or do not, by docs/settings.md.
type settingCase struct {
	// given is as NAME=VALUE, parted by spaces. Two underscores in a value are a space.
	given string
	// blamed has what the refusal must say, or is empty if they are taken. described is then the usual spelling of the first, if that differs.
	blamed, described string
}

func (c settingCase) values() (first string, all map[string]string) {
	all = map[string]string{}
	for i, pair := range strings.Fields(c.given) {
		name, value, _ := strings.Cut(pair, "=")
		if all[name] = strings.ReplaceAll(value, "__", " "); i == 0 {
			first = name
		}
	}
	return first, all
}

var topicCases = []settingCase{
	{"cleanup.policy=__compact__,delete,compact", "", "compact,delete"}, {"write.caching=TRUE", "", "true"}, {"retention.ms=+05", "", "5"},
	{"min.cleanable.dirty.ratio=1", "", "1.0"}, {"min.cleanable.dirty.ratio=0", "", "0.0"}, {"min.cleanable.dirty.ratio=.250", "", "0.25"},
	{"compression.gzip.level=-1", "", ""}, {"compression.gzip.level=9", "", ""}, {"compression.gzip.level=0", "1 to 9, or -1", ""},
	{"leader.replication.throttled.replicas=00:1,__2:3", "", "0:1,2:3"}, {"leader.replication.throttled.replicas=*", "", ""},
	{"follower.replication.throttled.replicas=*,0:1", "PARTITION:NODE", ""}, {"follower.replication.throttled.replicas=0", "PARTITION:NODE", ""},
	{"follower.replication.throttled.replicas=" + strings.Repeat("0:1,", 300) + "0:1", "", "0:1"},
	{"retention.ms=" + strings.Repeat("0", 1024), "", "0"}, {"retention.ms=" + strings.Repeat("0", 1025), "the limit is 1024", ""},
	{"retention.bytes=all", "must be a whole number, not", ""}, {"segment.ms=0", "from 1 up", ""},
	{"retension.ms=1", "nearest known one is retention.ms", ""}, {"SEGMENT.BYTE=1", "nearest known one is segment.bytes", ""}, {"ms.segment.ms=1", "nearest known one is segment.ms", ""},
	{"log.roll.ms=1", "nearest known one is segment.ms", ""}, {"message.max.bytes=1", "nearest known one is max.message.bytes", ""},
	{"remote.storage.enable=false", "", ""}, {"remote.storage.enable=true", "can only be its default", ""}, {"preallocate=true", "", ""},
	{"min.compaction.lag.ms=5 max.compaction.lag.ms=5", "", ""}, {"min.compaction.lag.ms=6 max.compaction.lag.ms=5", "max.compaction.lag.ms", ""},
	{"flush.ms=x segment.ms=x retention.ms=1", "2 faults: flush.ms must be|; segment.ms must be", ""},
	{"segment.ms=x min.compaction.lag.ms=6 max.compaction.lag.ms=5", "2 faults", ""},
	{manyUnknown(20), `20 faults|; the others are in "|, "unknown.19"`, ""}, {manyUnknown(60), "at least 50 faults", ""},
}

func manyUnknown(count int) (given string) {
	for i := range count {
		given += fmt.Sprintf("unknown.%02d=1 ", i)
	}
	return given
}

var groupCases = []settingCase{
	{"share.auto.offset.reset=by_duration:p1dt2h", "", ""}, {"share.auto.offset.reset=by_duration:PT", "ISO 8601", ""}, {"share.auto.offset.reset=none", "ISO 8601", ""},
	{"share.delivery.count.limit=10", "", ""}, {"share.delivery.count.limit=11", "group.share.max.delivery.count.limit (10)", ""},
	{"share.record.lock.duration.ms=60001", "group.share.max.record.lock.duration.ms", ""}, {"share.partition.max.record.locks=4001", "group.share.max.partition.max.record.locks", ""},
	{"share.session.timeout.ms=5999", "must not be below group.share.min.session.timeout.ms", ""}, {"share.heartbeat.interval.ms=99", "group.share.min.heartbeat.interval.ms", ""},
	{"share.heartbeat.interval.ms=6999 share.session.timeout.ms=7000", "", ""}, {"share.heartbeat.interval.ms=7000 share.session.timeout.ms=7000", "must be below", ""},
	{"consumer.heartbeat.interval.ms=6999 consumer.session.timeout.ms=7000", "", ""}, {"consumer.heartbeat.interval.ms=7000 consumer.session.timeout.ms=7000", "must be below", ""},
	{"errors.deadletterqueue.topic.name=" + strings.Repeat("d", 249), "", ""}, {"errors.deadletterqueue.topic.name=" + strings.Repeat("d", 250), "a topic's name", ""},
	{"errors.deadletterqueue.topic.name=a/b", "a topic's name", ""}, {"share.order=key", "nearest known one is share.ordering", ""},
}

var clusterCases = []settingCase{
	{"log.cleaner.backoff.ms=100", "", ""}, {"num.partitions=2", "cannot change while a node runs", ""}, {"log.retention.hours=2", "cannot change while a node runs", ""},
	{"cordoned.log.dirs=*", "one running node", ""}, {"segment.bytes=1", "nearest known one is log.segment.bytes", ""}, {"zookeeper.connect=x", "cannot be set", ""},
}

// startCases are what a node may be started with.
var startCases = []settingCase{
	{"log.retention.hours=-1", "", ""}, {"log.retention.minutes=-2", "from -1", ""}, {"log.roll.hours=0", "from 1", ""}, {"connections.max.idle.ms=-1", "", noLimit},
	{"queued.max.request.bytes=-1", "", "134217728"}, {"group.consumer.migration.policy=UPGRADE", "", "upgrade"}, {"num.io.threads=3", "", ""}, {"node.id=1", "Use --id", ""},
	{"log.cleaner.enable=false", "can only be its default", ""}, {"group.coordinator.rebalance.protocols=consumer,share,classic", "", "consumer,classic"},
	{"group.consumer.assignors=range,uniform", "can only be its default", ""}, {"cordoned.log.dirs=*", "one running node", ""}, {"retention.ms=1", "log.retention.ms", ""},
	{"broker.heartbeat.interval.ms=9000 broker.session.timeout.ms=9000", "must be below", ""}, {"broker.heartbeat.interval.ms=x broker.session.timeout.ms=1500", "whole number", ""},
	{"group.min.session.timeout.ms=7 group.max.session.timeout.ms=7", "", ""}, {"group.min.session.timeout.ms=8 group.max.session.timeout.ms=7", "must not be above", ""},
	{"group.consumer.session.timeout.ms=5999", "group.consumer.min.session.timeout.ms", ""}, {"group.share.min.record.lock.duration.ms=2000 group.share.record.lock.duration.ms=1999", "must not be below", ""},
	{"log.cleaner.min.compaction.lag.ms=6 log.cleaner.max.compaction.lag.ms=5", "log.cleaner.max.compaction.lag.ms", ""},
	{"super.users=User:a", "also needs sasl.enabled.mechanisms", ""}, {"super.users=User:a,User:b sasl.enabled.mechanisms=PLAIN", "User:alice;User:bob", ""},
	{"ssl.key.location=k", "also needs ssl.keystore.location", ""}, {"ssl.client.auth=required ssl.keystore.location=k", "also needs ssl.truststore.location", ""},
	{"ssl.client.auth=required ssl.truststore.location=t", "also needs ssl.keystore.location", ""}, {"ssl.keystore.location=k ssl.truststore.location=t", "also needs ssl.client.auth", ""},
	{"peer.ssl.key.location=k", "also needs peer.ssl.keystore.location", ""}, {"peer.ssl.keystore.location=k", "also needs peer.ssl.truststore.location", ""},
	{"peer.ssl.truststore.location=t", "also needs peer.ssl.keystore.location", ""}, {"first.admin.password.file=f", "also needs sasl.enabled.mechanisms", ""},
	{"peer.secret.file=s peer.ssl.truststore.location=t peer.ssl.keystore.location=k", "not both", ""},
}

// testSettings is about how settings are spelled, and what a refusal says. The subject "configs" has their layers.
func testSettings(t *tester) {
	started := map[string]string{}
	for _, c := range someOf(t, startCases...) {
		_, values := c.values()
		_, err := settings.NewNode(values)
		if t.judgeRefusal(c, err); err == nil {
			maps.Copy(started, values)
		}
	}
	t.startCluster(1, false, started)
	for _, c := range startCases {
		if name, values := c.values(); c.blamed == "" && started[name] == values[name] {
			t.expectDescribed(configResource{ofBroker, "1"}, c)
		}
	}
	t.createTopic("topic", 1, []int32{1}, nil)
	for _, r := range []struct {
		configResource
		cases []settingCase
	}{{configResource{ofTopic, "topic"}, topicCases}, {configResource{ofGroup, "group"}, groupCases}, {configResource{ofBroker, ""}, clusterCases}} {
		for _, c := range someOf(t, r.cases...) {
			t.trySettings(r.configResource, c)
		}
	}
	t.describeAll()
}

// trySettings replaces all of a resource's settings.
func (t *tester) trySettings(r configResource, c settingCase) {
	_, values := c.values()
	asked := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, name := range sortedKeys(values) {
		asked.Configs = append(asked.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: new(values[name])})
	}
	var err error
	if got := t.conn(1).ask(&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{asked}}).(*kmsg.AlterConfigsResponse).Resources[0]; got.ErrorCode != 0 {
		err = fmt.Errorf("%s", *got.ErrorMessage)
	}
	if t.judgeRefusal(c, err); err == nil {
		t.expectDescribed(r, c)
	}
}

func (t *tester) judgeRefusal(c settingCase, err error) {
	refusal := fmt.Sprint(err)
	if (err == nil) != (c.blamed == "") || slices.ContainsFunc(strings.Split(c.blamed, "|"), func(phrase string) bool { return !strings.Contains(refusal, phrase) }) ||
		strings.Contains(refusal, "faults") != strings.Contains(c.blamed, "faults") {
		t.fail(PromiseExact, "the settings %.200s get the refusal %q, and should get one with %q, or none if that is empty", c.given, refusal, c.blamed)
	}
}

func (t *tester) expectDescribed(r configResource, c settingCase) {
	t.result.Judged[kmsg.DescribeConfigs]++
	name, values := c.values()
	if c.described == "" {
		c.described = values[name]
	}
	request := &kmsg.DescribeConfigsRequest{Version: 3, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: r.name, ConfigNames: []string{name}}}}
	got := t.conn(1).mustSucceed(request).(*kmsg.DescribeConfigsResponse).Resources[0].Configs
	if len(got) != 1 || got[0].Name != name || got[0].Value == nil || *got[0].Value != c.described || got[0].Documentation != nil {
		t.conn(1).wrong(request, "%.200s is described as %+v, and should be as %q", c.given, got, c.described)
	}
}

// describeAll asks for a resource twice, once by name. It must be described once, with all that can be set and its documentation.
func (t *tester) describeAll() {
	r := oneOf(t, configResource{ofTopic, "topic"}, configResource{ofBroker, "1"})
	t.trySettings(configResource{ofTopic, "topic"}, settingCase{given: "preallocate=true"})
	request := &kmsg.DescribeConfigsRequest{Version: 3, IncludeDocumentation: true, Resources: shuffled(t, []kmsg.DescribeConfigsRequestResource{
		{ResourceType: r.kind, ResourceName: r.name}, {ResourceType: r.kind, ResourceName: r.name, ConfigNames: []string{"flush.ms"}},
	})}
	got, described := t.conn(1).mustSucceed(request).(*kmsg.DescribeConfigsResponse).Resources, map[string]string{}
	for _, config := range got[0].Configs {
		if config.Documentation == nil || config.Value == nil && config.ConfigType == list {
			t.conn(1).wrong(request, "%s is described as %+v, without its documentation or its list", config.Name, config)
		}
		described[config.Name] = *config.Documentation
	}
	honoured, ignored := map[bool]string{true: "segment.ms", false: "log.roll.hours"}[r.kind == ofTopic], map[bool]string{true: "preallocate", false: "num.io.threads"}[r.kind == ofTopic]
	if len(got) != 1 || described[honoured] == "" || strings.HasPrefix(described[honoured], "Has no effect") || !strings.HasPrefix(described[ignored], "Has no effect") ||
		described["internal.segment.bytes"]+described["node.id"]+described["log.initial.task.delay.ms"] != "" {
		t.conn(1).wrong(request, "%d resources are described, the first with the settings %v. %s is %q and %s is %q", len(got), sortedKeys(described), honoured, described[honoured], ignored, described[ignored])
	}
}
