package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
	"quipu/core/replication/imports"
)

const (
	// markerWait is how long a transaction may seem open. Its markers are written after its producer has heard of the commit.
	markerWait = 2 * time.Second
	// watchInterval is the pause between two looks at a source that should stand still.
	watchInterval = 500 * time.Millisecond
	// maxCopyAttempts bounds how often the last copy starts again, because of another importer or a topic that is made anew.
	maxCopyAttempts = 5
)

// cutOver copies what is left, and opens the topics. Until its last step it can fail or be killed, and the mirror goes on as before.
func (m *mirror) cutOver(ctx context.Context) error {
	s, err := m.takeFirstSample(ctx)
	if err != nil || len(s.Topics) == 0 {
		return err
	}
	if !m.force {
		if s, err = m.awaitStandstill(ctx, s); err != nil {
			return err
		}
	}
	shown, hide := context.WithCancel(ctx)
	go m.showProgress(shown)
	targets, err := m.copyRest(ctx, s)
	if hide(); err != nil {
		return explain(err)
	}
	names := transfer.NamesOf(s.Topics)
	if err = m.copyAccess(ctx, s); err != nil {
		return err
	}
	if err = m.target.SetState(ctx, names, settings.CuttingOver); err == nil {
		err = m.finishAndCheck(ctx, s, targets)
	}
	if err != nil {
		// If this fails too, a running mirror says that it no longer copies offsets.
		_ = m.target.SetState(context.WithoutCancel(ctx), names, settings.Importing)
		return err
	}
	m.noteLeftovers(ctx, s)
	if err := m.target.Open(ctx, names); err != nil {
		return fmt.Errorf("opening the topics, of which some may be open by now: %w; run the cutover again", err)
	}
	last := m.copies.progress()
	last.Opened = names
	m.out.printProgress(last, 0)
	m.out.say("cut over: %s open for writes, with the offsets of %s. Start the clients anew, against this cluster",
		client.Count(len(names), "topic"), client.Count(len(s.Groups), "group"))
	return nil
}

// takeFirstSample finds out which topics were cut over before, as by a run that was killed, and leaves them out.
func (m *mirror) takeFirstSample(ctx context.Context) (*sample, error) {
	s, err := m.readCatalog(ctx)
	if err != nil {
		return nil, err
	} else if len(s.Topics) == 0 {
		return nil, m.errNothingSelected()
	}
	targets, err := m.target.Check(ctx, s.Topics)
	if err != nil {
		return nil, err
	}
	behind, err := m.leftBehind(ctx, s.Topics, targets)
	if err != nil {
		return nil, err
	}
	if m.finished = s.dropFinished(targets); len(m.finished) > 0 {
		m.out.say("%s been cut over before", topicsHave(m.finished))
	}
	if behind != nil && len(s.Topics) == 0 && !m.force {
		return nil, behind
	} else if behind != nil { // it is no reason to keep the other topics closed
		m.out.say("%v", behind)
	}
	return m.takeSample(ctx)
}

// takeSample reads the topics that are still to be cut over.
func (m *mirror) takeSample(ctx context.Context) (*sample, error) {
	s, err := m.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	if s.spans, err = m.source.Spans(ctx, transfer.PartitionsOf(s.Topics...)); err != nil {
		return nil, fmt.Errorf("the source: %w", err)
	}
	return s, nil
}

// awaitStandstill watches the source for the quiet period, and gives its last sample.
func (m *mirror) awaitStandstill(ctx context.Context, first *sample) (_ *sample, err error) {
	for began := time.Now(); first.openTransaction() != nil && time.Since(began) < markerWait && sleep(ctx, watchInterval); {
		if first, err = m.takeSample(ctx); err != nil {
			return nil, err
		}
	}
	began, last := time.Now(), first
	for err = first.openTransaction(); err == nil && last.at.Sub(began) < m.quietPeriod; err = last.changeSince(first) {
		if !sleep(ctx, min(watchInterval, m.quietPeriod)) {
			return nil, ctx.Err()
		} else if last, err = m.takeSample(ctx); err != nil {
			return nil, err
		}
	}
	return last, m.refuse(err)
}

