package invariants

import (
	"cmp"
	"slices"
	"time"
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

// GroupHistory is all that the clients of one group did and were told.
type GroupHistory struct {
	Name string
	// Assignments is in the order of time.
	Assignments []Assignment
	Commits     []*OffsetCommit
	Deletions   []*OffsetDeletion
	Fetches     []OffsetFetch

	// CommitsBeforeProcessing says that members commit a record's offset before they process it.
	CommitsBeforeProcessing bool
	Processed               []Processing
	// MustBeProcessed lists the records that the group must have processed by now, if it commits after.
	MustBeProcessed []Position
	// LossAllowed is as in [History].
	LossAllowed bool
}

// Position is one offset in one partition.
type Position struct {
	Partition string
	Offset    int64
}

// Processing is a member's work on a record.
type Processing struct {
	Position
	Member string
	At     time.Duration
}

// Membership is who a member says it is.
type Membership struct {
	MemberID string
	// InstanceID is empty unless the member is static.
	InstanceID string
	// Epoch is a generation or a member epoch. A group never uses one twice.
	Epoch int32
}

// Assignment is an assignment as a member received it.
type Assignment struct {
	Membership
	At         time.Duration
	Partitions []string
}

// Outcome is what a client knows of a commit.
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
	Span
	Position
	// Metadata is its metadata. No two commits of a partition have the same.
	Metadata string
	Outcome  Outcome
	// By is the member, at the epoch in which it was given the partition. It is
	// zero where the protocol promises no fencing, as for a client outside the group.
	By Membership
	// Expires says that it asked to be kept only briefly.
	Expires bool
}

// EveryPartition is the partition of a deletion that takes the whole group.
const EveryPartition = ""

// OffsetDeletion is one attempt to delete offsets.
type OffsetDeletion struct {
	Span
	Partition string
	Outcome   Outcome
}

// OffsetFetch is an answer about one partition. Where nothing is committed the
// offset is -1 and the note is empty.
type OffsetFetch struct {
	Span
	Position
	Metadata string
	Reader   string
}

// Check holds the history to every promise. Undecided is as for [History.Check].
func (h *GroupHistory) Check() (violation *Violation, undecided bool) {
	violation = h.onlyCommitsAreShown()
	if violation == nil && !h.LossAllowed {
		var nonlinear *Violation
		nonlinear, undecided = h.linearizable(searchStepsPerOperation)
		violation = cmp.Or(h.oneOwner(), h.fencedCannotCommit(), nonlinear, h.processing())
	}
	if violation != nil {
		return violation.about("group " + h.Name), false
	}
	return nil, undecided
}

func (h *GroupHistory) oneOwner() *Violation {
	type seat struct {
		epoch     int32
		partition string
	}
	owners := map[seat]Membership{}
	for _, g := range h.Assignments {
		for _, partition := range g.Partitions {
			first, taken := owners[seat{g.Epoch, partition}]
			// The runs of a static member are one owner.
			if taken && first.MemberID != g.MemberID && (g.InstanceID == "" || first.InstanceID != g.InstanceID) {
				return Broken(PromiseOneOwner, "in epoch %d, %s was given to %s, and at %v to %s", g.Epoch, partition, first.MemberID, g.At, g.MemberID)
			}
			owners[seat{g.Epoch, partition}] = g.Membership
		}
	}
	return nil
}

// fencedCannotCommit looks for a commit that was taken, although it was sent
// after another member had been given the partition. Time alone does not say
// which of two grants is the later, since a deposed coordinator may repeat an old
// one. Epochs do, and so does the order in which a static member's runs were heard of.
func (h *GroupHistory) fencedCannotCommit() *Violation {
	firstHeard, byPartition := map[string]time.Duration{}, map[string][]Assignment{}
	for _, g := range h.Assignments {
		if _, heard := firstHeard[g.MemberID]; !heard {
			firstHeard[g.MemberID] = g.At
		}
		for _, partition := range g.Partitions {
			byPartition[partition] = append(byPartition[partition], g)
		}
	}
	for _, c := range h.Commits {
		if c.Outcome != OutcomeOK || c.By.MemberID == "" {
			continue
		}
		for _, g := range byPartition[c.Partition] {
			replaced := g.InstanceID != "" && g.InstanceID == c.By.InstanceID && firstHeard[g.MemberID] > firstHeard[c.By.MemberID]
			if g.At < c.Call && g.MemberID != c.By.MemberID && (g.Epoch > c.By.Epoch || replaced) {
				return Broken(PromiseFencedCannotCommit, "%s was given %s at %v, in epoch %d; yet %s, which had it from epoch %d, committed offset %d %v",
					g.MemberID, c.Partition, g.At, g.Epoch, c.By.MemberID, c.By.Epoch, c.Offset, c.Span)
			}
		}
	}
	return nil
}

func (h *GroupHistory) processing() *Violation {
	first := map[Position]Processing{}
	for _, p := range h.Processed {
		if earlier, again := first[p.Position]; again && h.CommitsBeforeProcessing {
			return Broken(PromiseAtMostOnce, "offset %d of %s was processed by %s at %v, and by %s at %v", p.Offset, p.Partition, earlier.Member, earlier.At, p.Member, p.At)
		}
		first[p.Position] = p
	}
	i := slices.IndexFunc(h.MustBeProcessed, func(due Position) bool { _, done := first[due]; return !done })
	if i >= 0 && !h.CommitsBeforeProcessing {
		return Broken(PromiseAtLeastOnce, "the group is past offset %d of %s, which no member processed", h.MustBeProcessed[i].Offset, h.MustBeProcessed[i].Partition)
	}
	return nil
}
