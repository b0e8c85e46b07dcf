package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/invariants/history"
	"quipu/invariants/workers"
	"quipu/node/worker"
)

const workersGroup = "workers"

// startWorkers has two members of a group, which come and go, turn each record of the log into an output.
func (r *round) startWorkers() {
	config := worker.Config{
		Brokers: r.seeds, Group: workersGroup, Topics: []string{logTopic}, Mode: r.plan.mode, DeadLetterTopic: deadTopic,
		Attempts:       1000, // a worker that is cut off looks dead, and that must get no record blamed
		SessionTimeout: sessionTime, ClientOptions: impatient, Logger: slog.New(slog.DiscardHandler),
	}
	for range 2 {
		r.readers.running.Go(func() {
			r.readers.repeat(func() {
				ctx, cancel := context.WithTimeout(r.readers.ctx, 5*time.Second+rand.N(15*time.Second))
				defer cancel()
				if err := worker.Run(ctx, config, r.handle); err != nil {
					r.t.Errorf("at %v a worker gave up: %v", r.now(), err)
				}
			})
		})
	}
}

func (r *round) handle(_ context.Context, m *worker.Message) error {
	key := string(m.Key)
	poison := strings.HasSuffix(key, "13")
	r.note(func(e *evidence) {
		job := e.jobs[key]
		if job.Runs++; poison {
			job.Failures++
		}
		e.jobs[key] = job
	})
	if poison {
		return worker.Permanent(errors.New("poison"))
	}
	m.Emit(&kgo.Record{Topic: doneTopic, Key: []byte("done " + key)})
	return nil
}

// awaitWorkers waits for as long as they move. After faults they go one record at a
// time for a while, which takes long on a busy machine.
func (r *round) awaitWorkers() {
	r.t.Helper()
	ends, admin := r.Ends(logTopic), r.Admin()
	for left := int64(math.MaxInt64); left > 0; time.Sleep(5 * pace) {
		harness.Eventually(r.t, "the workers to get on with their input", func() error {
			ctx, cancel := context.WithTimeout(r.t.Context(), 2*askTime)
			defer cancel()
			offsets, err := admin.FetchOffsets(ctx, workersGroup)
			lag := int64(0)
			for partition, end := range ends {
				lag += end - max(offsets[logTopic][partition].At, 0)
			}
			if err != nil || lag >= left {
				return errors.Join(err, fmt.Errorf("%d records are left", lag))
			}
			left = lag
			return nil
		})
	}
}

var promisedModes = map[worker.Mode]workers.Mode{
	worker.AtMostOnce: workers.AtMostOnce, worker.AtLeastOnce: workers.AtLeastOnce, worker.ExactlyOnce: workers.ExactlyOnce,
}

func (e *evidence) deliveries() *workers.History {
	d := &workers.History{Mode: promisedModes[e.mode], Attempts: 1} // every failure is permanent
	for _, h := range e.histories[logTopic] {
		for _, input := range h.Final.Entries {
			job := e.jobs[input.Key]
			job.Input, job.OutputKey, job.DeadLetterKey = history.Position{Partition: h.Name, Offset: input.Offset}, "done "+input.Key, input.Key
			d.Jobs = append(d.Jobs, job)
		}
	}
	// The judge wants no two messages alike, and an aborted output is just like the one that counts.
	for _, h := range slices.Concat(e.histories[doneTopic], e.histories[deadTopic]) {
		entries := slices.Clone(h.Final.Entries)
		for i := range entries {
			entries[i].Value = fmt.Sprint(h.Name, " ", entries[i].Offset)
		}
		d.Outputs = append(d.Outputs, &history.Partition{Name: h.Name, Final: &history.Read{Entries: entries}})
	}
	return d
}
