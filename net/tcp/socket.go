package tcp

import (
	"cmp"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quipu/core/env"
)

// systemFile is an [env.File] that the kernel can read from directly.
type systemFile interface {
	// Borrow gives the file's descriptor until GiveBack. If wait is false, it fails rather than reopen the file.
	Borrow(wait bool) (descriptor int, err error)
	GiveBack()
}

// socket is a connection's system calls. One goroutine reads, and one at a time sends.
type socket struct {
	stream net.Conn
	// raw is nil if the stream is not a bare socket. Then everything goes
	// through the writer and the stream's own Write.
	raw         syscall.RawConn
	fileSenders chan struct{}
	active      *atomic.Bool
	tls         *tlsState // nil if the bytes on the wire are the bytes written

	receiveCall, sendCall socketCall
}

// socketCall is a system call with its argument and results. They are kept from one
// use to the next, so that a request and its reply allocate nothing.
type socketCall struct {
	// try makes the call, and returns false to be tried again when the socket is ready.
	try   func(descriptor uintptr) bool
	bytes []byte
	moved int
	err   error
}

func (c *socketCall) run(through func(func(uintptr) bool) error, p []byte) (int, error) {
	c.bytes, c.moved, c.err = p, 0, nil
	err := through(c.try)
	c.bytes = nil
	return max(c.moved, 0), cmp.Or(err, c.err)
}

func (c *socketCall) receive(descriptor uintptr) bool {
	for c.err = unix.EINTR; errors.Is(c.err, unix.EINTR); {
		c.moved, c.err = receiveBytes(int(descriptor), c.bytes)
	}
	if c.moved == 0 && c.err == nil {
		c.err = io.EOF
	}
	return !errors.Is(c.err, unix.EAGAIN)
}

func (c *socketCall) send(descriptor uintptr) bool {
	c.moved, c.err = sendBytes(int(descriptor), c.bytes, false)
	return true
}

func newSocket(stream net.Conn, fileSenders chan struct{}, active *atomic.Bool) *socket {
	s := &socket{stream: stream, fileSenders: fileSenders, active: active}
	if bare, ok := stream.(syscall.Conn); ok {
		s.raw, _ = bare.SyscallConn() // fails only for a nil connection
	}
	s.receiveCall.try, s.sendCall.try = s.receiveCall.receive, s.sendCall.send
	return s
}

func (s *socket) close() { _ = s.stream.Close() }

// setReadDeadline can fail only on a closed socket, which the next read reports.
func (s *socket) setReadDeadline(t time.Time) { _ = s.stream.SetReadDeadline(t) }

func (s *socket) read(p []byte) (int, error) {
	if s.tls != nil {
		return s.tls.conn.Read(p)
	}
	return s.readPlain(p)
}

func (s *socket) readPlain(p []byte) (int, error) {
	defer s.active.Store(true)
	if s.raw == nil {
		return s.stream.Read(p)
	}
	return s.receiveCall.run(s.raw.Read, p)
}

// trySend gives the socket as much of p as it takes without blocking. After an error it takes nothing,
// and the writer meets the error again. If done is false, the caller must call send with the rest, even
// if that is empty: TLS may still hold encrypted bytes.
func (s *socket) trySend(p []byte) (taken int, done bool) {
	if s.tls != nil {
		return s.trySendEncrypted(p)
	}
	taken = s.trySendPlain(p)
	return taken, taken == len(p)
}

func (s *socket) trySendPlain(p []byte) int {
	if s.raw == nil {
		return 0
	}
	taken, _ := s.sendCall.run(s.raw.Write, p)
	s.active.Store(true)
	return taken
}

// send sends all of p. With more, the kernel holds it back for what follows.
func (s *socket) send(p []byte, more bool) error {
	if s.tls != nil {
		return s.sendEncrypted(p, more)
	}
	return s.sendPlain(p, more)
}

func (s *socket) sendPlain(p []byte, more bool) error {
	if s.raw == nil {
		_, err := s.stream.Write(p)
		s.active.Store(true)
		return err
	}
	return s.sendAll(len(p), func(descriptor, sent int) (int, error) {
		return sendBytes(descriptor, p[sent:], more)
	})
}

// sendSection sends part of a file, with sendfile where it can. It fails if the file has been truncated
// meanwhile. The frame's length has been sent by then, so the connection must be closed.
func (s *socket) sendSection(section env.Section) error {
	file, ok := section.File.(systemFile)
	if !ok || s.raw == nil || s.tls != nil {
		return s.copySection(section)
	}
	return s.sendAll(section.Length, func(descriptor, sent int) (int, error) {
		s.fileSenders <- struct{}{}
		defer func() { <-s.fileSenders }()
		source, err := file.Borrow(true)
		if err != nil {
			return 0, err
		}
		defer file.GiveBack() // so a client that stops reading holds no descriptor
		position := section.Position + int64(sent)
		return unix.Sendfile(descriptor, source, &position, section.Length-sent)
	})
}

// copySection sends part of a file through a buffer, as TLS needs.
func (s *socket) copySection(section env.Section) error {
	source := io.NewSectionReader(section.File, section.Position, int64(section.Length))
	pooled := takeBuffer(min(section.Length, copyBytes))
	defer returnBuffer(pooled)
	buffer := *pooled
	for left := section.Length; left > 0; left -= len(buffer) {
		buffer = buffer[:min(left, len(buffer))]
		s.fileSenders <- struct{}{}
		_, err := io.ReadFull(source, buffer)
		if <-s.fileSenders; err != nil {
			return err
		}
		if err := s.send(buffer, false); err != nil {
			return err
		}
	}
	return nil
}

// sendAll repeats a call that does not block until length bytes have gone, and
// sleeps whenever the socket is full.
func (s *socket) sendAll(length int, call func(descriptor, sent int) (int, error)) error {
	var failure error
	sent := 0
	err := s.raw.Write(func(descriptor uintptr) (done bool) {
		for sent < length && failure == nil {
			n, err := call(int(descriptor), sent)
			if n > 0 { // on macOS, sendfile reports progress and EAGAIN together
				sent += n
				s.active.Store(true)
			}
			switch {
			case errors.Is(err, unix.EAGAIN):
				return sent == length
			case errors.Is(err, unix.EINTR):
			case err != nil || n == 0:
				failure = cmp.Or(err, io.ErrUnexpectedEOF)
			}
		}
		return true
	})
	return cmp.Or(err, failure)
}
