package processcmd

import "syscall"

// ownGroup also has the kernel kill the program if the worker dies. That covers the
// moment before the sweeper has heard of it.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
