package watch

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/invariants/coordinators"
	"quipu/net/simnet"
	"quipu/sim/cluster"
)

// watchCoordinators shows the coordinators' checker what passes through each node's client port.
func (w *Watcher) watchCoordinators(c *cluster.Cluster) {
	addresses, nodes := map[ids.Node]string{}, map[string]ids.Node{}
	for _, n := range c.Nodes {
		addresses[n.ID], nodes[n.Name()] = n.Address(env.ClientPort), n.ID
	}
	w.Coordinators = coordinators.New(w.Terms, w.Checker, addresses)
	authenticates := w.Terms.Node("sasl.enabled.mechanisms") != ""
	w.world.Network().TapClientPort = func(client, server string) simnet.Tap {
		return &clientTap{watcher: w, node: nodes[server], host: client, restricted: authenticates, idle: true}
	}
}

// clientTap follows one client's connection at the node's end. Unlike the client, it
// sees a request that arrives after its sender has given up, and an answer that is lost.
type clientTap struct {
	watcher *Watcher
	node    ids.Node
	host    string
	// restricted is false if the node does not authenticate, or the client logs in as the administrator.
	restricted bool
	// idle says that the last request, whose correlation id is last, has been answered.
	idle bool
	last int32
	open []openCall
}

type openCall struct {
	correlationID int32
	*coordinators.Call
}

// Read implements [simnet.Tap].
func (t *clientTap) Read(frame []byte, congested bool) {
	w, reader := t.watcher, kbin.Reader{Src: frame}
	key, version, correlationID := kmsg.Key(reader.Int16()), reader.Int16(), reader.Int32()
	immediate := t.idle && !congested
	t.idle, t.last = false, correlationID
	if key == kmsg.SASLAuthenticate && bytes.Contains(frame, []byte(",,n=")) { // the first message of SCRAM
		t.restricted = w.Administrator == "" || !bytes.Contains(frame, []byte(",,n="+w.Administrator+","))
	}
	if !coordinators.Watches(key) || w.Coordinators.Stopped() || !isServed(key, version) {
		return
	}
	call := &coordinators.Call{Request: key.Request(), Host: t.host, Restricted: t.restricted, Immediate: immediate}
	if id := reader.NullableString(); id != nil {
		call.ClientID = *id
	}
	if call.Request.SetVersion(version); call.Request.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if call.Request.ReadFrom(bytes.Clone(reader.Src)) == nil {
		t.open = append(t.open, openCall{correlationID, call})
		w.Coordinators.Received(t.node, w.world.Now(), call)
	}
}

var served = core.APIs()

// isServed reports whether a node answers such a request. It closes the connection of any other.
func isServed(key kmsg.Key, version int16) bool {
	return slices.ContainsFunc(served, func(api wire.API) bool { return api.Key == key && api.Min <= version && version <= api.Max })
}

// Wrote implements [simnet.Tap]. A node writes each answer at once, except that to a Fetch.
func (t *clientTap) Wrote(p []byte, closed bool) {
	const headerBytes = 8
	if len(p) < headerBytes {
		return
	}
	correlationID := int32(binary.BigEndian.Uint32(p[4:]))
	t.idle = t.idle || correlationID == t.last
	if len(t.open) == 0 || t.open[0].correlationID != correlationID || int(binary.BigEndian.Uint32(p)) != len(p)-4 {
		return
	}
	call, reader := t.open[0].Call, kbin.Reader{Src: bytes.Clone(p[headerBytes:])}
	t.open = slices.Delete(t.open, 0, 1)
	response := call.Request.ResponseKind()
	if response.IsFlexible() {
		kmsg.SkipTags(&reader)
	}
	if response.ReadFrom(reader.Src) == nil { // Otherwise the client reports it.
		call.Response, call.Abandoned = response, closed
		t.watcher.Coordinators.Answered(call)
	}
}
