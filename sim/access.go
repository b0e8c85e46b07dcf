package sim

import (
	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
	"quipu/sim/client"
	"quipu/sim/workload"
)

// drawAccess has a few clusters authenticate. There every client logs in, and a
// warden changes users and ACLs through the faults.
func drawAccess(d dice, plan *Plan) {
	if d.chance(0.05) {
		plan.Settings["sasl.enabled.mechanisms"] = client.Mechanism
		// The simulated network reads neither file.
		plan.Settings["ssl.client.auth"], plan.Settings["ssl.keystore.location"], plan.Settings["ssl.truststore.location"] = "requested", "node.pem", "ca.pem"
		plan.Workload.AddACLClient(d.Rand)
	}
}

// loginFor gives who the clients are.
func loginFor(s *settings.Node) client.Login {
	if len(s.Mechanisms) == 0 {
		return client.Login{}
	}
	return workload.Administrator
}

// firstAdmin gives that user as the nodes are told of it, or nil.
func firstAdmin(s *settings.Node) *auth.User {
	login := loginFor(s)
	if login.User == "" {
		return nil
	}
	credential, err := auth.NewCredential(auth.SHA256, auth.MinIterations, []byte("salt"), login.Salted())
	if err != nil {
		panic(err)
	}
	return &auth.User{Name: login.User, Credentials: []auth.Credential{credential}}
}
