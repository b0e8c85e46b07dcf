//go:build !linux

package osdisk

// syncData leaves the choice to Go. On macOS that is F_FULLFSYNC, since a plain
// fsync there stops at the drive's cache.
func (f *file) syncData() error { return toEnvError(f.handle.Sync()) }
