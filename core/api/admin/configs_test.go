package admin_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

func TestATopicsValueComesFromTheNearestPlaceAndAllAreShown(t *testing.T) {
	cluster := rig.Start(t, 3, "log.retention.hours=2")
	c := cluster.Dial(2)
	c.Create(rig.Topic("t", 1, 3))
	equal(t, "at the start", setting(c, topicType, "t", "retention.ms"), "7200000 from 4")
	refused(t, "cluster", edit(c, brokerType, "", "set log.retention.ms=30"), nil)
	refused(t, "node", edit(c, brokerType, "2", "set log.retention.ms=20"), nil)
	equal(t, "on that node", setting(c, topicType, "t", "retention.ms"), "20 from 2")
	equal(t, "on another", setting(cluster.Dial(3), topicType, "t", "retention.ms"), "30 from 3")
	refused(t, "topic", edit(c, topicType, "t", "set retention.ms= 10"), nil)

	cluster.Restart(1, 2, 3)
	config := describe(cluster.Dial(2), topicType, "t", "retention.ms").Configs[0]
	var synonyms []string
	for _, s := range config.ConfigSynonyms {
		synonyms = append(synonyms, fmt.Sprintf("%s=%s from %d", s.Name, *s.Value, s.Source))
	}
	equal(t, "synonyms", synonyms, []string{
		"retention.ms=10 from 1", "log.retention.ms=20 from 2", "log.retention.ms=30 from 3", "log.retention.hours=2 from 4", "log.retention.ms=604800000 from 5",
	})
	equal(t, "type", config.ConfigType, kmsg.ConfigTypeLong)
	equal(t, "documented", strings.Contains(*config.Documentation, "segment"), true)
}

func TestDefaultsThatDependOnTheReplicasAreToldAsNumbers(t *testing.T) {
	c := rig.Start(t, 3).Dial(1)
	c.Create(rig.Topic("one", 1, 1))
	c.Create(rig.Topic("three", 1, 3))
	equal(t, "of one", setting(c, topicType, "one", "min.insync.replicas"), "1 from 5")
	equal(t, "of three", setting(c, topicType, "three", "min.insync.replicas"), "2 from 5")
	equal(t, "factor", setting(c, brokerType, "1", "default.replication.factor"), "3 from 5")
}

func TestWhatIsDescribedCanBeSetAgain(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	var all []string
	for _, config := range describe(c, topicType, "t").Configs {
		all = append(all, config.Name+"="+*config.Value)
	}
	equal(t, "settings", len(all), 38)
	refused(t, "a copy", create(c, rig.Topic("copy", 1, 1, all...))[0].ErrorCode, nil)
}

func TestListsAreEditedFromTheValueInForce(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	for _, step := range [][2]string{
		{"append cleanup.policy=compact", "delete,compact from 1"},
		{"append cleanup.policy=compact", "delete,compact from 1"},
		{"subtract cleanup.policy=absent", "delete,compact from 1"},
		{"subtract cleanup.policy=compact,delete", " from 1"},
		{"delete cleanup.policy", "delete from 5"},
		{"subtract cleanup.policy=compact", "delete from 1"},
	} {
		refused(t, step[0], edit(c, topicType, "t", step[0]), nil)
		equal(t, step[0], setting(c, topicType, "t", "cleanup.policy"), step[1])
	}
}

func TestOneBadEditRefusesThemAll(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1, "max.compaction.lag.ms=5"))
	for want, edits := range map[*kerr.Error][]string{
		kerr.InvalidRequest: {"set retention.ms", "append cleanup.policy", "set segment.ms=8", "unheard-of retention.ms=1"},
		kerr.InvalidConfig: {
			"set nope=1", "set retention.ms=x", "append retention.ms=1", "subtract retention.ms=1", "append cleanup.policy=x",
			"set remote.storage.enable=true", "set min.compaction.lag.ms=6", "subtract cleanup.policy=" + strings.Repeat("x", 2000),
		},
	} {
		for _, bad := range edits {
			refused(t, bad, edit(c, topicType, "t", "set segment.ms=7", bad), want)
		}
	}
	equal(t, "the good edit", setting(c, topicType, "t", "segment.ms"), "604800000 from 5")
}

func TestTheOldAPIReplacesEverything(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1, "retention.ms=5"))
	refused(t, "replace", replace(c, topicType, "t", "segment.ms=100"), nil)
	equal(t, "given", setting(c, topicType, "t", "segment.ms"), "100 from 1")
	equal(t, "not given", setting(c, topicType, "t", "retention.ms"), "604800000 from 5")
}

