package invariants

import (
	"cmp"
	"slices"
	"time"
)

// The promises that a group's history is held to.
const (
	OneOwner            = "within a generation or epoch a partition has one owner"
	FencedCannotCommit  = "a fenced member cannot commit"
	OnlyCommitsAreShown = "only an offset that was committed, and not refused, is shown"
	OffsetsLinearizable = "a committed offset is linearizable, and is never lost"
	AllProcessed        = "a group that commits after processing loses no record"
	NoneProcessedTwice  = "a group that commits before processing repeats no record"
)

// GroupHistory is all that the clients of one group did and were told.
type GroupHistory struct {
	Name string
	// Grants is in the order of time.
	Grants    []Grant
	Commits   []*OffsetCommit
	Deletions []*OffsetDeletion
	Fetches   []OffsetFetch

	// CommitsFirst says that members commit a record's offset before they process it.
	CommitsFirst bool
	Processed    []Processing
	// Due lists the records that the group must have processed by now, if it commits after.
	Due []Place
	// Lossy is as in [History].
	Lossy bool
}

// Place is one offset in one partition.
type Place struct {
	Partition string
	Offset    int64
}

// Processing is a member's work on a record.
type Processing struct {
	Place
	Member string
	At     time.Duration
}

// Claim is who a member says it is.
type Claim struct {
	Member string
	// Instance is empty unless the member is static.
	Instance string
	// Epoch is a generation or a member epoch. A group never uses one twice.
	Epoch int32
}

// Grant is an assignment as a member received it.
type Grant struct {
	Claim
	At         time.Duration
	Partitions []string
}

// Outcome is what a client knows of a commit.
type Outcome int8

// The outcomes.
const (
	// MayHaveCommitted may take effect at any time after its call, or never.
	MayHaveCommitted Outcome = iota
	Committed
	RefusedCommit
)

// OffsetCommit is one attempt to commit one offset.
type OffsetCommit struct {
	Span
	Place
	// Note is its metadata. No two commits of a partition have the same.
	Note    string
	Outcome Outcome
	// By is the member, at the epoch in which it was given the partition. It is
	// zero where the protocol promises no fencing, as for a client outside the group.
	By Claim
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
	Place
	Note   string
	Reader string
}

// Check holds the history to every promise. Undecided is as for [History.Check].
func (h *GroupHistory) Check() (violation *Violation, undecided bool) {
	violation = h.onlyCommitsAreShown()
	if violation == nil && !h.Lossy {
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
	owners := map[seat]Claim{}
	for _, g := range h.Grants {
		for _, partition := range g.Partitions {
			first, taken := owners[seat{g.Epoch, partition}]
			// The runs of a static member are one owner.
			if taken && first.Member != g.Member && (g.Instance == "" || first.Instance != g.Instance) {
				return Broken(OneOwner, "in epoch %d, %s was given to %s, and at %v to %s", g.Epoch, partition, first.Member, g.At, g.Member)
			}
			owners[seat{g.Epoch, partition}] = g.Claim
		}
	}
	return nil
}

// fencedCannotCommit looks for a commit that was taken, although it was sent
// after another member had been given the partition. Time alone does not say
// which of two grants is the later, since a deposed coordinator may repeat an old
// one. Epochs do, and so does the order in which a static member's runs were heard of.
func (h *GroupHistory) fencedCannotCommit() *Violation {
	firstHeard, byPartition := map[string]time.Duration{}, map[string][]Grant{}
	for _, g := range h.Grants {
		if _, heard := firstHeard[g.Member]; !heard {
			firstHeard[g.Member] = g.At
		}
		for _, partition := range g.Partitions {
			byPartition[partition] = append(byPartition[partition], g)
		}
	}
	for _, c := range h.Commits {
		if c.Outcome != Committed || c.By.Member == "" {
			continue
		}
		for _, g := range byPartition[c.Partition] {
			replaced := g.Instance != "" && g.Instance == c.By.Instance && firstHeard[g.Member] > firstHeard[c.By.Member]
			if g.At < c.Call && g.Member != c.By.Member && (g.Epoch > c.By.Epoch || replaced) {
				return Broken(FencedCannotCommit, "%s was given %s at %v, in epoch %d; yet %s, which had it from epoch %d, committed offset %d %v",
					g.Member, c.Partition, g.At, g.Epoch, c.By.Member, c.By.Epoch, c.Offset, c.Span)
			}
		}
	}
	return nil
}

func (h *GroupHistory) processing() *Violation {
	first := map[Place]Processing{}
	for _, p := range h.Processed {
		if earlier, again := first[p.Place]; again && h.CommitsFirst {
			return Broken(NoneProcessedTwice, "offset %d of %s was processed by %s at %v, and by %s at %v", p.Offset, p.Partition, earlier.Member, earlier.At, p.Member, p.At)
		}
		first[p.Place] = p
	}
	i := slices.IndexFunc(h.Due, func(due Place) bool { _, done := first[due]; return !done })
	if i >= 0 && !h.CommitsFirst {
		return Broken(AllProcessed, "the group is past offset %d of %s, which no member processed", h.Due[i].Offset, h.Due[i].Partition)
	}
	return nil
}
