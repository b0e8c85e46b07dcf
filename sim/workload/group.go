package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/invariants"
	"quipu/invariants/groups"
	"quipu/invariants/history"
	"quipu/sim/client"
)

// The knobs of a group's members and auditors.
const (
	// knobGroup is the group's number.
	knobGroup = "group"
	// knobProtocol is a client.GroupProtocol.
	knobProtocol = "protocol"
	// knobRolling has a member of a classic protocol draw, at each restart, between that and the consumer protocol.
	knobRolling = "rolling"
	knobStatic  = "static"
	// knobCommitFirst has a member commit before it processes. It is the same in all of a group.
	knobCommitFirst = "commit_first"
	knobSessionMs   = "session_ms"
	knobRange       = "range"
	knobPattern     = "pattern"
	// knobFaultMs is the usual time between a member's mishaps. With 0 it has none.
	knobFaultMs = "whim_ms"
)

func init() {
	register(kind{name: "member", generate: generateGroups, run: runGroupConsumer})
	register(kind{name: "auditor", generate: func(*rand.Rand, *Plan) {}, run: runLagMonitor})
}

func generateGroups(r *rand.Rand, plan *Plan) {
	// Offsets in a topic that comes and goes could not be told apart by name.
	topics := plan.permanentTopics()
	for group := range oneOf(r, 0, 0, 1, 1, 1, 2) {
		protocols := oneOf(r, []client.GroupProtocol{client.Eager}, []client.GroupProtocol{client.Cooperative},
			[]client.GroupProtocol{client.ConsumerProtocol}, []client.GroupProtocol{client.ConsumerProtocol},
			[]client.GroupProtocol{client.Eager, client.ConsumerProtocol}, []client.GroupProtocol{client.Cooperative, client.ConsumerProtocol})
		rolling := oneOf(r, 0, 1)
		commitFirst, static, whim := oneOf(r, 0, 0, 1), oneOf(r, []int{0}, []int{0}, []int{1}, []int{0, 1}), oneOf(r, 0, 1000, 2000, 6000)
		for range oneOf(r, 1, 2, 2, 3, 4) {
			plan.addClient(r, Client{Kind: "member", Topics: topics, PaceMs: oneOf(r, 100, 300), Knobs: map[string]int{
				knobGroup: group + 1, knobProtocol: int(oneOf(r, protocols...)), knobStatic: oneOf(r, static...), knobCommitFirst: commitFirst,
				knobSessionMs: oneOf(r, 2000, 3000), knobRange: oneOf(r, 0, 0, 1), knobPattern: oneOf(r, 0, 0, 1), knobFaultMs: whim, knobRolling: rolling,
			}})
		}
		if !chance(r, 3) {
			plan.addClient(r, Client{Kind: "auditor", Topics: topics, PaceMs: oneOf(r, 200, 500), Knobs: map[string]int{knobGroup: group + 1}})
		}
	}
}

// groupChecker is what the clients of one group keep together.
type groupChecker struct {
	groups.History
	topics []string
	// drained says that the group has caught up with the finished producers.
	drained bool
	// consumedRanges holds the stretches that members went through in topics that drop
	// records. Replicas drop them at their own pace, so the last leader may
	// still have one that a member was rightly not given.
	consumedRanges []offsetRange
	// finalOffsets is its offsets at the end of the run.
	finalOffsets []client.CommittedOffset
}

type offsetRange struct {
	partition client.Partition
	from, to  int64
}

func (b *groupChecker) inConsumedRange(p client.Partition, offset int64) bool {
	return slices.ContainsFunc(b.consumedRanges, func(s offsetRange) bool { return s.partition == p && s.from <= offset && offset < s.to })
}

func (a *process) groupChecker() *groupChecker {
	name := fmt.Sprint("group-", a.plan.Knobs[knobGroup])
	return sharedChecker(a.run, name, func() *groupChecker {
		return &groupChecker{History: groups.History{Name: name}, topics: a.plan.Topics}
	})
}

// recordFetch enters a fetch of offsets in the book.
func (b *groupChecker) recordFetch(a *process, ask func() ([]client.CommittedOffset, error)) ([]client.CommittedOffset, error) {
	asked := a.Now()
	offsets, err := ask()
	for _, o := range offsets {
		b.Fetches = append(b.Fetches, groups.OffsetFetch{
			Span: history.Span{Call: asked, Return: a.Now()}, Position: a.position(o.Partition, o.Offset), Metadata: o.Metadata, Reader: a.Name(),
		})
	}
	return offsets, err
}

func (b *groupChecker) fetchFromCoordinator(a *process, partitions []client.Partition) ([]client.CommittedOffset, error) {
	return b.recordFetch(a, func() ([]client.CommittedOffset, error) { return a.Offsets.Fetch(b.Name, partitions, false) })
}

