package load

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Workload is one kind of load.
type Workload struct {
	Name, About string
	// Figures names the results that a round gives.
	Figures []string
	run     func(context.Context, *round) error
	// settings are the topic's, beside min.insync.replicas.
	settings map[string]string
}

// width is the number of partitions in the workload's topic.
func (w Workload) width() int {
	switch w.Name {
	case wide:
		return widePartitions
	case queue:
		return 1
	}
	return partitions
}

// The names of the results that rounds give. Most workloads have one, and are named after it.
const (
	bulkProduce  = "bulk-produce"
	bulkFetch    = "bulk-fetch"
	small        = "small"
	synced       = "synced"
	wide         = "wide"
	client       = "client"
	latency      = "latency"
	offsets      = "offsets"
	transactions = "transactions"
	queue        = "queue"
	queueByKey   = "queue-by-key"
)

// Workloads lists every workload.
var Workloads = []Workload{
	{small, "60 connections, each with one request of one 100-byte record in flight", []string{small}, runSmall, nil},
	{synced, "small, with flush.messages=1", []string{synced}, runSynced, map[string]string{"flush.messages": "1"}},
	{wide, "small, over 600 partitions: each connection takes ten in turn", []string{wide}, runWide, nil},
	{client, "an idempotent producer: 100-byte records, 16 KB batches, 5 ms of linger", []string{client}, runClient, nil},
	{latency, "1,000-byte records at a steady rate, each timed until a consumer has it", []string{latency}, runLatency, nil},
	{offsets, "16 groups, each committing one offset after another", []string{offsets}, runOffsets, nil},
	{transactions, "8 producers, each committing a record in two partitions at a time", []string{transactions}, runTransactions, nil},
	{queue, "8 members of a share group accepting one partition's backlog; then in order by key", []string{queue, queueByKey}, runQueue, nil},
	{"bulk", "batches of 128 records of 1,000 bytes, written and then read", []string{bulkProduce, bulkFetch}, runBulk, nil},
}

// Named finds a workload by its own name or that of one of its figures.
func Named(name string) (Workload, error) {
	var known []string
	for _, w := range Workloads {
		if w.Name == name || slices.Contains(w.Figures, name) {
			return w, nil
		}
		known = append(known, w.Name)
	}
	return Workload{}, fmt.Errorf("no workload is named %q; there are %s", name, strings.Join(known, ", "))
}

// DefaultRate is the records a second that the latency workload is usually given.
const DefaultRate = 1000

// Options says where a round runs, and for how long.
type Options struct {
	// Client is how to reach the cluster: seed brokers, and any TLS or SASL.
	Client []kgo.Opt
	// Duration bounds each timed part.
	Duration time.Duration
	// DiskBytes bounds what a round stores, on all nodes together.
	DiskBytes int64
	// Rate is the records that the latency workload sends in a second.
	Rate int
	// Starting, unless it is nil, is called before each timed part.
	Starting func(figure string)
	// Usage, unless it is nil, tells what the brokers have used.
	Usage func() Usage
}

// Usage is what the brokers take of their machine.
type Usage struct {
	// Time is the processor time of all the nodes.
	Time time.Duration
	// Resident is the bytes of memory that a node holds, on average.
	Resident int64
}

// Unit is what a figure counts.
type Unit string

// The units. A megabyte is a million bytes of record batches.
const (
	Requests     Unit = "requests"
	Megabytes    Unit = "MB"
	Records      Unit = "records"
	Commits      Unit = "commits"
	Transactions Unit = "transactions"
)

// Result is one timed part of a round.
type Result struct {
	Figure  string
	Amount  float64
	Unit    Unit
	Elapsed time.Duration
	// Latency is how long each piece of work took, from when it was due.
	Latency *Histogram
	// Brokers has the processor time used meanwhile, and the memory held at the end.
	Brokers Usage
}

// Rate is the amount done in a second.
func (r Result) Rate() float64 { return r.Amount / r.Elapsed.Seconds() }

// Cost is the brokers' processor time for one unit, in microseconds.
func (r Result) Cost() float64 { return float64(r.Brokers.Time.Microseconds()) / r.Amount }

// Outcome is what a round found.
type Outcome struct {
	Results []Result
	// LeaderChanges counts the times that a partition got a new leader meanwhile.
	// It is given beside an error too, since it may be the cause.
	LeaderChanges int
}

// round is one run of a workload.
type round struct {
	Options
	topic   *topic
	results []Result
}

// Round runs the workload once, on a topic that it makes and deletes.
func (w Workload) Round(ctx context.Context, options Options) (Outcome, error) {
	t, err := newTopic(ctx, options.Client, w.width(), w.settings)
	if err != nil {
		return Outcome{}, fmt.Errorf("preparing a topic: %w", err)
	}
	r := &round{Options: options, topic: t}
	work, hangUp := context.WithCancel(ctx)
	err = w.run(work, r)
	hangUp()
	changes, lookErr := t.leaderChanges(ctx)
	if err = errors.Join(err, lookErr, t.remove(ctx)); err != nil {
		return Outcome{LeaderChanges: changes}, fmt.Errorf("%s workload: %w", w.Name, err)
	}
	return Outcome{r.results, changes}, nil
}

// measure times work, which starts nothing new after the deadline and says how much it did.
func (r *round) measure(figure string, unit Unit, work func(deadline time.Time, took *Histogram) (float64, error)) error {
	if r.Starting != nil {
		r.Starting(figure)
	}
	took, before, start := newHistogram(), r.usage(), time.Now()
	amount, err := work(start.Add(r.Duration), took)
	elapsed, used := time.Since(start), r.usage()
	used.Time -= before.Time
	r.results = append(r.results, Result{figure, amount, unit, elapsed, took, used})
	return err
}

func (r *round) usage() Usage {
	if r.Usage == nil {
		return Usage{}
	}
	return r.Usage()
}

// allowance is how many pieces of this size fit in the round's share of the disks.
func (r *round) allowance(bytes int) int64 {
	return max(r.DiskBytes/int64(r.topic.copies*bytes), 1)
}
