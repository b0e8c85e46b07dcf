package access

import (
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// maxDeniedItems bounds the forbidden parts of one request. Each takes far more
// room in the reply than in the request, so one with more closes its connection.
const maxDeniedItems = 100_000

// The rules that check nothing here.
var (
	// BeforeLogin is for the APIs that come before a login.
	BeforeLogin = wire.Access{Needs: "No login", BeforeLogin: true}
	// Produce and Fetch are checked by their handlers.
	Produce = wire.Access{Needs: "WRITE on the topic, and on the transactional id"}
	Fetch   = wire.Access{Needs: "READ on the topic"}
)

// check is one request while its rule runs. Its methods include the caller's.
type check struct {
	*auth.Caller
	call          *wire.Call
	authenticator *Authenticator
}

// rule makes the authorization rule of the API whose request is R. needs says it in words, for the manual.
func rule[R kmsg.Request](needs string, apply func(check, R)) wire.Access {
	return wire.Access{Needs: needs, Check: func(call *wire.Call, authenticator wire.Authenticator) {
		apply(check{call.Caller, call, authenticator.(*Authenticator)}, call.Request().(R))
	}}
}

// wholeRequestRule makes a rule that denies the whole request, if authorize gives an error.
func wholeRequestRule[R kmsg.Request](needs string, authorize func(check, R) error) wire.Access {
	return rule(needs, func(c check, req R) { c.replyIfDenied(authorize(c, req)) })
}

// Cluster is the rule for an API that needs one operation on the cluster, and
// whose reply has an error code at its top.
func Cluster(operation auth.Operation) wire.Access {
	return wholeRequestRule(operation.String()+" on the cluster", func(c check, _ kmsg.Request) error { return c.Require(operation, auth.Cluster) })
}

// replyIfDenied answers with the error, unless it is nil, in an otherwise empty reply, and reports
// whether it did. It uses reflection because Kafka's replies share no type, only the names of these fields.
func (c check) replyIfDenied(err error) bool {
	if err == nil {
		return false
	}
	response := c.call.Request().ResponseKind()
	fields := reflect.ValueOf(response).Elem()
	fields.FieldByName("ErrorCode").SetInt(int64(apierr.Code(err)))
	if message := fields.FieldByName("ErrorMessage"); message.IsValid() {
		message.Set(reflect.ValueOf(apierr.Message(err)))
	}
	c.call.Reply(response)
	return true
}

// amend changes the reply, which is an R.
func amend[R kmsg.Response](c check, f func(R)) {
	c.call.Amend(func(response kmsg.Response) { f(response.(R)) })
}

// denyItems takes out of a request the items for which authorize gives an error, and has
// addError put each into the reply. If no item is left it replies at once.
// It reports whether the handler is still to run.
func denyItems[Item any, R kmsg.Response](c check, items *[]Item, authorize func(Item) error, addError func(R, Item, error)) bool {
	switch taken := removeDenied(c, items, authorize, addError); {
	case taken > maxDeniedItems:
		c.call.CloseConnection()
	case taken > 0 && len(*items) == 0:
		c.call.Reply(c.call.Request().ResponseKind())
	default:
		return true
	}
	return false
}

// removeDenied is denyItems, but never ends the call. It tells how many items it removed.
func removeDenied[Item any, R kmsg.Response](c check, items *[]Item, authorize func(Item) error, addError func(R, Item, error)) int {
	var taken []Item
	var causes []error
	*items = slices.DeleteFunc(*items, func(item Item) bool {
		if len(taken) > maxDeniedItems {
			return true
		}
		err := authorize(item)
		if err != nil {
			taken, causes = append(taken, item), append(causes, err)
		}
		return err != nil
	})
	if len(taken) > 0 {
		amend(c, func(response R) {
			for i, item := range taken {
				addError(response, item, causes[i])
			}
		})
	}
	return len(taken)
}

// mapItems gives the answer for every item, in order.
func mapItems[Item, Answer any](items []Item, answer func(Item) Answer) []Answer {
	answers := make([]Answer, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}

// mayDescribe reports whether the caller may know that the topic exists.
func (c check) mayDescribe(topic string) bool { return c.May(auth.Describe, auth.Topic(topic)) }

// requireTopic is Require for a topic that goes by its id, if it has one. An
// unknown id is refused here, since the handler might know it by the time it looks.
func (c check) requireTopic(operation auth.Operation, name string, id ids.Topic) error {
	if id != (ids.Topic{}) {
		topic := c.authenticator.cluster.Image().TopicByID(id)
		if topic == nil {
			return kerr.UnknownTopicID
		}
		name = topic.Name
	}
	return c.Require(operation, auth.Topic(name))
}
