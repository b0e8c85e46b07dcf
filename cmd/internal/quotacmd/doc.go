// Package quotacmd is `quipu quota`: set, remove, list and describe.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package quotacmd
