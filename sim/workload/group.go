package workload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/invariants"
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
	// knobWhimMs is the usual time between a member's mishaps. With 0 it has none.
	knobWhimMs = "whim_ms"
)

func init() {
	register(kind{name: "member", draw: drawGroups, work: takePart})
	register(kind{name: "auditor", draw: func(*rand.Rand, *Plan) {}, work: audit})
}

func drawGroups(r *rand.Rand, plan *Plan) {
	// Offsets in a topic that comes and goes could not be told apart by name.
	topics := plan.lasting()
	for group := range oneOf(r, 0, 0, 1, 1, 1, 2) {
		protocols := oneOf(r, []client.GroupProtocol{client.Eager}, []client.GroupProtocol{client.Cooperative},
			[]client.GroupProtocol{client.ServerSide}, []client.GroupProtocol{client.ServerSide},
			[]client.GroupProtocol{client.Eager, client.ServerSide}, []client.GroupProtocol{client.Cooperative, client.ServerSide})
		rolling := oneOf(r, 0, 1)
		commitFirst, static, whim := oneOf(r, 0, 0, 1), oneOf(r, []int{0}, []int{0}, []int{1}, []int{0, 1}), oneOf(r, 0, 1000, 2000, 6000)
		for range oneOf(r, 1, 2, 2, 3, 4) {
			plan.add(r, Client{Kind: "member", Topics: topics, PaceMs: oneOf(r, 100, 300), Knobs: map[string]int{
				knobGroup: group + 1, knobProtocol: int(oneOf(r, protocols...)), knobStatic: oneOf(r, static...), knobCommitFirst: commitFirst,
				knobSessionMs: oneOf(r, 2000, 3000), knobRange: oneOf(r, 0, 0, 1), knobPattern: oneOf(r, 0, 0, 1), knobWhimMs: whim, knobRolling: rolling,
			}})
		}
		if !chance(r, 3) {
			plan.add(r, Client{Kind: "auditor", Topics: topics, PaceMs: oneOf(r, 200, 500), Knobs: map[string]int{knobGroup: group + 1}})
		}
	}
}

// groupBook is what the clients of one group keep together.
type groupBook struct {
	invariants.GroupHistory
	topics []string
	// drained says that the group has caught up with the finished producers.
	drained bool
	// passed holds the stretches that members went through in topics that drop
	// records. Replicas drop them at their own pace, so the last leader may
	// still have one that a member was rightly not given.
	passed []stretch
	// last is its offsets at the end of the run.
	last []client.Committed
}

type stretch struct {
	partition client.Partition
	from, to  int64
}

func (b *groupBook) passedOver(p client.Partition, offset int64) bool {
	return slices.ContainsFunc(b.passed, func(s stretch) bool { return s.partition == p && s.from <= offset && offset < s.to })
}

func (a *actor) groupBook() *groupBook {
	name := fmt.Sprint("group-", a.plan.Knobs[knobGroup])
	return judgeOf(a.run, name, func() *groupBook {
		return &groupBook{GroupHistory: invariants.GroupHistory{Name: name}, topics: a.plan.Topics}
	})
}

// fetch enters a fetch of offsets in the book.
func (b *groupBook) fetch(a *actor, ask func() ([]client.Committed, error)) ([]client.Committed, error) {
	asked := a.Now()
	offsets, err := ask()
	for _, o := range offsets {
		b.Fetches = append(b.Fetches, invariants.OffsetFetch{
			Span: invariants.Span{Call: asked, Return: a.Now()}, Place: a.place(o.Partition, o.Offset), Note: o.Metadata, Reader: a.Name(),
		})
	}
	return offsets, err
}

func (b *groupBook) fetchFromCoordinator(a *actor, partitions []client.Partition) ([]client.Committed, error) {
	return b.fetch(a, func() ([]client.Committed, error) { return a.Offsets.Fetch(b.Name, partitions, false) })
}

