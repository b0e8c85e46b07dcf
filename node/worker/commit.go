package worker

import (
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/delivery"
)

// membership is who a commit comes from. It is noted when the commit is planned:
// with a later generation, a commit could pass for partitions that were lost since.
type membership struct {
	member     string
	generation int32
}

func (s *session) membership() (m membership) {
	m.member, m.generation = s.consumer.GroupMetadata()
	return m
}

// A parcel is a commit, with all that its requests need from the loop.
type commitRequest struct {
	*commit
	from membership
	// topicIDs keep a deleted topic's offsets from passing for those of a new one of its name.
	topicIDs map[string][16]byte
}

func (s *session) startCommit(c *commit) {
	p := commitRequest{commit: c, from: s.membership(), topicIDs: maps.Clone(s.topicIDs)}
	err := s.checkMembership(p.from)
	s.tasks.Go(func() {
		var outcome delivery.Outcome
		if err == nil {
			outcome, err = s.writer.commit(s.ctx, p)
		}
		if outcome.Written && s.dedupe != nil {
			s.dedupe.addWritten(p.outputs())
		}
		s.post(func() {
			s.handleCommitResult(p.from, err)
			s.machine.Committed(outcome, s.now())
			for _, entry := range c.Entries {
				s.recordReplayProgress(entry.Partition)
			}
		})
	})
}

// checkMembership refuses a commit that the group would take, though it should not.
func (s *session) checkMembership(from membership) error {
	switch {
	case from.member == "" || from.generation < 0:
		return kerr.UnknownMemberID // to a group that is empty, it would pass for an operator's reset
	case from.member != s.member:
		// A client that is expelled in the middle of a rebalance joins anew and keeps
		// its partitions, with no word that others may have had them meanwhile.
		return restartError{errors.New("the group has expelled the worker")}
	case from == s.unusableMembership:
		return kerr.IllegalGeneration
	}
	return nil
}

func (s *session) handleCommitResult(from membership, err error) {
	switch {
	case is[restartError](err):
		s.abandon(err)
	case isPermanent(err):
		s.abandon(fmt.Errorf("committing for group %q: %w", s.config.Group, err))
	case is[unansweredError](err) && s.config.Mode != AtLeastOnce:
		// The request may still be on its way. If it came after a later commit, it would
		// take the offsets back, and a crash would then repeat records. So there is no
		// later commit until the group has a new generation, which refuses the straggler.
		s.unusableMembership = from
		s.consumer.ForceRebalance()
	case errors.Is(err, kerr.IllegalGeneration), errors.Is(err, kerr.UnknownMemberID):
		s.dropRevokedIfFenced(from)
	}
}

// dropRevokedIfFenced stops waiting for the last commit of revoked partitions. The member
// cannot rejoin until they are given up, and can commit nothing until it has.
func (s *session) dropRevokedIfFenced(from membership) {
	for _, d := range s.releases {
		if d.revoked && s.membership() == from {
			s.dropPartitions(d.partitions...)
		}
	}
}
