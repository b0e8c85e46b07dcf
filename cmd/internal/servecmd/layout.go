package servecmd

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"quipu/core/base/codec"
	"quipu/core/env"
)

const (
	layoutFile = "layout"
	lastPort   = 65535
	// peerPortGap is how far above the first client port the search for peer ports starts.
	peerPortGap = 100
	// firstFreePort is the lowest port that needs no privilege.
	firstFreePort = 1024
)

// layout is what a local cluster must keep from one run to the next.
type layout struct {
	Voters    int   `cbor:"1,keyasint"`
	PeerPorts []int `cbor:"2,keyasint"` // of node 1, 2 and so on
}

func (l layout) voterList() string {
	var voters []string
	for i, port := range l.PeerPorts[:l.Voters] {
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, loopback(port)))
	}
	return strings.Join(voters, ",")
}

// loadOrCreateLayout reads the folder's layout, and adds the nodes that it lacks.
func loadOrCreateLayout(disk env.Disk, nodes, clientPort int) (l layout, err error) {
	done := make(chan struct{})
	disk.Run(func(fs env.FS) {
		if err = codec.ReadFile(fs, layoutFile, &l); errors.Is(err, env.ErrNotExist) {
			l.Voters, err = min(nodes-1+nodes%2, 5), nil // the most of 1, 3 and 5
			if _, lone := fs.List("meta"); lone == nil {
				err = errors.New("that is the folder of a single node; name another with --data")
			}
		}
		if err == nil {
			err = l.extend(nodes, clientPort)
		}
		if err == nil {
			err = codec.WriteFile(fs, nil, layoutFile, l)
		}
	}, func() { close(done) })
	<-done
	return l, err
}

func (l *layout) extend(nodes, clientPort int) error {
	if nodes < len(l.PeerPorts) {
		return fmt.Errorf("it has %d nodes, and each may hold data: give --nodes %[1]d, or another --data", len(l.PeerPorts))
	}
	forClients := func(port int) bool { return clientPort <= port && port < clientPort+nodes }
	for i, port := range l.PeerPorts {
		if forClients(port) {
			return fmt.Errorf("port %d is the peer port of node %d; choose another --port", port, i+1)
		}
		if err := tryPort(port); err != nil {
			return fmt.Errorf("the peer port of node %d: %w", i+1, err)
		}
	}
	const span = lastPort + 1 - firstFreePort
	for i := 0; i < span && len(l.PeerPorts) < nodes; i++ {
		port := firstFreePort + (max(clientPort+peerPortGap-firstFreePort, 0)+i)%span
		if !forClients(port) && !slices.Contains(l.PeerPorts, port) && tryPort(port) == nil {
			l.PeerPorts = append(l.PeerPorts, port)
		}
	}
	if len(l.PeerPorts) < nodes {
		return errors.New("found no free peer ports")
	}
	return nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// tryPort says why a node could not listen at the port, if it could not.
func tryPort(port int) error {
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}