// refuse gives the error for a reason not to cut over, if there is one. Under --force it only tells of it.
func (m *mirror) refuse(reason error) error {
	switch {
	case reason == nil:
		return nil
	case m.force:
		m.out.say("going on, because of --force: %v", reason)
		return nil
	}
	return fmt.Errorf("not cutting over: %w. No topic was opened; --force would open them anyway", reason)
}

func (s *sample) openTransaction() error {
	for _, p := range transfer.PartitionsOf(s.Topics...) {
		if span := s.spans[p]; span.Stable < span.End {
			return fmt.Errorf("the source has an open transaction in %s (topic %s, partition %d), from offset %d: stop its producer, and wait for it to end or time out", p, p.Topic, p.Index, span.Stable)
		}
	}
	return nil
}

// changeSince names something that the source's clients have done since an earlier sample.
func (s *sample) changeSince(earlier *sample) error {
	for _, p := range transfer.PartitionsOf(s.Topics...) {
		if before, known := earlier.spans[p]; !known {
			return fmt.Errorf("the source has just got the new partition %s", p)
		} else if end := s.spans[p].End; end != before.End {
			return fmt.Errorf("the source still takes writes: the end of %s (topic %s, partition %d) went from offset %d to %d; stop its producers", p, p.Topic, p.Index, before.End, end)
		}
	}
	committed := offsetsOf(earlier.Groups)
	for _, g := range s.Groups {
		for _, o := range g.Offsets {
			if before, known := committed[groupPartition{g.Name, o.Partition}]; !known || before != o.Offset {
				return fmt.Errorf("group %s still commits in the source: its offset in %s has become %d; stop its consumers", g.Name, o.Partition, o.Offset)
			}
		}
	}
	return s.openTransaction()
}

type groupPartition struct {
	group string
	transfer.Partition
}

func offsetsOf(groups []transfer.Group) map[groupPartition]ids.Offset {
	offsets := map[groupPartition]ids.Offset{}
	for _, g := range groups {
		for _, o := range g.Offsets {
			offsets[groupPartition{g.Name, o.Partition}] = o.Offset
		}
	}
	return offsets
}

// copyRest copies the records up to the sample's last stable offsets.
func (m *mirror) copyRest(ctx context.Context, s *sample) (targets map[string]*transfer.Copy, err error) {
	for attempts := 1; ; attempts++ {
		if targets, err = m.target.Prepare(ctx, s.Topics); err == nil {
			err = m.track(ctx, s, targets)
		}
		if err == nil {
			cursors := m.copies.cursors()
			for _, c := range cursors {
				c.Until = s.spans[c.Partition].Stable
			}
			err = m.source.Read(ctx, cursors, m.write)
		}
		if err == nil {
			err = m.watchTombstones(ctx, s)
		}
		if errors.Is(err, errCopyAnew) { // which happens at most once for each topic
			attempts--
		} else if !errors.Is(err, imports.ErrConflict) && !errors.Is(err, kerr.UnknownTopicID) || attempts == maxCopyAttempts {
			return targets, err
		}
		m.copies.forget()
	}
}

// finishAndCheck commits the final offsets, and makes sure that the target agrees with the source as that is now.
func (m *mirror) finishAndCheck(ctx context.Context, s *sample, targets map[string]*transfer.Copy) error {
	copied, err := m.target.Spans(ctx, transfer.PartitionsOf(s.Topics...))
	if err != nil {
		return err
	}
	ends := map[transfer.Partition]ids.Offset{}
	for _, p := range slices.SortedFunc(maps.Keys(copied), transfer.Partition.Compare) {
		// A copy can be further than the sample, if the source has moved and a mirror still runs. The last check is about that.
		if have, want := copied[p], s.spans[p]; have.End < want.Stable || have.Start < want.Start {
			return fmt.Errorf("not cutting over: %s has the offsets from %d up to %d in the source, and from %d up to %d in the target; run the cutover again", p, want.Start, want.Stable, have.Start, have.End)
		}
		ends[p] = copied[p].End
	}
	if err := m.commitFinalOffsets(ctx, s, ends); err != nil {
		return err
	}
	if m.force {
		now, err := m.takeSample(ctx)
		if err == nil {
			err = now.changeSince(s)
		}
		return m.refuse(err)
	}
	now, err := m.takeSample(kadm.RequireStable(ctx))
	if errors.Is(err, kerr.UnstableOffsetCommit) {
		return m.refuse(fmt.Errorf("an open transaction has offsets to commit: %w", err))
	} else if err != nil {
		return err
	}
	for _, topic := range now.Topics {
		if target := targets[topic.Name]; target != nil && target.Origin() != "" && target.Origin() != topic.Origin {
			return explain(fmt.Errorf("topic %q: %w", topic.Name, transfer.ErrTopicReplaced))
		}
	}
	return m.refuse(now.changeSince(s))
}

