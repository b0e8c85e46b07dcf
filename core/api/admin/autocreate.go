package admin

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/cluster/meta"
)

const (
	// autoCreateTimeout is how long a client is held for a topic that is being auto-created.
	// Its other requests on that connection wait too.
	autoCreateTimeout = 2 * time.Second
	// maxAutoCreating bounds the topics being auto-created at one time. A client that
	// names more gets the rest when it asks again.
	maxAutoCreating = 1000
)

// EnsureTopic makes the topic from its [AutoCreateSpec], unless it exists. It calls done
// once, maybe before it returns. Callers that ask at the same time share one attempt.
func (a *Admin) EnsureTopic(name string, done func(error)) {
	waiting := a.creating[name]
	switch {
	case a.cluster.Image().Topic(name) != nil:
		done(nil)
	case waiting != nil:
		a.creating[name] = append(waiting, done)
	case len(a.creating) >= maxAutoCreating:
		done(apierr.New(kerr.LeaderNotAvailable, "%d other topics are being made; ask again", maxAutoCreating))
	default:
		a.creating[name] = []func(error){done}
		a.cluster.CreateTopic(AutoCreateSpec(name, a.settings), autoCreateTimeout, func(_ *meta.Topic, err error) { a.finishAutoCreate(name, err) })
	}
}

func (a *Admin) finishAutoCreate(name string, err error) {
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
