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

// ErrNotSent marks a failure after which the request surely reached nobody.
var ErrNotSent = errors.New("not sent")

// Options is how a client is set up.
type Options struct {
	// Brokers are the addresses to start from.
	Brokers []string
	// Timeout is how long an answer may take, beyond any wait that the request
	// asks for. Then the connection is given up.
	Timeout time.Duration
	// OldVersions has the client draw each API's version from all that the
	// broker serves. Otherwise it speaks the newest.
	OldVersions bool
	// AutoCreate lets its questions about topics create them.
	AutoCreate bool
	// OnBadResponse hears of an answer that breaks the protocol.
	OnBadResponse func(error)
	// DamageExpected, if set, tells whether a disk may have spoiled a batch by now.
	// A leader sends what its file holds, so a reader may meet that before the leader does.
	DamageExpected func() bool
	// Login is who it logs in as on each connection.
	Login Login
	// Observe may be nil.
	Observe Observer
}

// Observer hears of a request as it is sent. What it returns hears of the request's end.
type Observer func(from *world.Task, address string, request kmsg.Request) func(kmsg.Response, error)

// Client is one task's connections. Its exported fields work over them.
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
	failures     int // in a row, for Backoff
	// stickyBroker is the broker that a client which clings has last sent to.
	// disconnectedBroker is one whose connection has ended since it last looked anything up.
	stickyBroker, disconnectedBroker string
	sticky                           bool
	// delays holds, by API, how late the next request is to arrive.
	delays map[int16]time.Duration
}

// New makes a client for a task. It connects when it first has to.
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

// Timeout is how long the client waits for an answer.
func (c *Client) Timeout() time.Duration { return c.options.Timeout }

// Close gives up every connection, as a crash would. Requests in flight fail,
// and may yet arrive. The client can be used again.
func (c *Client) Close() {
	for _, address := range slices.Sorted(maps.Keys(c.connections)) {
		c.connections[address].fail(world.ErrReset)
	}
}

// DelayNextRequest holds up the next request of an API for d, and has the client give its
// connection up at once. It is a timeout and a late arrival, without the wait.
func (c *Client) DelayNextRequest(key kmsg.Key, d time.Duration) {
	c.delays = map[int16]time.Duration{key.Int16(): d}
}

// ReportBadResponse reports an answer that breaks the protocol.
func (c *Client) ReportBadResponse(format string, args ...any) {
	c.options.OnBadResponse(fmt.Errorf("%s at %v: %w", c.Name(), c.Now(), fmt.Errorf(format, args...)))
}

// Send sends a request and returns at once. Later done gets the answer, or the
// reason why none came. It runs on another task, and must not wait. The broker
// is given wait on top of the usual timeout.
func (c *Client) Send(address string, request kmsg.Request, wait time.Duration, done func(kmsg.Response, error)) {
	request.SetVersion(c.Versions.Version(kmsg.Key(request.Key())))
	c.connection(address).send(request, wait, done)
}

// Request sends a request to one broker, once, and waits for the answer.
func (c *Client) Request(address string, request kmsg.Request) (kmsg.Response, error) {
	return c.RequestWithWait(address, request, 0)
}

// RequestWithWait is Ask for a request that the broker may hold for as long as wait.
func (c *Client) RequestWithWait(address string, request kmsg.Request, wait time.Duration) (response kmsg.Response, err error) {
	if err := c.Versions.Handshake(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	request.SetVersion(c.Versions.Version(kmsg.Key(request.Key())))
	return c.roundTrip(address, request, wait)
}

// RequestAny asks the broker that AnyBroker picks.
func (c *Client) RequestAny(request kmsg.Request) (kmsg.Response, error) {
	return c.Request(c.AnyBroker(), request)
}

// AnyBroker picks an address: at random, unless the client clings to one.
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

// StickTo makes the client behave as librdkafka does, beginning with the given broker. It asks
// whichever broker it last used. When that connection ends, it asks another. And it keeps to a leader whose
// writes time out or lack replicas, without asking whether that still leads.
func (c *Client) StickTo(first string) { c.sticky, c.stickyBroker = true, first }

func (c *Client) roundTrip(address string, request kmsg.Request, wait time.Duration) (response kmsg.Response, err error) {
	ended := false
	c.connection(address).send(request, wait, func(r kmsg.Response, e error) { response, err, ended = r, e, true })
	for !ended {
		c.Wait(&c.requestEnded, time.Hour)
	}
	return response, err
}

// Backoff sleeps before a retry: longer with each failure in a row.
func (c *Client) Backoff() {
	c.failures++
	c.Sleep(c.backoffDuration(c.failures))
}

// ResetBackoff ends a row of failures.
func (c *Client) ResetBackoff() { c.failures = 0 }

func (c *Client) backoffDuration(failures int) time.Duration {
	longest := 10 * time.Millisecond << min(failures, 6)
	return longest/4 + time.Duration(c.Rand().Int64N(int64(longest*3/4)))
}

// Retriable reports whether a request that ended so is worth another try.
// CORRUPT_MESSAGE is not: these clients' bytes are sound, and arrive intact.
func Retriable(err error) bool {
	code, ok := errors.AsType[*kerr.Error](err)
	return !ok || code.Retriable && code != kerr.CorruptMessage
}

// OneOf reports whether err is any of the given ones.
func OneOf(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
