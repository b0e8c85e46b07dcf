package process

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// flipByte inverts the byte in the middle of a file.
func flipByte(t *testing.T, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	_, err = file.WriteAt([]byte{^data[len(data)/2]}, int64(len(data)/2))
	if err = errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestAFlippedByteIsMendedFromAnotherReplicaAndNeverRead(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "log.scrub.interval.ms=500")
	cluster.CreateTopic("events", 1, "segment.bytes=1048576")
	lines := scenario.Numbers(0, 300_000)
	cluster.Quipu(lines, "produce", "events").OK()
	cluster.AwaitSameBatches("events")

	leader := cluster.Leader("events", 0)
	for _, victim := range []*harness.Node{cluster.Node(leader.ID%3 + 1), leader} {
		segments := victim.Segments("events", 0)
		if len(segments) < 2 {
			t.Fatalf("node %d has no closed segment: %v", victim.ID, segments)
		}
		flipByte(t, segments[0])
		// A reader may meet the bad CRC before the broker does. Then it must stop.
		harness.Eventually(t, "a whole read", func() error {
			reader := cluster.Quipu("", "consume", "events", "--exit-at-end")
			status := reader.Wait()
			if got := reader.Stdout(); !strings.HasPrefix(lines, got) || status == 0 && got != lines {
				t.Fatalf("a reader got %d bytes that are not the %d written, and exited with %d", len(got), len(lines), status)
			}
			if status != 0 {
				return fmt.Errorf("the reader said %s", reader.Stderr())
			}
			return nil
		})
		cluster.AwaitSameBatches("events")
		cluster.AwaitInSync("events")
		victim.Process().AwaitOutput("00000000000000000000.log")
	}
}
