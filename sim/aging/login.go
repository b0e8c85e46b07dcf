package aging

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/expiry"
	"quipu/sim/client"
	"quipu/sim/world"
)

// outlastLogin keeps two connections open past sasl.login.timeout.ms. Only the one that has not logged in may be closed.
func (s *stage) outlastLogin() {
	const margin = time.Second
	timeout, p := s.duration("sasl.login.timeout.ms", 10*time.Second), s.createTopic("login", 1, nil)
	s.listOffset(p, client.Latest) // The leader is known after this.
	address, dialed := s.Metadata.Leader(p).Address, s.Now()
	silent, err := s.Dial(address)
	s.require(err == nil, "a connection to %s gets %v", address, err)
	defer silent.Close()

	request, answered := kmsg.NewPtrFetchRequest(), false
	request.MinBytes, request.MaxWaitMillis = 1, int32((timeout + margin).Milliseconds())
	request.Topics = []kmsg.FetchRequestTopic{{
		Topic: p.Topic, TopicID: s.Metadata.TopicID(p.Topic), Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()},
	}}
	var fetchErr error
	s.Send(address, request, timeout+margin, func(_ kmsg.Response, err error) { fetchErr, answered = err, true })

	if _, err = silent.Read(timeout + margin); errors.Is(err, world.ErrTimeout) {
		s.fail(expiry.PromiseInTime, "a connection that has not logged in is open after %v, and was due to be closed after %v", timeout+margin, timeout)
	} else if s.Now() < dialed+timeout {
		s.fail(expiry.PromiseNotEarly, "a connection is closed after %v, and has %v to log in", s.Now()-dialed, timeout)
	}
	for !answered {
		s.Sleep(pollInterval)
	}
	if fetchErr != nil {
		s.fail(expiry.PromiseNotEarly, "a connection that has logged in must stay open, and its waiting fetch gets %v", fetchErr)
	}
	s.Counts["expired_logins"]++
}
