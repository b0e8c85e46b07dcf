package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/auth"
	"quipu/core/meta/image"
	"quipu/core/refusal"
	"quipu/core/wire"
)

// userChange is all that one request does to one user.
type userChange struct {
	image.ChangeUser
	named []auth.Mechanism
	fault error
}

func (c *userChange) note(m auth.Mechanism, err error) {
	if slices.Contains(c.named, m) {
		err = refusal.New(kerr.DuplicateResource, "the request changes this credential more than once")
	}
	if c.fault = cmp.Or(c.fault, err); c.fault == nil {
		c.named = append(c.named, m)
	}
}

func userChanges(req *kmsg.AlterUserSCRAMCredentialsRequest) (changes []*userChange) {
	byName := map[string]*userChange{}
	of := func(name string) *userChange {
		if byName[name] == nil {
			byName[name] = &userChange{ChangeUser: image.ChangeUser{Name: name}, fault: auth.CheckUserName(name)}
			changes = append(changes, byName[name])
		}
		return byName[name]
	}
	for _, deletion := range req.Deletions {
		c, m := of(deletion.Name), auth.Mechanism(deletion.Mechanism)
		c.Remove = append(c.Remove, m)
		c.note(m, m.Check())
	}
	for _, u := range req.Upsertions {
		c, m := of(u.Name), auth.Mechanism(u.Mechanism)
		credential, err := auth.NewCredential(m, u.Iterations, u.Salt, u.SaltedPassword)
		c.Set = append(c.Set, credential)
		c.note(m, err)
	}
	return changes
}

// AlterUserSCRAMCredentials sets and removes credentials. Each user's changes
// are made all together or not at all.
func (s *Security) AlterUserSCRAMCredentials(call *wire.Call, req *kmsg.AlterUserSCRAMCredentialsRequest) {
	changes := userChanges(req)
	call.DoneReading()
	s.admin.changeAll(0, len(changes), func(i int, timeout time.Duration, done func(error)) {
		c := changes[i]
		if c.fault != nil {
			done(c.fault)
			return
		}
		s.admin.member.ChangeUser(&c.ChangeUser, timeout, func(err error) {
			if err == nil {
				s.admin.env.Log.Info("changed a user's credentials", "by", call.Caller.Principal(), "user", c.Name, "set", len(c.Set), "removed", len(c.Remove))
			}
			done(err)
		})
	}, func(outcomes []error) {
		resp := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
		for i, err := range outcomes {
			resp.Results = append(resp.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: changes[i].Name, ErrorCode: refusal.Code(err), ErrorMessage: refusal.Message(err)})
		}
		call.Reply(resp)
	})
}

// DescribeUserSCRAMCredentials tells which mechanisms users have, and nothing secret.
func (s *Security) DescribeUserSCRAMCredentials(call *wire.Call, req *kmsg.DescribeUserSCRAMCredentialsRequest) {
	asked, repeated := distinct(req.Users, func(u kmsg.DescribeUserSCRAMCredentialsRequestUser) string { return u.Name })
	s.Freshen(func() {
		resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
		if len(asked) == 0 {
			for _, user := range s.access().Users {
				resp.Results = append(resp.Results, describeUser(user))
			}
		}
		for _, u := range asked {
			err := refusal.New(kerr.ResourceNotFound, "there is no such user")
			if repeated[u.Name] {
				err = refusal.New(kerr.DuplicateResource, "the request names this user more than once")
			} else if user := s.access().User(u.Name); user != nil {
				resp.Results = append(resp.Results, describeUser(user))
				continue
			}
			resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: u.Name, ErrorCode: refusal.Code(err), ErrorMessage: refusal.Message(err)})
		}
		call.Reply(resp)
	})
}

func describeUser(user *auth.User) kmsg.DescribeUserSCRAMCredentialsResponseResult {
	result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name}
	for _, c := range user.Credentials {
		result.CredentialInfos = append(result.CredentialInfos,
			kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: int8(c.Mechanism), Iterations: c.Iterations})
	}
	return result
}

// DescribeClientQuotas says that there are none. Kafka's configs tool asks
// whenever it describes or alters a user.
func DescribeClientQuotas(call *wire.Call, _ *kmsg.DescribeClientQuotasRequest) {
	call.Reply(&kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}})
}
