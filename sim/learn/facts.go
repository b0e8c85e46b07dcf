package learn

import (
	"cmp"
	"errors"
	"slices"
	"strings"
)

// fact is something that a run can bring about, and an "if" or an "expect" can ask about.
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
	deadLettered     = newFact("dead-lettered", "A worker wrote a dead letter, or an outcome found one of a share group.")
	leaderless       = newFact("leaderless", "A partition was left with no leader.")
	deposed          = newFact("deposed", "A replica took itself for the leader after it had been replaced.")
	doubtful         = newFact("doubtful", "The controller warned that a new leader may lack committed records.")
	newController    = newFact("new-controller", "The voters elected a controller.")
	noController     = newFact("no-controller", "The cluster was left with no controller.")
	unsynced         = newFact("unsynced", "A power cut took records that a node had not synced.")
	exited           = newFact("exited", "A broker stopped by itself.")
	interrupted      = newFact("interrupted", "A member gave up a partition, only to get it back.")
	lost             = newFact("lost", "An outcome found a record lost.")
	doubled          = newFact("doubled", "An outcome found a record stored, read or handled twice.")
	alike            = newFact("alike", "An outcome found two workers that had committed the same, and handled different records.")
	shuffled         = newFact("shuffled", "An outcome found records read in another order than they were written in.")
	reordered        = newFact("reordered", "An outcome found that for the records of one key.")
)

// outcomeFacts are found only by summing a client up.
var outcomeFacts = []fact{lost, doubled, alike, shuffled, reordered}

// condition is a fact, or with holds unset its absence.
type condition struct {
	fact  fact
	holds bool
}

// conditions parses "[not] FACT, ...".
func (w *lineArgs) conditions(text string) (all []condition) {
	for part := range strings.SplitSeq(text, ",") {
		name, negated := strings.CutPrefix(strings.TrimSpace(part), "not ")
		if first, _, more := strings.Cut(name, " "); more && factMeanings[fact(first)] != "" {
			w.failf("%.40q is more than one word: put a comma between facts", name)
		} else if factMeanings[fact(name)] == "" {
			w.failf("%.40q is no fact; there are %s", name, joinList(sortedKeys(factMeanings), "and"))
		}
		w.mentionsController = w.mentionsController || fact(name) == newController || fact(name) == noController
		all = append(all, condition{fact(name), !negated})
	}
	return all
}

func (p *player) unmet(c condition) bool { return p.facts[c.fact] != c.holds }

func parseIf(w *lineArgs) action {
	before, text, found := strings.Cut(w.text, ":")
	if text = strings.TrimSpace(text); !found || text == "" {
		w.failWithUsage("the colon or the text is missing")
	}
	wanted := w.conditions(before)
	return func(p *player) {
		if !slices.ContainsFunc(wanted, p.unmet) {
			p.result.remarks = append(p.result.remarks, text)
			p.paragraph(text)
			p.recordText(text)
		}
	}
}

// ErrUnmet is in the error of a play that an "expect" has ended.
var ErrUnmet = errors.New("expected")

func parseExpect(w *lineArgs) action {
	if w.text == "" {
		w.failWithUsage("a fact is missing")
	}
	wanted := w.conditions(w.text)
	w.plain = nil
	return func(p *player) {
		p.narrateAllChanges()
		var evidence map[fact]string
		if slices.ContainsFunc(wanted, func(c condition) bool { return slices.Contains(outcomeFacts, c.fact) }) {
			evidence = p.sumUpQuietly()
		}
		for _, c := range wanted {
			if p.unmet(c) && c.holds {
				p.fail("%w %s, but this has not happened: %s", ErrUnmet, c.fact, factMeanings[c.fact])
			} else if p.unmet(c) {
				p.fail("%w not %s, but this has happened: %s", ErrUnmet, c.fact, cmp.Or(evidence[c.fact], factMeanings[c.fact]))
			}
		}
	}
}

// summarizer is a client that can be summed up. That sets the outcomeFacts.
type summarizer interface{ outcome() string }

// sumUpQuietly sums up again the clients whose outcomes the step has asked for, or else all of them.
// Without that, "expect not lost" would hold in any script that never looks.
// It gives the outcome that brought each new fact about, which names the records.
func (p *player) sumUpQuietly() map[fact]string {
	evidence := map[fact]string{}
	for _, role := range p.clients {
		if s, ok := role.(summarizer); ok && (len(p.summedUp) == 0 || slices.Contains(p.summedUp, s)) {
			absent := slices.DeleteFunc(slices.Clone(outcomeFacts), func(f fact) bool { return p.facts[f] })
			text := s.outcome()
			for _, f := range absent {
				if p.facts[f] {
					evidence[f] = breakable(text)
				}
			}
		}
	}
	return evidence
}
