package backupcmd

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/settings"
)

// holdRetention keeps retention, which waits while a topic is filled, from deleting old records as soon as the topic is opened.
func (r *restorer) holdRetention(ctx context.Context, topics []chosen) error {
	_, chosenByUser := r.overrides["retention.ms"]
	var raised []transfer.Topic
	for _, t := range topics {
		made := r.asMade(t)[0]
		needed, warnings := judgeRetention(t.Topic, made.Settings, time.Now())
		for _, warning := range warnings {
			warn(r.cmd, fmt.Sprintf("topic %q: %s", made.Name, warning))
		}
		switch value, saved := strconv.FormatInt(needed.Milliseconds(), 10), made.Settings["retention.ms"]; {
		case needed == 0:
		case r.keepRetention || chosenByUser:
			warn(r.cmd, fmt.Sprintf("topic %q has records that are past its retention.ms of %s, and retention will now delete them", made.Name, saved))
		default:
			made.Settings["retention.ms"], raised = value, append(raised, made)
			warn(r.cmd, fmt.Sprintf("topic %q has records that are past its retention.ms, which is raised to %s so that they stay for at least %v. To set it back: quipu topic alter %s --set retention.ms=%s",
				made.Name, value, grace(milliseconds(saved)), made.Name, saved))
		}
	}
	if len(raised) == 0 {
		return nil
	}
	_, err := r.target.Prepare(ctx, raised)
	return err
}

// grace is how long a raised retention.ms keeps the oldest record. It is short for a short retention, whose topic may be written to fast.
func grace(retention time.Duration) time.Duration {
	return min(max(retention, time.Hour), 24*time.Hour)
}

// judgeRetention gives the retention.ms that a topic needs to keep its records, or 0 if its own will do.
func judgeRetention(topic *backup.Topic, topicSettings map[string]string, now time.Time) (needed time.Duration, warnings []string) {
	contents := topic.Contents()
	if contents.Records == 0 || !slices.Contains(settings.Items(topicSettings["cleanup.policy"]), "delete") {
		return 0, nil
	}
	if limit, err := strconv.ParseInt(topicSettings["retention.bytes"], 10, 64); err == nil && limit >= 0 &&
		slices.ContainsFunc(topic.Partitions, func(p backup.Partition) bool { return p.Contents.Bytes > limit }) {
		warnings = append(warnings, fmt.Sprintf("a partition has more than its retention.bytes of %d, so retention may delete its oldest records: --set retention.bytes=-1 keeps them", limit))
	}
	switch retention, age := milliseconds(topicSettings["retention.ms"]), now.Sub(time.UnixMilli(contents.Oldest)); {
	case retention < 0 || contents.Oldest == 0:
	case age >= retention:
		needed = (age + grace(retention)).Truncate(time.Hour) + time.Hour
	case now.Sub(time.UnixMilli(contents.Newest))+time.Hour >= retention:
		warnings = append(warnings, fmt.Sprintf("under its retention.ms of %d, retention will delete all its restored records within the hour", retention.Milliseconds()))
	}
	return needed, warnings
}
