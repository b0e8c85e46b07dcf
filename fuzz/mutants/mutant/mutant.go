// Package mutant is what mutated code calls. Each function does as the original code did, unless its
// mutant is switched on. Only an overlay makes core import it.
package mutant

import (
	"cmp"
	"os"
	"strconv"
	"strings"
)

// Variable is the environment variable that holds the numbers of the mutants to switch on, with spaces between them.
const Variable = "QUIPU_MUTANT"

var (
	// active is read before core's own variables are initialized.
	active = readActive()
	// reached has an element for each number up to the highest that was reached.
	reached []bool
)

func readActive() (on []bool) {
	for text := range strings.FieldsSeq(os.Getenv(Variable)) {
		number, _ := strconv.Atoi(text) // The command mutants has written it.
		on = append(on, make([]bool, max(number+1-len(on), 0))...)
		on[number] = true
	}
	return on
}

// TakeReached lists the mutants that would have made a difference since the last call.
func TakeReached() (numbers []int) {
	for number, was := range reached {
		if was {
			numbers = append(numbers, number)
		}
	}
	clear(reached)
	return numbers
}

// On is called where the mutant would make a difference, and reports whether it is to.
func On(number int) bool {
	for len(reached) <= number {
		reached = append(reached, false)
	}
	reached[number] = true
	return number < len(active) && active[number]
}

// Negate stands for a condition.
func Negate(number int, condition bool) bool { return condition != On(number) }

// Less stands for <, and its mutant for <=.
func Less[T cmp.Ordered](number int, a, b T) bool { return a < b || a == b && On(number) }

// AtMost stands for <=, and its mutant for <.
func AtMost[T cmp.Ordered](number int, a, b T) bool { return a < b || a == b && !On(number) }

// Greater stands for >, and its mutant for >=.
func Greater[T cmp.Ordered](number int, a, b T) bool { return Less(number, b, a) }

// AtLeast stands for >=, and its mutant for >.
func AtLeast[T cmp.Ordered](number int, a, b T) bool { return AtMost(number, b, a) }

type integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Plus stands for a + one, and its mutant for a.
func Plus[T integer](number int, a, one T) T {
	if On(number) {
		return a
	}
	return a + one
}

// Minus stands for a - one, and its mutant for a.
func Minus[T integer](number int, a, one T) T { return Plus(number, a, -one) }
