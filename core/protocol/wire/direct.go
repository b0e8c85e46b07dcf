package wire

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
)

// NewCall makes a call that comes over no connection, so that a handler can be
// tried without a broker. Its reply goes to the function given.
func NewCall(clientID, remoteHost string, request kmsg.Request, reply func(kmsg.Response)) *Call {
	call := &Call{ClientID: clientID, api: &API{Key: kmsg.Key(request.Key())}, request: request, frameRefs: 1, handlerHoldsFrame: true}
	d := &direct{call: call, host: remoteHost, reply: reply}
	call.connection, call.frame = d, d
	return call
}

// direct stands in for both the connection and the frame of a NewCall.
type direct struct {
	call  *Call
	host  string
	reply func(kmsg.Response)
}

func (d *direct) callProgressed() {
	if d.call.ended {
		d.reply(d.call.response)
	}
}

func (d *direct) acceptedBy() *Listener {
	return &Listener{Listener: &settings.Listener{Protocol: settings.Plaintext}, IsDefault: true}
}

func (d *direct) isClosed() bool        { return false }
func (d *direct) localAddress() string  { return "localhost:0" }
func (d *direct) remoteAddress() string { return d.host + ":0" }
func (d *direct) Value() any            { return d.call }
func (d *direct) Release()              {}
