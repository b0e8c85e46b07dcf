package groups

import (
	"cmp"
	"time"

	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/linearize"
)

// The promises that a group's history is held to.
const (
	PromiseOneOwner              = "within a generation or epoch a partition has one owner"
	PromiseFencedCannotCommit    = "a fenced member cannot commit"
	PromiseOnlyCommitsAreFetched = "only an offset that was committed, and not refused, is shown"
	PromiseOffsetsLinearizable   = "a committed offset is linearizable, and is never lost"
	PromiseAtLeastOnce           = "a group that commits after processing loses no record"
	PromiseAtMostOnce            = "a group that commits before processing repeats no record"
)

// History is all operations of the clients of one group.
type History struct {
	Name string
	// Assignments is in the order in which members received them.
	Assignments []Assignment
	Commits     []*OffsetCommit
	Deletions   []*OffsetDeletion
	Fetches     []OffsetFetch

	// CommitsBeforeProcessing says that the members aim for at-most-once. Otherwise they aim for at-least-once.
	CommitsBeforeProcessing bool
	Processed               []Processing
	// MustBeProcessed lists the records below the group's final committed offsets.
	MustBeProcessed []history.Position
	// LossAllowed is as in [history.Partition].
	LossAllowed bool
}

// Processing says that a member processed a record.
type Processing struct {
	history.Position
	Member string
	At     time.Duration
}

// Membership is how a member names itself to the coordinator.
type Membership struct {
	MemberID string
	// InstanceID is empty unless the member is static (KIP-345).
	InstanceID string
	// Epoch is a generation or a member epoch. A group never uses one twice.
	Epoch int32
}

// Assignment is the partitions that a member was given, and when it heard of them.
type Assignment struct {
	Membership
	At         time.Duration
	Partitions []string
}

// Outcome is what a client knows of a commit or a deletion: Jepsen's info, ok or fail.
type Outcome int8

// The outcomes.
const (
	// OutcomeUnknown may take effect at any time after its call, or never.
	OutcomeUnknown Outcome = iota
	OutcomeOK
	OutcomeFailed
)

// OffsetCommit is one attempt to commit one offset.
type OffsetCommit struct {
	history.Span
	history.Position
	// Metadata is unique among the commits of a partition, so a fetch names the commit that it saw.
	Metadata string
	Outcome  Outcome
	// By is the member, at the epoch in which it was assigned the partition. It is
	// zero where the protocol promises no fencing, as for a client outside the group.
	By Membership
	// Expires says that the commit asked for a retention time so short that it may expire during the run.
	Expires bool
}

// EveryPartition is the partition of a deletion of the whole group.
const EveryPartition = ""

// OffsetDeletion is one attempt to delete committed offsets.
type OffsetDeletion struct {
	history.Span
	Partition string
	Outcome   Outcome
}

// OffsetFetch is a successful fetch of one partition's committed offset. Where there
// is none, the offset is -1 and the metadata is empty.
type OffsetFetch struct {
	history.Span
	history.Position
	Metadata string
	Reader   string
}

// Check returns the first promise that the history breaks, or nil. Undecided is as for [history.Partition.Check].
func (h *History) Check() (violation *invariants.Violation, undecided bool) {
	violation = h.checkOnlyCommitsAreFetched()
	if violation == nil && !h.LossAllowed {
		var notLinearizable *invariants.Violation
		notLinearizable, undecided = h.checkLinearizable(linearize.StepsPerOperation)
		violation = cmp.Or(h.checkOneOwner(), h.checkFencing(), notLinearizable, h.checkProcessing())
	}
	if violation != nil {
		return violation.About("group " + h.Name), false
	}
	return nil, undecided
}

// checkOneOwner looks for a partition that was assigned to two members in one epoch.
func (h *History) checkOneOwner() *invariants.Violation {
	type partitionInEpoch struct {
		partition string
		epoch     int32
	}
	owners := map[partitionInEpoch]Membership{}
	for _, a := range h.Assignments {
		for _, partition := range a.Partitions {
			key := partitionInEpoch{partition, a.Epoch}
			owner, owned := owners[key]
			// A static member that restarts gets a new member id, and is still the same owner.
			sameInstance := a.InstanceID != "" && a.InstanceID == owner.InstanceID
			if owned && owner.MemberID != a.MemberID && !sameInstance {
				return invariants.Broken(PromiseOneOwner, "in epoch %d, %s was given to %s, and at %v to %s", a.Epoch, partition, owner.MemberID, a.At, a.MemberID)
			}
			owners[key] = a.Membership
		}
	}
	return nil
}

// checkFencing looks for a commit that succeeded although it was sent after another member
// had been assigned the partition. Time alone does not say which of two assignments is the
// later, since a deposed coordinator may repeat an old one. Epochs do, and between two member
// ids of one static member, so does the order of their first assignments.
func (h *History) checkFencing() *invariants.Violation {
	firstAssignedAt, byPartition := map[string]time.Duration{}, map[string][]Assignment{}
	for _, a := range h.Assignments {
		if _, known := firstAssignedAt[a.MemberID]; !known {
			firstAssignedAt[a.MemberID] = a.At
		}
		for _, partition := range a.Partitions {
			byPartition[partition] = append(byPartition[partition], a)
		}
	}
	for _, c := range h.Commits {
		if c.Outcome != OutcomeOK || c.By.MemberID == "" {
			continue
		}
		for _, a := range byPartition[c.Partition] {
			restarted := a.InstanceID != "" && a.InstanceID == c.By.InstanceID && firstAssignedAt[a.MemberID] > firstAssignedAt[c.By.MemberID]
			if a.At < c.Call && a.MemberID != c.By.MemberID && (a.Epoch > c.By.Epoch || restarted) {
				return invariants.Broken(PromiseFencedCannotCommit, "%s was given %s at %v, in epoch %d; yet %s, which had it from epoch %d, committed offset %d %v",
					a.MemberID, c.Partition, a.At, a.Epoch, c.By.MemberID, c.By.Epoch, c.Offset, c.Span)
			}
		}
	}
	return nil
}

// checkProcessing holds the group to at-most-once or to at-least-once, whichever its members aim for.
func (h *History) checkProcessing() *invariants.Violation {
	processed := map[history.Position]Processing{}
	for _, p := range h.Processed {
		if earlier, again := processed[p.Position]; again && h.CommitsBeforeProcessing {
			return invariants.Broken(PromiseAtMostOnce, "offset %d of %s was processed by %s at %v, and by %s at %v",
				p.Offset, p.Partition, earlier.Member, earlier.At, p.Member, p.At)
		}
		processed[p.Position] = p
	}
	for _, record := range h.MustBeProcessed {
		if _, found := processed[record]; !found && !h.CommitsBeforeProcessing {
			return invariants.Broken(PromiseAtLeastOnce, "the group is past offset %d of %s, which no member processed", record.Offset, record.Partition)
		}
	}
	return nil
}
