package wire

import (
	"cmp"
	"strconv"
	"strings"
)

// Endpoint is where the caller should look for a node with this client address. One
// that advertises no host is alone and listens on every address, and the one that
// the caller has just used is known to work.
func (c *Call) Endpoint(address string) (host string, port int32) {
	host, port = SplitAddress(address)
	if host == "" {
		localHost, localPort := SplitAddress(c.connection.localAddress())
		return localHost, cmp.Or(port, localPort)
	}
	return host, port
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
