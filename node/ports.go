package node

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/storage/datadir"
)

const standaloneID = 1

// address is a HOST:PORT that has been checked.
type address struct {
	host string
	port int
}

func parseAddress(what, text string) (address, error) {
	host, portText, err := net.SplitHostPort(text)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil || strings.ContainsAny(host, "/@, \t") {
		return address{}, fmt.Errorf("%s must be HOST:PORT with a port up to 65535, not %q", what, text)
	}
	return address{host, int(port)}, nil
}

// parseDialAddress is parseAddress for an address that others will connect to, which needs a host and a port.
func parseDialAddress(what, text string) (address, error) {
	a, err := parseAddress(what, text)
	if err == nil && (a.isWildcard() || a.port == 0) {
		err = fmt.Errorf("%s must be an address that others can connect to, not %q", what, text)
	}
	return a, err
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }

// isWildcard reports whether the host stands for all of the machine's interfaces.
func (a address) isWildcard() bool { return a.host == "" || net.ParseIP(a.host).IsUnspecified() }

// ports is a node's listening sockets, and what others are told of them.
type ports struct {
	clients     []*clientListener
	peers, http net.Listener
	// opened names each socket so far, by its port.
	opened map[int]string
	// httpHosts are the names by which the HTTP port may be called.
	httpHosts []string
	// peerAddress is the one to advertise.
	peerAddress string
}

func openPorts(config Config, s *settings.Node, log *slog.Logger) (*ports, error) {
	if err := checkMembership(config); err != nil {
		return nil, err
	}
	p := &ports{opened: map[int]string{}}
	if err := p.open(config, s, log); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *ports) open(config Config, s *settings.Node, log *slog.Logger) (err error) {
	if err := p.openListeners(config, s, log); err != nil {
		return err
	}
	var peer address
	if len(config.Voters) > 0 {
		if p.peers, peer, err = p.listen("--peer-listen", config.PeerListen, config.AllowAnonymous || s.AuthenticatesPeers()); err != nil {
			return err
		}
		if peer, err = advertisedPeerAddress(config, peer, log); err != nil {
			return err
		}
		p.peerAddress = peer.String()
	} else if config.PeerAdvertise != "" {
		return errors.New("--peer-advertise is for a member of a cluster, which also needs --id, --peer-listen and --voters")
	}
	if err := p.completeAdvertised(peer.host, log); err != nil {
		return err
	}
	return p.openHTTP(config, s, log)
}

func (p *ports) openHTTP(config Config, s *settings.Node, log *slog.Logger) (err error) {
	for _, name := range config.HTTPHosts {
		if name = strings.TrimSpace(name); config.HTTP == "" {
			return errors.New("--http-host also needs --http")
		} else if name == "" || strings.ContainsAny(name, ":/@* \t") {
			return fmt.Errorf("--http-host must be one host's name, without a scheme or a port, not %q", name)
		}
		p.httpHosts = append(p.httpHosts, name)
	}
	if config.HTTP == "" {
		return nil
	}
	if p.http, _, err = p.listen("--http", config.HTTP, config.AllowAnonymous || s.Authenticates()); err != nil {
		return err
	}
	for _, own := range []string{config.HTTP, p.peerAddress} {
		host, _, _ := net.SplitHostPort(own) // one that is not set gives no name
		p.httpHosts = append(p.httpHosts, host)
	}
	for _, l := range p.clients {
		p.httpHosts = append(p.httpHosts, l.listening.host, l.advertised.host)
	}
	machine, _ := os.Hostname() // on failure it is empty, and matches no request
	p.httpHosts = append(p.httpHosts, machine)
	if l := s.HTTPListener(); len(l.Mechanisms) > 0 && !l.Encrypts() && !isLoopback(p.http) {
		log.Warn("the HTTP port takes passwords without TLS, so whoever sees the network can learn them: set ssl.keystore.location")
	}
	return nil
}

func (p *ports) close() {
	sockets := []net.Listener{p.peers, p.http}
	for _, l := range p.clients {
		sockets = append(sockets, l.socket)
	}
	for _, listener := range sockets {
		if listener != nil {
			_ = listener.Close() // nothing was ever accepted from it
		}
	}
}

