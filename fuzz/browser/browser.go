// Package browser drives headless Chromium, for tests of the pages that Quipu
// writes and serves. The tests live here too, so that one binary links the driver.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
)

// patience bounds the life of a page. It is long, for a loaded machine.
const patience = 3 * time.Minute

const windowWidth, windowHeight = 1360, 1000

// watchdog runs before a page's own scripts, and collects what goes wrong.
const watchdog = `window.troubles = [];
addEventListener("error", e => troubles.push(e.message ?? "cannot load " + (e.target.src ?? e.target.href)), true);
addEventListener("unhandledrejection", e => troubles.push(String(e.reason)));
addEventListener("securitypolicyviolation", e => troubles.push("the page's policy refuses " + e.blockedURI));`

// Page is one tab in a browser of its own.
type Page struct {
	t   *testing.T
	ctx context.Context
}

// Open starts a browser that reaches only loopback, and shows a page. It skips the
// test if there is no Chromium on PATH or in $CHROMIUM. At its end the test fails
// if a script has thrown an error, or the page could not load something.
func Open(t *testing.T, url string) *Page {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(find(t)), chromedp.DisableGPU,
		chromedp.WindowSize(windowWidth, windowHeight), chromedp.WSURLReadTimeout(patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	p := &Page{t, ctx}
	if _, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: watchdog}); err != nil {
		t.Fatal(err)
	}
	p.Do(chromedp.Navigate(url))
	t.Cleanup(p.checkTroubles)
	return p
}

func find(t *testing.T) string {
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Skip("there is no chromium on PATH or in $CHROMIUM")
	return ""
}

func (p *Page) checkTroubles() {
	if troubles := Eval[[]string](p, "troubles"); len(troubles) > 0 {
		p.t.Errorf("the page had errors:\n%s", strings.Join(troubles, "\n"))
	}
}

// Do runs chromedp's actions, such as clicks and keys.
func (p *Page) Do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, actions...); err != nil {
		p.t.Fatal(err)
	}
}

// Visit shows another page in the same tab, which is far quicker than a new browser.
func (p *Page) Visit(url string) {
	p.t.Helper()
	p.checkTroubles()
	p.Do(chromedp.Navigate(url))
}

// Click clicks the first element that a CSS selector finds, once it is visible.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.Do(chromedp.Click(chromedp.CSS(selector)))
}

// Text is the text of all elements that a CSS selector finds now, one a line.
func (p *Page) Text(selector string) string {
	p.t.Helper()
	quoted, _ := json.Marshal(selector) // A string can always be encoded.
	return Eval[string](p, `[...document.querySelectorAll(`+string(quoted)+`)].map(e => e.innerText ?? e.textContent).join("\n")`)
}

// Await waits until the text of what a CSS selector finds contains want.
func (p *Page) Await(selector, want string) {
	p.t.Helper()
	for end := time.Now().Add(patience / 3); !strings.Contains(p.Text(selector), want); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(end) {
			p.t.Fatalf("%s lacks %q:\n%s", selector, want, p.Text(selector))
		}
	}
}

// Screenshot writes the whole page to a PNG file.
func (p *Page) Screenshot(path string) {
	p.t.Helper()
	if err := os.WriteFile(path, get(p, chromedp.FullScreenshot(100)), 0o600); err != nil {
		p.t.Fatal(err)
	}
}

// Capture is for a person who wants to see what a test sees. If $SCREENSHOTS names a
// folder, it writes the page there as on a desktop and on a phone, light and dark.
func (p *Page) Capture(name string) {
	p.t.Helper()
	folder := os.Getenv("SCREENSHOTS")
	if folder == "" {
		return
	}
	for _, width := range []int64{390, windowWidth} {
		for _, scheme := range []string{"dark", "light"} {
			media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
			if _, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, media); err != nil {
				p.t.Fatal(err)
			}
			p.Do(chromedp.EmulateViewport(width, windowHeight))
			p.Screenshot(filepath.Join(folder, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)))
		}
	}
}

// Eval gives the value of a JavaScript expression.
func Eval[T any](p *Page, expression string) T {
	p.t.Helper()
	return get(p, chromedp.Evaluate[T](expression))
}

func get[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, action)
	if err != nil {
		p.t.Fatal(err)
	}
	return value
}
