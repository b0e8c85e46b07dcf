package backupcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/mover"
	"quipu/cmd/internal/transfer"
	"quipu/disk/objectstore"
)

// heapLimit has the garbage collector keep a run's memory near what it needs, and not at twice that.
const heapLimit = 112 << 20

const urlHelp = "the backups' `URL`: file:///FOLDER or s3://BUCKET/PREFIX"

// New returns `quipu backup`.
func New() *cobra.Command {
	s := &saver{Options: new(client.Options)}
	var to string
	cmd := &cobra.Command{
		Use:   "backup --to URL",
		Short: "Save a running cluster to a folder or to S3",
		Long: `Save a running cluster: its committed records with their offsets, settings, groups' offsets,
ACLs, quotas and users. A later run to the same URL adds only what is new, and is a backup of its own.
A backup counts once it is whole, so a run can be killed at any moment.

For S3, the keys come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or from AWS_PROFILE, and
another server than Amazon's from AWS_ENDPOINT_URL.`,
		Example: "  quipu backup --to file:///var/backups/quipu\n  quipu backup --to s3://backups/quipu\n  quipu backup verify --from s3://backups/quipu",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return interruptible(cmd, "no backup was made, and the earlier ones are as they were", func(ctx context.Context) error { return s.command(ctx, cmd, to) })
		},
	}
	s.Register(cmd)
	cmd.Flags().StringVar(&to, "to", "", urlHelp)
	cmd.Flags().BoolVar(&s.full, "full", false, "save every record anew, and build on no earlier backup")
	cmd.Flags().BoolVar(&s.skipUsers, "skip-users", false, "leave out the users and their credentials")
	duration.Var(cmd.Flags(), &s.transactionWait, "transaction-wait", 10*time.Second, "how long to wait for the transactions that are open when the backup begins")
	cmd.AddCommand(newList(s.Options), newVerify(s.Options), newPrune(s.Options))
	return cmd
}

func (s *saver) command(ctx context.Context, cmd *cobra.Command, to string) error {
	repository, err := open(ctx, s.Options, "--to", to)
	if err != nil {
		return err
	}
	connection, err := s.Connect(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	s.source, s.repository = &transfer.Source{Cluster: transfer.Cluster{Client: connection, Timeout: s.Timeout}}, repository
	s.progress = startProgress(cmd, "saved")
	m, err := s.save(ctx)
	s.progress.end()
	for _, remark := range s.remarks.lines() {
		cmd.PrintErrln(client.Safe(remark))
	}
	if err != nil {
		return err
	}
	warn(cmd, m.Warnings...)
	made := summarize(m)
	if s.JSON {
		return client.PrintJSON(cmd.OutOrStdout(), made)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Saved backup %s: %s with %s in %s, of which this run added %s; %s, %s, %s\n", m.ID,
		client.Count(made.Topics, "topic"), client.Count(made.Records, "record"), mover.Bytes(made.Bytes), mover.Bytes(made.Added),
		client.Count(made.Groups, "group"), client.Count(made.ACLs, "ACL"), client.Count(made.Users, "user"))
	return err
}

// open lists the backups at the URL that a flag gives.
func open(ctx context.Context, options *client.Options, flag, url string) (*backup.Repository, error) {
	if url == "" {
		return nil, exit.Usage(fmt.Errorf("give %s URL: file:///FOLDER or s3://BUCKET/PREFIX", flag))
	} else if options.Timeout < time.Second {
		return nil, exit.Usage(fmt.Errorf("--timeout is %v: it must be at least 1s", options.Timeout))
	}
	store, err := objectstore.Open(url, options.Timeout)
	if err != nil {
		return nil, exit.Usage(fmt.Errorf("%s: %w", flag, err))
	}
	return backup.Open(ctx, store)
}

func noBackup(repository *backup.Repository) error {
	return fmt.Errorf("there is no backup in %s: no run to that URL has finished, or its folder named backups is gone", repository)
}

// interruptible runs a command's work. After Ctrl-C it says how things stand.
func interruptible(cmd *cobra.Command, stands string, work func(context.Context) error) error {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(heapLimit)
	}
	ctx, stop := client.Interruptible(cmd.Context())
	defer stop()
	err := work(ctx)
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		cmd.PrintErrln("Interrupted:", stands)
		return exit.Silent(client.StatusInterrupted)
	}
	return err
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("Warning:", client.Safe(warning))
	}
}
