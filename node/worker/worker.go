package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const (
	// contactTime is how long a starting worker tries to reach its cluster.
	contactTime = 30 * time.Second
	// restartPause keeps trouble that ends every session from making a storm of rebalances.
	restartPause = 500 * time.Millisecond
)

// worker is what lasts for a whole Run.
type worker struct {
	config  *Config
	handler Handler
	topics  *topics
	// owner tells this process's checkpoints from those of one that died.
	owner uint64
}

// Run processes the group's records until ctx ends. It then lets running attempts
// finish, for up to 20 seconds, commits, leaves the group and returns nil.
//
// It rides out brokers that fail and groups that rebalance, and waits for a topic
// that does not exist. It returns an error if the cluster cannot be reached at the
// start, if it refuses the worker for good, or if a handler returns a [Halt].
func Run(ctx context.Context, config Config, handler Handler) error {
	config, err := config.withDefaults()
	if err != nil {
		return err
	}
	if handler == nil {
		return errors.New("a worker needs a handler")
	}
	if config.Timeout > 0 {
		handler = handler.within(config.Timeout)
	}
	client, err := config.newClient()
	if err != nil {
		return err
	}
	defer client.Close()
	if err := checkClientOptions(client); err != nil {
		return err
	}
	if err := contact(ctx, client.Ping); err != nil || ctx.Err() != nil {
		return err
	}
	w := &worker{config: &config, handler: handler, owner: rand.Uint64() | 1}
	w.topics = &topics{config: w.config, admin: kadm.NewClient(client), known: map[string]topicRules{}}
	for ctx.Err() == nil {
		err := w.runSession(ctx)
		if !is[restartError](err) {
			return err
		}
		config.Logger.Warn("starting again from the committed offsets", "group", config.Group, "cause", err)
		w.topics.forget()
		sleep(ctx, restartPause)
	}
	return nil
}

func contact(ctx context.Context, ping func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, contactTime)
	defer cancel()
	var cause error
	err := persist(limited, func() error {
		if err := ping(limited); limited.Err() == nil {
			cause = err
		}
		return errors.Join(cause, limited.Err())
	})
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case lasting(cause):
		return fmt.Errorf("the cluster refuses the worker: %w", cause)
	}
	return fmt.Errorf("no broker answered within %v: %w", contactTime, cmp.Or(cause, err))
}

// restartError ends a session that cannot go on, though a new one can.
type restartError struct{ error }
