//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// mostExits is how often a worker may fail by itself in one test. A client may
// give up on a transaction when a broker dies, but not again and again.
const mostExits = 10

// A worker is a process that is started again whenever it ends, as a service is.
type worker struct {
	t       *testing.T
	name    string
	command func() *exec.Cmd
	process *harness.Process
	exits   int
}

func startWorker(t *testing.T, name string, command func() *exec.Cmd) *worker {
	return &worker{t: t, name: name, command: command, process: harness.Spawn(t, name, command())}
}

// crash kills the worker and starts it again.
func (w *worker) crash() {
	w.process.Kill()
	w.process = harness.Spawn(w.t, w.name, w.command())
}

// supervise is [harness.Eventually], while keeping the workers running.
func supervise(t *testing.T, workers []*worker, what string, check func() error) {
	t.Helper()
	harness.Eventually(t, what, func() error {
		for _, w := range workers {
			if w.process.Running() {
				continue
			}
			if w.exits++; w.exits > mostExits {
				t.Fatalf("%s has failed %d times", w.name, w.exits)
			}
			t.Logf("%s failed by itself: %.300s", w.name, lastException(w.process.Stderr()))
			w.crash()
		}
		return check()
	})
}

func lastException(log string) string {
	return log[strings.LastIndexByte(log[:max(strings.LastIndex(log, "Exception"), 0)], '\n')+1:]
}

// awaitWork waits until each worker has committed a few more transactions.
func awaitWork(t *testing.T, workers []*worker) {
	t.Helper()
	commits := func(w *worker) int { return strings.Count(w.process.Stdout(), "committed") }
	for _, w := range workers {
		process, before := w.process, commits(w)
		supervise(t, workers, w.name+" to commit", func() error {
			if w.process != process {
				process, before = w.process, 0
			}
			if commits(w) < before+3 {
				return errors.New("it has not")
			}
			return nil
		})
	}
}

func TestAPipelineGivesEachInputOneOutputWhileWorkersAndBrokersAreKilled(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]program{"java": javaClient, "confluent-kafka": confluentClient} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			playPipeline(t, run)
		})
	}
}

func playPipeline(t *testing.T, run program) {
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("input", 4)
	cluster.CreateTopic("output", 3)
	var workers []*worker
	for _, name := range []string{"worker-a", "worker-b"} {
		workers = append(workers, startWorker(t, name, func() *exec.Cmd {
			return run(t, "pipeline", cluster.Brokers(), "input", "output", "copiers", name)
		}))
	}
	traffic := scenario.StartTrickle(t, cluster, "input")
	for round := range harness.Size(3, 12) {
		awaitWork(t, workers)
		victim := workers[round%2]
		supervise(t, workers, victim.name+" to be in a transaction", func() error {
			if !strings.HasSuffix(victim.process.Stdout(), "open\n") {
				return errors.New("it is between two")
			}
			return nil
		})
		victim.crash()
		awaitWork(t, workers)
		cluster.Nodes[round%3].Restart()
		cluster.AwaitInSync("output")
	}
	awaitWork(t, workers)
	sent := len(traffic.Finish())
	supervise(t, workers, "the input to be processed", committedUpTo(t, cluster, "copiers", "input", cluster.Ends("input")))
	awaitNoOpenTransaction(t, cluster, "output")

	var outputs []string
	for _, record := range cluster.Read("output", kgo.FetchIsolationLevel(kgo.ReadCommitted())) {
		outputs = append(outputs, string(record.Value))
	}
	sameLines(t, "the committed outputs", strings.Fields(scenario.Numbers(0, sent)), outputs)
	t.Logf("%d inputs; %d more outputs were aborted", sent, len(cluster.Read("output"))-len(outputs))
}

// awaitNoOpenTransaction waits until the last stable offsets reach the latest.
func awaitNoOpenTransaction(t *testing.T, cluster *harness.Cluster, topic string) {
	t.Helper()
	admin := cluster.Admin()
	harness.Eventually(t, "every transaction to end", func() error {
		ends := cluster.Ends(topic)
		stable, err := admin.ListCommittedOffsets(harness.Context(t), topic)
		for partition, end := range ends {
			if at := stable[topic][partition].Offset; err == nil && at < end {
				err = fmt.Errorf("partition %d is stable up to %d of %d", partition, at, end)
			}
		}
		return err
	})
}

func TestKafkasTransactionsToolFindsAndAbortsAnOpenTransaction(t *testing.T) {
	tools := newToolbox(t)
	tools.cluster.CreateTopic("orders", 1)
	stuck := tools.cluster.Client(kgo.TransactionalID("stuck"), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic("orders"))
	if err := errors.Join(stuck.BeginTransaction(), stuck.ProduceSync(harness.Context(t), kgo.StringRecord("open")).FirstErr()); err != nil {
		t.Fatal(err)
	}
	tools.expect(transactionsTool, "list", "stuck", "Ongoing")
	tools.expect(transactionsTool, "describe --transactional-id stuck", "Ongoing", "orders-0")
	tools.expect(transactionsTool, "abort --topic orders --partition 0 --start-offset 0")
	awaitNoOpenTransaction(t, tools.cluster, "orders")
	sameLines(t, "what is committed", nil, asPrinted(tools.cluster.Read("orders", kgo.FetchIsolationLevel(kgo.ReadCommitted()))))
}
