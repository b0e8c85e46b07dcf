package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/settings"
	"quipu/sim/workload"
)

// Limits on a plan that a person has edited. Generated ones stay far below.
const (
	// MaxNodes keeps a set of nodes within the bits of a fault's amount.
	MaxNodes = 16
	// MaxDuration bounds the fault phase and every time in a plan, and so the length of a run.
	MaxDuration = Duration(time.Hour)
)

// Plan is everything that decides a run.
type Plan struct {
	// Seed drives what the plan leaves open: delays, torn writes, clients' choices.
	Seed uint64 `json:"seed"`
	// Nodes are numbered from 1. The first Voters of them vote, and the rest are learners.
	Nodes  int `json:"nodes"`
	Voters int `json:"voters"`
	// Racks, unless 0, is how many racks the nodes are dealt into.
	Racks    int               `json:"racks,omitempty"`
	Settings map[string]string `json:"settings"`
	Hardware Hardware          `json:"hardware"`
	// Duration is the length of the fault phase.
	Duration Duration `json:"duration"`
	// Reckless lets the power fail on the last whole copy of a topic with write.caching.
	// Records may then be lost, but never without a report.
	Reckless bool          `json:"reckless,omitempty"`
	Workload workload.Plan `json:"workload"`
	Faults   []Fault       `json:"faults"`
}

// Hardware is how long things usually take.
type Hardware struct {
	Latency Duration `json:"latency"`
	Disk    Duration `json:"disk"`
	Turn    Duration `json:"turn"`
	// Window is how many bytes a connection takes before it is congested.
	Window int `json:"window"`
}

// Fault is one blow. It falls After some time: from the start of the run, or
// from the fault in whose Then it stands.
type Fault struct {
	Kind  Kind     `json:"kind"`
	After Duration `json:"after,omitempty"`
	// Mark, unless empty, makes it wait further, until a node reaches that mark.
	Mark string `json:"mark,omitempty"`
	// Delay is a last wait after the mark.
	Delay Duration `json:"delay,omitempty"`

	Target Role `json:"target"`
	// Other is the far end of a fault on a link.
	Other Role `json:"other,omitempty"`
	// Partition is the one that roles refer to, counted round through all that exist.
	Partition int `json:"partition,omitempty"`
	// Pick chooses among several nodes or clients that have the role.
	Pick int `json:"pick,omitempty"`

	// For is how long the fault lasts, or its victim stays down.
	For Duration `json:"for,omitempty"`
	// Amount means something to each kind: see [Kinds].
	Amount int     `json:"amount,omitempty"`
	Then   []Fault `json:"then,omitempty"`
}

// Role names a host by what it is at the moment of a fault. A host's own name, such as n2, is a role too.
type Role string

// The roles. A fault whose role nobody has is skipped.
const (
	AnyNode    Role = "node"
	AllNodes   Role = "all"
	Controller Role = "controller"
	Leader     Role = "leader"
	// Follower is a member of the ISR that does not lead, and Outsider a replica that is no member.
	Follower Role = "follower"
	Outsider Role = "outsider"
	// Same is the node that reached the fault's mark, or else the target of the fault before.
	Same       Role = "same"
	Client     Role = "client"
	AllClients Role = "clients"
)

var roles = []Role{AnyNode, AllNodes, Controller, Leader, Follower, Outsider, Same, Client, AllClients}

// Duration is a time that is written as "1.5s".
type Duration time.Duration

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if *d = Duration(parsed); err != nil || *d < 0 || *d > MaxDuration {
		return fmt.Errorf("%q is not a time from 0s to %v", text, MaxDuration)
	}
	return nil
}

// Check says what is wrong with a plan, if anything.
func (p *Plan) Check() error {
	switch h := p.Hardware; {
	case p.Nodes < 1 || p.Nodes > MaxNodes:
		return fmt.Errorf("a plan has from 1 to %d nodes, not %d", MaxNodes, p.Nodes)
	case !slices.Contains([]int{1, 3, 5}, p.Voters) || p.Voters > p.Nodes:
		return fmt.Errorf("1, 3 or 5 of a plan's %d nodes are voters, not %d", p.Nodes, p.Voters)
	case p.Racks < 0:
		return fmt.Errorf("a plan cannot have %d racks", p.Racks)
	case h.Latency <= 0 || h.Disk <= 0 || h.Turn <= 0 || h.Window <= 0:
		return errors.New("the hardware's latency, disk, turn and window must all be above zero")
	}
	if _, err := settings.NewNode(p.Settings); err != nil {
		return err
	}
	if err := p.Workload.Validate(); err != nil {
		return err
	}
	for _, topic := range p.Workload.Topics {
		if err := settings.CheckTopicSettings(topic.Settings); err != nil {
			return fmt.Errorf("topic %q: %w", topic.Name, err)
		}
		if topic.Replicas > p.Nodes {
			return fmt.Errorf("topic %q has more replicas than the plan has nodes", topic.Name)
		}
	}
	return p.checkFaults(p.Faults)
}

func (p *Plan) checkFaults(faults []Fault) error {
	for _, f := range faults {
		kind := findKind(f.Kind)
		switch {
		case kind == nil:
			return fmt.Errorf("no kind of fault is named %q", f.Kind)
		case f.Mark != "" && findMark(f.Mark) == nil:
			return fmt.Errorf("no mark is named %q", f.Mark)
		case !p.hasRole(f.Target):
			return fmt.Errorf("the target of a fault is one of %v or n1 to n%d, not %q", roles, p.Nodes, f.Target)
		case (f.Target == Client || f.Target == AllClients) && !kind.link:
			return fmt.Errorf("a %s fault cannot strike a client", f.Kind)
		case kind.link && !p.hasRole(f.Other):
			return fmt.Errorf("the other end of a %s fault is one of %v or n1 to n%d, not %q", f.Kind, roles, p.Nodes, f.Other)
		case f.Partition < 0 || f.Pick < 0 || f.Amount < 0 && f.Kind != ClockJump:
			return fmt.Errorf("a %s fault has a negative number", f.Kind)
		}
		if err := p.checkFaults(f.Then); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) hasRole(role Role) bool {
	number, err := strconv.Atoi(strings.TrimPrefix(string(role), "n"))
	return slices.Contains(roles, role) || err == nil && string(role) == HostName(number) && 1 <= number && number <= p.Nodes
}

func HostName(node int) string { return "n" + strconv.Itoa(node) }

func findMark(name string) *guard.Mark {
	for _, mark := range guard.Marks() {
		if mark.Name == name {
			return mark
		}
	}
	return nil
}
