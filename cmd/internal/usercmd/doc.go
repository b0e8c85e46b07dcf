// Package usercmd is `quipu user`: create, passwd, list and delete.
//
// A password is salted and hashed here, and only the result is sent.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package usercmd
