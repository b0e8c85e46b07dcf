package workload

import (
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/sim/client"
)

// maxGrowth is how many partitions an admin adds to a topic at most.
const maxGrowth = 2

func init() { register(kind{name: "admin", generate: generateAdmins, run: runAdmin}) }

func generateAdmins(r *rand.Rand, plan *Plan) {
	if chance(r, 4) || slices.ContainsFunc(plan.Topics, func(t Topic) bool { return t.Recreated }) {
		plan.addClient(r, Client{Kind: "admin", Topics: plan.sharedTopics(), PaceMs: oneOf(r, 1000, 3000)})
	}
}

// harmlessSettings change how records are stored or refused, but no promise.
var harmlessSettings = [][2]string{
	{"segment.bytes", "300"}, {"segment.bytes", "100000"}, {"index.interval.bytes", "0"},
	{"compression.type", "snappy"}, {"compression.type", "uncompressed"}, {"compression.type", "producer"},
	{"message.timestamp.type", "LogAppendTime"}, {"message.timestamp.type", "CreateTime"},
	{"max.message.bytes", "1500"}, {"max.message.bytes", "1000000"},
}

// runAdmin changes topics under the clients that use them.
func runAdmin(a *process) {
	for a.pause(); a.working(); a.pause() {
		topic := a.run.plan.topic(oneOf(a.Rand(), a.plan.Topics...))
		switch {
		case topic.Recreated && !chance(a.Rand(), 4):
			a.countOrReport("topics_deleted", a.Admin.DeleteTopic(topic.Name))
			if chance(a.Rand(), 2) {
				a.pause()
			}
			a.activity = "creating " + topic.Name
			a.Admin.EnsureTopic(topic.Name, topic.Partitions, topic.Replicas, topic.Settings)
		case chance(a.Rand(), 4):
			err := a.Admin.CreatePartitions(topic.Name, topic.Partitions+1+a.Rand().IntN(maxGrowth))
			a.countOrReport("topics_grown", err, kerr.InvalidPartitions, kerr.InvalidReplicationFactor)
		case topic.Settings["write.caching"] != "" && chance(a.Rand(), 2):
			a.countOrReport("caching_changed", a.Admin.SetTopicConfig(topic.Name, "write.caching", oneOf(a.Rand(), "true", "false")))
		default:
			setting := oneOf(a.Rand(), harmlessSettings...)
			a.countOrReport("settings_changed", a.Admin.SetTopicConfig(topic.Name, setting[0], setting[1]))
		}
	}
}

// countOrReport counts a success, and complains of a failure that has no excuse.
func (a *process) countOrReport(success string, err error, excuses ...error) {
	if err == nil {
		a.count(success)
	} else if !client.Retriable(err) && !client.OneOf(err, excuses...) {
		a.ReportBadResponse("in place of %s: %w", success, err)
	}
}
