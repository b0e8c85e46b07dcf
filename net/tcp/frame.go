package tcp

import (
	"math/bits"
	"sync"
	"time"

	"quipu/core/base/assert"
)

// Buffers come in powers of two, from 1<<minSizeClass bytes. The pages of one
// that a frame does not reach are never touched.
const minSizeClass = 8

var (
	buffers [33]sync.Pool // of *[]byte, by class
	frames  sync.Pool     // of *frame
)

func sizeClass(size int) int { return max(bits.Len(uint(size-1)), minSizeClass) }

func takeBuffer(size int) *[]byte {
	if buffer, ok := buffers[sizeClass(size)].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 1<<sizeClass(size)))
}

func returnBuffer(buffer *[]byte) { buffers[sizeClass(len(*buffer))].Put(buffer) }

// frameCost is what a frame is charged while its buffer has room for size bytes.
func frameCost(size int) int { return 1<<sizeClass(size) + frameOverhead }

// frame is an [env.Frame], from its first byte until core releases it.
//
// Invariant: it is released once. A second release would put its buffer in the pool twice, and two
// requests would then share memory.
type frame struct {
	conn        *conn
	buffer      *[]byte
	value       any
	cost        int    // counted in conn.held, once the frame is whole
	deliverFunc func() // f.deliver, made once
	// decodedReservation is an empty frame that holds this one's part of the port's decodedBudget.
	decodedReservation *frame

	// The budget's lock guards these. They stay zero for a small frame that fits
	// within connectionReserveBytes.
	grantedBytes int           // bytes taken from the budget
	wantedBytes  int           // bytes that it waits for
	since        time.Time     // when it began to wait, or last got bytes
	granted      chan struct{} // closed when the wait is over
	// budget is where the frame holds or awaits memory, or nil.
	budget *memoryBudget
}

func newFrame(c *conn) *frame {
	f, ok := frames.Get().(*frame)
	if !ok {
		f = &frame{}
		f.deliverFunc = f.deliver
	}
	f.conn = c
	return f
}

// grow moves the first filled bytes to a buffer with room for size.
func (f *frame) grow(size, filled int) {
	buffer := takeBuffer(size)
	if f.buffer != nil {
		copy(*buffer, (*f.buffer)[:filled])
		returnBuffer(f.buffer)
	}
	f.buffer = buffer
}

// deliver hands the frame to its connection's receiver. It runs on the loop.
func (f *frame) deliver() {
	if f.conn.queuedFrames.Add(-1) == maxQueuedFrames-1 {
		f.conn.wakeReader()
	}
	if f.conn.closed {
		f.Release()
	} else {
		f.conn.receiver.Received(f)
	}
}

func (f *frame) Value() any { return f.value }

func (f *frame) Release() {
	c := f.conn
	if c == nil {
		assert.Failf("a frame was released twice")
	}
	if f.buffer != nil {
		returnBuffer(f.buffer)
	}
	if f.budget != nil {
		f.budget.release(f)
	}
	if f.decodedReservation != nil {
		f.decodedReservation.Release()
	}
	c.heldBytes.Add(int64(-f.cost))
	c.wakeReader()
	*f = frame{deliverFunc: f.deliverFunc}
	frames.Put(f)
}
