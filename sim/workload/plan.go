package workload

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"quipu/core/storage/record"
	"quipu/sim/client"
)

// Plan is the clients' part of a run.
type Plan struct {
	Topics  []Topic  `json:"topics"`
	Clients []Client `json:"clients"`
}

// Topic is created at the start, while the clients are already asking for it.
type Topic struct {
	Name       string            `json:"name"`
	Partitions int               `json:"partitions"`
	Replicas   int               `json:"replicas"`
	Settings   map[string]string `json:"settings,omitempty"`
	// Recreated says that it may be deleted and made again.
	Recreated bool `json:"churned,omitempty"`
}

func (t Topic) compacted() bool { return strings.Contains(t.Settings["cleanup.policy"], "compact") }

func (t Topic) hasRetention() bool {
	return t.Settings["retention.ms"] != "" || t.Settings["retention.bytes"] != ""
}

// Client is one application. What its fields leave open, it draws as it goes.
type Client struct {
	// Name is its host's too.
	Name   string   `json:"name"`
	Kind   string   `json:"kind"`
	Topics []string `json:"topics"`
	// PaceMs is its usual pause between two pieces of work.
	PaceMs int `json:"pace_ms"`
	// TimeoutMs is how long it waits for an answer.
	TimeoutMs int `json:"timeout_ms"`
	// OldVersions has it speak any version that is served, not only the newest.
	OldVersions bool `json:"old_versions,omitempty"`
	// Knobs holds the choices that only its kind has. A missing one is 0.
	Knobs map[string]int `json:"knobs,omitempty"`
}

// kind is a sort of client.
type kind struct {
	name string
	// generate adds some clients of the kind to a plan, or none, and any topics that
	// only they use.
	generate func(r *rand.Rand, plan *Plan)
	// run returns soon after the run is finishing.
	run func(*process)
}

// kinds is filled by each kind's own file while the package is initialized.
var kinds []kind

func register(k kind) { kinds = append(kinds, k) }

// sharedTopic starts the names of the topics that the plain kinds all use.
const sharedTopic = "topic-"

// generateTopics begins a plan with its shared topics.
func generateTopics(r *rand.Rand, nodes int) (plan Plan) {
	for i := range oneOf(r, 1, 1, 2) {
		plan.Topics = append(plan.Topics, Topic{
			Name: fmt.Sprint(sharedTopic, i+1), Partitions: oneOf(r, 1, 1, 2, 3), Replicas: min(nodes, oneOf(r, 3, 3, 3, 3, 3, 3, 3, 3, 1, 2, 5)),
		})
	}
	return plan
}

func recreatedTopic(r *rand.Rand, nodes int) Topic {
	return Topic{Name: sharedTopic + "churned", Partitions: oneOf(r, 1, 2), Replicas: min(nodes, 3), Recreated: true}
}

// Generate draws a plan for a cluster of that many nodes.
func Generate(r *rand.Rand, nodes int) Plan {
	plan := generateTopics(r, nodes)
	if chance(r, 6) {
		plan.Topics = append(plan.Topics, recreatedTopic(r, nodes))
	}
	seed := r.Uint64()
	for _, k := range kinds {
		// Each kind has a stream of its own, so that a new kind changes no other.
		k.generate(rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(k.name))))), &plan)
	}
	return plan
}

// Mix asks for a plan with certain kinds of client and no others.
type Mix struct {
	Kinds []string
	// Narrow asks for one shared topic, with few partitions.
	Narrow bool
	// PaceMs, unless 0, is about the time between two bursts of all its producers together.
	PaceMs int
}

