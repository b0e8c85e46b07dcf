package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"quipu/core/protocol/auth/dn"
)

// EncryptDials has connections to peers use TLS, with the configuration for each one's host. Call it before Dial.
func (n *Network) EncryptDials(config func(host string) *tls.Config) { n.dialTLS = config }

var errHandshakeTooLarge = errors.New("the other side sent more than a TLS handshake needs")

// tlsTransport is the net.Conn under crypto/tls. After the handshake its writes only fill a buffer,
// which the socket then sends like any other bytes. So encrypting never blocks, the loop can do it, and
// the many TLS records of one reply leave in one system call.
type tlsTransport struct {
	net.Conn
	socket *socket
	// handshakeBytesLeft is what the handshake may still read. It belongs to the reader.
	handshakeBytesLeft int

	mu          sync.Mutex // the reader writes too, when it is asked for new keys
	established bool
	ciphertext  *[]byte // nil while empty
}

var ciphertextBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (u *tlsTransport) Read(p []byte) (int, error) {
	if u.established {
		return u.socket.readPlain(p)
	}
	if u.handshakeBytesLeft <= 0 {
		return 0, errHandshakeTooLarge
	}
	n, err := u.Conn.Read(p[:min(len(p), u.handshakeBytesLeft)])
	u.handshakeBytesLeft -= n
	return n, err
}

func (u *tlsTransport) Write(p []byte) (int, error) {
	if !u.established {
		return u.Conn.Write(p)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ciphertext == nil {
		u.ciphertext = ciphertextBuffers.Get().(*[]byte)
	} else if len(*u.ciphertext) > 2*directBytes {
		return 0, errors.New("the other side keeps asking for new keys")
	}
	*u.ciphertext = append(*u.ciphertext, p...)
	return len(p), nil
}

// tlsState is a socket's TLS connection, and the ciphertext that is still to be sent.
type tlsState struct {
	conn      *tls.Conn
	transport *tlsTransport
	// records is the ciphertext, of which sent bytes have gone. Both belong to the goroutine that is sending.
	records *[]byte
	sent    int
}

// encrypt turns at most directBytes into records. The earlier records must have been sent.
func (e *tlsState) encrypt(p []byte) error {
	_, err := e.conn.Write(p)
	e.transport.mu.Lock()
	defer e.transport.mu.Unlock()
	e.records, e.sent, e.transport.ciphertext = e.transport.ciphertext, 0, nil
	return err
}

func (e *tlsState) unsent() []byte {
	if e.records == nil {
		return nil
	}
	return (*e.records)[e.sent:]
}

func (e *tlsState) advance(n int) {
	if e.sent += n; e.records != nil && e.sent == len(*e.records) {
		*e.records = (*e.records)[:0]
		ciphertextBuffers.Put(e.records)
		e.records = nil
	}
}

func (s *socket) trySendEncrypted(p []byte) (taken int, done bool) {
	if s.tls.encrypt(p) != nil {
		return 0, false
	}
	s.tls.advance(s.trySendPlain(s.tls.unsent()))
	return len(p), s.tls.records == nil
}

func (s *socket) sendEncrypted(p []byte, more bool) error {
	for {
		if records := s.tls.unsent(); len(records) > 0 {
			if err := s.sendPlain(records, more || len(p) > 0); err != nil {
				return err
			}
			s.tls.advance(len(records))
		}
		if len(p) == 0 {
			return nil
		}
		part := p[:min(len(p), directBytes)]
		if err := s.tls.encrypt(part); err != nil {
			return err
		}
		p = p[len(part):]
	}
}

// handshake makes the socket an encrypted one. Side is tls.Server or tls.Client.
func (s *socket) handshake(ctx context.Context, limit time.Duration, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	under := &tlsTransport{Conn: s.stream, socket: s, handshakeBytesLeft: handshakeBytes}
	conn := side(under, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		return err
	}
	under.established = true
	s.tls = &tlsState{conn: conn, transport: under}
	return nil
}

// Subject implements [env.AuthConn].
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
