package wire

// OnDisconnect runs f once the call's connection has closed and all of its calls have ended, unless
// cancel is called first. It is for state that lasts as long as a connection, and so outlives the call.
func (c *Call) OnDisconnect(f func()) (cancel func()) {
	conn, ok := c.connection.(*connection)
	if !ok {
		return func() {}
	}
	hook := conn.onDisconnect.PushBack(f)
	return func() { conn.onDisconnect.Remove(hook) }
}

// maybeRunDisconnectHooks waits for the calls, since a client may send its last requests and hang up at once.
func (c *connection) maybeRunDisconnectHooks() {
	if !c.closed || len(c.calls) > 0 || c.onDisconnect.Len() == 0 {
		return
	}
	c.server.clock.Soon(func() {
		for c.onDisconnect.Len() > 0 {
			c.onDisconnect.Remove(c.onDisconnect.Front()).(func())()
		}
	})
}
