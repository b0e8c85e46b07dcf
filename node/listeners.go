package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"

	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
)

// clientListener is one of the sockets at which a node serves clients.
type clientListener struct {
	*settings.Listener
	socket net.Listener
	// listening has the port that the socket really got.
	listening address
	// advertised is what its clients are told. If it has no host, each is told the one that it connected to.
	advertised address
}

// openListeners opens the socket of --listen, or one for each of the setting listeners.
func (p *ports) openListeners(config Config, s *settings.Node, log *slog.Logger) error {
	if s.Listeners[0].Name != "" && (config.Listen != "" || config.Advertise != "") {
		return errors.New("listeners and advertised.listeners take the place of --listen and --advertise: give the settings or the flags, not both")
	}
	for _, own := range s.Listeners {
		l, what := &clientListener{Listener: own}, "--listen"
		if own.Name != "" {
			what = "listener " + own.Name + " at"
			if _, err := parseAddress("the address of listener "+own.Name, own.Address); err != nil {
				return err
			}
		}
		var err error
		if l.advertised, err = parseAdvertised(config, own); err != nil {
			return err
		}
		if l.socket, l.listening, err = p.listen(what, cmp.Or(own.Address, config.Listen), config.AllowAnonymous || own.Authenticates()); err != nil {
			return err
		}
		p.clients = append(p.clients, l)
		if len(own.Mechanisms) > 0 && !own.Encrypts() && !isLoopback(l.socket) {
			log.Warn("clients log in without TLS, so whoever sees the network can read records, take over connections and learn PLAIN passwords and tokens: set ssl.keystore.location",
				"address", l.listening.String(), "protocol", own.Protocol)
		}
	}
	return nil
}

// parseAdvertised gives as much as the operator has said of a listener's advertised address. As in Kafka,
// advertised.listeners may leave the host out.
func parseAdvertised(config Config, l *settings.Listener) (address, error) {
	switch what := "listener " + l.Name + " in advertised.listeners"; {
	case config.Advertise != "":
		return parseDialAddress("--advertise", config.Advertise)
	case l.Advertised == "":
		return address{}, nil
	case l.Advertised[0] == ':':
		return parseAddress(what, l.Advertised)
	default:
		return parseDialAddress(what, l.Advertised)
	}
}

// completeAdvertised fills in what the operator has left out with where each listener listens. If that is
// every interface, a member advertises the host by which its peers know it.
func (p *ports) completeAdvertised(peerHost string, log *slog.Logger) error {
	for i, l := range p.clients {
		host := l.listening.host
		if l.listening.isWildcard() {
			host = peerHost
		}
		l.advertised = address{cmp.Or(l.advertised.host, host), cmp.Or(l.advertised.port, l.listening.port)}
		if same := slices.IndexFunc(p.clients[:i], func(other *clientListener) bool { return other.advertised == l.advertised }); same >= 0 {
			return fmt.Errorf("listeners %s and %s both advertise %s, where a client can reach only one of them: see advertised.listeners", p.clients[same].Name, l.Name, l.advertised)
		}
		if l.Name != "" {
			log.Info("opened a listener", "listener", l.Name, "protocol", l.Protocol, "address", l.listening.String(), "advertised", l.advertised.String())
		}
	}
	return nil
}

// endpoints is what the node registers of its named listeners.
func (p *ports) endpoints() (all []meta.Endpoint) {
	for _, l := range p.clients {
		if l.Name != "" {
			all = append(all, meta.Endpoint{Listener: l.Name, Protocol: l.Protocol, Address: l.advertised.String()})
		}
	}
	return all
}

func isLoopback(socket net.Listener) bool { return socket.Addr().(*net.TCPAddr).IP.IsLoopback() }
