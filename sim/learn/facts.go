package learn

import "strings"

// fact is something that a run can bring about, and an "if" can ask about.
type fact string

// factMeanings has every fact, for the parser and for docs/lessons.md.
var factMeanings = map[fact]string{}

func newFact(name fact, meaning string) fact {
	factMeanings[name] = meaning
	return name
}

var (
	unguarded        = newFact("unguarded", "A safeguard is switched off.")
	acknowledged     = newFact("acknowledged", "A write was acknowledged.")
	waiting          = newFact("waiting", "A write was left without an answer.")
	refused          = newFact("refused", "A write, or the end of a transaction, was refused.")
	resent           = newFact("resent", "A write was acknowledged after more than one sending.")
	repeated         = newFact("repeated", "A write that was sent again was acknowledged where its first sending was stored.")
	elected          = newFact("elected", "A partition got another leader.")
	shrunk           = newFact("shrunk", "A replica left an ISR.")
	rejoined         = newFact("rejoined", "A replica joined an ISR.")
	truncated        = newFact("cut", "A replica truncated its log.")
	rolledBack       = newFact("rolled-back", "A replica truncated a record that had been committed.")
	deleted          = newFact("deleted", "Retention deleted records.")
	compacted        = newFact("compacted", "Compaction removed records.")
	tombstoneRemoved = newFact("untombed", "Compaction removed a tombstone.")
	tombstoneRead    = newFact("tombstone-read", "A reader got a tombstone.")
	overdue          = newFact("overdue", "A drawing showed a record that is older than retention.ms.")
	heldBack         = newFact("held-back", "A reader was stopped by an open transaction.")
	hidden           = newFact("hidden", "A reader passed over aborted records.")
	gotRecords       = newFact("read", "A reader or a member got records.")
	skipped          = newFact("skipped", "A reader's next records were gone.")
	unowned          = newFact("unowned", "A group's partition was left with no live member.")
	idle             = newFact("idle", "A member was left with no partition.")
	moved            = newFact("moved", "A member's partitions changed.")
	fenced           = newFact("fenced", "A processor's epoch turned out to be old.")
	saturated        = newFact("saturated", "A second's load took over two seconds to get through.")
	selfBatched      = newFact("self-batched", "A load that did not linger needed under half as many requests as it had records.")
	crashed          = newFact("crashed", "A worker's process ended abruptly.")
	stuck            = newFact("stuck", "A worker ran out of time.")
	recognized       = newFact("recognized", "A worker knew a record for a repeat, and skipped it.")
	blamed           = newFact("blamed", "A worker gave up on a record that had killed its predecessors.")
	deadLettered     = newFact("dead-lettered", "A worker wrote a dead letter.")
	lost             = newFact("lost", "An outcome found a record lost.")
	doubled          = newFact("doubled", "An outcome found a record stored, read or handled twice.")
	alike            = newFact("alike", "An outcome found two workers that had committed the same, and handled different records.")
	shuffled         = newFact("shuffled", "An outcome found records read in another order than they were written in.")
	reordered        = newFact("reordered", "An outcome found that for the records of one key.")
)

func parseIf(w *lineArgs) action {
	conditions, text, found := strings.Cut(w.text, ":")
	if !found || strings.TrimSpace(text) == "" {
		w.failWithUsage("the colon or the text is missing")
	}
	wanted := map[fact]bool{}
	for condition := range strings.SplitSeq(conditions, ",") {
		name, negated := strings.CutPrefix(strings.TrimSpace(condition), "not ")
		if factMeanings[fact(name)] == "" {
			w.failf("%.40q is no fact; there are %s", name, joinList(sortedKeys(factMeanings), "and"))
		}
		wanted[fact(name)] = !negated
	}
	return func(p *player) {
		for f, holds := range wanted {
			if p.facts[f] != holds {
				return
			}
		}
		p.result.remarks = append(p.result.remarks, strings.TrimSpace(text))
		p.paragraph(text)
	}
}
