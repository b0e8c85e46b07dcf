package client

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// RequestAnyVersion is RequestWithWait at a version that is drawn anew: any that is served, from oldest to newest.
func (c *Client) RequestAnyVersion(address string, request kmsg.Request, oldest, newest int16, wait time.Duration) (kmsg.Response, error) {
	if err := c.Versions.Handshake(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	allowed := c.Versions.served[kmsg.Key(request.Key())].intersect(versionRange{oldest, min(newest, request.MaxVersion())})
	if request.SetVersion(allowed.newest); c.Rand().IntN(3) > 0 {
		request.SetVersion(allowed.oldest + int16(c.Rand().IntN(int(allowed.newest-allowed.oldest)+1)))
	}
	return c.roundTrip(address, request, wait)
}
