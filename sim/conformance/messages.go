package conformance

import (
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/invariants/errorcodes"
	"quipu/sim/cluster"
)

// checkMessages requires that an error comes with a message wherever the version has room for one, and that nothing else does.
// A denial needs none, as in Kafka: its code and its place say it all.
func (c *conn) checkMessages(request kmsg.Request, response kmsg.Response) {
	if len(errorcodes.All(response)) == 0 {
		return
	}
	eachError(reflect.ValueOf(response).Elem(), func(code int64, message reflect.Value) {
		if given := !message.IsNil() && message.Elem().Len() > 0; given && (code == 0 || strings.Contains(message.Elem().String(), "%!")) {
			c.wrong(request, "%s comes with the message %q", codeName(code), message.Elem())
		} else if !given && code != 0 && !strings.HasSuffix(codeName(code), "AUTHORIZATION_FAILED") {
			size, was := len(response.AppendTo(nil)), message.Interface()
			message.Set(reflect.ValueOf(new("a message")))
			hasRoom := len(response.AppendTo(nil)) > size
			if message.Set(reflect.ValueOf(was)); hasRoom {
				c.wrong(request, "%s comes without a message", codeName(code))
			}
		}
	})
}

func eachError(v reflect.Value, visit func(code int64, message reflect.Value)) {
	if message := v.FieldByName("ErrorMessage"); message.IsValid() && v.FieldByName("ErrorCode").IsValid() {
		visit(v.FieldByName("ErrorCode").Int(), message)
	}
	for i := range v.NumField() {
		for j := 0; v.Field(i).Kind() == reflect.Slice && v.Field(i).Type().Elem().Kind() == reflect.Struct && j < v.Field(i).Len(); j++ {
			eachError(v.Field(i).Index(j), visit)
		}
	}
}

// logLine is one that a node has logged.
type logLine struct {
	host, message string
	level         slog.Level
}

// cause is something that a subject does, which a node may rightly warn of.
type cause int

const (
	// never is the cause of what no subject does.
	never cause = iota
	diskError
	downtime
	denial
	failedLogin
	unreadable
	openACLs
	queueing
	fullMemory
	fullDisk
	damage
)

// warnings has a phrase from each warning or error that the model knows, and its cause.
var warnings = map[string]cause{
	"could not ": diskError, "cannot be read": never, "cannot read": never, "has lost data": never, "not those that this node": never, "write-ahead log failed": diskError,
	"set the write-ahead log aside": never, "may have been lost": never, "damaged records": never, "does not account for": never, "moved away without": never,
	"only voter": never, "metadata anew": never, "not their metadata": never, "another node answers": never, "other values than this node": never, "is paused most": never,
	"replicas stale": never, "completed no write": never, "has no user": never, "the disk is full": never, "not a certificate's subject": never, "dropped a request": never,
	"cut the unsynced end": downtime, "set aside earlier": downtime, "set records aside": downtime, "out of sync": downtime, "under min.insync": downtime,
	"no leader": downtime, "without a leader": downtime, "waiting for a controller": downtime, "waiting to join": downtime, "cut off": downtime, "fenc": downtime,
	"known to be complete": downtime, "stepping down": downtime, "handing over": downtime,
	"denied a request": denial, "refused a login": failedLogin, "closed a connection": unreadable, "allow.everyone": openACLs,
	"dead letter cannot": queueing, "reads no further": queueing, "removed records that a share": queueing, "had got further": queueing,
	"more memory": fullMemory, "lack of memory": fullMemory, "not given its new topics": fullMemory,
	"nearly full": fullDisk, "out of service": damage, "damaged replica": damage, "removed or emptied": damage,
}

// auditLines has the line that each of these requests leaves when it succeeds.
var auditLines = map[kmsg.Key]string{
	kmsg.CreateTopics: "made a topic", kmsg.DeleteTopics: "deleted a topic", kmsg.UnregisterBroker: "removed a node from the cluster",
	kmsg.AlterUserSCRAMCredentials: "changed a user's credentials",
}

func (a *audit) noteLinesDue(request kmsg.Request, codes []int16) {
	has := func(err *kerr.Error) bool { return slices.Contains(codes, err.Code) }
	switch request := request.(type) {
	case *kmsg.CreateTopicsRequest:
		if request.ValidateOnly {
			return
		}
	case *kmsg.CreateACLsRequest:
		if len(codes) < len(request.Creations) {
			a.due["changed ACLs"] = 1
		}
	case *kmsg.AlterPartitionAssignmentsRequest:
		if len(codes) == 0 && len(request.Topics) > 0 {
			a.due["reassigned partitions"]++
		}
	}
	if line := auditLines[kmsg.Key(request.Key())]; line != "" && len(codes) == 0 {
		a.due[line]++
	}
	if has(kerr.SaslAuthenticationFailed) || has(kerr.UnsupportedSaslMechanism) && request.Key() == kmsg.SASLHandshake.Int16() {
		a.due["refused a login"] = 1
	}
	if has(kerr.GroupAuthorizationFailed) {
		a.due["denied a request"] = 1
	}
}

// logged counts the lines that have a phrase, of one node or, with 0, of all.
func (t *tester) logged(node int32, phrase string) (count int) {
	for _, line := range t.audit.lines {
		if strings.Contains(line.message, phrase) && (node == 0 || line.host == cluster.HostName(node)) {
			count++
		}
	}
	return count
}

func (t *tester) expectLogged(node int32, phrase string) {
	if t.logged(node, phrase) == 0 {
		t.fail(PromiseTold, "no line with %q is in the log of node %d, or with 0 of any", phrase, node)
	}
}

// checkLog requires a line for what has been done, and a cause for each warning.
func (t *tester) checkLog() {
	a := &t.audit
	a.causes[denial], a.causes[failedLogin], a.causes[openACLs] = t.user.name != "", t.user.name != "", t.settings["allow.everyone.if.no.acl.found"] == "true"
	if a.due["is now the controller"], a.due["joined the cluster"] = 1, min(len(t.cluster.Nodes)-1, 1); t.user.name != "" {
		a.due["made the first administrator"] = 1
	}
	for _, phrase := range sortedKeys(a.due) {
		if count := t.logged(0, phrase); count < a.due[phrase] {
			t.fail(PromiseTold, "the nodes have logged %d lines with %q, and %d are due", count, phrase, a.due[phrase])
		}
	}
	for _, line := range a.lines {
		known, excused := false, false
		for phrase, cause := range warnings {
			if line.level >= slog.LevelWarn && strings.Contains(line.message, phrase) {
				known, excused = true, excused || a.causes[cause]
			}
		}
		if known && !excused {
			t.fail(PromiseTold, "%s logs %q, and nothing has given cause for that", line.host, line.message)
		}
	}
}
