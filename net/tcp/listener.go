package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// Listener is a listening socket, and how its connections begin.
type Listener struct {
	net.Listener
	// TLS is nil for a plain one. It is called for every connection, so that a renewed certificate needs no restart.
	TLS func() *tls.Config
	// AlsoPlain takes connections without TLS too, while a cluster changes over to it.
	AlsoPlain bool
	// OnRefused, unless it is nil, hears of each TLS handshake that has failed, off the loop.
	OnRefused func(remote string, cause error)
	// MaxConnections, unless it is zero, is this listener's share of [Limits.Connections].
	MaxConnections int
}

// listener is one of a port's listening sockets.
type listener struct {
	Listener
	// index is its place among them.
	index int
	// open counts its connections, under the lock of the port's connectionCounts.
	open int
}

// Listener implements [env.ListenerConn].
func (c *conn) Listener() int { return c.listener }

// secure does an accepted connection's TLS handshake, if one is due.
func (l *listener) secure(ctx context.Context, s *socket, limit time.Duration) error {
	if l.TLS == nil {
		return nil
	}
	if l.AlsoPlain {
		// A plain frame that began with this byte would be longer than any first message may be.
		const tlsHandshakeRecord = 0x16
		if first, err := s.peek(ctx, limit); err != nil || first != tlsHandshakeRecord {
			return err
		}
	}
	return s.handshake(ctx, limit, tls.Server, l.TLS())
}

// peek waits for the first byte of a bare socket, and leaves it to be read.
func (s *socket) peek(ctx context.Context, limit time.Duration) (byte, error) {
	defer context.AfterFunc(ctx, s.close)()
	s.setReadDeadline(time.Now().Add(limit))
	defer s.setReadDeadline(time.Time{})
	var first [1]byte
	var count int
	var failure error
	err := s.raw.Read(func(descriptor uintptr) (done bool) {
		for failure = unix.EINTR; errors.Is(failure, unix.EINTR); {
			count, _, failure = unix.Recvfrom(int(descriptor), first[:], unix.MSG_PEEK)
		}
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err == nil && failure == nil && count == 0 {
		err = io.EOF
	}
	return first[0], errors.Join(err, failure)
}