// listen opens a port, and gives its address with the number that it got.
func (p *ports) listen(flag, text string, allowAnonymous bool) (net.Listener, address, error) {
	a, err := parseAddress(flag, text)
	if err != nil {
		return nil, a, err
	}
	resolved, err := net.ResolveTCPAddr("tcp", a.String())
	if err != nil {
		return nil, a, fmt.Errorf("%s %s: %w", flag, text, err)
	}
	if !resolved.IP.IsLoopback() && !allowAnonymous {
		return nil, a, fmt.Errorf("%s %s is beyond loopback and has no authentication, so anyone who "+
			"reaches it can read and delete everything; turn authentication on (docs/security.md), or add --allow-anonymous if that is what you want", flag, text)
	}
	listener, err := net.ListenTCP("tcp", resolved)
	if own := p.opened[a.port]; own != "" && errors.Is(err, syscall.EADDRINUSE) {
		return nil, a, fmt.Errorf("%s %s: %w, by %s; give each a port of its own", flag, text, syscall.EADDRINUSE, own)
	} else if errors.Is(err, syscall.EADDRINUSE) {
		return nil, a, fmt.Errorf("%s %s: %w; stop what is there or choose another port", flag, text, syscall.EADDRINUSE)
	} else if err != nil {
		return nil, a, fmt.Errorf("%s %s: %w", flag, text, err)
	}
	a.port = listener.Addr().(*net.TCPAddr).Port
	p.opened[a.port] = flag + " " + text
	return listener, a, nil
}

// advertisedPeerAddress works out the address at which other nodes find this one.
func advertisedPeerAddress(config Config, listening address, log *slog.Logger) (address, error) {
	text, isVoter := config.Voters[config.ID]
	if config.PeerAdvertise != "" {
		if isVoter && text != config.PeerAdvertise {
			log.Warn("--voters lists this node at another address than --peer-advertise, so its peers must be able to reach both", "listed", text, "advertised", config.PeerAdvertise)
		}
		return parseDialAddress("--peer-advertise", config.PeerAdvertise)
	}
	if isVoter {
		listed, err := parseDialAddress("--voters", text)
		if listed.port != listening.port {
			// That is correct behind a proxy or a container's port mapping, and a mistake otherwise.
			log.Warn("--voters lists this node at another port than --peer-listen", "listed", text, "listening", listening.String())
		}
		return listed, err
	}
	if listening.isWildcard() {
		if listening.host, _, _ = net.SplitHostPort(config.Advertise); listening.host == "" {
			return listening, fmt.Errorf("node %d is not in --voters, so its peers need a host to reach it at: "+
				"give it --peer-advertise HOST:PORT", config.ID)
		}
		log.Warn("this node's peers are told the host of --advertise: if only clients can reach that, give it --peer-advertise", "address", listening.String())
	}
	return listening, nil
}

// checkMembership refuses combinations of --id, --peer-listen and --voters that could never form a cluster.
func checkMembership(config Config) error {
	switch count := len(config.Voters); {
	case count == 0 && config.PeerListen != "":
		return errors.New("--peer-listen is for a member of a cluster, which also needs --id and --voters")
	case count == 0 && config.ID != 0 && config.ID != standaloneID:
		return fmt.Errorf("a lone node has id %d, or 0; --id %d also needs --peer-listen and --voters", standaloneID, config.ID)
	case count == 0:
		return nil
	case config.id() < 0:
		return errors.New("a member of a cluster needs an --id of 0 or more")
	case config.PeerListen == "":
		return errors.New("a member of a cluster needs --peer-listen as well as --voters")
	case count != 1 && count != 3 && count != 5 && !hasRun(config.Data): // promotions pass through any number
		return fmt.Errorf("--voters lists %d nodes and must list 1, 3 or 5 on a new node; further nodes join without being listed", count)
	}
	owners := map[string]ids.Node{}
	for _, voter := range sortedVoters(config.Voters) {
		if voter.Node < 0 {
			return fmt.Errorf("--voters lists node %d, but ids start at 0", voter.Node)
		}
		if _, err := parseDialAddress(fmt.Sprintf("node %d in --voters", voter.Node), voter.Address); err != nil {
			return err
		}
		if other, taken := owners[voter.Address]; taken {
			return fmt.Errorf("--voters lists both node %d and node %d at %s", other, voter.Node, voter.Address)
		}
		owners[voter.Address] = voter.Node
	}
	if owner, listed := owners[config.PeerListen]; listed && owner != ids.Node(config.ID) {
		return fmt.Errorf("--voters lists node %d at %s, but that is the --peer-listen of this node, %d", owner, config.PeerListen, config.ID)
	}
	if owner, listed := owners[config.Listen]; listed {
		return fmt.Errorf("--voters lists node %d at %s, which is this node's port for clients; list the --peer-listen addresses", owner, config.Listen)
	}
	return nil
}

func hasRun(data string) bool {
	_, err := os.Stat(filepath.Join(data, datadir.FormatFile))
	return err == nil
}

func sortedVoters(voters map[int32]string) []meta.Voter {
	var sorted []meta.Voter
	for _, id := range slices.Sorted(maps.Keys(voters)) {
		sorted = append(sorted, meta.Voter{Node: ids.Node(id), Address: voters[id]})
	}
	return sorted
}
