package sim

import (
	_ "embed"
	"fmt"
	"io"
	"strings"

	"quipu/core/base/guard"
	"quipu/sim/plan"
)

// Safeguard is a rule of core, with a seed that shows the need for it.
type Safeguard struct {
	Name   string `json:"name"`
	Rule   string `json:"rule"`
	Source string `json:"source"`
	// Seed breaks a promise with the rule off, and none with it on.
	Seed uint64 `json:"seed"`
	// With is nil, or the one other rule that covers for this one and must be off too.
	With *string `json:"with"`
}

// statements says what each rule is. The reason for it stands where core declares it.
var statements = map[string]string{
	"epoch-truncation":        "A follower truncates its log where the leader epochs diverge, never at its own high watermark.",
	"epoch-lookup":            "Asked about an epoch that it never saw, a leader names the largest below it, and the follower asks again until they agree.",
	"fetch-fencing":           "A fetch or an offset look-up that names another leader epoch than the leader's is refused.",
	"join-at-epoch-start":     "To join the ISR, a follower must reach the start of the leader's epoch as well as its high watermark.",
	"monotonic-end-offset":    "A new leader gives no latest offset until its high watermark has reached the start of its epoch.",
	"maximal-isr":             "While an ISR change is on its way, a commit waits for the old members and the new.",
	"fenced-stay-out":         "No fenced or stopping node joins an ISR.",
	"broker-epoch":            "An ISR proposal names the broker epoch of each node that it would add.",
	"eligible-leaders":        "Nothing is committed under the minimum ISR, and a replica that may have lost records is not trusted.",
	"diverged-fetch":          "A fetch from a log that has diverged does not count as progress.",
	"retry-dedupe":            "A repeat of one of a producer's last five batches is answered with its first offset, by any leader.",
	"first-sequence":          "A producer that a partition does not know, and cannot have forgotten, starts at sequence 0.",
	"producer-outlives-data":  "A partition forgets a producer after a time of silence, not when its records go.",
	"verify-txn-write":        "A transactional write is checked with its coordinator, and again as it is appended.",
	"epoch-per-txn":           "Under transaction version 2, every transaction ends in a new producer epoch.",
	"stable-offsets":          "Offsets in a transaction are checked against the member's generation, and a fetch of offsets waits for open ones.",
	"durable-txn-state":       "A transaction coordinator acts and answers only once its change of state is committed.",
	"keep-last-batch":         "Compaction keeps the header of each live producer's last batch.",
	"marker-outlives-data":    "A transaction's marker stays for as long as any of its records.",
	"clean-committed-only":    "Retention and compaction stay below the high watermark, and compaction below the last stable offset.",
	"clean-with-all-replicas": "Tombstones and markers go only below an offset that every replica has cleaned past.",
	"tombstone-horizon":       "A tombstone's time starts at its first cleaning, and is stored in its batch.",
	"sync-folder":             "A new or renamed file counts only once its folder is synced.",
	"fsync-error-is-final":    "After a failed sync the data counts as lost, and the sync is not tried again.",
	"damage-is-not-a-tail":    "Damage to synced data takes a replica out of service, and is never cut off like a torn tail.",
	"confirm-leadership":      "Only a leader that has just confirmed its place gives the latest offset or committed offsets.",
	"sync-before-commit":      "Without write.caching, a record counts as held by a replica only once it is synced there.",
	"record-each-sync":        "A log's recovery point is written down after every sync, so that damage to recent records is not taken for a torn tail.",
	"evidence-outside-logs":   "What the logs must hold is also kept outside their folder, so that a missing or older one is noticed.",
	"trust-needs-evidence":    "A node that registers is trusted only if its folder remembers the cluster's last run of it.",
	"record-caching":          "A topic is noted on disk while its records may be acknowledged without a sync, and a crash then costs its replicas their trust.",
	"hear-every-replica":      "An election of last resort compares the logs of all replicas, not only of those that left the ISR last.",
	"compare-after-restart":   "An eligible replica that has restarted leads only if no running replica's log goes on from its own.",
	"later-epoch-may-lack":    "Of two logs that have diverged, the one that was in the ISR later wins, and none that lacks a reported high watermark.",
	"set-aside":               "A log or a committed tail that a node cannot account for is moved aside, never deleted.",
	"record-each-raft-sync":   "The number of the Raft log's last synced write is kept outside it, so that a log which was cut short does not vote.",
	"logs-need-their-cluster": "A data folder that has logs but no metadata founds no cluster, and joins none but its own.",
	"old-copies-do-not-vote":  "A voter's folder from before a run that another node remembers is not listened to.",
	"repaired-is-not-whole":   "A log that was repaired counts as damaged, unless no replica has a better one.",
	"level-waits-for-all":     "The feature level rises only when every node knows the next, also those that are down.",

	"change-keeps-majority":        "A node is promoted or demoted only while the controller hears a majority of the new voters.",
	"promoted-learner-votes":       "A node answers requests for its vote even while it believes that it is a learner.",
	"recover-rewrites-all-members": "After a recovery no message passes between the new Raft group and the old, whose members stop for good.",
	"recover-skips-used-numbers":   "A recovery moves producer ids and epochs past all that the lost metadata may have given out.",
	"recover-compares-logs":        "A recovery trusts no ISR: each partition waits for the logs of all its surviving replicas.",
	"listen-before-founding":       "A node that `--voters` lists alone listens for its cluster before it founds a new one.",
	"session-ends-with-token":      "A session that a token began ends when the token expires, unless the client re-authenticates.",

	"no-lock-while-storing":         "A share group's record, and the next of its key, cannot be acquired while its new state is being stored.",
	"skipped-record-blocks-its-key": "Under order by key, a record that waits for its time or its backoff holds back the later ones of its key.",
	"delays-in-any-order":           "A delayed record is delivered when it is due, whatever the order of the due times.",
	"poison-goes-alone":             "A record's last delivery comes without other records, so that one which kills its member takes none along.",
	"only-the-holder-acknowledges":  "An acknowledgement counts only from the member that holds the record's lock.",
	"store-every-accept":            "An acknowledgement is answered only once it is committed.",
	"vanished-records-settle":       "A waiting record that has left the log is settled and counted, and frees its key.",
	"dead-letter-is-a-stored-state": "A record that is given up waits until its dead letter is committed.",

	"quota-allows-progress":            "A fetch under a quota is cut down to what that allows, but to no less than one batch.",
	"mute-throttled":                   "A throttled client's next request waits, whether or not the client does.",
	"follower-lag-is-not-out-of-range": "A follower that is asked for an offset which it has not reached waits, or sends the consumer back to the leader.",
	"follower-shows-committed":         "A follower shows consumers only what lies below its high watermark.",

	"import-at-the-end":        "An import's records count only if they follow where the log ends.",
	"no-foreign-producer-ids":  "No imported batch has a producer id.",
	"cutover-fences-offsets":   "An importer's group offsets count only for the state that it takes the topic to be in.",
	"import-refuses-producers": "A topic that is being imported takes no producer's records.",
	"import-drops-markers":     "A topic that is being imported gets no marker of a transaction without records in it.",
	"import-holds-retention":   "Retention deletes nothing from a topic that is being imported.",

	"reuse-after-all-synced":   "A stretch of the write-ahead log is given up only when every partition with a frame in it has synced its segment.",
	"frames-carry-their-lap":   "Each block of the write-ahead log names the lap that wrote it, so that what an earlier lap left is never read.",
	"replay-knows-the-replica": "Replay skips the frames from before a truncation, a compaction or a deletion.",
	"one-sync-tears-anywhere":  "Only a later block proves that a bad block of the write-ahead log had been synced.",
	"sync-what-was-replayed":   "What recovery replays or finds in the write-ahead log is synced before its frames are given up.",
	"missing-wal-is-loss":      "A write-ahead log that is missing, short or damaged counts as lost data on every replica of its node.",
}

