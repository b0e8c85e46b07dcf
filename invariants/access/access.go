package access

import (
	"time"

	"quipu/invariants"
)

// PromiseAccess is the promise about users and ACLs.
const PromiseAccess = "a password or an ACL works from when it is set until it is taken away, and at no other time"

// State is how far a permission has come.
type State int

// The states, in the order in which a permission goes through them.
const (
	NotGranted State = iota
	Granted
	Revoked
)

func (s State) String() string { return [...]string{"not yet granted", "granted", "revoked"}[s] }

// Checker checks each operation as it is told of it. Permissions and nodes are known by name.
type Checker struct {
	// requested and confirmed hold each permission's latest state that the client asked for, and that any node confirmed.
	requested, confirmed map[string]State
	// lowerBounds holds, by node and permission, the earliest state that the node can still be in.
	lowerBounds map[string]map[string]State
	violation   *invariants.Violation
}

// NewChecker returns a checker with an empty history.
func NewChecker() *Checker {
	return &Checker{requested: map[string]State{}, confirmed: map[string]State{}, lowerBounds: map[string]map[string]State{}}
}

// Requested records a request to grant or revoke a permission. It may take effect at any time from now on.
func (c *Checker) Requested(permission string, state State) { c.requested[permission] = state }

// Confirmed records that a node answered the permission's latest request with success.
// Nodes apply metadata in order, so this node also knows every change that was confirmed before.
func (c *Checker) Confirmed(permission, node string) {
	c.confirmed[permission] = c.requested[permission]
	bounds := c.lowerBoundsOf(node)
	for other, state := range c.confirmed {
		bounds[other] = max(bounds[other], state)
	}
}

// Attempted records whether a permission worked at a node. Some state that the node
// can be in must explain that.
func (c *Checker) Attempted(permission, node string, worked bool, at time.Duration) {
	bounds := c.lowerBoundsOf(node)
	for state := bounds[permission]; state <= c.requested[permission]; state++ {
		if worked == (state == Granted) {
			bounds[permission] = state
			return
		}
	}
	if c.violation == nil {
		outcome := map[bool]string{true: "works", false: "is refused"}[worked]
		c.violation = invariants.Broken(PromiseAccess, "at %v, %s %s at %s, though that node must know it as %s", at, permission, outcome, node, bounds[permission])
	}
}

func (c *Checker) lowerBoundsOf(node string) map[string]State {
	if c.lowerBounds[node] == nil {
		c.lowerBounds[node] = map[string]State{}
	}
	return c.lowerBounds[node]
}

// Check returns the first violation so far, or nil.
func (c *Checker) Check() *invariants.Violation { return c.violation }
