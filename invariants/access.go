package invariants

import "time"

// PromiseAccess is the promise about users and ACLs.
const PromiseAccess = "a password or an ACL works from when it is set until it is taken away, and at no other time"

// A Step is how far a right has come. A right is one password of a user, or one
// ACL, and none is given twice.
type Step int

// The steps, in their order.
const (
	NotGranted Step = iota
	Granted
	Revoked
)

func (s Step) String() string { return [...]string{"not yet given", "given", "taken away"}[s] }

// Access judges what one client was told, who gives rights, takes them away and
// tries them, one thing after another.
//
// A node that is cut off decides by what it last knew. So a change binds a node
// only once that node has confirmed it or a later one, or has been seen to follow
// it. From then on the node never goes back, whatever has happened to it.
type Access struct {
	asked, confirmed map[string]Step
	// floors is the least step that each node can be at, by node and right.
	floors    map[string]map[string]Step
	violation *Violation
}

// NewAccess makes a judge that has heard nothing.
func NewAccess() *Access {
	return &Access{asked: map[string]Step{}, confirmed: map[string]Step{}, floors: map[string]map[string]Step{}}
}

// Requested notes a request that takes a right to a step. It may take effect at any time from now on.
func (a *Access) Requested(right string, step Step) { a.asked[right] = step }

// Confirmed notes that a node has answered the right's latest request with success.
func (a *Access) Confirmed(right, node string) {
	a.confirmed[right] = a.asked[right]
	floors := a.floorsOf(node)
	for other, step := range a.confirmed {
		floors[other] = max(floors[other], step)
	}
}

// Attempted notes whether a right worked at a node.
func (a *Access) Attempted(right, node string, worked bool, at time.Duration) {
	floors := a.floorsOf(node)
	for step := floors[right]; step <= a.asked[right]; step++ {
		if worked == (step == Granted) {
			floors[right] = step
			return
		}
	}
	if a.violation == nil {
		outcome := map[bool]string{true: "works", false: "is refused"}[worked]
		a.violation = Broken(PromiseAccess, "at %v, %s %s at %s, which must know it as %s", at, right, outcome, node, floors[right])
	}
}

func (a *Access) floorsOf(node string) map[string]Step {
	if a.floors[node] == nil {
		a.floors[node] = map[string]Step{}
	}
	return a.floors[node]
}

// Check gives the first violation, or nil.
func (a *Access) Check() *Violation { return a.violation }
