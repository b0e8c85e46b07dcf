package node

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"quipu/core"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/disk/osdisk"
	"quipu/node/internal/handle"
	"quipu/node/internal/loop"
	"quipu/node/internal/web"
)

// foundingDelay is three times the longest pause between a peer's dials. See core.Config.
const foundingDelay = 1500 * time.Millisecond

// Config describes a node. Data and Listen are enough for a lone one. The fields
// are the flags of `quipu serve`, and errors call them by those names.
type Config struct {
	// Data is the node's folder. It is made if it is missing.
	Data string
	// Listen is the HOST:PORT at which clients connect. Port 0 takes a free one. It and
	// Advertise stay empty if Settings has "listeners".
	Listen string
	// Advertise is the HOST:PORT that clients are told to use. If it is empty they
	// are told Listen. If that stands for every interface, a lone node tells each
	// client the address at which it was reached, and a member its peer host.
	Advertise string
	// AllowAnonymous permits ports without authentication beyond loopback, although
	// anyone who can reach them can read, write and delete everything.
	AllowAnonymous bool
	// HTTP, unless it is empty, is the HOST:PORT of /metrics, /healthz, /readyz and
	// the console. It has the TLS, users and ACLs of the listener that asks most of its clients.
	HTTP string
	// HTTPHosts are further names that a request there may have in its Host header.
	HTTPHosts []string

	// ID is the node's number in its cluster, from 0. A lone node is 1, and may leave it 0.
	ID int32
	// ExplicitID says that an ID of 0 is meant, and was not left out. A node that Voters lists as 0 does not need it.
	ExplicitID bool
	// PeerListen is the HOST:PORT at which the other nodes connect.
	PeerListen string
	// PeerAdvertise is the HOST:PORT that they are told to use. If it is empty they are told
	// this node's entry in Voters, or else PeerListen.
	PeerAdvertise string
	// Voters gives the peer address of each of the one, three or five voters that found
	// the cluster, by id. It is the same on every node, and empty on a lone one. Once
	// nodes have been promoted or demoted, it is only where to look for the cluster.
	Voters map[int32]string

	// Settings holds node settings by name, such as "num.partitions".
	Settings map[string]string
	// Log takes a line for each change that an operator cares about. It may be nil.
	Log *slog.Logger
	// Ready, unless it is nil, is called once the node serves clients, with the
	// address that it listens at, or that of its first listener.
	Ready func(address string)
}

// id is the node's id, or [ids.NoNode] for a member of a cluster that has left it out.
func (c Config) id() ids.Node {
	switch _, listed := c.Voters[c.ID]; {
	case c.ID != 0 || c.ExplicitID || listed:
		return ids.Node(c.ID)
	case len(c.Voters) == 0:
		return standaloneID
	}
	return ids.NoNode
}

// Run serves until the context ends. It then hands over what the node leads,
// syncs its files and returns nil. It returns an error if the node cannot start
// or cannot go on. Either way it leaves no goroutine, socket or open file behind.
func Run(ctx context.Context, config Config) (err error) {
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	resolved, err := settings.NewNode(config.Settings)
	if err != nil {
		return err
	}
	if config.Data == "" {
		return errors.New("--data must name a folder")
	}
	if names := resolved.WithoutEffect(); len(names) > 0 {
		log.Warn("these settings only tune Kafka, and have no effect here", "settings", strings.Join(names, ","))
	}
	fileLimits, err := fileLimitsOfProcess(resolved.MaxConnections)
	if err != nil {
		return err
	}
	security, err := loadSecurity(config, resolved, log)
	if err != nil {
		return err
	}
	ports, err := openPorts(config, resolved, log)
	if err != nil {
		return err
	}

	events := loop.New()
	disk, err := osdisk.Open(config.Data, events.Post)
	if err != nil {
		ports.close()
		return err
	}
	disk.LimitDescriptors(fileLimits.files)
	broker := core.Config{
		Node: config.id(), Settings: resolved, FirstAdmin: security.firstAdmin,
		ClientAddress: ports.clients[0].advertised.String(), Endpoints: ports.endpoints(),
		PeerAddress: ports.peerAddress, Voters: sortedVoters(config.Voters), FoundingDelay: foundingDelay,
	}
	stopLogins, err := startTokensAndAudit(&broker, events.Post, log)
	if err != nil {
		ports.close()
		return errors.Join(err, disk.Close())
	}
	network := newNetwork(events, resolved, fileLimits, ports, security, broker.Audit, log)
	// The network goes first: it may still be sending from the disk's files.
	defer func() { err = errors.Join(err, network.Close(), disk.Close(), stopLogins()) }()

	world := env.Env{Clock: events, Network: network, Disk: events.GroupShortJobs(events.RunJobsWhenIdle(disk)), Rand: newRand(), Log: log}
	port := web.Config{Listener: ports.http, TLS: security.listeners[resolved.HTTPListener()], Hosts: ports.httpHosts, Connections: fileLimits.http, ClientLimit: fileLimits.clients, Log: log}
	port.TakesTokens = resolved.HTTPListener().TakesTokens()
	return runBroker(ctx, events, world, broker, port, func() {
		fileLimits.logIfLow(resolved.MaxConnections, log)
		if config.Ready != nil {
			config.Ready(ports.clients[0].listening.String())
		}
	})
}

// runBroker runs the broker on the loop until it says that it has stopped.
func runBroker(ctx context.Context, events *loop.Loop, world env.Env, config core.Config, port web.Config, ready func()) error {
	var group errgroup.Group
	var outcome error
	config.Ready = func() {
		group.Go(func() error { ready(); return nil }) // the caller's code must not hold up the loop
	}
	config.Stopped = func(err error) {
		outcome = err
		events.Stop()
	}
	hooks := handle.HooksOf(ctx)
	hooks.Prepare(&world)
	broker := handle.New(events, func() *core.Broker { return core.Start(world, config) })
	hooks.Started(broker)
	if port.Listener != nil {
		defer web.Start(port, broker)()
	}
	defer context.AfterFunc(ctx, func() { broker.Post((*core.Broker).Shutdown) })()
	group.Go(func() error {
		broker.Run()
		return outcome
	})
	return group.Wait()
}

// newRand is strong enough to draw the ids of clusters and topics from.
func newRand() *rand.Rand {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // documented never to fail
	return rand.New(rand.NewChaCha8(seed))
}
