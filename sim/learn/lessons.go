package learn

import (
	"embed"
	"fmt"
	"slices"
	"strings"
)

//go:embed lessons/*.lesson
var lessons embed.FS

// Names lists the lessons, in the order in which they build on each other.
func Names() []string {
	return []string{
		"offsets", "ordering", "batching", "acks", "fsync", "isr", "failover", "split-brain", "controller", "unclean-election",
		"retention", "compaction", "idempotence", "delivery", "transactions", "groups", "rebalance", "lag", "dead-letters", "queues",
	}
}

// Source gives a lesson's script.
func Source(name string) ([]byte, error) {
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("no lesson is named %.40q; there are %s", name, strings.Join(Names(), ", "))
	}
	return lessons.ReadFile("lessons/" + name + ".lesson")
}

// Lesson gives a lesson, ready to play.
func Lesson(name string) (*Script, error) {
	source, err := Source(name)
	if err != nil {
		return nil, err
	}
	return Parse(source)
}
