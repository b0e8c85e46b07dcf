package browser_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/browser"
	"quipu/fuzz/harness"
)

// outOfReach lists what a reader would miss: a page or a table wider than the window, a cell that is not
// drawn, and a bare number under no heading.
const outOfReach = `[
	...[document.documentElement, ...document.querySelectorAll(".card, nav")].filter(e => e.scrollWidth > e.clientWidth).map(e => "too wide: " + e.innerText.slice(0, 60)),
	...[...document.querySelectorAll("td:not(:empty), th a")].filter(e => !e.checkVisibility()).map(e => "hidden: " + e.outerHTML),
	...[...document.querySelectorAll("td:not([data-label])")].filter(e => /^[\d,.?≥ ]+( ?\w+)?$/.test(e.innerText.trim()) && /\d/.test(e.innerText)).map(e => "no label: " + e.outerHTML),
]`

// fillShop makes 5,000 orders, a consumer group, and a share group with records in every state.
func (c *console) fillShop() {
	c.cluster.CreateTopic("orders", 3, "retention.ms=-1")
	var records []*kgo.Record
	for i := range 5000 {
		records = append(records, &kgo.Record{
			Partition: int32(i % 3), Key: fmt.Append(nil, "customer-", i%1000), Timestamp: time.Date(2020, 1, 1, 12, 0, i, 0, time.UTC),
			Value:   fmt.Appendf(nil, `{"order":%d,"state":%q,"items":["lamp","rug"]}`, i, map[bool]string{true: "refunded", false: "paid"}[i%70 == 0]),
			Headers: []kgo.RecordHeader{{Key: "source", Value: []byte("web")}},
		})
	}
	c.cluster.Write("orders", records...)
	c.commit("billing", "orders", 0, 1000)
	c.commit("billing", "orders", 2, 10)
	c.commit("audit", "orders", 1, 1600)

	c.cluster.CreateTopic("mail", 2)
	c.cluster.Quipu("", "group", "alter", "jobs", "--set", "share.auto.offset.reset=earliest", "--set", "share.ordering=key").OK()
	c.cluster.Quipu("a:later\n", "produce", "mail", "-s", ":", "--delay", "10m").OK()
	c.cluster.Quipu("a:behind\nb:bad\nc:held\n", "produce", "mail", "-s", ":").OK()
	member := c.cluster.Client(kgo.ShareGroup("jobs"), kgo.ConsumeTopics("mail"), kgo.ClientID("mailer"), kgo.FetchMaxWait(50*time.Millisecond))
	for ctx, rejected := harness.Context(c.t), false; !rejected; {
		fetches := member.PollFetches(ctx)
		c.check(nil, fetches.Err())
		for r := range fetches.RecordsAll() {
			if string(r.Value) == "bad" {
				r.Ack(kgo.AckReject)
				rejected = true
			}
		}
	}
	c.check(nil, member.FlushAcks(harness.Context(c.t)))
}

func TestTheConsoleFindsAndSortsOnADesktopAndOnAPhone(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 1)
	c.fillShop()

	c.open("/topics/orders")
	c.Do(chromedp.SendKeys(chromedp.CSS("#find [name=key]"), "customer-7\n")) // which also keeps the page from refreshing
	c.Await("#progress", "5 found among 5,000 records read. The search is complete.")
	c.expectRows("#records td:nth-child(-n+2)", "1", "2", "2", "335", "0", "669", "1", "1,002", "2", "1,335")
	c.follow("#records th:nth-child(3) a")
	c.expectRows("#records [aria-sort=descending], #records td:nth-child(2)", "Time (UTC)", "1,335", "1,002", "669", "335", "2")
	c.follow("#records td a")
	c.Await("#records.alone", `"order":4007`)

	c.open("/topics/orders/search?text=REFUNDED")
	c.Await("#progress", "50 found")
	c.Capture("search")
	c.follow("[rel=next]")
	c.Await("#progress", "22 found")
	c.Await("#records tr:nth-child(2)", `"order":3500,`)

	c.open("/topics/orders/search?text=" + "%22%3E%3Cimg%20src=x%3E")
	if got := browser.Eval[string](c.Page, `document.querySelector("[name=text]").value + document.querySelectorAll("main img").length`); got != `"><img src=x>0` {
		t.Errorf("the form has %q", got)
	}
	c.Await(".empty", "No record matches.")

	// A heading leads to its order, to the reverse, and back to the page's own.
	c.awaitRows("/groups", "#groups td:first-child", "billing", "audit", "jobs")
	for _, want := range [][]string{{"audit", "billing", "jobs"}, {"jobs", "billing", "audit"}, {"billing", "audit", "jobs"}} {
		c.follow("#groups th a")
		c.expectRows("#groups td:first-child", want...)
	}
	// The order holds across a list's pages.
	c.cluster.CreateTopic("wide", 120)
	c.cluster.Write("wide", numbered(110, 2)...)
	c.awaitRows("/topics/wide?sort=-end", "#partitions td:first-child", "110", "0")
	c.follow(".pager a")
	c.Await("#partitions [aria-sort] , .pager", "High watermark\n101–120")
	c.awaitRows("/topics?sort=-offsets", "#topics td:first-child", "orders")

	c.awaitRows("/dead-letters", "#topics td:nth-child(-n+2)", "dlq.jobs", "1")
	for name, path := range map[string]string{
		"cluster": "/", "topics": "/topics", "topic": "/topics/orders", "records": "/topics/orders/records?offset=1660", "found": "/topics/orders/search?key=customer-7&from=2020-01-01",
		"groups": "/groups", "group": "/groups?id=billing", "share-group": "/groups?id=jobs", "letters": "/dead-letters",
	} {
		c.open(path)
		c.Capture("shop-" + name)
		c.Do(chromedp.EmulateViewport(320, 700))
		if missed := browser.Eval[[]string](c.Page, outOfReach); len(missed) > 0 {
			t.Errorf("%s on a phone:\n%s", path, strings.Join(missed, "\n"))
		}
		for _, link := range browser.Eval[[]string](c.Page, `[...document.querySelectorAll("th a")].map(a => a.getAttribute("href"))`) {
			page, _, _ := strings.Cut(path, "?")
			c.site.Expect(page+link, 200, "aria-sort")
		}
		uneven := `[...document.querySelectorAll("table")].map(t => new Set([...t.rows].map(r => [...r.cells].reduce((n, c) => n + c.colSpan, 0))).size)`
		if slices.Max(browser.Eval[[]int](c.Page, uneven)) > 1 {
			t.Errorf("%s has a table with more or fewer headings than cells", path)
		}
	}
}
