package load

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/node"
)

func startNode(t *testing.T) []string {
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
		return []string{address}
	}
}

func TestEveryWorkloadGivesItsFiguresWithinItsDiskBound(t *testing.T) {
	options := Options{Brokers: startNode(t), Duration: 500 * time.Millisecond, DiskBytes: 5 * megabyte}
	for _, w := range Workloads {
		results, err := w.Round(t.Context(), options)
		if err != nil {
			t.Fatal(err)
		}
		var figures []string
		for _, result := range results {
			figures = append(figures, result.Figure)
			if result.Amount <= 0 || result.Figure == bulkProduce && result.Amount > 5 {
				t.Errorf("%s did %v %s", result.Figure, result.Amount, result.Unit)
			}
		}
		if diff := cmp.Diff(w.Figures, figures); diff != "" {
			t.Error(diff)
		}
	}
}

func TestReadingBackNoticesWhatIsNotAsAcknowledged(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	made, err := newTopic(ctx, startNode(t))
	if err != nil {
		t.Fatal(err)
	}
	defer made.admin.Close()
	r := &round{Options: Options{Duration: time.Minute, DiskBytes: 100_000}, topic: made}
	written, err := r.produce(ctx, small, Requests, smallShape)
	if err != nil {
		t.Fatal(err)
	}
	partition := 0
	for len(written[partition]) < 3 {
		partition++
	}
	for want, spoil := range map[string]func([]entry) []entry{
		"does not hold the batch": func(e []entry) []entry { e[1].batch = randomBatch(smallShape); return e },
		"was not acknowledged":    func(e []entry) []entry { return slices.Delete(e, 1, 2) },
		"acknowledged there":      func(e []entry) []entry { return slices.Insert(e, 1, e[0]) }, // one offset given twice
	} {
		spoiled := *written
		spoiled[partition] = spoil(slices.Clone(written[partition]))
		if err := spoiled.readBack(ctx, made); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
