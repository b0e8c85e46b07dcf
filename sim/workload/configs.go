package workload

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
)

func generateConfigClient(r *rand.Rand, plan *Plan) {
	if chance(r, 20) && len(plan.permanentTopics()) > 0 {
		plan.addClient(r, Client{Kind: kindConfig, Topics: plan.permanentTopics()[:1], PaceMs: oneOf(r, 300, 1000)})
	}
}

// ignoredConfigs are topic configs of Kafka's that must have no effect. Their values are extreme, so
// that a node that acted on one would lose records, and the other checkers would notice.
var ignoredConfigs = [][2]string{
	{"local.retention.ms", "0"}, {"local.retention.bytes", "0"}, {"remote.log.delete.on.disable", "true"}, {"remote.log.copy.disable", "true"},
	{"file.delete.delay.ms", "0"}, {"segment.index.bytes", "4"}, {"segment.jitter.ms", "9223372036854775807"}, {"preallocate", "true"},
}

// configChecker holds the configs that the cluster has confirmed for a topic.
type configChecker struct {
	topic     string
	confirmed [][2]string
}

// runConfigClient sets one ignored config after another on a topic, while the faults go on.
func runConfigClient(proc *process) {
	c := sharedChecker(proc.run, proc.plan.Name, func() *configChecker { return &configChecker{topic: proc.plan.Topics[0]} })
	for proc.pause(); proc.working() && len(c.confirmed) < len(ignoredConfigs); proc.pause() {
		setting := ignoredConfigs[len(c.confirmed)]
		err := proc.Admin.SetTopicConfig(c.topic, setting[0], setting[1])
		if proc.countOrReport("settings_tuned", err, kerr.UnsupportedVersion); err == nil {
			c.confirmed = append(c.confirmed, setting)
		}
	}
}

// finalRequests requires every node to describe all the confirmed configs.
func (c *configChecker) finalRequests(proc *process) {
	if len(c.confirmed) == 0 {
		return
	}
	for _, node := range proc.run.brokers {
		shown := c.describeAt(proc, node)
		for ; shown == nil; shown = c.describeAt(proc, node) {
			proc.Backoff()
		}
		for _, setting := range c.confirmed {
			if shown[setting[0]] != setting[1] {
				proc.ReportBadResponse("%s shows %s=%s for %s, though %s was confirmed", node, setting[0], shown[setting[0]], c.topic, setting[1])
			}
		}
	}
}

// describeAt returns the topic's configs as a node describes them, or nil after a failure. It first
// sets one again through that node, whose confirmation shows that its metadata is up to date.
func (c *configChecker) describeAt(proc *process, node string) map[string]string {
	answer, err := proc.RequestWithWait(node, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: c.topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: c.confirmed[0][0], Value: &c.confirmed[0][1]}},
	}}}, changeWait)
	if err != nil || answer.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode != 0 {
		return nil
	}
	answer, err = proc.RequestWithWait(node, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: c.topic,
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

func (*configChecker) check(*Run, *Result, bool) *invariants.Violation { return nil } // finalRequests has reported any violation.
