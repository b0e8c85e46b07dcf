// Package keys reads the files that hold certificates, keys and passwords, and
// makes TLS configurations of them. Nodes and client commands both use it.
//
// No error or log line from here quotes a file's content.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package keys
