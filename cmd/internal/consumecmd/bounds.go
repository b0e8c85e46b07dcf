package consumecmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

const (
	// maxLast bounds the offsets that the search for --last holds.
	maxLast = 10_000_000

	// markerWait is how long a transaction may look open before it is taken to be. One
	// that the line before in a script has committed stays open until its markers are written.
	markerWait = time.Second
)

// findRange learns the topic's partitions, and where to start and end in each.
func (r *reader) findRange(ctx context.Context) error {
	connection, err := r.Connect(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	var detail kadm.TopicDetail
	err = r.WithinTimeout(ctx, func(ctx context.Context) (err error) {
		if detail, err = client.Topic(ctx, r.Administer(connection), r.topic); err != nil {
			return err
		}
		return r.findBounds(ctx, connection, detail)
	})
	if err != nil || r.last == 0 {
		return err
	}
	scanner := &client.Scanner{Options: &r.Options, Client: connection, Topic: detail, Stable: r.readCommitted.Value()}
	for partition, span := range r.spans {
		span.End = min(span.End, r.end(partition))
		if r.starts[partition], err = startOfLast(ctx, scanner, partition, span, r.last, &r.search); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) findBounds(ctx context.Context, connection *kgo.Client, detail kadm.TopicDetail) (err error) {
	r.topicID, r.partitionCount = detail.ID, len(detail.Partitions)
	for _, partition := range r.partitions {
		if _, exists := detail.Partitions[partition]; !exists {
			return client.NoPartition(r.topic, partition, r.partitionCount)
		}
	}
	within, err := r.listSpans(ctx, connection, detail)
	if err != nil {
		return err
	}
	if err := cmp.Or(r.checkOffset("from", &r.from, within, r.group != ""), r.checkOffset("until", &r.until, within, false)); err != nil {
		return err
	}
	if strings.EqualFold(r.from.String(), "latest") { // what an open transaction holds back is still to come
		within = r.spans
	}
	if r.starts, err = r.from.Resolve(ctx, connection, r.topic, within); err != nil {
		return err
	}
	r.warnIfClamped(&r.from, r.starts, "starting")
	if at, isTime := r.until.Time(); isTime && time.Until(at) > 0 && !r.exitAtEnd {
		r.deadline, r.deadlineEnds = at, map[int32]int64{}
	} else if r.exitAtEnd || r.until.String() != "" {
		return r.findEnds(ctx, connection)
	}
	return nil
}

// checkOffset refuses an offset that no partition has reached, if it looks like a time or would be committed.
// The nearest offset is then the end: a group would skip its whole backlog, and --until would stop nothing.
func (r *reader) checkOffset(flag string, position *client.Position, spans map[int32]client.Span, commits bool) error {
	offset, given := position.Offset()
	var end int64
	for _, span := range spans {
		end = max(end, span.End)
	}
	advice := client.TimeAdvice(offset)
	if !given || offset <= end || advice == "" && !commits {
		return nil
	}
	return fmt.Errorf("--%s %d is past the end of topic %q, whose longest partition ends at %d: %s",
		flag, offset, r.topic, end, cmp.Or(advice, "to have the group skip all its records, use --from latest"))
}

// listSpans finds each partition's readable offsets, and warns if an open transaction holds some back.
// It returns the spans up to the high watermark, which include those.
func (r *reader) listSpans(ctx context.Context, connection *kgo.Client, detail kadm.TopicDetail) (map[int32]client.Span, error) {
	partitions := slices.Compact(slices.Sorted(slices.Values(r.partitions)))
	if len(partitions) == 0 {
		partitions = slices.Sorted(maps.Keys(detail.Partitions))
	}
	whole, err := client.Spans(ctx, connection, r.topic, partitions, false)
	if r.spans = whole; err != nil || !r.readCommitted.Value() {
		return whole, err
	}
	for began := time.Now(); ; time.Sleep(markerWait / 20) {
		if r.spans, err = client.Spans(ctx, connection, r.topic, partitions, true); err != nil {
			return nil, err
		}
		held := slices.IndexFunc(partitions, func(partition int32) bool { return r.spans[partition].End < whole[partition].End })
		if held < 0 {
			return whole, nil
		}
		if time.Since(began) > min(markerWait, r.Timeout/2) {
			r.notices.printf("a transaction that is still open holds back the records from offset %d of partition %d: see `quipu txn list --open`, or --isolation",
				r.spans[partitions[held]].End, partitions[held])
			return whole, nil
		}
	}
}

// findEnds settles where reading stops, which is never past the spans.
func (r *reader) findEnds(ctx context.Context, connection *kgo.Client) (err error) {
	until := r.until
	if until.String() == "" {
		_ = until.Set("latest")
	}
	if r.ends, err = until.Resolve(ctx, connection, r.topic, r.spans); err == nil {
		r.warnIfClamped(&until, r.ends, "stopping")
	}
	return err
}

// reachDeadline settles the ends once the time of --until has come.
func (r *reader) reachDeadline(ctx context.Context) error {
	if r.deadline.IsZero() || time.Until(r.deadline) > 0 {
		return nil
	}
	r.deadline = time.Time{}
	err := r.WithinTimeout(ctx, func(ctx context.Context) error {
		detail, err := client.Topic(ctx, r.Administer(r.client), r.topic)
		if err == nil {
			_, err = r.listSpans(ctx, r.client, detail)
		}
		if err == nil {
			err = r.findEnds(ctx, r.client)
		}
		return err
	})
	r.lastProgress = time.Now()
	return err
}

// warnIfClamped says so if a flag names an offset that some partition lacks.
func (r *reader) warnIfClamped(asked *client.Position, found map[int32]int64, doing string) {
	offset, given := asked.Offset()
	for _, partition := range slices.Sorted(maps.Keys(found)) {
		if given && found[partition] != offset {
			r.notices.printf("partition %d has no offset %d: %s at %d, the nearest", partition, offset, doing, found[partition])
			return
		}
	}
}

// end returns the offset at which reading the partition stops.
func (r *reader) end(partition int32) int64 {
	if cut, known := r.deadlineEnds[partition]; known {
		return cut
	} else if r.ends == nil {
		return math.MaxInt64
	}
	return r.ends[partition]
}

// startOfLast returns the offset of the nth wanted record from a span's end. It has to read
// them, since markers, aborted records and compaction leave offsets that yield none.
func startOfLast(ctx context.Context, scanner *client.Scanner, partition int32, span client.Span, n int64, wanted *search) (int64, error) {
	for width := n; span.End-span.Start > n; width *= 4 {
		window := client.Span{Start: max(span.End-width, span.Start), End: span.End}
		var offsets []int64
		err := scanner.Scan(ctx, partition, window, func(records []*kgo.Record) error {
			for _, record := range records {
				if wanted.takes(record) {
					offsets = append(offsets, record.Offset)
				}
			}
			offsets = offsets[max(int64(len(offsets))-n, 0):]
			return nil
		})
		if err != nil {
			return 0, err
		}
		if n -= int64(len(offsets)); n == 0 {
			return offsets[0], nil
		}
		span.End = window.Start
	}
	return span.Start, nil
}