// commitFinalOffsets reads the offsets back once they are committed.
func (m *mirror) commitFinalOffsets(ctx context.Context, s *sample, ends map[transfer.Partition]ids.Offset) error {
	uncommitted, err := m.target.CommitOffsets(ctx, s.Groups, ends, settings.CuttingOver)
	if err != nil {
		return err
	}
	excused := map[string]bool{}
	for _, u := range uncommitted {
		if excused[u.Group] = true; u.Ahead {
			m.out.notCopied(u.String())
		} else if err := m.refuse(fmt.Errorf("the offsets of group %s cannot be copied: %s", u.Group, u.Reason)); err != nil {
			return err
		}
	}
	groups, err := m.target.Groups(ctx, m.wanted)
	if err != nil {
		return err
	}
	m.noteExtraOffsets(groups, s, ends)
	committed := offsetsOf(groups)
	for _, g := range s.Groups {
		if g.HasMembers {
			m.out.note("group %s still has members in the source: any that is alive must not read on there", g.Name)
		}
		for _, o := range g.Offsets {
			end, copied := ends[o.Partition]
			if !copied || excused[g.Name] {
				continue
			} else if have, known := committed[groupPartition{g.Name, o.Partition}]; !known || have != min(o.Offset, end) {
				return m.refuse(fmt.Errorf("group %s has offset %d in %s in the source, and not in the target", g.Name, o.Offset, o.Partition))
			} else if o.Offset > end {
				m.out.note("group %s has offset %d in %s in the source, which is past the copy's end: it gets %d", g.Name, o.Offset, o.Partition, end)
			}
		}
	}
	return nil
}

// noteExtraOffsets names the target's groups that have offsets which the source lacks. Nothing tells
// one that was made here from one that the source deleted while no mirror ran.
func (m *mirror) noteExtraOffsets(groups []transfer.Group, s *sample, ends map[transfer.Partition]ids.Offset) {
	inSource := offsetsOf(s.Groups)
	for _, g := range groups {
		for _, o := range g.Offsets {
			_, isCopied := ends[o.Partition]
			if _, known := inSource[groupPartition{g.Name, o.Partition}]; isCopied && !known {
				m.out.say("only the target has an offset of group %s in %s: reset it if it was deleted in the source", g.Name, o.Partition)
				break
			}
		}
	}
}

// noteLeftovers tells of what the source has lost while no mirror ran, or since its topic was copied. That is no reason to fail.
func (m *mirror) noteLeftovers(ctx context.Context, s *sample) {
	all, _ := m.target.Copies(ctx, nil)
	for _, topic := range s.Topics {
		delete(all, topic.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if c := all[name]; c.State() != "" && m.wanted(name) && strings.HasPrefix(c.Origin(), m.sourceID+"/") {
			m.out.say("topic %s is no longer in the source, and stays closed: delete it, or open it with `quipu topic alter %[1]s --unset %s`", name, settings.ImportState)
		}
	}
	if len(s.ACLs) > 0 {
		have, _ := m.target.ACLs(ctx)
		want, err := m.source.ACLs(ctx)
		for _, a := range transfer.Without(have, want) {
			if own := a.Principal == auth.UserPrefix+m.Security.User; err == nil && !own && a.Concerns(s.Topics) {
				m.out.say("only the target has the ACL %v: remove it if it was revoked in the source", a)
			}
		}
	}
}
