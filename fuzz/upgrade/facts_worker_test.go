package upgrade

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// work has the group handle what is left of the topic with a shell command, and gives what that printed.
func work(s *stage, topic, group, script string, flags ...string) string {
	s.Helper()
	// The harness adds --brokers at the very end, where only the shell gets it.
	args := []string{"process", topic, "--brokers", s.Brokers(), "--group", group, "--exit-at-end", "--attempts", "1"}
	return s.quipu("", slices.Concat(args, flags, []string{"--", "sh", "-c", script})...)
}

// printLine is a handler that prints its record.
const printLine = "cat; echo"

// failOn is a handler that fails on the records which match.
func failOn(pattern string) string {
	return fmt.Sprintf(`if grep -q %s; then echo no such account >&2; exit 1; fi`, pattern)
}

var deadLetters = fact{
	name: "dead letters, of which some were replayed",
	write: func(s *stage) {
		s.CreateTopic("bills", 1)
		s.quipu("good\nbad 1\nbad 2\n", "produce", "bills")
		work(s, "bills", "billing", failOn("bad"))
		s.quipu("", "dlq", "replay", "dlq.billing")
		work(s, "bills", "billing", printLine)
		s.quipu("bad 3\n", "produce", "bills")
		work(s, "bills", "billing", failOn("bad"))
	},
	find: func(s *stage) {
		same(s.T, "the letters", []string{"bad 1 from bills/1 true", "bad 2 from bills/2 true", "bad 3 from bills/6 false"}, lettersOf(s))
	},
	use: func(s *stage) {
		s.quipu("", "dlq", "replay", "dlq.billing")
		same(s.T, "the letters that wait for a worker", []string{"bad 3 from bills/6 false"}, lettersOf(s))
		same(s.T, "what the group gets", "bad 3\n", work(s, "bills", "billing", printLine))
		same(s.T, "the letters that are left", 0, len(lettersOf(s)))
	},
}

// lettersOf gives each letter's value and origin, and whether it was replayed.
func lettersOf(s *stage) (letters []string) {
	for line := range strings.Lines(s.quipu("", "dlq", "show", "dlq.billing", "--json")) {
		var letter struct {
			Value    string
			Replayed bool
			Failure  struct {
				Topic, Group, Message string
				Offset                int64
			}
		}
		s.check(json.Unmarshal([]byte(line), &letter))
		if f := letter.Failure; f.Group != "billing" || !strings.Contains(f.Message, "no such account") {
			s.Errorf("a letter's failure is %+v", f)
		}
		letters = append(letters, fmt.Sprintf("%s from %s/%d %t", letter.Value, letter.Failure.Topic, letter.Failure.Offset, letter.Replayed))
	}
	return letters
}

// A worker goes by its own clock, which is not set back, so its window is a hundred years.
var deduplicating = []string{"--dedupe-header", "id", "--dedupe-window", "876000h"}

var deduplication = fact{
	name: "the ids that a worker has processed",
	write: func(s *stage) {
		s.CreateTopic("mail", 1)
		s.quipu("first\n", "produce", "mail", "--header", "id=1")
		same(s.T, "what the worker sends", "first\n", work(s, "mail", "sender", printLine, deduplicating...))
		s.note("deduplication", spell(s.Read("dedupe.sender")))
	},
	find: func(s *stage) { s.holds("dedupe.sender", noted[[]string](s, "deduplication")...) },
	use: func(s *stage) {
		s.quipu("a repeat\n", "produce", "mail", "--header", "id=1")
		s.quipu("second\n", "produce", "mail", "--header", "id=2")
		same(s.T, "what the worker sends", "second\n", work(s, "mail", "sender", printLine, deduplicating...))
	},
}
