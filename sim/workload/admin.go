package workload

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/sim/client"
)

// maxGrowth is how many partitions an admin adds to a topic at most.
const maxGrowth = 2

func generateAdmins(r *rand.Rand, plan *Plan) {
	if chance(r, 4) || slices.ContainsFunc(plan.Topics, func(t Topic) bool { return t.Recreated }) {
		plan.addClient(r, Client{Kind: kindAdmin, Topics: plan.sharedTopics(), PaceMs: oneOf(r, 1000, 3000)})
	}
}

// harmlessSettings change how records are stored or refused, but no promise.
var harmlessSettings = [][2]string{
	{"segment.bytes", "300"}, {"segment.bytes", "100000"}, {"index.interval.bytes", "0"},
	{"compression.type", "snappy"}, {"compression.type", "uncompressed"}, {"compression.type", "producer"},
	{"message.timestamp.type", "LogAppendTime"}, {"message.timestamp.type", "CreateTime"},
	{"max.message.bytes", "1500"}, {"max.message.bytes", "1000000"},
}

// runAdmin changes topics while other clients use them.
func runAdmin(proc *process) {
	for proc.pause(); proc.working(); proc.pause() {
		topic := proc.run.plan.topic(oneOf(proc.Rand(), proc.plan.Topics...))
		switch {
		case topic.Recreated && !chance(proc.Rand(), 4):
			proc.countOrReport("topics_deleted", proc.Admin.DeleteTopic(topic.Name))
			if chance(proc.Rand(), 2) {
				proc.pause()
			}
			proc.activity = "creating " + topic.Name
			proc.Admin.EnsureTopic(topic.Name, topic.Partitions, topic.Replicas, topic.Settings)
		case chance(proc.Rand(), 4):
			err := proc.Admin.CreatePartitions(topic.Name, topic.Partitions+1+proc.Rand().IntN(maxGrowth))
			proc.countOrReport("topics_grown", err, kerr.InvalidPartitions, kerr.InvalidReplicationFactor)
		case topic.Settings["write.caching"] != "" && chance(proc.Rand(), 2):
			proc.countOrReport("caching_changed", proc.Admin.SetTopicConfig(topic.Name, "write.caching", oneOf(proc.Rand(), "true", "false")))
		case topic.Settings["min.insync.replicas"] != "" && chance(proc.Rand(), 2):
			// It never goes under the plan's, by which faults have been allowed to damage replicas.
			least, _ := strconv.Atoi(topic.Settings["min.insync.replicas"])
			proc.countOrReport("min_isr_changed", proc.Admin.SetTopicConfig(topic.Name, "min.insync.replicas", strconv.Itoa(least+proc.Rand().IntN(3))))
		default:
			setting := oneOf(proc.Rand(), harmlessSettings...)
			proc.countOrReport("settings_changed", proc.Admin.SetTopicConfig(topic.Name, setting[0], setting[1]))
		}
	}
}

// countOrReport counts a success under that name. It reports a failure that is neither retriable nor expected.
func (proc *process) countOrReport(success string, err error, expected ...error) {
	if err == nil {
		proc.count(success)
	} else if !client.Retriable(err) && !client.OneOf(err, expected...) {
		proc.ReportBadResponse("in place of %s: %w", success, err)
	}
}
