package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"quipu/fuzz/harness"
)

const (
	// diskBytes is far more than a round writes. The image is sparse.
	diskBytes = 1 << 30

	// The ioctl EXT4_IOC_SHUTDOWN, and its flag EXT4_GOING_FLAGS_NOLOGFLUSH: the file
	// system stops at once, and writes neither its journal nor its dirty pages.
	shutdownRequest, withoutFlush = 0x8004587d, 2
)

// A disk is an ext4 file system on a loop device, whose power can be cut.
//
// It is mounted in no folder, and its image has no name. Only this process's
// descriptors hold them, so the kernel frees both however the process ends.
type disk struct {
	device, mount *os.File
}

func newDisk() (*disk, error) {
	image, err := os.CreateTemp("", "quipu-chaos-*.img")
	if err != nil {
		return nil, err
	}
	defer func() { _ = image.Close() }()
	d := new(disk)
	if err = errors.Join(os.Remove(image.Name()), image.Truncate(diskBytes)); err == nil {
		d.device, err = attach(image)
	}
	if err != nil {
		return nil, fmt.Errorf("making a loop device: %w", err)
	}
	if out, failure := exec.Command("mkfs.ext4", "-q", "-b", "4096", d.device.Name()).CombinedOutput(); failure != nil {
		err = fmt.Errorf("mkfs.ext4: %w %s", failure, out)
	} else {
		err = d.mountDevice()
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// attach gives the image a free loop device, which clears itself when it is last closed.
func attach(image *os.File) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()
	for tries := 1; ; tries++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if err == nil {
			return device, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) || tries == 100 { // it is busy if another process took it first
			return nil, err
		}
	}
}

// mountDevice mounts the file system, which replays its journal.
func (d *disk) mountDevice() error {
	context, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return fmt.Errorf("mounting ext4: %w", err)
	}
	defer func() { _ = unix.Close(context) }()
	mount := -1
	if err = errors.Join(unix.FsconfigSetString(context, "source", d.device.Name()), unix.FsconfigCreate(context)); err == nil {
		mount, err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	}
	if err != nil {
		return fmt.Errorf("mounting %s: %w", d.device.Name(), err)
	}
	d.mount = os.NewFile(uintptr(mount), "the mount of "+d.device.Name())
	return nil
}

// path leads this process and its children to the file system, until the next power cut.
func (d *disk) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), d.mount.Fd()) }

// cutPower loses all that the kernel has not written to the device. No file may be open.
func (d *disk) cutPower() error {
	root, err := os.Open(d.path())
	if err != nil {
		return err
	}
	if err := errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), shutdownRequest, withoutFlush), root.Close(), d.mount.Close()); err != nil {
		return fmt.Errorf("shutting down the file system: %w", err)
	}
	// A child that is just starting may hold the old mount for a moment, and a new one
	// would share its dead file system. The device can be opened exclusively once that has gone.
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(time.Millisecond) {
		exclusive, err := os.OpenFile(d.device.Name(), os.O_RDONLY|os.O_EXCL, 0)
		if err == nil {
			_ = exclusive.Close()
			err = d.mountDevice()
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func (d *disk) close() { _, _ = d.mount.Close(), d.device.Close() }
