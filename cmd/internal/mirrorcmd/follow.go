package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/replication/imports"
)

const (
	// catalogInterval is the least pause between two looks at the source's topics and groups. A
	// source for which that takes long is given catalogPauses times as long.
	catalogInterval, catalogPauses = time.Second, 4
	// passTime is how long records are copied before the topics of the latest sample are taken up.
	passTime = 2 * time.Second
	// troubleTime is how long a partition cannot be read before that is said. An election takes less.
	troubleTime = 5 * time.Second
)

// prepared is a sample whose topics the target has.
type prepared struct {
	*sample
	targets map[string]*transfer.Copy
}

var errAllCutOver = errors.New("every topic has been cut over")

// follow copies until it is stopped, the source stops being the same, or a cutover has opened all the topics.
// Records and the catalog have a loop each, so that neither a backlog nor thousands of groups hold up the other.
func (m *mirror) follow(ctx context.Context) error {
	samples := make(chan prepared, 1)
	loops, ctx := errgroup.WithContext(ctx)
	loops.Go(func() error { return m.followCatalog(ctx, samples) })
	loops.Go(func() error { return m.followRecords(ctx, samples) })
	loops.Go(func() error { m.showProgress(ctx); return nil })
	err := loops.Wait()
	if errors.Is(err, errAllCutOver) {
		m.out.say("%v, so the mirror's work is done", err)
		return nil
	}
	return explain(err)
}

// mayPass reports that an error is one of an outage, or of another importer's work.
func mayPass(err error) bool {
	return kerr.IsRetriable(err) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, imports.ErrConflict) || errors.Is(err, transfer.ErrNotImporting)
}

func (m *mirror) followCatalog(ctx context.Context, samples chan prepared) error {
	var last *sample
	for {
		began := time.Now()
		p, err := m.prepare(ctx, last)
		if err == nil {
			select {
			case <-samples: // it has not been taken up, and is out of date
			default:
			}
			last = p.sample
			samples <- p
			err = m.copyCatalog(ctx, p)
		}
		pause := max(catalogInterval, catalogPauses*time.Since(began))
		if err != nil {
			if pause = catalogInterval; ctx.Err() != nil || !mayPass(err) {
				return err
			} else if !errors.Is(err, transfer.ErrNotImporting) {
				m.out.trouble("catalog", err)
			}
		}
		if !sleep(ctx, min(pause, repeatInterval)) {
			return ctx.Err()
		}
	}
}

// prepare takes a sample, and gives the target its topics. last is the sample before, or nil.
func (m *mirror) prepare(ctx context.Context, last *sample) (prepared, error) {
	s, err := m.readCatalog(ctx)
	if err != nil {
		return prepared{}, err
	}
	targets, err := m.target.Prepare(ctx, s.Topics)
	if err != nil {
		return prepared{}, err
	}
	if last != nil {
		for _, topic := range last.Topics {
			if targets[topic.Name] == nil {
				m.out.say("topic %s has been deleted from the source: its copy stays, closed to producers", topic.Name)
			}
		}
	}
	switch finished := s.dropFinished(targets); {
	case len(s.Topics) > 0:
		for _, name := range finished {
			m.out.note("topic %s has been cut over, and is left alone", name)
		}
	case len(finished) == 0:
		m.out.note("waiting: %v", m.errNothingSelected())
	case last == nil:
		return prepared{}, fmt.Errorf("there is nothing to mirror: %s been cut over, and may hold other records by now", topicsHave(finished))
	default:
		return prepared{}, errAllCutOver
	}
	// The spans are only for the lag and for tombstones, so a partition without a leader is not waited for.
	limited, cancel := context.WithTimeout(ctx, troubleTime)
	defer cancel()
	s.spans, _ = m.source.Spans(limited, transfer.PartitionsOf(s.Topics...))
	return prepared{s, targets}, nil
}

func topicsHave(names []string) string {
	const listed = 10
	switch {
	case len(names) == 1:
		return "topic " + names[0] + " has"
	case len(names) > listed:
		return fmt.Sprintf("the topics %s and %d more have", strings.Join(names[:listed], ", "), len(names)-listed)
	}
	return "the topics " + strings.Join(names, ", ") + " have"
}

// copyCatalog runs on every pass, new records or not. No offset is committed past the end of its copy.
func (m *mirror) copyCatalog(ctx context.Context, p prepared) error {
	// A source without topics may be the new cluster, given as --from by mistake. Its users must get no rights in the old one.
	if m.applied.began = m.applied.began || len(p.Topics) > 0; !m.applied.began {
		return nil
	}
	if err := m.copyAccess(ctx, p.sample); err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(p.targets)), func(c *transfer.Copy) bool { return c.State() == settings.CuttingOver }) {
		m.out.note("a cutover has begun: from here on only that copies groups' offsets, so if it was interrupted, run it again")
	}
	ends := m.copies.ends(p.targets, settings.Importing)
	if err := m.followDeletedOffsets(ctx, p.Groups, ends); err != nil {
		return err
	}
	uncommitted, err := m.target.CommitOffsets(ctx, p.Groups, ends, settings.Importing)
	for _, u := range uncommitted {
		if m.out.isDue("group "+u.Group, 10*repeatInterval) {
			m.out.say("not copied: %v", u)
		}
	}
	return err
}

// followDeletedOffsets deletes the offsets that the source has lost since the last pass. A group that is
// meant to start over would otherwise go on, in the target, from where it once was.
func (m *mirror) followDeletedOffsets(ctx context.Context, groups []transfer.Group, ends map[transfer.Partition]ids.Offset) error {
	kept := offsetsOf(groups)
	for _, g := range m.applied.groups {
		var gone []transfer.Partition
		for _, o := range g.Offsets {
			_, isCopied := ends[o.Partition]
			if _, isKept := kept[groupPartition{g.Name, o.Partition}]; isCopied && !isKept && !g.Share {
				gone = append(gone, o.Partition)
			}
		}
		if len(gone) > 0 {
			if err := m.noteUnlessRetriable("the deletion of offsets of group "+g.Name, m.target.FollowDeletion(ctx, m.source, g.Name, gone)); err != nil {
				return err
			}
		}
	}
	m.applied.groups = groups
	return nil
}

func (m *mirror) followRecords(ctx context.Context, samples <-chan prepared) error {
	var p prepared
	for idle := true; ; {
		if idle || len(samples) > 0 {
			select {
			case p = <-samples:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		err := m.copyForAWhile(ctx, p)
		switch idle = err != nil || len(p.Topics) == 0; {
		case err == nil:
			continue
		case ctx.Err() != nil || !mayPass(err) && !errors.Is(err, errCopyAnew):
			return err
		case !errors.Is(err, transfer.ErrNotImporting) && !errors.Is(err, errCopyAnew):
			m.out.trouble("records", err)
		}
		m.copies.forget()
		select {
		case <-samples: // it may be from before the error
		default:
		}
	}
}

func (m *mirror) copyForAWhile(ctx context.Context, p prepared) error {
	if err := m.track(ctx, p.sample, p.targets); err != nil {
		return err
	}
	cursors := m.copies.cursors()
	if err := m.source.ReadFor(ctx, passTime, cursors, m.write); err != nil {
		return err
	}
	for _, c := range cursors {
		if c.Trouble != nil && time.Since(c.TroubleSince) > troubleTime {
			m.out.trouble("source", fmt.Errorf("the source: %w", c.Trouble))
		}
	}
	return m.watchTombstones(ctx, p.sample)
}
