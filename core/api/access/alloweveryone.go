package access

import (
	"fmt"
	"strings"

	"quipu/core/protocol/auth"
)

// maxNamedACLs bounds a warning. A first administrator has three such ACLs.
const maxNamedACLs = 12

// warnAboutAllowEveryone says where allow.everyone.if.no.acl.found does less, or more, than an operator may think.
func (g *Authenticator) warnAboutAllowEveryone() {
	if !g.settings.OpenWithoutACLs {
		return
	}
	if acls := g.policy.CoveringEverything(); len(acls) > 0 {
		var named []string
		for _, a := range acls[:min(len(acls), maxNamedACLs)] {
			named = append(named, fmt.Sprintf("%s %s %s on %s %s", a.Permission, a.Principal, a.Operation, a.Kind, a.Name))
		}
		g.env.Log.Warn("allow.everyone.if.no.acl.found opens nothing that these ACLs cover: for it to work, put their principal in super.users and remove them",
			"acls", strings.Join(named, "; "),
			"command", fmt.Sprintf("quipu acl remove '%s' all --topic '*' --group '*' --transactional-id '*'", acls[0].Principal))
	}
	if g.policy.Caller("", "").May(auth.Alter, auth.Cluster) {
		g.env.Log.Warn("allow.everyone.if.no.acl.found is set, and every client may change users and ACLs: close the cluster with an ACL on it",
			"command", "quipu acl allow NAME all --cluster")
	}
}
