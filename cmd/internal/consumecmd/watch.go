package consumecmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

const (
	// watchInterval is how often the topic is looked up while it is read.
	watchInterval = time.Second

	// missesBeforeReport is how many Metadata requests in a row must fail, or lack the topic, before that
	// is acted on. A single one may have gone to a node that is behind, or is just going down.
	missesBeforeReport = 2
)

// watchTopic notices what a fetch does not: new partitions, a cluster that has
// gone quiet, and the topic's deletion, which it returns as an error.
func (r *reader) watchTopic(ctx context.Context) error {
	admin := r.Administer(r.client)
	known, gone, silent := r.partitionCount, 0, 0
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(watchInterval):
		}
		attempt, cancel := context.WithTimeout(ctx, 2*watchInterval)
		detail, err := client.Topic(attempt, admin, r.topic)
		cancel()
		if err != nil && !errors.Is(err, client.ErrNoTopic) {
			if silent++; silent == missesBeforeReport && errors.Is(err, kerr.SaslAuthenticationFailed) {
				r.notices.printf("the login no longer works: %v; still trying", client.APIError(err, ""))
			} else if silent == missesBeforeReport && ctx.Err() == nil {
				r.notices.printf("the cluster does not answer; still trying")
			}
			continue
		}
		if silent >= missesBeforeReport {
			r.notices.printf("the cluster answers again")
		}
		silent = 0
		if err != nil || detail.ID != r.topicID {
			if gone++; gone == missesBeforeReport {
				return fmt.Errorf("topic %q has been deleted", r.topic)
			}
			continue
		}
		gone = 0
		if count := len(detail.Partitions); count > known {
			r.addPartitions(known, count)
			known = count
		}
	}
}

// addPartitions reads new partitions from their start, whatever --from says: all
// their records came after the command began.
func (r *reader) addPartitions(from, to int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.ends != nil || len(r.partitions) > 0 {
		return
	}
	if r.group != "" {
		r.client.ForceMetadataRefresh() // the group's leader rebalances when it sees them
		return
	}
	offsets := make(map[int32]kgo.Offset)
	for partition := from; partition < to; partition++ {
		offsets[int32(partition)] = kgo.NewOffset().AtStart()
	}
	r.client.AddConsumePartitions(map[string]map[int32]kgo.Offset{r.topic: offsets})
}
