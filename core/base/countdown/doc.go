// Package countdown waits for several answers, as sync.WaitGroup does, but on the
// event loop: nothing blocks, and whoever brings the last answer goes on with the work.
//
// An answer may come before the function that asked for it has returned, as when a
// partition fails at once. A plain counter would then reach zero while other parts are
// still to be started. So every count includes one for the code that starts the parts,
// which calls Done when it has started them all. With no parts, that call is the last.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package countdown
