package load

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// requestTimeout is the default of Kafka's clients.
	requestTimeout = 30 * time.Second
	// replyHeader is a correlation id and an empty list of tagged fields.
	replyHeader = 5
	// maxReply is far above the largest reply asked for. It stops what is not a
	// broker from being taken at its word.
	maxReply = 64 << 20
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("quipu-load"))

// conn is a bare connection to a broker, for requests of flexible versions.
type conn struct {
	net.Conn
	reader  *bufio.Reader
	reply   []byte
	renewed time.Time
}

// dial opens a connection that lasts as long as the context.
func dial(ctx context.Context, address string) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: requestTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	return &conn{Conn: socket, reader: bufio.NewReader(socket)}, nil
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
func (c *conn) receive(response kmsg.UnsafeReadFrom) error {
	head, err := c.reader.Peek(4)
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", c.RemoteAddr(), err)
	}
	length := int(binary.BigEndian.Uint32(head))
	if length < replyHeader || length > maxReply {
		return fmt.Errorf("%s announced a reply of %d bytes", c.RemoteAddr(), length)
	}
	c.reply = slices.Grow(c.reply[:0], 4+length)[:4+length]
	if _, err := io.ReadFull(c.reader, c.reply); err != nil {
		return fmt.Errorf("reading from %s: %w", c.RemoteAddr(), err)
	}
	return response.UnsafeReadFrom(c.reply[4+replyHeader:])
}
