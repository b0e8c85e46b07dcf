package workload

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
)

func init() { register(kind{name: "tuner", draw: drawTuner, work: tune}) }

func drawTuner(r *rand.Rand, plan *Plan) {
	if chance(r, 20) && len(plan.lasting()) > 0 {
		plan.add(r, Client{Kind: "tuner", Topics: plan.lasting()[:1], PaceMs: oneOf(r, 300, 1000)})
	}
}

// kafkaTuning is settings that must have no effect. Their values are extreme, so that
// a node that acted on one would lose records, and the other checkers would notice.
var kafkaTuning = [][2]string{
	{"local.retention.ms", "0"}, {"local.retention.bytes", "0"}, {"remote.log.delete.on.disable", "true"}, {"remote.log.copy.disable", "true"},
	{"file.delete.delay.ms", "0"}, {"segment.index.bytes", "4"}, {"segment.jitter.ms", "9223372036854775807"}, {"preallocate", "true"},
}

// tuning is a tuner's record: the settings that the cluster has confirmed for a topic.
type tuning struct {
	topic     string
	confirmed [][2]string
}

// tune gives a topic one of Kafka's tuning settings after another, through the faults.
func tune(a *actor) {
	t := judgeOf(a.run, a.plan.Name, func() *tuning { return &tuning{topic: a.plan.Topics[0]} })
	for a.rest(); a.working() && len(t.confirmed) < len(kafkaTuning); a.rest() {
		setting := kafkaTuning[len(t.confirmed)]
		err := a.Admin.Configure(t.topic, setting[0], setting[1])
		if a.expect("settings_tuned", err, kerr.UnsupportedVersion); err == nil {
			t.confirmed = append(t.confirmed, setting)
		}
	}
}

// conclude has each node confirm the first setting once more, after which it must show them all.
func (t *tuning) conclude(a *actor) {
	if len(t.confirmed) == 0 {
		return
	}
	for _, node := range a.run.brokers {
		shown := t.shownAt(a, node)
		for ; shown == nil; shown = t.shownAt(a, node) {
			a.Backoff()
		}
		for _, setting := range t.confirmed {
			if shown[setting[0]] != setting[1] {
				a.Complain("%s shows %s=%s for %s, though %s was confirmed", node, setting[0], shown[setting[0]], t.topic, setting[1])
			}
		}
	}
}

// shownAt gives the topic's settings as a node that is up to date describes them, or nil.
func (t *tuning) shownAt(a *actor, node string) map[string]string {
	answer, err := a.AskPatiently(node, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: t.topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: t.confirmed[0][0], Value: &t.confirmed[0][1]}},
	}}}, changeWait)
	if err != nil || answer.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode != 0 {
		return nil
	}
	answer, err = a.AskPatiently(node, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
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

func (*tuning) check(*Run, *Result, bool) *invariants.Violation { return nil } // conclude has complained by now
