package recovercmd

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/core/base/ids"
	"quipu/core/cluster/recovery"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/disk/osdisk"
)

type options struct {
	survivors         []int32
	dryRun, yes, json bool
	security          client.Security
}

// New returns the command.
func New() *cobra.Command {
	o := new(options)
	cmd := &cobra.Command{
		Use:   "recover DIR...",
		Short: "Bring a cluster back from a minority's data folders, when most voters are gone for good",
		Long: `Bring a cluster back from the data folders of the nodes that are left, when most voters
are gone for good. Stop those nodes first. Run it once for the cluster, not once on each node.

It shows what would be lost, and asks. The folder with the newest metadata then becomes the
only voter, and the others keep their logs and join it as learners. A node that comes back
with its old metadata refuses to start. Nothing is deleted, and it is safe to run again.

Where the survivors are on several machines, compare their metadata with --dry-run, run it
on the newest, and name the others with --survivors.

It asks at each node's client address, and refuses if the cluster runs there and has a controller.
The flags for TLS and logins are for that.`,
		Example: "  quipu recover /var/lib/quipu --dry-run\n  quipu recover /var/lib/quipu --survivors 2,4\n  quipu recover data/1 data/2 --yes",
		Args:    client.Some("folder"),
		RunE:    o.run,
	}
	flags := cmd.Flags()
	flags.Int32SliceVar(&o.survivors, "survivors", nil, "the `IDS` of further nodes that still have their data folders, so that partitions wait for their logs")
	flags.BoolVar(&o.dryRun, "dry-run", false, "show what would be lost, and change nothing")
	flags.BoolVar(&o.yes, "yes", false, "do not ask")
	flags.BoolVar(&o.json, "json", false, "print a JSON object for each partition")
	flags.AddFlagSet(o.security.Flags())
	cmd.MarkFlagsMutuallyExclusive("dry-run", "yes")
	return cmd
}

// run holds every folder's lock throughout, so that no node starts between the reading and the writing.
func (o *options) run(cmd *cobra.Command, dirs []string) (err error) {
	var folders []*recovery.Folder
	disks := map[*recovery.Folder]*osdisk.Disk{}
	for i, dir := range dirs {
		if err := client.CheckOwner(dir); err != nil && !o.dryRun {
			return err
		}
		disk, lockErr := lock(dir, dirs[:i])
		if lockErr != nil {
			return lockErr
		}
		defer func() { err = errors.Join(err, disk.Close()) }()
		var folder *recovery.Folder
		if disk.Worker()(func(fs env.FS) { folder, err = recovery.Read(fs, client.Safe(dir)) }); err != nil {
			return err
		}
		folders, disks[folder] = append(folders, folder), disk
	}
	var others []ids.Node
	for _, id := range o.survivors {
		others = append(others, ids.Node(id))
	}
	plan, err := recovery.NewPlan(folders, others, time.Now().UnixMilli())
	if errors.Is(err, recovery.ErrSoleVoter) {
		cmd.PrintErrln(err)
		return nil
	} else if err != nil {
		return err
	}
	remarks, err := o.checkStopped(cmd.Context(), plan)
	if err != nil {
		return err
	}
	if err := show(cmd, plan, o.json, remarks); err != nil {
		return err
	}
	if o.dryRun {
		cmd.PrintErrln("nothing was changed")
		return nil
	}
	if !o.yes && !confirm(cmd, plan) {
		return errors.New(`the answer was not "yes", so nothing was changed; --yes goes on without asking`)
	}
	for _, folder := range plan.Folders {
		var setAside string
		if disks[folder].Worker()(func(fs env.FS) { setAside, err = plan.Apply(folder, fs) }); err != nil {
			return fmt.Errorf("%w; mend that, and run this again", err)
		}
		if setAside != "" {
			cmd.PrintErrf("node %d's old metadata is now in %s\n", folder.Node, filepath.Join(folder.Name, setAside))
		}
	}
	cmd.PrintErr(nextSteps(plan))
	return nil
}

// lock opens a data folder. It looks first, since locking would make a folder that is missing, and leave a file in any other.
func lock(dir string, earlier []string) (*osdisk.Disk, error) {
	name := client.Safe(dir)
	info, err := os.Stat(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("there is no folder %s", name)
	} else if err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, datadir.FormatFile)); err != nil {
		return nil, fmt.Errorf("%s is not a node's data folder, as --data names it: %w", name, err)
	}
	if slices.ContainsFunc(earlier, func(other string) bool { found, err := os.Stat(other); return err == nil && os.SameFile(found, info) }) {
		return nil, fmt.Errorf("%s is named twice", name)
	}
	disk, err := osdisk.Open(dir, nil)
	if errors.Is(err, osdisk.ErrLocked) {
		return nil, fmt.Errorf("%w; stop the node first", err)
	}
	return disk, err
}

func confirm(cmd *cobra.Command, plan *recovery.Plan) bool {
	cmd.PrintErrf("Make node %d the only voter, and keep all old members out? Type yes to go on: ", plan.Folders[0].Node)
	answer, _ := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 1<<10)).ReadString('\n') // no answer is a no
	if !client.IsTerminal(cmd.InOrStdin()) || !strings.HasSuffix(answer, "\n") {
		cmd.PrintErrln()
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "yes" || answer == "y"
}
