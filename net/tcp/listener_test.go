package tcp

import (
	"crypto/tls"
	"net"
	"testing"
	"time"

	"quipu/core/env"
)

func TestASecondListenerHasItsOwnIndexTLSAndLimit(t *testing.T) {
	r, config := newEncryptedRig(t, nil)
	dial := func() net.Conn {
		client, err := net.Dial("tcp", r.ports[env.ClientPort].listeners[1].Addr().String())
		r.must(err)
		r.must(client.SetDeadline(time.Now().Add(hung)))
		r.Cleanup(func() { _ = client.Close() })
		return client
	}
	carries := func(client net.Conn, listener int) {
		frame := makeFrame(plainKind, 100)
		r.send(client, frame)
		e := next(r, r.accepted)
		r.receive(e, frame).Release()
		if got := e.Conn.(env.ListenerConn).Listener(); got != listener {
			t.Errorf("a connection to listener %d came by %d", listener, got)
		}
	}
	plain := dial()
	carries(plain, 1)
	carries(tls.Client(dial(), config), 1)
	r.expectAll(dial(), nil) // one too many
	carries(tls.Client(r.dialRaw(env.ClientPort), config), 0)

	r.must(plain.Close())
	r.await("room at the listener", func() bool {
		counts := &r.ports[env.ClientPort].connections
		counts.mu.Lock()
		defer counts.mu.Unlock()
		return counts.total == 2
	})
	dial() // which says nothing, and must not keep the network from closing
}
