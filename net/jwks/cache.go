package jwks

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"quipu/core/base/settings"
)

const (
	// Anyone can name an unknown key, so that causes at most two fetches at once, and then one in each refetchInterval.
	refetchInterval, refetchBurst = 5 * time.Second, 2
	// fileInterval is how often a file is read.
	fileInterval = time.Second
	// MaxWaiting is how many logins may wait for a fetch.
	MaxWaiting   = 4096
	warnInterval = time.Minute
)

// cache holds the keys of one endpoint. Only its own goroutine, in run, fetches them.
type cache struct {
	config   settings.JWKS
	fetch    func(context.Context) ([]key, error)
	interval time.Duration
	log      *slog.Logger
	// wanted asks run to fetch now.
	wanted   chan struct{}
	refetch  *rate.Limiter
	warnedAt time.Time // zero unless the endpoint is failing

	mu   sync.Mutex
	keys []key // never changed in place
	// failing says that the last fetch failed.
	failing bool
	// fetched is nil unless a fetch is wanted or in progress, and is closed at its end.
	fetched chan struct{}
	waiting int
}

func newCache(config settings.JWKS, fetch func(context.Context) ([]key, error), interval time.Duration, log *slog.Logger) *cache {
	return &cache{
		config: config, fetch: fetch, interval: interval, log: log, fetched: make(chan struct{}),
		wanted: make(chan struct{}, 1), refetch: rate.NewLimiter(rate.Every(refetchInterval), refetchBurst),
	}
}

// run keeps the keys fresh until the context ends.
func (c *cache) run(ctx context.Context) {
	for backoff := time.Duration(0); ctx.Err() == nil; {
		wait := c.interval
		if c.refresh(ctx) {
			backoff = 0
		} else {
			backoff = min(max(2*backoff, c.config.RetryBackoff), c.config.MaxRetryBackoff)
			wait = backoff
		}
		select {
		case <-time.After(wait):
		case <-c.wanted:
		case <-ctx.Done():
		}
	}
}

// refresh fetches once, and reports whether that worked. If not, the keys stay as they are.
func (c *cache) refresh(ctx context.Context) bool {
	c.mu.Lock()
	if c.fetched == nil {
		c.fetched = make(chan struct{})
	}
	select {
	case <-c.wanted: // this fetch serves that wish too
	default:
	}
	c.mu.Unlock()

	keys, err := c.fetch(ctx)

	c.mu.Lock()
	before := c.keys
	if c.failing = err != nil; err == nil {
		c.keys = keys
	}
	close(c.fetched)
	c.fetched = nil
	c.mu.Unlock()
	if ctx.Err() == nil {
		c.report(before, keys, err)
	}
	return err == nil
}

func (c *cache) report(before, after []key, err error) {
	inUse := len(before)
	if err == nil && len(after) == 0 {
		err, inUse = errNoUsableKey, 0
	}
	switch {
	case err != nil && time.Since(c.warnedAt) >= warnInterval:
		c.warnedAt = time.Now()
		c.log.Warn("could not load the keys that sign tokens, and will keep trying", "url", c.config.URL, "keys_in_use", inUse, "cause", err)
	case err == nil && (!c.warnedAt.IsZero() || !slices.EqualFunc(before, after, func(a, b key) bool { return a.id == b.id })):
		c.warnedAt = time.Time{}
		c.log.Info("loaded the keys that sign tokens", "url", c.config.URL, "keys", len(after))
	}
}

func (c *cache) current() (keys []key, failing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keys, c.failing
}

// awaitFetch is for a token whose key is not known. It waits for the fetch in progress, or else for a new one if the rate allows that.
func (c *cache) awaitFetch(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fetched == nil && c.refetch.Allow() {
		c.fetched = make(chan struct{})
		c.wanted <- struct{}{} // there is room: refresh has emptied it since fetched was last made
	}
	if fetched := c.fetched; fetched != nil && c.waiting < MaxWaiting {
		c.waiting++
		c.mu.Unlock()
		select {
		case <-fetched:
		case <-ctx.Done():
		}
		c.mu.Lock()
		c.waiting--
	}
}