// Generate draws such a plan for a cluster of that many nodes. Each kind must be
// one that [Generate] can draw.
func (w Mix) Generate(r *rand.Rand, nodes int) Plan {
	plan := generateTopics(r, nodes)
	if churned := slices.Contains(w.Kinds, "admin"); w.Narrow || churned {
		plan.Topics = plan.Topics[:1]
		if churned {
			plan.Topics = append(plan.Topics, recreatedTopic(r, nodes))
		}
	}
	if w.Narrow {
		plan.Topics[0].Partitions = oneOf(r, 1, 1, 1, 1, 1, 2)
	}
	for _, name := range w.Kinds {
		k, _ := kindNamed(name)
		for before := len(plan.Clients); len(plan.Clients) == before; {
			k.generate(r, &plan)
		}
	}
	for i, c := range plan.Clients {
		if c.Kind == "producer" && w.PaceMs > 0 {
			plan.Clients[i].PaceMs = c.PaceMs * w.PaceMs / usualPaceMs
		}
	}
	return plan
}

// addClient names a client, draws what all kinds have, and puts it in the plan.
func (p *Plan) addClient(r *rand.Rand, c Client) {
	number := 1
	for _, other := range p.Clients {
		if other.Kind == c.Kind {
			number++
		}
	}
	c.Name = fmt.Sprintf("%s-%d", c.Kind, number)
	c.TimeoutMs, c.OldVersions = oneOf(r, 300, 1000, 1000, 3000), chance(r, 2)
	p.Clients = append(p.Clients, c)
}

// sharedTopics names the topics that the plain kinds use.
func (p *Plan) sharedTopics() (names []string) {
	for _, t := range p.Topics {
		if strings.HasPrefix(t.Name, sharedTopic) {
			names = append(names, t.Name)
		}
	}
	return names
}

// permanentTopics names the shared topics that are never deleted.
func (p *Plan) permanentTopics() []string {
	return slices.DeleteFunc(p.sharedTopics(), func(name string) bool { return p.topic(name).Recreated })
}

func (p *Plan) topic(name string) Topic {
	if i := slices.IndexFunc(p.Topics, func(t Topic) bool { return t.Name == name }); i >= 0 {
		return p.Topics[i]
	}
	return Topic{}
}

func kindNamed(name string) (kind, bool) {
	i := slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })
	return kinds[max(i, 0)], i >= 0
}

// Validate finds what is wrong with a plan that a person has edited.
func (p *Plan) Validate() error {
	var problems []error
	for _, t := range p.Topics {
		if t.Partitions < 1 || t.Replicas < 1 {
			problems = append(problems, fmt.Errorf("topic %q needs at least one partition and one replica", t.Name))
		}
	}
	for i, c := range p.Clients {
		if slices.ContainsFunc(p.Clients[:i], func(other Client) bool { return other.Name == c.Name }) {
			problems = append(problems, fmt.Errorf("two clients have the same name, %q", c.Name))
		}
		if err := p.validateClient(c); err != nil {
			problems = append(problems, fmt.Errorf("client %q: %w", c.Name, err))
		}
	}
	return errors.Join(problems...)
}

func (p *Plan) validateClient(c Client) error {
	_, known := kindNamed(c.Kind)
	switch {
	case !known:
		return fmt.Errorf("there is no kind %q", c.Kind)
	case !strings.HasPrefix(c.Name, c.Kind):
		return fmt.Errorf("its name must start with its kind, %q", c.Kind)
	case c.PaceMs < 1 || c.TimeoutMs < 1:
		return errors.New("pace_ms and timeout_ms must be at least 1")
	case len(c.Topics) == 0 || slices.ContainsFunc(c.Topics, func(name string) bool { return p.topic(name).Name == "" }):
		return errors.New("it needs topics, and only those of the plan")
	case c.Knobs[knobCodec] < 0 || c.Knobs[knobCodec] > int(record.Zstd):
		return fmt.Errorf("%s must be from 0 to %d", knobCodec, record.Zstd)
	case c.Knobs[knobInFlight] > client.MaxInFlight:
		return fmt.Errorf("%s must be at most %d", knobInFlight, client.MaxInFlight)
	}
	return nil
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// chance is true one time in n.
func chance(r *rand.Rand, n int) bool { return r.IntN(n) == 0 }

// randomDuration gives a time between none and twice d.
func randomDuration(r *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(r.Int64N(2*int64(d)) + 1)
}

func milliseconds(n int) time.Duration { return time.Duration(n) * time.Millisecond }
