package log

import (
	"fmt"
	"strings"
	"testing"
)

func TestOffsetsOutOfOrderBreakTheInvariant(t *testing.T) {
	for want, corrupt := range map[string]func(*Log){
		"the oldest segment begins":   func(l *Log) { l.offsets.logStart = -1 },
		"is above the high watermark": func(l *Log) { l.offsets.logStart = 3 },
		"high watermark 3":            func(l *Log) { l.entry.HighWatermark = 3 },
		"durable end offset 3":        func(l *Log) { l.offsets.durableEnd = 3 },
		"out of order":                func(l *Log) { l.offsets.written = 3 },
		"recovery point 3":            func(l *Log) { l.entry.RecoveryPoint = 3 },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t, 1)
			f.put("a=1", "b=1")
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("the check ended with %s", got)
				}
			}()
			corrupt(f.Log)
			f.checkOffsets()
		})
	}
}
