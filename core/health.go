package core

import "quipu/core/vitals"

func (b *Broker) newVitals() *vitals.Vitals {
	h := b.handlers
	return vitals.New(vitals.Config{Cluster: b.cluster, Replicas: b.replicas, Produce: h.produce, Groups: h.groups, Transactions: h.transactions})
}

// Vitals is what the broker has to tell an operator. It is nil until this run has
// registered, and again once it is closing.
func (b *Broker) Vitals() *vitals.Vitals {
	if b.handlers == nil || b.closing {
		return nil
	}
	return b.handlers.vitals
}
