package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/cluster/image"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// userChange is all that one request does to one user.
type userChange struct {
	image.AlterUser
	named []auth.Mechanism
	err   error
}

func (c *userChange) addMechanism(m auth.Mechanism, err error) {
	if slices.Contains(c.named, m) {
		err = apierr.New(kerr.DuplicateResource, "the request changes this credential more than once")
	}
	if c.err = cmp.Or(c.err, err); c.err == nil {
		c.named = append(c.named, m)
	}
}

func userChanges(req *kmsg.AlterUserSCRAMCredentialsRequest) (changes []*userChange) {
	byName := map[string]*userChange{}
	of := func(name string) *userChange {
		if byName[name] == nil {
			byName[name] = &userChange{AlterUser: image.AlterUser{Name: name}, err: auth.CheckUserName(name)}
			changes = append(changes, byName[name])
		}
		return byName[name]
	}
	for _, deletion := range req.Deletions {
		c, m := of(deletion.Name), auth.Mechanism(deletion.Mechanism)
		c.Remove = append(c.Remove, m)
		c.addMechanism(m, m.Check())
	}
	for _, u := range req.Upsertions {
		c, m := of(u.Name), auth.Mechanism(u.Mechanism)
		credential, err := upsertedCredential(&u)
		c.Set = append(c.Set, credential)
		c.addMechanism(m, err)
	}
	return changes
}

// upsertedCredential derives a credential from a salted password, or takes one that another cluster has exported.
func upsertedCredential(u *kmsg.AlterUserSCRAMCredentialsRequestUpsertion) (auth.Credential, error) {
	keys, imported := auth.FindKeys(&u.UnknownTags)
	if !imported {
		return auth.NewCredential(auth.Mechanism(u.Mechanism), u.Iterations, u.Salt, u.SaltedPassword)
	} else if len(u.Salt)+len(u.SaltedPassword) > 0 {
		return auth.Credential{}, apierr.New(kerr.UnacceptableCredential, "a credential has either exported keys, or a salt and a salted password")
	}
	return auth.ImportCredential(auth.Mechanism(u.Mechanism), u.Iterations, keys)
}

// AlterUserSCRAMCredentials sets and removes credentials (KIP-554). Each user's changes
// are made all together or not at all.
func (s *Security) AlterUserSCRAMCredentials(call *wire.Call, req *kmsg.AlterUserSCRAMCredentialsRequest) {
	changes := userChanges(req)
	call.DoneReading()
	s.admin.changeAll(0, len(changes), func(i int, timeout time.Duration, done func(error)) {
		c := changes[i]
		if c.err != nil {
			done(c.err)
			return
		}
		s.admin.cluster.AlterUser(&c.AlterUser, timeout, func(err error) {
			if err == nil {
				s.admin.env.Log.Info("changed a user's credentials", "by", call.Caller.Principal(), "user", c.Name, "set", len(c.Set), "removed", len(c.Remove))
			}
			done(err)
		})
	}, func(outcomes []error) {
		resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
		for i, err := range outcomes {
			resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: changes[i].Name, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		}
		call.Reply(resp)
	})
}

// DescribeUserSCRAMCredentials tells which mechanisms users have. It gives their keys only under [auth.KeysTag].
func (s *Security) DescribeUserSCRAMCredentials(call *wire.Call, req *kmsg.DescribeUserSCRAMCredentialsRequest) {
	asked, repeated := distinct(req.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	_, withKeys := auth.FindKeys(&req.UnknownTags)
	s.TryCatchUp(func() {
		resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
		if withKeys {
			resp.UnknownTags.Set(auth.KeysTag, []byte{})
			s.admin.env.Log.Info("exported users' credentials", "by", call.Caller.Principal())
		}
		if len(asked) == 0 {
			for _, user := range s.access().Users {
				resp.Results = append(resp.Results, describeUser(user, withKeys))
			}
		}
		for _, u := range asked {
			err := apierr.New(kerr.ResourceNotFound, "there is no such user")
			if repeated[u.Name] {
				err = apierr.New(kerr.DuplicateResource, "the request names this user more than once")
			} else if user := s.access().User(u.Name); user != nil {
				resp.Results = append(resp.Results, describeUser(user, withKeys))
				continue
			}
			resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: u.Name, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		}
		if withKeys {
			s.admin.Audit.Exported(call, resp)
		}
		call.Reply(resp)
	})
}

func describeUser(user *auth.User, withKeys bool) kmsg.DescribeUserSCRAMCredentialsResponseResult {
	result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name}
	for _, c := range user.Credentials {
		info := kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(c.Mechanism), Iterations: c.Iterations}
		if withKeys {
			info.UnknownTags.Set(auth.KeysTag, c.Export())
		}
		result.CredentialInfos = append(result.CredentialInfos, info)
	}
	return result
}
