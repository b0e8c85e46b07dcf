package admin

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/api/audit"
	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
)

const (
	// defaultTimeout is for a request that has no timeout, or one of zero or less.
	// It is under the 30 seconds after which most clients give up.
	defaultTimeout = 20 * time.Second
	// longestTimeout bounds how long a request is held while there is no controller.
	longestTimeout = 5 * time.Minute
	// catchUpWait is how long a description waits for the node to catch up. It
	// is ample for one round trip, and a node that is cut off still answers.
	catchUpWait = 250 * time.Millisecond
	// catchUpRetryDelay separates attempts to catch up.
	catchUpRetryDelay = 100 * time.Millisecond
	// maxChangesInFlight is how many of one request's changes are proposed at a time: enough
	// to share the syncs of the Raft log, and leave room for others' changes.
	maxChangesInFlight = 128
)

// Admin holds the handlers. Use it on the loop, once the node has registered.
type Admin struct {
	// Audit is nil without an audit log.
	Audit *audit.Changes

	// Replicas must be set before the first request.
	Replicas Replicas

	env      env.Env
	node     ids.Node
	settings *settings.Node
	cluster  *meta.Manager
	// pacer spreads out the requests that have caught up together, and the items of a long one.
	pacer *limit.Pacer

	// creating holds those who wait for a topic that is being auto-created.
	creating map[string][]func(error)
	// lastWarning keeps a client that asks again and again from filling the log.
	lastWarning string
}

// New makes the handlers of one node.
func New(e env.Env, node ids.Node, nodeSettings *settings.Node, cluster *meta.Manager) *Admin {
	return &Admin{env: e, node: node, settings: nodeSettings, cluster: cluster, pacer: limit.NewPacer(e.Clock), creating: map[string][]func(error){}}
}

// catchUp calls done when the image has every change that was acknowledged
// before the call, or with an error when the time is up.
func (a *Admin) catchUp(timeout time.Duration, done func(error)) {
	ended := false
	timer := a.env.Clock.After(timeout, func() {
		ended = true
		err := apierr.New(kerr.RequestTimedOut, "node %d could not reach the controller within %v; nothing was changed", a.node, timeout)
		a.pacer.Run(func() { done(err) })
	})
	var confirm func()
	confirm = func() {
		if ended {
			return
		}
		a.cluster.ReadBarrier(func(err error) {
			switch {
			case ended:
			case err != nil:
				a.env.Clock.After(catchUpRetryDelay, confirm)
			default:
				timer.Stop()
				a.pacer.Run(func() { done(nil) })
			}
		})
	}
	confirm()
}

// tryCatchUp runs describe on an image that is up to date, or after catchUpWait on the one that there is.
func (a *Admin) tryCatchUp(describe func()) {
	if a.cluster.Controller() == ids.NoNode {
		describe()
		return
	}
	a.catchUp(catchUpWait, func(error) { describe() })
}

// changeFunc checks and proposes one item of a request. It calls done exactly once, now or later.
type changeFunc func(item int, timeout time.Duration, done func(error))

// changeAll catches up, makes a request's changes, and hands over their outcomes.
func (a *Admin) changeAll(timeoutMillis int32, items int, change changeFunc, done func([]error)) {
	timeout := timeoutFrom(timeoutMillis)
	b := &changeBatch{clock: a.env.Clock, pacer: a.pacer, deadline: a.env.Clock.Now() + timeout, change: change, outcomes: make([]error, items), done: done}
	a.catchUp(timeout, func(err error) {
		if err != nil {
			b.change = func(_ int, _ time.Duration, done func(error)) { done(err) }
		}
		b.startChanges()
	})
}

func timeoutFrom(millis int32) time.Duration {
	if millis <= 0 {
		return defaultTimeout
	}
	return min(time.Duration(millis)*time.Millisecond, longestTimeout)
}

// changeBatch runs the changes of one request, at most maxChangesInFlight at a time.
type changeBatch struct {
	clock    env.Clock
	pacer    *limit.Pacer
	deadline time.Duration
	change   changeFunc
	outcomes []error
	done     func([]error)

	started, finished int
	starting          bool // keeps changes that end at once from recursing
}

func (b *changeBatch) startChanges() {
	if b.starting {
		return
	}
	b.starting = true
	for b.started < len(b.outcomes) && b.started-b.finished < maxChangesInFlight {
		item := b.started
		b.started++
		b.pacer.Run(func() {
			b.change(item, max(b.deadline-b.clock.Now(), 0), func(err error) {
				b.outcomes[item] = err
				b.finished++
				b.startChanges()
			})
		})
	}
	b.starting = false
	if b.finished == len(b.outcomes) {
		b.done(b.outcomes)
	}
}

// distinct keeps the first item with each key, and tells which keys had more.
// However often a request names a thing, the reply names it once.
func distinct[T any, K comparable](items []T, key func(T) K) (firsts []T, repeated map[K]bool) {
	repeated = map[K]bool{}
	for _, item := range items {
		k := key(item)
		_, seen := repeated[k]
		if repeated[k] = seen; !seen {
			firsts = append(firsts, item)
		}
	}
	return firsts, repeated
}

func errRepeated(what string) error {
	return apierr.New(kerr.InvalidRequest, "the request names this %s more than once", what)
}

func errNoTopic(name string) error {
	return apierr.New(kerr.UnknownTopicOrPartition, "topic %q does not exist", name)
}

// textOrNil gives nil for empty text, which is how the wire says "none".
func textOrNil(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
