package browser_test

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"quipu/fuzz/browser"
	"quipu/fuzz/harness"
)

// student is a browser on the playground of the real binary.
type student struct {
	*browser.Page
	t    *testing.T
	home string
}

func startPlayground(t *testing.T) *student {
	s := &student{t: t, Page: browser.Open(t, "about:blank")} // first, since it may skip the test
	port := harness.Ports(t, 1)
	harness.Spawn(t, "playground", harness.Command(t, "learn", "--web", "--port", fmt.Sprint(port)))
	s.home = "http://" + harness.Address(port)
	harness.NewSite(t, s.home).Await("/", 200)
	s.Visit(s.home)
	return s
}

// press clicks the button for a line, and waits until the script has that.
func (s *student) press(line string) {
	s.t.Helper()
	s.Click(`button[value="` + line + `"]`)
	s.Await("#lines li:last-child code", line)
}

func (s *student) lacks(selector, phrase string) {
	s.t.Helper()
	if text := s.Text(selector); strings.Contains(text, phrase) {
		s.t.Errorf("%s has %q:\n%s", selector, phrase, text)
	}
}

func TestThePlaygroundInABrowser(t *testing.T) {
	s := startPlayground(t)
	s.Capture("playground-first")

	// The hint is enough to lose a record with acks=1.
	s.Click("#hint summary")
	s.Await("#hint", "Stall the leader")
	s.Await("#node-n1 h3", "leader")
	s.Click("#hint summary")
	s.press("stall n1")
	s.press("write hasty c")
	s.Await("#client-hasty .records", "c acknowledged")
	s.Await("#node-n1 .uncommitted", "c")
	s.lacks("#node-n2 .log", "c")
	s.press("crash n1")
	s.Await("#lost", "Acknowledged, and lost: c")
	s.Await("#node-n2 h3", "leader")
	s.Capture("playground-lost")
	link, scene := browser.Eval[string](s.Page, "location.href"), s.Text("#controls, #lines")

	// Undo, by mouse and by key. The same clicks then lose nothing with acks=all.
	s.Click("#undo")
	s.Await("#lines li:last-child code", "write hasty c")
	s.Do(chromedp.KeyEvent("u"))
	s.Await("#lines li:last-child code", "stall n1")
	s.press("write careful c")
	s.Await("#client-careful .records", "c waiting")
	s.press("crash n1")
	s.Await("#client-careful .records", "a b c acknowledged")
	s.Await("#node-n2 .committed", "c")
	s.lacks("#latest, #clients", "lost")

	// The focus stays on the node, where Enter now restarts it. The browser's history goes back.
	s.Do(chromedp.KeyEvent(kb.Enter))
	s.Await("#lines li:last-child code", "restart n1")
	browser.Eval[bool](s.Page, "history.back(), true")
	s.Await("#lines li:last-child code", "crash n1")

	s.Visit(link)
	if again := s.Text("#controls, #lines"); again != scene {
		t.Errorf("the link gives\n%s\nand not\n%s", again, scene)
	}

	// A lesson is stepped through by key, left, and taken up again.
	s.Click("#lessons summary")
	s.Click(`#lessons a[href$="=split-brain"]`)
	s.Await("#lesson", "Clients still reach it")
	s.Do(chromedp.KeyEvent(kb.ArrowRight))
	s.Await("#lesson", "n2 is elected leader")
	s.Capture("playground-lesson")
	s.press("heal")
	s.Await("#latest", "n1 truncates b c")
	s.Click("#back")
	s.Await("#lesson", "The majority goes on")

	s.Visit(s.home + "/?lesson=transactions&step=5")
	s.Await("#node-n1", "<abort>")
	s.Capture("playground-transactions")

	// On a phone nothing lies off the side.
	s.Do(chromedp.EmulateViewport(360, 740))
	for _, path := range []string{"/?lesson=transactions&step=4", "/?lesson=retention&step=2", strings.TrimPrefix(link, s.home)} {
		if s.Visit(s.home + path); browser.Eval[bool](s.Page, "document.documentElement.scrollWidth > innerWidth") {
			t.Errorf("%s is wider than a phone", path)
		}
	}

	// A broken or oversized link gets the script's own error, as text.
	s.Visit(s.home + "/?script=" + url.QueryEscape("cluster\n</textarea><img/src=x>"))
	s.Await("#error", `line 2: "</textarea><img/src=x>" is no verb`)
	s.Click("#mend")
	s.Await("#node-n1", "n1")
	s.Visit(s.home + "/?script=" + strings.Repeat("say+more%0A", 10_000))
	s.Await("#error", "at most 65536 bytes")
}

func TestALessonsPageInABrowser(t *testing.T) {
	page := browser.Open(t, "about:blank")
	open := func(lesson string) {
		path := filepath.Join(t.TempDir(), "lesson.html")
		if out, err := harness.Command(t, "learn", lesson, "--report", path).CombinedOutput(); err != nil {
			t.Fatalf("%v:\n%s", err, out)
		}
		page.Visit((&url.URL{Scheme: "file", Path: path}).String())
	}
	open("transactions")
	page.Await("#drawings", "<abort>")
	page.Await("#lines", "old tries to commit, and fails")
	page.Capture("report-transactions")

	open("queues")
	page.Await("#lines", "bob acquires a (delivery 2)")
	page.Capture("report-queues")
	last := browser.Eval[string](page, `document.querySelector("#scenes a:last-child").href`)
	page.Visit("about:blank")
	page.Visit(last)
	page.Await("#drawings", "accepted rejected accepted")
	page.Await("#lines", "A delayed record takes no lock")
	page.Capture("report-queues-last")

	open("acks")
	page.Await("#roles", "n2 leads in epoch 1")
	page.Await("#lines", "Lost: c d")
	page.Capture("report-acks")
	second := browser.Eval[string](page, `document.querySelector("#scenes a:last-child").href`)
	page.Visit("about:blank")
	page.Visit(second)
	page.Await("#scenes [aria-current]", "acks=all")
	page.Await("#lines", "Lost: nothing")
}
