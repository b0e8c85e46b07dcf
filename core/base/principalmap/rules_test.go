package principalmap_test

import (
	"strings"
	"testing"

	"quipu/core/base/principalmap"
)

// The names are those that Apache Kafka gives. An empty one says that no rule matches.
func TestARuleGivesTheNameThatKafkaGives(t *testing.T) {
	const list = ` RULE:^CN=(.*?),OU=services.*$/$1/ ,
		RULE:^CN=(.*?),OU=(.*?),O=.*$/$1@$2/L,, RULE:^.*[Cc][Nn]=([a-z]{2,4}),.*$/$1/U,DEFAULT,`
	for _, c := range [][3]string{
		{list, "CN=Shop,OU=services,O=x", "Shop"},
		{list, "CN=Zoë,OU=Admin,O=x", "zoë@admin"},
		{list, "L=y,CN=abc,O=x", "ABC"},
		{list, "O=x", "O=x"},
		{`RULE:CN=(\w+)/$1/`, "CN=a,O=x", ""},
		{`RULE:CN=a|CN=ab/x/`, "CN=ab", "xb"},
		{`RULE:^CN=(.*?)/$1/`, "CN=a,O=x", "a,O=x"},
		{`RULE:.*/all/`, "CN=a", "allall"},
		{`RULE:(.*)/$1@x/`, "CN=é", "CN=é@x@x"},
		{`RULE:^.*$/all/`, "CN=a", "all"},
		{`RULE:^CN=(.)\/(.)$/$2\/$1_$12\$1/`, "CN=a/b", "b/a_a2$1"},
		{`RULE:^CN=(?<name>[^,]+)(,.*)?$/${name}$2/`, "CN=$1", "$1"},
		{`RULE:^CN=((\\, *|\w)+)(,.*|$)/$1/`, `CN=Doe\, J,O=x`, `Doe\, J`},
	} {
		rules, err := principalmap.Parse(c[0])
		if name, matched := rules.Apply(c[1]); err != nil || name != c[2] || matched != (c[2] != "") {
			t.Errorf("%s gives %q for %s, and should give %q: %v", c[0], name, c[1], c[2], err)
		}
	}
}

func TestWhatIsNoRuleIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                           "no rule",
		"default":                    `not "default"`,
		"DEFAULT,RULE:a/b":           `not "RULE:a/b"`,
		"RULE:a/b/l":                 "L or U",
		"RULE:a//":                   "replacement",
		"DEFAULT,RULE:(a/b/":         "rule 2: error parsing regexp",
		"RULE:a)|(b/c/":              "error parsing regexp",
		"RULE:(?!admin)(.*)/$1/":     "lookaround",
		"RULE:([a-z&&[^b]]+)/$1/":    "&&",
		"RULE:(a)/$2/":               "$2",
		"RULE:(a)/${x}/":             "${x}",
		"RULE:(a)/price$/":           "no such group",
		"RULE:(a)/$1/ RULE:(b)/$1/L": "not",
	} {
		if _, err := principalmap.Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add(`RULE:^CN=(.*?),O=(?<o>.*)$/$1@${o}\//L,DEFAULT`, "CN=a,O=b")
	f.Add(`RULE:\Qa/x/,RULE:|.*/$0/`, "")
	f.Fuzz(func(t *testing.T, text, subject string) {
		if _, err := principalmap.Parse(text); err != nil {
			return
		}
		rules, err := principalmap.Parse(text + ",DEFAULT")
		if _, matched := rules.Apply(subject); err == nil && !matched {
			t.Errorf("DEFAULT does not match %q", subject)
		}
	})
}
