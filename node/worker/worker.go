package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
	"quipu/net/deadletter"
)

const (
	// connectTimeout is how long a starting worker tries to reach its cluster.
	connectTimeout = 30 * time.Second
	// restartPause keeps an error that ends every session from causing a storm of rebalances.
	restartPause = 500 * time.Millisecond
)

// worker is what lasts for a whole Run.
type worker struct {
	config  *Config
	handler Handler
	policy  delivery.Policy
	// client is for all but consuming in the group and writing.
	client *kgo.Client
	topics *topics
	// owner tells this process's checkpoints from those of one that died.
	owner uint64

	// replayTopics has the replay topic of each topic that is read, and replaySources is its reverse.
	replayTopics, replaySources map[string]string
	replaysDenied               atomic.Bool
	// overdue gets a record whose handler ignores its timeout.
	overdue chan *kgo.Record
	// databases has a *database for each *sql.DB.
	databases sync.Map
	idSearch  idSearch
	warned    sync.Map
}

// workerKey finds the worker in a handler's context.
type workerKey struct{}

// Run processes the group's records until ctx ends. It then lets running attempts
// finish, commits, leaves the group and returns nil.
//
// It rides out brokers that fail and groups that rebalance, and waits for a topic
// that does not exist. It returns an error if the cluster cannot be reached at the
// start, if it refuses the worker for good, if a handler returns a [Halt] or ignores
// its [Config.Timeout], or if the stop has to cancel an attempt.
func Run(ctx context.Context, config Config, handler Handler) error {
	config, err := config.withDefaults()
	if err != nil {
		return err
	}
	if handler == nil {
		return errors.New("a worker needs a handler")
	}
	client, err := config.newClient()
	if err != nil {
		return fmt.Errorf("the worker's clients: %w", err)
	}
	defer client.Close()
	w := newWorker(&config, handler, client)
	if err := w.readClientOptions(); err != nil {
		return err
	}
	if err := awaitCluster(ctx, client.Ping); err != nil || ctx.Err() != nil {
		return err
	}
	runMembership := w.runSession
	if config.Queue {
		runMembership = w.runQueue
		create := func(ctx context.Context) error { return config.shareGroup().Create(ctx, client) }
		if err := awaitCluster(ctx, create); err != nil || ctx.Err() != nil {
			return err
		}
	}
	defer w.warnIfNoIDs(0)
	w.findReplays(context.WithoutCancel(ctx))
	w.topics.disableDeadLetterRetention(context.WithoutCancel(ctx))
	for ctx.Err() == nil {
		returned, err := runMembership(context.WithValue(ctx, workerKey{}, w))
		if !is[restartError](err) {
			return err
		}
		config.Logger.Warn("starting again from the committed offsets", "group", config.Group, "cause", err)
		if err := w.awaitHandlers(ctx, returned); err != nil {
			return err
		}
		w.topics.clearCache()
		sleep(ctx, restartPause)
	}
	return nil
}

func newWorker(config *Config, handler Handler, client *kgo.Client) *worker {
	w := &worker{
		config: config, handler: handler, client: client, owner: rand.Uint64() | 1,
		replayTopics: map[string]string{}, replaySources: map[string]string{}, overdue: make(chan *kgo.Record, 1),
	}
	w.policy = delivery.Policy{Mode: delivery.Mode(config.Mode), Attempts: config.Attempts, Backoff: config.Backoff}
	w.topics = &topics{config: config, admin: kadm.NewClient(client), warnOnce: w.warnOnce, known: map[string]topicConfig{}}
	for _, topic := range config.Topics {
		replays := deadletter.ReplayTopic(config.Group, topic)
		w.replayTopics[topic], w.replaySources[replays] = replays, topic
	}
	return w
}

// awaitHandlers keeps a new session from running a partition beside an attempt of the last.
func (w *worker) awaitHandlers(ctx context.Context, returned <-chan struct{}) error {
	select {
	case <-returned:
	case <-ctx.Done():
	case r := <-w.overdue:
		return w.overdueError(r)
	case <-time.After(w.config.Timeout + overdueTime):
		return fmt.Errorf("a handler has not returned %v after its context ended", overdueTime)
	}
	return nil
}

// warnOnce logs a warning, the first time only.
func (w *worker) warnOnce(message string, details ...any) {
	if _, said := w.warned.LoadOrStore(message, true); !said {
		w.config.Logger.Warn(message, details...)
	}
}

// awaitCluster waits up to connectTimeout for a broker to answer.
func awaitCluster(ctx context.Context, ping func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var cause error
	err := retry(limited, func() error {
		if err := ping(limited); limited.Err() == nil {
			cause = err
		}
		return errors.Join(cause, limited.Err())
	})
	switch {
	case err == nil || ctx.Err() != nil:
		return nil
	case isPermanent(cause):
		return fmt.Errorf("the cluster refuses the worker: %w", cause)
	}
	return fmt.Errorf("no broker answered within %v: %w", connectTimeout, cmp.Or(cause, err))
}

// restartError ends a session that cannot go on, though a new one can.
type restartError struct{ error }
