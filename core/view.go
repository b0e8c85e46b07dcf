package core

import (
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/replication/replica"
)

// View is what a broker believes at one moment, for checkers and for people.
type View struct {
	// Registered is false until this run's registration has been applied. The
	// broker has no epoch and no replicas before that.
	Registered  bool
	BrokerEpoch ids.BrokerEpoch
	Controller  ids.Node
	// Voting says that the node's data folder has a vote.
	Voting bool
	// Applied is the index of the last metadata record in Image.
	Applied uint64
	// Image is nil at first. It is the broker's own, and changes with its next event.
	Image    *meta.Image
	Replicas []replica.View
}

// View describes the broker, and changes nothing.
func (b *Broker) View() View { return b.ViewReusing(View{}) }

// ViewReusing is View for a caller that takes one at every event. It reuses the memory of an earlier one.
func (b *Broker) ViewReusing(earlier View) View {
	v := View{BrokerEpoch: ids.NoBrokerEpoch, Controller: ids.NoNode}
	if b.cluster != nil {
		v.Controller, v.Applied, v.Image = b.cluster.Controller(), b.cluster.AppliedIndex(), b.cluster.Image()
		v.Voting = b.cluster.IsVoter()
	}
	if b.replicas != nil {
		v.Registered, v.BrokerEpoch, v.Replicas = true, b.replicas.BrokerEpoch, b.replicas.Views(earlier.Replicas)
	}
	return v
}
