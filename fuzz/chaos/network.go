package chaos

import (
	"encoding/binary"
	"io"
	"net"
	"sync"

	"quipu/core/base/codec"
	"quipu/core/cluster/peer"
)

// clients stands for all of them, where a node's id would.
const clients = 0

// A way is one direction of a link.
type way struct{ from, to int32 }

// A network carries every connection to a node. A way that is cut holds its bytes,
// and delivers them when it heals, as TCP would. So a cut is silent, and a request
// that was given up long ago may still arrive.
type network struct {
	mutex  sync.Mutex
	healed *sync.Cond
	held   map[way]bool
	// open has the dialler's end of each connection.
	open     map[net.Conn]way
	carriers sync.WaitGroup
}

func newNetwork() *network {
	n := &network{held: map[way]bool{}, open: map[net.Conn]way{}}
	n.healed = sync.NewCond(&n.mutex)
	return n
}

func (n *network) cut(ways ...way) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, w := range ways {
		n.held[w] = true
	}
}

func (n *network) heal() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	clear(n.held)
	n.healed.Broadcast()
}

// reset breaks the connections that a node has now.
func (n *network) reset(node int32) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for conn, w := range n.open {
		if w.from == node || w.to == node {
			_ = conn.Close() // its carrier closes the other end
		}
	}
}

func (n *network) await(w way) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for n.held[w] {
		n.healed.Wait()
	}
}

// A gate is the address under which others know one of a node's ports.
type gate struct {
	*network
	node        int32
	front, back string
	forPeers    bool
	listener    net.Listener
}

func (g *gate) listen() (err error) {
	if g.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp", g.front)
	if err != nil {
		return err
	}
	g.listener = listener
	g.carriers.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			g.carriers.Go(func() { g.serve(conn) })
		}
	})
	return nil
}

// refuse makes dials fail as they do at a dead process, which nodes take as a hint.
func (g *gate) refuse() {
	if g.listener != nil {
		_ = g.listener.Close()
		g.listener = nil
	}
}

func (g *gate) serve(dialler net.Conn) {
	defer func() { _ = dialler.Close() }()
	in, greeting := way{clients, g.node}, []byte(nil)
	if g.forPeers {
		var err error
		if in.from, greeting, err = readGreeting(dialler); err != nil {
			return
		}
	}
	g.track(dialler, in)
	defer g.untrack(dialler)
	g.await(in)
	node, err := net.Dial("tcp", g.back)
	if err != nil {
		return
	}
	if _, err := node.Write(greeting); err == nil {
		g.carriers.Go(func() { g.carry(way{in.to, in.from}, node, dialler) })
	}
	g.carry(in, dialler, node)
}

func (n *network) track(conn net.Conn, w way) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.open[conn] = w
}

func (n *network) untrack(conn net.Conn) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	delete(n.open, conn)
}

// carry copies one direction. The news of its end waits out a cut too.
func (n *network) carry(w way, from, to net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		size, err := from.Read(buffer)
		n.await(w)
		if _, unsent := to.Write(buffer[:size]); err != nil || unsent != nil {
			return
		}
	}
}

// readGreeting learns who has dialled, which a loopback address does not tell.
func readGreeting(conn net.Conn) (node int32, frame []byte, err error) {
	const lengthBytes, kindBytes = 4, 2
	frame = make([]byte, lengthBytes+kindBytes)
	if _, err := io.ReadFull(conn, frame); err != nil {
		return 0, nil, err
	}
	body, err := io.ReadAll(io.LimitReader(conn, int64(binary.BigEndian.Uint32(frame))-kindBytes))
	var hello peer.Hello
	if err == nil {
		_, err = codec.UnmarshalFirst(body, &hello)
	}
	return int32(hello.Node), append(frame, body...), err
}
