package load

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Fill makes a topic, which stays, and writes the bulk workload's batches to it until the nodes together have stored so many bytes.
// With the bulk workload's width, which is 6, the result is that of bulk produce.
func Fill(ctx context.Context, client []kgo.Opt, width int, diskBytes int64, starting func(figure string)) (Result, error) {
	t, err := newTopic(ctx, client, width, nil)
	if err != nil {
		return Result{}, err
	}
	defer t.client.Close()
	r, s := &round{Options: Options{Duration: time.Hour, DiskBytes: diskBytes, Starting: starting}, topic: t}, bulkShape
	if width > partitions {
		s.inFlight = 1 // each partition has a frame built for each request in flight
	}
	if _, err := r.produce(ctx, bulkProduce, Megabytes, s); err != nil {
		return Result{}, err
	}
	return r.results[0], nil
}
