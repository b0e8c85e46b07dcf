// Package load puts measured work on any cluster that speaks Kafka's protocol.
//
// The load usually shares its cores with the brokers, and a client library
// spends more on a request than a broker does. So these workloads send frames
// that were built beforehand, over bare sockets. A figure counts only if the work
// was really done: each round ends by reading every acknowledged batch back from
// the offset that its acknowledgement named.
//
// A workload is a row in [Workloads]: a function that prepares what it needs on
// a fresh topic, and wraps each part that is to be timed in a call of measure.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package load

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Workload is one kind of load.
type Workload struct {
	Name string
	// Figures names the results that a round gives.
	Figures []string
	run     func(context.Context, *round) error
}

// The figures.
const (
	bulkProduce = "bulk-produce"
	bulkFetch   = "bulk-fetch"
	small       = "small"
)

// Workloads lists every workload.
var Workloads = []Workload{
	{"small", []string{small}, runSmall},
	{"bulk", []string{bulkProduce, bulkFetch}, runBulk},
}

// Options says where a round runs, and for how long.
type Options struct {
	Brokers []string
	// Duration bounds each timed part.
	Duration time.Duration
	// DiskBytes bounds what a round stores, on all nodes together.
	DiskBytes int64
	// Settle, unless it is nil, is called before each timed part.
	Settle func()
	// BrokerTime, unless it is nil, tells the processor time that the brokers have used.
	BrokerTime func() time.Duration
}

// Unit is what a figure counts.
type Unit string

// The units. A megabyte is a million bytes of record batches.
const (
	Requests  Unit = "requests"
	Megabytes Unit = "MB"
)

// Result is one timed part of a round.
type Result struct {
	Figure  string
	Amount  float64
	Unit    Unit
	Elapsed time.Duration
	// BrokerTime is the processor time that the brokers used meanwhile.
	BrokerTime time.Duration
}

// Rate is the amount done in a second.
func (r Result) Rate() float64 { return r.Amount / r.Elapsed.Seconds() }

// Cost is the brokers' processor time for one unit, in microseconds.
func (r Result) Cost() float64 { return float64(r.BrokerTime.Microseconds()) / r.Amount }

// round is one run of a workload.
type round struct {
	Options
	topic   *topic
	results []Result
}

// Round runs the workload once, on a topic that it makes and deletes.
func (w Workload) Round(ctx context.Context, options Options) ([]Result, error) {
	t, err := newTopic(ctx, options.Brokers)
	if err != nil {
		return nil, fmt.Errorf("preparing a topic: %w", err)
	}
	r := &round{Options: options, topic: t}
	if err := errors.Join(w.run(ctx, r), t.remove(ctx)); err != nil {
		return nil, fmt.Errorf("%s workload: %w", w.Name, err)
	}
	return r.results, nil
}

// measure times work, which starts nothing new after the deadline and says how much it did.
func (r *round) measure(figure string, unit Unit, work func(deadline time.Time) (float64, error)) error {
	if r.Settle != nil {
		r.Settle()
	}
	used := r.brokerTime()
	start := time.Now()
	amount, err := work(start.Add(r.Duration))
	r.results = append(r.results, Result{figure, amount, unit, time.Since(start), r.brokerTime() - used})
	return err
}

func (r *round) brokerTime() time.Duration {
	if r.BrokerTime == nil {
		return 0
	}
	return r.BrokerTime()
}