// commit sends a commit and enters it in the book. Since gives the epoch in which
// each partition was granted, where fencing is promised.
func (b *groupChecker) commit(a *process, as client.Membership, since map[client.Partition]int32, offsets []client.CommittedOffset) []error {
	entries := make([]*groups.OffsetCommit, len(offsets))
	for i, o := range offsets {
		offsets[i].Metadata = fmt.Sprintf("%s#%d", a.Name(), len(b.Commits))
		entries[i] = &groups.OffsetCommit{Span: history.Span{Call: a.Now()}, Position: a.position(o.Partition, o.Offset), Metadata: offsets[i].Metadata}
		if epoch, promised := since[o.Partition]; promised {
			entries[i].By = toMembership(as, epoch)
		}
		entries[i].Expires = as.Retention > 0
		b.Commits = append(b.Commits, entries[i])
	}
	outcomes := a.Offsets.Commit(b.Name, as, offsets)
	for i, err := range outcomes {
		if entries[i].Return, entries[i].Outcome = a.Now(), outcomeOf(err); err == nil {
			a.count("offsets_committed")
		}
	}
	return outcomes
}

func outcomeOf(err error) groups.Outcome {
	switch {
	case err == nil:
		return groups.OutcomeOK
	case client.MayHaveCommitted(err):
		return groups.OutcomeUnknown
	}
	return groups.OutcomeFailed
}

func (a *process) position(p client.Partition, offset int64) history.Position {
	return history.Position{Partition: a.logName(p), Offset: offset}
}

func toMembership(m client.Membership, epoch int32) groups.Membership {
	c := groups.Membership{MemberID: m.ID, Epoch: epoch}
	if m.InstanceID != nil {
		c.InstanceID = *m.InstanceID
	}
	return c
}

// touchedPartitions lists the partitions of the group's topics that any client has touched.
func (b *groupChecker) touchedPartitions(r *Run) []client.Partition {
	return slices.DeleteFunc(r.history.sortedPartitions(), func(p client.Partition) bool {
		return !slices.Contains(b.topics, p.Topic) || r.plan.topic(p.Topic).Recreated
	})
}

var errProducing = errors.New("producers are at work")

// checkDrained says why the group is not yet drained, or is nil if it is.
func (b *groupChecker) checkDrained(a *process) error {
	if slices.ContainsFunc(a.run.running, func(other *process) bool { return other.plan.Kind == "producer" }) {
		return errProducing
	}
	partitions := b.touchedPartitions(a.run)
	if len(partitions) == 0 {
		return nil
	}
	offsets, err := b.fetchFromCoordinator(a, partitions)
	for _, o := range offsets {
		end, err := a.Offsets.List(o.Partition, client.Latest)
		if err != nil {
			return err
		}
		if max(o.Offset, 0) < end {
			return fmt.Errorf("%v is committed to %d of %d", o.Partition, o.Offset, end)
		}
	}
	return err
}

// finalRequests fetches the offsets once more: a commit that nobody looks for cannot be found lost.
func (b *groupChecker) finalRequests(a *process) {
	for partitions := b.touchedPartitions(a.run); len(partitions) > 0; a.Backoff() {
		var err error
		if b.finalOffsets, err = b.fetchFromCoordinator(a, partitions); err == nil {
			a.ResetBackoff()
			return
		}
	}
}

func (b *groupChecker) check(r *Run, result *Result, lossAllowed bool) *invariants.Violation {
	b.MustBeProcessed, b.LossAllowed = nil, lossAllowed
	for _, o := range b.finalOffsets {
		if final := r.logHistory(o.Partition, client.TopicID{}).final; final != nil && len(b.Assignments) > 0 {
			for _, e := range final.Entries {
				if e.Offset < o.Offset && !b.inConsumedRange(o.Partition, e.Offset) {
					b.MustBeProcessed = append(b.MustBeProcessed, history.Position{Partition: o.Partition.String(), Offset: e.Offset})
				}
			}
		}
	}
	violation, undecided := b.Check()
	if result.Histories++; undecided {
		result.Unknown++
	}
	return violation
}

// runLagMonitor reads a group's offsets, as a lag monitor does. Beside the coordinator
// it asks the one before, until that says that it is none: a deposed coordinator
// is the likeliest to answer with old values.
func runLagMonitor(a *process) {
	book, held := a.groupChecker(), ""
	for ; a.working(); a.pause() {
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		askAt := func(address string) error {
			_, err := book.recordFetch(a, func() ([]client.CommittedOffset, error) {
				return a.Offsets.FetchAt(address, book.Name, partitions, false)
			})
			return err
		}
		a.Metadata.ForgetCoordinator(client.GroupCoordinator, book.Name)
		present, err := a.Metadata.Coordinator(client.GroupCoordinator, book.Name)
		if err == nil && present != held && askAt(present) == nil && held == "" {
			held = present
		} else if held != "" && errors.Is(askAt(held), kerr.NotCoordinator) {
			held = ""
		}
	}
}
