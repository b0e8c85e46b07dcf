package simtest

import (
	"fmt"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"quipu/sim/cluster"
)

const (
	// watchInterval is how often, in real time, the bubble's clock is looked at. Stalls are counted in
	// looks and not in seconds, so that a debugger or a busy machine, which stop the watcher too, cause none.
	watchInterval = 250 * time.Millisecond
	// A clock that stands still is stuck after blockedLooks if no goroutine could run, and after busyLooks anyhow.
	blockedLooks = 8
	busyLooks    = 80
	// shownGoroutines and shownFrames bound the stacks in a message.
	shownGoroutines = 4
	shownFrames     = 10

	dialAdvice = "Give every client the cluster's dialer, as in kgo.Dialer(c.Dial)."
)

// watch waits for the bubble to finish, and gives the reason if it must be abandoned or has left goroutines.
func (r *seedRun) watch(finished <-chan struct{}) (problem string) {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	var steps int64
	var stalled, blocked int
	for {
		select {
		case problem = <-r.problems:
			return problem
		case <-finished:
			if len(r.problems) > 0 {
				return <-r.problems
			}
			return ""
		case <-tick.C:
		}
		if now := r.steps.Load(); now != steps {
			steps, stalled, blocked = now, 0, 0
			continue
		}
		if stalled++; r.working.Load() {
			if blocked = 0; stalled >= busyLooks {
				return "the simulated cluster is spinning, which is a bug in Quipu"
			}
			continue
		}
		all := r.goroutines()
		if busy := all.filter(goroutine.isBusy); len(busy) > 0 {
			if blocked = 0; stalled >= busyLooks {
				return fmt.Sprintf("virtual time has stood still for %v, because a goroutine never waits. "+
					"Put a time.Sleep in a loop that polls, and do long computations before Explore.%s", busyLooks*watchInterval, busy)
			}
		} else if blocked++; blocked >= blockedLooks {
			return diagnose(all)
		}
	}
}

// diagnose says why a bubble's clock stands still although no goroutine can run.
func diagnose(all goroutines) string {
	const stuck = "virtual time stands still, because a goroutine waits "
	if sockets := all.filter(func(g goroutine) bool { return g.state == "IO wait" }); len(sockets) > 0 {
		return fmt.Sprint(stuck, "on a real socket or pipe. ", dialAdvice, " Replace other servers, such as a database, with fakes in memory.", sockets)
	}
	if locks := all.filter(goroutine.waitsForMutex); len(locks) > 0 {
		advice := "Do not hold one across a request or a sleep: a channel with room for one value can take its place."
		switch stack := locks[0].stack; {
		case strings.Contains(stack, "/sarama."):
			advice = "sarama holds one while it waits for a broker, so it cannot run in virtual time: test it with nodetest."
		case strings.Contains(stack, "/kafka-go."):
			advice = "kafka-go holds one while it waits for a group's coordinator: test a Reader that has a GroupID with nodetest."
		case !slices.Contains(strings.Split(buildSetting("-tags"), ","), "synctests"):
			advice = "Run `go test -tags synctests`, which franz-go needs. If the mutex is your own, do not hold it across a request or a sleep."
		}
		return fmt.Sprint(stuck, "for a sync.Mutex. ", advice, locks)
	}
	return fmt.Sprint(stuck, "for something from outside the seed's bubble. Make every channel, context, timer and client inside "+
		"the function that Explore runs, and use that function's t.", all.filter(func(g goroutine) bool { return !g.isDurable() }))
}

// recoverLeak turns synctest's panic about goroutines that outlive their bubble into advice.
func (r *seedRun) recoverLeak() {
	value := recover()
	if err, ok := value.(error); ok && strings.HasPrefix(err.Error(), "deadlock:") {
		r.abandon(fmt.Sprint("goroutines are left after the seed's end. Close every client, as in `defer client.Close()`, "+
			"and end every goroutine that the test starts, as with t.Context().", r.goroutines()))
	} else if value != nil {
		panic(value)
	}
}

// goroutine is one entry of a goroutine dump.
type goroutine struct{ state, stack string }

type goroutines []goroutine

var goroutineHeader = regexp.MustCompile(`^goroutine [^\[]*\[([^,\]]*)[^\n]*?(synctest bubble \d+)`)

// currentBubble names the calling goroutine's bubble.
func currentBubble() string {
	header := make([]byte, 256)
	if match := goroutineHeader.FindSubmatch(header[:runtime.Stack(header, false)]); match != nil {
		return string(match[2])
	}
	return ""
}

// goroutines lists those of the seed's bubble.
func (r *seedRun) goroutines() (found goroutines) {
	var dump []byte
	for size := 1 << 20; len(dump) == cap(dump); size *= 4 {
		dump = make([]byte, size)
		dump = dump[:runtime.Stack(dump, true)]
	}
	for stack := range strings.SplitSeq(string(dump), "\n\n") {
		if match := goroutineHeader.FindStringSubmatch(stack); match != nil && match[2] == r.bubble.Load() {
			found = append(found, goroutine{match[1], strings.TrimSpace(stack)})
		}
	}
	return found
}

// isDurable reports whether the goroutine waits in a way that lets virtual time advance.
func (g goroutine) isDurable() bool { return strings.Contains(g.state, "(durable)") }

func (g goroutine) waitsForMutex() bool { return strings.Contains(g.state, "Mutex.") }

// isBusy reports whether the goroutine runs, or will without another's help.
func (g goroutine) isBusy() bool {
	return !g.isDurable() && !g.waitsForMutex() &&
		!slices.Contains([]string{"IO wait", "chan receive", "chan send", "select", "sync.WaitGroup.Wait"}, g.state)
}

func (all goroutines) filter(keep func(goroutine) bool) goroutines {
	return slices.DeleteFunc(slices.Clone(all), func(g goroutine) bool { return !keep(g) })
}

// String gives the tops of the first few stacks, and where each goroutine was started.
func (all goroutines) String() string {
	var text strings.Builder
	for _, g := range all[:min(len(all), shownGoroutines)] {
		lines := strings.Split(g.stack, "\n")
		if top := 1 + 2*shownFrames; len(lines) > top+2 {
			lines = slices.Concat(lines[:top], []string{"..."}, lines[len(lines)-2:])
		}
		text.WriteString("\n\n" + strings.Join(lines, "\n"))
	}
	if len(all) > shownGoroutines {
		fmt.Fprintf(&text, "\n\nand %d more", len(all)-shownGoroutines)
	}
	return text.String() + "\n"
}

// silent has loopback ports that listen and never answer, for as long as the process lives.
var silent struct {
	sync.Mutex
	listeners []net.Listener
}

// silentAddresses gives the addresses for [Cluster.Addrs]. A client that lacks the cluster's dialer waits
// there on a real socket, which the watcher can name. With a node's simulated name it would ask the real DNS,
// and with a port that is closed it would only retry.
func silentAddresses(nodes int) (addresses []string) {
	silent.Lock()
	defer silent.Unlock()
	for i := range nodes {
		if i == len(silent.listeners) {
			if listener, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
				silent.listeners = append(silent.listeners, listener)
			}
		}
		if i < len(silent.listeners) {
			addresses = append(addresses, silent.listeners[i].Addr().String())
		} else { // a sandbox that allows no socket
			addresses = append(addresses, cluster.HostName(i+1)+":9092")
		}
	}
	return addresses
}
