package aging

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants"
	"quipu/invariants/expiry"
	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// PromiseAnswers is broken by an answer that contradicts what the cluster has acknowledged, or by none.
const PromiseAnswers = "an old, large or upgraded cluster answers as a new one would"

const (
	// patience is how long a sound cluster may take over anything.
	patience       = 2 * time.Minute
	requestTimeout = 10 * time.Second
)

// session is a client that repeats each request until it has a final answer.
type session struct {
	*client.Client
	report func(*invariants.Violation)
	// clockAheadMs is how far the nodes' time of day is ahead of the world's.
	clockAheadMs int64
}

func newSession(task *world.Task, c *cluster.Cluster, options client.Options, report func(*invariants.Violation)) *session {
	options.Brokers, options.Timeout = c.BootstrapServers(), requestTimeout
	options.OnBadResponse = func(err error) { report(invariants.Broken(PromiseAnswers, "%v", err)) }
	return &session{report: report, Client: client.New(task, options)}
}

// check reports a violation, unless it is nil, and then never returns.
func (s *session) check(v *invariants.Violation) {
	if v != nil {
		s.report(v)
		s.Sleep(expiry.Never)
	}
}

func (s *session) fail(promise, format string, args ...any) {
	s.check(invariants.Broken(promise, format, args...))
}

// require fails unless the condition holds.
func (s *session) require(holds bool, format string, args ...any) {
	if !holds {
		s.fail(PromiseAnswers, format, args...)
	}
}

// retry repeats an attempt until it succeeds. It fails at an error that a client would not retry.
func (s *session) retry(what string, attempt func() error) {
	for until := s.Now() + patience; ; s.Backoff() {
		err := attempt()
		if err == nil {
			s.ResetBackoff()
			return
		}
		// A fenced node is not counted for a new topic's replicas.
		again := client.Retriable(err) || client.OneOf(err, kerr.ConcurrentTransactions, kerr.InvalidReplicationFactor)
		s.require(again, "%s is sound, and gets %v", what, err)
		s.require(s.Now() < until, "%s still gets %v after %v", what, err, patience)
	}
}

// ask sends a request to a key's coordinator until the response's error code is none, or one of those accepted.
func ask[R kmsg.Response](s *session, kind client.CoordinatorKind, key string, request kmsg.Request, code func(R) int16, accepted ...error) (response R) {
	s.retry(kmsg.NameForKey(request.Key())+" for "+key, func() error {
		answer, err := s.Metadata.RequestCoordinator(kind, key, request)
		if err != nil {
			return err
		}
		response = answer.(R)
		if err = ignoring(kerr.ErrorForCode(code(response)), accepted...); err != nil {
			s.Metadata.ForgetCoordinator(kind, key)
		}
		return err
	})
	return response
}

// askLeader is ask for a partition's leader.
func askLeader[R kmsg.Response](s *session, p client.Partition, request kmsg.Request, code func(R) int16, accepted ...error) (response R) {
	s.retry(kmsg.NameForKey(request.Key())+" for "+p.String(), func() error {
		err := client.ErrNoLeader
		if address := s.Metadata.Leader(p).Address; address != "" {
			var answer kmsg.Response
			if answer, err = s.Request(address, request); err == nil {
				response = answer.(R)
				err = ignoring(kerr.ErrorForCode(code(response)), accepted...)
			}
		}
		if err != nil {
			_ = s.Metadata.Refresh(p.Topic) // The next attempt fails too, if this has.
		}
		return err
	})
	return response
}

// ignoring gives nil for an error that is one of those accepted.
func ignoring(err error, accepted ...error) error {
	if client.OneOf(err, accepted...) {
		return nil
	}
	return err
}

// notYet is a retriable error.
func notYet(why string) error { return errors.New(why) }

// chance is true one time in n.
func (s *session) chance(n int) bool { return s.Rand().IntN(n) == 0 }

func oneOf[T any](s *session, choices ...T) T { return choices[s.Rand().IntN(len(choices))] }
