// Package web is a node's HTTP port: /metrics, /healthz, /readyz and the console.
//
// Every request has its Host header and its method checked, by net/httpport. All but the two probes
// then log in if the node authenticates, and wait for a semaphore. A reply is built in memory
// under the semaphore and sent after its release, so a slow reader blocks no other request.
package web
