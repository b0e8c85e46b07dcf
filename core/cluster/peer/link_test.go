package peer_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/cluster/peer"
	"quipu/core/env"
	"quipu/sim/world"
)

type note struct {
	Text string `cbor:"1,keyasint"`
}

var _ = peer.Register[note](1000, 100)

// eventRecorder records the events at one end of a link, and sends a note when it is up.
type eventRecorder struct{ lines []string }

func (d *eventRecorder) Up(link *peer.Link) {
	d.lines = append(d.lines, fmt.Sprint("up with ", link.Remote().Node))
	link.Send(&note{Text: "hello"})
}

func (d *eventRecorder) Received(_ *peer.Link, message any) {
	d.lines = append(d.lines, message.(*note).Text)
}
func (d *eventRecorder) Down(_ *peer.Link, dead bool) {
	d.lines = append(d.lines, fmt.Sprint("down, dead ", dead))
}

// pair is node 1 with a link to node 2.
type pair struct {
	*world.World
	server *world.Machine
	events eventRecorder
}

func connect(t *testing.T, channel peer.Channel, serverCluster string) *pair {
	p := &pair{World: world.New(1)}
	t.Cleanup(p.Close)
	p.server = p.AddMachine("two")
	p.boot(channel, serverCluster)
	client := p.AddMachine("one")
	hub := peer.NewHub(client.Boot(), 1)
	hub.SetCluster("ours")
	client.Do(func() { hub.Connect(peer.Peer{Node: 2, Address: p.server.Address(env.PeerPort)}, channel, &p.events) })
	p.RunFor(time.Minute)
	return p
}

func (p *pair) boot(channel peer.Channel, cluster string) {
	hub := peer.NewHub(p.server.Boot(), 2)
	hub.SetCluster(cluster)
	p.server.Do(func() { hub.Serve(channel, func(*peer.Link) peer.Receiver { return new(eventRecorder) }) })
}

func (p *pair) expect(t *testing.T, within time.Duration, lines ...string) {
	t.Helper()
	p.RunFor(within)
	if diff := cmp.Diff(lines, p.events.lines); diff != "" {
		t.Error(diff)
	}
	p.events.lines = nil
}

func TestACrashedNodeIsKnownDeadAtOnceAndFoundAgain(t *testing.T) {
	p := connect(t, peer.Replication, "ours")
	p.expect(t, 0, "up with 2", "hello")
	p.server.Crash()
	p.expect(t, 100*time.Millisecond, "down, dead false", "down, dead true")
	p.expect(t, time.Minute)
	p.boot(peer.Replication, "ours")
	p.expect(t, time.Second, "up with 2", "hello")
}

func TestASilentNodeIsDownButNotDead(t *testing.T) {
	p := connect(t, peer.Replication, "ours")
	p.server.PowerOff()
	p.expect(t, time.Minute, "up with 2", "hello", "down, dead false")
}

func TestAnotherClusterIsHeardOnlyOnTheControlChannel(t *testing.T) {
	connect(t, peer.Replication, "theirs").expect(t, 0)
	connect(t, peer.Control, "theirs").expect(t, 0, "up with 2", "hello")
}

func TestALinkThatFindsAnotherNodeAtItsPeersNameResolvesItAgain(t *testing.T) {
	p := connect(t, peer.Control, "ours")
	p.expect(t, 0, "up with 2", "hello")
	third := p.AddMachine("three")
	hub := peer.NewHub(third.Boot(), 3)
	hub.SetCluster("ours")
	third.Do(func() { hub.Serve(peer.Control, func(*peer.Link) peer.Receiver { return new(eventRecorder) }) })
	p.Network().Misdirect("two", "three")
	p.Network().ResetConnections("one", "two")
	p.expect(t, time.Minute, "down, dead false")
	p.Network().Misdirect("two", "")
	p.expect(t, 2*time.Second, "up with 2", "hello")
}

func TestAnAddressThatStaysOutOfReachIsLoggedOnceForEachOutage(t *testing.T) {
	p := connect(t, peer.Replication, "ours")
	logged := 0
	p.OnTrace(func(e world.TraceEntry) {
		if strings.Contains(e.Text, "cannot reach a node") && strings.Contains(e.Text, "address="+p.server.Address(env.PeerPort)) {
			logged++
		}
	})
	for i, outage := range []time.Duration{5 * time.Second, time.Minute, time.Minute} {
		p.server.Crash()
		p.RunFor(outage)
		p.boot(peer.Replication, "ours")
		if p.RunFor(time.Minute); logged != i {
			t.Fatalf("after an outage of %v, the address has been logged %d times, want %d", outage, logged, i)
		}
	}
}
