package terms

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Terms holds the settings of one cluster. Its methods panic on the name of a
// setting that defaults.go lacks, which is a mistake in the checker that asks.
type Terms struct {
	// started is what every node was started with.
	started map[string]string
	voters  int
	// votersMayChange is set once a client has asked to promote or demote a node.
	votersMayChange bool
	topics          map[string]*topic
	// defaults has the values that clients have given to the nodes' dynamic settings.
	defaults map[string][]string
	// deletedByID is set once a client has asked to delete a topic without naming it.
	deletedByID bool
	version     int
}

// topic is all that clients have asked for under one topic name.
type topic struct {
	// values has those of each setting, with "" where the topic may have had none of its own.
	values map[string][]string
	// factors are the replication factors that it was to be created with. -1 asks for the default.
	factors []int
	// autoCreated and deleted say that a request may have had the topic created without naming its settings, or deleted.
	autoCreated, deleted bool
}

// New returns the terms of a cluster with that many voters, whose nodes start with those settings.
func New(started map[string]string, voters int) *Terms {
	return &Terms{started: started, voters: voters, topics: map[string]*topic{}, defaults: map[string][]string{}}
}

// Restart says that all nodes have stopped, and start again with these settings.
func (t *Terms) Restart(started map[string]string) {
	t.started = started
	t.version++
}

// Version rises whenever the terms of a topic may have changed.
func (t *Terms) Version() int { return t.version }

// Node gives the value that the nodes were started with, or the default.
func (t *Terms) Node(name string) string {
	value, given := t.started[name]
	if byDefault, known := nodeDefaults[name]; !given && known {
		return byDefault
	} else if !given {
		panic("terms: no default is known for " + name)
	}
	return value
}

var units = map[string]time.Duration{"ms": time.Millisecond, "seconds": time.Second, "minutes": time.Minute, "hours": time.Hour}

// Duration is [Terms.Node] for a time, in the unit that its name ends in.
func (t *Terms) Duration(name string) time.Duration {
	count, _ := strconv.ParseInt(t.Node(name), 10, 64) // The plan has been checked.
	return time.Duration(count) * units[name[strings.LastIndex(name, ".")+1:]]
}

// Topic lists every value that a topic's setting may have had so far. It is never empty.
func (t *Terms) Topic(topicName, name string) (values []string) {
	setting, known := topicSettings[name]
	if !known {
		panic("terms: no default is known for " + name)
	}
	for _, own := range t.topic(topicName).valuesOf(name) {
		if own = cmp.Or(own, t.internalSetting(topicName, name)); own != "" {
			values = addValue(values, own)
			continue
		}
		values = addValue(values, cmp.Or(t.started[setting.nodeName], t.inLargerUnit(name), setting.byDefault))
		for _, dynamic := range t.defaults[setting.nodeName] {
			values = addValue(values, dynamic)
		}
	}
	return values
}

// inLargerUnit gives retention.ms if the nodes were started with it in minutes or hours, and otherwise "".
func (t *Terms) inLargerUnit(name string) string {
	for _, other := range []string{"log.retention.minutes", "log.retention.hours"} {
		if name == "retention.ms" && t.started[other] != "" {
			return fmt.Sprint(max(t.Duration(other).Milliseconds(), -1))
		}
	}
	return ""
}

func (t *Terms) internalSetting(topicName, name string) string {
	switch {
	case topicName == TransactionsTopic && name == "min.insync.replicas":
		return t.Node("transaction.state.log.min.isr")
	case strings.HasPrefix(topicName, internalPrefix):
		return internalSettings[name]
	}
	return ""
}

// Numbers is [Terms.Topic] for a whole number, in rising order. It leaves out values that are none, which a node must refuse.
func (t *Terms) Numbers(topicName, name string) (numbers []int64) {
	for _, value := range t.Topic(topicName, name) {
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// MayBe reports whether a topic's setting may have had a value, or have listed it.
func (t *Terms) MayBe(topicName, name, value string) bool {
	return slices.ContainsFunc(t.Topic(topicName, name), func(v string) bool { return strings.Contains(strings.ToLower(v), value) })
}

// MinISRs lists, in rising order, what min.insync.replicas may have come to in a partition with that replication factor.
func (t *Terms) MinISRs(topicName string, factor int) (minimums []int) {
	for _, value := range t.Topic(topicName, "min.insync.replicas") {
		if n, err := strconv.Atoi(value); value == "" {
			minimums = append(minimums, factor/2+1)
		} else if err == nil && n > 0 {
			minimums = append(minimums, min(n, factor))
		}
	}
	slices.Sort(minimums)
	return slices.Compact(minimums)
}

// ReplicationFactors lists those that a topic may have been created with, or nothing if that is not known.
func (t *Terms) ReplicationFactors(topicName string) (factors []int) {
	asked, setting := t.topic(topicName).factors, "default.replication.factor"
	switch topicName {
	case OffsetsTopic:
		asked, setting = append([]int{-1}, asked...), "offsets.topic.replication.factor"
	case TransactionsTopic:
		asked, setting = append([]int{-1}, asked...), "transaction.state.log.replication.factor"
	}
	for _, factor := range asked {
		if factor < 0 {
			configured, _ := strconv.Atoi(t.Node(setting)) // 0 if it is unset
			if factor = cmp.Or(configured, min(3, t.voters)); configured == 0 && t.votersMayChange {
				factors = append(factors, 1, 2, 3)
			}
		}
		factors = append(factors, factor)
	}
	return factors
}

// MayBeCordoned reports whether a client has asked to cordon any node.
func (t *Terms) MayBeCordoned() bool {
	return len(t.defaults["cordoned.log.dirs"]) > 0 || t.started["cordoned.log.dirs"] != ""
}

// MayHaveBeenDeleted reports whether a client has asked to delete a topic that may have had this name.
func (t *Terms) MayHaveBeenDeleted(topicName string) bool {
	return t.deletedByID || t.topic(topicName).deleted
}

// ProducersExpire reports whether a run, with its clock jumps, can outlast producer.id.expiration.ms.
func (t *Terms) ProducersExpire() bool { return t.Duration("producer.id.expiration.ms") < 24*time.Hour }

func (t *Terms) topic(name string) *topic {
	if t.topics[name] == nil {
		t.topics[name] = &topic{values: map[string][]string{}}
	}
	return t.topics[name]
}

// valuesOf counts a topic that no client has asked to create as one that a node creates, with no settings of its own.
func (t *topic) valuesOf(name string) []string {
	if len(t.factors) == 0 {
		return append([]string{""}, t.values[name]...)
	}
	return t.values[name]
}

func addValue(values []string, value string) []string {
	if slices.Contains(values, value) {
		return values
	}
	return append(values, value)
}
