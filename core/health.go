package core

import (
	"errors"

	"quipu/core/vitals"
)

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

// Readiness says why clients should not be sent here, or why a rolling restart
// should not go on to the next node. It is nil if neither holds.
func (b *Broker) Readiness() error {
	switch v := b.Vitals(); {
	case b.leaving:
		return errors.New("the node is stopping")
	case v == nil:
		return errors.New("the node has yet to join its cluster")
	case v.Clients == nil:
		return errors.New("the node is recovering its logs")
	default:
		return v.Readiness()
	}
}
