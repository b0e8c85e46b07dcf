package access

import (
	"fmt"
	"strings"

	"quipu/core/protocol/auth"
)

// maxNamedACLs bounds a warning. A first administrator has three such ACLs.
const maxNamedACLs = 12

// warnAboutAllowEveryone says where allow.everyone.if.no.acl.found does less, or more, than an operator may think.
func (a *Authenticator) warnAboutAllowEveryone() {
	if !a.settings.OpenWithoutACLs {
		return
	}
	if acls := a.policy.CoveringEverything(); len(acls) > 0 {
		var named []string
		for _, acl := range acls[:min(len(acls), maxNamedACLs)] {
			named = append(named, fmt.Sprintf("%s %s %s on %s %s", acl.Permission, acl.Principal, acl.Operation, acl.Kind, acl.Name))
		}
		a.env.Log.Warn("allow.everyone.if.no.acl.found opens nothing that these ACLs cover: for it to work, put their principal in super.users and remove them",
			"acls", strings.Join(named, "; "),
			"command", fmt.Sprintf("quipu acl remove '%s' all --topic '*' --group '*' --transactional-id '*'", acls[0].Principal))
	}
	if a.policy.Caller("", "").May(auth.Alter, auth.Cluster) {
		a.env.Log.Warn("allow.everyone.if.no.acl.found is set, and every client may change users and ACLs: close the cluster with an ACL on it",
			"command", "quipu acl allow NAME all --cluster")
	}
}
