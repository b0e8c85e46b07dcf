package replica_test

import (
	"fmt"
	"testing"
	"time"

	"quipu/core/storage/offline"
)

func TestARepairedReplicaSaysWhyItIsOutOfService(t *testing.T) {
	s := newTestCluster(t, "segment.bytes=1")
	s.commit(1, "a=1")
	s.commit(1, "b=2")
	s.World.RunFor(10 * time.Second)
	s.Machine(3).Crash()
	disk := s.Machine(3).Disk()
	if err := disk.FlipBit(fmt.Sprintf("%s/%020d.log", s.logDir(), 0), 66); err != nil {
		t.Fatal(err)
	}
	inventory, err := offline.Inspect(disk.Mount(nil), s.logDir())
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := inventory.Repair(inventory.Logs[0], s.Machine(3).Wall()); err != nil {
		t.Fatal(err)
	}
	lines := s.Logged("out of service until the controller knows that its log was repaired")
	s.Restart(3)
	s.awaitStored("0:a=1 1:b=2", 3)
	s.want("lines about the repair", len(*lines), 1)
}
