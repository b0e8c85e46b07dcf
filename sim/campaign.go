package sim

import (
	"context"
	"iter"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// Campaign runs the seeds from first to last on every core. It yields each
// result as its run ends, so the order can vary; the results cannot.
func Campaign(first, last uint64, without []string) iter.Seq2[Result, error] {
	return func(yield func(Result, error) bool) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(runtime.GOMAXPROCS(0))
		results := make(chan Result)
		var err error
		go func() {
			defer close(results)
			for seed, more := first, first <= last; more && ctx.Err() == nil; seed, more = seed+1, seed < last {
				group.Go(func() error {
					result, err := Run(Generate(seed), Options{Without: without})
					if err == nil {
						results <- result
					}
					return err
				})
			}
			err = group.Wait()
		}()
		wanted := true
		for result := range results {
			if wanted = wanted && yield(result, nil); !wanted {
				cancel()
			}
		}
		if wanted && err != nil {
			yield(Result{}, err)
		}
	}
}
