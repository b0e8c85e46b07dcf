package scenario

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestTheAuditNamesEachWayInWhichALogCanBeWrong(t *testing.T) {
	told := []Outcome{{Number: 0}, {Number: 1, Place: Place{Offset: 1}}, {Number: 3, Place: Place{Offset: 2}}}
	for log, want := range map[string]string{
		"0 1 3":   "<nil>",
		"0 1":     "record 3 is lost",
		"0 1 1 3": "record 1 is doubled",
		"0 3 1":   "record 1 is out of order",
		"0 1 2 3": "record 3 has moved",
		"0 1 3 x": "nobody sent",
	} {
		var stored []*kgo.Record
		for offset, value := range strings.Fields(log) {
			stored = append(stored, &kgo.Record{Offset: int64(offset), Value: []byte(value)})
		}
		if got := fmt.Sprint(Audit(told, stored)); !strings.Contains(got, want) {
			t.Errorf("the audit of %q says %q, want %q", log, got, want)
		}
	}
	if Audit([]Outcome{{Failure: "refused"}}, []*kgo.Record{{Value: []byte("0")}}) == nil {
		t.Error("the audit passes a record that failed")
	}
}
