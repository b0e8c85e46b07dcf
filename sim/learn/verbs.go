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
	parse func(*lineArgs) action
}

// verbs is filled at the start, since its parsers look verbs up.
var verbs []verb

func init() {
	verbs = []verb{
		{"question", "TEXT", "The lesson's title.", true, parseQuestion},
		{"say", "TEXT", "A paragraph.", true, func(w *lineArgs) action { return func(p *player) { p.paragraph(w.text); p.recordText(w.text) } }},
		{"if", "[not] FACT, ...: TEXT", "A paragraph, if all the conditions hold.", true, parseIf},
		{"scene", "TITLE", "Starts over, with no cluster and no names.", true, parseScene},
		{"step", "TITLE", "A numbered heading. Facts are counted from here.", true, func(w *lineArgs) action { return func(p *player) { p.beginStep(w.text) } }},
		{"rule", "TEXT", "Sets the scenes' outcomes side by side, and gives the rule.", true, func(w *lineArgs) action { return func(p *player) { p.printRule(w.text) } }},
		{"code", "PATH NAME TEXT", "Names a file that enforces the rule, and a function or type in it.", true, parseCode},
		{"try", "OLD -> NEW: TEXT", "Suggests a change, for as long as some action has the words OLD.", true, parseTry},

		{"cluster", "[nodes=1] [latency=1ms] [without=SAFEGUARD] [SETTING=VALUE]...", "Starts the nodes n1, n2... with node settings. Latency is one way.", false, parseCluster},
		{"without", "SAFEGUARD", "Switches a safeguard off for the whole scene, wherever in it the line stands.", false, parseWithout},
		{"topic", "NAME [partitions=1] [replicas=N] [SETTING=VALUE]...", "Makes a topic, by default with a replica on each node up to three.", false, parseTopic},
		{"alter", "TOPIC [partitions=N] [SETTING=VALUE]...", "Adds partitions to a topic, or changes its settings.", false, parseAlter},
		{"wait", "TIME", "Lets time pass, such as 500ms, 30s or 1h.", false, parseWait},
		{"show", "TOPIC [epochs] [sequences] [batches] [segments]", "Draws each replica's log from its files, with the details asked for.", false, parseShow},
		{"outcome", "NAME", "Sums up a producer, reader, group, worker or share group.", false, parseOutcome},
		{"expect", "[not] FACT, ...", "Fails the play, unless all the conditions hold.", false, parseExpect},

		{"crash", "NODE...", "Kills the process. What it wrote survives.", false, parseCrash},
		{"unplug", "NODE...", "Cuts the power. What was not synced is lost.", false, parseUnplug},
		{"wipe", "NODE...", "Kills the process, if it runs, and empties the disk.", false, parseWipe},
		{"restart", "NODE...", "Starts a node that is down.", false, parseRestart},
		{"pause", "NODE...", "Freezes the process. Its connections stay open.", false, parsePause},
		{"resume", "NODE...", "Ends a pause.", false, parseResume},
		{"fill", "NODE...", "Leaves no room on the disk.", false, parseFill},
		{"isolate", "NODE...", "Cuts these nodes off from the other nodes. They reach each other, and clients reach them.", false, parseIsolate},
		{"cut", "NODE NODE [one-way=no|yes]", "Cuts the link between two nodes, or only the way from the first to the second.", false, parseCut},
		{"stall", "NODE...", "Holds up replication to and from a node, which stays alive.", false, parseStall},
		{"lose", "requests|replies PRODUCER", "Drops all that a producer sends, or all that is sent to it.", false, parseLose},
		{"heal", "[NODE...]", "Ends every pause, full disk, isolation, cut, stall and loss, or those of some nodes.", false, parseHeal},

		{"producer", "NAME TOPIC [acks=all|1|0] [idempotent=yes|no] [retry-for=2m]", "Makes a producer. It is idempotent by default only with acks=all.", false, parseProducer},
		{"write", "PRODUCER RECORD... [delay=0s]", "Sends one batch to each partition concerned, and retries in the background. A delay keeps the records from share groups.", false, parseWrite},
		{"load", "TOPIC [rate=1000] [batch=500] [linger=0s]", "Offers that many records in one second, and measures their way.", false, parseLoad},
		{"reader", "NAME TOPIC [from=earliest|latest] [isolation=read_uncommitted|read_committed]", "Makes a consumer that keeps its own position.", false, parseReader},
		{"read", "READER [COUNT] [partition=N]", "Reads so many records, or all, one partition after another.", false, parseRead},
		{"seek", "READER OFFSET", "Moves a reader, in each partition.", false, parseSeek},

		{"group", "NAME TOPIC [protocol=consumer|classic|cooperative]", "Names a consumer group. The last two are the classic protocol, with eager or cooperative rebalances, and a session of 15 s.", false, parseGroup},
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

		{"share-group", "NAME TOPIC [SETTING=VALUE]...", "Makes a share group with share.* settings. By default it starts at the earliest record.", false, parseShareGroup},
		{"share-member", "NAME SHARE-GROUP", "Adds a member, which acts only when it is told to.", false, parseShareMember},
		{"acquire", "SHARE-MEMBER [COUNT]", "Fetches and locks so many records, or all that are available.", false, parseAcquire},
		{"accept", "SHARE-MEMBER [RECORD...]", "Settles some of the records that a member holds, or all.", false, parseAcknowledge(accept)},
		{"release", "SHARE-MEMBER [RECORD...]", "Gives them back, to be delivered again.", false, parseAcknowledge(release)},
		{"reject", "SHARE-MEMBER [RECORD...]", "Has the broker make dead letters of them.", false, parseAcknowledge(reject)},
	}
}

