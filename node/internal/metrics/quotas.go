package metrics

import (
	"cmp"
	"maps"
	"slices"

	"quipu/core/api/clientquota"
	"quipu/core/api/monitor"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/quota"
)

// maxQuotas is how many quotas get a series of their own: those that have throttled for longest.
const maxQuotas = 1000

// writeQuotas writes what quotas have done to this node's clients. It names users and
// client ids only to a caller who may describe quotas.
func (p *exposition) writeQuotas(r *monitor.Report, caller *auth.Caller) {
	usage := &r.Quotas
	p.beginFamily("counter", "quota_throttled_requests_total", "Requests after which their connection was muted.")
	for kind := range quota.Kinds {
		p.sample("", float64(usage.Throttled[kind]), "quota", kind.String())
	}
	p.beginFamily("counter", "quota_throttle_seconds_total", "Time for which connections were muted.")
	for kind := range quota.Kinds {
		p.sample("", usage.ThrottleTime[kind].Seconds(), "quota", kind.String())
	}
	p.beginFamily("counter", "quota_entity_throttle_seconds_total", "Time for which connections were muted, by the entity whose quota applied.")
	if caller.May(auth.DescribeConfigs, auth.Cluster) {
		rules := slices.SortedFunc(maps.Keys(usage.ByRule), func(a, b clientquota.Rule) int {
			return cmp.Or(cmp.Compare(usage.ByRule[b], usage.ByRule[a]), a.Entity.Compare(b.Entity), cmp.Compare(a.Kind, b.Kind))
		})
		for _, rule := range rules[:min(len(rules), maxQuotas)] {
			p.sample("", usage.ByRule[rule].Seconds(), "quota", rule.Kind.String(), "user", nameLabel(rule.Entity.User), "client_id", nameLabel(rule.Entity.ClientID))
		}
	}
	p.counter("quota_refused_connections_total", "New connections of throttled clients that were closed, since too many requests waited already.", float64(usage.Refused))
	p.gauge("quota_metered_clients", "Users and client ids whose use is being measured, once for each kind of quota.", float64(usage.Buckets))
}

// nameLabel keeps a client that calls itself <default> apart from the default, since two equal series spoil a scrape.
func nameLabel(name quota.Name) string {
	if name.Text != "" && (name.Text[0] == '<' || name.Text[0] == '=') {
		return "=" + name.Text
	}
	return name.String()
}

// writeFollowerReads writes how much consumers read from followers in their racks.
func (p *exposition) writeFollowerReads(r *monitor.Report) {
	p.counter("preferred_replica_redirects_total", "Times that a leader here has sent a consumer to a follower in its rack.", float64(r.Redirects))
	p.counter("follower_fetch_bytes_total", "Bytes of records that consumers have read from followers here.", float64(r.FollowerBytesOut))
}
