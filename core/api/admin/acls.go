package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/cluster/image"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

const (
	// maxCreations is the most ACLs that one request adds, as in Kafka.
	maxCreations = 10_000
	// maxFilters bounds a DeleteACLs, in which each filter goes through every ACL.
	maxFilters = 1000
)

var errNoAuthentication = apierr.New(kerr.SecurityDisabled,
	"this node does not authenticate its clients, so ACLs would protect nothing: start it with sasl.enabled.mechanisms or ssl.client.auth")

// Security holds the handlers for users and ACLs.
type Security struct {
	admin *Admin
	// policy only selects ACLs. Package access authorizes by another.
	policy auth.Policy
}

// NewSecurity makes the handlers for users and ACLs.
func NewSecurity(admin *Admin) *Security {
	s := &Security{admin: admin}
	s.policy.ACLs = func() auth.ACLs { return s.access().ACLs }
	s.policy.HasUser = func(name string) bool { return s.access().User(name) != nil }
	return s
}

// TryCatchUp runs f on an image that is up to date, if one can be had quickly.
func (s *Security) TryCatchUp(f func()) { s.admin.tryCatchUp(f) }

func (s *Security) access() *image.Access { return &s.admin.cluster.Image().Access }

// changeACLs catches up, and makes the one change that plan then gives.
func (s *Security) changeACLs(call *wire.Call, plan func() (*image.AlterACLs, error), done func(error)) {
	call.DoneReading()
	if !s.admin.settings.Authenticates() {
		done(errNoAuthentication)
		return
	}
	s.admin.changeAll(0, 1, func(_ int, timeout time.Duration, finished func(error)) {
		change, err := plan()
		if err != nil || len(change.Add)+len(change.Remove) == 0 {
			finished(err)
			return
		}
		s.admin.cluster.AlterACLs(change, timeout, func(err error) {
			if err == nil {
				first := slices.Concat(change.Add, change.Remove)[0]
				described := fmt.Sprintf("%s %s %s on %s %s", first.Permission, first.Principal, auth.OperationName(first.Operation), first.Kind, first.Name)
				if first.Host != auth.Wildcard {
					described += " from " + first.Host
				}
				s.admin.env.Log.Info("changed ACLs", "by", call.Caller.Principal(), "added", len(change.Add), "removed", len(change.Remove), "first", described)
			}
			finished(err)
		})
	}, func(outcomes []error) { done(outcomes[0]) })
}

// CreateACLs adds those of the request's ACLs that are well formed, all at once.
func (s *Security) CreateACLs(call *wire.Call, req *kmsg.CreateACLsRequest) {
	if len(req.Creations) > maxCreations {
		refuseCreations(call, req, apierr.New(kerr.PolicyViolation, "at most %d ACLs in one request", maxCreations))
		return
	}
	errs := make([]error, len(req.Creations))
	s.changeACLs(call, func() (*image.AlterACLs, error) {
		change := &image.AlterACLs{}
		for i, c := range req.Creations {
			acl := auth.ACL{
				Kind: c.ResourceType, Pattern: c.ResourcePatternType, Name: c.ResourceName,
				Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
			}
			// The level is checked here, since an older node would apply the record without a word.
			if errs[i] = cmp.Or(acl.Check(), s.admin.cluster.Image().RequireLevel(acl.Level())); errs[i] == nil {
				change.Add = append(change.Add, acl)
			}
		}
		return change, nil
	}, func(err error) {
		s.nameOlderNodes(errs, func() {
			resp := kmsg.NewPtrCreateACLsResponse()
			for _, itemErr := range errs {
				itemErr = cmp.Or(itemErr, err)
				resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: apierr.Code(itemErr), ErrorMessage: apierr.Message(itemErr)})
			}
			call.Reply(resp)
		})
	})
}

// nameOlderNodes adds the nodes to upgrade to the first error that a higher feature level would mend.
func (s *Security) nameOlderNodes(errs []error, done func()) {
	i := slices.IndexFunc(errs, image.NeedsUpgrade)
	if i < 0 {
		done()
		return
	}
	s.admin.cluster.ExplainLevelError(errs[i], func(err error) {
		errs[i] = err
		done()
	})
}

func refuseCreations(call *wire.Call, req *kmsg.CreateACLsRequest, err error) {
	result := kmsg.CreateACLsResponseResult{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	call.Reply(&kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{result}, len(req.Creations))})
}

// DeleteACLs removes what each filter selects, and tells what that was.
func (s *Security) DeleteACLs(call *wire.Call, req *kmsg.DeleteACLsRequest) {
	errs, matches := make([]error, len(req.Filters)), make([]auth.ACLs, len(req.Filters))
	s.changeACLs(call, func() (*image.AlterACLs, error) {
		if len(req.Filters) > maxFilters {
			return nil, apierr.New(kerr.PolicyViolation, "at most %d filters in one request", maxFilters)
		}
		change := &image.AlterACLs{}
		for i, f := range req.Filters {
			filter := auth.Filter{
				Kind: f.ResourceType, Pattern: f.ResourcePatternType, Name: f.ResourceName,
				Principal: f.Principal, Host: f.Host, Operation: f.Operation, Permission: f.PermissionType,
			}
			if errs[i] = filter.Check(); errs[i] == nil {
				matches[i] = s.policy.Matching(filter)
			}
			if change.Remove = append(change.Remove, matches[i]...); len(change.Remove) > image.MaxACLs {
				return nil, apierr.New(kerr.PolicyViolation, "the filters overlap, and select over %d ACLs in all", image.MaxACLs)
			}
		}
		return change, nil
	}, func(err error) {
		resp := kmsg.NewPtrDeleteACLsResponse()
		for i, itemErr := range errs {
			if itemErr == nil {
				itemErr = err
			}
			result := kmsg.DeleteACLsResponseResult{ErrorCode: apierr.Code(itemErr), ErrorMessage: apierr.Message(itemErr)}
			if itemErr == nil {
				result.MatchingACLs = describeRemoved(matches[i])
			}
			resp.Results = append(resp.Results, result)
		}
		call.Reply(resp)
	})
}

func describeRemoved(acls auth.ACLs) (removed []kmsg.DeleteACLsResponseResultMatchingACL) {
	for _, a := range acls {
		removed = append(removed, kmsg.DeleteACLsResponseResultMatchingACL{
			ResourceType: a.Kind, ResourcePatternType: a.Pattern, ResourceName: a.Name,
			Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
		})
	}
	return removed
}

// DescribeACLs lists what the filter selects, by resource.
func (s *Security) DescribeACLs(call *wire.Call, req *kmsg.DescribeACLsRequest) {
	filter := auth.Filter{
		Kind: req.ResourceType, Pattern: req.ResourcePatternType, Name: req.ResourceName,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, Permission: req.PermissionType,
	}
	err := filter.Check()
	if !s.admin.settings.Authenticates() {
		err = errNoAuthentication
	}
	if err != nil {
		call.Reply(&kmsg.DescribeACLsResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		return
	}
	s.TryCatchUp(func() {
		resp := kmsg.NewPtrDescribeACLsResponse()
		var last auth.ACL
		for _, a := range s.policy.Matching(filter) {
			if a.Kind != last.Kind || a.Pattern != last.Pattern || a.Name != last.Name {
				resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.Kind, ResourcePatternType: a.Pattern, ResourceName: a.Name})
			}
			acls := &resp.Resources[len(resp.Resources)-1].ACLs
			*acls = append(*acls, kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission})
			last = a
		}
		call.Reply(resp)
	})
}
