package survey

import (
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/api/monitor"
	"quipu/core/coordinator/group"
	"quipu/core/replication/replica"
)

func TestRatesOutliveARestartAndASilentNode(t *testing.T) {
	status := func(seconds, records int64) *monitor.Result {
		return &monitor.Result{Status: monitor.Status{Uptime: time.Duration(seconds) * time.Second, Traffic: replica.Traffic{RecordsIn: records, BytesIn: records}}}
	}
	var h History
	for i, answers := range []Answers{
		{1: status(100, 5000), 2: status(100, 9000)},
		{1: status(105, 5050), 2: status(105, 9100)},
		{1: status(110, 5100), 2: status(2, 8)},
		{1: status(115, 5150), 2: {Failure: "down"}},
		{1: status(120, 5200), 2: status(12, 7000)},
	} {
		h.addSample(time.UnixMilli(int64(i)), answers, nil, true)
	}
	if diff := cmp.Diff(Series{{1, 30}, {2, 14}, {3, 10}, {4, 10}}, h.Rates().RecordsIn); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func lagging(id string, lag int64, known bool) Group {
	return Group{Summary: group.Summary{ID: id}, Progress: []Progress{{Topic: "t", Known: known, Lag: lag}}}
}

func TestALagIsKeptUntilItsGroupIsKnownToBeGone(t *testing.T) {
	var h History
	h.addSample(time.UnixMilli(1), nil, []Group{lagging("g", 7, true)}, true)
	h.addSample(time.UnixMilli(2), nil, []Group{lagging("g", 0, false)}, true)
	h.addSample(time.UnixMilli(3), nil, nil, false)
	if diff := cmp.Diff(Lag{Series{{1, 7}}, []string{"t"}}, h.Lag("g")); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if h.addSample(time.UnixMilli(4), nil, nil, true); h.Lag("g").Series != nil {
		t.Error("a deleted group is remembered")
	}
}

func TestAHistoryIsBounded(t *testing.T) {
	var h History
	for i := range 2 * maxGroups {
		h.addSample(time.UnixMilli(int64(i)), nil, []Group{lagging("g", 1, true), lagging(strconv.Itoa(i), 1, true)}, false)
	}
	if got := h.Lag("g").Series; len(h.lags) != maxGroups || len(got) != maxSamples || got[maxSamples-1].Time != 2*maxGroups-1 {
		t.Errorf("it has %d groups, and %d samples of one", len(h.lags), len(got))
	}
}
