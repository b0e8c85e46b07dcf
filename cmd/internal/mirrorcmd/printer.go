package mirrorcmd

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
)

const (
	// progressInterval is the time between two lines of progress, and idleInterval that while nothing changes.
	progressInterval, idleInterval = 2 * time.Second, time.Minute
	// repeatInterval is how often trouble that lasts is told of again.
	repeatInterval = 30 * time.Second
)

// printer puts progress on standard output, and everything else on standard error. Its methods may be called concurrently.
type printer struct {
	cmd  *cobra.Command
	json bool

	mutex sync.Mutex
	// said has when each note, or kind of trouble, was last printed.
	said map[string]time.Time
}

func newPrinter(cmd *cobra.Command, json bool) *printer {
	return &printer{cmd: cmd, json: json, said: map[string]time.Time{}}
}

// say prints a line.
func (p *printer) say(format string, args ...any) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.cmd.PrintErrln(client.Safe(fmt.Sprintf(format, args...)))
}

// note prints a line, unless it has been printed before.
func (p *printer) note(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); p.isDue(line, 1<<62) {
		p.say("%s", line)
	}
}

// notCopied notes what the target will lack.
func (p *printer) notCopied(lines ...string) {
	for _, line := range lines {
		p.note("not copied: %s", line)
	}
}

// trouble tells of an error that is being retried, unless another of that kind was told of lately.
func (p *printer) trouble(kind string, err error) {
	if p.isDue(kind, repeatInterval) {
		p.say("trying again: %v", err)
	}
}

func (p *printer) isDue(key string, interval time.Duration) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if last, said := p.said[key]; said && time.Since(last) < interval {
		return false
	}
	p.said[key] = time.Now()
	return true
}

// progress is one line of it.
type progress struct {
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	// Records and Bytes have been copied by this run.
	Records int64 `json:"records"`
	Bytes   int64 `json:"bytes"`
	// Lag is the offsets that the source has and the copies lack. Furthest is the partition that has most of them.
	Lag      int64  `json:"lag"`
	Furthest string `json:"furthest_behind,omitempty"`
	// Opened is in the last line of a cutover.
	Opened []string `json:"opened,omitempty"`
}

func (p *printer) printProgress(now progress, bytesPerSecond float64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	out := p.cmd.OutOrStdout()
	if p.json {
		_ = client.PrintJSON(out, now) // a mirror goes on even if nobody listens
		return
	}
	line := fmt.Sprintf("%s, %s: copied %s (%.1f MB", client.Count(now.Topics, "topic"), client.Count(now.Partitions, "partition"), client.Count(now.Records, "record"), float64(now.Bytes)/1e6)
	if bytesPerSecond >= 1e5 {
		line += fmt.Sprintf(", now %.1f MB/s", bytesPerSecond/1e6)
	}
	if line += fmt.Sprintf("), lag %d", now.Lag); now.Lag > 0 {
		line += ", most in " + now.Furthest
	}
	_, _ = fmt.Fprintln(out, client.Safe(line))
}

// showProgress prints lines until ctx ends.
func (m *mirror) showProgress(ctx context.Context) {
	var last progress
	printed := time.Now()
	for sleep(ctx, progressInterval) {
		now := m.copies.progress()
		if changed := now.Bytes != last.Bytes || now.Lag != last.Lag || now.Partitions != last.Partitions; changed || time.Since(printed) >= idleInterval {
			m.out.printProgress(now, float64(now.Bytes-last.Bytes)/progressInterval.Seconds())
			last, printed = now, time.Now()
		}
	}
}

// sleep reports false if ctx has ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
