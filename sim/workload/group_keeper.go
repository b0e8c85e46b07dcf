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
	// knobRetentionMs has a keeper ask, as old clients can, that its offsets be kept only so long.
	knobRetentionMs = "retention_ms"
	// lastCommitWithRetention is the last version of OffsetCommit that can ask for that.
	lastCommitWithRetention = 4
)

func init() { register(kind{name: "keeper", generate: generateOffsetClients, run: runOffsetClient}) }

func generateOffsetClients(r *rand.Rand, plan *Plan) {
	for range oneOf(r, 0, 0, 0, 1, 2) {
		plan.addClient(r, Client{Kind: "keeper", Topics: plan.sharedTopics(), PaceMs: oneOf(r, 100, 400), Knobs: map[string]int{
			knobGroup: standaloneGroup, knobRetentionMs: oneOf(r, 0, 0, 300),
		}})
	}
}

// HasMembers reports whether a group of the plan may have members. Such a group
// starts its epochs again if it is swept away while empty, which the checkers
// would take for a fault. So only other plans may sweep often.
func (p *Plan) HasMembers() bool {
	return slices.ContainsFunc(p.Clients, func(c Client) bool { return c.Kind == "member" || c.Kind == "processor" || c.Kind == "handler" })
}

// runOffsetClient uses a group as a store, without joining it: it commits, fetches
// and deletes offsets, also those of topics that come and go.
func runOffsetClient(a *process) {
	book, retention := a.groupChecker(), a.plan.Knobs[knobRetentionMs]
	if slices.ContainsFunc(a.plan.Topics, func(name string) bool { return a.run.plan.topic(name).Recreated }) {
		a.Versions.AtLeast(kmsg.OffsetCommit, client.OffsetsByTopicID)
		a.Versions.AtLeast(kmsg.OffsetFetch, client.OffsetsByTopicID)
		retention = 0
	}
	as := client.NoMembership
	if retention > 0 {
		a.Versions.AtMost(kmsg.OffsetCommit, lastCommitWithRetention)
		as.Retention = milliseconds(retention)
	}
	for ; a.working(); a.pause() {
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		p := oneOf(a.Rand(), partitions...)
		switch n := a.Rand().IntN(20); {
		case n == 0:
			book.recordDeletion(a, groups.EveryPartition, func() error { return a.Offsets.DeleteGroup(book.Name) })
		case n == 1 && !a.run.plan.topic(p.Topic).Recreated:
			book.recordDeletion(a, a.logName(p), func() error { return a.Offsets.Delete(book.Name, p) })
		case n < 10:
			_, _ = book.fetchFromCoordinator(a, []client.Partition{p})
		default:
			book.commit(a, as, nil, []client.CommittedOffset{{Partition: p, Offset: a.Rand().Int64N(1000)}})
		}
	}
}

// logName tells a partition from its namesakes in earlier topics, as far as the client can.
func (a *process) logName(p client.Partition) string {
	if a.run.plan.topic(p.Topic).Recreated {
		return fmt.Sprintf("%v (id %x)", p, a.Metadata.TopicID(p.Topic))
	}
	return p.String()
}

// recordDeletion enters an attempt to delete offsets in the book.
func (b *groupChecker) recordDeletion(a *process, partition string, attempt func() error) {
	deletion := &groups.OffsetDeletion{Span: history.Span{Call: a.Now()}, Partition: partition}
	b.Deletions = append(b.Deletions, deletion)
	err := attempt()
	if deletion.Return, deletion.Outcome = a.Now(), outcomeOf(err); err == nil {
		a.count("offsets_deleted")
	} else if !client.Retriable(err) && !client.OneOf(err, kerr.GroupIDNotFound) {
		a.ReportBadResponse("deleting offsets of group %q: %w", b.Name, err)
	}
}
