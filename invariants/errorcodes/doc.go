// Package errorcodes checks that a response carries only error codes that real clients
// expect at its API and version.
//
// A code that Kafka calls retriable is not therefore retried: each client has its own list
// for each API, and takes the rest for fatal. A broker that answers with a reasonable code
// from outside that list ends the application. The simulator's own client is more forgiving,
// so without this check no run would show that.
package errorcodes
