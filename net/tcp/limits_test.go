package tcp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"quipu/core/env"
)

// preAuthProtocol lets an unauthenticated client send 100 bytes at a time.
type preAuthProtocol struct{ testProtocol }

func (preAuthProtocol) LimitBeforeAuth(uint16) int { return 100 }

func TestFramesAreSmallAndReadOneAtATimeBeforeAuthentication(t *testing.T) {
	r := newRigOf(t, preAuthProtocol{}, nil, nil)
	small, large := makeFrame(plainKind, 100), makeFrame(plainKind, 1<<20)
	client, e := r.connect(env.ClientPort)
	r.send(client, large[:lengthSize+kindSize])
	r.expectClosed(e, env.Malformed)

	// A client may send its first real request right behind its password.
	client, e = r.connect(env.ClientPort)
	r.send(client, slices.Concat(small, small, large))
	r.receive(e, small).Release()
	login := r.receive(e, small)
	if settle(r); len(e.frames)+len(e.closed) > 0 {
		t.Fatal("a frame was judged before the login ahead of it")
	}
	r.Post(e.Conn.(env.AuthConn).SetAuthenticated)
	login.Release()
	r.receive(e, large).Release()
}

// expandingProtocol has every frame decode to a hundred times its length.
type expandingProtocol struct{ testProtocol }

func (expandingProtocol) DecodedSize(frame []byte) int { return 100 * len(frame) }

func TestAFloodWaitsForDecodingMemoryAndALoneSmallRequestDoesNotWait(t *testing.T) {
	const allowed = 5
	frame := makeFrame(plainKind, 1000)
	r := newRigOf(t, expandingProtocol{}, nil, func(l *Limits) { l.DecodedBytes = allowed * 100 * 1000 })
	flooder, flooded := r.connect(env.ClientPort)
	r.send(flooder, bytes.Repeat(frame, 100))
	const inFlight = 1 + allowed + 1 // its first, those paid for, and the overdraft
	r.await("the first frames", func() bool { return len(flooded.frames) >= inFlight })
	if settle(r); len(flooded.frames) != inFlight {
		t.Errorf("%d frames are in flight, want %d", len(flooded.frames), inFlight)
	}
	client, e := r.connect(env.ClientPort)
	r.send(client, frame)
	r.receive(e, frame).Release()
	for range 100 {
		r.receive(flooded, frame).Release()
	}
}

func TestWhenUnreadRepliesTakeTooMuchTheSlowestClientIsClosed(t *testing.T) {
	reply := noise(12 << 20) // more than the kernel holds for one socket
	r := newRig(t, func(l *Limits) { l.ReplyBytes = 20 << 20 })
	_, peer := r.connect(env.PeerPort)
	_, first := r.connect(env.ClientPort)
	client, second := r.connect(env.ClientPort)
	for _, e := range []*end{peer, first, second} {
		r.Post(func() { e.Write(reply) })
	}
	r.expectClosed(first, env.TimedOut)
	got := make([]byte, len(reply))
	_, err := io.ReadFull(client, got)
	if r.must(err); !bytes.Equal(got, reply) || len(peer.closed) > 0 {
		t.Error("the newest reply was spoiled, or a peer was closed")
	}
	r.await("the memory to be let go", func() bool { return r.ports[env.ClientPort].unsentBytes.Load() == 0 })
}

func TestOneHostCannotTakeEveryConnection(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.ConnectionsPerHost = 1 })
	r.connect(env.ClientPort)
	if _, err := r.dialRaw(env.ClientPort).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the host's second client read %v, want the end of its stream", err)
	}
	other, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).Dial("tcp", r.address(env.ClientPort))
	if err != nil {
		t.Skipf("loopback has no second address: %v", err)
	}
	next(r, r.accepted)
	r.must(other.Close())
}
