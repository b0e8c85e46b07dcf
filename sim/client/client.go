package client

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/world"
)

// ErrNotSent is wrapped in a failure after which the request definitely reached no broker.
var ErrNotSent = errors.New("not sent")

// Options is how a client is set up.
type Options struct {
	// Brokers are the bootstrap addresses.
	Brokers []string
	// Timeout is how long a response may take, beyond any wait that the request
	// asks for. Then the connection is closed.
	Timeout time.Duration
	// OldVersions has the client choose each API's version from all that the
	// broker serves. Otherwise it speaks the newest.
	OldVersions bool
	// AutoCreate lets the client's Metadata requests create topics.
	AutoCreate bool
	// OnBadResponse is called with each response that breaks the protocol.
	OnBadResponse func(error)
	// DamageExpected, if set, reports whether a fault may have damaged a stored batch by now. A leader
	// sends what its file holds, so a consumer may meet a wrong CRC before the leader does.
	DamageExpected func() bool
	// Login is the user that the client authenticates as, on each connection.
	Login Login
	// Observe may be nil.
	Observe Observer
}

// Observer is called as a request is sent. The function that it returns is called with the response or the failure.
type Observer func(from *world.Task, address string, request kmsg.Request) func(kmsg.Response, error)

// Client is one task's connections to brokers, and what it has learned over them.
type Client struct {
	*world.Task
	Versions Versions
	Metadata Metadata
	Admin    Admin
	Offsets  Offsets

	options     Options
	connections map[string]*connection
	// requestEnded wakes the task whenever a request has ended.
	requestEnded world.Signal
	failures     int // consecutive ones, for Backoff
	// stickyBroker is the broker that the client last sent to. disconnectedBroker is one
	// whose connection has ended since AnyBroker last chose. Both matter only after StickTo.
	stickyBroker, disconnectedBroker string
	sticky                           bool
	// delays holds, by API key, how late the next request is to arrive.
	delays map[int16]time.Duration
}

// New returns a client for a task. It connects when it first has to.
func New(task *world.Task, options Options) *Client {
	c := &Client{Task: task, options: options, connections: map[string]*connection{}}
	c.Versions, c.Metadata, c.Admin, c.Offsets = Versions{c, newNegotiated()}, newMetadata(c), Admin{c}, Offsets{c}
	return c
}

// Fork runs body in another task of the same host, with a client that speaks the
// same versions over connections of its own.
func (c *Client) Fork(body func(*Client)) *world.Task {
	return c.Go(func(task *world.Task) {
		other := New(task, c.options)
		other.Versions.negotiated = c.Versions.negotiated
		defer other.Close()
		body(other)
	})
}

// Timeout is how long the client waits for a response.
func (c *Client) Timeout() time.Duration { return c.options.Timeout }

// Close ends every connection, as a crash would. Requests in flight fail,
// and may yet arrive. The client can be used again.
func (c *Client) Close() {
	for _, address := range slices.Sorted(maps.Keys(c.connections)) {
		c.connections[address].fail(world.ErrReset)
	}
}

// DelayNextRequest is a fault. The next request of an API times out at once, and reaches the broker
// after d. That lets the client's retry, or its next transaction, overtake the request.
func (c *Client) DelayNextRequest(key kmsg.Key, d time.Duration) {
	c.delays = map[int16]time.Duration{key.Int16(): d}
}

// ReportBadResponse reports a response that breaks the protocol, or an error that its request gave no cause for.
func (c *Client) ReportBadResponse(format string, args ...any) {
	c.options.OnBadResponse(fmt.Errorf("%s at %v: %w", c.Name(), c.Now(), fmt.Errorf(format, args...)))
}

// Send sends a request and returns at once. Later onResponse gets the response, or the
// reason why none came. It runs on another task, and must not wait. The broker is
// given wait on top of the usual timeout.
func (c *Client) Send(address string, request kmsg.Request, wait time.Duration, onResponse func(kmsg.Response, error)) {
	request.SetVersion(c.Versions.Version(kmsg.Key(request.Key())))
	c.connection(address).send(request, wait, onResponse)
}

// Request sends a request to one broker, without retries, and waits for the response.
func (c *Client) Request(address string, request kmsg.Request) (kmsg.Response, error) {
	return c.RequestWithWait(address, request, 0)
}

// RequestWithWait is Request for a request that the broker may hold for as long as wait.
func (c *Client) RequestWithWait(address string, request kmsg.Request, wait time.Duration) (response kmsg.Response, err error) {
	if err := c.Versions.Handshake(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	request.SetVersion(c.Versions.Version(kmsg.Key(request.Key())))
	return c.roundTrip(address, request, wait)
}

// RequestAny is Request to the broker that AnyBroker picks.
func (c *Client) RequestAny(request kmsg.Request) (kmsg.Response, error) {
	return c.Request(c.AnyBroker(), request)
}

// AnyBroker picks a broker's address: at random, unless StickTo has been called.
func (c *Client) AnyBroker() string {
	brokers := c.options.Brokers
	if c.sticky && c.disconnectedBroker != "" && len(brokers) > 1 {
		brokers = slices.DeleteFunc(slices.Clone(brokers), func(address string) bool { return address == c.disconnectedBroker })
		c.disconnectedBroker = ""
	} else if c.sticky && c.stickyBroker != "" {
		return c.stickyBroker
	}
	return brokers[c.Rand().IntN(len(brokers))]
}

// StickTo makes the client behave as librdkafka does, beginning with the given broker. It gets its
// metadata from whichever broker it last used, until that connection ends. And it keeps to a leader
// whose writes time out or lack replicas. A broker that is cut off can trap such a client for ever.
func (c *Client) StickTo(first string) { c.sticky, c.stickyBroker = true, first }

func (c *Client) roundTrip(address string, request kmsg.Request, wait time.Duration) (response kmsg.Response, err error) {
	ended := false
	c.connection(address).send(request, wait, func(r kmsg.Response, e error) { response, err, ended = r, e, true })
	for !ended {
		c.Wait(&c.requestEnded, time.Hour)
	}
	return response, err
}

// Backoff sleeps before a retry, exponentially longer with each consecutive failure.
func (c *Client) Backoff() {
	c.failures++
	c.Sleep(c.backoffDuration(c.failures))
}

// ResetBackoff makes the next Backoff short again. Call it after a success.
func (c *Client) ResetBackoff() { c.failures = 0 }

func (c *Client) backoffDuration(failures int) time.Duration {
	longest := 10 * time.Millisecond << min(failures, 6)
	return longest/4 + time.Duration(c.Rand().Int64N(int64(longest*3/4)))
}

// Retriable reports whether a request that failed with err is worth another attempt. CORRUPT_MESSAGE
// is not, although Kafka says so: these clients send valid bytes, which arrive intact.
func Retriable(err error) bool {
	code, ok := errors.AsType[*kerr.Error](err)
	return !ok || code.Retriable && code != kerr.CorruptMessage
}

// Unanswered reports whether a request failed without a response, and so may still be in flight.
func Unanswered(err error) bool {
	_, answered := errors.AsType[*kerr.Error](err)
	return err != nil && !answered && !errors.Is(err, ErrNotSent)
}

// OneOf reports whether err is any of the given ones.
func OneOf(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
