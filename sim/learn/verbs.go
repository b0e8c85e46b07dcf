package learn

import (
	"fmt"
	"slices"
	"strings"
)

// verb is the first word of a line. The table in docs/lessons.md is written from these.
type verb struct {
	name, usage, does string
	// prose says that the rest of the line is text.
	prose bool
	parse func(*words) action
}

// verbs is filled at the start, since its parsers look verbs up.
var verbs []verb

func init() {
	verbs = []verb{
		{"question", "TEXT", "The lesson's title.", true, parseQuestion},
		{"say", "TEXT", "A paragraph.", true, func(w *words) action { return func(p *play) { p.paragraph(w.text) } }},
		{"if", "[not] FACT, ...: TEXT", "A paragraph, if all the conditions hold.", true, parseIf},
		{"scene", "TITLE", "Starts over, with no cluster and no names.", true, parseScene},
		{"step", "TITLE", "A numbered heading. Facts are counted from here.", true, func(w *words) action { return func(p *play) { p.beginStep(w.text) } }},
		{"rule", "TEXT", "Sets the scenes' outcomes side by side, and gives the rule.", true, func(w *words) action { return func(p *play) { p.conclude(w.text) } }},
		{"code", "PATH TEXT", "Names a file that enforces the rule.", true, parseCode},

		{"cluster", "[nodes=1] [latency=1ms] [without=SAFEGUARD] [SETTING=VALUE]...", "Starts the nodes n1, n2... with node settings. Latency is one way.", false, parseCluster},
		{"topic", "NAME [partitions=1] [replicas=N] [SETTING=VALUE]...", "Makes a topic, by default with a replica on each node up to three.", false, parseTopic},
		{"alter", "TOPIC [partitions=N] [SETTING=VALUE]...", "Adds partitions to a topic, or changes its settings.", false, parseAlter},
		{"wait", "TIME", "Lets time pass, such as 500ms, 30s or 1h.", false, parseWait},
		{"show", "TOPIC [epochs] [sequences] [batches] [segments]", "Draws each replica's log from its files, with the details asked for.", false, parseShow},
		{"outcome", "NAME", "Sums up a producer, reader, group or worker.", false, parseOutcome},

		{"crash", "NODE...", "Kills the process. What it wrote survives.", false, parseCrash},
		{"unplug", "NODE...", "Cuts the power. What was not synced may be lost.", false, parseUnplug},
		{"restart", "NODE...", "Starts a node that is down.", false, parseRestart},
		{"stall", "NODE...", "Holds up the records on their way to a follower, which stays alive.", false, parseStall},
		{"lose", "requests|replies PRODUCER", "Drops all that a producer sends, or all that is sent to it.", false, parseLose},
		{"heal", "", "Ends every stall and loss.", false, parseHeal},

		{"producer", "NAME TOPIC [acks=all|1|0] [idempotent=yes|no] [retry-for=2m]", "Makes a producer. It is idempotent by default only with acks=all.", false, parseProducer},
		{"write", "PRODUCER RECORD...", "Sends one batch to each partition concerned, and retries in the background.", false, parseWrite},
		{"load", "TOPIC [rate=1000] [batch=500] [linger=0s]", "Offers that many records in one second, and measures their way.", false, parseLoad},
		{"reader", "NAME TOPIC [from=earliest|latest] [isolation=read_uncommitted|read_committed]", "Makes a consumer that keeps its own position.", false, parseReader},
		{"read", "READER [COUNT] [partition=N]", "Reads so many records, or all, one partition after another.", false, parseRead},
		{"seek", "READER OFFSET", "Moves a reader, in each partition.", false, parseSeek},

		{"group", "NAME TOPIC", "Names a consumer group.", false, parseGroup},
		{"join", "GROUP NAME", "Adds a member, which reads and commits in the background.", false, parseJoin},
		{"leave", "MEMBER", "Has a member say goodbye.", false, parseLeave},
		{"kill", "MEMBER", "Ends a member without a word.", false, parseKill},

		{"processor", "NAME INPUT OUTPUT [id=NAME] [timeout=1m]", "Starts a transactional producer. All that read one input share their offsets.", false, parseProcessor},
		{"process", "PROCESSOR COUNT", "Reads so many records, and writes them in capitals in a transaction that stays open.", false, parseProcess},
		{"commit", "PROCESSOR", "Commits the open transaction.", false, parseEnd(true)},
		{"abort", "PROCESSOR", "Aborts it.", false, parseEnd(false)},

		{"worker", "NAME TOPIC [mode=at-least-once|at-most-once|deduplicated] [work=150ms] [attempts=3] [backoff=1s] [dead-letters=none|TOPIC] [fails-on=RECORD] [dies-on=RECORD]",
			"Makes a consumer that core/delivery steers. Without dead letters it never gives up.", false, parseWorker},
		{"run", "WORKER [for=1m] [crash-before=RECORD] [crash-after=RECORD]", "Starts a worker's process, and runs it until it is done, dies or is out of time.", false, parseRun},
	}
}

