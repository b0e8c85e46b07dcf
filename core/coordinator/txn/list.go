package txn

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/env"
	"quipu/core/protocol/wire"
)

const (
	// maxPatternBytes bounds the work of compiling a pattern.
	maxPatternBytes = 1024
	// maxMatchWork bounds the work of matching it, which at worst is its steps times the
	// bytes of the ids. That is room for 50 steps over a million ids.
	maxMatchWork = 1 << 31
	// maxListedBytes bounds the ids in a reply.
	maxListedBytes = 100 << 20
)

type listedTransaction = kmsg.ListTransactionsResponseTransactionState

// ListTransactions lists the ids that this node coordinates, and that pass the filters.
// The loop only copies them: a job matches the pattern, and sorts.
func (c *Coordinator) ListTransactions(call *wire.Call, request *kmsg.ListTransactionsRequest) {
	c.listSlot.Acquire(1, func() {
		response := &kmsg.ListTransactionsResponse{}
		for _, state := range distinct(slices.Clone(request.StateFilters)) {
			// Kafka has one more state than we need.
			if !slices.Contains(stateNames, state) && state != "PrepareEpochFence" {
				response.UnknownStateFilters = append(response.UnknownStateFilters, state)
			}
		}
		shards, err := c.shards.LoadedShards()
		if err != nil || call.Abandoned() {
			call.Reply(&kmsg.ListTransactionsResponse{ErrorCode: apierr.Code(err)})
			c.listSlot.Release(1)
			return
		}
		all := filterTransactions(shards, request, c.Replicas.Env.Clock.Wall())
		c.Replicas.Env.Disk.Run(func(env.FS) { response.TransactionStates, err = matchAndSort(all, request.TransactionalIDPattern) }, func() {
			response.ErrorCode = apierr.Code(err)
			call.Reply(response)
			c.listSlot.Release(1)
		})
	})
}

// filterTransactions gives the ids that pass all but the pattern, in no order.
func filterTransactions(shards []*shard, request *kmsg.ListTransactionsRequest, now int64) (passed []listedTransaction) {
	states, producers := slices.Sorted(slices.Values(request.StateFilters)), slices.Sorted(slices.Values(request.ProducerIDFilters))
	for _, s := range shards {
		for id, e := range s.entries {
			st := &e.committed
			_, stateListed := slices.BinarySearch(states, st.State.String())
			_, producerListed := slices.BinarySearch(producers, int64(st.Current.Producer))
			if st.State != dead && (stateListed || len(states) == 0) && (producerListed || len(producers) == 0) &&
				(request.DurationFilterMillis < 0 || now-st.StartTimestamp > request.DurationFilterMillis) {
				passed = append(passed, listedTransaction{TransactionalID: id, ProducerID: int64(st.Current.Producer), TransactionState: st.State.String()})
			}
		}
	}
	return passed
}

func matchAndSort(all []listedTransaction, given *string) ([]listedTransaction, error) {
	if given != nil && *given != "" {
		pattern, err := compileBounded(*given, idBytesOf(all))
		if err != nil {
			return nil, err
		}
		all = slices.DeleteFunc(all, func(l listedTransaction) bool { return pattern.FindString(l.TransactionalID) != l.TransactionalID })
	}
	if idBytesOf(all) > maxListedBytes {
		return nil, kerr.PolicyViolation
	}
	slices.SortFunc(all, func(a, b listedTransaction) int { return strings.Compare(a.TransactionalID, b.TransactionalID) })
	return all, nil
}

func idBytesOf(all []listedTransaction) (bytes int64) {
	for i := range all {
		bytes += int64(len(all[i].TransactionalID))
	}
	return bytes
}

// compileBounded refuses a pattern that could take too long over that many bytes.
func compileBounded(given string, bytes int64) (*regexp.Regexp, error) {
	if len(given) > maxPatternBytes {
		return nil, kerr.InvalidRegularExpression
	}
	const compileWork = 1 << 16 // a step takes far longer to compile than to try on one byte
	parsed, err := syntax.Parse(given, syntax.Perl)
	if err != nil || stepsOf(parsed) > maxMatchWork/(bytes+compileWork) {
		return nil, kerr.InvalidRegularExpression
	}
	pattern, err := regexp.Compile(given)
	if err != nil {
		return nil, kerr.InvalidRegularExpression
	}
	pattern.Longest()
	return pattern, nil
}

// stepsOf is about the length of a pattern's program, with repeats written out.
func stepsOf(re *syntax.Regexp) int64 {
	steps := int64(1)
	if re.Op == syntax.OpLiteral {
		steps = int64(len(re.Rune))
	}
	for _, sub := range re.Sub {
		steps += stepsOf(sub)
	}
	if re.Op == syntax.OpRepeat {
		steps *= int64(max(re.Min, re.Max, 1))
	}
	return steps
}
