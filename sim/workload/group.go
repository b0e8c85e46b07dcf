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

// The knobs of a group's consumers and lag monitors.
const (
	// knobGroup is the group's number.
	knobGroup = "group"
	// knobProtocol is a client.GroupProtocol.
	knobProtocol = "protocol"
	// knobRolling has a member of a classic protocol choose, at each restart, between that and the protocol of KIP-848.
	knobRolling = "rolling"
	knobStatic  = "static"
	// knobCommitFirst has a member commit before it processes. It is the same in all of a group.
	knobCommitFirst = "commit_first"
	knobSessionMs   = "session_ms"
	knobRange       = "range"
	knobPattern     = "pattern"
	// knobFaultMs is the mean time between two faults of the member itself. With 0 it has none.
	knobFaultMs = "whim_ms"
)

func generateGroups(r *rand.Rand, plan *Plan) {
	// The history names partitions without topic ids, so it could not follow a recreated topic.
	topics := plan.permanentTopics()
	for group := range oneOf(r, 0, 0, 1, 1, 1, 2) {
		protocols := oneOf(r, []client.GroupProtocol{client.Eager}, []client.GroupProtocol{client.Cooperative},
			[]client.GroupProtocol{client.ConsumerProtocol}, []client.GroupProtocol{client.ConsumerProtocol},
			[]client.GroupProtocol{client.Eager, client.ConsumerProtocol}, []client.GroupProtocol{client.Cooperative, client.ConsumerProtocol})
		rolling := oneOf(r, 0, 1)
		commitFirst, static, faultMs := oneOf(r, 0, 0, 1), oneOf(r, []int{0}, []int{0}, []int{1}, []int{0, 1}), oneOf(r, 0, 1000, 2000, 6000)
		for range oneOf(r, 1, 2, 2, 3, 4) {
			plan.addClient(r, Client{Kind: kindGroupConsumer, Topics: topics, PaceMs: oneOf(r, 100, 300), Knobs: map[string]int{
				knobGroup: group + 1, knobProtocol: int(oneOf(r, protocols...)), knobStatic: oneOf(r, static...), knobCommitFirst: commitFirst,
				knobSessionMs: oneOf(r, 2000, 3000), knobRange: oneOf(r, 0, 0, 1), knobPattern: oneOf(r, 0, 0, 1), knobFaultMs: faultMs, knobRolling: rolling,
			}})
		}
		if !chance(r, 3) {
			plan.addClient(r, Client{Kind: kindLagMonitor, Topics: topics, PaceMs: oneOf(r, 200, 500), Knobs: map[string]int{knobGroup: group + 1}})
		}
	}
}

// groupChecker holds the history of the clients of one group.
type groupChecker struct {
	groups.History
	topics []string
	// drained says that the group has caught up with the finished producers.
	drained bool
	// consumedRanges holds the offsets that members read through in topics with retention or
	// compaction. Replicas remove records at their own pace, so the final read may still have
	// one that a member was rightly not given.
	consumedRanges []offsetRange
	// finalOffsets are the group's committed offsets at the end of the run.
	finalOffsets []client.CommittedOffset
}

type offsetRange struct {
	partition client.Partition
	from, to  int64
}

func (c *groupChecker) inConsumedRange(p client.Partition, offset int64) bool {
	return slices.ContainsFunc(c.consumedRanges, func(s offsetRange) bool { return s.partition == p && s.from <= offset && offset < s.to })
}

func (proc *process) groupChecker() *groupChecker {
	name := fmt.Sprint("group-", proc.plan.Knobs[knobGroup])
	return sharedChecker(proc.run, name, func() *groupChecker {
		return &groupChecker{History: groups.History{Name: name}, topics: proc.plan.Topics}
	})
}

// recordFetch runs a fetch of committed offsets, and adds it to the history.
func (c *groupChecker) recordFetch(proc *process, fetch func() ([]client.CommittedOffset, error)) ([]client.CommittedOffset, error) {
	asked := proc.Now()
	offsets, err := fetch()
	for _, o := range offsets {
		c.Fetches = append(c.Fetches, groups.OffsetFetch{
			Span: history.Span{Call: asked, Return: proc.Now()}, Position: proc.position(o.Partition, o.Offset), Metadata: o.Metadata, Reader: proc.Name(),
		})
	}
	return offsets, err
}

func (c *groupChecker) fetchFromCoordinator(proc *process, partitions []client.Partition) ([]client.CommittedOffset, error) {
	return c.recordFetch(proc, func() ([]client.CommittedOffset, error) { return proc.Offsets.Fetch(c.Name, partitions, false) })
}

