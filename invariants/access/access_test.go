package access_test

import (
	"strings"
	"testing"

	"quipu/invariants/access"
)

func TestAPermissionIsCheckedByWhatEachNodeMustKnow(t *testing.T) {
	// Each word is a verb, a permission and a node: grant, revoke, ok (confirmed), works, fails.
	for operations, valid := range map[string]bool{
		"fails:a:1 grant:a: ok:a:1 works:a:1 fails:a:2 works:a:2":        true,
		"grant:a: fails:a:1 works:a:1":                                   true,
		"grant:a: ok:a:1 revoke:a: ok:a:1 fails:a:2 works:a:2 fails:a:2": true,
		"works:a:1":                                                         false,
		"grant:a: ok:a:1 fails:a:1":                                         false,
		"grant:a: works:a:2 fails:a:2":                                      false,
		"grant:a: ok:a:1 grant:b: ok:b:2 fails:a:2":                         false,
		"grant:a: ok:a:1 revoke:a: ok:a:2 works:a:2":                        false,
		"grant:a: ok:a:1 revoke:a: works:a:1 fails:a:1 works:a:1":           false,
		"grant:a: ok:a:1 revoke:a: ok:a:1 grant:b: ok:b:2 works:a:2 ok:b:2": false,
	} {
		checker := access.NewChecker()
		for word := range strings.FieldsSeq(operations) {
			parts := strings.Split(word, ":")
			switch verb, permission, node := parts[0], parts[1], parts[2]; verb {
			case "grant":
				checker.Requested(permission, access.Granted)
			case "revoke":
				checker.Requested(permission, access.Revoked)
			case "ok":
				checker.Confirmed(permission, node)
			default:
				checker.Attempted(permission, node, verb == "works", 0)
			}
		}
		if violation := checker.Check(); (violation == nil) != valid {
			t.Errorf("%s: %v", operations, violation)
		}
	}
}
