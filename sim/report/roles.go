package report

import (
	"fmt"
	"slices"
	"strings"
)

// describeChange tells what has happened to a partition's roles, or is empty if nothing
// has. For a new partition, last is nil.
func describeChange(last *Roles, now Roles) string {
	switch {
	case now.Deleted:
		return "is deleted"
	case last == nil && now.Leader == "":
		return "is made, with no leader"
	case last == nil:
		return fmt.Sprintf("is made, and %s leads", now.Leader)
	}
	var parts []string
	if now.Leader == "" && (last.Leader != "" || now.LeaderEpoch != last.LeaderEpoch) {
		parts = append(parts, "has no leader")
	} else if now.Leader != last.Leader || now.LeaderEpoch != last.LeaderEpoch {
		parts = append(parts, fmt.Sprintf("elects %s in epoch %d", now.Leader, now.LeaderEpoch))
	}
	tell := func(format string, nodes []string, except ...string) {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return slices.Contains(except, node) })
		if len(nodes) > 0 {
			parts = append(parts, fmt.Sprintf(format, strings.Join(nodes, " and ")))
		}
	}
	tell("drops %s from its ISR", last.ISR, now.ISR...)
	tell("takes %s into its ISR", now.ISR, last.ISR...)
	tell("keeps %s eligible", now.Eligible, last.Eligible...)
	tell("no longer has %s eligible", last.Eligible, slices.Concat(now.Eligible, now.ISR)...)
	return strings.Join(parts, ", ")
}
