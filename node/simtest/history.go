package simtest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/sim/cluster"
	"quipu/sim/report"
	"quipu/sim/world"
)

// history keeps a seed's faults in words, and its timeline if a page is wanted.
type history struct {
	world *world.World
	// recorder is nil unless a page is wanted. lanes has a task for each client id, which names its row.
	recorder *report.Recorder
	lanes    map[string]*world.Task

	// mutex guards lines and closed, which are read even when the world is stuck.
	mutex  sync.Mutex
	lines  []string
	closed bool
}

func newHistory(l *loop) *history {
	h := &history{world: l.world}
	if l.run.reportPath != "" {
		h.recorder, h.lanes = report.NewRecorder(), map[string]*world.Task{}
		l.world.OnTrace(h.recorder.RecordTrace)
	}
	return h
}

// History gives the faults so far in words, each with its virtual time. A seed that fails prints them.
func (c *Cluster) History() []string {
	c.history.mutex.Lock()
	defer c.history.mutex.Unlock()
	return slices.Clone(c.history.lines)
}

// add tells of a fault on a node or, with nil, on the program.
func (h *history) add(node *cluster.Node, format string, args ...any) {
	text, now := fmt.Sprintf(format, args...), h.world.Now()
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.closed {
		return
	}
	h.lines = append(h.lines, fmt.Sprintf("%10.3fs  %s", now.Seconds(), text))
	if h.recorder == nil {
		return
	}
	host := programHost
	if node != nil {
		host = node.Name()
		h.recordNode(node)
	}
	h.world.Tracef(report.FaultSource, "%s", text)
	label, _, _ := strings.Cut(text, ";")
	label, _, _ = strings.Cut(label, ", after ")
	h.recorder.RecordFault(host, now, now, label)
}

// close leaves out what happens after the test has ended.
func (h *history) close() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.closed = true
}

// watch puts a node on the timeline after each of its turns.
func (h *history) watch(node *cluster.Node) {
	if h.recorder != nil {
		node.AfterTurn = func() { h.recordNode(node) }
		h.recordNode(node)
	}
}

func (h *history) recordNode(node *cluster.Node) {
	if h.recorder == nil {
		return
	}
	view := node.View()
	if view.Image != nil {
		h.recorder.RecordMetadata(h.world.Now(), new(cluster.Metadata(&view, nil)))
	}
	h.recorder.RecordNode(h.world.Now(), report.Node{
		ID: node.ID, Up: node.Up(), Controller: view.Controller == node.ID, Replicas: cluster.AppendReplicaStates(nil, &view), Storage: node.Storage,
	})
}

// recordRequest puts a request on the timeline, and gives the function to call with its outcome.
func (h *history) recordRequest(client string, node *cluster.Node, request kmsg.Request) func(kmsg.Response, error) {
	if h.recorder == nil {
		return func(kmsg.Response, error) {}
	}
	if h.lanes[client] == nil {
		h.lanes[client] = h.world.Go("client "+client, func(*world.Task) {})
	}
	return h.recorder.RecordRequest(h.lanes[client], node.Address(env.ClientPort), request)
}

// writeTimeline writes the page of a seed that has ended or been abandoned, and gives its path.
func (c *Cluster) writeTimeline(failed bool) (path string, err error) {
	r := c.run
	for tries := 0; !c.loop.mutex.TryLock(); tries++ {
		if time.Sleep(watchInterval); tries == blockedLooks {
			return "", errors.New("the simulated cluster is stuck")
		}
	}
	defer c.loop.mutex.Unlock()
	timeline, err := c.history.recorder.Finish(c.loop.world.Now(), nil)
	if err != nil {
		return "", err
	}
	verdict := "the test passed"
	if failed {
		verdict = "the test failed"
	}
	timeline.Title, timeline.Replay, timeline.Unjudged = r.parent.Name(), r.command(), true
	timeline.Facts = []string{fmt.Sprint("seed ", r.seed), verdict}
	if path, err = filepath.Abs(r.reportPath); err != nil {
		return "", err
	}
	file, err := os.Create(path)
	if err != nil {
		return "", err
	}
	return path, errors.Join(timeline.WriteHTML(file), file.Close())
}