// commit sends an offset commit, and adds it to the history. assignedInEpoch has the epoch in which
// each partition was assigned, for those where the protocol promises fencing.
func (c *groupChecker) commit(proc *process, as client.Membership, assignedInEpoch map[client.Partition]int32, offsets []client.CommittedOffset) []error {
	entries := make([]*groups.OffsetCommit, len(offsets))
	for i, o := range offsets {
		offsets[i].Metadata = fmt.Sprintf("%s#%d", proc.Name(), len(c.Commits))
		entries[i] = &groups.OffsetCommit{Span: history.Span{Call: proc.Now()}, Position: proc.position(o.Partition, o.Offset), Metadata: offsets[i].Metadata}
		if epoch, promised := assignedInEpoch[o.Partition]; promised {
			entries[i].By = toMembership(as, epoch)
		}
		entries[i].Expires = as.Retention > 0
		c.Commits = append(c.Commits, entries[i])
	}
	outcomes := proc.Offsets.Commit(c.Name, as, offsets)
	for i, err := range outcomes {
		if entries[i].Return, entries[i].Outcome = proc.Now(), outcomeOf(err); err == nil {
			proc.count("offsets_committed")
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

func (proc *process) position(p client.Partition, offset int64) history.Position {
	return history.Position{Partition: proc.logName(p), Offset: offset}
}

func toMembership(m client.Membership, epoch int32) groups.Membership {
	c := groups.Membership{MemberID: m.ID, Epoch: epoch}
	if m.InstanceID != nil {
		c.InstanceID = *m.InstanceID
	}
	return c
}

// touchedPartitions lists the partitions of the group's topics that any client has touched.
func (c *groupChecker) touchedPartitions(r *Run) []client.Partition {
	return slices.DeleteFunc(r.history.sortedPartitions(), func(p client.Partition) bool {
		return !slices.Contains(c.topics, p.Topic) || r.plan.topic(p.Topic).Recreated
	})
}

var errProducing = errors.New("producers are at work")

// checkDrained returns nil if the producers have stopped and the group has committed all their records, and otherwise the reason.
func (c *groupChecker) checkDrained(proc *process) error {
	if proc.run.isRunning(kindProducer) {
		return errProducing
	}
	partitions := c.touchedPartitions(proc.run)
	if len(partitions) == 0 {
		return nil
	}
	offsets, err := c.fetchFromCoordinator(proc, partitions)
	for _, o := range offsets {
		end, err := proc.Offsets.List(o.Partition, client.Latest)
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
func (c *groupChecker) finalRequests(proc *process) {
	for partitions := c.touchedPartitions(proc.run); len(partitions) > 0; proc.Backoff() {
		var err error
		if c.finalOffsets, err = c.fetchFromCoordinator(proc, partitions); err == nil {
			proc.ResetBackoff()
			return
		}
	}
}

func (c *groupChecker) check(r *Run, result *Result, lossAllowed bool) *invariants.Violation {
	c.MustBeProcessed, c.LossAllowed = nil, lossAllowed
	for _, o := range c.finalOffsets {
		if final := r.logHistory(o.Partition, client.TopicID{}).final; final != nil && len(c.Assignments) > 0 {
			for _, e := range final.Entries {
				if e.Offset < o.Offset && !c.inConsumedRange(o.Partition, e.Offset) {
					c.MustBeProcessed = append(c.MustBeProcessed, history.Position{Partition: o.Partition.String(), Offset: e.Offset})
				}
			}
		}
	}
	violation, undecided := c.Check()
	if result.Histories++; undecided {
		result.Unknown++
	}
	return violation
}

// runLagMonitor fetches a group's committed offsets. Beside the present coordinator it keeps asking the
// previous one, until that says NOT_COORDINATOR: a deposed coordinator is the likeliest to give stale offsets.
func runLagMonitor(proc *process) {
	group, previous := proc.groupChecker(), ""
	for ; proc.working(); proc.pause() {
		partitions := proc.partitions()
		if len(partitions) == 0 {
			continue
		}
		askAt := func(address string) error {
			_, err := group.recordFetch(proc, func() ([]client.CommittedOffset, error) {
				return proc.Offsets.FetchAt(address, group.Name, partitions, false)
			})
			return err
		}
		proc.Metadata.ForgetCoordinator(client.GroupCoordinator, group.Name)
		present, err := proc.Metadata.Coordinator(client.GroupCoordinator, group.Name)
		if err == nil && present != previous && askAt(present) == nil && previous == "" {
			previous = present
		} else if previous != "" && errors.Is(askAt(previous), kerr.NotCoordinator) {
			previous = ""
		}
	}
}
