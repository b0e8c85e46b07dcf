package classic

import (
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/coordinator/group/membership"
)

// maxPendingMembers is how many of the last ids that a node has given out it remembers.
// A client comes back with its id within a round trip.
const maxPendingMembers = 50_000

// PendingMembers are member ids that have been given out but have not joined (KIP-394).
//
// A first JoinGroup gets only an id, and must be repeated with it. Otherwise a
// client whose join timed out would come back as yet another member, and the
// group would wait for each of its ghosts. A ticket is no part of any group, and
// is not stored: a client whose ticket is lost asks for another. So the oldest
// makes room for the newest, and a flood of first joins locks nobody out.
type PendingMembers struct {
	byID map[string]pendingMember
	// order has the ids in order, redeemed ones too.
	order []string
}

type pendingMember struct {
	// group is a checksum, since a group's id may be long.
	group  uint32
	expiry time.Duration
}

// NewPendingMembers makes an empty set.
func NewPendingMembers() *PendingMembers { return &PendingMembers{byID: map[string]pendingMember{}} }

// Add gives a new id, and the code with which to send it.
func (t *PendingMembers) Add(host *membership.Host, group string, p *MemberMetadata) (string, error) {
	if len(t.order) == maxPendingMembers {
		t.Remove(t.order[0])
		t.order = t.order[1:]
	}
	id := host.NewMemberID(p.Client.ID)
	t.byID[id] = pendingMember{crc32.ChecksumIEEE([]byte(group)), host.Env.Clock.Now() + p.SessionTimeout}
	t.order = append(t.order, id)
	return id, kerr.MemberIDRequired
}

// Contains reports whether a newcomer may join the group with the id.
func (t *PendingMembers) Contains(host *membership.Host, group, id string) bool {
	held, ok := t.byID[id]
	return ok && held.group == crc32.ChecksumIEEE([]byte(group)) && host.Env.Clock.Now() < held.expiry
}

// Remove forgets the ticket of a member that has joined.
func (t *PendingMembers) Remove(id string) { delete(t.byID, id) }
