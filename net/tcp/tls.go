package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"quipu/core/auth/dn"
	"quipu/core/env"
)

// TLS says which ports are encrypted. A nil function leaves its side plain. Each
// is called for every connection, so that a renewed certificate needs no restart.
type TLS struct {
	// Clients and Peers configure the two ports.
	Clients, Peers func() *tls.Config
	// Dial configures a connection to the peer port of a host.
	Dial func(host string) *tls.Config
}

// Encrypt turns TLS on. Call it before Accept and Dial.
func (n *Network) Encrypt(config TLS) {
	n.ports[env.ClientPort].tls, n.ports[env.PeerPort].tls, n.dialTLS = config.Clients, config.Peers, config.Dial
}

var errOverflow = errors.New("the other side sent more than a TLS handshake needs")

// underlay is what TLS takes for the connection. After the handshake its writes
// only fill a buffer, which the socket then sends as it does any other bytes.
// So encrypting never blocks, the loop can do it, and the many records of one
// reply leave in one system call.
type underlay struct {
	net.Conn
	socket *socket
	// allowance is what the handshake may still read. It belongs to the reader.
	allowance int

	mu          sync.Mutex // the reader writes too, when it is asked for new keys
	established bool
	sealed      *[]byte // nil while empty
}

var sealedBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (u *underlay) Read(p []byte) (int, error) {
	if u.established {
		return u.socket.readPlain(p)
	}
	if u.allowance <= 0 {
		return 0, errOverflow
	}
	n, err := u.Conn.Read(p[:min(len(p), u.allowance)])
	u.allowance -= n
	return n, err
}

func (u *underlay) Write(p []byte) (int, error) {
	if !u.established {
		return u.Conn.Write(p)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.sealed == nil {
		u.sealed = sealedBuffers.Get().(*[]byte)
	} else if len(*u.sealed) > 2*directBytes {
		return 0, errors.New("the other side keeps asking for new keys")
	}
	*u.sealed = append(*u.sealed, p...)
	return len(p), nil
}

// encrypted is a socket's TLS.
type encrypted struct {
	conn  *tls.Conn
	under *underlay
	// records is what has been sealed, of which sent bytes have gone. They belong
	// to whoever sends.
	records *[]byte
	sent    int
}

// seal encrypts at most directBytes. What was sealed before must have gone.
func (e *encrypted) seal(p []byte) error {
	_, err := e.conn.Write(p)
	e.under.mu.Lock()
	defer e.under.mu.Unlock()
	e.records, e.sent, e.under.sealed = e.under.sealed, 0, nil
	return err
}

func (e *encrypted) unsent() []byte {
	if e.records == nil {
		return nil
	}
	return (*e.records)[e.sent:]
}

func (e *encrypted) markSent(n int) {
	if e.sent += n; e.records != nil && e.sent == len(*e.records) {
		*e.records = (*e.records)[:0]
		sealedBuffers.Put(e.records)
		e.records = nil
	}
}

func (s *socket) offerEncrypted(p []byte) (taken int, done bool) {
	if s.tls.seal(p) != nil {
		return 0, false
	}
	s.tls.markSent(s.offerPlain(s.tls.unsent()))
	return len(p), s.tls.records == nil
}

func (s *socket) sendEncrypted(p []byte, more bool) error {
	for {
		if records := s.tls.unsent(); len(records) > 0 {
			if err := s.sendPlain(records, more || len(p) > 0); err != nil {
				return err
			}
			s.tls.markSent(len(records))
		}
		if len(p) == 0 {
			return nil
		}
		part := p[:min(len(p), directBytes)]
		if err := s.tls.seal(part); err != nil {
			return err
		}
		p = p[len(part):]
	}
}

// handshake makes the socket an encrypted one. Side is tls.Server or tls.Client.
func (s *socket) handshake(ctx context.Context, limit time.Duration, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	under := &underlay{Conn: s.stream, socket: s, allowance: handshakeBytes}
	conn := side(under, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		return err
	}
	under.established = true
	s.tls = &encrypted{conn: conn, under: under}
	return nil
}

// Subject implements [env.Vetted].
func (c *conn) Subject() string {
	s := c.socket.Load()
	if s == nil || s.tls == nil {
		return ""
	}
	return Subject(s.tls.conn.ConnectionState())
}

// Subject is that of the other side's verified certificate, as Java prints it, or empty.
func Subject(state tls.ConnectionState) string {
	chains := state.VerifiedChains
	if len(chains) == 0 {
		return ""
	}
	subject, _ := dn.Print(chains[0][0].RawSubject) // one that cannot be read is no identity
	return subject
}
