package conformance

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/invariants/errorcodes"
	"quipu/sim/world"
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("conformance"))

// conn is a connection to one node. It never retries, and any failure is a violation.
type conn struct {
	*tester
	to             int32
	socket         *world.Conn
	sent, received int32
	formatter      *kmsg.RequestFormatter
}

// dial makes a connection that has not logged in.
func (t *tester) dial(node int32) *conn { return t.dialAt(node, t.node(node).Address(env.ClientPort)) }

func (t *tester) dialAt(node int32, address string) *conn {
	socket, err := t.DialWithin(address, Prompt)
	if err != nil {
		t.fail(PromisePrompt, "node %d takes no connection: %v", node, err)
	}
	t.audit.sockets = append(t.audit.sockets, socket)
	return &conn{tester: t, to: node, socket: socket, formatter: formatter}
}

// conn returns the usual connection to a node.
func (t *tester) conn(node int32) *conn {
	if t.conns[node] == nil {
		if t.conns[node] = t.dial(node); t.user.name != "" {
			t.conns[node].logIn(t.user, true)
		}
	}
	return t.conns[node]
}

func (t *tester) anyConn() *conn { return t.conn(oneOf(t, t.running()...)) }

func (t *tester) closeConns() {
	for _, node := range slices.Sorted(maps.Keys(t.conns)) {
		t.conns[node].socket.Close()
	}
	clear(t.conns)
}

// describe names a request in a violation or the trace.
func (c *conn) describe(request kmsg.Request) string {
	text, _ := json.Marshal(request) // A request is plain data.
	text = bytes.ReplaceAll(text, []byte(`,"UnknownTags":{}`), nil)
	return fmt.Sprintf("%s to node %d, %.900s", kmsg.NameForKey(request.Key()), c.to, text)
}

// wrong reports a wrong answer to a request, and does not return.
func (c *conn) wrong(request kmsg.Request, format string, args ...any) {
	c.fail(PromiseExact, "%s. The request was %s", fmt.Sprintf(format, args...), c.describe(request))
}

func (c *conn) send(request kmsg.Request) {
	if c.World().Tracing() {
		c.World().Tracef("client", "%s", c.describe(request))
	}
	c.sent++
	c.audit.requested(c.to, request)
	c.socket.Write(c.formatter.AppendRequest(nil, request, c.sent))
}

// receive reads the next answer, which is due within wait and [Prompt]. This is where every API is held to be prompt.
func (c *conn) receive(request kmsg.Request, wait time.Duration) kmsg.Response {
	frame, err := c.socket.Read(wait + Prompt)
	if errors.Is(err, world.ErrTimeout) {
		c.fail(PromisePrompt, "no answer has come in %v. The request was %s", wait+Prompt, c.describe(request))
	} else if err != nil {
		c.wrong(request, "the connection was closed, where an answer was due")
	}
	c.received++
	header := binary.BigEndian.AppendUint32(nil, uint32(c.received))
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		header = append(header, 0) // no tagged fields
	}
	body, ok := bytes.CutPrefix(frame, header)
	response := request.ResponseKind()
	if !ok || response.ReadFrom(body) != nil || !bytes.Equal(response.AppendTo(nil), body) {
		c.wrong(request, "the frame %.200x is not a well-formed answer to request %d", frame, c.received)
	}
	if err := errorcodes.Check(response); err != nil {
		c.wrong(request, "the node sent %v", err)
	}
	c.checkMessages(request, response)
	c.audit.answered(c.to, request, response)
	return response
}

func (c *conn) ask(request kmsg.Request) kmsg.Response {
	c.send(request)
	return c.receive(request, 0)
}

// expect asks, and requires that answer.
func (c *conn) expect(request kmsg.Request, want kmsg.Response) {
	c.compare(request, c.ask(request), want)
}

// expectTimeout requires that answer once the request's timeout has passed, and no sooner.
func (c *conn) expectTimeout(request kmsg.Request, timeout time.Duration, want kmsg.Response) {
	sent := c.Now()
	c.send(request)
	if c.compare(request, c.receive(request, timeout), want); c.Now()-sent < timeout {
		c.wrong(request, "the answer came after %v, and was not due before %v", c.Now()-sent, timeout)
	}
}

// mustSucceed asks, and requires an answer without errors.
func (c *conn) mustSucceed(request kmsg.Request) kmsg.Response {
	response := c.ask(request)
	if codes := errorcodes.All(response); len(codes) > 0 {
		c.wrong(request, "a valid request fails with %v", kerr.ErrorForCode(codes[0]))
	}
	return response
}

// expectClosed requires that the node closes the connection, and sends nothing more.
func (c *conn) expectClosed(cause string) {
	if frame, err := c.socket.Read(Prompt); !errors.Is(err, world.ErrReset) {
		c.fail(PromiseExact, "node %d should close a connection after %s, and its next read gives %.40x, %v", c.to, cause, frame, err)
	}
	if c.socket.Close(); c.conns[c.to] == c {
		delete(c.conns, c.to)
	}
}

// code is an error's code on the wire, and 0 for nil.
func code(err *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	return err.Code
}