func findVerb(name string) *verb {
	if i := slices.IndexFunc(verbs, func(v verb) bool { return v.name == name }); i >= 0 {
		return &verbs[i]
	}
	return nil
}

func verbNames() []string {
	names := []string{"for"}
	for _, v := range verbs {
		names = append(names, v.name)
	}
	slices.Sort(names)
	return names
}

// none is an option's value for no topic.
const none = "none"

// fact is something that a run can bring about, and an "if" can ask about.
type fact string

// meanings has every fact, for the parser and for docs/lessons.md.
var meanings = map[fact]string{}

func newFact(name fact, meaning string) fact {
	meanings[name] = meaning
	return name
}

var (
	acknowledged = newFact("acknowledged", "A write was acknowledged.")
	waiting      = newFact("waiting", "A write was left without an answer.")
	refused      = newFact("refused", "A write, or the end of a transaction, was refused.")
	resent       = newFact("resent", "A write was acknowledged after more than one sending.")
	elected      = newFact("elected", "A partition got another leader.")
	shrunk       = newFact("shrunk", "A replica left an ISR.")
	rejoined     = newFact("rejoined", "A replica joined an ISR.")
	cut          = newFact("cut", "A replica cut its log.")
	deleted      = newFact("deleted", "Retention deleted records.")
	compacted    = newFact("compacted", "Compaction removed records.")
	untombed     = newFact("untombed", "Compaction removed a tombstone.")
	gotRecords   = newFact("read", "A reader or a member got records.")
	skipped      = newFact("skipped", "A reader's next records were gone.")
	unowned      = newFact("unowned", "A group's partition was left with no live member.")
	idle         = newFact("idle", "A member was left with no partition.")
	moved        = newFact("moved", "A member's partitions changed.")
	fenced       = newFact("fenced", "A processor's epoch turned out to be old.")
	saturated    = newFact("saturated", "A load got through at under half of its rate.")
	crashed      = newFact("crashed", "A worker's process ended abruptly.")
	stuck        = newFact("stuck", "A worker ran out of time.")
	deadLettered = newFact("dead-lettered", "A worker wrote a dead letter.")
	lost         = newFact("lost", "An outcome found a record lost.")
	doubled      = newFact("doubled", "An outcome found a record stored, read or handled twice.")
	shuffled     = newFact("shuffled", "An outcome found records read in another order than they were written in.")
	reordered    = newFact("reordered", "An outcome found that for the records of one key.")
)

func parseQuestion(w *words) action {
	if w.script.Question != "" {
		w.wrong("the script has a question already")
	}
	w.script.Question = w.text
	return func(p *play) { p.heading(w.text, "=") }
}

func parseIf(w *words) action {
	conditions, text, found := strings.Cut(w.text, ":")
	if !found || text == "" {
		w.misused("the colon or the text is missing")
	}
	wanted := map[fact]bool{}
	for condition := range strings.SplitSeq(conditions, ",") {
		name, negated := strings.CutPrefix(strings.TrimSpace(condition), "not ")
		if meanings[fact(name)] == "" {
			w.wrong("%.40q is no fact; there are %s", name, list(sortedKeys(meanings), "and"))
		}
		wanted[fact(name)] = !negated
	}
	return func(p *play) {
		for f, holds := range wanted {
			if p.facts[f] != holds {
				return
			}
		}
		p.paragraph(text)
	}
}

func parseScene(w *words) action {
	if w.scenes++; w.scenes > maxScenes {
		w.wrong("a script can have at most %d scenes", maxScenes)
	}
	w.scope = newScope()
	return func(p *play) { p.beginScene(w.text) }
}

func parseCode(w *words) action {
	path, text, _ := strings.Cut(w.text, " ")
	w.script.Files = append(w.script.Files, path)
	return func(p *play) { p.item("  ", strings.TrimSuffix(fmt.Sprintf("%s: %s", path, text), ": ")) }
}

func parseOutcome(w *words) action {
	name := w.name(aProducer, aReader, aGroup, aWorker)
	return func(p *play) { p.outcome(p.cast[name].(interface{ outcome() string }).outcome()) }
}
