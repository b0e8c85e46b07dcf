package access

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/protocol/wire"
)

// Without this rule a connection outlives its token, so whoever once held one reads and writes for as
// long as it keeps the connection open. That is Kafka's default.
var sessionEndsWithToken = guard.NewRule(80, "session-ends-with-token", "apache/kafka#12179")

// maxLifetime keeps a session's length within 31 bits of milliseconds, which is all that some clients' timers hold.
const maxLifetime = 24 * 24 * time.Hour

// lifetime is the end of a session (KIP-368). From then on the connection can only re-authenticate.
//
// Clients re-authenticate just before a request, and so may be late if they had nothing to send. The
// connection is therefore not closed at once. Like a new one, it has sasl.login.timeout.ms to log in.
type lifetime struct {
	// ends is on the monotonic clock. tokenExpires, unless it is 0, is a time of day: it comes
	// sooner if the node's clock was behind at the login, and has been put right since.
	ends         time.Duration
	tokenExpires int64
	connInUse    func() bool
}

// beginLifetime sets the end of a session that begins now, and gives its length. That is 0 only for
// a session without an end, which is what clients take it for.
func (s *session) beginLifetime(call *wire.Call, tokenExpires int64) time.Duration {
	clock := s.authenticator.env.Clock
	length, own := s.listener.MechanismReauth[s.mechanism]
	if !own {
		length = s.listener.MaxReauth
	}
	if s.authenticator.Guard.DisabledBySimulator(sessionEndsWithToken) {
		tokenExpires = 0
	}
	if tokenExpires != 0 {
		left := time.Duration(min(max(tokenExpires-clock.Wall(), 1), maxLifetime.Milliseconds())) * time.Millisecond
		if length == 0 || left < length {
			length = left
		}
	}
	if length = min(length, maxLifetime); length > 0 {
		s.lifetime = &lifetime{ends: clock.Now() + length, tokenExpires: tokenExpires, connInUse: call.ConnectionInUse()}
		s.closeWhenIdle()
	}
	return length
}

// remaining is how long the session has left, or 0.
func (s *session) remaining() time.Duration {
	clock := s.authenticator.env.Clock
	left := s.lifetime.ends - clock.Now()
	if expires := s.lifetime.tokenExpires; expires != 0 {
		left = min(left, time.Duration(min(expires-clock.Wall(), maxLifetime.Milliseconds()))*time.Millisecond)
	}
	return max(left, 0)
}

// admit reports whether a call may start. A fetch must not wait beyond the session's end, or it would get records
// that were written later. It is answered a little sooner still, so that the requests behind it are in time.
func (s *session) admit(call *wire.Call) bool {
	left := s.remaining()
	longestWait := int32((left - left/10).Milliseconds())
	switch request := call.Request().(type) {
	case *kmsg.SASLHandshakeRequest, *kmsg.SASLAuthenticateRequest:
		return true
	case *kmsg.FetchRequest:
		request.MaxWaitMillis = min(request.MaxWaitMillis, longestWait)
	case *kmsg.ShareFetchRequest:
		request.MaxWaitMillis = min(request.MaxWaitMillis, longestWait)
	}
	return left > 0
}

// closeWhenIdle closes the connection once it has been without a session for as long as a login may take. One that still
// waits for a reply, as to a JoinGroup, or that holds a share session, is spared: its client would lose those through no fault of its own.
func (s *session) closeWhenIdle() {
	if s.timer == nil {
		return
	}
	s.timer.Stop()
	s.timer = s.authenticator.env.Clock.After(s.remaining()+s.authenticator.settings.LoginTimeout, func() {
		if s.lifetime.connInUse() {
			s.closeWhenIdle()
			return
		}
		s.shutOut("the client did not re-authenticate")
		s.closeConn()
	})
}