// commit sends a commit and enters it in the book. Since gives the epoch in which
// each partition was granted, where fencing is promised.
func (b *groupBook) commit(a *actor, as client.Membership, since map[client.Partition]int32, offsets []client.Committed) []error {
	entries := make([]*invariants.OffsetCommit, len(offsets))
	for i, o := range offsets {
		offsets[i].Metadata = fmt.Sprintf("%s#%d", a.Name(), len(b.Commits))
		entries[i] = &invariants.OffsetCommit{Span: invariants.Span{Call: a.Now()}, Place: a.place(o.Partition, o.Offset), Note: offsets[i].Metadata}
		if epoch, promised := since[o.Partition]; promised {
			entries[i].By = claim(as, epoch)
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

func outcomeOf(err error) invariants.Outcome {
	switch {
	case err == nil:
		return invariants.Committed
	case client.MayHaveCommitted(err):
		return invariants.MayHaveCommitted
	}
	return invariants.RefusedCommit
}

func (a *actor) place(p client.Partition, offset int64) invariants.Place {
	return invariants.Place{Partition: a.logName(p), Offset: offset}
}

func claim(m client.Membership, epoch int32) invariants.Claim {
	c := invariants.Claim{Member: m.ID, Epoch: epoch}
	if m.Instance != nil {
		c.Instance = *m.Instance
	}
	return c
}

// written lists the partitions of the group's topics that any client has touched.
func (b *groupBook) written(r *Run) []client.Partition {
	return slices.DeleteFunc(r.books.sorted(), func(p client.Partition) bool {
		return !slices.Contains(b.topics, p.Topic) || r.plan.topic(p.Topic).Churned
	})
}

var errProducing = errors.New("producers are at work")

// lag says why the group is not yet drained, or is nil if it is.
func (b *groupBook) lag(a *actor) error {
	if slices.ContainsFunc(a.run.working, func(other *actor) bool { return other.plan.Kind == "producer" }) {
		return errProducing
	}
	partitions := b.written(a.run)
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

// conclude fetches the offsets once more: a commit that nobody looks for cannot be found lost.
func (b *groupBook) conclude(a *actor) {
	for partitions := b.written(a.run); len(partitions) > 0; a.Backoff() {
		var err error
		if b.last, err = b.fetchFromCoordinator(a, partitions); err == nil {
			a.Succeeded()
			return
		}
	}
}

func (b *groupBook) check(r *Run, result *Result, lossAllowed bool) *invariants.Violation {
	b.Due, b.Lossy = nil, lossAllowed
	for _, o := range b.last {
		if final := r.logBook(o.Partition, client.TopicID{}).final; final != nil && len(b.Grants) > 0 {
			for _, e := range final.Entries {
				if e.Offset < o.Offset && !b.passedOver(o.Partition, e.Offset) {
					b.Due = append(b.Due, invariants.Place{Partition: o.Partition.String(), Offset: e.Offset})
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

// audit reads a group's offsets, as a lag monitor does. Beside the coordinator
// it asks the one before, until that says that it is none: a deposed coordinator
// is the likeliest to answer with old values.
func audit(a *actor) {
	book, held := a.groupBook(), ""
	for ; a.working(); a.rest() {
		partitions := a.partitions()
		if len(partitions) == 0 {
			continue
		}
		askAt := func(address string) error {
			_, err := book.fetch(a, func() ([]client.Committed, error) { return a.Offsets.FetchAt(address, book.Name, partitions, false) })
			return err
		}
		a.Cluster.ForgetCoordinator(client.GroupCoordinator, book.Name)
		present, err := a.Cluster.Coordinator(client.GroupCoordinator, book.Name)
		if err == nil && present != held && askAt(present) == nil && held == "" {
			held = present
		} else if held != "" && errors.Is(askAt(held), kerr.NotCoordinator) {
			held = ""
		}
	}
}
