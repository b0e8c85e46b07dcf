package plan

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/sim/conformance"
	"quipu/sim/workload"
	"quipu/sim/world"
)

// nodeZeroShare is the share of the clusters whose first node has the id 0.
const nodeZeroShare = 0.1

// timeouts are the cluster's. Faults are drawn to last just under or over them, where behaviour changes.
type timeouts struct{ election, session, lag time.Duration }

// Generate expands a seed into a plan. Each part has a random stream of its
// own, so that a change to how one is drawn leaves the others as they were.
func Generate(seed uint64) *Plan {
	d := rng{world.Stream(seed, "plan: cluster")}
	f := byWeight(d, focuses)
	plan := &Plan{Seed: seed, Duration: f.drawDuration(d), Reckless: d.chance(0.05) || f == &recoveryFocus && d.chance(0.2)}
	plan.Nodes, plan.Voters = f.drawShape(d)
	plan.Hardware = Hardware{
		Latency: Duration(oneOf(d, 100*time.Microsecond, 500*time.Microsecond, 2*time.Millisecond, 5*time.Millisecond)),
		Disk:    Duration(oneOf(d, 20*time.Microsecond, 100*time.Microsecond, 500*time.Microsecond)),
		Turn:    Duration(oneOf(d, 10*time.Microsecond, 100*time.Microsecond, time.Millisecond)),
		Window:  oneOf(d, 512, 16<<10, 1<<20, 1<<20),
	}
	t := timeouts{
		election: oneOf(d, 300*time.Millisecond, 500*time.Millisecond, time.Second),
		session:  oneOf(d, 600*time.Millisecond, time.Second, 2*time.Second, 4*time.Second),
		lag:      oneOf(d, 200*time.Millisecond, 500*time.Millisecond, time.Second, 4*time.Second),
	}
	plan.Workload = f.drawWorkload(rng{world.Stream(seed, "plan: workload")}, plan.Nodes)
	plan.Settings = drawNodeSettings(rng{world.Stream(seed, "plan: settings")}, plan, f, t)
	d = rng{world.Stream(seed, "plan: topics")}
	for i := range plan.Workload.Topics {
		drawTopicSettings(d, f, &plan.Workload.Topics[i])
	}
	plan.Faults = drawFaults(world.Stream(seed, "plan: faults"), plan, f, t)
	if d = (rng{world.Stream(seed, "plan: moves")}); !f.narrow || d.chance(0.4) {
		drawReassignments(d, plan, t)
	}
	// A reassignment that cannot end changes what its partition is promised.
	if !slices.ContainsFunc(plan.Workload.Clients, func(c workload.Client) bool { return c.Kind == "mover" }) {
		drawNeglect(rng{world.Stream(seed, "plan: neglect")}, plan, t)
	}
	drawFuzzers(rng{world.Stream(seed, "plan: fuzzers")}, plan, f)
	drawUpgrade(rng{world.Stream(seed, "plan: upgrade")}, plan, t)
	drawAccess(rng{world.Stream(seed, "plan: access")}, plan)
	drawQueue(rng{world.Stream(seed, "plan: queue")}, plan, t)
	drawMirror(rng{world.Stream(seed, "plan: mirror")}, plan, t)
	drawAging(rng{world.Stream(seed, "plan: aging")}, plan)
	drawTimed(rng{world.Stream(seed, "plan: timed")}, plan)
	drawVoterChanges(rng{world.Stream(seed, "plan: voters")}, plan, t)
	plan.NodeZero = rng{world.Stream(seed, "plan: node zero")}.chance(nodeZeroShare)
	plan.Conformance = conformance.DrawSubject(world.Stream(seed, "plan: conformance"))
	drawQuotas(rng{world.Stream(seed, "plan: quotas")}, plan)
	drawRacks(rng{world.Stream(seed, "plan: racks")}, plan, t)
	if (rng{world.Stream(seed, "plan: listeners")}).chance(0.04) {
		plan.Conformance = conformance.Listeners
	}
	drawSessions(rng{world.Stream(seed, "plan: sessions")}, plan)
	plan.Conformance += conformance.DrawMoreSubjects(world.Stream(seed, "plan: more conformance"))
	return plan
}

// settingsDrawer collects settings. The first value drawn for a name stands, and "" leaves it at its default.
type settingsDrawer struct {
	rng
	values map[string]string
}

func (d settingsDrawer) set(name string, choices ...string) {
	if value := oneOf(d.rng, choices...); value != "" && d.values[name] == "" {
		d.values[name] = value
	}
}

func inMilliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func drawNodeSettings(random rng, plan *Plan, f *focus, t timeouts) map[string]string {
	d := settingsDrawer{random, map[string]string{}}
	if f.drawNodeSettings != nil {
		f.drawNodeSettings(d)
	}
	if !plan.Workload.HasMembers() {
		d.set("offsets.retention.check.interval.ms", "", "500")
	}
	d.set("controller.quorum.election.timeout.ms", inMilliseconds(t.election))
	d.set("broker.session.timeout.ms", inMilliseconds(t.session))
	d.set("broker.heartbeat.interval.ms", inMilliseconds(t.session/4))
	d.set("replica.lag.time.max.ms", inMilliseconds(t.lag))
	d.set("metadata.log.max.entries.between.snapshots", "", "1", "5", "20")
	d.set("replica.fetch.max.bytes", "", "", "1", "1", "500")
	d.set("replica.stale.time.ms", "", "", "", "1500")
	d.set("fetch.max.bytes", "", "", "1024")
	d.set("max.incremental.fetch.session.cache.slots", "", "", "", "0", "1")
	d.set("connections.max.idle.ms", "", "", "", "4000")
	d.set("log.retention.check.interval.ms", "200", "1000")
	d.set("log.cleaner.backoff.ms", "300", "1000")
	d.set("log.cleaner.dedupe.buffer.size", "200", "2000", "2000", "100000")
	d.set("log.scrub.interval.ms", "5000", "20000")
	d.set("log.write.ahead.bytes", "", "4096", "4096", "8192", "32768")
	d.set("group.min.session.timeout.ms", "1000")
	d.set("group.consumer.min.session.timeout.ms", "1000")
	d.set("group.consumer.session.timeout.ms", "2000", "4000")
	d.set("group.consumer.heartbeat.interval.ms", "400")
	for _, internal := range []string{"offsets.topic", "transaction.state.log"} {
		d.set(internal+".num.partitions", "1", "2")
		d.set(internal+".segment.bytes", "", "", "1000", "4000", "4000")
	}
	if d.chance(0.05) {
		d.set("log.flush.interval.messages", "1")
	}
	// With one voter the internal topics have one copy, which must be synced if the power is ever to be cut.
	if plan.Voters > 1 && d.chance(0.2) || d.chance(0.05) {
		d.set("log.write.caching", "true")
	}
	if d.chance(0.06) {
		d.set("min.insync.replicas", "1", "2", "3")
	}
	return d.values
}

// drawTopicSettings fills in what the workload has left open.
func drawTopicSettings(random rng, f *focus, topic *workload.Topic) {
	if topic.Settings == nil {
		topic.Settings = map[string]string{}
	}
	d := settingsDrawer{random, topic.Settings}
	// Only the clients of a shared topic expect records to go.
	shared := strings.HasPrefix(topic.Name, "topic-")
	if f.drawTopicSettings != nil && (shared || f == &compactionFocus && topic.Name == "accounts") {
		f.drawTopicSettings(d)
	}
	d.set("segment.bytes", "", "300", "2000", "2000", "10000", "10000")
	d.set("segment.ms", "", "", "", "1000")
	d.set("index.interval.bytes", "", "0", "300")
	d.set("min.insync.replicas", "", "", "", "", "", "", "", "1", "2", "3")
	if topic.Replicas > 1 && d.chance(f.cachingShare) || d.chance(0.05) {
		d.set("write.caching", "true", "true", "true", "false")
	}
	d.set("flush.messages", "", "", "", "", "", "", "", "", "", "", "1", "5")
	d.set("flush.ms", "", "", "", "0", "500")
	d.set("compression.type", "", "", "", "", "", "", "", "", "uncompressed", "snappy")
	d.set("message.timestamp.type", "", "", "", "LogAppendTime")
	if !shared {
		return
	}
	if d.chance(0.03) {
		d.set("unclean.leader.election.enable", "true")
	}
	if d.chance(0.25) {
		d.set("cleanup.policy", "compact", "compact", "compact,delete")
		d.set("min.cleanable.dirty.ratio", "", "0.01")
		d.set("delete.retention.ms", "", "0", "1000")
		d.set("min.compaction.lag.ms", "", "", "500")
	}
	if d.chance(0.3) {
		d.set("retention.ms", "", "500", "3000")
		d.set("retention.bytes", "", "1", "5000")
	}
}
