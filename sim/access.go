package sim

import (
	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
	"quipu/sim/client"
	"quipu/sim/workload"
)

// loginFor gives the user that the clients log in as, or none if the cluster does not authenticate.
func loginFor(s *settings.Node) client.Login {
	if len(s.Mechanisms) == 0 {
		return client.Login{}
	}
	return workload.Administrator
}

// firstAdmin gives that user as the nodes are told of it, or nil.
func firstAdmin(s *settings.Node) (*auth.User, error) {
	login := loginFor(s)
	if login.User == "" {
		return nil, nil
	}
	credential, err := auth.NewCredential(auth.SHA256, auth.MinIterations, []byte("salt"), login.Salted())
	if err != nil {
		return nil, err
	}
	return &auth.User{Name: login.User, Credentials: []auth.Credential{credential}}, nil
}
