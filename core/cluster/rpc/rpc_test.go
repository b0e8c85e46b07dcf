package rpc_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/cluster/rpc"
	"quipu/core/env"
	"quipu/sim/world"
)

// request asks to be answered after so many seconds, and its response repeats the number.
type request struct {
	rpc.Header
	Seconds int `cbor:"2,keyasint"`
}

type response request

var (
	_ = peer.Register[request](1000, 100)
	_ = peer.Register[response](1001, 100)
)

// pair is node 1, which calls, and node 2.
type pair struct {
	*world.World
	machines  map[ids.Node]*world.Machine
	endpoints map[ids.Node]*rpc.Endpoint[request, response]
	events    []string
}

func start(t *testing.T, mode rpc.Mode) *pair {
	p := &pair{World: world.New(1), machines: map[ids.Node]*world.Machine{}, endpoints: map[ids.Node]*rpc.Endpoint[request, response]{}}
	t.Cleanup(p.Close)
	for _, node := range []ids.Node{1, 2} {
		machine := p.AddMachine(fmt.Sprint("n", node))
		e := machine.Boot()
		hub := peer.NewHub(e, node)
		hub.SetCluster("ours")
		endpoint := rpc.New(rpc.Config[request, response]{
			Clock: e.Clock, Hub: hub, Self: node, Channel: peer.Transactions, Mode: mode,
			Serve: func(r *request, respond func(*response)) {
				p.events = append(p.events, fmt.Sprint("serve ", r.Seconds))
				e.Clock.After(time.Duration(r.Seconds)*time.Second, func() { respond(&response{Seconds: r.Seconds}) })
			},
		})
		machine.Do(func() { hub.Serve(peer.Transactions, endpoint.Accept) })
		p.machines[node], p.endpoints[node] = machine, endpoint
	}
	p.RunFor(time.Second)
	return p
}

// call starts a call with a timeout of 5 seconds, and lets it reach its node.
func (p *pair) call(to ids.Node, seconds int) {
	p.machines[1].Do(func() {
		node := peer.Peer{Node: to, Address: p.machines[to].Address(env.PeerPort)}
		p.endpoints[1].Call(node, &request{Seconds: seconds}, 5*time.Second, func(r *response, err error) {
			if err != nil {
				p.events = append(p.events, err.Error())
			} else {
				p.events = append(p.events, fmt.Sprint(seconds, " got ", r.Seconds))
			}
		})
	})
	p.RunFor(200 * time.Millisecond)
}

func (p *pair) expect(t *testing.T, events ...string) {
	t.Helper()
	p.RunFor(time.Minute)
	if diff := cmp.Diff(events, p.events); diff != "" {
		t.Error(diff)
	}
	p.events = nil
}

func TestEachCallEndsOnceWithItsOwnResponseOrATimeout(t *testing.T) {
	for _, mode := range []rpc.Mode{rpc.Ordered, rpc.Retried} {
		p := start(t, mode)
		for _, to := range []ids.Node{1, 2} {
			p.call(to, 9)
			p.call(to, 3)
			p.call(to, 1)
			p.expect(t, "serve 9", "serve 3", "serve 1", "1 got 1", "3 got 3", rpc.ErrTimeout.Error())
		}
	}
}

func TestALostConnectionFailsAnOrderedCallAndRepeatsARetriedOne(t *testing.T) {
	for mode, want := range map[rpc.Mode][]string{
		rpc.Ordered: {"serve 1", rpc.ErrDisconnected.Error()},
		rpc.Retried: {"serve 1", "serve 1", "1 got 1"},
	} {
		p := start(t, mode)
		p.call(2, 1)
		p.Network().ResetConnections("n1", "n2")
		p.expect(t, want...)
	}
}

func TestARetriedCallDoesNotWaitForAProcessThatHasGone(t *testing.T) {
	p := start(t, rpc.Retried)
	p.call(2, 1)
	p.machines[2].Crash()
	p.expect(t, "serve 1", rpc.ErrRefused.Error())
}

func TestAClosedEndpointFailsItsCalls(t *testing.T) {
	p := start(t, rpc.Ordered)
	p.call(2, 1)
	p.machines[1].Do(p.endpoints[1].Close)
	p.call(2, 2)
	p.expect(t, "serve 1", rpc.ErrDisconnected.Error(), rpc.ErrDisconnected.Error())
}
