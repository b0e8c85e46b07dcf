package settings

import "time"

// Quotas is how a node measures what its clients use.
type Quotas struct {
	QuotaWindow  time.Duration
	QuotaWindows int
}

var quotaRows = []row[Node]{
	honoured("quota.window.size.seconds", ints(1), "1", func(n *Node) any { return &n.QuotaWindow },
		"A client that has just come may use half of this time's worth of its quota at once. It is also the longest throttle time for request_percentage."),
	honoured("quota.window.num", ints(1), "11", func(n *Node) any { return &n.QuotaWindows },
		"A client that uses less than its quota saves up for a burst, of this many windows less one. After this many without a request, it counts as having just come."),
}
