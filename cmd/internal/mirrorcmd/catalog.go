package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/accounts"
	"quipu/cmd/internal/transfer"
)

// usualReplicas is the replication factor from which a source's is taken over. Below it, the target's default is the safer.
const usualReplicas = 3

// sample is the source as it was at one time. Its groups' offsets were read before its spans.
type sample struct {
	*transfer.Catalog
	// at is before any of it was read.
	at    time.Time
	spans map[transfer.Partition]transfer.Span
}

// readCatalog reads all of a sample but its spans.
func (m *mirror) readCatalog(ctx context.Context) (*sample, error) {
	s := &sample{at: time.Now()}
	var err error
	if s.Catalog, err = m.source.Catalog(ctx, m.wanted); err != nil {
		return nil, fmt.Errorf("the source: %w", err)
	} else if s.ClusterID != m.sourceID {
		return nil, fmt.Errorf("another cluster answers at --from: its id is %s, and was %s", s.ClusterID, m.sourceID)
	} else if err := m.checkDirection(ctx, s); err != nil {
		return nil, err
	}
	if m.topics.Given() || m.exclude.Given() {
		s.ACLs = slices.DeleteFunc(s.ACLs, func(a transfer.ACL) bool {
			literal := kmsg.ACLResourcePatternType(a.PatternType) == kmsg.ACLResourcePatternTypeLiteral
			return !a.Concerns(s.Topics) && (!literal || !m.wanted(a.ResourceName))
		})
	}
	for i := range s.Topics {
		if t := &s.Topics[i]; m.replicas > 0 || t.ReplicationFactor < usualReplicas {
			t.ReplicationFactor = m.replicas
		}
	}
	return s, nil
}

// dropFinished takes the topics that were cut over before out of a sample, and names them.
func (s *sample) dropFinished(copies map[string]*transfer.Copy) (finished []string) {
	s.Topics = slices.DeleteFunc(s.Topics, func(t transfer.Topic) bool {
		if copies[t.Name].Finished() {
			finished = append(finished, t.Name)
		}
		return copies[t.Name].Finished()
	})
	return finished
}

// applied is what this run has last given the target. It is given again only when the source changes it, so
// that an operator can change the target's, for clients that have moved while others are still mirrored.
type applied struct {
	groupSettings map[string]map[string]string
	acls          []transfer.ACL
	users         []accounts.User
	groups        []transfer.Group
	// began says that the source has had a topic to copy.
	began bool
	// ownUsers are those that this run has made.
	ownUsers map[string]bool
}

// copyAccess copies all that belongs to no topic.
func (m *mirror) copyAccess(ctx context.Context, s *sample) error {
	m.out.notCopied(s.NotCopied...)
	if !reflect.DeepEqual(s.GroupSettings, m.applied.groupSettings) {
		refused, err := m.target.SetGroupSettings(ctx, s.GroupSettings)
		if err != nil {
			return err
		}
		m.out.notCopied(refused...)
		m.applied.groupSettings = s.GroupSettings
	}
	if !slices.Equal(s.ACLs, m.applied.acls) {
		refused, err := m.target.CreateACLs(ctx, transfer.Without(s.ACLs, m.applied.acls))
		if err != nil {
			return err
		}
		m.out.notCopied(refused...)
		if err := m.revoke(ctx, transfer.Without(m.applied.acls, s.ACLs)); err != nil {
			return err
		}
		m.applied.acls = s.ACLs
	}
	return m.WithinTimeout(ctx, m.copyAccounts)
}

// revoke deletes the ACLs that this run has copied, if the source no longer has them. One may only have
// left the sample, because its topic has or because this user may no longer read ACLs.
func (m *mirror) revoke(ctx context.Context, missing []transfer.ACL) error {
	if len(missing) == 0 {
		return nil
	}
	all, err := m.source.ACLs(ctx)
	if err == nil {
		err = m.target.DeleteACLs(ctx, transfer.Without(missing, all))
	}
	return m.noteUnlessRetriable("the deletion of ACLs", err)
}

// noteUnlessRetriable turns a refusal into a note, for what the records can do without.
func (m *mirror) noteUnlessRetriable(what string, err error) error {
	if err == nil || kerr.IsRetriable(err) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	m.out.notCopied(fmt.Sprintf("%s: %v", what, err))
	return nil
}

// readAccounts reads the source's users and quotas. For what it may not read, it gives a sentence.
func (m *mirror) readAccounts(ctx context.Context) (users []accounts.User, quotas []accounts.Quota, unread []string, _ error) {
	served, err := m.source.APIs(ctx)
	if err == nil && served[kmsg.DescribeUserSCRAMCredentials] {
		if users, err = accounts.ReadUsers(ctx, m.source.Client); errors.Is(err, kerr.ClusterAuthorizationFailed) {
			users, err = accounts.ReadUserNames(ctx, m.source.Client)
		}
		if err != nil && !kerr.IsRetriable(err) && ctx.Err() == nil {
			unread, err = append(unread, fmt.Sprintf("users: %v", err)), nil
		}
	}
	if err == nil && served[kmsg.DescribeClientQuotas] {
		if quotas, err = accounts.ReadQuotas(ctx, m.source.Client); err != nil && !kerr.IsRetriable(err) && ctx.Err() == nil {
			unread, err = append(unread, fmt.Sprintf("quotas: %v", err)), nil
		}
	}
	slices.SortFunc(users, func(a, b accounts.User) int { return strings.Compare(a.Name, b.Name) })
	return users, quotas, unread, err
}

func (m *mirror) copyAccounts(ctx context.Context) error {
	users, quotas, unread, err := m.readAccounts(ctx)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	m.out.notCopied(unread...)
	if !reflect.DeepEqual(users, m.applied.users) {
		outcome, err := accounts.WriteUsers(ctx, m.target.Client, users, func(name string) bool { return m.applied.ownUsers[name] })
		if err := m.noteUnlessRetriable("users", err); err != nil {
			return err
		}
		if m.applied.users = users; m.applied.ownUsers == nil {
			m.applied.ownUsers = map[string]bool{}
		}
		for _, name := range outcome.Written {
			m.applied.ownUsers[name] = true
		}
		for _, name := range outcome.Kept {
			m.out.notCopied(fmt.Sprintf("user %s: the target has one of that name with another password, which stays", name))
		}
		for _, name := range outcome.ToCreate {
			m.out.notCopied(userWithoutPassword(name))
		}
	}
	if m.cutover { // any sooner, a default quota would slow down the mirror itself
		leftOut, err := accounts.WriteQuotas(ctx, m.target.Client, quotas, true)
		if err := m.noteUnlessRetriable("quotas", err); err != nil {
			return err
		}
		m.out.notCopied(leftOut...)
	}
	return nil
}

func userWithoutPassword(name string) string {
	return fmt.Sprintf("user %s: the source gives out no passwords, so make it with `quipu user create`", name)
}
