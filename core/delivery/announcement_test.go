package delivery

import (
	"testing"
	"time"
)

// A worker that announced an attempt, lost the partition and got it back is alive. If it left
// the announcement stored, the next owner would count a death against the record.
func TestAWorkerClearsItsOwnAnnouncementInAPartitionThatComesBack(t *testing.T) {
	const owner = 7
	m := New[input, output](Policy{Mode: AtLeastOnce, Attempts: 3}, owner, inputs{})
	m.Assign(partition(0), Checkpoint{Offset: 5, Lease: 5, IsolateBelow: 9, Attempts: 1, Running: true, Owner: owner})
	m.Release(partition(0))
	step := m.Next(time.Second)
	if len(step.Released) > 0 || step.Commit == nil || step.Commit.Entries[0].Checkpoint.Running {
		t.Fatalf("the partition is given up with its announcement stored: %+v", step)
	}
	m.Committed(Outcome{Written: true, Stored: true}, time.Second)
	if step = m.Next(time.Second); len(step.Released) != 1 {
		t.Errorf("the partition is not given up: %+v", step)
	}
}
