package catalog

import (
	"iter"
	"maps"
	"slices"
	"sort"

	"quipu/core/base/ids"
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
	// partitions counts those of all topics.
	partitions int
	// created has the topics, and some deleted ones, in order of serial number. Jobs
	// read it, so an entry is never overwritten.
	created    []Creation
	lastSerial uint64
}

// Creation is a topic, numbered in the order in which the catalog heard of it.
type Creation struct {
	Serial uint64
	ID     ids.Topic
	Name   string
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
		c.partitions -= int(namesake.Partitions)
		if namesake.ID != topic.ID {
			delete(c.byID, namesake.ID)
		}
	}
	if _, known := c.byID[topic.ID]; !known {
		c.noteCreation(topic)
	}
	c.partitions += int(topic.Partitions)
	c.byID[topic.ID], c.byName[topic.Name] = topic, topic
	c.version++
}

func (c *Catalog) noteCreation(topic Topic) {
	if len(c.created) > 2*len(c.byID) {
		c.created = slices.DeleteFunc(slices.Clone(c.created), func(old Creation) bool { _, exists := c.byID[old.ID]; return !exists })
	}
	c.lastSerial++
	c.created = append(c.created, Creation{c.lastSerial, topic.ID, topic.Name})
}

// Remove forgets a topic.
func (c *Catalog) Remove(id ids.Topic) {
	if topic, ok := c.byID[id]; ok {
		delete(c.byID, id)
		delete(c.byName, topic.Name)
		c.partitions -= int(topic.Partitions)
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

// Partitions is the number of partitions of all topics.
func (c *Catalog) Partitions() int { return c.partitions }

// LastSerial is the serial number of the newest topic.
func (c *Catalog) LastSerial() uint64 { return c.lastSerial }

// CreatedAfter lists, in order, the topics with a higher serial number. Some may
// have been deleted. The list does not change, so a job may read it.
func (c *Catalog) CreatedAfter(serial uint64) []Creation {
	return c.created[sort.Search(len(c.created), func(i int) bool { return c.created[i].Serial > serial }):]
}
