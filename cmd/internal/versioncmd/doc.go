// Package versioncmd is `quipu version`. It prints what Go recorded of the build.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package versioncmd
