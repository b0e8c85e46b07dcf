package runtime

import (
	"fmt"
	"strings"
	"testing"

	"quipu/core/storage/record"
)

func TestOffsetsOutOfOrderStopTheNode(t *testing.T) {
	for name, breakInvariant := range map[string]func(*coordinatorContext){
		"a batch below the last written offset": func(c *coordinatorContext) { c.onAppend(record.Batch{Header: record.Header{BaseOffset: 8}}) },
		"committed past what is written":        func(c *coordinatorContext) { c.advanceCommittedOffset(10) },
		"the committed offset falls":            func(c *coordinatorContext) { c.advanceCommittedOffset(4) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "broken invariant") {
					t.Errorf("got %s", got)
				}
			}()
			breakInvariant(&coordinatorContext{lastCommittedOffset: 5, lastWrittenOffset: 9})
		})
	}
}
