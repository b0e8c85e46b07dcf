package consumer

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/membership"
)

var (
	markStaleCommit    = guard.NewMark("group: a commit from an old member epoch was refused")
	markTrailingCommit = guard.NewMark("group: a commit from an old member epoch was for partitions held since then")
)

// ValidateOffsetCommit implements [membership.Group].
//
// A member's epoch can rise while its commit is on the way. So an older epoch is accepted for the
// partitions that the member has owned ever since (KIP-1251): nobody else can have worked on those.
func (g *Group) ValidateOffsetCommit(c membership.Committer, partitions []ids.Partition) error {
	if c.Epoch < 0 && g.Empty() || c.NonMember() && c.Transactional {
		return nil
	}
	// UNKNOWN_MEMBER_ID would have a replaced classic member join again, and fence its successor.
	if c.Instance != nil {
		if successor := g.byInstance[*c.Instance]; successor != nil && successor.id != c.Member {
			return kerr.FencedInstanceID
		}
	}
	m, err := g.find(c.Member, nil)
	if err != nil || c.Epoch == m.epoch && m.epoch != staticLeaveEpoch {
		return err
	}
	notOwnedSince := func(p ids.Partition) bool {
		since := m.ownedSince(p)
		return since == 0 || c.Epoch < since
	}
	if c.Epoch > m.epoch || slices.ContainsFunc(partitions, notOwnedSince) {
		if g.host.Guard.Cover(markStaleCommit); m.Classic != nil {
			return kerr.IllegalGeneration
		}
		return kerr.StaleMemberEpoch
	}
	g.host.Guard.Cover(markTrailingCommit)
	return nil
}

// ValidateOffsetFetch fails unless the member names its current epoch.
func (g *Group) ValidateOffsetFetch(id string, epoch int32) error {
	m, err := g.find(id, nil)
	if err == nil && m.Classic == nil && epoch != m.epoch {
		return kerr.StaleMemberEpoch
	}
	return err
}
