package auditlog

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"
	"unicode"
	"unicode/utf16"

	"quipu/core/api/audit"
)

const (
	// queueBytes bounds the events that wait to be written. Only essential ones may use its second half.
	queueBytes = 64 << 20
	// eventBytes is about what an event takes apart from its longest fields.
	eventBytes = 768
	// writePause lies between two writes, so that many lines share a sync, and retryPause follows one that has failed.
	writePause, retryPause = 100 * time.Millisecond, time.Second
	warnInterval           = time.Minute
	timeLayout             = "2006-01-02T15:04:05.000Z"
)

// Config describes the log.
type Config struct {
	Node int32
	Path string
	// MaxBytes is the size at which the file is renamed, and MaxFiles how many are kept in all.
	MaxBytes int64
	MaxFiles int
	// Log hears of failures.
	Log *slog.Logger
}

// line is an event as the file has it.
type line struct {
	at   time.Time
	Time string `json:"time"`
	Node int32  `json:"node"`
	audit.Event
	// Of and Count are the kind and number of the events that an "omitted" line stands for.
	Of    audit.Kind `json:"of,omitempty"`
	Count int        `json:"count,omitempty"`
}

// Log implements [audit.Log].
type Log struct {
	config           Config
	wake, stop, done chan struct{}
	// These belong to the goroutine. unwritten is what a write has failed on.
	file      *file
	unwritten []byte
	warnedAt  time.Time

	mu      sync.Mutex
	queue   []line
	queued  int // bytes
	limiter limiter
}

// Open opens the file, so that a node which could not keep its log does not start.
func Open(config Config) (*Log, error) {
	f := &file{path: config.Path, maxBytes: config.MaxBytes, maxFiles: config.MaxFiles}
	if err := f.open(); err != nil {
		return nil, fmt.Errorf("audit.log.file: %w", err)
	}
	l := &Log{config: config, file: f, limiter: newLimiter(), wake: make(chan struct{}, 1), stop: make(chan struct{}), done: make(chan struct{})}
	go l.run()
	return l, nil
}

// Record implements [audit.Log].
func (l *Log) Record(e audit.Event) {
	size, room := eventBytes+len(e.Principal)+len(e.ClientID)+len(e.Resource)+len(e.Request)+len(e.Response), queueBytes/2
	if e.Essential {
		room = queueBytes
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.limiter.admit(&e, l.queued+size <= room) {
		l.queue, l.queued = append(l.queue, line{at: time.Now(), Event: e}), l.queued+size
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// Close writes what is waiting, and leaves no goroutine behind.
func (l *Log) Close() error {
	close(l.stop)
	<-l.done
	err := l.write(true)
	l.file.close()
	if err != nil {
		return fmt.Errorf("the last lines of the audit log are lost: %w", err)
	}
	return nil
}

func (l *Log) run() {
	defer close(l.done)
	windows := time.NewTicker(window)
	defer windows.Stop()
	for retry := (<-chan time.Time)(nil); ; {
		endWindow, wake := false, l.wake
		if retry != nil {
			wake = nil
		}
		select {
		case <-wake:
		case <-retry:
		case <-windows.C:
			endWindow = true
		case <-l.stop:
			return
		}
		retry = nil
		if err := l.write(endWindow); err != nil {
			l.warn(err)
			retry = time.After(retryPause)
		}
		select {
		case <-time.After(writePause):
		case <-l.stop:
		}
	}
}

// write takes the queue only once all before it is written. Until then the queue's bound and the window hold.
func (l *Log) write(endWindow bool) (err error) {
	if l.unwritten, err = l.file.append(l.unwritten); err != nil {
		return err
	}
	l.mu.Lock()
	lines, ended := l.queue, limiter{}
	if l.queue, l.queued = nil, 0; endWindow {
		ended, l.limiter = l.limiter, newLimiter()
	}
	l.mu.Unlock()
	for _, omitted := range ended.omissions() {
		omitted.at = time.Now()
		lines = append(lines, omitted)
	}
	for _, next := range lines {
		next.Time, next.Node = next.at.UTC().Format(timeLayout), l.config.Node
		l.unwritten = appendLine(l.unwritten, next)
	}
	l.unwritten, err = l.file.append(l.unwritten)
	return err
}

func (l *Log) warn(err error) {
	if time.Since(l.warnedAt) >= warnInterval {
		l.warnedAt = time.Now()
		l.config.Log.Error("could not write the audit log, and will keep trying; events beyond its queue are only counted", "file", l.config.Path, "cause", err)
	}
}

// appendLine escapes more than JSON asks for: all that a terminal might act on, or that changes the direction of text.
func appendLine(to []byte, l line) []byte {
	encoded, _ := json.Marshal(l) // it has only strings, numbers and JSON
	for _, r := range string(encoded) {
		if unicode.IsPrint(r) {
			to = append(to, string(r)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			to = fmt.Appendf(to, `\u%04x`, unit)
		}
	}
	return append(to, '\n')
}
