//go:build !linux

package tcp

import (
	"golang.org/x/sys/unix"

	"quipu/core/env"
)

func sendBytes(descriptor int, p []byte, _ bool) (int, error) { return unix.Write(descriptor, p) }

func receiveBytes(descriptor int, p []byte) (int, error) { return unix.Read(descriptor, p) }

// readCached never succeeds: only Linux has a read that promises not to wait.
func readCached(env.Section, []byte) bool { return false }
