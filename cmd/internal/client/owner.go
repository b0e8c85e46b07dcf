package client

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"quipu/core/storage/datadir"
)

// CheckOwner keeps root from changing another user's data folder, whose node could not read the new files.
func CheckOwner(data string) error {
	info, err := os.Stat(filepath.Join(data, datadir.FormatFile))
	if err != nil || os.Geteuid() != 0 {
		return nil //nolint:nilerr // whoever reads the folder says what it lacks
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 {
		return fmt.Errorf("%s belongs to user %d, whose node could not read what root writes there: run this as that user, as with sudo -u '#%[2]d'", Safe(data), stat.Uid)
	}
	return nil
}