func findVerb(name string) *verb {
	if i := slices.IndexFunc(verbs, func(v verb) bool { return v.name == name }); i >= 0 {
		return &verbs[i]
	}
	return nil
}

// Term is a verb with its arguments, or a fact.
type Term struct{ Form, Meaning string }

// Vocabulary gives all that a script can say, for the manual.
func Vocabulary() (allVerbs, allFacts []Term) {
	for _, v := range verbs {
		allVerbs = append(allVerbs, Term{strings.TrimSpace(v.name + " " + v.usage), v.does})
	}
	for _, f := range sortedKeys(factMeanings) {
		allFacts = append(allFacts, Term{string(f), factMeanings[f]})
	}
	return allVerbs, allFacts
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

func parseQuestion(w *lineArgs) action {
	if w.script.Question != "" {
		w.failf("the script has a question already")
	}
	w.script.Question = w.text
	return func(p *player) { p.heading(w.text, "=") }
}

func parseScene(w *lineArgs) action {
	if w.scenes++; w.scenes > maxScenes {
		w.failf("a script can have at most %d scenes", maxScenes)
	}
	w.scope = newScope()
	return func(p *player) { p.beginScene(w.text) }
}

// Reference is a declaration in Quipu's source. A test checks those of the lessons.
type Reference struct{ Path, Name string }

func parseCode(w *lineArgs) action {
	path, text, _ := strings.Cut(w.text, " ")
	name, _, _ := strings.Cut(text, " ")
	if name == "" {
		w.failWithUsage("a name is missing")
	}
	w.script.References = append(w.script.References, Reference{path, name})
	return func(p *player) {
		p.item(Path, "  ", path)
		p.wrap(Prose, "      ", text)
	}
}

// suggestion is a change to a script. A test makes each of the lessons', and sees what comes of it.
type suggestion struct{ old, new string }

// fits reports whether the line has the words to be changed.
func (s suggestion) fits(l line) bool {
	return strings.Contains(" "+l.verb+" "+l.rest+" ", " "+s.old+" ")
}

func parseTry(w *lineArgs) action {
	change, text, hasText := strings.Cut(w.text, ": ")
	old, replacement, hasArrow := strings.Cut(change, " -> ")
	if !hasText || !hasArrow {
		w.failWithUsage("the arrow or the colon is missing")
	}
	s := suggestion{old, replacement}
	if !slices.ContainsFunc(w.script.actions, s.fits) {
		return func(*player) {}
	}
	first := len(w.script.suggestions) == 0
	w.script.suggestions = append(w.script.suggestions, s)
	return func(p *player) {
		if first {
			p.heading("Things to try", "-")
		}
		p.item(Prose, "  - ", fmt.Sprintf("Change \"%s\" to \"%s\". %s", unbroken(s.old), unbroken(s.new), text))
	}
}

func parseOutcome(w *lineArgs) action {
	name := w.name(aProducer, aReader, aGroup, aWorker, aShareGroup)
	return func(p *player) {
		p.narrateAllChanges()
		s := p.clientsByName[name].(summarizer)
		p.summedUp = append(p.summedUp, s)
		p.printOutcome(s.outcome())
	}
}
