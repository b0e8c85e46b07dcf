package transfer

import (
	"fmt"
	"strings"
	"testing"
)

func TestARefusalGivesEachCauseOnce(t *testing.T) {
	refusal := &RefusalError{map[string]Reason{"wide": because("has %d partitions", 9)}}
	for i := range 25 {
		refusal.Reasons[fmt.Sprintf("t%02d", i)] = HoldsOtherRecords(fmt.Sprint("offset ", i))
	}
	lines := strings.Split(refusal.Error(), "\n")
	if len(lines) != 3 || !strings.HasPrefix(lines[0], `topic "t00" already holds other records in the target (offset 0)`) ||
		!strings.HasPrefix(lines[1], `the same goes for "t01", "t02"`) || !strings.HasSuffix(lines[1], `"t20" and 4 more`) || lines[2] != `topic "wide" has 9 partitions` {
		t.Error(refusal)
	}
}
