package tcp

import (
	"time"
)

// Limits bounds what other processes can make a node hold.
type Limits struct {
	// Connections is how many clients are kept open. One more is closed at once.
	// ConnectionsPerHost is the same for one address, unless it is zero.
	Connections, ConnectionsPerHost int
	// ConnectionsRemedy tells an operator how to raise Connections.
	ConnectionsRemedy string
	// PeerConnections is the same for the peer port.
	PeerConnections int
	// PortBytes bounds the frames that are being read or that core holds, for
	// clients and again for peers. One frame at a time may go beyond it.
	PortBytes int
	// DecodedBytes is the same for the frames' decoded form, which can be many times larger.
	DecodedBytes int
	// ReplyBytes bounds the replies that clients have yet to read. Beyond it, the clients that have been
	// behind for longest are disconnected.
	ReplyBytes int
	// ConnectionBytes is what a connection may hold and still start another frame.
	ConnectionBytes int
	// Idle is how long a client may neither send nor read a byte, unless it is waiting for a reply. Zero is for ever.
	Idle time.Duration
	// HalfRead is how long a sender may fall silent in the middle of a frame.
	HalfRead time.Duration
	// Handshake is how long TLS may take to begin.
	Handshake time.Duration
	// MemoryWait is how long a reader waits for memory. Then the connections that have held theirs for as
	// long are closed.
	MemoryWait time.Duration
}

// DefaultLimits suits a node that has the process to itself.
func DefaultLimits() Limits {
	return Limits{
		PeerConnections: 2000,   // room for a hundred nodes, each with all its links
		Connections:     20_000, // twice what a large deployment brings to a node
		DecodedBytes:    64 << 20,
		ReplyBytes:      64 << 20, // records are sent from their files, and do not count
		Handshake:       10 * time.Second,
		PortBytes:       128 << 20, // over a tenth of a second of the fastest disk
		ConnectionBytes: 16 << 20,  // clients keep five requests of 1 MiB in flight
		Idle:            10 * time.Minute,
		HalfRead:        30 * time.Second, // by then the client has given the request up
		MemoryWait:      5 * time.Second,  // well inside a client's time-out
	}
}

const (
	// readAhead is each connection's read buffer. A small request arrives in one
	// read, and 10,000 idle connections hold 40 MiB.
	readAhead = 4 << 10
	// connectionReserveBytes is what a connection may hold without asking the port's budget.
	connectionReserveBytes = 10 << 10
	// frameOverhead is charged on top of each buffer, for the decoded value. It
	// also bounds the number of tiny frames in flight.
	frameOverhead = 512
	// negligibleDecodedBytes is a decoded size too small to be worth taking the budget's lock for.
	negligibleDecodedBytes = 2 << 10
	// initialFrameBuffer is the buffer that a new connection gets for a large frame.
	initialFrameBuffer = 16 << 10
	// maxQueuedFrames is how many of one connection's frames may wait for the loop. It bounds how many
	// requests a flood can put ahead of another client's.
	maxQueuedFrames = 256
	// peerConnectionsPerHost is how many connections to the peer port one host may have.
	peerConnectionsPerHost = 500
	// handshakeBytes is the most that is read for a TLS handshake: a chain of ten certificates.
	handshakeBytes = 32 << 10

	// copyBelow is the size under which copying a section into the write buffer
	// is cheaper than a sendfile call and a packet of its own.
	copyBelow = 16 << 10
	// directBytes is the most that the loop copies or sends itself, for one
	// connection in one turn.
	directBytes = 128 << 10
	// copyBytes is how much of a section is read at a time, where sendfile cannot be used.
	copyBytes = 64 << 10
	// congestedBytes of queued memory make a connection congested.
	congestedBytes = 512 << 10
	// A queued section takes no memory, but keeps a file from being freed. It counts as its
	// length divided by sectionDiscount, so that a few full fetches may queue.
	sectionDiscount = 16
	// fileSenders bounds the threads that can wait for the disk inside sendfile.
	fileSenders = 64

	// dialTimeout leaves room for two lost SYN packets.
	dialTimeout = 5 * time.Second
	// closeLinger is how long a closed connection tries to send what is queued.
	closeLinger = time.Second
	// acceptPause is the wait after accept fails, mostly for lack of descriptors.
	acceptPause = 50 * time.Millisecond
	// warnInterval keeps a flood of connections from becoming a flood of log lines.
	warnInterval = time.Minute
)
