package classic

import (
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/group/membership"
)

// maxTickets is how many of the last ids that a node has given out it remembers.
// A client comes back with its id within a round trip.
const maxTickets = 50_000

// Tickets are member ids that have been given out but have not joined (KIP-394).
//
// A first JoinGroup gets only an id, and must be repeated with it. Otherwise a
// client whose join timed out would come back as yet another member, and the
// group would wait for each of its ghosts. A ticket is no part of any group, and
// is not stored: a client whose ticket is lost asks for another. So the oldest
// makes room for the newest, and a flood of first joins locks nobody out.
type Tickets struct {
	byID map[string]ticket
	// issued has the ids in order, redeemed ones too.
	issued []string
}

type ticket struct {
	// group is a checksum, since a group's id may be long.
	group  uint32
	expiry time.Duration
}

// NewTickets makes an empty set.
func NewTickets() *Tickets { return &Tickets{byID: map[string]ticket{}} }

// Issue gives a new id, and the code with which to send it.
func (t *Tickets) Issue(host *membership.Host, group string, p *Profile) (string, error) {
	if len(t.issued) == maxTickets {
		t.Redeem(t.issued[0])
		t.issued = t.issued[1:]
	}
	id := host.NewMemberID(p.Client.ID)
	t.byID[id] = ticket{crc32.ChecksumIEEE([]byte(group)), host.Env.Clock.Now() + p.SessionTimeout}
	t.issued = append(t.issued, id)
	return id, kerr.MemberIDRequired
}

// Holds reports whether a newcomer may join the group with the id.
func (t *Tickets) Holds(host *membership.Host, group, id string) bool {
	held, ok := t.byID[id]
	return ok && held.group == crc32.ChecksumIEEE([]byte(group)) && host.Env.Clock.Now() < held.expiry
}

// Redeem forgets the ticket of a member that has joined.
func (t *Tickets) Redeem(id string) { delete(t.byID, id) }
