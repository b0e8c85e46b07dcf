package admin_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

func TestSettingsWithoutEffectAreStoredAndShownAtEveryPlace(t *testing.T) {
	cluster := rig.Start(t, 3, "log.roll.jitter.hours=1", "socket.send.buffer.bytes=-1", "metadata.log.max.entries.between.snapshots=2")
	c := cluster.Dial(1)
	c.Create(rig.Topic("t", 1, 3, "preallocate=TRUE", "internal.segment.bytes=100"))
	refused(t, "topic", edit(c, topicType, "t", "set local.retention.ms=3600000"), nil)
	refused(t, "cluster", edit(c, brokerType, "", "set log.index.size.max.bytes=4", "set group.consumer.assignment.interval.ms=5"), nil)
	refused(t, "node", edit(c, brokerType, "1", "set num.io.threads=16"), nil)
	refused(t, "group", edit(c, groupType, "g", "set consumer.assignment.interval.ms=0"), nil)
	refused(t, "out of Kafka's range", edit(c, topicType, "t", "set segment.index.bytes=3"), kerr.InvalidConfig)
	refused(t, "not live in Kafka", edit(c, brokerType, "1", "set socket.send.buffer.bytes=1"), kerr.InvalidRequest)

	cluster.Restart(1, 2, 3)
	c = cluster.Dial(1)
	for name, want := range map[string]string{
		"preallocate": "true from 1", "internal.segment.bytes": "100 from 1", "local.retention.ms": "3600000 from 1",
		"segment.index.bytes": "4 from 3", "segment.jitter.ms": "3600000 from 4", "file.delete.delay.ms": "60000 from 5",
	} {
		equal(t, name, setting(c, topicType, "t", name), want)
	}
	equal(t, "live", setting(c, brokerType, "1", "num.io.threads"), "16 from 2")
	equal(t, "at the start", setting(c, brokerType, "1", "socket.send.buffer.bytes"), "-1 from 4")
	equal(t, "a group's own", setting(c, groupType, "g", "consumer.assignment.interval.ms"), "0 from 8")
	equal(t, "another group's", setting(c, groupType, "h", "consumer.assignment.interval.ms"), "5 from 3")
	equal(t, "documentation", *describe(c, topicType, "t", "preallocate").Configs[0].Documentation, "Has no effect. Segments grow as they are written.")
}

func TestBelowItsFeatureLevelAValueIsRefusedAndWhatIsDescribedCanStillBeSet(t *testing.T) {
	c := rig.Start(t, 1, "max.feature.level=1").Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	refused(t, "a new value", create(c, rig.Topic("u", 1, 1, "preallocate=true"))[0].ErrorCode, kerr.UnsupportedVersion)
	refused(t, "on a topic", edit(c, topicType, "t", "set segment.ms=7", "set segment.jitter.ms=1"), kerr.UnsupportedVersion)
	refused(t, "a new setting's default", edit(c, topicType, "t", "set max.decompressed.message.bytes=2147483639"), kerr.UnsupportedVersion)
	refused(t, "on the cluster", edit(c, brokerType, "", "set log.preallocate=true"), kerr.UnsupportedVersion)
	refused(t, "on a node", edit(c, brokerType, "1", "set num.io.threads=8"), kerr.UnsupportedVersion)
	refused(t, "on a group", edit(c, groupType, "g", "set consumer.assignment.interval.ms=1000"), kerr.UnsupportedVersion)
	equal(t, "the good edit", setting(c, topicType, "t", "segment.ms"), "604800000 from 5")

	var all []string
	for _, config := range describe(c, topicType, "t").Configs {
		all = append(all, config.Name+"="+*config.Value)
	}
	equal(t, "the first release's settings", len(all), 36)
	refused(t, "a copy", create(c, rig.Topic("copy", 1, 1, all...))[0].ErrorCode, nil)
}

func TestARequestHearsOfAllItsProblemsAtOnce(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1, "max.compaction.lag.ms=5"))
	wrong := []string{"retension.ms=1", "segment.ms=0", "remote.storage.enable=true", "flush.ms", "min.compaction.lag.ms=6"}
	var edits []string
	for _, s := range wrong {
		edits = append(edits, "set "+s)
	}
	made := create(c, rig.Topic("u", 1, 1, append(wrong, "max.compaction.lag.ms=5")...))[0]
	edited := rig.Ask[*kmsg.IncrementalAlterConfigsResponse](c, 1, editRequest(topicType, "t", edits...)).Resources[0]
	refused(t, "creating", made.ErrorCode, kerr.InvalidConfig)
	refused(t, "editing", edited.ErrorCode, kerr.InvalidConfig)
	for _, message := range []string{*made.ErrorMessage, *edited.ErrorMessage} {
		for _, s := range wrong {
			if name, _ := rig.Setting(s); !strings.HasPrefix(message, "5 faults: ") || !strings.Contains(message, name) {
				t.Errorf("%s is not among five problems in: %s", name, message)
			}
		}
	}
}
