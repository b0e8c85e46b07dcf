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

	"github.com/spf13/cobra"

	"quipu/cmd/internal/backup"
	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
)

// usualReplicas is the replication factor that a topic gets by default, where there are nodes enough.
const usualReplicas = 3

// restorer does one restore.
type restorer struct {
	*client.Options
	from, backup, as           string
	topics                     transfer.Pattern
	until                      client.Position
	set                        []string
	replicationFactor          int16
	skipOffsets, keepRetention bool

	cmd        *cobra.Command
	overrides  map[string]string
	origin     origin
	repository *backup.Repository
	target     *transfer.Target
	remarks    remarks
}

// NewRestore returns `quipu restore`.
func NewRestore() *cobra.Command {
	r := &restorer{Options: new(client.Options)}
	r.cmd = &cobra.Command{
		Use:   "restore --from URL",
		Short: "Fill a cluster from a backup, with the same offsets",
		Long: `Fill a cluster of any size from the newest backup. Records keep their partitions and offsets, and groups
their offsets. Without --topics, the ACLs, quotas and users come too. Nothing that the cluster has is written
over: a topic that holds other records is refused.

A topic refuses producers until the restore is done. After a kill, run the same command again, and it goes on.

With --topics, a topic that the newest backup lacks is taken from the last one that has it. With --until, each
partition ends before its first record whose timestamp is not before that time.

If records are past their topic's retention.ms, that is raised so that they stay, and the command says so.`,
		Example: `  quipu restore --from s3://backups/quipu
  quipu restore --from s3://backups/quipu --topics orders
  quipu restore --from s3://backups/quipu --topics orders --as orders-before --until 2026-01-31T09:30:00Z`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return interruptible(cmd, "run the same command again, and it goes on", r.command)
		},
	}
	r.Register(r.cmd)
	flags := r.cmd.Flags()
	flags.StringVar(&r.from, "from", "", urlHelp)
	flags.StringVar(&r.backup, "backup", "", "take only the backup with this `NUMBER`, or whole id")
	flags.Var(&r.topics, "topics", "restore only the topics whose whole names match this regular expression, or one of several with commas between")
	flags.StringVar(&r.as, "as", "", "give the one topic this `NEW-NAME`")
	flags.Var(&r.until, "until", "leave out the records from this `TIME` on: 2026-01-31T09:30:00Z, or how long ago")
	flags.StringArrayVar(&r.set, "set", nil, "give the topics this setting, as `name=value`, in place of the saved one")
	flags.Int16Var(&r.replicationFactor, "replication-factor", 0, "give the topics `N` replicas; by default they get as many as they had, if there are nodes enough")
	flags.BoolVar(&r.skipOffsets, "skip-offsets", false, "leave the groups' offsets out")
	flags.BoolVar(&r.keepRetention, "keep-retention", false, "never raise retention.ms, though old records are then deleted within minutes")
	return r.cmd
}

func (r *restorer) checkFlags() error {
	until, isTime := r.until.Time()
	switch offset, _ := r.until.Offset(); {
	case r.cmd.Flags().Changed("until") && (!isTime || until.UnixMilli() <= 0):
		return fmt.Errorf("--until takes a time after 1970, and %q is none: %s", &r.until, cmp.Or(client.TimeAdvice(offset), "write it as 2026-01-31T09:30:00Z, or as 15m for so long ago"))
	case r.cmd.Flags().Changed("as") && !r.topics.Given():
		return errors.New("--as needs --topics, to name the topic")
	case r.cmd.Flags().Changed("as") && meta.CheckTopicName(r.as) != nil:
		return fmt.Errorf("--as: %w", meta.CheckTopicName(r.as))
	case r.cmd.Flags().Changed("backup") && strings.TrimSpace(r.backup) == "":
		return errors.New("--backup is empty")
	case r.cmd.Flags().Changed("replication-factor") && r.replicationFactor < 1:
		return errors.New("--replication-factor must be at least 1")
	case isTime:
		r.origin.until = time.UnixMilli(until.UnixMilli())
	}
	given, err := client.ParseSettings(r.set)
	r.overrides = map[string]string{}
	for name, value := range given {
		if r.overrides[name] = *value; strings.HasPrefix(name, "quipu.import.") {
			return fmt.Errorf("--set: %s is for the restore itself to set", name)
		}
	}
	return cmp.Or(err, settings.CheckTopicSettings(r.overrides))
}

