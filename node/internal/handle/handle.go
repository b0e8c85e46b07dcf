package handle

import (
	"context"
	"errors"

	"quipu/core"
	"quipu/core/env"
	"quipu/node/internal/loop"
)

// ErrStopped says that the broker's loop has ended.
var ErrStopped = errors.New("the node has stopped")

// Broker is a broker together with the loop that owns it.
type Broker struct {
	events *loop.Loop
	broker *core.Broker // belongs to the loop
	ended  chan struct{}
}

// New posts the broker's start to a loop. Nothing happens until Run is called.
func New(events *loop.Loop, start func() *core.Broker) *Broker {
	b := &Broker{events: events, ended: make(chan struct{})}
	events.Post(func() { b.broker = start() })
	return b
}

// Run runs the loop until it is stopped.
func (b *Broker) Run() {
	defer close(b.ended)
	b.events.Run()
}

// Post runs f on the loop, unless that ends first.
func (b *Broker) Post(f func(*core.Broker)) { b.events.Post(func() { f(b.broker) }) }

// Crash stops the loop without telling the broker, so there is no controlled shutdown and no fsync.
func (b *Broker) Crash() { b.events.Post(b.events.Stop) }

// Await runs start on the loop, and waits for the one value that it gives to done.
// The value must share no mutable memory with the broker.
func Await[T any](ctx context.Context, b *Broker, start func(broker *core.Broker, done func(T))) (T, error) {
	result := make(chan T, 1)
	b.Post(func(broker *core.Broker) {
		if ctx.Err() == nil {
			start(broker, func(value T) { result <- value })
		}
	})
	var none T
	select {
	case value := <-result:
		return value, nil
	case <-b.ended:
		return none, ErrStopped
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Read is [Await] for a value that the broker can give without waiting.
func Read[T any](ctx context.Context, b *Broker, read func(*core.Broker) T) (T, error) {
	return Await(ctx, b, func(broker *core.Broker, done func(T)) { done(read(broker)) })
}

// Hooks let package nodetest into a run of node.Run. They travel in its context,
// as those of net/http/httptrace do, and so are no part of its API.
type Hooks struct {
	// Prepare may change the world before the broker is started in it.
	Prepare func(*env.Env)
	// Started is given the broker before its loop runs.
	Started func(*Broker)
}

type hooksKey struct{}

// WithHooks returns a context that carries the hooks.
func WithHooks(ctx context.Context, hooks Hooks) context.Context {
	return context.WithValue(ctx, hooksKey{}, hooks)
}

// HooksOf returns the context's hooks, or some that do nothing.
func HooksOf(ctx context.Context) Hooks {
	if hooks, ok := ctx.Value(hooksKey{}).(Hooks); ok {
		return hooks
	}
	return Hooks{Prepare: func(*env.Env) {}, Started: func(*Broker) {}}
}
