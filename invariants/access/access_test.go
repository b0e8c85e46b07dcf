package access_test

import (
	"strings"
	"testing"

	"quipu/invariants/access"
)

func TestARightIsJudgedByWhatEachNodeMustKnow(t *testing.T) {
	// Each word is a verb, a right and a node: give, take, ok (confirmed), works, fails.
	for story, sound := range map[string]bool{
		"fails:a:1 give:a: ok:a:1 works:a:1 fails:a:2 works:a:2":      true,
		"give:a: fails:a:1 works:a:1":                                 true,
		"give:a: ok:a:1 take:a: ok:a:1 fails:a:2 works:a:2 fails:a:2": true,
		"works:a:1":                                                     false,
		"give:a: ok:a:1 fails:a:1":                                      false,
		"give:a: works:a:2 fails:a:2":                                   false,
		"give:a: ok:a:1 give:b: ok:b:2 fails:a:2":                       false,
		"give:a: ok:a:1 take:a: ok:a:2 works:a:2":                       false,
		"give:a: ok:a:1 take:a: works:a:1 fails:a:1 works:a:1":          false,
		"give:a: ok:a:1 take:a: ok:a:1 give:b: ok:b:2 works:a:2 ok:b:2": false,
	} {
		judge := access.NewChecker()
		for word := range strings.FieldsSeq(story) {
			parts := strings.Split(word, ":")
			switch verb, right, node := parts[0], parts[1], parts[2]; verb {
			case "give":
				judge.Requested(right, access.Granted)
			case "take":
				judge.Requested(right, access.Revoked)
			case "ok":
				judge.Confirmed(right, node)
			default:
				judge.Attempted(right, node, verb == "works", 0)
			}
		}
		if violation := judge.Check(); (violation == nil) != sound {
			t.Errorf("%s: %v", story, violation)
		}
	}
}
