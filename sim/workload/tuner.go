package workload

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
)

func init() { register(kind{name: "tuner", generate: generateConfigClient, run: runConfigClient}) }

func generateConfigClient(r *rand.Rand, plan *Plan) {
	if chance(r, 20) && len(plan.permanentTopics()) > 0 {
		plan.addClient(r, Client{Kind: "tuner", Topics: plan.permanentTopics()[:1], PaceMs: oneOf(r, 300, 1000)})
	}
}

// ignoredConfigs is settings that must have no effect. Their values are extreme, so that
// a node that acted on one would lose records, and the other checkers would notice.
var ignoredConfigs = [][2]string{
	{"local.retention.ms", "0"}, {"local.retention.bytes", "0"}, {"remote.log.delete.on.disable", "true"}, {"remote.log.copy.disable", "true"},
	{"file.delete.delay.ms", "0"}, {"segment.index.bytes", "4"}, {"segment.jitter.ms", "9223372036854775807"}, {"preallocate", "true"},
}

// configChecker is a tuner's record: the settings that the cluster has confirmed for a topic.
type configChecker struct {
	topic     string
	confirmed [][2]string
}

// runConfigClient gives a topic one of Kafka's tuning settings after another, through the faults.
func runConfigClient(a *process) {
	t := sharedChecker(a.run, a.plan.Name, func() *configChecker { return &configChecker{topic: a.plan.Topics[0]} })
	for a.pause(); a.working() && len(t.confirmed) < len(ignoredConfigs); a.pause() {
		setting := ignoredConfigs[len(t.confirmed)]
		err := a.Admin.SetTopicConfig(t.topic, setting[0], setting[1])
		if a.countOrReport("settings_tuned", err, kerr.UnsupportedVersion); err == nil {
			t.confirmed = append(t.confirmed, setting)
		}
	}
}

// finalRequests has each node confirm the first setting once more, after which it must show them all.
func (t *configChecker) finalRequests(a *process) {
	if len(t.confirmed) == 0 {
		return
	}
	for _, node := range a.run.brokers {
		shown := t.describeAt(a, node)
		for ; shown == nil; shown = t.describeAt(a, node) {
			a.Backoff()
		}
		for _, setting := range t.confirmed {
			if shown[setting[0]] != setting[1] {
				a.ReportBadResponse("%s shows %s=%s for %s, though %s was confirmed", node, setting[0], shown[setting[0]], t.topic, setting[1])
			}
		}
	}
}

// describeAt gives the topic's settings as a node that is up to date describes them, or nil.
func (t *configChecker) describeAt(a *process, node string) map[string]string {
	answer, err := a.RequestWithWait(node, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: t.confirmed[0][0], Value: &t.confirmed[0][1]}},
	}}}, changeWait)
	if err != nil || answer.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode != 0 {
		return nil
	}
	answer, err = a.RequestWithWait(node, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.topic,
	}}}, changeWait)
	if err != nil {
		return nil
	}
	shown := map[string]string{}
	for _, config := range answer.(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
		if config.Value != nil {
			shown[config.Name] = *config.Value
		}
	}
	return shown
}

func (*configChecker) check(*Run, *Result, bool) *invariants.Violation { return nil } // conclude has complained by now
