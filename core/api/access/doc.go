// Package access is authentication and authorization: who a client is, and what it may do.
//
// An [Authenticator] finds the principal of every connection, by SASL or by
// the certificate that the transport has checked. Until then a connection can
// only ask for versions and log in. A [TokenVerifier] checks tokens off the loop,
// but when a session ends is decided here (lifetime.go).
//
// After that, each row of the table of APIs has a rule from this package, which
// runs before the handler. Kafka refuses a request part by part: a client that
// may read one topic of three gets one answer and two errors. So a rule takes the
// forbidden parts out of the request, and puts their errors into the reply; or
// it leaves the request alone, and takes out of the reply what the caller must
// not see. Handlers know nothing of this, and a denial never tells whether the
// thing exists.
//
// Produce and Fetch are the exceptions. They already go through their partitions
// one by one, and a fetch session names a partition only once, so they ask the
// [auth.Caller] themselves.
//
// A node that does not authenticate has no Authenticator, and runs none of this.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package access
