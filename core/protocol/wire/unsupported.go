package wire

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A request that is not served can get no reply, since its client would not be able to read one.
// So the client sees only a closed connection, and the node's log is the one place that can say why.

const (
	// maxUnsupportedBytes is the largest frame of an API that is not served which is still read, for its header.
	maxUnsupportedBytes = 64 << 10
	maxLoggedBytes      = 200
	// In each logWindow a cause is logged once, and at most maxLoggedCauses are. Such clients retry without pause.
	logWindow       = time.Minute
	maxLoggedCauses = 10
)

// unsupportedRequest is a request of an API or a version that is not in the table.
type unsupportedRequest struct {
	key      kmsg.Key
	version  int16
	clientID string
}

// closeLog counts the connections that were closed for what they sent, and bounds the log lines about them.
type closeLog struct {
	count     int
	windowEnd time.Duration
	logged    []unsupportedRequest
}

// malformed is the one cause under which all unreadable frames are logged.
var malformed = unsupportedRequest{key: -1}

func (c *closeLog) shouldLog(cause unsupportedRequest, now time.Duration) bool {
	if c.count++; now >= c.windowEnd {
		c.windowEnd, c.logged = now+logWindow, c.logged[:0]
	}
	if len(c.logged) >= maxLoggedCauses || slices.Contains(c.logged, cause) {
		return false
	}
	c.logged = append(c.logged, cause)
	return true
}

func (s *Server) logUnsupported(request unsupportedRequest, remote string) {
	if !s.closeLog.shouldLog(request, s.clock.Now()) {
		return
	}
	message, served := "closed a connection that used an API which is not served", "none"
	if api := s.table.find(uint16(request.key)); api != nil {
		message = "closed a connection that used a version which is not served: upgrade the client, or change the Kafka version that it is set to"
		served = fmt.Sprintf("%d to %d", api.Min, api.Max)
	}
	s.log.Warn(message, "client", request.clientID, "remote", remote, "api", request.key.Name(), "version", request.version,
		"served", served, "closed_so_far", s.closeLog.count)
}

func (s *Server) logMalformed(remote string) {
	if s.closeLog.shouldLog(malformed, s.clock.Now()) {
		s.log.Warn("closed a connection whose request was too large or could not be read: check that the client has this port's TLS and SASL settings",
			"remote", remote, "closed_so_far", s.closeLog.count)
	}
}
