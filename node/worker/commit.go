package worker

import (
	"errors"
	"fmt"
	"maps"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/delivery"
)

// membership is the member id and generation that a commit is sent with. They are read when the commit
// is planned. With a later generation, the group would accept a commit for partitions that the worker
// has lost since.
type membership struct {
	member     string
	generation int32
}

func (s *session) membership() (m membership) {
	m.member, m.generation = s.consumer.GroupMetadata()
	return m
}

// A commitRequest is a commit, with a copy of the loop's state that its requests need.
type commitRequest struct {
	*commit
	from membership
	// topicIDs keep the offsets of a deleted topic from being committed for a new topic of the same name.
	topicIDs map[string][16]byte
}

// startCommit writes a commit's outputs and offsets in the background, and reports the outcome to the machine.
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

// checkMembership refuses a commit that is unsafe, but that the group coordinator would accept.
func (s *session) checkMembership(from membership) error {
	switch {
	case from.member == "" || from.generation < 0:
		return kerr.UnknownMemberID // an empty group would accept it as an operator's reset
	case from.member != s.member:
		// A client that is expelled in the middle of a rebalance joins anew and keeps
		// its partitions, without being told that others may have had them meanwhile.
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
		// later commit until the group has a new generation, which fences the old one.
		s.unusableMembership = from
		s.consumer.ForceRebalance()
	case errors.Is(err, kerr.IllegalGeneration), errors.Is(err, kerr.UnknownMemberID):
		s.dropRevokedIfFenced(from)
	}
}

// dropRevokedIfFenced gives up the last commit of revoked partitions after the coordinator has fenced
// the member. Waiting would deadlock: the member cannot rejoin until it releases them, and cannot
// commit until it has rejoined.
func (s *session) dropRevokedIfFenced(from membership) {
	for _, d := range s.releases {
		if d.revoked && s.membership() == from {
			s.dropPartitions(d.partitions...)
		}
	}
}
