package plan

import (
	"maps"

	"quipu/sim/cluster"
)

// drawSessions has half of the clusters that authenticate take tokens too, and gives a few seeds the subject "sessions".
func drawSessions(d rng, plan *Plan) {
	if d.chance(0.03) {
		plan.Conformance = "sessions"
	}
	if plan.Settings["sasl.enabled.mechanisms"] != "" && d.chance(0.5) {
		plan.Settings["sasl.enabled.mechanisms"] += ",OAUTHBEARER"
		maps.Copy(plan.Settings, cluster.TokenSettings)
		plan.Workload.AddTokenClient(d.Rand)
	}
}
