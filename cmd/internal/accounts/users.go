package accounts

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/core/protocol/auth"
)

// perRequest is how many users or quotas one request changes.
const perRequest = 200

// User is a name with its SCRAM credentials. It has none if its cluster gives none out.
// Backups store it, so its fields keep their numbers.
type User struct {
	Name        string       `cbor:"1,keyasint"`
	Credentials []Credential `cbor:"2,keyasint,omitempty"`
}

// Credential is a password under one mechanism, as [auth.Credential.Export] gives it.
type Credential struct {
	Mechanism  int8   `cbor:"1,keyasint"`
	Iterations int32  `cbor:"2,keyasint"`
	Keys       []byte `cbor:"3,keyasint"`
}

func (c Credential) equal(other Credential) bool {
	return c.Mechanism == other.Mechanism && c.Iterations == other.Iterations && bytes.Equal(c.Keys, other.Keys)
}

// ask sends a request until it gets an answer in which check finds no retriable error.
func ask[R kmsg.Response](ctx context.Context, cluster *kgo.Client, request kmsg.Request, check func(R) error) (answer R, err error) {
	err = client.Retry(ctx, func() error {
		response, err := cluster.Request(ctx, request)
		if err != nil {
			return client.RetriableIfUnanswered(err)
		}
		answer = response.(R)
		return check(answer)
	})
	return answer, err
}

func describeUsers(ctx context.Context, cluster *kgo.Client, withKeys bool) (users []User, exported bool, _ error) {
	request := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	if withKeys {
		request.UnknownTags.Set(auth.KeysTag, nil)
	}
	response, err := ask(ctx, cluster, request, func(r *kmsg.DescribeUserSCRAMCredentialsResponse) error {
		return client.ErrorForCode(r.ErrorCode, r.ErrorMessage)
	})
	if err != nil {
		return nil, false, fmt.Errorf("reading the users: %w", err)
	}
	for _, result := range response.Results {
		if err := client.ErrorForCode(result.ErrorCode, result.ErrorMessage); err != nil {
			return nil, false, fmt.Errorf("reading user %q: %w", result.User, err)
		}
		user := User{Name: result.User}
		for _, info := range result.CredentialInfos {
			if keys, found := auth.FindKeys(&info.UnknownTags); found {
				user.Credentials = append(user.Credentials, Credential{info.Mechanism, info.Iterations, keys})
			}
		}
		users = append(users, user)
	}
	_, exported = auth.FindKeys(&response.UnknownTags)
	return users, exported, nil
}

// ReadUsers gives a cluster's users, with their credentials if it is a Quipu. It fails with
// [kerr.ClusterAuthorizationFailed] if the caller may not export those.
func ReadUsers(ctx context.Context, cluster *kgo.Client) ([]User, error) {
	users, _, err := describeUsers(ctx, cluster, true)
	return users, err
}

// ReadUserNames is [ReadUsers] without the credentials, for which DESCRIBE on the cluster is enough.
func ReadUserNames(ctx context.Context, cluster *kgo.Client) ([]User, error) {
	users, _, err := describeUsers(ctx, cluster, false)
	return users, err
}

// UserOutcome names the users that [WriteUsers] has dealt with in each way. One that the target has with the same credentials is in none.
type UserOutcome struct {
	Written []string
	// Kept are those that the target has with other credentials, and keeps so.
	Kept []string
	// ToCreate are those that the target lacks, and that came without credentials.
	ToCreate []string
}

// WriteUsers imports users into a Quipu. One that it has with other credentials is written over only if replace, which may be nil, says so.
func WriteUsers(ctx context.Context, target *kgo.Client, users []User, replace func(name string) bool) (outcome UserOutcome, _ error) {
	if len(users) == 0 {
		return outcome, nil
	}
	found, imports, err := describeUsers(ctx, target, true)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) { // an import does not need the right to export
		found, _, err = describeUsers(ctx, target, false)
		imports = true
	}
	if err != nil {
		return outcome, err
	}
	present := map[string]User{}
	for _, user := range found {
		present[user.Name] = user
	}
	var changed []User
	for _, user := range users {
		switch old, exists := present[user.Name]; {
		case !exists && (len(user.Credentials) == 0 || !imports):
			outcome.ToCreate = append(outcome.ToCreate, user.Name)
		case len(user.Credentials) == 0, slices.EqualFunc(old.Credentials, user.Credentials, Credential.equal):
		case exists && (replace == nil || !imports || !replace(user.Name)):
			outcome.Kept = append(outcome.Kept, user.Name)
		default:
			changed, outcome.Written = append(changed, user), append(outcome.Written, user.Name)
		}
	}
	for some := range slices.Chunk(changed, perRequest) {
		if err := importUsers(ctx, target, some, present); err != nil {
			return outcome, err
		}
	}
	return outcome, nil
}

// importUsers also removes a user's credentials for other mechanisms, under which an old password would go on working.
func importUsers(ctx context.Context, target *kgo.Client, users []User, present map[string]User) error {
	request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, user := range users {
		for _, c := range user.Credentials {
			upsertion := kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user.Name, Mechanism: c.Mechanism, Iterations: c.Iterations}
			upsertion.UnknownTags.Set(auth.KeysTag, c.Keys)
			request.Upsertions = append(request.Upsertions, upsertion)
		}
		for _, old := range present[user.Name].Credentials {
			if !slices.ContainsFunc(user.Credentials, func(c Credential) bool { return c.Mechanism == old.Mechanism }) {
				request.Deletions = append(request.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: user.Name, Mechanism: old.Mechanism})
			}
		}
	}
	_, err := ask(ctx, target, request, func(r *kmsg.AlterUserSCRAMCredentialsResponse) (first error) {
		for _, result := range r.Results {
			// A deletion that finds nothing is a repeat of a request that has taken effect.
			if err := client.ErrorForCode(result.ErrorCode, result.ErrorMessage); err != nil && !errors.Is(err, kerr.ResourceNotFound) {
				first = cmp.Or(first, fmt.Errorf("user %q: %w", result.User, err))
			}
		}
		return first
	})
	if err != nil {
		return fmt.Errorf("importing users: %w", err)
	}
	return nil
}
