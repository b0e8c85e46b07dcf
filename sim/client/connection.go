package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/errorcodes"
	"quipu/sim/world"
)

// connection carries requests to one broker. Answers come in the order of the
// requests, so one that is late fails the connection and all that are behind it.
type connection struct {
	client            *Client
	address           string
	formatter         *kmsg.RequestFormatter
	conn              *world.Conn // nil while dialing
	failed            bool
	lastCorrelationID int32
	unsent            []*call
	inFlight          []*call
}

type call struct {
	correlationID int32
	frame         []byte
	response      kmsg.Response // nil if none is due
	wait          time.Duration
	deadline      time.Duration
	onResponse    func(kmsg.Response, error)
}

func (c *Client) connection(address string) *connection {
	conn := c.connections[address]
	if conn == nil {
		conn = &connection{client: c, address: address, formatter: kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.Name()))}
		c.connections[address] = conn
		c.Go(conn.dialAndRead)
	}
	return conn
}

func (c *connection) send(request kmsg.Request, wait time.Duration, done func(kmsg.Response, error)) {
	if observe := c.client.options.Observe; observe != nil {
		ended, then := observe(c.client.Task, c.address, request), done
		done = func(response kmsg.Response, err error) {
			ended(response, err)
			then(response, err)
		}
	}
	c.client.stickyBroker = c.address
	c.lastCorrelationID++
	e := &call{correlationID: c.lastCorrelationID, frame: c.formatter.AppendRequest(nil, request, c.lastCorrelationID), wait: wait, onResponse: done}
	if produce, ok := request.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		e.response = request.ResponseKind()
		e.response.SetVersion(request.GetVersion())
	}
	if c.conn == nil {
		c.unsent = append(c.unsent, e)
		return
	}
	if d, mislaid := c.client.delays[request.Key()]; mislaid && e.response != nil {
		c.writeLateAndDisconnect(e, d)
		return
	}
	c.write(e)
}

func (c *connection) writeLateAndDisconnect(e *call, d time.Duration) {
	conn, w := c.conn, c.client.World()
	c.client.delays, c.conn, c.inFlight = nil, nil, append(c.inFlight, e)
	c.fail(world.ErrTimeout)
	w.After(d, func() {
		conn.Write(e.frame)
		conn.Close()
	})
}

func (c *connection) write(e *call) {
	c.conn.Write(e.frame)
	if e.response == nil {
		c.client.World().After(0, func() { c.completeCall(e, nil, nil) })
		return
	}
	e.deadline = c.client.Now() + e.wait + c.client.Timeout()
	c.inFlight = append(c.inFlight, e)
}

func (c *connection) completeCall(e *call, response kmsg.Response, err error) {
	e.onResponse(response, err)
	c.client.requestEnded.Notify()
}

// dialAndRead is the connection's own task.
func (c *connection) dialAndRead(task *world.Task) {
	conn, err := task.DialWithin(c.address, c.client.Timeout())
	if login := c.client.options.Login; err == nil && login.User != "" {
		if err = c.logIn(conn, login); err != nil {
			conn.Close()
		}
	}
	if err != nil {
		c.fail(err)
		return
	}
	if c.failed {
		conn.Close()
		return
	}
	c.conn = conn
	for _, e := range c.unsent {
		c.write(e)
	}
	c.unsent = nil
	for !c.failed {
		c.readResponse()
	}
}

func (c *connection) readResponse() {
	// A request sent during this wait has at least as long, so is not missed.
	patience := c.client.Timeout()
	if len(c.inFlight) > 0 {
		patience = max(c.inFlight[0].deadline-c.client.Now(), 0)
	}
	until := c.client.Now() + patience
	frame, err := c.conn.Read(patience)
	switch {
	case c.failed:
	case errors.Is(err, world.ErrTimeout) && c.client.Now() >= until && (len(c.inFlight) == 0 || c.inFlight[0].deadline > until):
	case err != nil:
		c.fail(err)
	default:
		if err := c.handleResponse(frame); err != nil {
			c.client.ReportBadResponse("%s sent %w", c.address, err)
			c.fail(err)
		}
	}
}

func (c *connection) handleResponse(frame []byte) error {
	reader := kbin.Reader{Src: frame}
	id := reader.Int32()
	if len(c.inFlight) == 0 || c.inFlight[0].correlationID != id {
		return fmt.Errorf("an answer to request %d, which is not the one due", id)
	}
	e := c.inFlight[0]
	if e.response.IsFlexible() && e.response.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&reader)
	}
	if err := errors.Join(reader.Complete(), e.response.ReadFrom(reader.Src)); err != nil {
		return fmt.Errorf("a %s v%d answer that cannot be decoded: %w", kmsg.NameForKey(e.response.Key()), e.response.GetVersion(), err)
	}
	if err := errorcodes.Check(e.response); err != nil {
		return err
	}
	c.inFlight = c.inFlight[1:]
	c.completeCall(e, e.response, nil)
	return nil
}

func (c *connection) fail(err error) {
	if c.failed {
		return
	}
	c.failed = true
	delete(c.client.connections, c.address)
	if c.client.stickyBroker == c.address {
		c.client.stickyBroker, c.client.disconnectedBroker = "", c.address
	}
	if c.conn != nil {
		c.conn.Close()
	}
	for _, e := range c.inFlight {
		c.completeCall(e, nil, err)
	}
	for _, e := range c.unsent {
		c.completeCall(e, nil, fmt.Errorf("%w: %w", ErrNotSent, err))
	}
	c.inFlight, c.unsent = nil, nil
}
