package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/groups"
	"quipu/invariants/history"
	"quipu/sim/client"
)

const (
	// standaloneGroup is the number of the group that has offsets and no members.
	standaloneGroup = 100
	// knobRetentionMs has the client ask, as old clients can, that its offsets be kept only so long.
	knobRetentionMs = "retention_ms"
	// lastCommitWithRetention is the last version of OffsetCommit that can ask for that.
	lastCommitWithRetention = 4
)

func generateOffsetClients(r *rand.Rand, plan *Plan) {
	for range oneOf(r, 0, 0, 0, 1, 2) {
		plan.addClient(r, Client{Kind: kindOffsetClient, Topics: plan.sharedTopics(), PaceMs: oneOf(r, 100, 400), Knobs: map[string]int{
			knobGroup: standaloneGroup, knobRetentionMs: oneOf(r, 0, 0, 300),
		}})
	}
}

// HasMembers reports whether a group of the plan may have members. Such a group starts its epochs
// again if it expires while empty, which the checkers would take for a bug. So only other plans
// may check often for expired groups.
func (p *Plan) HasMembers() bool {
	return slices.ContainsFunc(p.Clients, func(c Client) bool {
		return c.Kind == kindGroupConsumer || c.Kind == kindProcessor || c.Kind == kindWorker
	})
}

// runOffsetClient uses a group as a store, without joining it: it commits, fetches
// and deletes offsets, also those of recreated topics.
func runOffsetClient(proc *process) {
	group, retention := proc.groupChecker(), proc.plan.Knobs[knobRetentionMs]
	if slices.ContainsFunc(proc.plan.Topics, func(name string) bool { return proc.run.plan.topic(name).Recreated }) {
		proc.Versions.AtLeast(kmsg.OffsetCommit, client.OffsetsByTopicID)
		proc.Versions.AtLeast(kmsg.OffsetFetch, client.OffsetsByTopicID)
		retention = 0
	}
	as := client.NoMembership
	if retention > 0 {
		proc.Versions.AtMost(kmsg.OffsetCommit, lastCommitWithRetention)
		as.Retention = milliseconds(retention)
	}
	for ; proc.working(); proc.pause() {
		partitions := proc.partitions()
		if len(partitions) == 0 {
			continue
		}
		p := oneOf(proc.Rand(), partitions...)
		switch n := proc.Rand().IntN(20); {
		case n == 0:
			group.recordDeletion(proc, groups.EveryPartition, func() error { return proc.Offsets.DeleteGroup(group.Name) })
		case n == 1 && !proc.run.plan.topic(p.Topic).Recreated:
			group.recordDeletion(proc, proc.logName(p), func() error { return proc.Offsets.Delete(group.Name, p) })
		case n < 10:
			_, _ = group.fetchFromCoordinator(proc, []client.Partition{p})
		default:
			group.commit(proc, as, nil, []client.CommittedOffset{{Partition: p, Offset: proc.Rand().Int64N(1000)}})
		}
	}
}

// logName is a partition's name in the history. Under a recreated topic it includes the topic id.
func (proc *process) logName(p client.Partition) string {
	if proc.run.plan.topic(p.Topic).Recreated {
		return fmt.Sprintf("%v (id %x)", p, proc.Metadata.TopicID(p.Topic))
	}
	return p.String()
}

// recordDeletion runs an attempt to delete offsets, and adds it to the history.
func (c *groupChecker) recordDeletion(proc *process, partition string, attempt func() error) {
	deletion := &groups.OffsetDeletion{Span: history.Span{Call: proc.Now()}, Partition: partition}
	c.Deletions = append(c.Deletions, deletion)
	err := attempt()
	if deletion.Return, deletion.Outcome = proc.Now(), outcomeOf(err); err == nil {
		proc.count("offsets_deleted")
	} else if !client.Retriable(err) && !client.OneOf(err, kerr.GroupIDNotFound) {
		proc.ReportBadResponse("deleting offsets of group %q: %w", c.Name, err)
	}
}
