// Package logcmd is `quipu log`: the commands that work on a data folder's files
// directly, with no node in between.
//
// They read through core/storage/offline. Dump and verify open nothing for writing
// and take no lock, so they work on a backup, or beside a running node.
// Repair takes the folder's lock.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package logcmd
