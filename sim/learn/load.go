package learn

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/storage/record"
	"quipu/sim/client"
)

// load is a second's worth of evenly spaced records for a topic's first partition.
type load struct {
	topic       string
	rate, batch int
	linger      time.Duration
}

func parseLoad(w *lineArgs) action {
	l := load{w.name(aTopic), w.number("rate", 1000, 10, 10_000), w.number("batch", 500, 1, 10_000), w.time("linger", 0, 0, time.Second)}
	if w.offered += l.rate; w.offered > maxLoad {
		w.failf("a script's loads can offer at most %d records", maxLoad)
	}
	return func(p *player) {
		var waits []time.Duration
		var requests int
		var took time.Duration
		var err error
		p.operator.runOnTask(func() { waits, requests, took, err = l.produce(p.operator.client) })
		if err != nil {
			p.fail("the load's writes fail: %w", err)
		}
		if took > 2*time.Second+l.linger {
			p.setFact(saturated)
		}
		if l.linger == 0 && requests < l.rate/2 {
			p.setFact(selfBatched)
		}
		slices.Sort(waits)
		const format = indent + "%9s %6s %7s | %9s %12s %15s"
		if p.block("load", true) {
			p.row(Table, fmt.Sprintf(format, "records/s", "batch", "linger", "requests", "median wait", "all done after"))
		}
		cells := []any{
			strconv.Itoa(l.rate), strconv.Itoa(l.batch), formatDuration(l.linger),
			formatApproximate(float64(requests)), formatApproximate(waits[len(waits)/2].Seconds()*1000) + "ms", formatApproximate(took.Seconds()) + "s",
		}
		p.row(Table, fmt.Sprintf(format, cells...))
		p.result.Measurements = append(p.result.Measurements, Measurement{requests, took, waits[len(waits)/2]})
		p.passTime(settleTime)
	}
}

// formatApproximate gives a measured figure to two digits, with a ~ to say so.
func formatApproximate(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', 1, 64), 64) // It is a number.
	return "~" + strconv.FormatFloat(rounded, 'f', -1, 64)
}

// produce batches as real producers do. A batch leaves when it is full or has lingered,
// but only if there is room in flight, and until then it goes on filling.
func (l load) produce(c *client.Client) (waits []time.Duration, requests int, took time.Duration, err error) {
	const tick = 500 * time.Microsecond
	partition := client.Partition{Topic: l.topic}
	sender := client.NewProducer(c, client.ProducerOptions{Acks: -1, InFlight: client.MaxInFlight, DeliveryTimeout: actionTimeout})
	_, _ = c.Offsets.List(partition, client.Latest) // This only connects.
	start := c.Now()
	arrival := func(i int) time.Duration { return start + time.Duration(i)*time.Second/time.Duration(l.rate) }
	var batches []*client.Batch
	var sizes []int
	for arrived, sent := 0, 0; sent < l.rate; sender.Run(tick) {
		for arrived < l.rate && arrival(arrived) <= c.Now() {
			arrived++
		}
		for sent < arrived && sender.Queued(partition) < client.MaxInFlight && (arrived-sent >= l.batch || c.Now() >= arrival(sent)+l.linger) {
			records := make([]record.Record, min(arrived-sent, l.batch))
			for i := range records {
				records[i] = newRecord(strings.Repeat("x", 8), c.Wall())
			}
			batches, sizes, sent = append(batches, sender.Add(partition, records)), append(sizes, len(records)), sent+len(records)
		}
		if i := len(batches) - client.MaxInFlight; i >= 0 && batches[i].Err != nil {
			break
		}
	}
	sender.Flush()
	for i, b := range batches {
		if b.Err != nil {
			return nil, 0, 0, b.Err
		}
		for range sizes[i] {
			waits = append(waits, b.Ended-arrival(len(waits)))
		}
	}
	return waits, len(batches), c.Now() - start, nil
}
