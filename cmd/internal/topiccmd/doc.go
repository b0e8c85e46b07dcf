// Package topiccmd is `quipu topic`: create, list, describe, alter, elect and delete.
//
// The broker alone judges names, counts and settings, and its message is what
// the person reads. A command that names several topics tries them all, and
// reports each that failed. One that changes something returns only when the
// other nodes show the change too, so that scripts need no pauses.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package topiccmd
