package servecmd

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"quipu/cmd/internal/exit"
	"quipu/core/base/settings"
)

const (
	defaultHTTP = "127.0.0.1:9644"
	// maxConsoleSearch is how many taken ports are passed over.
	maxConsoleSearch = 200
)

// placeConsoles gives each node an HTTP port. Unless they were asked for, it passes
// over those that are taken, so that a second cluster needs only --port.
//
// Until release is called it holds the UDP port of each number, which nothing is
// read from. That keeps another cluster off a port whose node is starting, or down.
func (o *clusterOptions) placeConsoles(asked bool, l layout) (release func(), err error) {
	var claims []net.PacketConn
	release = func() {
		for _, claim := range claims {
			_ = claim.Close()
		}
	}
	if o.http == "" {
		return release, nil
	}
	host, portText, _ := net.SplitHostPort(o.http)
	first, _ := strconv.Atoi(portText)
	if last := lastPort - o.nodes + 1; host != "127.0.0.1" && host != "localhost" || first < 1 || first > last {
		return release, exit.Usage(fmt.Errorf("--http must be 127.0.0.1:PORT with a port from 1 to %d, not %q", last, o.http))
	}
	for port := first; len(o.consoles) < o.nodes; port++ {
		var claim net.PacketConn
		if o.port <= port && port < o.port+o.nodes || slices.Contains(l.PeerPorts, port) {
			err = fmt.Errorf("port %d is for the cluster's clients or peers", port)
		} else if asked {
			err = tryPort(port)
		} else if claim, err = net.ListenPacket("udp", loopback(port)); err == nil {
			claims, err = append(claims, claim), tryPort(port)
		}
		if err == nil {
			o.consoles = append(o.consoles, loopback(port))
		} else if asked || port > first+maxConsoleSearch {
			return release, fmt.Errorf("%w; choose other ports with --http", err)
		}
	}
	return release, nil
}

func (o *clusterOptions) consoleLine(node *settings.Node) string {
	if len(o.consoles) == 0 {
		return ""
	}
	scheme := " http://"
	if node.ClientTLS.Keystore != "" {
		scheme = " https://"
	}
	return "Each node has a console:" + scheme + strings.Join(o.consoles, scheme) + "\n"
}
