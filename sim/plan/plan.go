package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/settings"
	"quipu/sim/conformance"
	"quipu/sim/workload"

	"quipu/sim/cluster"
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
	// NodeZero gives the first node the id 0, which is also what a field holds that nobody has set. Its host is still n1.
	NodeZero bool `json:"node_zero,omitempty"`
	// Racks, unless 0, is how many racks the nodes are spread over.
	Racks    int               `json:"racks,omitempty"`
	Settings map[string]string `json:"settings"`
	Hardware Hardware          `json:"hardware"`
	// Duration is the length of the fault phase.
	Duration Duration `json:"duration"`
	// Reckless lets the power fail on the last whole copy of a topic with write.caching.
	// Records may then be lost, but never without a report.
	Reckless bool `json:"reckless,omitempty"`
	// Timed, unless empty, is a fault that strikes alone at the end of the run.
	Timed Timed `json:"timed,omitempty"`
	// Conformance, unless empty, has the subjects on which further clusters, without faults, are held to exact models. Commas part them.
	Conformance string `json:"conformance,omitempty"`
	// After the faults, the cluster may be brought near the ends of its Counters, grow Old by days, and get a topic with
	// Large partitions. Released names a folder of the first release for one more node to start on. See package aging.
	Counters bool   `json:"counters,omitempty"`
	Old      bool   `json:"old,omitempty"`
	Large    int    `json:"large,omitempty"`
	Released string `json:"released,omitempty"`
	// Runbook, unless empty, is what an operator does to the voters of another cluster. See package voters.
	Runbook string `json:"runbook,omitempty"`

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
	case slices.ContainsFunc(p.Subjects(), func(name string) bool { return !slices.Contains(conformance.Subjects(), name) }):
		return fmt.Errorf("each subject of conformance is one of %v, not %q", conformance.Subjects(), p.Conformance)
	case p.Runbook != "" && !slices.Contains(runbooks, p.Runbook):
		return fmt.Errorf("the runbook is one of %v, not %q", runbooks, p.Runbook)
	case p.Racks < 0:
		return fmt.Errorf("a plan cannot have %d racks", p.Racks)
	case h.Latency <= 0 || h.Disk <= 0 || h.Turn <= 0 || h.Window <= 0:
		return errors.New("the hardware's latency, disk, turn and window must all be above zero")
	}
	if _, err := settings.NewNode(p.Settings); err != nil {
		return err
	}
	if err := p.checkAging(); err != nil {
		return err
	}
	if err := errors.Join(p.checkTimed(), p.Workload.Validate()); err != nil {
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
	return slices.Contains(roles, role) || err == nil && string(role) == cluster.HostName(number) && 1 <= number && number <= p.Nodes
}

func findMark(name string) *guard.Mark {
	for _, mark := range guard.Marks() {
		if mark.Name == name {
			return mark
		}
	}
	return nil
}

// Size is how much there is in a plan for a reader to understand.
type Size struct {
	Faults, Clients, Topics, Partitions, Nodes, Settings int
	Duration                                             Duration
}

// Size counts the faults at every depth, and the settings of both nodes and topics.
func (p *Plan) Size() Size {
	size := Size{
		Faults: len(FlattenFaults(p.Faults)), Clients: len(p.Workload.Clients), Topics: len(p.Workload.Topics),
		Nodes: p.Nodes, Settings: len(p.Settings), Duration: p.Duration,
	}
	for _, topic := range p.Workload.Topics {
		size.Partitions += topic.Partitions
		size.Settings += len(topic.Settings)
	}
	return size
}

// FlattenFaults lists the faults and, after each, all that follow it.
func FlattenFaults(faults []Fault) (all []*Fault) {
	for i := range faults {
		all = append(append(all, &faults[i]), FlattenFaults(faults[i].Then)...)
	}
	return all
}

// Clone gives a copy that shares no memory with the plan.
func (p *Plan) Clone() *Plan {
	c := *p
	c.Settings, c.Faults = maps.Clone(p.Settings), cloneFaults(p.Faults)
	c.Workload.Topics, c.Workload.Clients = slices.Clone(p.Workload.Topics), slices.Clone(p.Workload.Clients)
	for i, topic := range c.Workload.Topics {
		c.Workload.Topics[i].Settings = maps.Clone(topic.Settings)
	}
	for i, client := range c.Workload.Clients {
		c.Workload.Clients[i].Topics, c.Workload.Clients[i].Knobs = slices.Clone(client.Topics), maps.Clone(client.Knobs)
	}
	return &c
}

func cloneFaults(faults []Fault) []Fault {
	faults = slices.Clone(faults)
	for i := range faults {
		faults[i].Then = cloneFaults(faults[i].Then)
	}
	return faults
}

// Subjects lists those of Conformance.
func (p *Plan) Subjects() []string {
	return strings.FieldsFunc(p.Conformance, func(c rune) bool { return c == ',' })
}
