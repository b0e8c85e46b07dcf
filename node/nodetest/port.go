package nodetest

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
)

// reservePort finds a free loopback port, and returns its address.
//
// On Linux, a socket that is bound to the port and does not listen keeps it until
// the test ends. The node can listen there all the same, callers are refused while
// it is down, and the kernel gives the port to nobody else. Other systems do not
// let the two share it, but are slow to give a port out again.
func reservePort(t testing.TB) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("nodetest: finding a free port: %v", err)
		}
	}
	syscall.ForkLock.RLock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(socket)
	}
	syscall.ForkLock.RUnlock()
	check(err)
	if release := func() { _ = syscall.Close(socket) }; runtime.GOOS == "linux" {
		t.Cleanup(release)
	} else {
		defer release()
	}
	check(syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	check(syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	check(err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}
