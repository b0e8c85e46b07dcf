package harness

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
)

// Ports come from below the range that systems give to outgoing connections, so
// that no client can take a node's port while the node is down.
const (
	firstPort = 21000
	lastPort  = 32000
)

// Ports reserves count consecutive loopback ports until the test ends, and
// returns the first.
func Ports(t testing.TB, count int) int {
	t.Helper()
	for range 1000 {
		first, got := firstPort+rand.IntN(lastPort-firstPort-count), 0
		for ; got < count; got++ {
			claim, err := reserve(first + got)
			if err != nil {
				break
			}
			t.Cleanup(func() { _ = claim.Close() })
		}
		if got == count {
			return first
		}
	}
	t.Fatalf("found no %d free ports between %d and %d", count, firstPort, lastPort)
	return 0
}

// Address returns a loopback port's address.
func Address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// reserve checks that a TCP port is free. It holds the UDP port of that number,
// as a lock that tests in other processes respect.
func reserve(port int) (io.Closer, error) {
	claim, err := net.ListenPacket("udp", Address(port))
	if err != nil {
		return nil, err
	}
	spawning.Lock()
	defer spawning.Unlock()
	listener, err := net.Listen("tcp", Address(port))
	if err != nil {
		_ = claim.Close()
		return nil, err
	}
	return claim, listener.Close()
}

// spawning keeps reserve and Spawn apart. A child holds its parent's sockets for
// a moment as it starts, and would keep the port that was being tried busy.
var spawning sync.Mutex
