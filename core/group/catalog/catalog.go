// Package catalog is all that groups need to know of the cluster: which topics
// exist, and how many partitions each has.
//
// The cluster's metadata changes at every election, but a group cares only when
// a topic comes, grows or goes. The catalog counts those changes alone, so a
// heartbeat learns that there is nothing to do by comparing two numbers.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package catalog

import (
	"iter"
	"maps"

	"quipu/core/ids"
)

// Topic is a topic as a group sees it.
type Topic struct {
	ID         ids.Topic
	Name       string
	Partitions int32
}

// Has reports whether the topic has a partition of that index.
func (t Topic) Has(index int32) bool { return index >= 0 && index < t.Partitions }

// Catalog is the set of topics.
type Catalog struct {
	byID    map[ids.Topic]Topic
	byName  map[string]Topic
	version uint64
}

// New makes an empty catalog.
func New() *Catalog {
	return &Catalog{byID: map[ids.Topic]Topic{}, byName: map[string]Topic{}}
}

// Put adds a topic or brings it up to date.
func (c *Catalog) Put(topic Topic) {
	if c.byID[topic.ID] == topic {
		return
	}
	if namesake, ok := c.byName[topic.Name]; ok {
		delete(c.byID, namesake.ID)
	}
	c.byID[topic.ID], c.byName[topic.Name] = topic, topic
	c.version++
}

// Remove forgets a topic.
func (c *Catalog) Remove(id ids.Topic) {
	if topic, ok := c.byID[id]; ok {
		delete(c.byID, id)
		delete(c.byName, topic.Name)
		c.version++
	}
}

// ByName finds the topic that now has the name.
func (c *Catalog) ByName(name string) (Topic, bool) {
	topic, ok := c.byName[name]
	return topic, ok
}

// ByID finds a topic, unless it has been deleted.
func (c *Catalog) ByID(id ids.Topic) (Topic, bool) {
	topic, ok := c.byID[id]
	return topic, ok
}

// All yields the topics in no particular order.
func (c *Catalog) All() iter.Seq[Topic] { return maps.Values(c.byID) }

// Version rises with every change.
func (c *Catalog) Version() uint64 { return c.version }
