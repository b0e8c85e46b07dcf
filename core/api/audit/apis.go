package audit

import (
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/protocol/wire"
)

const (
	// MaxDescriptionBytes bounds the description of a request, and that of a response.
	MaxDescriptionBytes = 4 << 20
	// maxInessentialBytes bounds the two together where nothing was changed, since that takes no ACL.
	maxInessentialBytes = 8 << 10
)

// traffic has the APIs that only read, though their names do not say so, and those that a producer or a consumer sends all day.
var traffic = []kmsg.Key{
	kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.Metadata, kmsg.FindCoordinator,
	kmsg.Produce, kmsg.InitProducerID, kmsg.Fetch, kmsg.OffsetForLeaderEpoch, kmsg.OffsetFetch,
	kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat,
	kmsg.ShareGroupHeartbeat, kmsg.ShareFetch, kmsg.ShareAcknowledge,
	kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn,
}

// Covers reports whether an API's calls are audited as changes.
func Covers(api kmsg.Key) bool {
	return !strings.Contains(api.Name(), "Describe") && !strings.HasPrefix(api.Name(), "List") && !slices.Contains(traffic, api)
}

// Changes reports the changes that clients ask for. Use it on the loop.
type Changes struct {
	log     Log
	layouts layouts
}

// NewChanges reports to a log.
func NewChanges(log Log) *Changes { return &Changes{log, layouts{}} }

// Watch has the rows that it covers report their calls.
func (c *Changes) Watch(apis []wire.API) []wire.API {
	for i, api := range apis {
		if Covers(api.Key) {
			apis[i] = api.Observed(c.observe)
		}
	}
	return apis
}

// observe describes the request now, before its API's rule takes the forbidden parts out of it.
func (c *Changes) observe(call *wire.Call) {
	request := call.Request()
	if dryRun := reflect.ValueOf(request).Elem().FieldByName("ValidateOnly"); dryRun.IsValid() && dryRun.Bool() {
		return
	}
	// Offsets are reset by a commit from outside the group. A consumer that assigns itself partitions sends the same, and often.
	commit, isCommit := request.(*kmsg.OffsetCommitRequest)
	if isCommit && commit.MemberID != "" {
		return
	}
	asked := c.layouts.describe(request, false)
	call.OnReply(func(response kmsg.Response) { c.record(call, asked, response, !isCommit) })
}

// AutoCreated reports a topic that a Metadata request has made, or failed to. A nil Changes reports nothing.
func (c *Changes) AutoCreated(call *wire.Call, topic string, err error) {
	if c != nil {
		request := struct{ Topics []struct{ Topic string } }{[]struct{ Topic string }{{topic}}}
		c.record(call, c.layouts.describe(&request, false), &struct{ ErrorCode int16 }{apierr.Code(err)}, true)
	}
}

// Exported reports whose keys a response gives out. A nil Changes reports nothing.
func (c *Changes) Exported(call *wire.Call, response *kmsg.DescribeUserSCRAMCredentialsResponse) {
	if c == nil {
		return
	}
	var given struct{ Users []string }
	for _, result := range response.Results {
		if result.ErrorCode == 0 {
			given.Users = append(given.Users, result.User)
		}
	}
	if len(given.Users) > 0 {
		e, answered := eventOf(Export, call), c.layouts.describe(&given, false)
		e.Response, e.Truncated = answered.json, answered.truncated
		c.log.Record(e)
	}
}

func eventOf(kind Kind, call *wire.Call) Event {
	return Event{
		Kind: kind, Principal: call.Caller.Principal(), Host: call.RemoteHost(), Listener: call.Listener().Name, ClientID: Cut(call.ClientID),
		API: kmsg.NameForKey(call.Request().Key()),
	}
}

func (c *Changes) record(call *wire.Call, asked description, response any, essential bool) {
	outcome := c.layouts.tally(reflect.ValueOf(response).Elem()).outcome()
	if outcome == "" {
		return // the request named nothing
	}
	answered := c.layouts.describe(response, false)
	e := eventOf(Change, call)
	e.Outcome, e.Essential = outcome, essential && outcome != Refused
	e.Request, e.Response, e.Truncated = asked.json, answered.json, asked.truncated || answered.truncated
	switch {
	case outcome == Refused && len(e.Request)+len(e.Response) > maxInessentialBytes:
		e.Request, e.Response, e.Truncated = nil, nil, true
	case answered.truncated: // or a client could hide what it did behind parts that fail
		e.Response = c.layouts.describe(response, true).json
	}
	c.log.Record(e)
}
