package nodetest

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"quipu/core"
	"quipu/core/env"
	"quipu/disk/osdisk"
	"quipu/node"
	"quipu/node/internal/handle"
)

// releaseTime is how long a port or a folder may seem to be in use after its node
// has ended. A process that the test is starting holds both until it calls exec.
const releaseTime = 2 * time.Second

// member is one node, through all its runs.
type member struct {
	config   node.Config
	isolated *isolatedNodes
	run      *run // nil while the node is down
}

// run is one call of [node.Run].
type run struct {
	broker  *handle.Broker
	network *network
	serving atomic.Bool
	cancel  context.CancelFunc
	ended   chan struct{}
	err     error // set before ended is closed
}

// launch returns when the node has its ports and its folder.
func (m *member) launch() error {
	for deadline := time.Now().Add(releaseTime); ; time.Sleep(pollInterval) {
		err := m.tryLaunch()
		if busy := errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, osdisk.ErrLocked); !busy || time.Now().After(deadline) {
			return err
		}
	}
}

func (m *member) tryLaunch() error {
	r, started := &run{ended: make(chan struct{})}, make(chan struct{})
	ctx, cancel := context.WithCancel(handle.WithHooks(context.Background(), handle.Hooks{
		Prepare: func(world *env.Env) {
			r.network = &network{Network: world.Network, clock: world.Clock, self: m.config.PeerListen, isolated: m.isolated}
			world.Network = r.network
		},
		Started: func(broker *handle.Broker) {
			r.broker = broker
			close(started)
		},
	}))
	r.cancel = cancel
	config := m.config
	config.Ready = func(string) { r.serving.Store(true) }
	go func() {
		defer close(r.ended)
		defer cancel()
		r.err = node.Run(ctx, config)
	}()
	select {
	case <-started:
		m.run = r
		return nil
	case <-r.ended:
		return r.err
	}
}

func (m *member) kill() error { return m.endRun(func(r *run) { r.broker.Crash() }) }

func (m *member) stop() error { return m.endRun(func(r *run) { r.cancel() }) }

// endRun ends the node's run in the given way, and returns its error, also if it had already failed by itself.
func (m *member) endRun(how func(*run)) error {
	r := m.run
	if r == nil {
		return nil
	}
	m.run = nil
	how(r)
	<-r.ended
	return r.err
}

// dropIsolatedConnections returns when the node has no connection left to or from an isolated node.
func (m *member) dropIsolatedConnections() {
	if r := m.run; r != nil {
		// This fails only for a node that has stopped, and has no connection at all.
		_, _ = handle.Read(context.Background(), r.broker, func(*core.Broker) struct{} {
			r.network.dropIsolatedConnections()
			return struct{}{}
		})
	}
}
