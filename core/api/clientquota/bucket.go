package clientquota

import "time"

// maxDebt bounds what a bucket can owe, and so any throttle time. Clients wait out whatever they are told, so
// a quota that was set far too low would otherwise stop them for days after it was corrected.
const maxDebt = 5 * time.Minute

// windows are the times that follow from quota.window.size.seconds and quota.window.num.
type windows struct {
	// size is one window, and span all of them.
	size, span time.Duration
	// firstCredit is what a new bucket may use at once, and maxCredit the most that one can save up.
	firstCredit, maxCredit time.Duration
}

func newWindows(size time.Duration, count int) windows {
	const longest = 24 * time.Hour // keeps the products from overflowing
	size = min(size, longest)
	span := size * time.Duration(min(count, int(longest/size)))
	return windows{size: size, span: span, firstCredit: size / 2, maxCredit: max(span-size, size/2)}
}

// bucket is a token bucket, for the connections that share one quota on a node.
type bucket struct {
	// rate is in bytes a second, or in seconds a second.
	rate float64
	// paidUntil is when the rate will have made up for all that was used. If it is past, the bucket has credit.
	paidUntil time.Duration
	lastUsed  time.Duration
}

func newBucket(w *windows, now time.Duration, rate float64) *bucket {
	return &bucket{rate: rate, paidUntil: now - w.firstCredit, lastUsed: now}
}

// debt is how long the bucket must rest. It is negative for a credit.
func (b *bucket) debt(w *windows, now time.Duration) time.Duration {
	return max(b.paidUntil-now, -w.maxCredit)
}

// charge adds to what was used, though the debt rises no higher than ceiling.
func (b *bucket) charge(w *windows, now time.Duration, amount float64, ceiling time.Duration) {
	debt := float64(b.debt(w, now)) + amount/b.rate*float64(time.Second)
	b.paidUntil, b.lastUsed = now+time.Duration(min(debt, float64(ceiling))), now
}

// setRate keeps the amount that is owed, to be paid off at the new rate.
func (b *bucket) setRate(now time.Duration, rate float64) {
	if debt := b.paidUntil - now; debt > 0 && rate != b.rate {
		b.paidUntil = now + time.Duration(min(float64(debt)*b.rate/rate, float64(maxDebt)))
	}
	b.rate = rate
}

// expired reports that nothing was used or owed in any of the windows.
func (b *bucket) expired(w *windows, now time.Duration) bool {
	return now-max(b.lastUsed, b.paidUntil) > w.span
}
