package browser_test

import (
	"testing"

	"github.com/chromedp/chromedp"

	"quipu/fuzz/browser"
)

func TestAPageSaysHowOldItIsAndWhyItIsNotUpdating(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 1)
	c.cluster.CreateTopic("orders", 1)
	for _, path := range []string{"/", "/topics/orders", "/topics/orders/records", "/groups", "/dead-letters", "/topics/absent"} {
		c.open(path)
		c.Await("#updated", " s ago")
		c.expectNot("#status", "paused", "does not update")
	}
	c.open("/topics/orders/records?offset=0")
	c.Await("#status", "does not update")

	// The page's fetches are watched, so that the test knows when a paused page has been offered the new topic.
	c.open("/topics")
	browser.Eval[int](c.Page, `{
		const parse = DOMParser.prototype.parseFromString;
		DOMParser.prototype.parseFromString = function (text, type) {
			document.body.classList.toggle("fetched", text.includes("/topics/later"));
			return parse.call(this, text, type);
		};
		getSelection().selectAllChildren(document.querySelector("h1"));
		0 }`)
	c.Await("#status", "paused while text is selected")
	updated := c.Text("#updated time")
	c.cluster.CreateTopic("later", 1)
	c.Await(".fetched h1", "Topics")
	c.expectNot("main", "later")
	c.expectRows("#updated time", updated)
	c.Capture("paused")
	c.Click("#resume")
	c.Await("main", "later")
	c.expectNot("#status", "paused", updated)

	c.Do(chromedp.SendKeys(chromedp.CSS("input"), "ord"))
	c.Await("#status", "paused while you type")
	c.Click("#resume")
	c.expectNot("#status", "paused")

	node := c.cluster.Node(1)
	node.Pause()
	c.Await("#status", "no answer from this node")
	c.Capture("frozen")
	node.Resume()
	c.Await("#status:has(#lost[hidden])", "Updated")

	c.Do(chromedp.SendKeys(chromedp.CSS("input"), "ord"))
	node.Kill()
	c.Await("#status", "no answer from this node")
	c.Await("#status", "paused")
	c.Capture("killed")
}
