package classic

import (
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/coordinator/group/membership"
)

// maxPendingMembers bounds a node's pending members. A client comes back with its id within a round
// trip, so only the latest matter.
const maxPendingMembers = 50_000

// PendingMembers holds the member ids that a node has given out, and that have not joined yet
// (KIP-394).
//
// A first JoinGroup gets only an id, with MEMBER_ID_REQUIRED, and must be repeated with it.
// Otherwise a client whose join timed out would come back as yet another member, and the group
// would wait for each of those.
//
// Unlike Kafka's, a pending member is no part of its group, and no rebalance waits for it. It is
// not stored, since a client whose id is forgotten asks for another. So the oldest makes room for
// the newest, and a flood of first joins locks nobody out.
type PendingMembers struct {
	byID map[string]pendingMember
	// order has the ids from oldest to newest, also those that have joined since.
	order []string
}

type pendingMember struct {
	// group is a checksum, since a group's id may be long.
	group  uint32
	expiry time.Duration
}

// NewPendingMembers makes an empty set.
func NewPendingMembers() *PendingMembers { return &PendingMembers{byID: map[string]pendingMember{}} }

// Add makes a pending member, and gives its id with MEMBER_ID_REQUIRED.
func (pm *PendingMembers) Add(host *membership.Host, group string, metadata *MemberMetadata) (string, error) {
	if len(pm.order) == maxPendingMembers {
		pm.Remove(pm.order[0])
		pm.order = pm.order[1:]
	}
	id := host.NewMemberID(metadata.Client.ID)
	pm.byID[id] = pendingMember{crc32.ChecksumIEEE([]byte(group)), host.Env.Clock.Now() + metadata.SessionTimeout}
	pm.order = append(pm.order, id)
	return id, kerr.MemberIDRequired
}

// Contains reports whether the id was given out for this group, and has not expired.
func (pm *PendingMembers) Contains(host *membership.Host, group, id string) bool {
	entry, ok := pm.byID[id]
	return ok && entry.group == crc32.ChecksumIEEE([]byte(group)) && host.Env.Clock.Now() < entry.expiry
}

// Remove forgets a pending member, once it has joined.
func (pm *PendingMembers) Remove(id string) { delete(pm.byID, id) }
