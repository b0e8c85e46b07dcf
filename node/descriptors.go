package node

import (
	"fmt"
	"log/slog"
	"math"

	"golang.org/x/sys/unix"

	"quipu/core/log"
	"quipu/net/tcp"
	"quipu/node/internal/web"
)

const (
	// leastOpenFiles is the lowest limit under which a node starts.
	leastOpenFiles = 128
	// ownDescriptors are for the standard streams, the listeners, Go's poller, DNS and the files of keys.
	ownDescriptors = 24
)

// descriptorShares divides the process's limit on open files, so that no use can take another's.
type descriptorShares struct {
	limit int
	// Connections to each port. As many as peers are kept for those that this node dials.
	clients, peers, http int
	// files are the data folder's.
	files int
}

// shareDescriptors gives clients up to three quarters, and the data folder all that no port needs.
func shareDescriptors(limit, maxConnections int) descriptorShares {
	s := descriptorShares{
		limit: limit,
		peers: min(max(limit/24, 24), tcp.DefaultLimits().PeerConnections),
		http:  min(max(limit/64, 8), web.MaxConnections),
	}
	rest := limit - ownDescriptors - 2*s.peers - s.http
	s.clients = min(maxConnections, limit/4*3, rest-max(limit/8, 24))
	s.files = rest - s.clients
	return s
}

// descriptorsOfProcess shares out the limit that the process has. Go has raised that to the hard limit.
func descriptorsOfProcess(maxConnections int) (descriptorShares, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return descriptorShares{}, fmt.Errorf("reading the limit on open files: %w", err)
	}
	limit := int(min(files.Cur, math.MaxInt32))
	if limit < leastOpenFiles {
		return descriptorShares{}, fmt.Errorf("the limit on open files is %d, and a node needs %d: raise ulimit -n, or LimitNOFILE", limit, leastOpenFiles)
	}
	return shareDescriptors(limit, maxConnections), nil
}

// logIfLow tells the operator when the limit, and not a setting, is what bounds the node.
func (s descriptorShares) logIfLow(maxConnections int, logger *slog.Logger) {
	if s.clients < maxConnections || s.files < log.MaxOpenFiles {
		logger.Info("the limit on open files bounds clients and open segments; ulimit -n or LimitNOFILE raises it", "limit", s.limit, "clients", s.clients, "files", s.files)
	}
}

// remedy names what bounds the clients.
func (s descriptorShares) remedy(maxConnections int) string {
	if s.clients < maxConnections {
		return "raise ulimit -n, or LimitNOFILE"
	}
	return "raise max.connections"
}
