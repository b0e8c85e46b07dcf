package osdisk

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestSpaceIsCountedInFragmentsWhereThereAreAny(t *testing.T) {
	for _, stat := range []unix.Statfs_t{
		{Bsize: 1 << 20, Frsize: 4096, Bavail: 1 << 20, Blocks: 3 << 20},
		{Bsize: 4096, Bavail: 1 << 20, Blocks: 3 << 20},
	} {
		if free, total := spaceOf(&stat); free != 4<<30 || total != 12<<30 {
			t.Errorf("%+v has %d bytes free of %d", stat, free, total)
		}
	}
}
