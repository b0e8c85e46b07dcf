// Package tcp is [env.Network] on real sockets.
//
// # Reading
//
// Each connection has one goroutine, its reader. It reads a frame into a pooled
// buffer, decodes it, and posts it to the loop. Checksums and decompression so
// spread over the cores, and a batch goes to its file from the buffer that it
// was read into.
//
// # Writing
//
// What a turn of the loop writes to a connection is gathered, and at the end of
// the turn the loop itself offers it to the socket, in one call that cannot
// block. Nearly always the socket takes it all, and a reply has cost one system
// call and no hand-off. Only what is left over, or is a large section of a file,
// goes to a writer goroutine, which lives for as long as it has work and sends
// sections with sendfile.
//
// # Memory
//
// A reader reserves memory from its port's budget (queued.max.request.bytes) before it
// fills a buffer. When there is none it stops reading, and TCP's flow control slows
// the sender. Four things keep that bound from causing a deadlock or starvation:
//
//   - Peers have a budget apart from clients, and each connection has a little
//     of its own for small frames. A flood of produces delays no heartbeat.
//   - A buffer grows as bytes arrive. Announcing a huge frame reserves little.
//   - Half-read frames could use up the budget and all wait for more. So one
//     frame at a time may overdraw it, and that one can always be finished.
//   - When a reader has waited long, the connections that have held memory
//     for as long are closed, whether the sender stalled or core holds
//     the frame, as it does for a delayed fetch.
//
// A second budget covers the frames' decoded form, which can be far larger. Replies
// that clients do not read have a bound too: see slowclients.go.
//
// # Before authentication
//
// Where the protocol is an [env.PreAuthLimiter], a connection's frames are small and
// read one at a time until it has authenticated.
//
// # TLS
//
// TLS, in tls.go, sits inside the socket and changes nothing above it, except that
// sections are copied and not sent with sendfile.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package tcp
