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

// connection carries requests to one broker. Responses come in the order of the
// requests, so one that is late fails the connection and every request behind it.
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

// call is one request and the wait for its response.
type call struct {
	correlationID int32
	frame         []byte
	response      kmsg.Response // nil under acks=0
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

func (c *connection) send(request kmsg.Request, wait time.Duration, onResponse func(kmsg.Response, error)) {
	if observe := c.client.options.Observe; observe != nil {
		ended, then := observe(c.client.Task, c.address, request), onResponse
		onResponse = func(response kmsg.Response, err error) {
			ended(response, err)
			then(response, err)
		}
	}
	c.client.stickyBroker = c.address
	c.lastCorrelationID++
	pending := &call{correlationID: c.lastCorrelationID, frame: c.formatter.AppendRequest(nil, request, c.lastCorrelationID), wait: wait, onResponse: onResponse}
	if produce, ok := request.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		pending.response = request.ResponseKind()
		pending.response.SetVersion(request.GetVersion())
	}
	if c.conn == nil {
		c.unsent = append(c.unsent, pending)
		return
	}
	if d, delayed := c.client.delays[request.Key()]; delayed && pending.response != nil {
		c.writeLateAndDisconnect(pending, d)
		return
	}
	c.write(pending)
}

// writeLateAndDisconnect carries out [Client.DelayNextRequest].
func (c *connection) writeLateAndDisconnect(pending *call, d time.Duration) {
	conn, w := c.conn, c.client.World()
	c.client.delays, c.conn, c.inFlight = nil, nil, append(c.inFlight, pending)
	c.fail(world.ErrTimeout)
	w.After(d, func() {
		conn.Write(pending.frame)
		conn.Close()
	})
}

func (c *connection) write(pending *call) {
	c.conn.Write(pending.frame)
	if pending.response == nil {
		c.client.World().After(0, func() { c.completeCall(pending, nil, nil) })
		return
	}
	pending.deadline = c.client.Now() + pending.wait + c.client.Timeout()
	c.inFlight = append(c.inFlight, pending)
}

func (c *connection) completeCall(pending *call, response kmsg.Response, err error) {
	pending.onResponse(response, err)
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
	for _, pending := range c.unsent {
		c.write(pending)
	}
	c.unsent = nil
	for !c.failed {
		c.readResponse()
	}
}

// readResponse waits for one response, or until the oldest request's deadline.
func (c *connection) readResponse() {
	// A request sent during this wait has a later deadline, so its timeout is not missed.
	timeout := c.client.Timeout()
	if len(c.inFlight) > 0 {
		timeout = max(c.inFlight[0].deadline-c.client.Now(), 0)
	}
	until := c.client.Now() + timeout
	frame, err := c.conn.Read(timeout)
	switch {
	case c.failed:
	case errors.Is(err, world.ErrTimeout) && c.client.Now() >= until && (len(c.inFlight) == 0 || c.inFlight[0].deadline > until):
		// The wait has ended, and no request is overdue.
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
	pending := c.inFlight[0]
	if pending.response.IsFlexible() && pending.response.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&reader)
	}
	if err := errors.Join(reader.Complete(), pending.response.ReadFrom(reader.Src)); err != nil {
		return fmt.Errorf("a %s v%d answer that cannot be decoded: %w", kmsg.NameForKey(pending.response.Key()), pending.response.GetVersion(), err)
	}
	if err := errorcodes.Check(pending.response); err != nil {
		return err
	}
	c.inFlight = c.inFlight[1:]
	c.completeCall(pending, pending.response, nil)
	return nil
}

// fail closes the connection, and ends all its calls with the error.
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
	for _, pending := range c.inFlight {
		c.completeCall(pending, nil, err)
	}
	for _, pending := range c.unsent {
		c.completeCall(pending, nil, fmt.Errorf("%w: %w", ErrNotSent, err))
	}
	c.inFlight, c.unsent = nil, nil
}
