//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const (
	diskBytes   = 64 << 20
	recordBytes = 100_000
)

// onSmallDisk starts a cluster whose first node has a file system of its own, which
// ends with the process. It returns the path by which the test can reach it.
func onSmallDisk(t *testing.T, nodes int, settings ...string) (*harness.Cluster, string) {
	t.Helper()
	disk := t.TempDir()
	wrapper := []string{"unshare", "--map-root-user", "--mount", "sh", "-c", fmt.Sprintf(`mount -t tmpfs -o size=%d small "$0" && exec "$@"`, diskBytes), disk}
	if out, err := exec.Command(wrapper[0], append(wrapper[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("this system does not let a process mount a file system of its own: %v: %s", err, out)
	}
	cluster := harness.New(t, nodes, settings...)
	node := cluster.Node(1)
	node.Wrapper, node.Data = wrapper, filepath.Join(disk, "data")
	cluster.StartAll()
	return cluster, fmt.Sprintf("/proc/%d/root%s", node.Process().Pid(), disk)
}

// A filler writes large numbered records one at a time, and never retries.
type filler struct {
	t       *testing.T
	client  *kgo.Client
	written strings.Builder // what was acknowledged, as lines
}

func newFiller(t *testing.T, cluster *harness.Cluster, topic string) *filler {
	cluster.CreateTopic(topic, 1, "segment.bytes=1048576")
	return &filler{t: t, client: cluster.Client(kgo.DefaultProduceTopic(topic), kgo.DisableIdempotentWrite(),
		kgo.RecordRetries(1), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))}
}

func (f *filler) write() error {
	value := fmt.Sprintf("%0*d", recordBytes, f.written.Len())
	err := f.client.ProduceSync(harness.Context(f.t), kgo.StringRecord(value)).FirstErr()
	if err == nil {
		f.written.WriteString(value + "\n")
	}
	return err
}

// fill writes until the broker refuses, which it must do in a way that can be retried.
func (f *filler) fill() {
	f.t.Helper()
	for f.written.Len() < 2*diskBytes {
		if err := f.write(); kerr.IsRetriable(err) {
			return
		} else if err != nil {
			f.t.Fatalf("a full disk gives %v, which clients do not retry", err)
		}
	}
	f.t.Fatal("the broker has taken more than its disk holds")
}

func TestADiskFilledByRecordsServesReadsAndRecoversThroughRetention(t *testing.T) {
	t.Parallel()
	cluster, _ := onSmallDisk(t, 1, quickCleaning...)
	bulk := newFiller(t, cluster, "bulk")
	bulk.fill()
	if bulk.written.Len() < diskBytes/2 {
		t.Errorf("only %d bytes of %d could be used", bulk.written.Len(), diskBytes)
	}
	scenario.SameText(t, bulk.written.String(), cluster.Quipu("", "consume", "bulk", "--exit-at-end").OK())

	cluster.Quipu("", "topic", "alter", "bulk", "--set", "retention.bytes=8000000").OK()
	for range 100 {
		harness.Eventually(t, "writes to be taken again", bulk.write)
	}
	cluster.Node(1).Stop()
}

func TestADiskFilledToItsLastByteByAnotherProgramRecoversUnaided(t *testing.T) {
	t.Parallel()
	cluster, disk := onSmallDisk(t, 1)
	bulk := newFiller(t, cluster, "bulk")
	harness.Eventually(t, "the first write", bulk.write)

	intruder := filepath.Join(disk, "intruder")
	if err := os.WriteFile(intruder, make([]byte, diskBytes), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	bulk.fill()
	harness.Eventually(t, "reads on the full disk", func() error {
		reader := cluster.Quipu("", "consume", "bulk", "--exit-at-end", "--timeout", "5s")
		if reader.Wait() != 0 || reader.Stdout() != bulk.written.String() {
			return fmt.Errorf("%d bytes came: %s", len(reader.Stdout()), reader.Stderr())
		}
		return nil
	})

	if err := os.Remove(intruder); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "writes to be taken again", bulk.write)
	scenario.SameText(t, bulk.written.String(), cluster.Quipu("", "consume", "bulk", "--exit-at-end").OK())
	cluster.Node(1).Stop()
}

func TestAnIdempotentLibrdkafkaProducerThatStartsOnAFullDiskGetsItsRecordsIn(t *testing.T) {
	t.Parallel()
	cluster, disk := onSmallDisk(t, 1)
	bulk := newFiller(t, cluster, "bulk")
	cluster.CreateTopic("events", 1)
	harness.Eventually(t, "the first write", bulk.write)
	intruder := filepath.Join(disk, "intruder")
	if err := os.WriteFile(intruder, make([]byte, diskBytes-diskBytes/32), 0o600); err != nil {
		t.Fatal(err)
	}
	bulk.fill()

	var lines string
	for i := range 8 { // each fills a batch, so that several are in flight
		lines += fmt.Sprintf("%0300000d\n", i)
	}
	producer := harness.Run(t, lines, exec.Command("kcat", "-P", "-b", cluster.Brokers(), "-t", "events",
		"-X", "enable.idempotence=true", "-X", "batch.num.messages=1", "-d", "msg"))
	producer.Await("the producer to be refused again and again", func() error {
		if refusals := strings.Count(producer.Stderr(), "encountered error: Broker: Disk error"); refusals < 10 {
			return fmt.Errorf("it was refused %d times", refusals)
		}
		return nil
	})
	if err := os.Remove(intruder); err != nil {
		t.Fatal(err)
	}
	producer.OK()
	scenario.SameText(t, lines, cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
}

func TestALeaderWithAFullDiskHandsOver(t *testing.T) {
	t.Parallel()
	cluster, disk := onSmallDisk(t, 3, "replica.lag.time.max.ms=2000", "broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=300")
	full := cluster.Node(1)
	cluster.CreateTopic("events", 3)
	var partition int32
	for cluster.Leader("events", partition) != full {
		partition++
	}

	// Half of the reserve is left, so no write fails: that would take the replica out of service at once.
	intruder := filepath.Join(disk, "intruder")
	if err := os.WriteFile(intruder, make([]byte, diskBytes-diskBytes/32), 0o600); err != nil {
		t.Fatal(err)
	}
	var written int
	harness.Eventually(t, "another node to lead", func() error {
		cluster.Write("events", &kgo.Record{Partition: partition, Value: fmt.Append(nil, written)})
		if written++; cluster.Leader("events", partition) == full {
			return errors.New("the full node still leads")
		}
		return nil
	})
	if log := full.Process().Stderr(); !strings.Contains(log, "handing over a partition") {
		t.Errorf("the node lost the lead in some other way:\n%s", log)
	}

	if err := os.Remove(intruder); err != nil {
		t.Fatal(err)
	}
	cluster.AwaitInSync("events")
	scenario.SameText(t, scenario.Numbers(0, written), cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
}
