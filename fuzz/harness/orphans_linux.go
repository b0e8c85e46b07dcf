package harness

import "syscall"

// childAttributes has the kernel kill a child if the tests die without cleaning up.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
