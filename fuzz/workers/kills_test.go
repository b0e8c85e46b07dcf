package workers

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
	"quipu/node/worker"
)

// A crew is two `quipu process` of one group. Their command notes each run, and
// refuses the numbers that end in 13.
type crew struct {
	*stage
	mode    worker.Mode
	workers [2]*harness.Process
}

func (c *crew) hire(i int) {
	flags := []string{"--mode", c.mode.String(), "--output", c.out}
	if c.mode != worker.AtMostOnce {
		flags = append(flags, "--attempts", "1000") // so that the test's kills get no record blamed
	}
	c.workers[i] = c.script(`read -r n; echo "$n" >>"$0"; case $n in *13) exit 65; esac; printf %s "$n"`, flags...)
}

func EachModeKeepsItsPromiseThroughKills(t *testing.T, s *stage) {
	const partitions, batch = 4, 80
	var crews []*crew
	for _, mode := range modes {
		c := &crew{stage: s.another(t), mode: mode}
		c.CreateTopic(c.in, partitions)
		c.hire(0)
		c.hire(1)
		crews = append(crews, c)
	}
	fed := 0
	// strike gives each crew new work, and does something to it once that has begun.
	strike := func(fault func(*crew)) {
		for _, c := range crews {
			before := len(c.loggedRuns())
			c.feed(fed, fed+batch, partitions)
			c.awaitRuns(before + batch/8)
			fault(c)
		}
		fed += batch
	}
	for round := range harness.Size(1, 12) {
		strike(func(c *crew) {
			for i := range 1 + (round+1)%2 { // both, and then one
				if !c.workers[i].Running() {
					t.Fatalf("a worker in %v has exited by itself", c.mode)
				}
				c.workers[i].Kill()
				c.hire(i)
			}
		})
		victim := s.Nodes[round%len(s.Nodes)]
		if round%2 == 0 {
			victim = s.Leader("__consumer_offsets", 0)
		}
		strike(func(c *crew) {
			if c == crews[len(crews)-1-round%len(crews)] {
				victim.Kill()
			}
		})
		s.StartAll()
		s.AwaitInSync("__consumer_offsets")
	}
	// A zombie wakes with work in hand, after its partitions have gone to the other.
	strike(func(c *crew) { c.workers[0].Signal(syscall.SIGSTOP) })
	for _, c := range crews {
		c.awaitDrained()
		c.workers[0].Signal(syscall.SIGCONT)
	}
	strike(func(*crew) {})
	for _, c := range crews {
		c.awaitDrained()
		for _, w := range c.workers {
			w.Signal(syscall.SIGTERM)
		}
	}
	for _, c := range crews {
		c.workers[0].OK()
		c.workers[1].OK()
		c.audit(fed)
	}
}

func (c *crew) audit(fed int) {
	t, inputs := c.t, sorted(numbers(fed))
	runs, letters := sorted(c.loggedRuns()), values(c.committed(c.dlq))
	ends := sorted(append(values(c.committed(c.out)), letters...))
	t.Logf("%v: %d inputs, %d runs, %d outputs and dead letters", c.mode, fed, len(runs), len(ends))
	same(t, c.mode.String()+": the innocent among the dead letters", nil, slices.DeleteFunc(letters, func(n string) bool { return strings.HasSuffix(n, "13") }))
	switch c.mode {
	case worker.AtMostOnce:
		same(t, "at-most-once: the runs", slices.Compact(slices.Clone(runs)), runs)
		same(t, "at-most-once: the outputs and dead letters", slices.Compact(slices.Clone(ends)), ends)
		if len(runs) < fed/2 {
			t.Errorf("at-most-once ran only %d of %d records", len(runs), fed)
		}
	case worker.AtLeastOnce:
		same(t, "at-least-once: the outputs and dead letters", inputs, slices.Compact(ends))
	case worker.ExactlyOnce:
		same(t, "exactly-once: the outputs and dead letters", inputs, ends)
	}
}

// EveryCommandOutlivesTheCoordinator ends it while the commands have nothing to ask
// of any other node, and does not bring it back until they have finished.
func EveryCommandOutlivesTheCoordinator(t *testing.T, s *stage) {
	faults := []func(*harness.Node){(*harness.Node).Kill, (*harness.Node).Pause}
	for _, fault := range faults[:harness.Size(1, 2)] {
		idle, waiting, reading := s.another(t), s.another(t), s.another(t)
		for _, each := range []*stage{idle, waiting, reading} {
			each.CreateTopic(each.in, 1)
			each.feed(0, 1, 1)
		}
		failed := s.another(t)
		failed.CreateTopic(failed.in, 1)
		failed.feed(0, 1, 1)
		failed.process("--attempts", "1", "--exit-at-end", "--", "false").OK()
		idler := idle.process("--mode", "exactly-once", "--output", idle.out, "--", "cat")
		waiter := waiting.script(`echo >>"$0"; until [ -e "$0.go" ]; do sleep 0.2; done`, "--exit-at-end")
		reader := s.Quipu("", "consume", reading.in, "--group", reading.group, "--from", "earliest")
		idle.awaitDrained()
		waiting.awaitRuns(1)
		reading.awaitDrained()

		coordinator := s.Leader("__consumer_offsets", 0)
		fault(coordinator)
		var others []*harness.Process
		for _, call := range []string{
			"group describe " + reading.group, "group list", "group reset " + failed.group + " --to earliest", "txn list",
			"dlq replay " + failed.dlq, "dlq show " + failed.dlq, "dlq list", "topic describe " + idle.in,
		} {
			others = append(others, s.Quipu("", append(strings.Fields(call), "--timeout", harness.Patience.String())...))
		}
		must(t, os.WriteFile(waiting.runLog+".go", nil, 0o600))
		s.Leader("__consumer_offsets", 0)
		for _, each := range []*stage{idle, reading} {
			s.Leader(each.in, 0)
			each.feed(1, 2, 1)
			each.awaitDrained()
		}
		for _, other := range others {
			other.Fails(0)
		}
		waiter.OK()
		idler.Signal(syscall.SIGTERM)
		reader.Signal(syscall.SIGTERM)
		idler.OK()
		same(t, "what the consumer printed", []string{"0", "1"}, slices.Compact(strings.Fields(reader.OK())))
		coordinator.Kill()
		s.StartAll()
		s.AwaitInSync("__consumer_offsets")
		same(t, "the idle worker's output", []string{"0", "1"}, values(idle.committed(idle.out)))
	}
}
