package browser_test

import (
	"bytes"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/google/go-cmp/cmp"

	"quipu/fuzz/browser"
	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/report"
)

// reportedPlan crashes a leader, whose successor then takes writes.
const reportedPlan = `cluster seed=1 nodes=3 voters=3 duration=3s
  set broker.heartbeat.interval.ms=100
  set broker.session.timeout.ms=400
  set controller.quorum.election.timeout.ms=200
topic topic-1 partitions=2 replicas=3
client producer-1 topics=topic-1 pace_ms=50 timeout_ms=300
at 1s: crash leader for 1500ms`

const markup = `</script><img src=x onerror="troubles.push('markup ran')"><!--`

func fileOf(t *testing.T, timeline *report.Timeline) string {
	t.Helper()
	var page bytes.Buffer
	if err := timeline.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "report.html")
	if err := os.WriteFile(path, page.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	return (&url.URL{Scheme: "file", Path: path}).String()
}

func recordedRun(t *testing.T) *report.Timeline {
	kept, err := plan.ReadFile(strings.NewReader(reportedPlan))
	if err != nil {
		t.Fatal(err)
	}
	_, timeline, err := sim.Record(kept.Plan, sim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return timeline
}

// staleAnswer is the violation of a reader that is not told of an acknowledged record.
func staleAnswer(t *testing.T) *invariants.Violation {
	history := history.Partition{
		Name: "orders-0",
		Writes: []*history.Write{{
			Span: history.Span{Call: time.Second, Return: 2 * time.Second}, Producer: "writer",
			Messages: []history.Message{{Value: "a"}}, PossibleAppends: 1, Acked: true,
		}},
		LatestOffsets: []history.LatestOffset{{Span: history.Span{Call: 3 * time.Second, Return: 4 * time.Second}, Reader: markup}},
	}
	violation, _ := history.Check()
	if violation == nil {
		t.Fatal("a stale answer is no violation")
	}
	return violation
}

func TestTheReportInABrowser(t *testing.T) {
	page := browser.Open(t, "about:blank")
	shows := func(selector string, words ...string) {
		t.Helper()
		for _, word := range words {
			page.Await(selector, word)
		}
	}
	// at gives the place on the screen of a time in the chart's first lane.
	at := func(seconds float64) (x, y float64) {
		point := browser.Eval[[2]float64](page, fmt.Sprintf(
			`(box => [box.left + chart.x(%g * 1e9), box.top + chart.rows[0].bottom - 8])(chartElement.getBoundingClientRect())`, seconds))
		return point[0], point[1]
	}

	// A clean run has its lanes, and the logs follow the chosen moment.
	timeline := recordedRun(t)
	roles := timeline.Partitions[0].Roles
	page.Visit(fileOf(t, timeline))
	shows("#verdict", "No promise was broken")
	shows("#chart text", "n1", "n2", "n3", "producer-1", "topic-1-0", "topic-1-1", "crash", "in the ISR")
	browser.Eval[bool](page, `partitionChoice.selectedIndex = 0, partitionChoice.dispatchEvent(new Event("change"))`)
	page.Do(chromedp.MouseClickXY(at(0.9)))
	shows("#roles", roles[0].Leader+" leads in epoch 0")
	shows("#logs text", roles[0].Leader+": leader", "epoch 0", "watermark")
	page.Do(chromedp.MouseClickXY(at(2.4)))
	shows("#logs text", roles[0].Leader+": outside the ISR, down", "epoch 1")
	shows("#lines", "topic-1-0 elects", "crash of "+roles[0].Leader)

	// Keys step through the changes, and a drag zooms.
	moment := browser.Eval[float64](page, "view.now")
	page.Do(chromedp.KeyEvent(kb.ArrowLeft))
	if now := browser.Eval[float64](page, "view.now"); now >= moment {
		t.Errorf("a step back goes from %v to %v", moment, now)
	}
	fromX, y := at(1)
	toX, _ := at(2)
	page.Do(chromedp.MouseEvent(chromedp.MousePressed, fromX, y, chromedp.ButtonLeft), chromedp.MouseEvent(chromedp.MouseReleased, toX, y, chromedp.ButtonLeft))
	if diff := cmp.Diff([]int{10, 20}, browser.Eval[[]int](page, "[view.from, view.to].map(t => Math.round(t / 1e8))")); diff != "" {
		t.Errorf("the view, in tenths of a second:\n%s", diff)
	}
	page.Do(chromedp.SendKeys(chromedp.CSS("#search"), "no such line"))
	shows("#lines", "No line matches")

	// A violation comes with its causes and porcupine's view, and text stays text.
	recorder := report.NewRecorder()
	recorder.RecordNode(0, report.Node{ID: 1, Up: true})
	recorder.RecordFault("n1", time.Second, 5*time.Second, markup)
	timeline, err := recorder.Finish(5*time.Second, staleAnswer(t))
	if err != nil {
		t.Fatal(err)
	}
	timeline.Title, timeline.Plan = markup, markup
	page.Visit(fileOf(t, timeline))
	shows("h1", markup)
	shows("#verdict", "partition is linearizable", markup+" asked at 3s", "n1: "+markup+", still in force")
	shows("#now", "4.0000 s")
	page.Click("#causes button")
	shows("#now", "1.0000 s")
	page.Click("#to-violation")
	shows("#now", "4.0000 s")
	// The frame is closed to the page, so its content is opened by itself.
	frame := browser.Eval[string](page, `document.querySelector("#porcupine iframe").srcdoc`)
	if !strings.Contains(frame, "renderWhenShown()") {
		t.Error("porcupine's script does not wait for its frame")
	}
	page.Visit("data:text/html;charset=utf-8," + url.PathEscape(frame))
	shows("#canvas text", "writer appends 0 to 0", "is told that the end is 0")

	// A run in which nothing happened has a page too.
	page.Visit(fileOf(t, &report.Timeline{}))
	shows("#roles", "no partition")
}
