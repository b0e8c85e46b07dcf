package pattern

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/catalog"
	"quipu/core/env"
)

const (
	// patternBytes and matchBytes are about what a pattern, its text apart, and each match take in memory.
	patternBytes = 384
	matchBytes   = 24
	// compileTimeout is how long a request waits for its pattern to be compiled.
	compileTimeout = 5 * time.Second
	// retryBackoff is the wait before a pattern is matched again, if there was no memory for its
	// matches.
	retryBackoff = 5 * time.Second
)

// Matcher keeps the matches of all of a node's patterns up to date.
type Matcher struct {
	env    env.Env
	topics *catalog.Catalog
	memory *budget.Memory
	byText map[string]*Pattern

	// A pattern in use is in the queue, running, idle, or waiting for memory.
	queue   queue
	idle    map[*Pattern]struct{}
	running bool
	// Only the last pattern to run keeps its program, which may take megabytes.
	last    *Pattern
	program *program

	acquired, version uint64
}

// Pattern is one regular expression, with the topics that it is known to match.
type Pattern struct {
	matcher *Matcher
	text    string
	users   int
	account budget.Account
	// cost and then arrival order the queue. Until it is compiled, its cost is its length.
	cost    int
	arrival uint64
	// position is its place in the queue, or -1.
	position int

	compiled bool
	invalid  error
	waiters  []func(error)

	// matchedThrough is the serial number of the last topic that it has been tried against.
	matchedThrough uint64
	matches        []ids.Topic
	version        uint64
}

// NewMatcher makes a matcher without patterns.
func NewMatcher(e env.Env, topics *catalog.Catalog, memory *budget.Memory) *Matcher {
	return &Matcher{env: e, topics: topics, memory: memory, byText: map[string]*Pattern{}, idle: map[*Pattern]struct{}{}}
}

// Version rises whenever any pattern has been tried against more topics.
func (m *Matcher) Version() uint64 { return m.version }

// Validate calls done with the API error for a client's pattern, or with nil: at once if the
// pattern is compiled already, or else after its first job. That job tries an ordinary pattern
// against all topics, and done can Acquire it with those matches.
func (m *Matcher) Validate(text string, done func(error)) {
	var err error
	if len(text) > maxSteps {
		err = tooLarge(len(text))
	} else if m.byText[text] == nil {
		err = m.memory.CheckNew(patternBytes + len(text))
	}
	if err != nil {
		done(err)
		return
	}
	p, answered := m.Acquire(text), false
	answer := func(err error) {
		if !answered {
			answered = true
			done(err)
			done = nil // After a timeout this closure stays in p.waiters, and must not keep the request alive.
			p.Release()
		}
	}
	if p.compiled {
		answer(p.invalid)
		return
	}
	timer := m.env.Clock.After(compileTimeout, func() { answer(budget.ErrBusy) })
	p.waiters = append(p.waiters, func(err error) {
		timer.Stop()
		answer(err)
	})
}

// Acquire gives a pattern, which is kept up to date until a matching Release.
// An invalid one matches nothing.
func (m *Matcher) Acquire(text string) *Pattern {
	p := m.byText[text]
	if p == nil {
		m.acquired++
		p = &Pattern{matcher: m, text: text, account: m.memory.NewAccount(), cost: len(text), arrival: m.acquired}
		p.account.Set(patternBytes + len(text))
		m.byText[text] = p
		heap.Push(&m.queue, p)
		m.env.Clock.Soon(m.runNext)
	}
	p.users++
	return p
}

// Release undoes one Acquire.
func (p *Pattern) Release() {
	if p.users--; p.users > 0 {
		return
	}
	delete(p.matcher.byText, p.text)
	delete(p.matcher.idle, p)
	if p.position >= 0 {
		heap.Remove(&p.matcher.queue, p.position)
	}
	p.matches = nil
	p.account.Set(0)
}

// MatchedThrough reports whether the pattern has been tried against all topics up to a
// [catalog.Catalog.LastSerial].
func (p *Pattern) MatchedThrough(serial uint64) bool {
	return p.invalid != nil || p.matchedThrough >= serial
}

// Matches lists the topics found so far. Some may have been deleted since.
func (p *Pattern) Matches() []ids.Topic { return p.matches }

// Version rises whenever a match is found.
func (p *Pattern) Version() uint64 { return p.version }

// OnTopicsCreated queues all patterns to be tried against the topics that are new in the catalog.
func (m *Matcher) OnTopicsCreated() {
	for p := range m.idle {
		heap.Push(&m.queue, p)
	}
	m.idle = map[*Pattern]struct{}{}
	m.runNext()
}

// runNext starts a job for the cheapest pattern in the queue, unless one is running.
func (m *Matcher) runNext() {
	if m.running || len(m.queue) == 0 {
		return
	}
	p := heap.Pop(&m.queue).(*Pattern)
	if m.last != p {
		m.last, m.program = p, nil
	}
	m.running = true
	text, compiled, topics, reached := p.text, m.program, m.topics.CreatedAfter(p.matchedThrough), m.topics.LastSerial()
	var matches []ids.Topic
	var invalid error
	m.env.Disk.Run(func(env.FS) {
		if compiled == nil {
			if compiled, invalid = compile(text); invalid != nil {
				return
			}
		}
		var tried int
		if matches, tried = compiled.match(topics); tried < len(topics) {
			reached = topics[tried-1].Serial
		}
	}, func() {
		m.running, m.program = false, compiled
		if p.users > 0 {
			p.compiled, p.invalid = true, invalid
			if m.version++; invalid == nil {
				p.cost = max(p.cost, compiled.steps)
				m.addMatches(p, matches, reached)
			}
			waiters := p.waiters
			p.waiters = nil
			for _, done := range waiters {
				done(invalid)
			}
		}
		m.runNext()
	})
}

// addMatches stores a job's matches, and queues the pattern again if topics are left.
func (m *Matcher) addMatches(p *Pattern, matches []ids.Topic, reached uint64) {
	if m.memory.CheckGrowth(len(matches)*matchBytes, 1) != nil {
		m.env.Clock.After(retryBackoff, func() {
			if p.users > 0 {
				heap.Push(&m.queue, p)
				m.runNext()
			}
		})
		return
	}
	if p.matchedThrough = reached; len(matches) > 0 {
		if len(p.matches)+len(matches) > cap(p.matches) { // Deleted topics make room before the list grows.
			p.matches = slices.DeleteFunc(p.matches, func(id ids.Topic) bool { _, exists := m.topics.ByID(id); return !exists })
		}
		p.matches = append(p.matches, matches...)
		p.version++
		p.account.Set(patternBytes + len(p.text) + len(p.matches)*matchBytes)
	}
	if p.MatchedThrough(m.topics.LastSerial()) {
		m.idle[p] = struct{}{}
	} else {
		heap.Push(&m.queue, p)
	}
}

// queue is a heap of patterns, the cheapest first.
type queue []*Pattern

func (q queue) Len() int { return len(q) }

func (q queue) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(q[i].cost, q[j].cost), cmp.Compare(q[i].arrival, q[j].arrival)) < 0
}

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].position, q[j].position = i, j
}

func (q *queue) Push(x any) {
	x.(*Pattern).position = len(*q)
	*q = append(*q, x.(*Pattern))
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	p := (*q)[last]
	(*q)[last], p.position = nil, -1
	*q = (*q)[:last]
	return p
}
