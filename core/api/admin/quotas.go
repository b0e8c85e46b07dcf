package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/cluster/image"
	"quipu/core/protocol/quota"
	"quipu/core/protocol/wire"
)

// AlterClientQuotas sets and removes quotas (KIP-546). Each entity's changes are made all together or not at all.
func (a *Admin) AlterClientQuotas(call *wire.Call, req *kmsg.AlterClientQuotasRequest) {
	changes, errs, times := make([]image.AlterClientQuota, len(req.Entries)), make([]error, len(req.Entries)), map[quota.Entity]int{}
	for i, entry := range req.Entries {
		if changes[i].Entity, errs[i] = readQuotaEntity(entry.Entity); errs[i] == nil {
			times[changes[i].Entity]++
			changes[i].Changes, errs[i] = readQuotaChanges(entry.Ops)
		}
	}
	call.DoneReading()
	a.changeAll(0, len(changes), func(i int, timeout time.Duration, done func(error)) {
		change, im := &changes[i], a.cluster.Image()
		if times[change.Entity] > 1 {
			errs[i] = errRepeated("entity")
		}
		err := cmp.Or(errs[i], im.RequireLevel(feature.Quotas, "a quota"), im.Quotas.CheckRoom(change.Entity, change.Changes))
		if err != nil || req.ValidateOnly || len(change.Changes) == 0 {
			a.cluster.ExplainLevelError(err, done)
			return
		}
		a.cluster.AlterClientQuota(change, timeout, func(err error) {
			if err == nil {
				a.env.Log.Info("changed quotas", "by", call.Caller.Principal(), "of", change.Entity.String(), "to", describeQuotaChanges(change.Changes))
			}
			done(err)
		})
	}, func(outcomes []error) {
		resp := kmsg.NewPtrAlterClientQuotasResponse()
		for i, err := range outcomes {
			result := kmsg.AlterClientQuotasResponseEntry{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
			for _, part := range req.Entries[i].Entity {
				result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
			}
			resp.Entries = append(resp.Entries, result)
		}
		call.Reply(resp)
	})
}

func invalidQuota(format string, args ...any) error {
	return apierr.New(kerr.InvalidRequest, format, args...)
}

func readQuotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (quota.Entity, error) {
	var entity quota.Entity
	for _, given := range parts {
		switch part, name := entity.Part(given.Type), quota.NameOf(given.Name); {
		case part == nil:
			return quota.Entity{}, invalidQuota("a quota is for a %s, a %s or both, and not for %.100q", quota.UserType, quota.ClientIDType, given.Type)
		case part.Given():
			return quota.Entity{}, invalidQuota("the entity has more than one %s", given.Type)
		case !name.Given() || len(name.Text) > quota.MaxNameBytes:
			return quota.Entity{}, invalidQuota("the name of a %s must have from 1 to %d bytes", given.Type, quota.MaxNameBytes)
		default:
			*part = name
		}
	}
	if len(parts) == 0 {
		return entity, invalidQuota("the entity names neither a %s nor a %s", quota.UserType, quota.ClientIDType)
	}
	return entity, nil
}

func readQuotaChanges(ops []kmsg.AlterClientQuotasRequestEntryOp) (changes []quota.Change, _ error) {
	for _, op := range ops {
		kind, err := quota.KindOf(op.Key)
		switch {
		case err != nil && op.Remove: // it is not set, as the caller wants
		case err != nil:
			return nil, err
		case slices.ContainsFunc(changes, func(c quota.Change) bool { return c.Kind == kind }):
			return nil, errRepeated("key")
		case op.Remove:
			changes = append(changes, quota.Change{Kind: kind})
		default:
			if err := kind.Check(op.Value); err != nil {
				return nil, err
			}
			changes = append(changes, quota.Change{Kind: kind, Value: op.Value})
		}
	}
	return changes, nil
}

func describeQuotaChanges(changes []quota.Change) (words []string) {
	for _, change := range changes {
		if change.Value == 0 {
			words = append(words, fmt.Sprint("no ", change.Kind))
		} else {
			words = append(words, fmt.Sprintf("%s=%.15g", change.Kind, change.Value))
		}
	}
	return words
}

// DescribeClientQuotas lists the quotas of the entities that match a filter.
func (a *Admin) DescribeClientQuotas(call *wire.Call, req *kmsg.DescribeClientQuotasRequest) {
	if err := checkQuotaFilter(req.Components); err != nil {
		call.Reply(&kmsg.DescribeClientQuotasResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)})
		return
	}
	call.DoneReading()
	a.tryCatchUp(func() {
		resp := &kmsg.DescribeClientQuotasResponse{Entries: []kmsg.DescribeClientQuotasResponseEntry{}}
		for _, entry := range a.cluster.Image().Quotas.Entries {
			if matchesQuotaFilter(entry.Entity, req) {
				resp.Entries = append(resp.Entries, describeQuota(entry))
			}
		}
		call.Reply(resp)
	})
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch {
		case c.EntityType == "":
			return invalidQuota("the filter has an empty type of entity")
		case seen[c.EntityType]:
			return errRepeated("type of entity")
		case c.EntityType != quota.UserType && c.EntityType != quota.ClientIDType && c.EntityType != quota.IPType:
			return apierr.New(kerr.UnsupportedVersion, "%.100q is not a type of entity", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return invalidQuota("%d is not a type of match", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return invalidQuota("an exact match needs a name, and no other takes one")
		}
		seen[c.EntityType] = true
	}
	if seen[quota.IPType] && len(seen) > 1 {
		return invalidQuota("a filter for an %s can have no other type of entity", quota.IPType)
	}
	return nil
}

// matchesQuotaFilter requires a matching part for each component. Under a strict filter the entity may have no other.
func matchesQuotaFilter(entity quota.Entity, filter *kmsg.DescribeClientQuotasRequest) bool {
	for _, c := range filter.Components {
		part := entity.Part(c.EntityType)
		if part == nil || !part.Given() || c.MatchType != kmsg.QuotasMatchTypeAny && *part != quota.NameOf(c.Match) {
			return false
		}
		*part = quota.Name{}
	}
	return !filter.Strict || entity == quota.Entity{}
}

func describeQuota(entry *quota.Entry) (described kmsg.DescribeClientQuotasResponseEntry) {
	for _, entityType := range []string{quota.UserType, quota.ClientIDType} {
		if part := entry.Entity.Part(entityType); part.Given() {
			described.Entity = append(described.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: entityType, Name: part.Wire()})
		}
	}
	for kind, value := range entry.Values {
		if value > 0 {
			described.Values = append(described.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: quota.Kind(kind).String(), Value: value})
		}
	}
	return described
}
