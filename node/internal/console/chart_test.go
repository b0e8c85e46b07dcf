package console

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/node/internal/survey"
)

func TestAChartIsBlankWhereItHasNoSamples(t *testing.T) {
	series := survey.Series{{Time: 0, Value: 0}, {Time: 10, Value: 8}, {Time: 50, Value: 4}, {Time: 60, Value: 4}}
	if got := drawChart("", series, time.UnixMilli(70), 20*time.Millisecond, short).Latest; got != "4" {
		t.Errorf("with a recent sample, the latest value is %q", got)
	}
	got := drawChart("", series, time.UnixMilli(100), 20*time.Millisecond, short)
	want := chart{Latest: "?", Peak: "8", Span: "0 s", Lines: []line{{"0.0,100.0 10.0,0.0 ", "0.0", "10.0"}, {"50.0,50.0 60.0,50.0 ", "50.0", "60.0"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
