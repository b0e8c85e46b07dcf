package backupcmd

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
)

// remarks gathers the things that each remark is about, so that a thousand partitions make one line. The zero value is empty.
type remarks struct {
	mutex sync.Mutex
	about map[string][]string
}

func (r *remarks) add(remark string, things ...string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.about == nil {
		r.about = map[string][]string{}
	}
	r.about[remark] = append(r.about[remark], things...)
}

func (r *remarks) lines() (lines []string) {
	for _, remark := range slices.Sorted(maps.Keys(r.about)) {
		if things := r.about[remark]; len(things) > 0 {
			lines = append(lines, remark+": "+some(things))
		}
	}
	return lines
}

// some lists the first few of the things.
func some(things []string) string {
	const listed = 10
	things = slices.Compact(slices.Sorted(slices.Values(things)))
	if len(things) > listed {
		return fmt.Sprintf("%s and %d more", strings.Join(things[:listed], ", "), len(things)-listed)
	}
	return strings.Join(things, ", ")
}

// progress tells how many bytes are done: on a terminal in one line that changes, and elsewhere in a line now and then.
type progress struct {
	done, total atomic.Int64
	// end must be called once, before anything else is printed.
	end func()
}

func startProgress(cmd *cobra.Command, verb string) *progress {
	const clearLine = "\r\x1b[K"
	p, stop, stopped := new(progress), make(chan struct{}), make(chan struct{})
	interval, before, after := 30*time.Second, "", "\n"
	if client.IsTerminal(cmd.ErrOrStderr()) {
		interval, before, after = time.Second, clearLine, ""
	}
	go func() {
		defer close(stopped)
		for ticks := time.Tick(interval); ; {
			select {
			case <-stop:
				cmd.PrintErr(before)
				return
			case <-ticks:
			}
			text := verb + " " + mover.Bytes(p.done.Load())
			if total := p.total.Load(); total > 0 {
				text += " of " + mover.Bytes(total)
			}
			cmd.PrintErr(before, text, after)
		}
	}()
	p.end = func() { close(stop); <-stopped }
	return p
}