func (r *restorer) command(ctx context.Context) (err error) {
	if err := r.checkFlags(); err != nil {
		return exit.Usage(err)
	}
	if r.repository, err = open(ctx, r.Options, "--from", r.from); err != nil {
		return err
	} else if r.origin.newest = r.repository.Newest(); r.origin.newest == "" {
		return noBackup(r.repository)
	}
	if r.origin.only = r.backup != ""; r.origin.only {
		if r.origin.newest, err = r.repository.Find(r.backup); err != nil {
			return err
		}
	}
	connection, err := r.Connect(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	r.target = &transfer.Target{Cluster: transfer.Cluster{Client: connection, Timeout: r.Timeout}}
	if err := r.target.RequireImports(ctx); err != nil {
		return err
	} else if err := r.resume(ctx); err != nil {
		return err
	}
	topics, cluster, err := r.choose(ctx)
	if err != nil {
		return err
	}
	unfinished, err := r.check(ctx, topics)
	if err != nil {
		return err
	} else if len(unfinished) == 0 && len(topics) > 0 {
		r.cmd.PrintErrln("Nothing to do: this restore has already been made, of", some(namesOf(topics)))
		return nil
	}
	if r.topics.Given() {
		cluster = nil
	}
	return r.restore(ctx, unfinished, cluster)
}

// name is the one that a topic has in the target.
func (r *restorer) name(t chosen) string { return cmp.Or(r.as, t.Name) }

// asMade gives the topics as they are to be made.
func (r *restorer) asMade(topics ...chosen) (made []transfer.Topic) {
	for _, t := range topics {
		factor, all := t.ReplicationFactor, map[string]string{}
		if factor < usualReplicas && int(factor) >= t.from.Nodes { // it had so few only for want of nodes
			factor = 0
		}
		maps.Copy(all, t.Settings)
		maps.Copy(all, r.overrides)
		made = append(made, transfer.Topic{
			Name: r.name(t), Origin: r.origin.of(t.Topic), Partitions: int32(len(t.Partitions)), ReplicationFactor: cmp.Or(r.replicationFactor, factor), Settings: all,
		})
	}
	return made
}

// check changes nothing. It refuses what can be seen to fail, and gives the topics that this restore has not finished yet.
func (r *restorer) check(ctx context.Context, topics []chosen) ([]chosen, error) {
	copies, err := r.target.Check(ctx, r.asMade(topics...))
	if refusal, refused := errors.AsType[*transfer.RefusalError](err); refused {
		for _, t := range topics {
			if c := copies[r.name(t)]; refusal.Refuses(r.name(t)) && c.Origin() != "" && c.Origin() != r.origin.of(t.Topic) {
				refusal.Reasons[r.name(t)] = transfer.HoldsOtherRecords("from " + c.Origin())
			}
		}
		err = fmt.Errorf("%w\n--topics and --as restore a topic under another name", refusal)
	}
	if err != nil {
		return nil, err
	}
	isFinished := func(t chosen) bool { return copies[r.name(t)].Finished() }
	finished := slices.DeleteFunc(slices.Clone(topics), func(t chosen) bool { return !isFinished(t) })
	topics = slices.DeleteFunc(slices.Clone(topics), isFinished)
	if err := r.checkFinished(ctx, finished, len(topics) > 0); err != nil {
		return nil, err
	}
	if nodes := len(r.target.Client.DiscoveredBrokers()); int(r.replicationFactor) > nodes {
		return nil, fmt.Errorf("--replication-factor is %d, and the cluster has %s running", r.replicationFactor, client.Count(nodes, "node"))
	} else if err := r.checkGroupsAreIdle(ctx, topics); err != nil {
		return nil, err
	}
	return topics, r.checkObjects(ctx, topics)
}

// checkFinished keeps a second run from passing for a restore of records that have been deleted since the first.
// It only warns if there are others, as after a kill while the topics were being opened.
func (r *restorer) checkFinished(ctx context.Context, topics []chosen, others bool) error {
	spans, err := r.target.Spans(ctx, transfer.PartitionsOf(r.asMade(topics...)...))
	if err != nil {
		return err
	}
	var shortened []string
	for _, p := range r.partitionsOf(topics) {
		if p.Contents.Records > 0 && spans[p.name].Start > p.Start {
			shortened = append(shortened, p.name.Topic)
		}
	}
	if len(shortened) == 0 {
		return nil
	}
	text := "this restore was made before, and records have since been deleted, by retention or on request, from " + some(shortened) +
		": nothing is written over, so to have them back use --topics and --as, or delete the topic first"
	if others {
		warn(r.cmd, text)
		return nil
	}
	return errors.New(text)
}

// restore fills the topics, and opens them last: until then, a run that is killed is seen to be unfinished.
// Cluster, unless it is nil, is the backup whose ACLs, users and so on come too.
func (r *restorer) restore(ctx context.Context, topics []chosen, cluster *backup.Manifest) error {
	for _, m := range backupsOf(topics) {
		if m.ID != r.repository.Newest() && !r.origin.only {
			r.cmd.PrintErrf("Taking %s from backup %s, which is not the newest\n", some(namesOf(takenFrom(topics, m))), m.ID)
		}
		if r.before(m) {
			r.cmd.PrintErrf("Backup %s is from before --until, and ends at %s\n", m.ID, time.UnixMilli(m.AsOf).UTC().Format(time.RFC3339))
		}
		for _, warning := range m.Warnings {
			warn(r.cmd, fmt.Sprintf("when backup %s was taken: %s", m.ID, warning))
		}
	}
	for _, m := range backupsOf(prefixesOf(topics)) {
		r.cmd.PrintErrf("Taking the first records of %s from backup %s, since the backup after --until has lost some\n", some(namesOf(takenFrom(prefixesOf(topics), m))), m.ID)
	}
	if cluster != nil { // before there is anything to read
		refused, err := r.target.CreateACLs(ctx, aclsOf(cluster))
		if r.leftOut(refused...); err != nil {
			return err
		}
	}
	made := r.asMade(topics...)
	if _, err := r.target.Prepare(ctx, made); err != nil {
		return err
	}
	ends, err := r.refill(ctx, topics)
	if errors.Is(err, backup.ErrDamaged) {
		return fmt.Errorf("%w; the topics hold only sound records, and stay closed to producers: put that file right and run this again, or delete them and take another backup", err)
	} else if err != nil {
		return fmt.Errorf("%w; run the same command again to go on", err)
	}
	if err := r.restoreGroups(ctx, topics, cluster, ends); err != nil {
		return err
	}
	if cluster != nil {
		if err := r.restoreCluster(ctx, cluster, made); err != nil {
			return err
		}
	}
	if err := r.holdRetention(ctx, topics); err != nil {
		return err
	}
	if err := r.target.Open(ctx, transfer.NamesOf(made)); err != nil {
		return err
	}
	return r.report(topics, ends)
}

func (r *restorer) leftOut(things ...string) {
	if len(things) > 0 {
		warn(r.cmd, "not restored: "+some(things))
	}
}

// backupsOf lists those that the topics are taken from.
func backupsOf(topics []chosen) (backups []*backup.Manifest) {
	for _, t := range topics {
		if !slices.Contains(backups, t.from) {
			backups = append(backups, t.from)
		}
	}
	return backups
}

func takenFrom(topics []chosen, m *backup.Manifest) []chosen {
	return slices.DeleteFunc(slices.Clone(topics), func(t chosen) bool { return t.from != m })
}

func (r *restorer) report(topics []chosen, ends map[transfer.Partition]ids.Offset) error {
	type row struct {
		Topic  string       `json:"topic"`
		Backup backup.ID    `json:"backup"`
		Ends   []ids.Offset `json:"end_offsets"`
		span   ids.Offset
	}
	rows := make([]row, len(topics))
	for i, t := range topics {
		rows[i] = row{Topic: r.name(t), Backup: t.from.ID}
		for index, p := range t.Partitions {
			end := ends[transfer.Partition{Topic: r.name(t), Index: int32(index)}]
			rows[i].Ends, rows[i].span = append(rows[i].Ends, end), rows[i].span+end-p.Start
		}
		if rows[i].span == 0 && t.Contents().Records > 0 && !r.origin.until.IsZero() {
			r.remarks.add("no record that was saved is from before --until, so these are empty", r.name(t))
		}
	}
	for _, line := range r.remarks.lines() {
		warn(r.cmd, line)
	}
	r.cmd.PrintErrf("Restored %s, now open for writes\n", client.Count(len(topics), "topic"))
	return client.PrintRows(r.cmd, r.Options, rows, []any{"TOPIC", "PARTITIONS", "OFFSETS", "BACKUP"}, func(t row) []any { return []any{t.Topic, len(t.Ends), t.span, t.Backup} })
}
