package backupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

// origin is what a restored topic keeps as its quipu.import.source. The same origin always selects the same records.
type origin struct {
	// newest is the last backup that the restore has looked at. If only is set, it has looked at no other.
	newest backup.ID
	only   bool
	// until is zero if there is none.
	until time.Time
}

// flags gives those that make such a restore.
func (o origin) flags() (flags string) {
	if o.only {
		flags = " --backup " + string(o.newest)
	}
	if !o.until.IsZero() {
		flags += " --until " + o.until.UTC().Format(time.RFC3339Nano)
	}
	return flags
}

func (o origin) of(topic *backup.Topic) string {
	return fmt.Sprintf("restore %s %s%s", o.newest, client.TopicID(topic.ID), o.flags())
}

// parseOrigin reads what [origin.of] gave.
func parseOrigin(text string) (newest backup.ID, flags string, ok bool) {
	words := strings.Fields(text)
	if len(words) < 3 || words[0] != "restore" {
		return "", "", false
	}
	return backup.ID(words[1]), strings.Join(words[3:], " "), true
}

// chosen is a topic to restore, in the backup that it is taken from.
type chosen struct {
	*backup.Topic
	from *backup.Manifest
	// previous is the same topic in the last backup before --until, if from is after that time.
	previous *chosen
	// prefix is what is taken from that first, if anything. Each of its partitions ends where it is no longer needed.
	prefix   *chosen
	isPrefix bool
}

// resume goes back to the backup that an unfinished restore of these topics began with, since there may be newer ones by now.
func (r *restorer) resume(ctx context.Context) error {
	copies, err := r.target.Copies(ctx, nil)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(copies)) {
		newest, flags, restoring := parseOrigin(copies[name].Origin())
		if !restoring || copies[name].Finished() || name != r.as && (r.as != "" || !r.topics.Matches(name)) || !slices.Contains(r.repository.IDs, newest) {
			continue
		}
		if flags != strings.TrimSpace(r.origin.flags()) {
			return fmt.Errorf("topic %q is partly restored, by a run with %s: give the same to go on, or delete the topic", name, cmp.Or(flags, "neither --backup nor --until"))
		}
		r.origin.newest = newest
		r.cmd.PrintErrf("Going on with the restore of backup %s\n", newest)
		break
	}
	return nil
}

// choose gives the topics to restore, in order of name, and the backup whose users and ACLs go with them.
func (r *restorer) choose(ctx context.Context) (topics []chosen, cluster *backup.Manifest, err error) {
	candidates := r.repository.IDs[:slices.Index(r.repository.IDs, r.origin.newest)+1]
	if r.origin.only {
		candidates = candidates[len(candidates)-1:]
	}
	first := len(candidates) - 1
	if !r.origin.until.IsZero() {
		for first > 0 && !candidates[first].Time().Before(r.origin.until.Truncate(time.Second)) { // an id has only the second
			first--
		}
		first = max(first-1, 0) // a long run may have gone on until after the time
	}
	selected := map[string]chosen{}
	for _, id := range candidates[first:] {
		m, err := r.load(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		if r.before(m) { // it has all that earlier ones have, of the topics that were left by then
			clear(selected)
		}
		r.consider(selected, m, cluster == nil || r.before(cluster) || id == r.origin.newest)
		cluster = m
	}
	// A topic that was deleted before the newest backup is in an older one.
	for ; len(selected) == 0 && r.topics.Given() && first > 0; first-- {
		m, err := r.load(ctx, candidates[first-1])
		if err != nil {
			return nil, nil, err
		}
		r.consider(selected, m, true)
	}
	for _, name := range slices.Sorted(maps.Keys(selected)) {
		topics = append(topics, selected[name])
		r.addPrefix(&topics[len(topics)-1])
	}
	return topics, cluster, r.checkChoice(topics)
}

func (r *restorer) load(ctx context.Context, id backup.ID) (*backup.Manifest, error) {
	m, err := r.repository.Load(ctx, id)
	if unusable(err) && len(r.repository.IDs) > 1 {
		err = fmt.Errorf("%w; --backup takes another, and `quipu backup verify` says which are sound", err)
	}
	return m, err
}

// before reports that a backup shows the cluster as it was before --until.
func (r *restorer) before(m *backup.Manifest) bool { return m.AsOf < r.origin.until.UnixMilli() }

// consider takes from a backup the topics of which it has more than the earlier ones that are selected.
func (r *restorer) consider(selected map[string]chosen, m *backup.Manifest, takeNew bool) {
	for i := range m.Topics {
		later := chosen{Topic: &m.Topics[i], from: m}
		if earlier, known := selected[later.Name]; r.topics.Matches(later.Name) && (!known && takeNew || known && r.isBetter(later, earlier)) {
			if known && later.ID == earlier.ID {
				if later.previous = earlier.previous; r.before(earlier.from) {
					later.previous = &earlier
				}
			}
			selected[later.Name] = later
		}
	}
}

// isBetter compares two backups of a topic's name, for a restore up to --until.
func (r *restorer) isBetter(later, earlier chosen) bool {
	if later.ID != earlier.ID { // it was made again, which may have been before that time
		oldest := later.Contents().Oldest
		return r.before(earlier.from) && oldest > 0 && oldest < r.origin.until.UnixMilli()
	}
	for i, p := range earlier.Partitions {
		// The first backup after that time has all that the topic had then. Later ones may have lost records to retention or compaction.
		if !r.before(earlier.from) && (i >= len(later.Partitions) || p.Contents.Records > 0 && (later.Partitions[i].Start > p.Start || later.Partitions[i].Since != p.Since)) {
			return false
		}
	}
	return true
}

// checkChoice makes sure that a restore of several names does not pass over one in silence.
func (r *restorer) checkChoice(topics []chosen) error {
	if len(topics) == 0 && r.topics.Given() {
		return fmt.Errorf("in %s, %w", r.repository, r.topics.NoMatch())
	}
	if parts := r.topics.Unmatched(namesOf(topics)); len(parts) > 0 {
		return fmt.Errorf("backup %s has no topic that matches %q: ask for that alone, and older backups are searched", topics[0].from.ID, parts[0].String())
	}
	if r.as != "" && len(topics) != 1 {
		return exit.Usage(errors.New("--as needs --topics to match one topic, and it matches " + some(namesOf(topics))))
	}
	return nil
}

func namesOf(topics []chosen) (names []string) {
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}
