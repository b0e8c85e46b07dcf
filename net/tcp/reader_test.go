package tcp

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"quipu/core/env"
)

func TestFramesArriveWholeAndInOrderHoweverTheyAreCut(t *testing.T) {
	var sent [][]byte
	for _, length := range []int{2, 100, readAhead - 4, readAhead, 3, initialFrameBuffer + 1, 3 << 20, 7, 4 << 20, 256, 257} {
		sent = append(sent, makeFrame(plainKind, length))
	}
	for _, piece := range []int{1001, 1 << 30} {
		r := newRig(t, nil)
		client, e := r.connect(env.ClientPort)
		go func() {
			stream := bytes.Join(sent, nil)
			for _, b := range stream[:200] {
				_, _ = client.Write([]byte{b})
			}
			for chunk := range slices.Chunk(stream[200:], piece) {
				_, _ = client.Write(chunk)
			}
			_ = client.Close()
		}()
		for _, frame := range sent {
			r.receive(e, frame).Release()
		}
		r.expectClosed(e, env.Reset)
		if taken, holders, _ := r.usage(); taken != 0 || holders != 0 {
			t.Errorf("%d frames still hold %d bytes", holders, taken)
		}
	}
}

func TestABadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	r := newRig(t, nil)
	bystander, other := r.connect(env.ClientPort)
	good := makeFrame(plainKind, 50)
	for _, bad := range [][]byte{
		makeFrame(tinyKind, 11)[:6],
		makeFrame(undecodableKind, 20),
		makeFrame(undecodableKind, 1<<20),
		{0, 0, 0, 0},
		{0, 0, 0, 1, 0},
		{0xff, 0xff, 0xff, 0xff, 0, 0},
		{0x7f, 0, 0, 0}, // too long for any kind, and no kind follows
	} {
		client, e := r.connect(env.ClientPort)
		r.send(client, slices.Concat(good, bad))
		r.receive(e, good).Release()
		r.expectClosed(e, env.Malformed)
	}
	r.send(bystander, good)
	r.receive(other, good).Release()
	if taken, _, _ := r.usage(); taken != 0 {
		t.Errorf("%d bytes are still taken", taken)
	}
}

func TestOnlyAHalfReadFrameHasADeadline(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.HalfRead = 300 * time.Millisecond })
	resting, rested := r.connect(env.ClientPort)
	frame := makeFrame(plainKind, 20_000)
	r.send(resting, frame)
	r.receive(rested, frame).Release()

	for _, part := range []int{2, len(frame) - 1} {
		client, e := r.connect(env.ClientPort)
		r.send(client, frame[:part])
		r.expectClosed(e, env.TimedOut)
	}
	r.send(resting, frame)
	r.receive(rested, frame).Release()
}

func TestMemoryFollowsTheBytesReceivedNotThoseAnnounced(t *testing.T) {
	r := newRig(t, nil)
	const clients = 50
	for range clients {
		client, _ := r.connect(env.ClientPort)
		r.send(client, []byte{0x06, 0, 0, 0, 0, plainKind, 1, 2, 3}) // 96 MiB
	}
	r.await("every frame to start", func() bool { _, holders, _ := r.usage(); return holders == clients })
	if taken, _, _ := r.usage(); taken > clients*2*initialFrameBuffer {
		t.Errorf("%d clients that sent 9 bytes each hold %d", clients, taken)
	}
}

func TestHalfReadFramesThatExceedTheBudgetAllArrive(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.PortBytes = 200 << 10 })
	frame := makeFrame(plainKind, 1<<20)
	arrived := make(chan bool)
	const clients, each = 20, 3
	for range clients {
		client, e := r.connect(env.ClientPort)
		r.send(client, bytes.Repeat(frame, each))
		go func() {
			for range each {
				f := <-e.frames
				same := bytes.Equal(f.Value().([]byte), frame[lengthSize:])
				f.Release()
				arrived <- same
			}
		}()
	}
	for range clients * each {
		if !next(r, arrived) {
			t.Error("a frame was changed on its way")
		}
	}
}

// exhaust has one client's unreleased frame overdraw the budget, and makes a
// second client wait behind it.
func exhaust(r *rig, frame []byte) (held env.Frame, holder, waiter *end) {
	client, holder := r.connect(env.ClientPort)
	r.send(client, frame)
	held = r.receive(holder, frame)
	client, waiter = r.connect(env.ClientPort)
	r.send(client, frame)
	return held, holder, waiter
}

