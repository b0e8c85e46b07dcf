package world

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"quipu/core/base/assert"
	"quipu/core/env"
	"quipu/disk/simdisk"
	"quipu/net/simnet"
)

// Machine is a computer that runs one process at a time.
type Machine struct {
	// TurnTime is about how long a turn of the loop takes.
	TurnTime time.Duration
	// DiskTime is about how long a file operation takes. An fsync takes ten times that.
	DiskTime time.Duration
	// SyncTime, unless it is zero, is exactly how long an fsync takes.
	SyncTime time.Duration
	// DiskFrozen makes whatever would change the disk wait for RestoreDisk. Reads still work.
	DiskFrozen bool
	// AfterTurn, unless nil, is called after each turn, when the process is at rest.
	AfterTurn func()

	world    *World
	name     string
	rand     *rand.Rand
	disk     *simdisk.Disk
	host     *simnet.Host
	wallSkew time.Duration
	// process is nil while the machine is down.
	process *process
}

// AddMachine adds a machine with an empty disk and no process. Its name is its host name.
func (w *World) AddMachine(name string) *Machine {
	return &Machine{
		TurnTime: 30 * time.Microsecond, DiskTime: 100 * time.Microsecond,
		world: w, name: name, rand: w.Rand("machine " + name),
		disk: simdisk.New(w.Rand("disk " + name)), host: w.network.Host(name),
	}
}

// Name is the machine's host name.
func (m *Machine) Name() string { return m.name }

// Address is where one of the machine's ports is dialed.
func (m *Machine) Address(port env.Port) string { return m.host.Address(port) }

// Disk is the machine's disk, for faults and for looking at.
func (m *Machine) Disk() *simdisk.Disk { return m.disk }

// Up reports whether a process is running, paused or not.
func (m *Machine) Up() bool { return m.process != nil }

// LendsFiles reports whether a job of the running process, or a packet on its way, may hold one of its files.
func (m *Machine) LendsFiles() bool {
	return m.process.unfinishedJobs > 0 || m.host.SectionsInFlight() > 0
}

// Boot starts a process, and gives it its surroundings.
func (m *Machine) Boot() env.Env {
	if m.Up() {
		assert.Failf("a machine runs one process at a time, and %s is booted while it is up", m.name)
	}
	p := newProcess(m)
	m.process = p
	return env.Env{
		Clock: p, Disk: p, Network: p.stack,
		Rand: m.world.Rand("process " + m.name),
		Log:  slog.New(&logHandler{process: p}),
	}
}

// Do runs f on the loop of the running process, if there is one.
func (m *Machine) Do(f func()) {
	if m.Up() {
		m.process.Post(f)
	}
}

// UnreleasedFrames counts the frames that the running process has not released.
func (m *Machine) UnreleasedFrames() int {
	if !m.Up() {
		return 0
	}
	return m.process.stack.Frames()
}

// Crash ends the process at once, as SIGKILL does. The disk's cache survives.
// It may be called from within the process, whose further effects are dropped.
func (m *Machine) Crash() {
	m.disk.Crash()
	m.host.Crash()
	m.endProcess()
}

// PowerOff ends the process, silences the host and loses unsynced data. It
// loses that too if the process had ended earlier.
func (m *Machine) PowerOff() {
	m.disk.PowerOff()
	m.host.PowerOff()
	m.endProcess()
}

func (m *Machine) endProcess() {
	if p := m.process; p != nil {
		m.process = nil
		p.end()
	}
}

// Pause freezes the process and its jobs for d, as SIGSTOP does. Its kernel
// goes on taking connections and packets.
func (m *Machine) Pause(d time.Duration) {
	if m.Up() {
		m.process.pausedUntil = max(m.process.pausedUntil, m.world.timeAfter(d))
	}
}

// ShiftWall moves the machine's time of day, either way.
func (m *Machine) ShiftWall(d time.Duration) { m.wallSkew += d }

// Wall is the machine's time of day in Unix milliseconds.
func (m *Machine) Wall() int64 { return m.world.Wall() + m.wallSkew.Milliseconds() }

// RestoreDisk sets DiskTime, clears DiskFrozen, and cuts short the operations that began while it was slower.
func (m *Machine) RestoreDisk(usual time.Duration) {
	slow := m.DiskTime > usual || m.DiskFrozen
	if m.DiskTime, m.DiskFrozen = usual, false; !slow || !m.Up() {
		return
	}
	for _, j := range m.process.jobs {
		if j.due > m.world.timeAfter(2*usual) {
			m.process.resumeJobAfter(j, jitter(m.rand, usual))
		}
	}
}
