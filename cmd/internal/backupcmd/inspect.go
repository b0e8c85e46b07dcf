package backupcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/mover"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
)

// summary is a backup as it is printed.
type summary struct {
	ID       backup.ID `json:"backup"`
	Time     time.Time `json:"time"`
	Topics   int       `json:"topics"`
	Records  int64     `json:"records"`
	Bytes    int64     `json:"bytes"`
	Added    int64     `json:"added_bytes"`
	Groups   int       `json:"groups"`
	ACLs     int       `json:"acls"`
	Users    int       `json:"users"`
	Warnings []string  `json:"warnings,omitempty"`
	// Error is why the backup cannot be used.
	Error string `json:"error,omitempty"`
}

func summarize(m *backup.Manifest) summary {
	s := summary{
		ID: m.ID, Time: time.UnixMilli(m.AsOf).UTC(), Topics: len(m.Topics), Added: m.Added,
		Groups: len(m.Groups), ACLs: len(m.ACLs), Users: len(m.Users), Warnings: m.Warnings,
	}
	for _, topic := range m.Topics {
		contents := topic.Contents()
		s.Records, s.Bytes = s.Records+contents.Records, s.Bytes+contents.Bytes
	}
	return s
}

// unusable tells a fault of one backup from a store that fails.
func unusable(err error) bool {
	return errors.Is(err, backup.ErrDamaged) || errors.Is(err, backup.ErrNewer)
}

// onBackups makes cmd do work on the backups at a URL, of which there must be one. The URL may also
// be the argument, or come by the --to with which they were made.
func onBackups(cmd *cobra.Command, options *client.Options, work func(context.Context, *backup.Repository) error) *cobra.Command {
	var from, to string
	cmd.Flags().StringVar(&from, "from", "", urlHelp)
	cmd.Flags().StringVar(&to, "to", "", urlHelp)
	_ = cmd.Flags().MarkHidden("to") // it is there
	cmd.Args, cmd.RunE = cobra.MaximumNArgs(1), func(cmd *cobra.Command, args []string) error {
		urls := slices.Compact(slices.DeleteFunc(append([]string{from, to}, args...), func(url string) bool { return url == "" }))
		if len(urls) > 1 {
			return exit.Usage(errors.New("give one URL, with --from"))
		}
		return interruptible(cmd, "every backup that is listed is as it was", func(ctx context.Context) error {
			repository, err := open(ctx, options, "--from", append(urls, "")[0])
			if err != nil {
				return err
			} else if repository.Newest() == "" {
				return noBackup(repository)
			}
			return work(ctx, repository)
		})
	}
	return cmd
}

func newList(options *client.Options) *cobra.Command {
	var one string
	cmd := &cobra.Command{
		Use: "list --from URL", Aliases: []string{"ls"}, Short: "List the backups, or the topics of one",
		Long: "List the backups from old to new, or with --backup the topics of one. It needs no cluster.",
	}
	cmd.Flags().StringVar(&one, "backup", "", "list the topics of the backup with this `NUMBER`, or whole id")
	return onBackups(cmd, options, func(ctx context.Context, repository *backup.Repository) error {
		if one != "" {
			return listTopics(ctx, cmd, options, repository, one)
		}
		var rows []summary
		for _, id := range repository.IDs {
			switch m, err := repository.Load(ctx, id); {
			case unusable(err):
				rows = append(rows, summary{ID: id, Time: id.Time(), Error: err.Error()})
				warn(cmd, err.Error())
			case err != nil:
				return err
			default:
				rows = append(rows, summarize(m))
			}
		}
		return client.PrintRows(cmd, options, rows, []any{"BACKUP", "TIME", "TOPICS", "RECORDS", "SIZE", "ADDED", "WARNINGS"}, func(s summary) []any {
			if s.Error != "" {
				return []any{s.ID, s.Time.Format(time.RFC3339), "", "", "", "", "unusable"}
			}
			return []any{s.ID, s.Time.Format(time.RFC3339), s.Topics, s.Records, mover.Bytes(s.Bytes), mover.Bytes(s.Added), len(s.Warnings)}
		})
	})
}

func listTopics(ctx context.Context, cmd *cobra.Command, options *client.Options, repository *backup.Repository, one string) error {
	id, err := repository.Find(one)
	if err != nil {
		return err
	}
	m, err := repository.Load(ctx, id)
	if err != nil {
		return err
	}
	type row struct {
		Topic      string `json:"topic"`
		ID         string `json:"id"`
		Partitions int    `json:"partitions"`
		Records    int64  `json:"records"`
		Bytes      int64  `json:"bytes"`
	}
	var rows []row
	for _, topic := range m.Topics {
		rows = append(rows, row{topic.Name, client.TopicID(topic.ID), len(topic.Partitions), topic.Contents().Records, topic.Contents().Bytes})
	}
	warn(cmd, m.Warnings...)
	return client.PrintRows(cmd, options, rows, []any{"TOPIC", "ID", "PARTITIONS", "RECORDS", "SIZE"}, func(r row) []any {
		return []any{r.Topic, r.ID, r.Partitions, r.Records, mover.Bytes(r.Bytes)}
	})
}

