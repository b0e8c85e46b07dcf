//go:build !linux

package chaos

import "errors"

var errNoLoopDevices = errors.New("only Linux has loop devices")

// A disk cannot be made on this system.
type disk struct{}

func newDisk() (*disk, error) { return nil, errNoLoopDevices }
func (*disk) path() string    { return "" }
func (*disk) cutPower() error { return errNoLoopDevices }
func (*disk) close()          {}
