// Package auth has the pure parts of security: credentials, the SCRAM
// exchange, and Kafka's model of ACLs. It holds no connection and no clock.
// Package access applies it to requests.
//
// A node never stores a password. It keeps the two keys that SCRAM derives from
// one, and checks a PLAIN login by deriving them again.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package auth
