package env

// Port is one of the two kinds of place at which a node is called. The client port has a socket for each
// listener: see [ListenerConn].
type Port uint8

// The ports. A lone node has no peer port.
const (
	ClientPort Port = iota
	PeerPort
)

// Network carries frames over ordered byte streams. A frame is a four-byte
// big-endian length and then that many bytes, of which the first two are its
// kind: in Kafka's protocol, the API key.
type Network interface {
	// Accept starts taking connections at a port. Callers that came earlier
	// have been kept waiting.
	Accept(port Port, protocol Protocol, accept func(Conn) Receiver)
	// Dial opens a connection to another node's peer port. It can be written to
	// at once. If nobody answers, the receiver hears Closed.
	Dial(address string, protocol Protocol, receiver Receiver) Conn
}

// Protocol is the work on incoming frames that needs no state. The transport
// may call it off the loop, from many goroutines at once.
type Protocol interface {
	// Limit is the largest length allowed for a frame of this kind. A longer
	// frame closes its connection before any memory is set aside for it.
	Limit(kind uint16) int
	// Decode turns a frame, without its length, into the value that the
	// receiver gets. The value may point into the frame, and Decode may change
	// the frame's bytes. An error closes the connection.
	Decode(frame []byte) (any, error)
}

// Frame is a decoded frame that still holds its pooled buffer.
type Frame interface {
	// Value is what [Protocol.Decode] made of the frame.
	Value() any
	// Release gives the buffer back, and its share of the bytes allowed in
	// flight. Call it exactly once, when nothing points into the frame.
	Release()
}

// Receiver hears what happens on one connection.
type Receiver interface {
	// Received hands over the next frame.
	Received(Frame)
	// Drained says that a connection which was congested no longer is.
	Drained()
	// Closed is the last call, and comes only if the connection was not closed
	// from this side.
	Closed(Cause)
}

// Cause is why a connection ended.
type Cause uint8

// The causes. Refused is the only one that says anything about the other
// process, and even that may be a firewall talking.
const (
	// Reset: the other side closed the connection, or it broke.
	Reset Cause = iota
	// Refused: a dial reached the machine, and nothing listened there.
	Refused
	// TimedOut: a dial or a half-read frame took too long.
	TimedOut
	// Malformed: a frame was over its limit, or could not be decoded.
	Malformed
)

func (c Cause) String() string {
	return [...]string{"reset", "refused", "timed out", "malformed"}[c]
}

// Conn is the sending side of a connection. What one turn of the loop writes
// leaves together. The caller writes each frame's length itself, and whole
// frames within one turn. Writes to a closed connection are dropped.
type Conn interface {
	// Write queues a copy of p.
	Write(p []byte)
	// WriteSection queues part of a file, and takes over the section's
	// reference to it. The bytes may be read at any time until they arrive.
	WriteSection(Section)
	// Congested reports that much is queued and the other side is not taking
	// it. Writes still work; a polite sender waits for Drained.
	Congested() bool
	// Pause stops or resumes reading. Frames already read may still arrive.
	Pause(paused bool)
	// Close ends the connection after a brief try at sending what is queued.
	// The receiver hears nothing more.
	Close()
	// LocalAddress is the host and port at which the other side reached us.
	LocalAddress() string
	// RemoteAddress is the other side's host and port.
	RemoteAddress() string
}
