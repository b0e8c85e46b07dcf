package load

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
)

const (
	// requestTimeout is the default of Kafka's clients.
	requestTimeout = 30 * time.Second
	clientID       = "quipu-bench"
	// maxReply is far above the largest reply asked for. It keeps the bytes of a server
	// that is not a broker from being taken for a huge length.
	maxReply = 64 << 20
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID))

// conn is a bare connection to a broker.
type conn struct {
	net.Conn
	reader  *bufio.Reader
	reply   []byte
	renewed time.Time
}

// dial opens a connection that lasts as long as the context. It is secured as
// the cluster's other clients are.
func (c *cluster) dial(ctx context.Context, address string) (*conn, error) {
	dial, _ := c.client.OptValue(kgo.Dialer).(func(context.Context, string, string) (net.Conn, error))
	socket, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	connection := &conn{Conn: socket, reader: bufio.NewReader(socket)}
	if mechanisms, _ := c.client.OptValue(kgo.SASL).([]sasl.Mechanism); len(mechanisms) > 0 {
		if err := connection.logIn(ctx, address, mechanisms[0]); err != nil {
			return nil, fmt.Errorf("logging in at %s: %w", address, err)
		}
	}
	return connection, nil
}

func (c *conn) logIn(ctx context.Context, address string, mechanism sasl.Mechanism) error {
	hello := &kmsg.SASLHandshakeResponse{Version: 1}
	err := c.exchange(formatter.AppendRequest(nil, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}, 0), hello)
	if err = cmp.Or(err, kerr.ErrorForCode(hello.ErrorCode)); err != nil {
		return err
	}
	session, message, err := mechanism.Authenticate(ctx, address)
	for done := false; err == nil && (!done || len(message) > 0); {
		answer := &kmsg.SASLAuthenticateResponse{Version: 1}
		err = c.exchange(formatter.AppendRequest(nil, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}, 0), answer)
		if err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode)); err != nil || done {
			break
		}
		done, message, err = session.Challenge(answer.SASLAuthBytes)
	}
	return err
}

// reply is a response that can be decoded in place.
type reply interface {
	kmsg.UnsafeReadFrom
	IsFlexible() bool
}

func (c *conn) exchange(frame []byte, response reply) error {
	if err := c.send(frame); err != nil {
		return err
	}
	return c.receive(response)
}

func (c *conn) send(frame []byte) error {
	if time.Since(c.renewed) > time.Second { // a deadline for each request would show in the figures
		c.renewed = time.Now()
		if err := c.SetDeadline(c.renewed.Add(2 * requestTimeout)); err != nil {
			return err
		}
	}
	_, err := c.Write(frame)
	return err
}

// receive decodes the next reply. It is valid until the one after.
func (c *conn) receive(response reply) error {
	header := 4 // a correlation id
	if response.IsFlexible() {
		header++ // and an empty list of tagged fields
	}
	head, err := c.reader.Peek(4)
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", c.RemoteAddr(), err)
	}
	length := int(binary.BigEndian.Uint32(head))
	if length < header || length > maxReply {
		return fmt.Errorf("%s announced a reply of %d bytes", c.RemoteAddr(), length)
	}
	c.reply = slices.Grow(c.reply[:0], 4+length)[:4+length]
	if _, err := io.ReadFull(c.reader, c.reply); err != nil {
		return fmt.Errorf("reading from %s: %w", c.RemoteAddr(), err)
	}
	return response.UnsafeReadFrom(c.reply[4+header:])
}
