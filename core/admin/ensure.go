package admin

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/meta"
	"quipu/core/refusal"
)

const (
	// ensureWait is how long a client is held for a topic that is made unasked.
	// Its other requests on that connection wait too.
	ensureWait = 2 * time.Second
	// maxEnsuring bounds the topics being made unasked at one time. A client that
	// names more gets the rest when it asks again.
	maxEnsuring = 1000
)

// EnsureTopic makes the topic from its [Spec], unless it exists. It calls done
// once, maybe before it returns. Callers that ask at the same time share one attempt.
func (a *Admin) EnsureTopic(name string, done func(error)) {
	waiting := a.creating[name]
	switch {
	case a.member.Image().Topic(name) != nil:
		done(nil)
	case waiting != nil:
		a.creating[name] = append(waiting, done)
	case len(a.creating) >= maxEnsuring:
		done(refusal.New(kerr.LeaderNotAvailable, "%d other topics are being made; ask again", maxEnsuring))
	default:
		a.creating[name] = []func(error){done}
		a.member.CreateTopic(Spec(name, a.settings), ensureWait, func(_ *meta.Topic, err error) { a.ensured(name, err) })
	}
}

func (a *Admin) ensured(name string, err error) {
	if errors.Is(err, kerr.TopicAlreadyExists) {
		err = nil
	}
	// The replies have no room for a message, so the log is the only place for the cause.
	if err != nil && err.Error() != a.lastWarning {
		a.lastWarning = err.Error()
		a.env.Log.Warn("could not make a topic that a client needs", "topic", name, "cause", err)
	}
	waiting := a.creating[name]
	delete(a.creating, name)
	for _, done := range waiting {
		done(err)
	}
}
