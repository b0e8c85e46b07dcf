package wire

import (
	"cmp"
	"strconv"
	"strings"

	"quipu/core/base/settings"
)

// Listener is one of the places at which the server takes clients. All share its table of APIs and its limits.
type Listener struct {
	*settings.Listener
	// IsDefault says that its clients are also sent to the nodes whose one listener has no name.
	IsDefault bool

	connections int
}

// Node is a node's registration, as far as it says where clients find the node.
type Node interface {
	// AddressFor gives the node's address for the clients of a listener, or false if it has none.
	AddressFor(listener string, isDefault bool) (string, bool)
}

// Listener is the one by which the caller has come.
func (c *Call) Listener() *Listener { return c.connection.acceptedBy() }

// Endpoint is where the caller should look for a node: at that node's listener of the same name as the
// caller's. It reports false if the node has none, and the caller must then not be sent there.
//
// A node that advertises no host is alone and listens on every address, and the one that
// the caller has just used is known to work.
func (c *Call) Endpoint(node Node) (host string, port int32, ok bool) {
	l := c.Listener()
	address, ok := node.AddressFor(l.Name, l.IsDefault)
	if !ok {
		return "", -1, false
	}
	if host, port = SplitAddress(address); host == "" {
		localHost, localPort := SplitAddress(c.connection.localAddress())
		return localHost, cmp.Or(port, localPort), true
	}
	return host, port, true
}

// CanReach reports whether the node has an [Call.Endpoint] for the caller.
func (c *Call) CanReach(node Node) bool {
	l := c.Listener()
	_, ok := node.AddressFor(l.Name, l.IsDefault)
	return ok
}

// RemoteHost is the client's address, without its port.
func (c *Call) RemoteHost() string { return Host(c.connection.remoteAddress()) }

// RemoteAddress is the client's host and port, which tell its connection from any other.
func (c *Call) RemoteAddress() string { return c.connection.remoteAddress() }

// SplitAddress takes HOST:PORT apart.
func SplitAddress(address string) (host string, port int32) {
	colon := strings.LastIndexByte(address, ':')
	number, _ := strconv.ParseUint(address[colon+1:], 10, 16) // checked when the node started
	return Host(address), int32(number)
}

// Host is an address without its port. An IPv6 host loses its brackets.
func Host(address string) string {
	if colon := strings.LastIndexByte(address, ':'); colon >= 0 {
		address = address[:colon]
	}
	return strings.Trim(address, "[]")
}