func TestThrottlesCanBeDeletedThoughNeverSet(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	refused(t, "topic", edit(c, topicType, "t", "delete leader.replication.throttled.replicas", "delete nope"), nil)
	refused(t, "node", edit(c, brokerType, "1", "delete leader.replication.throttled.rate", "delete replica.alter.log.dirs.io.max.bytes.per.second"), nil)
	refused(t, "refused, and deleted", edit(c, brokerType, "1", "delete log.dirs", "delete sasl.kerberos.service.name"), nil)
	refused(t, "refused, and set", edit(c, brokerType, "1", "set log.dirs=/data"), kerr.InvalidRequest)
}

func TestOnlyLiveSettingsChangeOnRunningNodes(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	equal(t, "the cluster, at first", len(describe(c, brokerType, "").Configs), 0)
	refused(t, "live", edit(c, brokerType, "", "set log.cleaner.backoff.ms=500", "set min.insync.replicas=1"), nil)
	equal(t, "the cluster", len(describe(c, brokerType, "").Configs), 2)
	equal(t, "the node", setting(c, brokerType, "1", "log.cleaner.backoff.ms"), "500 from 3")
	refused(t, "read at the start", edit(c, brokerType, "", "set log.retention.hours=1"), kerr.InvalidRequest)
	refused(t, "for all or none", edit(c, brokerType, "1", "set min.insync.replicas=1"), kerr.InvalidRequest)
	configs := describe(c, brokerType, "1", "log.retention.hours", "log.retention.ms").Configs
	equal(t, "read-only", []bool{configs[0].ReadOnly, configs[1].ReadOnly}, []bool{true, false})
}

func TestAGroupsSettingsStayWithinTheNodesBounds(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	const session = "consumer.session.timeout.ms"
	equal(t, "at first", setting(c, groupType, "g", session), "45000 from 5")
	refused(t, "in range", edit(c, groupType, "g", "set "+session+"=7000"), nil)
	refused(t, "too short", edit(c, groupType, "g", "set "+session+"=5"), kerr.InvalidConfig)
	refused(t, "a heartbeat slower than the session", edit(c, groupType, "g", "set consumer.heartbeat.interval.ms=8000"), kerr.InvalidConfig)
	equal(t, "at last", setting(c, groupType, "g", session), "7000 from 8")
	equal(t, "another group", setting(c, groupType, "h", session), "45000 from 5")
}

func TestAResourceThatIsNotThereIsRefused(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	for _, r := range []struct {
		kind kmsg.ConfigResourceType
		name string
		want *kerr.Error
	}{
		{topicType, "nope", kerr.UnknownTopicOrPartition}, {topicType, "a b", kerr.InvalidTopicException},
		{brokerType, "2", kerr.InvalidRequest}, {brokerType, "x", kerr.InvalidRequest},
		{groupType, "", kerr.InvalidRequest}, {99, "1", kerr.InvalidRequest},
	} {
		refused(t, fmt.Sprint("describe ", r), describe(c, r.kind, r.name).ErrorCode, r.want)
		refused(t, fmt.Sprint("edit ", r), edit(c, r.kind, r.name), r.want)
		refused(t, fmt.Sprint("replace ", r), replace(c, r.kind, r.name), r.want)
	}
}

func TestARepeatedResourceIsAnsweredOnce(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	asked := slices.Repeat([]kmsg.DescribeConfigsRequestResource{
		{ResourceType: topicType, ResourceName: "t", ConfigNames: []string{"segment.ms"}},
		{ResourceType: topicType, ResourceName: "t", ConfigNames: []string{"flush.ms", "nope"}},
	}, 1000)
	got := rig.Ask[*kmsg.DescribeConfigsResponse](c, 1, &kmsg.DescribeConfigsRequest{Resources: asked}).Resources
	equal(t, "resources and settings", []int{len(got), len(got[0].Configs)}, []int{1, 2})

	request := editRequest(topicType, "t", "set segment.ms=1")
	request.Resources = slices.Repeat(request.Resources, 2)
	refused(t, "edit", rig.Ask[*kmsg.IncrementalAlterConfigsResponse](c, 0, request).Resources[0].ErrorCode, kerr.InvalidRequest)
}

func TestResourcesWithSettingsAreListed(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("t", 1, 1))
	refused(t, "a group that has no members yet", edit(c, groupType, "g", "set consumer.session.timeout.ms=7000"), nil)
	list := func(version int16, kinds ...int8) string {
		reply := rig.Ask[*kmsg.ListConfigResourcesResponse](c, version, &kmsg.ListConfigResourcesRequest{ResourceTypes: kinds})
		text := fmt.Sprint(reply.ErrorCode)
		for _, r := range reply.ConfigResources {
			text += fmt.Sprintf(" %d:%s", r.Type, r.Name)
		}
		return text
	}
	equal(t, "all", list(1), "0 2:t 4:1 32:g")
	equal(t, "groups, asked twice", list(1, 32, 32), "0 32:g")
	equal(t, "an unknown kind", list(1, 2, 99), "35")
	equal(t, "at the version for client metrics only", list(0), "0")
}
