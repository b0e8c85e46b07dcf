package classic

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/env"
	"quipu/core/group/membership"
)

// maxTickets bounds the ids that one coordinator partition has given out and
// not seen again. A client comes back with its id within a round trip.
const maxTickets = 50_000

// Tickets are member ids that have been given out but have not joined (KIP-394).
//
// A first JoinGroup gets only an id, and must be repeated with it. Otherwise a
// client whose join timed out would come back as yet another member, and the
// group would wait for each of its ghosts. A ticket is no part of any group, and
// is not stored: a client whose ticket a failover has lost asks for another.
type Tickets struct {
	host   *membership.Host
	expiry map[ticket]env.Timer
}

type ticket struct{ group, member string }

// NewTickets makes an empty set.
func NewTickets(host *membership.Host) *Tickets {
	return &Tickets{host: host, expiry: map[ticket]env.Timer{}}
}

// issue gives a new id, and the code with which to send it.
func (t *Tickets) issue(group, clientID string, lifetime time.Duration) (string, error) {
	if len(t.expiry) >= maxTickets {
		return "", kerr.CoordinatorLoadInProgress
	}
	id := t.host.NewMemberID(clientID)
	t.expiry[ticket{group, id}] = t.host.Env.Clock.After(lifetime, func() { delete(t.expiry, ticket{group, id}) })
	return id, kerr.MemberIDRequired
}

func (t *Tickets) holds(group, id string) bool { return t.expiry[ticket{group, id}] != nil }

func (t *Tickets) redeem(group, id string) {
	t.expiry[ticket{group, id}].Stop()
	delete(t.expiry, ticket{group, id})
}

// Close drops all tickets.
func (t *Tickets) Close() {
	for _, timer := range t.expiry {
		timer.Stop()
	}
	clear(t.expiry)
}
