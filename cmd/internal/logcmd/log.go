package logcmd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/core/storage/offline"
)

// New returns the command.
func New() *cobra.Command {
	command := &cobra.Command{Use: "log", Short: "Read, check and repair the files in a data folder"}
	command.AddCommand(newDump(), newVerify(), newRepair())
	return command
}

// absoluteDir gives the full path of a folder that exists.
func absoluteDir(dir string) (string, error) {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return "", fmt.Errorf("there is no folder %s", client.Safe(dir))
	case err != nil:
		return "", err
	case !info.IsDir():
		return "", fmt.Errorf("%s is a file; give the folder that it is in", client.Safe(dir))
	}
	return filepath.Abs(dir)
}

func inspectReadOnly(dir string) (*offline.Inventory, error) {
	path, err := absoluteDir(dir)
	if err != nil {
		return nil, err
	}
	return offline.Inspect(readOnly{}, filepath.ToSlash(path))
}

func partitionName(f *offline.Log) string {
	if f.Partition.Index < 0 {
		return client.Safe(f.Topic)
	}
	return client.Safe(fmt.Sprintf("%s-%d", f.Topic, f.Partition.Index))
}

// describeFinding puts a finding into one line.
func describeFinding(found offline.Finding) string {
	text := found.Error()
	switch {
	case found.TornTail:
		text = fmt.Sprintf("%s has an unfinished end from offset %d (byte %d), which was never synced; a node cuts it when it starts", found.File, found.Offset, found.Position)
	case found.NextOffset == found.Offset+1:
		text += fmt.Sprintf("; offset %d is lost", found.Offset)
	case found.NextOffset > found.Offset:
		text += fmt.Sprintf("; offsets %d to %d are lost", found.Offset, found.NextOffset-1)
	}
	return client.Safe(text)
}

func isDamage(found offline.Finding) bool { return !found.TornTail }
