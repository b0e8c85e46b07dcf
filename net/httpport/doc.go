// Package httpport serves a read-only HTTP port with the guards that every page of Quipu's
// needs. A node's console and the playground of "quipu learn --web" are both behind it.
//
// A request reaches the handler only if it is a GET or a HEAD, and calls the port by a known name.
// Every reply forbids the browser to load anything from elsewhere, to run inline scripts,
// and to show it in a frame. Connections, headers and times are bounded.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package httpport
