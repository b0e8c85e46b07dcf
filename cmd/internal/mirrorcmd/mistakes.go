package mirrorcmd

import (
	"context"
	"fmt"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
)

// checkDirection refuses a source whose topics are copies of the target's. A mirror would close the
// empty originals to their producers, and of the others it would say to delete them.
func (m *mirror) checkDirection(ctx context.Context, s *sample) error {
	var suspects []string
	for _, topic := range s.Topics {
		if topic.CopyOf != "" {
			suspects = append(suspects, topic.Name)
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	originals, err := m.target.Copies(ctx, suspects)
	if err != nil {
		return err
	}
	for _, topic := range s.Topics {
		if c := originals[topic.Name]; c != nil && topic.CopyOf == m.targetID+"/"+client.TopicID(c.ID) {
			return fmt.Errorf("--from and --brokers seem to be swapped: topic %q at --from was mirrored from the one at --brokers, and a mirror does not copy back", topic.Name)
		}
	}
	return nil
}

// checkPatterns looks for a misspelt name among several. A mirror goes on, since such a topic may yet be made.
func (m *mirror) checkPatterns(ctx context.Context) error {
	if !m.topics.Given() && !m.exclude.Given() {
		return nil
	}
	names, err := m.source.TopicNames(ctx)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	for _, part := range m.exclude.Unmatched(names) {
		m.out.say("--exclude: no topic of the source matches %q", part.String())
	}
	for _, part := range m.topics.Unmatched(names) {
		if m.cutover || m.dryRun {
			return fmt.Errorf("the source: %w", part.NoMatch())
		} else if part.String() != m.topics.String() { // of the whole pattern, the mirror says that it waits
			m.out.say("--topics: no topic of the source matches %q so far", part.String())
		}
	}
	return nil
}

// leftBehind names a partition that was cut over before, and ends further on in the source than in the target.
func (m *mirror) leftBehind(ctx context.Context, topics []transfer.Topic, targets map[string]*transfer.Copy) (reason, _ error) {
	var theirs, ours []transfer.Partition
	for _, topic := range topics {
		if c := targets[topic.Name]; c.Finished() {
			theirs = append(theirs, transfer.PartitionsOf(topic)...)
			ours = append(ours, transfer.PartitionsOf(transfer.Topic{Name: topic.Name, Partitions: c.Partitions})...)
		}
	}
	source, err := m.source.Spans(ctx, theirs)
	if err != nil {
		return nil, fmt.Errorf("the source: %w", err)
	}
	copied, err := m.target.Spans(ctx, ours)
	if err != nil {
		return nil, err
	}
	for _, p := range theirs {
		if source[p].Stable > copied[p].End {
			return fmt.Errorf("the source has taken writes since the cutover, and they are not copied: %s ends at offset %d there, and at %d in the target. "+
				"If no client has written to the target's topic, delete that and mirror it anew", p, source[p].Stable, copied[p].End), nil
		}
	}
	return nil, nil
}
