package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node"
)

func startNode(t *testing.T) []kgo.Opt {
	t.Helper()
	ready, ended := make(chan string, 1), make(chan error, 1)
	config := node.Config{Data: t.TempDir(), Listen: "127.0.0.1:0", Ready: func(address string) { ready <- address }}
	go func() { ended <- node.Run(t.Context(), config) }()
	select {
	case err := <-ended:
		t.Fatal(err)
		return nil
	case address := <-ready:
		t.Cleanup(func() {
			if err := <-ended; err != nil {
				t.Error(err)
			}
		})
		return []kgo.Opt{kgo.SeedBrokers(address)}
	}
}

func TestEveryWorkloadGivesItsFiguresWithinItsDiskBound(t *testing.T) {
	options := Options{Client: startNode(t), Duration: 200 * time.Millisecond, Rate: DefaultRate, DiskBytes: 5 * megabyte}
	for _, w := range Workloads {
		outcome, err := w.Round(t.Context(), options)
		if err != nil {
			t.Fatal(err)
		}
		var figures []string
		for _, result := range outcome.Results {
			figures = append(figures, result.Figure)
			if result.Amount <= 0 || result.Latency.Percentile(50) <= 0 || result.Figure == bulkProduce && result.Amount > 5 {
				t.Errorf("%s did %v %s", result.Figure, result.Amount, result.Unit)
			}
		}
		if diff := cmp.Diff(w.Figures, figures); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAPopulationIsFoundOnItsNodeAndMissedOnAnother(t *testing.T) {
	open := func() *Population {
		h, err := NewPopulation(t.Context(), startNode(t))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(h.Close)
		return h
	}
	ctx, h := t.Context(), open()
	for _, add := range []func(context.Context, int) error{h.AddMegabytes, h.AddConnections, h.AddProducers, h.AddGroups} {
		if err := errors.Join(add(ctx, 7), h.Await(ctx)); err != nil {
			t.Fatal(err)
		}
	}
	if byOffset, byTime, err := h.LookUp(ctx); err != nil || byOffset.Percentile(50) <= 0 || byTime.Percentile(50) <= 0 {
		t.Errorf("looking up: %v", err)
	}
	other := open()
	if err := other.AddGroups(ctx, 1); err != nil {
		t.Fatal(err)
	}
	if h.leaders = other.leaders; h.check(ctx) == nil {
		t.Error("a node that has one of seven groups passed the check")
	}
}

func TestReadingBackNoticesWhatIsNotAsAcknowledged(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	made, err := newTopic(ctx, startNode(t), partitions, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer made.admin.Close()
	r := &round{Options: Options{Duration: time.Minute, DiskBytes: 100_000}, topic: made}
	written, err := r.produce(ctx, small, Requests, smallShape)
	if err != nil {
		t.Fatal(err)
	}
	partition := int32(0)
	for len(written[partition]) < 3 {
		partition++
	}
	for want, spoil := range map[string]func([]ackedBatch) []ackedBatch{
		"does not hold the batch": func(e []ackedBatch) []ackedBatch { e[1].batch = randomBatch(smallShape); return e },
		"was not acknowledged":    func(e []ackedBatch) []ackedBatch { return slices.Delete(e, 1, 2) },
		"acknowledged there":      func(e []ackedBatch) []ackedBatch { return slices.Insert(e, 1, e[0]) }, // one offset given twice
	} {
		spoiled := maps.Clone(written)
		spoiled[partition] = spoil(slices.Clone(written[partition]))
		if err := spoiled.readBack(ctx, made); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheDigestsNoticeRecordsThatAreNotAsAcknowledged(t *testing.T) {
	probe, err := NewProbe(t.Context(), startNode(t), 2)
	if err != nil {
		t.Fatal(err)
	}
	defer probe.Close()
	if err := errors.Join(probe.WriteEach(t.Context()), probe.AwaitInSync(t.Context()), probe.ReadBack(t.Context())); err != nil {
		t.Fatal(err)
	}
	for at := range probe.written.digests {
		// The brokers acknowledged, as it were, a second record at an offset.
		probe.written.add(&kgo.Record{Topic: at.topic, Partition: at.partition, Offset: 1, Value: []byte("lost")}, nil)
	}
	if err := probe.ReadBack(t.Context()); !strings.Contains(fmt.Sprint(err), "not the 3 that were acknowledged") {
		t.Errorf("got %v", err)
	}
}

func TestALatencyCountsFromWhenItsWorkWasDue(t *testing.T) {
	took := newHistogram()
	for _, late := range []time.Duration{70 * time.Second, 80 * time.Second, 300 * time.Second} {
		took.since(time.Now().Add(-late))
	}
	const bound = 1 << 27 * time.Microsecond // 134 s
	if diff := cmp.Diff([]Bucket{{bound, 2}, {2 * bound, 0}, {4 * bound, 1}}, took.Buckets()); diff != "" {
		t.Error(diff)
	}
	if median := took.Percentile(50); median < 80*time.Second || median >= bound {
		t.Errorf("the median is %v", median)
	}
}