func TestAFullBudgetStopsLargeFramesButNeitherSmallOnesNorPeers(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.PortBytes = 64 << 10 })
	large, small := makeFrame(plainKind, 1<<20), makeFrame(plainKind, 1000)
	held, _, waiter := exhaust(r, large)
	r.awaitWaiting(1)

	client, e := r.connect(env.ClientPort)
	r.send(client, bytes.Repeat(small, 100))
	for range 100 {
		r.receive(e, small).Release()
	}
	peer, e := r.connect(env.PeerPort)
	r.send(peer, large)
	r.receive(e, large).Release()

	if len(waiter.frames) > 0 {
		t.Fatal("a frame was read beyond the budget")
	}
	held.Release()
	r.receive(waiter, large).Release()
}

func TestAWaiterThatIsClosedLeavesTheQueue(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.PortBytes = 64 << 10 })
	held, _, waiter := exhaust(r, makeFrame(plainKind, 1<<20))
	r.awaitWaiting(1)
	r.Post(waiter.Close)
	r.awaitWaiting(0)
	held.Release()
	if taken, holders, _ := r.usage(); taken != 0 || holders != 0 {
		t.Errorf("%d frames still hold %d bytes", holders, taken)
	}
}

func TestALongPollCannotStarveOthers(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.PortBytes, l.MemoryWait = 64<<10, 100*time.Millisecond })
	frame := makeFrame(plainKind, 1<<20)
	held, holder, waiter := exhaust(r, frame)
	r.expectClosed(holder, env.TimedOut)
	held.Release() // as core does when a client has gone
	r.receive(waiter, frame).Release()
}

func TestAStalledSenderCannotStarveOthers(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.PortBytes, l.MemoryWait = 64<<10, 100*time.Millisecond })
	frame := makeFrame(plainKind, 1<<20)
	stalled, holder := r.connect(env.ClientPort)
	r.send(stalled, frame[:len(frame)-1])
	r.await("the overdraft", func() bool {
		b := &r.ports[env.ClientPort].frameBudget
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.overdrawn != nil
	})
	client, e := r.connect(env.ClientPort)
	r.send(client, frame)
	r.receive(e, frame).Release()
	r.expectClosed(holder, env.TimedOut)
}

// settle lets a reader that is not held back get well ahead.
func settle(r *rig) {
	client, e := r.connect(env.PeerPort)
	frame := makeFrame(plainKind, 100)
	for range 50 {
		r.send(client, frame)
		r.receive(e, frame).Release()
	}
}

func TestAConnectionStopsAtItsOwnBound(t *testing.T) {
	const allowed = 4
	frame := makeFrame(plainKind, 30_000)
	r := newRig(t, func(l *Limits) { l.ConnectionBytes = allowed * frameCost(30_000) })
	client, e := r.connect(env.ClientPort)
	r.send(client, bytes.Repeat(frame, 20))
	r.await("the first frames", func() bool { return len(e.frames) >= allowed })
	if settle(r); len(e.frames) != allowed {
		t.Errorf("%d frames are in flight, want %d", len(e.frames), allowed)
	}
	for range 20 {
		r.receive(e, frame).Release()
	}
}

func TestAPausedConnectionIsNotRead(t *testing.T) {
	r := newRig(t, nil)
	client, e := r.connect(env.ClientPort)
	r.Post(func() { e.Pause(true) })
	frame := makeFrame(plainKind, 10)
	r.send(client, frame)
	if settle(r); len(e.frames) > 0 {
		t.Error("a frame came while reading was paused")
	}
	r.Post(func() { e.Pause(false) })
	r.receive(e, frame).Release()
}

func TestAnIdleClientIsClosedButNeitherAWaitingOneNorAPeer(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.Idle = 300 * time.Millisecond })
	_, peer := r.connect(env.PeerPort)
	client, waiting := r.connect(env.ClientPort)
	frame := makeFrame(plainKind, 10)
	r.send(client, frame)
	request := r.receive(waiting, frame)
	for range 2 {
		_, idle := r.connect(env.ClientPort)
		r.expectClosed(idle, env.TimedOut)
	}
	if len(peer.closed) > 0 || len(waiting.closed) > 0 {
		t.Fatalf("closed: %d peers, %d waiting clients", len(peer.closed), len(waiting.closed))
	}
	request.Release()
	r.expectClosed(waiting, env.TimedOut)
}

func TestConnectionsOverTheLimitAreTurnedAwayUntilOneLeaves(t *testing.T) {
	r := newRig(t, func(l *Limits) { l.Connections = 2 })
	first, _ := r.connect(env.ClientPort)
	r.connect(env.ClientPort)
	if _, err := r.dialRaw(env.ClientPort).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the third client read %v, want the end of its stream", err)
	}
	r.connect(env.PeerPort)
	r.must(first.Close())
	r.await("the first to go", func() bool { return r.connectionCount() == 1 })
	r.connect(env.ClientPort)
}
