// Package wire is the client port: it turns frames into Kafka requests, gives
// each to its handler, and sends the replies back in order.
//
// Kafka's protocol promises that a connection's requests take effect, and are
// answered, in the order sent. The plain way to keep that promise is to run one
// at a time, and most APIs are run so. But a produce spends most of its life
// waiting for followers, and the next one need not wait with it. So an API may be
// pipelined: once such a call has had its effect, its handler calls
// [Call.LetNextStart], and a pipelined call behind it may start. Replies still leave in order.
//
// A request is decoded off the loop (api.go), queued on its connection (connection.go),
// checked if the node has an [Authenticator] (authenticator.go), slowed if its client is over
// a quota (throttle.go), and given to its handler as a [Call] (call.go). The table of APIs itself
// is in core/apis.go.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package wire
