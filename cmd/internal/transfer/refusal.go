package transfer

import (
	"fmt"
	"strconv"
	"strings"
)

// listedAlike is how many further topics with the same cause are named.
const listedAlike = 20

// RefusalError names the topics of a target that cannot become copies.
type RefusalError struct {
	// Reasons has one for each, by name.
	Reasons map[string]Reason
}

// Reason is why one topic is refused.
type Reason struct {
	// cause is the sentence without that topic's particulars.
	cause, sentence string
}

func because(format string, particulars ...any) Reason {
	return Reason{format, fmt.Sprintf(format, particulars...)}
}

// HoldsOtherRecords is the reason for a topic whose records an import would mix with.
func HoldsOtherRecords(particulars string) Reason {
	return because("already holds other records in the target (%s), and nothing is written over: delete it there, or leave it out", particulars)
}

// Refuses reports whether the topic is among them.
func (e *RefusalError) Refuses(topic string) bool { return e.Reasons[topic] != Reason{} }

// Error gives each cause once, for the first topic that has it, and then names the others.
func (e *RefusalError) Error() string {
	var firsts, lines []string
	alike := map[string][]string{}
	for _, name := range sortedKeys(e.Reasons) {
		cause := e.Reasons[name].cause
		if alike[cause] == nil {
			firsts = append(firsts, name)
		}
		alike[cause] = append(alike[cause], strconv.Quote(name))
	}
	for _, name := range firsts {
		reason := e.Reasons[name]
		lines = append(lines, fmt.Sprintf("topic %q %s", name, reason.sentence))
		if others := alike[reason.cause][1:]; len(others) > listedAlike {
			lines = append(lines, fmt.Sprintf("the same goes for %s and %d more", strings.Join(others[:listedAlike], ", "), len(others)-listedAlike))
		} else if len(others) > 0 {
			lines = append(lines, "the same goes for "+strings.Join(others, ", "))
		}
	}
	return strings.Join(lines, "\n")
}
