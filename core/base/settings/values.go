package settings

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Type is the kind of a setting's value, numbered as on Kafka's wire.
type Type int8

// The types that settings have.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Short   Type = 4
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// MaxValueBytes bounds a value, since values are kept in the cluster's metadata
// on every node. But for lists of replicas, the longest meaningful one is a rack's name.
const MaxValueBytes = 1024

// Values is the set of values that a setting takes.
type Values struct {
	Type Type
	// Description says which they are, so as to follow "must be".
	Description string
	// canonical gives the usual spelling of a value, and whether it is in the set.
	canonical func(string) (string, bool)
}

func integers(t Type, least, most int64) Values {
	words := fmt.Sprintf("a whole number from %d to %d", least, most)
	switch {
	case least == math.MinInt64:
		words = "a whole number"
	case most == math.MaxInt64:
		words = fmt.Sprintf("a whole number from %d up", least)
	}
	return Values{t, words, func(text string) (string, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		return strconv.FormatInt(n, 10), err == nil && least <= n && n <= most
	}}
}

func shorts(least int64) Values { return integers(Short, least, math.MaxInt16) }
func ints(least int64) Values   { return integers(Int, least, math.MaxInt32) }
func longs(least int64) Values  { return integers(Long, least, math.MaxInt64) }

// or adds a value with a special meaning, such as -1.
func (v Values) or(special string) Values {
	return Values{v.Type, v.Description + ", or " + special, func(text string) (string, bool) {
		if text == special {
			return text, true
		}
		return v.canonical(text)
	}}
}

// orMinusOneFor adds -1, as another way to write a value.
func (v Values) orMinusOneFor(meant string) Values {
	return Values{v.Type, v.Description + ", or -1", func(text string) (string, bool) {
		if text == "-1" {
			text = meant
		}
		return v.canonical(text)
	}}
}

var booleans = Values{Boolean, "true or false", func(text string) (string, bool) {
	text = strings.ToLower(text)
	return text, text == "true" || text == "false"
}}

var ratios = Values{Double, "a number from 0 to 1", func(text string) (string, bool) {
	ratio, err := strconv.ParseFloat(text, 64)
	text = strconv.FormatFloat(ratio, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text, err == nil && 0 <= ratio && ratio <= 1
}}

// numbersUpTo are kept as they were written, since nothing computes with them.
func numbersUpTo(most float64) Values {
	words := fmt.Sprintf("a number from 0 to %v", most)
	if most == math.MaxFloat64 {
		words = "a number from 0 up"
	}
	return Values{Double, words, func(text string) (string, bool) {
		number, err := strconv.ParseFloat(text, 64)
		return text, err == nil && 0 <= number && number <= most
	}}
}

var texts = Values{String, "text", func(text string) (string, bool) { return text, true }}

var textLists = Values{List, "a list", func(text string) (string, bool) { return strings.Join(Items(text), ","), true }}

// orderedLists count as text, so that the same items in another order are another value.
var orderedLists = Values{String, textLists.Description, textLists.canonical}

// inAnyCase takes the values of a set whose own are in lower case, however they are written.
func (v Values) inAnyCase() Values {
	return Values{v.Type, v.Description, func(text string) (string, bool) { return v.canonical(strings.ToLower(text)) }}
}

func oneOf(choices ...string) Values {
	return Values{String, "one of " + strings.Join(choices, ", "), func(text string) (string, bool) {
		return text, slices.Contains(choices, text)
	}}
}

func listOf(choices ...string) Values {
	return Values{List, "a list of any of " + strings.Join(choices, ", "), func(text string) (string, bool) {
		items := Items(text)
		stray := slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(choices, item) })
		return strings.Join(items, ","), !stray
	}}
}

// Items splits the value of a list setting, and drops repeats.
func Items(list string) []string {
	if strings.TrimSpace(list) == "" {
		return nil
	}
	var items []string
	seen := map[string]bool{}
	for item := range strings.SplitSeq(list, ",") {
		if item = strings.TrimSpace(item); !seen[item] {
			seen[item] = true
			items = append(items, item)
		}
	}
	return items
}
