package world

import (
	"fmt"
	"hash/crc32"
	"hash/fnv"
	"log/slog"
	"math/rand/v2"
	"time"

	"quipu/net/simnet"
)

// Epoch is the wall time at which a world begins unless [World.SetWall] says otherwise, in Unix milliseconds.
const Epoch int64 = 1_700_000_000_000

// World is one simulation. It must be used from one goroutine, and closed.
type World struct {
	seed       uint64
	epoch      int64
	now        time.Duration
	queue      eventQueue
	events     int64
	hash       uint64
	streams    map[string]*rand.Rand
	network    *simnet.Network
	onTrace    func(TraceEntry)
	onLog      func(*Machine, slog.Record)
	coroutines coroutinePool
	clients    map[string]*clientHost
}

// New makes an empty world.
func New(seed uint64) *World {
	w := &World{seed: seed, epoch: Epoch, streams: map[string]*rand.Rand{}, clients: map[string]*clientHost{}}
	w.network = simnet.New(w)
	return w
}

// Close ends every job and task. No goroutine is left afterwards.
func (w *World) Close() { w.coroutines.close() }

// Network is what joins the machines and tasks.
func (w *World) Network() *simnet.Network { return w.network }

// Now is the time since the world began.
func (w *World) Now() time.Duration { return w.now }

// Wall is the true time of day in Unix milliseconds. A machine's may differ.
func (w *World) Wall() int64 { return w.epoch + w.now.Milliseconds() }

// SetWall sets the true time of day, for a world that must agree with a clock outside it.
func (w *World) SetWall(unixMilli int64) { w.epoch = unixMilli - w.now.Milliseconds() }

// NextEvent is when the next event is due, as a time since the world began. With none, that is a century from now.
func (w *World) NextEvent() time.Duration {
	if len(w.queue.events) == 0 {
		return w.timeAfter(forever)
	}
	return w.queue.events[0].at
}

// After runs f once d has passed, outside any process.
func (w *World) After(d time.Duration, f func()) { w.queue.push(w.timeAfter(d), f) }

// forever is as far ahead as an event can lie: a century, which cannot overflow.
const forever = 100 * 365 * 24 * time.Hour

func (w *World) timeAfter(d time.Duration) time.Duration { return w.now + min(max(d, 0), forever) }

// Rand gives the random stream of that name, which depends on nothing but the
// name and the seed.
func (w *World) Rand(name string) *rand.Rand {
	if w.streams[name] == nil {
		w.streams[name] = Stream(w.seed, name)
	}
	return w.streams[name]
}

// Stream makes the random stream for a seed and a name.
func Stream(seed uint64, name string) *rand.Rand {
	h := fnv.New64a()
	_, _ = h.Write([]byte(name)) // A hash never fails.
	return rand.New(rand.NewPCG(mix(0, seed), mix(seed, h.Sum64())))
}

// RunFor lets d pass.
func (w *World) RunFor(d time.Duration) { w.RunUntil(func() bool { return false }, d) }

// RunUntil runs events until done reports true, which it is asked after each,
// or until limit has passed. It returns done's last answer.
func (w *World) RunUntil(done func() bool, limit time.Duration) bool {
	end := w.timeAfter(limit)
	for !done() {
		if len(w.queue.events) == 0 || w.queue.events[0].at > end {
			w.now = end
			return done()
		}
		next := w.queue.pop()
		w.now = next.at
		w.events++
		w.hash = mix(w.hash, uint64(next.at))
		next.run()
	}
	return true
}

// Events counts the events that have run.
func (w *World) Events() int64 { return w.events }

// Hash sums up the run so far: the time of every event, and every byte delivered.
func (w *World) Hash() string { return fmt.Sprintf("%016x", w.hash) }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Digest adds bytes to the hash.
func (w *World) Digest(p []byte) {
	w.hash = mix(w.hash, uint64(len(p))<<32|uint64(crc32.Checksum(p, castagnoli)))
}

// mix stirs a value into a state, with the finalizer of SplitMix64.
func mix(state, value uint64) uint64 {
	x := (state ^ value) + 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// jitter draws a time around usual, and once in a while a much longer one.
func jitter(random *rand.Rand, usual time.Duration) time.Duration {
	if random.IntN(32) == 0 {
		usual *= 20
	}
	return usual/2 + time.Duration(random.Int64N(int64(usual)+1))
}
