package scenario

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// Traffic comes in small bursts with no wait for answers, so that a fault nearly
// always finds several requests in flight.
const (
	burst      = 10
	burstPause = time.Millisecond
	window     = 2000 // the most records without an outcome
)

// Traffic is a producer that is kept busy, and the record of what it was told.
type Traffic struct {
	t       *testing.T
	stop    context.CancelFunc
	stopped chan struct{}

	mutex    sync.Mutex
	sent     int
	outcomes []Outcome
}

// StartTraffic starts a producer and keeps it sending until [Traffic.Finish].
func StartTraffic(t *testing.T, cluster *harness.Cluster, topic string, start StartProducer) *Traffic {
	t.Helper()
	return startTraffic(t, cluster, topic, start, burstPause)
}

// StartTrickle is a twentieth of that traffic, for slower programs to keep up with.
func StartTrickle(t *testing.T, cluster *harness.Cluster, topic string) *Traffic {
	t.Helper()
	return startTraffic(t, cluster, topic, FranzGo(), 20*burstPause)
}

func startTraffic(t *testing.T, cluster *harness.Cluster, topic string, start StartProducer, pause time.Duration) *Traffic {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	traffic := &Traffic{t: t, stop: stop, stopped: make(chan struct{})}
	send := start(t, cluster, topic, func(outcome Outcome) {
		traffic.mutex.Lock()
		defer traffic.mutex.Unlock()
		traffic.outcomes = append(traffic.outcomes, outcome)
	})
	go func() {
		defer close(traffic.stopped)
		for ; ctx.Err() == nil; time.Sleep(pause) {
			traffic.mutex.Lock()
			first := traffic.sent
			if first-len(traffic.outcomes) < window {
				traffic.sent += burst
			}
			next := traffic.sent
			traffic.mutex.Unlock()
			for number := first; number < next; number++ {
				send(number)
			}
		}
	}()
	return traffic
}

// Sent returns the number of the next record.
func (tr *Traffic) Sent() int {
	tr.mutex.Lock()
	defer tr.mutex.Unlock()
	return tr.sent
}

// AwaitProgress waits until each of that many partitions has acknowledged some
// records that were sent after the call.
func (tr *Traffic) AwaitProgress(partitions int) {
	tr.t.Helper()
	const some = 100
	tr.mutex.Lock()
	first, seen := tr.sent, len(tr.outcomes)
	tr.mutex.Unlock()
	acknowledged, lastFailure := make([]int, partitions), "none"
	harness.Eventually(tr.t, "new records to be acknowledged", func() error {
		tr.mutex.Lock()
		defer tr.mutex.Unlock()
		for _, outcome := range tr.outcomes[seen:] {
			if outcome.Failure != "" {
				lastFailure = outcome.Failure
			} else if outcome.Number >= first {
				acknowledged[outcome.Partition]++
			}
		}
		if seen = len(tr.outcomes); slices.Min(acknowledged) < some {
			return fmt.Errorf("by partition there are %v; the last failure: %s", acknowledged, lastFailure)
		}
		return nil
	})
}

// Finish stops sending, and returns the outcomes once every record has one.
func (tr *Traffic) Finish() []Outcome {
	tr.t.Helper()
	tr.stop()
	<-tr.stopped
	harness.Eventually(tr.t, "every record's outcome", func() error {
		tr.mutex.Lock()
		defer tr.mutex.Unlock()
		if len(tr.outcomes) != tr.sent {
			return fmt.Errorf("%d of %d have one", len(tr.outcomes), tr.sent)
		}
		return nil
	})
	return tr.outcomes
}

// Audit compares what a producer was told with what a topic holds. Every record
// must have been acknowledged and be where its acknowledgement said; none may be
// stored twice or out of order.
func Audit(outcomes []Outcome, stored []*kgo.Record) error {
	places := make(map[int]Place, len(stored))
	last := make(map[int32]int)
	for _, record := range stored {
		place := Place{record.Partition, record.Offset}
		number, err := strconv.Atoi(string(record.Value))
		if err != nil {
			return fmt.Errorf("%+v holds %q, which nobody sent", place, record.Value)
		}
		if earlier, doubled := places[number]; doubled {
			return fmt.Errorf("record %d is doubled: at %+v and %+v", number, earlier, place)
		}
		if number < last[record.Partition] {
			return fmt.Errorf("record %d is out of order: at %+v, after record %d", number, place, last[record.Partition])
		}
		places[number], last[record.Partition] = place, number
	}
	for _, outcome := range outcomes {
		place, found := places[outcome.Number]
		switch {
		case outcome.Failure != "":
			return fmt.Errorf("record %d failed: %s", outcome.Number, outcome.Failure)
		case !found:
			return fmt.Errorf("record %d is lost: it was acknowledged at %+v", outcome.Number, outcome.Place)
		case place != outcome.Place:
			return fmt.Errorf("record %d has moved: acknowledged at %+v, stored at %+v", outcome.Number, outcome.Place, place)
		}
	}
	return nil
}
