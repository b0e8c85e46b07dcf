package principalmap

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Rules are tried in order. A nil rule is DEFAULT.
type Rules []*rule

type rule struct {
	pattern *regexp.Regexp
	// whole matches where the pattern matches all of a subject, and emptyAtEnd where it matches nothing at the end of one.
	whole, emptyAtEnd *regexp.Regexp
	// template is the replacement in Go's syntax.
	template   string
	changeCase func(string) string
}

// nextRule cuts one rule, and the comma after it, off a list. A backslash takes a slash into the pattern or the replacement.
const nextRule = `^(?:DEFAULT|RULE:((?:\\.|[^\\/])+)/((?:\\.|[^\\/])+)/([LU]?))\s*(?:,[,\s]*|$)`

// Parse reads a list of rules.
func Parse(text string) (Rules, error) {
	if text == "DEFAULT" { // most nodes have no rules, and compile no pattern
		return Rules{nil}, nil
	}
	var rules Rules
	next := regexp.MustCompile(nextRule)
	for text = strings.TrimSpace(text); text != ""; {
		parts := next.FindStringSubmatch(text)
		if parts == nil {
			return nil, fmt.Errorf("a rule is DEFAULT or RULE:pattern/replacement/ with an optional L or U, not %.80q", text)
		}
		r, err := newRule(parts[1], parts[2], parts[3])
		if err != nil {
			return nil, fmt.Errorf("rule %d: %w", len(rules)+1, err)
		}
		rules, text = append(rules, r), text[len(parts[0]):]
	}
	if len(rules) == 0 {
		return nil, errors.New("there is no rule: DEFAULT keeps the subject")
	}
	return rules, nil
}

func newRule(pattern, replacement, letterCase string) (r *rule, err error) {
	if pattern == "" {
		return nil, nil
	}
	if strings.Contains(pattern, "&&") {
		return nil, errors.New(`the operator && in a class of characters is not supported: write \&\& for the two signs`)
	}
	r = &rule{changeCase: map[string]func(string) string{"": strings.Clone, "L": strings.ToLower, "U": strings.ToUpper}[letterCase]}
	var errs [3]error
	r.pattern, errs[0] = regexp.Compile(pattern)
	r.whole, errs[1] = regexp.Compile(`^(?:` + pattern + `)$`)
	r.emptyAtEnd, errs[2] = regexp.Compile(`(?s:.)(?:` + pattern + `)$`)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, fmt.Errorf("%w (patterns are RE2's, with no lookaround or backreference)", err)
	}
	r.template, err = translate(replacement, r.pattern)
	return r, err
}

// special finds what is not plain text in a replacement of Java's.
const special = `\\.|\$\{\w*\}|\$\d*`

// translate puts a replacement in Go's syntax. In Java's, $1x is group 1 and an x, and so
// is $12 group 1 and a 2 unless there are twelve groups.
func translate(replacement string, pattern *regexp.Regexp) (template string, err error) {
	template = regexp.MustCompile(special).ReplaceAllStringFunc(replacement, func(piece string) string {
		rest := piece[1:]
		if piece[0] == '\\' {
			return strings.ReplaceAll(rest, "$", "$$")
		}
		if name := strings.Trim(rest, "{}"); name != rest && name != "" && slices.Contains(pattern.SubexpNames(), name) {
			return piece
		}
		for digits := len(rest); digits > 0; digits-- {
			if group, err := strconv.Atoi(rest[:digits]); err == nil && group <= pattern.NumSubexp() {
				return fmt.Sprintf("${%d}%s", group, rest[digits:])
			}
		}
		err = fmt.Errorf(`the replacement has %s, and the pattern no such group: write \$ for the sign`, piece)
		return ""
	})
	return template, err
}

// Apply gives the name of the first rule that matches the whole subject. DEFAULT gives the subject itself.
func (rules Rules) Apply(subject string) (name string, matched bool) {
	for _, r := range rules {
		if r == nil {
			return subject, true
		}
		if r.whole.MatchString(subject) {
			return r.changeCase(r.replaceAll(subject)), true
		}
	}
	return "", false
}

// replaceAll is Java's, which after a match that reaches the end also replaces an empty match there. So .* gives its replacement twice.
func (r *rule) replaceAll(subject string) string {
	name := r.pattern.ReplaceAllString(subject, r.template)
	matches := r.pattern.FindAllStringIndex(subject, -1)
	if last := matches[len(matches)-1]; last[0] < last[1] && last[1] == len(subject) && r.emptyAtEnd.MatchString(subject[len(subject)-1:]) {
		name += string(r.pattern.ExpandString(nil, r.template, "", nil))
	}
	return name
}
