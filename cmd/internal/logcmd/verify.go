package logcmd

import (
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
	"quipu/cmd/internal/exit"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/offline"
	"quipu/core/storage/record"
	"quipu/disk/osdisk"
)

// report is what verify or repair has to say of one log.
type report struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Damaged   bool      `json:"damaged"`
	Findings  []finding `json:"findings"`
	Kept      []string  `json:"kept,omitempty"`
}

type finding struct {
	File     string     `json:"file"`
	Position int64      `json:"position"`
	Offset   ids.Offset `json:"offset"`
	Lost     ids.Offset `json:"offsets_lost"`
	Cause    string     `json:"cause"`
	Tail     bool       `json:"unsynced_tail"`
}

// reporter prints reports, and counts the damaged logs.
type reporter struct {
	out     io.Writer
	json    bool
	damaged int
}

func (r *reporter) register(command *cobra.Command) *cobra.Command {
	command.Args = client.One("folder")
	command.Flags().BoolVar(&r.json, "json", false, "print a JSON object for each partition")
	return command
}

func (r *reporter) printText(format string, args ...any) error {
	if r.json {
		return nil
	}
	_, err := fmt.Fprintf(r.out, format+"\n", args...)
	return err
}

func (r *reporter) report(f *offline.Log, findings []offline.Finding, kept []string) error {
	if recorded := f.RecordedDamage(); recorded != nil && !slices.ContainsFunc(findings, isDamage) {
		earlier := offline.Finding{Damage: *recorded}
		earlier.Cause = "a node found that " + earlier.Cause + ", though the file is sound now"
		findings = append(findings, earlier)
	}
	line := report{f.Topic, f.Partition.Index, slices.ContainsFunc(findings, isDamage), []finding{}, kept}
	if line.Damaged {
		r.damaged++
	}
	var errs []error
	for _, found := range findings {
		line.Findings = append(line.Findings, finding{found.File, found.Position, found.Offset, max(0, found.NextOffset-found.Offset), found.Cause, found.TornTail})
		errs = append(errs, r.printText("%s: %s", partitionName(f), describeFinding(found)))
	}
	for _, file := range kept {
		errs = append(errs, r.printText("%s: the damaged file is kept as %s", partitionName(f), client.Safe(file)))
	}
	if r.json {
		return client.PrintJSON(r.out, line)
	}
	return errors.Join(errs...)
}

func newVerify() *cobra.Command {
	r := new(reporter)
	return r.register(&cobra.Command{
		Use:   "verify DIR",
		Short: "Check a data folder, or one partition's folder, for damage",
		Long: `Reads every batch, and checks its CRC, its offsets and its leader epoch.
Changes nothing. The status is 1 if there is damage.

Beside a running node it may take a file that is just being deleted or compacted
for a damaged one.`,
		RunE: func(command *cobra.Command, args []string) error {
			r.out = command.OutOrStdout()
			return r.verify(args[0])
		},
	})
}

func (r *reporter) verify(dir string) error {
	inventory, err := inspectReadOnly(dir)
	if err != nil {
		return err
	}
	var records int64
	for _, f := range inventory.Logs {
		findings, err := f.Walk(func(b *record.Batch, _ string, _ int64) error {
			records += int64(b.Count)
			return nil
		})
		if err = errors.Join(err, r.report(f, findings, nil)); err != nil {
			return err
		}
	}
	if data, within, found := findDataFolder(dir); found && within == "." {
		if _, err := os.Stat(filepath.Join(data, "meta")); errors.Is(err, os.ErrNotExist) {
			if err := r.printText("the data folder has no meta/: a node can start from it only in a cluster whose other voters have theirs"); err != nil {
				return err
			}
		}
	}
	checked := fmt.Sprintf("checked %s in %s", client.Count(records, "record"), client.Count(len(inventory.Logs), "partition"))
	switch {
	case inventory.CheckpointErr != nil:
		return inventory.CheckpointErr
	case inventory.WriteAheadErr != nil:
		return inventory.WriteAheadErr
	case r.damaged == 0:
		return r.printText("%s: no damage", checked)
	}
	if err := r.printText("%s: %d damaged. A node mends such a partition from another replica; if there is none, see `quipu log repair`", checked, r.damaged); err != nil {
		return err
	}
	return exit.Silent(1)
}

func newRepair() *cobra.Command {
	r := new(reporter)
	return r.register(&cobra.Command{
		Use:   "repair DIR",
		Short: "Salvage the damaged partitions in a stopped node's data folder",
		Long: `Keeps every sound batch at its offset, and gives up the others: their offsets
become gaps. Each damaged file is first copied to NAME.damaged.1.

This is for a partition's only copy. If another replica is sound, start the node
as it is: it will fetch the partition again, and lose nothing.`,
		RunE: func(command *cobra.Command, args []string) error {
			r.out = command.OutOrStdout()
			return r.lockAndRepair(args[0])
		},
	})
}

// findDataFolder finds the data folder that a path is in, and the path within it.
func findDataFolder(path string) (data, within string, found bool) {
	data = path
	for range 3 { // the data folder, that of all logs, or that of one
		within, _ = filepath.Rel(data, path)
		_, noLogs := os.Stat(filepath.Join(data, datadir.LogsFolder))
		_, noCheckpoint := os.Stat(filepath.Join(data, checkpoint.OuterFile))
		if first, _, _ := strings.Cut(filepath.ToSlash(within), "/"); (noLogs == nil || noCheckpoint == nil) && (first == "." || first == datadir.LogsFolder) {
			return data, filepath.ToSlash(within), true
		}
		data = filepath.Dir(data)
	}
	return "", "", false
}

func (r *reporter) lockAndRepair(dir string) error {
	path, err := absoluteDir(dir)
	if err != nil {
		return err
	}
	data, within, found := findDataFolder(path)
	if !found {
		return fmt.Errorf("%s is not a data folder, nor a partition's folder in one", client.Safe(dir))
	}
	if err := client.CheckOwner(data); err != nil {
		return err
	}
	finished := make(chan func())
	disk, err := osdisk.Open(data, func(done func()) { finished <- done })
	if errors.Is(err, osdisk.ErrLocked) {
		return fmt.Errorf("%w; stop the node first", err)
	} else if err != nil {
		return err
	}
	disk.Run(func(fs env.FS) { err = r.repair(fs, within) }, func() {})
	(<-finished)()
	return errors.Join(err, disk.Close())
}

func (r *reporter) repair(fs env.FS, within string) error {
	inventory, err := offline.Inspect(fs, within)
	if err != nil {
		return err
	}
	if inventory.CheckpointErr != nil && strings.Contains(within, "/") {
		return fmt.Errorf("%w, if it is given the whole data folder", inventory.CheckpointErr)
	}
	if err := inventory.ReplayWriteAheadLog(time.Now().UnixMilli()); err != nil {
		return err
	}
	if lost := inventory.WriteAheadErr; lost != nil {
		if err := r.printText("%v; what was left of it is now in the segments", lost); err != nil {
			return err
		}
	}
	for _, f := range inventory.Logs {
		findings, kept, err := inventory.Repair(f, time.Now().UnixMilli())
		if err = errors.Join(err, r.report(f, findings, kept)); err != nil {
			return err
		}
	}
	if inventory.CheckpointErr != nil {
		if err := inventory.Save(); err != nil {
			return err
		}
		if err := r.printText("made a new checkpoint; each log now starts at its oldest segment"); err != nil {
			return err
		}
	}
	return r.printText("repaired %d of %s", r.damaged, client.Count(len(inventory.Logs), "partition"))
}
