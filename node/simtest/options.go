package simtest

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/base/settings"
)

const (
	maxNodes = 16
	// maxTimeLimit keeps a bubble's clock, which starts in 2000, far from the real one: see outsideBubble.
	maxTimeLimit     = 365 * 24 * time.Hour
	defaultTimeLimit = 3 * time.Hour

	seedVariable   = "QUIPU_SEED"
	reportVariable = "QUIPU_REPORT"
)

// An Option changes the cluster or the faults of every seed.
type Option func(*options)

type options struct {
	nodes     int
	values    map[string]string
	settings  *settings.Node
	faults    []Fault
	timeLimit time.Duration
	// fixedLimit is set if the test chose timeLimit. No sleep extends it then.
	fixedLimit bool
}

// Nodes sets the number of nodes, which is otherwise 3. With three or more, a topic has three replicas.
func Nodes(count int) Option { return func(o *options) { o.nodes = count } }

// Set gives every node a setting, as `quipu serve --set name=value` does.
func Set(name, value string) Option { return func(o *options) { o.values[name] = value } }

// Faults lets the seeds choose only among these kinds of fault. With none, the only
// faults are those that the test causes itself.
func Faults(kinds ...Fault) Option { return func(o *options) { o.faults = kinds } }

// TimeLimit sets how much virtual time a seed may take. A seed that takes longer fails, so that a program
// which waits for ever does not hang. Without this option the limit is three hours, and each time that it
// finds a goroutine in a time.Sleep of ten minutes or more, it grows by that sleep and three hours, up to eight days.
func TimeLimit(limit time.Duration) Option {
	return func(o *options) { o.timeLimit, o.fixedLimit = limit, true }
}

func newOptions(with []Option) (o options, err error) {
	// Fifty partitions of each internal topic would be most of a short seed's work, and Raft's heartbeats most of a long one's.
	o = options{nodes: 3, faults: allFaults, timeLimit: defaultTimeLimit, values: map[string]string{
		"offsets.topic.num.partitions": "3", "transaction.state.log.num.partitions": "3", "controller.quorum.election.timeout.ms": "2000",
	}}
	for _, option := range with {
		option(&o)
	}
	if o.nodes < 1 || o.nodes > maxNodes {
		return o, fmt.Errorf("a cluster has from 1 to %d nodes, not %d", maxNodes, o.nodes)
	}
	if o.timeLimit <= 0 || o.timeLimit > maxTimeLimit {
		return o, fmt.Errorf("a time limit is above zero and at most %v, not %v", maxTimeLimit, o.timeLimit)
	}
	for _, kind := range o.faults {
		if !slices.Contains(allFaults, kind) {
			return o, fmt.Errorf("no kind of fault is named %q: the kinds are %q", kind, allFaults)
		}
	}
	if o.settings, err = settings.NewNode(o.values); err == nil && len(o.settings.Mechanisms) > 0 {
		err = errors.New("a simulated cluster has no users to log in as: leave authentication off here, and test it with nodetest")
	}
	return o, err
}

// chooseSeeds gives the seeds that the environment names, or else first and last as they are.
func chooseSeeds(first, last uint64) (uint64, uint64, error) {
	text := os.Getenv(seedVariable)
	if text == "" {
		return first, last, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 64)
	last, lastErr := strconv.ParseUint(to, 10, 64)
	if firstErr != nil || lastErr != nil || last < first {
		return 0, 0, fmt.Errorf("%s is %q: set it to a seed such as 7, or to a range such as 1-1000", seedVariable, text)
	}
	return first, last, nil
}