// storedSeeds is what [WriteSeeds] last wrote.
//
//go:embed safeguards.txt
var storedSeeds string

// Safeguards lists every rule, with its stored seed.
func Safeguards() []Safeguard {
	stored := map[string]Safeguard{}
	for line := range strings.Lines(storedSeeds) {
		var s Safeguard
		var with string
		if fields, _ := fmt.Sscan(line, &s.Name, &s.Seed, &with); fields == 3 {
			s.With = &with
		}
		stored[s.Name] = s
	}
	var all []Safeguard
	for _, rule := range guard.Rules() {
		s := stored[rule.Name]
		s.Name, s.Rule, s.Source = rule.Name, statements[rule.Name], rule.Source
		all = append(all, s)
	}
	return all
}

// WriteSeeds writes the file sim/safeguards.txt.
func WriteSeeds(w io.Writer, all []Safeguard) error {
	text := "# A safeguard, a seed that shows it, and its partner if it has one. `make sim-seeds` rewrites the seeds.\n"
	for _, s := range all {
		text += strings.Join(append([]string{s.Name, fmt.Sprint(s.Seed)}, s.Without()[1:]...), " ") + "\n"
	}
	_, err := io.WriteString(w, text)
	return err
}

// Without names the rules to switch off for the seed to show anything.
func (s Safeguard) Without() []string {
	if s.With == nil {
		return []string{s.Name}
	}
	return []string{s.Name, *s.With}
}

// Search gives the first of the seeds that shows the safeguard, as it ran
// with that off, or nil if none does.
func (s Safeguard) Search(first, last uint64) (*Result, error) {
	for off, err := range Campaign(first, last, s.Without()) {
		if err != nil {
			return nil, err
		}
		// A panic or a spin is a violation, but says nothing of the checkers.
		if off.OK || off.Violation.Promise == PromiseNoPanic || off.Violation.Promise == PromiseNoSpin {
			continue
		}
		on, err := Run(plan.Generate(off.Seed), Options{})
		if err != nil {
			return nil, err
		}
		if !on.OK {
			return nil, fmt.Errorf("seed %d breaks a promise with every safeguard on: %w", on.Seed, on.Violation)
		}
		if s.With != nil {
			if on, err = Run(plan.Generate(off.Seed), Options{Without: s.Without()[1:]}); err != nil {
				return nil, err
			}
		}
		if on.OK {
			return &off.Result, nil
		}
	}
	return nil, nil
}
