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
	// Recreated says that the topic may be deleted and created again.
	Recreated bool `json:"churned,omitempty"`
}

func (t Topic) compacted() bool { return strings.Contains(t.Settings["cleanup.policy"], "compact") }

func (t Topic) hasRetention() bool {
	return t.Settings["retention.ms"] != "" || t.Settings["retention.bytes"] != ""
}

// Client is one application. What its fields leave open, it chooses at random as it runs.
type Client struct {
	// Name is also the name of the client's host.
	Name   string   `json:"name"`
	Kind   string   `json:"kind"`
	Topics []string `json:"topics"`
	// PaceMs is the client's mean pause between two operations.
	PaceMs int `json:"pace_ms"`
	// TimeoutMs is how long the client waits for a response.
	TimeoutMs int `json:"timeout_ms"`
	// OldVersions has the client speak any version that is served, not only the newest.
	OldVersions bool `json:"old_versions,omitempty"`
	// Knobs holds the options that only this kind has. A missing one is 0.
	Knobs map[string]int `json:"knobs,omitempty"`
}

// sharedTopic is the prefix of the topics that clients of several kinds use together.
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

// Generate returns a random plan for a cluster of that many nodes.
func Generate(r *rand.Rand, nodes int) Plan {
	plan := generateTopics(r, nodes)
	if chance(r, 6) {
		plan.Topics = append(plan.Topics, recreatedTopic(r, nodes))
	}
	seed := r.Uint64()
	for _, k := range kinds {
		// Each kind has a random stream of its own, so that adding a kind changes no other's clients.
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

// Generate returns a random plan of this mix for a cluster of that many nodes. Each kind must
// be one that [Generate] can add, or it never returns.
func (w Mix) Generate(r *rand.Rand, nodes int) Plan {
	plan := generateTopics(r, nodes)
	if recreated := slices.Contains(w.Kinds, kindAdmin); w.Narrow || recreated {
		plan.Topics = plan.Topics[:1]
		if recreated {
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
		if c.Kind == kindProducer && w.PaceMs > 0 {
			plan.Clients[i].PaceMs = c.PaceMs * w.PaceMs / usualPaceMs
		}
	}
	return plan
}

// addClient gives a client its name, timeout and versions, and adds it to the plan.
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

// randomDuration returns a duration between 0 and twice the mean.
func randomDuration(r *rand.Rand, mean time.Duration) time.Duration {
	return time.Duration(r.Int64N(2*int64(mean)) + 1)
}

func milliseconds(n int) time.Duration { return time.Duration(n) * time.Millisecond }
