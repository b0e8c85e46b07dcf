package load

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps precisely. On Linux an idle Go program wakes from time.Sleep up
// to a millisecond late, which is more than the latency that is to be measured.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() (*alarm, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	return &alarm{descriptor, os.NewFile(uintptr(descriptor), "alarm")}, nil
}

func (a *alarm) sleepUntil(due time.Time) error {
	wait := time.Until(due)
	if wait <= 0 {
		return nil
	}
	if err := unix.TimerfdSettime(a.descriptor, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expiries [8]byte
	_, err := a.file.Read(expiries[:])
	return err
}

func (a *alarm) close() { _ = a.file.Close() }
