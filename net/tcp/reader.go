package tcp

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"
	"time"

	"quipu/core/env"
)

// A frame starts with its length, and goes on with its kind.
const (
	lengthSize = 4
	kindSize   = 2
)

// reader turns a connection's bytes into frames for the loop.
type reader struct {
	conn         *conn
	socket       *socket
	protocol     env.Protocol
	limit        func(kind uint16) int // the protocol's
	decodedSizer env.DecodedSizer      // the protocol, if it is one
	limits       *Limits
	buffered     *bufio.Reader // over the reader's own Read

	// decoder is the protocol of the frame that is being read.
	decoder     env.Protocol
	midFrame    bool
	hasDeadline bool
	// initialBufferSize is the most that is allocated for a frame before its bytes have arrived: twice the
	// connection's longest frame so far. So a false length costs little, and a steady producer's frames
	// are never copied to a larger buffer.
	initialBufferSize int
}

func newReader(c *conn, s *socket, protocol env.Protocol) *reader {
	r := &reader{conn: c, socket: s, protocol: protocol, limit: protocol.Limit, limits: &c.network.limits, initialBufferSize: initialFrameBuffer}
	r.decodedSizer, _ = protocol.(env.DecodedSizer)
	r.buffered = bufio.NewReaderSize(r, readAhead)
	return r
}

// Read reads from the socket, with a deadline only in the middle of a frame.
func (r *reader) Read(p []byte) (int, error) {
	if r.midFrame {
		r.socket.setReadDeadline(time.Now().Add(r.limits.HalfRead))
	} else if r.hasDeadline {
		r.socket.setReadDeadline(time.Time{})
	}
	r.hasDeadline = r.midFrame
	n, err := r.socket.read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = closeCause(env.TimedOut)
	}
	return n, err
}

// readLoop reads frames and posts them to the loop, until it meets the error that it returns.
func (r *reader) readLoop() error {
	for {
		length, err := r.readLength()
		if err != nil {
			return err
		}
		f := newFrame(r.conn)
		if err := r.readFrame(f, length); err != nil {
			f.Release()
			return err
		}
		r.initialBufferSize = max(r.initialBufferSize, 2*length)
		f.cost = frameCost(length)
		r.conn.heldBytes.Add(int64(f.cost))
		r.conn.queuedFrames.Add(1)
		r.conn.network.loop.Post(f.deliverFunc)
	}
}

// readLength waits for the next frame, and checks its length against its kind.
func (r *reader) readLength() (int, error) {
	r.midFrame = false
	if _, err := r.buffered.Peek(1); err != nil {
		return 0, err
	}
	limit, err := r.awaitFrameLimit()
	if err != nil {
		return 0, err
	}
	r.midFrame, r.decoder = true, r.protocol
	if switched := r.conn.switchedProtocol.Load(); switched != nil {
		r.decoder, limit = *switched, (*switched).Limit
	}
	head, err := r.buffered.Peek(lengthSize)
	if err != nil {
		return 0, err
	}
	length := int(int32(binary.BigEndian.Uint32(head)))
	if length < kindSize || r.buffered.Buffered() < lengthSize+kindSize && !anyKindAllows(limit, length) {
		return 0, closeCause(env.Malformed)
	}
	if head, err = r.buffered.Peek(lengthSize + kindSize); err != nil {
		return 0, err
	}
	if length > limit(binary.BigEndian.Uint16(head[lengthSize:])) {
		return 0, closeCause(env.Malformed)
	}
	_, err = r.buffered.Discard(lengthSize)
	return length, err
}

// awaitFrameLimit gives the size limit for the next frame. Before authentication, it first waits until
// core has released the last frame, since that one may complete the login and lift the limit.
func (r *reader) awaitFrameLimit() (limit func(kind uint16) int, err error) {
	for c := r.conn; c.unauthenticated.Load(); {
		if !c.paused.Load() && c.heldBytes.Load() == 0 && c.unauthenticated.Load() {
			return r.protocol.(env.PreAuthLimiter).LimitBeforeAuth, nil
		}
		if err := r.awaitWake(); err != nil {
			return nil, err
		}
	}
	return r.limit, nil
}

// awaitWake waits until the connection is resumed, authenticated or closed, or has released a frame.
func (r *reader) awaitWake() error {
	select {
	case <-r.conn.wake:
		return nil
	case <-r.conn.ctx.Done():
		return r.conn.ctx.Err()
	}
}

// anyKindAllows reports whether some kind of frame may be that long. If none may, the connection can be
// closed at once, without waiting for the two bytes of the kind.
func anyKindAllows(limit func(uint16) int, length int) bool {
	for kind := range math.MaxUint16 + 1 {
		if length <= limit(uint16(kind)) {
			return true
		}
	}
	return false
}

// readFrame reads a frame's body into memory that it has reserved, and decodes it.
func (r *reader) readFrame(f *frame, length int) error {
	reserved, err := r.awaitFrameMemory(f, length)
	if err != nil {
		return err
	}
	// Growing fourfold moves at most a third of the final buffer in all.
	for filled, size := 0, min(length, r.initialBufferSize); filled < length; filled, size = size, min(length, 4*size) {
		if !reserved {
			if err := r.conn.port.frameBudget.acquire(r.conn.ctx, f, frameCost(size)); err != nil {
				return err
			}
		}
		f.grow(size, filled)
		if _, err := io.ReadFull(r.buffered, (*f.buffer)[filled:size]); err != nil {
			return err
		}
	}
	// A small request that is its connection's only one, such as a heartbeat, never waits for a budget.
	if !reserved || r.conn.heldBytes.Load() > 0 {
		if err := r.reserveDecodedSize(f, length); err != nil {
			return err
		}
	}
	if f.value, err = r.decoder.Decode((*f.buffer)[:length:length]); err != nil {
		r.conn.network.log.Debug("closing a connection", "remote", r.conn.remote, "error", err)
		return closeCause(env.Malformed)
	}
	return nil
}

// reserveDecodedSize waits for the memory that the frame may take once it is decoded.
func (r *reader) reserveDecodedSize(f *frame, length int) error {
	if r.decodedSizer != nil {
		if size := r.decodedSizer.DecodedSize((*f.buffer)[:length]); size > negligibleDecodedBytes {
			f.decodedReservation = newFrame(r.conn)
			return r.conn.port.decodedBudget.acquire(r.conn.ctx, f.decodedReservation, size)
		}
	}
	return nil
}

// awaitFrameMemory waits until the connection may start another frame, and reports whether that frame's
// memory is reserved already. A small frame's always is. It never queues for the port's budget behind
// large ones, and waits at most for its own connection's earlier frames to be released.
func (r *reader) awaitFrameMemory(f *frame, length int) (reserved bool, err error) {
	c, cost := r.conn, frameCost(length)
	for {
		held := int(c.heldBytes.Load())
		switch {
		case c.paused.Load() || held >= r.limits.ConnectionBytes || c.queuedFrames.Load() >= maxQueuedFrames:
		case cost > connectionReserveBytes:
			return false, nil
		case held+cost <= connectionReserveBytes || c.port.frameBudget.tryAcquire(f, cost):
			return true, nil
		}
		if err := r.awaitWake(); err != nil {
			return false, err
		}
	}
}
