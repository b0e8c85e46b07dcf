// Package handle reaches a running broker from other goroutines: those of its
// HTTP port, and those of a test.
package handle
