package simtest

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	// longSleep is the shortest time.Sleep that is taken to pass time on purpose. A loop that polls sleeps less.
	longSleep = 10 * time.Minute
	// maxExtendedLimit ends a loop of long sleeps too. It is above a topic's default retention of seven days.
	maxExtendedLimit = 8 * 24 * time.Hour
)

// isOutOfTime reports whether the seed must fail at this virtual time. The default limit is there to end a wait
// for something that never comes. A long sleep does end, so the limit moves to the default time after it.
func (r *seedRun) isOutOfTime(now time.Duration) bool {
	if now > r.timeLimit && !r.fixedLimit {
		if sleep := r.goroutines().longestSleep(); sleep >= longSleep && sleep < maxExtendedLimit {
			r.timeLimit = min(r.timeLimit+sleep+defaultTimeLimit, maxExtendedLimit)
		}
	}
	return now > r.timeLimit
}

// sleepFrame finds the argument of time.Sleep in a stack. The runtime puts a "?" after one that may be wrong.
var sleepFrame = regexp.MustCompile(`\ntime\.Sleep\(0x([0-9a-f]+)\)`)

// longestSleep is the whole length of the longest time.Sleep that one of the goroutines is in, or zero.
func (all goroutines) longestSleep() (longest time.Duration) {
	for _, g := range all {
		if match := sleepFrame.FindStringSubmatch(g.stack); match != nil {
			if nanoseconds, err := strconv.ParseInt(match[1], 16, 64); err == nil {
				longest = max(longest, time.Duration(nanoseconds))
			}
		}
	}
	return longest
}

// describeTimeLimit says where the program waits when its virtual time has run out.
func (r *seedRun) describeTimeLimit() string {
	return fmt.Sprintf("the seed has not ended after %v of virtual time. If it waits for something that never comes, give the wait a deadline. "+
		"If it needs longer, give Explore or Run an option such as simtest.TimeLimit(%d*time.Hour).%s", r.timeLimit, suggestedHours(r.timeLimit),
		r.goroutines().filter(func(g goroutine) bool { return strings.Contains(g.stack, "\ntesting.tRunner(") }))
}

func suggestedHours(limit time.Duration) int64 {
	return int64(min(max(10*limit, time.Hour), maxTimeLimit) / time.Hour)
}
