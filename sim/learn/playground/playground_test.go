package playground

import (
	"html"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"quipu/sim/learn"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type site struct {
	t   *testing.T
	url string
}

func serve(t *testing.T) site {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(Start(listener, slog.New(slog.DiscardHandler)))
	return site{t, "http://" + listener.Addr().String()}
}

// get checks a page's status, and that it has some phrases.
func (s site) get(path string, change func(*http.Request), status int, phrases ...string) string {
	s.t.Helper()
	request, err := http.NewRequest(http.MethodGet, s.url+path, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	if change != nil {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.HasPrefix(response.Header.Get("Content-Security-Policy"), "default-src 'none'") {
		s.t.Fatalf("%.80s gives %s, %v and %v; want %d", path, response.Status, response.Header, err, status)
	}
	for _, phrase := range phrases {
		if !strings.Contains(html.UnescapeString(string(body)), phrase) {
			s.t.Errorf("%.80s lacks %q", path, phrase)
		}
	}
	return string(body)
}

func TestEveryLessonOpensStepByStep(t *testing.T) {
	s, next := serve(t), regexp.MustCompile(`id="next" href="([^"]*step=[^"]*)"`)
	for _, name := range learn.Names() {
		page, steps := s.get(link("lesson", name), nil, http.StatusOK, `id="node-n1"`), 1
		for ; next.MatchString(page); steps++ {
			page = s.get(html.UnescapeString(next.FindStringSubmatch(page)[1]), nil, http.StatusOK, `id="node-n1"`)
			if strings.Contains(page, `id="error"`) {
				t.Errorf("step %d of %s has an error", steps+1, name)
			}
		}
		if steps < 3 || !strings.Contains(page, "The rule") {
			t.Errorf("%s ends after %d steps, or without its rule", name, steps)
		}
	}
}

func TestABadLinkGetsItsErrorAsText(t *testing.T) {
	s := serve(t)
	for path, phrase := range map[string]string{
		link("script", "cluster\n</textarea><blink>"):    `line 2: "</textarea><blink>" is no verb`,
		link("script", "cluster", "do", "crash <blink>"): `line 2: the cluster has no node "<blink>"`,
		link("script", ""):                                    "the script is empty",
		link("script", "say caf\xe9"):                         "not UTF-8",
		link("script", strings.Repeat("say more\n", 100_000)): "at most 65536 bytes",
		"/?script=cluster%0":                                  "the link is damaged",
		link("lesson", "<blink>"):                             "there are offsets",
		link("lesson", "acks", "step", 99):                    "the lesson acks has",
		link("lesson", "acks", "step", -1):                    "a whole number",
	} {
		if strings.Contains(s.get(path, nil, http.StatusBadRequest, phrase), "<blink>") {
			t.Errorf("%s puts markup in the page", path)
		}
	}
	page := s.get(link("script", "question <blink>\ncluster\ntopic t\nproducer p t\nwrite p <blink>\nrestart n1"), nil, http.StatusOK, "line 6: n1 is running", "p writes <blink>")
	if strings.Contains(page, "<blink>") {
		t.Error("a record is markup in the page")
	}
}

func TestThePortHasTheConsolesGuards(t *testing.T) {
	s := serve(t)
	s.get("/", func(r *http.Request) { r.Host = "elsewhere.example" }, http.StatusForbidden, "only to localhost")
	s.get("/", func(r *http.Request) { r.Method = http.MethodPost }, http.StatusMethodNotAllowed)
	for destination, status := range map[string]int{"image": http.StatusForbidden, "document": http.StatusOK} {
		s.get("/", func(r *http.Request) {
			r.Header = http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Dest": {destination}}
		}, status)
	}
	s.get("/static/page.js", nil, http.StatusOK, "use strict")
	s.get("/static/page.html", nil, http.StatusNotFound)
}

func TestClicksGoBeforeTheExpectationsOfAnExercise(t *testing.T) {
	s, exercise := serve(t), "question Depose n1.\ncluster nodes=3\ntopic t\nexpect elected"
	s.get(link("script", exercise), nil, http.StatusOK, "Depose n1.", "Not yet: expected elected")
	s.get(link("script", exercise, "do", "crash n1"), nil, http.StatusOK, "It holds: expect elected", "n2 is elected")
}

func TestUndoTakesBackExactlyOneClick(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOf(rapid.SampledFrom([]string{"wait 1s", "say a\n| b", "# note\nheal", "expect lost"})).Draw(t, "lines")
		script := joinLines([]string{"cluster"}, lines)
		if undone, ok := withoutLastLine(withLine(script, " crash n1 ")); !ok || undone != script {
			t.Fatalf("%q comes back as %q", script, undone)
		}
	})
}

// TestEveryButtonThatIsOfferedWorks presses buttons at random. Only a wiped disk may lose a write with acks=all.
func TestEveryButtonThatIsOfferedWorks(t *testing.T) {
	walks := uint64(3)
	if os.Getenv("SOAK") != "" {
		walks = 60
	}
	for seed := range walks {
		random, script := rand.New(rand.NewPCG(seed, 0)), firstScene
		for range 14 {
			v := newView(request{script: script, hasScript: true}, nil)
			if v.Error != "" {
				t.Errorf("%s, in:\n%s", v.Error, script)
				break
			}
			lines := []string{"wait 10s", "heal"}
			offer := func(choices []learn.Choice) {
				for _, c := range choices {
					lines = append(lines, c.Line)
				}
			}
			for _, n := range v.Picture.Nodes {
				offer(n.Choices)
			}
			for _, c := range v.Picture.Clients {
				offer(slices.Repeat(c.Choices, 2))
				if c.Name == "careful" && !strings.Contains(script, "wipe") && slices.ContainsFunc(c.Records, func(r learn.RecordPicture) bool { return r.State == "lost" }) {
					t.Errorf("acks=all has lost a record, in:\n%s", script)
				}
			}
			script = withLine(script, lines[random.IntN(len(lines))])
		}
	}
}
