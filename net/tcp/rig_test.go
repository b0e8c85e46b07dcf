package tcp

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"quipu/core/env"
	"quipu/disk/osdisk"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// hung turns a test that would wait for ever into one that fails.
const hung = 30 * time.Second

// The kinds of frame in these tests.
const (
	plainKind = iota
	tinyKind
	undecodableKind
)

type testProtocol struct{}

func (testProtocol) Limit(kind uint16) int {
	if kind == tinyKind {
		return 10
	}
	return 100 << 20
}

func (testProtocol) Decode(frame []byte) (any, error) {
	if binary.BigEndian.Uint16(frame) == undecodableKind {
		return nil, errors.New("undecodable")
	}
	return frame, nil
}

// turnLoop makes a turn of every event, on the goroutine that posts it.
type turnLoop struct {
	mu   sync.Mutex
	last []func()
}

func (l *turnLoop) Post(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
	for _, f := range l.last {
		f()
	}
	l.last = l.last[:0]
}

func (l *turnLoop) AtTurnEnd(f func()) { l.last = append(l.last, f) }

// end is the node's end of a connection, as a test sees it.
type end struct {
	env.Conn
	frames  chan env.Frame
	drained chan struct{}
	closed  chan env.Cause
}

func newEnd() *end {
	return &end{frames: make(chan env.Frame, 1<<12), drained: make(chan struct{}, 16), closed: make(chan env.Cause, 2)}
}

func (e *end) Received(f env.Frame)   { e.frames <- f }
func (e *end) Drained()               { e.drained <- struct{}{} }
func (e *end) Closed(cause env.Cause) { e.closed <- cause }

// rig is a network with both ports open. The client port has a second listener, for two connections with or without TLS.
type rig struct {
	*testing.T
	*Network
	turnLoop
	accepted chan *end
}

func newRig(t *testing.T, adjust func(*Limits)) *rig {
	return newRigOf(t, testProtocol{}, nil, adjust)
}

func newRigOf(t *testing.T, protocol env.Protocol, encryption *tls.Config, adjust func(*Limits)) *rig {
	limits := DefaultLimits()
	limits.MemoryWait, limits.HalfRead = time.Hour, time.Hour
	if adjust != nil {
		adjust(&limits)
	}
	r := &rig{T: t, accepted: make(chan *end, 16)}
	var config func() *tls.Config
	if encryption != nil {
		config = func() *tls.Config { return encryption }
	}
	clients := []Listener{{Listener: listen(t), TLS: config}, {Listener: listen(t), TLS: config, AlsoPlain: true, MaxConnections: 2}}
	r.Network = New(&r.turnLoop, slog.New(slog.DiscardHandler), limits, clients, []Listener{{Listener: listen(t), TLS: config}})
	if encryption != nil {
		r.EncryptDials(func(string) *tls.Config { return encryption })
	}
	t.Cleanup(func() { r.must(r.Close()) })
	for _, port := range []env.Port{env.ClientPort, env.PeerPort} {
		r.Accept(port, protocol, func(c env.Conn) env.Receiver {
			e := newEnd()
			e.Conn = c
			r.accepted <- e
			return e
		})
	}
	return r
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) address(port env.Port) string { return r.ports[port].listeners[0].Addr().String() }

func (r *rig) dialRaw(port env.Port) net.Conn {
	r.Helper()
	client, err := net.Dial("tcp", r.address(port))
	r.must(err)
	r.must(client.SetDeadline(time.Now().Add(hung)))
	r.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *rig) connect(port env.Port) (net.Conn, *end) {
	r.Helper()
	return r.dialRaw(port), next(r, r.accepted)
}

// send writes in the background, since the network may be holding the sender back.
func (r *rig) send(client net.Conn, data []byte) {
	go func() { _, _ = client.Write(data) }()
}

func next[T any](r *rig, from chan T) T {
	r.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(hung):
		r.Fatalf("no %T came", *new(T))
		panic("unreachable")
	}
}

func (r *rig) await(what string, condition func() bool) {
	r.Helper()
	for start := time.Now(); !condition(); time.Sleep(time.Millisecond) {
		if time.Since(start) > hung {
			r.Fatal("waited in vain for " + what)
		}
	}
}

// receive checks that the next frame is the one sent, and leaves it unreleased.
func (r *rig) receive(e *end, sent []byte) env.Frame {
	r.Helper()
	f := next(r, e.frames)
	if got := f.Value().([]byte); !bytes.Equal(got, sent[lengthSize:]) {
		r.Fatalf("got a frame of %d bytes that differs from the one of %d sent", len(got), len(sent)-lengthSize)
	}
	return f
}

func (r *rig) expectClosed(e *end, want env.Cause) {
	r.Helper()
	if got := next(r, e.closed); got != want {
		r.Errorf("the connection ended as %v, want %v", got, want)
	}
}

// expectAll checks all that a client gets until its connection ends.
func (r *rig) expectAll(client net.Conn, want []byte) {
	r.Helper()
	got, err := io.ReadAll(client)
	if r.must(err); !bytes.Equal(got, want) {
		r.Errorf("the client got %d bytes that differ from the %d written", len(got), len(want))
	}
}

// usage tells how many of the clients' bytes are taken, by how many frames, and how many wait.
func (r *rig) usage() (taken, holders, waiting int) {
	b := &r.ports[env.ClientPort].frameBudget
	b.mu.Lock()
	defer b.mu.Unlock()
	return r.limits.PortBytes - b.free, len(b.holders), len(b.waiting)
}

// connectionCount counts the clients' connections.
func (r *rig) connectionCount() int {
	s := &r.ports[env.ClientPort].connections
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

func (r *rig) awaitWaiting(count int) {
	r.Helper()
	r.await("readers to wait for memory", func() bool { _, _, waiting := r.usage(); return waiting == count })
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func makeFrame(kind uint16, length int) []byte {
	frame := noise(lengthSize + length)
	binary.BigEndian.PutUint32(frame, uint32(length))
	binary.BigEndian.PutUint16(frame[lengthSize:], kind)
	return frame
}

// countedFile counts the references that the network has yet to give back.
type countedFile struct {
	env.File
	out *sync.WaitGroup
}

func (f countedFile) Release() { f.out.Done() }

type countedSystemFile struct {
	countedFile
	systemFile
}

// sections makes a file, and a function that cuts sections from it. When the
// test ends, the network must have released them all.
func (r *rig) sections(content []byte, system bool) func(position, length int) env.Section {
	disk, err := osdisk.Open(r.TempDir(), func(done func()) { done() })
	r.must(err)
	made := make(chan env.File, 1)
	var file env.File
	disk.Run(func(fs env.FS) {
		if file, err = fs.Create("segment"); err == nil {
			err = file.WriteAt(0, content)
		}
	}, func() { made <- file })
	counted := countedFile{next(r, made), &sync.WaitGroup{}}
	r.must(err)
	r.Cleanup(func() {
		released := make(chan struct{})
		go func() { counted.out.Wait(); close(released) }()
		next(r, released)
		r.must(disk.Close())
	})
	return func(position, length int) env.Section {
		counted.out.Add(1)
		section := env.Section{File: counted, Position: int64(position), Length: length}
		if system {
			section.File = countedSystemFile{counted, file.(systemFile)}
		}
		return section
	}
}
