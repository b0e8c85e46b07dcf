package auditlog

import (
	"time"

	"quipu/core/api/audit"
)

// window is the time to which the allowances apply.
const window = 10 * time.Second

// allowance bounds the lines of one kind in a window.
type allowance struct{ sources, linesEach int }

// allowances are lowest for refused logins, which anyone who reaches a port can cause.
var allowances = map[audit.Kind]allowance{
	audit.LoginRefused: {sources: 200, linesEach: 20},
	audit.Login:        {sources: 10_000, linesEach: 200},
	audit.SessionEnded: {sources: 10_000, linesEach: 200},
	audit.Denied:       {sources: 1000, linesEach: 200},
	audit.Export:       {sources: 1000, linesEach: 200},
	audit.Change:       {sources: 1000, linesEach: 200},
}

// source is who causes events of a kind. Without a host it stands for all that the window had no room to tell apart.
type source struct {
	kind            audit.Kind
	principal, host string
}

type usage struct{ lines, omitted int }

// limiter counts the events of one window.
type limiter struct {
	used    map[source]*usage
	sources map[audit.Kind]int
}

func newLimiter() limiter { return limiter{map[source]*usage{}, map[audit.Kind]int{}} }

// admit reports whether an event gets its line, and counts it as omitted if not. hasRoom says whether the queue can take it.
func (l limiter) admit(e *audit.Event, hasRoom bool) bool {
	if e.Essential && hasRoom {
		return true
	}
	from, allowed := source{e.Kind, e.Principal, e.Host}, allowances[e.Kind]
	if e.Kind == audit.LoginRefused {
		from.principal = "" // the client chooses it
	}
	if l.used[from] == nil && l.sources[e.Kind] >= allowed.sources {
		from, hasRoom = source{kind: e.Kind}, false
	}
	u := l.used[from]
	if u == nil {
		u = &usage{}
		l.used[from] = u
		l.sources[e.Kind]++
	}
	if hasRoom && u.lines < allowed.linesEach {
		u.lines++
		return true
	}
	u.omitted++
	return false
}

// omissions gives a line for each source that has lost some.
func (l limiter) omissions() (lines []line) {
	for from, u := range l.used {
		if u.omitted > 0 {
			lines = append(lines, line{Event: audit.Event{Kind: "omitted", Principal: from.principal, Host: from.host}, Of: from.kind, Count: u.omitted})
		}
	}
	return lines
}
