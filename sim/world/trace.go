package world

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"
)

// TraceEntry is one line of a run's trace.
type TraceEntry struct {
	At time.Duration
	// Who is a machine, a client, or a part of the simulator.
	Who  string
	Text string
}

func (e TraceEntry) String() string {
	return fmt.Sprintf("%11.6f  %-10s %s", e.At.Seconds(), e.Who, e.Text)
}

// OnTrace has f called with every line from Tracef, and every line that a process logs.
// Being traced does not change a run.
func (w *World) OnTrace(f func(TraceEntry)) { w.onTrace = f }

// OnLog has f called with every line that a process logs, but for the attributes that its logger adds to all.
func (w *World) OnLog(f func(machine *Machine, line slog.Record)) { w.onLog = f }

// Tracing reports whether anybody reads the trace, so that costly lines can be skipped.
func (w *World) Tracing() bool { return w.onTrace != nil }

// Tracef adds a line to the trace.
func (w *World) Tracef(who, format string, args ...any) {
	if w.Tracing() {
		w.onTrace(TraceEntry{At: w.now, Who: who, Text: fmt.Sprintf(format, args...)})
	}
}

// logHandler turns a process's log into lines of the trace.
type logHandler struct {
	process *process
	// attributes is the text of those added with With, and group the prefix of further keys.
	attributes, group string
}

func (h *logHandler) Enabled(context.Context, slog.Level) bool {
	return (h.process.world.Tracing() || h.process.world.onLog != nil) && !h.process.dead
}

func (h *logHandler) Handle(_ context.Context, r slog.Record) error {
	if w := h.process.world; w.onLog != nil {
		if w.onLog(h.process.machine, r); !w.Tracing() {
			return nil
		}
	}
	var text strings.Builder
	r.Attrs(func(a slog.Attr) bool {
		text.WriteString(h.format(a))
		return true
	})
	h.process.world.Tracef(h.process.machine.name, "%s %s%s%s", r.Level, r.Message, h.attributes, &text)
	return nil
}

func (h *logHandler) format(a slog.Attr) string {
	return " " + h.group + a.Key + "=" + a.Value.Resolve().String()
}

func (h *logHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	with := *h
	for _, a := range attributes {
		with.attributes += h.format(a)
	}
	return &with
}

func (h *logHandler) WithGroup(name string) slog.Handler {
	return &logHandler{process: h.process, attributes: h.attributes, group: h.group + name + "."}
}
