package node

import (
	"fmt"
	"log/slog"
	"math"

	"golang.org/x/sys/unix"

	"quipu/core/storage/segment"
	"quipu/net/tcp"
	"quipu/node/internal/web"
)

const (
	// minOpenFiles is the lowest limit under which a node starts.
	minOpenFiles = 128
	// reservedDescriptors are for the standard streams, the listeners, Go's poller, DNS and the files of keys.
	reservedDescriptors = 24
)

// fileLimits divides the process's limit on open files among its uses, so that a flood of connections
// cannot leave the logs without descriptors.
type fileLimits struct {
	limit int
	// Connections to each port. As many again as peers are reserved for those that this node dials.
	clients, peers, http int
	// files are the data folder's.
	files int
}

// divideOpenFileLimit gives clients up to three quarters, and the data folder all that no port needs.
func divideOpenFileLimit(limit, maxConnections int) fileLimits {
	s := fileLimits{
		limit: limit,
		peers: min(max(limit/24, 24), tcp.DefaultLimits().PeerConnections),
		http:  min(max(limit/64, 8), web.MaxConnections),
	}
	rest := limit - reservedDescriptors - 2*s.peers - s.http
	s.clients = min(maxConnections, limit/4*3, rest-max(limit/8, 24))
	s.files = rest - s.clients
	return s
}

// fileLimitsOfProcess divides the process's RLIMIT_NOFILE, which Go has raised to the hard limit.
func fileLimitsOfProcess(maxConnections int) (fileLimits, error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return fileLimits{}, fmt.Errorf("reading the limit on open files: %w", err)
	}
	limit := int(min(files.Cur, math.MaxInt32))
	if limit < minOpenFiles {
		return fileLimits{}, fmt.Errorf("the limit on open files is %d, and a node needs %d: raise ulimit -n, or LimitNOFILE", limit, minOpenFiles)
	}
	return divideOpenFileLimit(limit, maxConnections), nil
}

// logIfLow tells the operator when the limit, and not a setting, is what bounds the node.
func (s fileLimits) logIfLow(maxConnections int, logger *slog.Logger) {
	if s.clients < maxConnections || s.files < segment.MaxOpenFiles {
		logger.Info("the limit on open files bounds clients and open segments; ulimit -n or LimitNOFILE raises it", "limit", s.limit, "clients", s.clients, "files", s.files)
	}
}

// connectionsRemedy tells an operator how to allow more clients.
func (s fileLimits) connectionsRemedy(maxConnections int) string {
	if s.clients < maxConnections {
		return "raise ulimit -n, or LimitNOFILE"
	}
	return "raise max.connections"
}