// verdict is what verify has found of one backup.
type verdict struct {
	ID    backup.ID `json:"backup"`
	Sound bool      `json:"sound"`
	// Damaged names the partitions that cannot be restored. Without any, Error is about the whole backup.
	Damaged []string `json:"damaged_partitions,omitempty"`
	Error   string   `json:"error,omitempty"`
}

func newVerify(options *client.Options) *cobra.Command {
	var one string
	cmd := &cobra.Command{
		Use: "verify --from URL", Short: "Read every backup against its checksums",
		Long: `Read every backup against its checksums, and exit with 1 if any is damaged. What backups share is
read once. It needs no cluster.`,
	}
	cmd.Flags().StringVar(&one, "backup", "", "read only the backup with this `NUMBER`, or whole id")
	return onBackups(cmd, options, func(ctx context.Context, repository *backup.Repository) error {
		wanted := repository.IDs
		if one != "" {
			id, err := repository.Find(one)
			if wanted = []backup.ID{id}; err != nil {
				return err
			}
		}
		verifier := backup.NewVerifier(repository)
		var verdicts, bad []verdict
		for _, id := range wanted {
			v, err := verify(ctx, repository, verifier, id)
			if err != nil {
				return err
			} else if verdicts = append(verdicts, v); !v.Sound {
				bad = append(bad, v)
			}
		}
		err := client.PrintRows(cmd, options, verdicts, []any{"BACKUP", "STATE", "DAMAGED PARTITIONS"}, func(v verdict) []any {
			return []any{v.ID, map[bool]string{true: "sound", false: "unusable"}[v.Sound], some(v.Damaged)}
		})
		if len(bad) > 0 {
			return fmt.Errorf("%d of %s cannot be restored whole, and `quipu backup --full` takes one that builds on none of them: %s", len(bad), client.Count(len(verdicts), "backup"), bad[len(bad)-1].Error)
		}
		cmd.PrintErrf("Read %s of records, and found no damage\n", mover.Bytes(verifier.Bytes))
		return err
	})
}

func verify(ctx context.Context, repository *backup.Repository, verifier *backup.Verifier, id backup.ID) (verdict, error) {
	var damage map[ids.Partition]error
	m, err := repository.Load(ctx, id)
	if err == nil {
		damage, err = verifier.Verify(ctx, m)
	}
	if unusable(err) {
		return verdict{ID: id, Error: err.Error()}, nil
	} else if err != nil {
		return verdict{}, err
	}
	v := verdict{ID: id, Sound: len(damage) == 0}
	for _, topic := range m.Topics {
		for index := range int32(len(topic.Partitions)) {
			if err := damage[ids.Partition{Topic: topic.ID, Index: index}]; err != nil {
				name := transfer.Partition{Topic: topic.Name, Index: index}
				v.Damaged, v.Error = append(v.Damaged, name.String()), fmt.Sprintf("backup %s, partition %s: %v", id, name, err)
			}
		}
	}
	return v, nil
}

func newPrune(options *client.Options) *cobra.Command {
	var age time.Duration
	var dryRun bool
	cmd := &cobra.Command{
		Use: "prune --from URL --older-than AGE", Short: "Remove old backups, and what only they need",
		Long: `Remove the backups that are older than --older-than, but never the newest. Then remove the files that no
other backup needs, and those of runs that were killed over an hour ago. It is safe while a backup runs, and needs no cluster.`,
		Example: "  quipu backup prune --from s3://backups/quipu --older-than 30d",
	}
	duration.Var(cmd.Flags(), &age, "older-than", 0, "remove the backups that began longer ago than this")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be removed")
	return onBackups(cmd, options, func(ctx context.Context, repository *backup.Repository) error {
		if !cmd.Flags().Changed("older-than") || age < 0 {
			return exit.Usage(errors.New("say which backups go, as with --older-than 30d"))
		}
		pruned, err := repository.Prune(ctx, time.Now().Add(-age), time.Now(), dryRun)
		if err != nil {
			return err
		} else if options.JSON {
			return client.PrintJSON(cmd.OutOrStdout(), map[string]any{"removed": append([]backup.ID{}, pruned.Backups...), "bytes": pruned.Bytes, "dry_run": dryRun})
		}
		verb := map[bool]string{true: "Would remove", false: "Removed"}[dryRun]
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %d of %s, and %s\n", verb, len(pruned.Backups), client.Count(len(repository.IDs), "backup"), mover.Bytes(pruned.Bytes))
		return err
	})
}
