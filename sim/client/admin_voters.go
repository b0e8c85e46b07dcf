package client

import "github.com/twmb/franz-go/pkg/kmsg"

// AddRaftVoter promotes a node, with whichever data folder it has.
func (a *Admin) AddRaftVoter(node int32) error {
	answer, err := a.client.RequestAny(&kmsg.AddRaftVoterRequest{VoterID: node, TimeoutMillis: a.brokerTimeout(), AckWhenCommitted: true})
	if err != nil {
		return err
	}
	response := answer.(*kmsg.AddRaftVoterResponse)
	return errorOf(response.ErrorCode, response.ErrorMessage)
}

// RemoveRaftVoter demotes a node.
func (a *Admin) RemoveRaftVoter(node int32) error {
	answer, err := a.client.RequestAny(&kmsg.RemoveRaftVoterRequest{VoterID: node})
	if err != nil {
		return err
	}
	response := answer.(*kmsg.RemoveRaftVoterResponse)
	return errorOf(response.ErrorCode, response.ErrorMessage)
}
