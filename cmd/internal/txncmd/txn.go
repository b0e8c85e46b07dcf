package txncmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/cmd/internal/client"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "txn", Aliases: []string{"transactions"}, Short: "List, describe and abort transactions"}
	options.Register(cmd)
	cmd.AddCommand(newList(options), newDescribe(options), newAbort(options))
	return cmd
}

const ongoing = "Ongoing"

// openStates are those in which a transaction holds back read_committed readers.
var openStates = []string{ongoing, "PrepareCommit", "PrepareAbort"}

// A summary is an id's row in the list, and the head of its description.
type summary struct {
	ID          string `json:"transactional_id"`
	State       string `json:"state"`
	Producer    int64  `json:"producer_id"`
	Epoch       int16  `json:"producer_epoch"`
	Coordinator int32  `json:"coordinator"`
	TimeoutMs   int32  `json:"timeout_ms"`
	// OpenSeconds is null unless a transaction is open.
	OpenSeconds *float64 `json:"open_seconds"`
}

var summaryHeadings = []any{"TRANSACTIONAL ID", "STATE", "PRODUCER", "EPOCH", "COORDINATOR", "TIMEOUT", "OPEN FOR"}

func summarize(t kadm.DescribedTransaction) summary {
	s := summary{ID: t.TxnID, State: t.State, Producer: t.ProducerID, Epoch: t.ProducerEpoch, Coordinator: t.Coordinator, TimeoutMs: t.TimeoutMillis}
	if slices.Contains(openStates, t.State) {
		s.OpenSeconds = new(float64(max(time.Now().UnixMilli()-t.StartTimestamp, 0)) / 1000)
	}
	return s
}

func (s summary) cells() []any {
	var open any = ""
	if s.OpenSeconds != nil {
		open = time.Duration(*s.OpenSeconds * float64(time.Second)).Round(100 * time.Millisecond)
	}
	return []any{s.ID, s.State, s.Producer, s.Epoch, s.Coordinator, time.Duration(s.TimeoutMs) * time.Millisecond, open}
}

// describeBatch is how many ids go in one request, well within a broker's limit on its size.
const describeBatch = 500

// describeAll leaves out the ids that do not exist.
func describeAll(ctx context.Context, admin *kadm.Client, ids []string) (all []kadm.DescribedTransaction, _ error) {
	for batch := range slices.Chunk(ids, describeBatch) {
		var described kadm.DescribedTransactions
		err := client.Retry(ctx, func() (err error) {
			described, err = admin.DescribeTransactions(ctx, batch...)
			for id, t := range described {
				if errors.Is(t.Err, kerr.TransactionalIDNotFound) {
					delete(described, id)
				} else {
					err = cmp.Or(err, t.Err)
				}
			}
			return client.RetriableIfUnanswered(err)
		})
		if err != nil {
			return all, fmt.Errorf("describing transactions: %w", client.APIError(err, ""))
		}
		all = append(all, described.Sorted()...)
	}
	return all, nil
}

func describeOne(ctx context.Context, admin *kadm.Client, id string) (kadm.DescribedTransaction, error) {
	all, err := describeAll(ctx, admin, []string{id})
	if err != nil || len(all) == 0 {
		return kadm.DescribedTransaction{}, cmp.Or(err, fmt.Errorf("transactional id %q does not exist: `quipu txn list` shows those that do", id))
	}
	return all[0], nil
}

// find describes the ids that are in any of the states, or all. Beside an error
// it returns those that it did learn of.
func find(ctx context.Context, admin *kadm.Client, states []string) ([]kadm.DescribedTransaction, error) {
	var listed kadm.ListedTransactions
	failure := client.Retry(ctx, func() (err error) {
		listed, err = admin.ListTransactions(ctx, nil, states)
		return client.RetriableIfUnanswered(err)
	})
	if failure != nil {
		failure = fmt.Errorf("listing transactions: %w", client.APIError(failure, ""))
	}
	all, err := describeAll(ctx, admin, slices.Sorted(maps.Keys(listed)))
	return all, cmp.Or(failure, err)
}
