package core

import (
	"errors"

	"quipu/core/api/monitor"
)

func (b *Broker) newMonitor() *monitor.Monitor {
	h := b.handlers
	return monitor.New(monitor.Config{
		Cluster: b.cluster, Replicas: b.replicas, Produce: h.produce, Groups: h.groups, Transactions: h.transactions,
		SharePartitions: h.sharePartitions, ShareFetch: h.shareFetch, Fetch: h.fetch, Quotas: h.quotas,
	})
}

// Monitor is what the broker has to tell an operator. It is nil until this run has
// registered, and again once it is closing.
func (b *Broker) Monitor() *monitor.Monitor {
	if b.handlers == nil || b.closing {
		return nil
	}
	return b.handlers.monitor
}

// Readiness says why clients should not be sent here, or why a rolling restart
// should not go on to the next node. It is nil if neither holds.
func (b *Broker) Readiness() error {
	switch v := b.Monitor(); {
	case b.shuttingDown:
		return errors.New("the node is stopping")
	case v == nil:
		return errors.New("the node has yet to join its cluster")
	case v.Clients == nil:
		return errors.New("the node is recovering its logs")
	default:
		return v.Readiness()
	}
}
